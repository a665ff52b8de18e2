#include "compile/program_cache.h"

#include <algorithm>

#include "compile/encoding.h"
#include "compile/kernel_cache.h"

namespace convjit {
namespace {

// A bucket seldom needs more than two. A plan that depends on exact sizes would otherwise add one for each.
constexpr size_t kMostPerBucket = 8;

template <class Program>
void put_first(std::vector<Program>& programs, Program program) {
  programs.insert(programs.begin(), std::move(program));
  programs.resize(std::min(programs.size(), kMostPerBucket));
}

}  // namespace

std::optional<FittedProgram> ProgramCache::find(const std::string& bucket, const ProgramKey& key) {
  Programs known;
  {
    const std::lock_guard lock(mutex_);
    if (const Programs* found = buckets_.find(bucket)) known = *found;
  }
  for (const std::shared_ptr<const StoredProgram>& program : known) {
    if (auto cells = key.cells_for(*program)) return FittedProgram{program, std::move(*cells)};
  }
  for (StoredProgram& program : read(bucket)) {
    std::optional<std::vector<int64_t>> cells = key.cells_for(program);
    if (!cells) continue;
    CompiledProgram& compiled = program.compiled;
    for (size_t i = 0; i < compiled.kernels.size(); i++)
      compiled.modules.push_back(kernels_.find(compiled.kernels[i], compiled.host.calls[i]));
    if (std::ranges::count(compiled.modules, nullptr) > 0) break;
    const auto loaded = std::make_shared<const StoredProgram>(std::move(program));
    remember(bucket, loaded);
    return FittedProgram{loaded, std::move(*cells)};
  }
  return std::nullopt;
}

void ProgramCache::store(const std::string& bucket, std::shared_ptr<const StoredProgram> program) {
  // Of two processes that do this at once, one loses its program, and will plan it again.
  std::vector<StoredProgram> stored = read(bucket);
  put_first(stored, *program);
  kernels_.write(bucket, encode(stored));
  remember(bucket, std::move(program));
}

std::vector<StoredProgram> ProgramCache::read(const std::string& bucket) const {
  const std::optional<std::string> bytes = kernels_.read(bucket);
  return bytes ? decode<std::vector<StoredProgram>>(*bytes) : std::vector<StoredProgram>{};
}

void ProgramCache::remember(const std::string& bucket, std::shared_ptr<const StoredProgram> program) {
  std::optional<Programs> evicted;  // unloaded after the lock is released
  const std::lock_guard lock(mutex_);
  if (Programs* programs = buckets_.find(bucket)) {
    evicted = *programs;
    put_first(*programs, std::move(program));
  } else {
    evicted = buckets_.insert(bucket, {std::move(program)});
  }
}

}  // namespace convjit

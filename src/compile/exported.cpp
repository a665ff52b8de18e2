#include "compile/exported.h"

#include <algorithm>

#include "compile/encoding.h"
#include "compile/kernel_cache.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/words.h"

namespace convjit {
namespace {

// The chips and drivers of one target differ in these.
bool runs_on(const CompiledProgram& compiled, const Target& target) {
  return std::ranges::all_of(compiled.host.calls, [&](const KernelCall& call) {
    return call.shared_bytes <= (target.is_cpu() ? target.scratch_bytes() : target.shared_bytes) &&
           call.threads <= target.max_threads && (!call.starts_early || target.dependent_launch);
  });
}

bool obeys(const StoredProgram& program, Cells cells, const SearchOptions& options) {
  const Tiling& tiling = program.candidate.tiling;
  return cells[program.compiled.host.workspace_bytes] <= options.workspace_limit &&
         (options.structural_zeros || (!program.structural_zeros && tiling.formulation.winograd == 0)) &&
         (options.tiling.empty() || parse_tiling(options.tiling) == tiling);
}

}  // namespace

std::string reorder_key(const ReorderProblem& problem) { return digest({encode(problem)}); }

Exported::Exported(std::string_view bytes, std::string origin)
    : origin_(std::move(origin)), file_(KernelFile::parse(bytes, origin_)) {
  const std::string code = std::exchange(file_.code, "");
  if (file_.build == build_id()) {
    code_ = decode<ExportedCode>(code);
  } else {
    tilings_ = std::make_shared<const Table>(Table::parse(file_.table, origin_));
    log_note("{}", describe_miss());
  }
}

std::shared_ptr<const Exported> Exported::load(const std::string& path) {
  return std::make_shared<const Exported>(read_file(path, KernelFile::kMaxBytes), quote(path));
}

void Exported::offer(const std::shared_ptr<const Exported>& kernels, BuildOptions& options) {
  options.kernels = kernels;
  options.exported_tilings = kernels ? kernels->tilings_ : nullptr;
}

void Exported::check_device(const OpenDevice& device) const {
  if (device.simulated) fail_input("{} holds machine code, which the simulator does not run", origin_);
  const Backend& backend = *device.backend;
  const Target& target = backend.target();
  if (target.name != file_.target)
    fail_input("{} holds kernels for {}, but the device's target is {}", origin_, quote(file_.target),
               target.name);
  for (const DotForm& form : code_.dots) {
    const auto is_same = [&](const DotForm& other) { return other.a == form.a && other.b == form.b; };
    if (std::ranges::any_of(target.dots, is_same)) continue;
    fail_input("{} needs dot products of {} by {}, which the {} lacks; export on such a processor", origin_,
               name(form.a), name(form.b), backend.chip());
  }
}

Exported::Answer Exported::find(const KernelCache& cache, const ProgramKey& key,
                                const SearchOptions& options) const {
  Answer answer;
  const auto found = code_.programs.find(key.digest());
  if (found == code_.programs.end()) return answer;
  for (const StoredProgram& program : found->second) {
    std::optional<std::vector<int64_t>> cells = key.cells_for(program);
    if (cells && obeys(program, *cells, options) && runs_on(program.compiled, cache.backend().target())) {
      auto loaded = std::make_shared<StoredProgram>(program);
      loaded->candidate.origin = Origin::Exported;
      load_modules(cache, loaded->compiled);
      answer.program = {std::move(loaded), std::move(*cells)};
      break;
    }
    answer.has_rivals = true;
  }
  return answer;
}

std::optional<Executable> Exported::find(const KernelCache& cache, const ReorderProblem& problem) const {
  const auto found = code_.reorders.find(reorder_key(problem));
  if (found == code_.reorders.end() || !runs_on(found->second, cache.backend().target())) return std::nullopt;
  CompiledProgram compiled = found->second;
  load_modules(cache, compiled);
  return Executable(cache.backend(), compiled, compiled.host.tape.cells);
}

void Exported::load_modules(const KernelCache& cache, CompiledProgram& compiled) const {
  for (size_t i = 0; i < compiled.kernels.size(); i++) {
    const std::string& key = compiled.kernels[i];
    compiled.modules.push_back(cache.adopt(key, compiled.host.calls[i], code_.binaries.at(key)));
  }
}

std::string Exported::describe_miss() const {
  if (file_.build == build_id())
    return format("{} has no kernels for this problem, these options and this chip", origin_);
  return format(
      "{} is from another build of convjit, so its kernels are compiled again; `convjit export --kernels=OLD "
      "--out=NEW` renews it",
      origin_);
}

}  // namespace convjit

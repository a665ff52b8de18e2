#include "compile/family.h"

#include <algorithm>
#include <cmath>

#include "compile/kernel_cache.h"
#include "gemm/directions.h"
#include "problem/fusion.h"
#include "problem/validate.h"
#include "search/table.h"
#include "support/fork.h"
#include "support/log.h"
#include "support/parallel.h"

namespace convjit {
namespace {

constexpr size_t kMostClasses = 4096;
constexpr size_t kMostPerClass = 8;

// With fewer pixels in all, no limit of validate() is near, and every size variable has the narrow range.
double most_pixels(const Problem& layer) {
  double weights = 1, channels = 1;
  for (const int64_t size : weights_sizes(layer)) weights *= static_cast<double>(size);
  for (const Argument& tensor : list_arguments(layer)) {
    if (tensor.sizes.size() > 2)
      channels = std::max(channels, static_cast<double>(tensor.format.layout.size(1)));
  }
  channels =
      std::max({channels, static_cast<double>(layer.in_channels), static_cast<double>(layer.out_channels)});
  return std::min({double{INT32_MAX}, static_cast<double>(kMaxElements) / channels,
                   static_cast<double>(kMaxMultiplications) / weights});
}

}  // namespace

LayerFamily::LayerFamily(const KernelCache& cache, const Problem& layer, const Sizing& sizing,
                         const Pinned& pinned, const BuildOptions& options, Make make)
    : cache_(cache),
      layer_(layer),
      sizing_(sizing),
      pinned_(pinned),
      workspace_limit_(options.search.workspace_limit),
      exact_sizes_(options.search.exact_sizes),
      make_(std::move(make)),
      most_pixels_(most_pixels(layer)) {
  for (const Argument& tensor : list_arguments(layer)) {
    if (tensor.sizes.size() != layer.axes.size() + 2) continue;
    for (const Mode& mode : tensor.format.layout.modes) pinned_[mode.dim] |= mode.step > 1;
  }
  for (const Table* table : {options.table.get(), options.exported_tilings.get(),
                             options.builtin_table ? &Table::builtin() : nullptr}) {
    if (table != nullptr) std::ranges::copy(table->listed_sizes(layer), std::back_inserter(listed_));
  }
  // Which entry is taken depends on the exact batch.
  pinned_[0] |= !listed_.empty();
}

std::optional<LayerFamily::Key> LayerFamily::key_of(const Sizes& src_sizes, const LayerSizes& sizes) const {
  auto pixels = static_cast<double>(std::max<int64_t>(sizes.batch, 1));
  for (const SpatialAxis& axis : sizes.axes()) {
    const auto [before, after] = margins_of(layer_, axis);
    pixels *= static_cast<double>(std::max(before + axis.input + after, axis.output));
  }
  if (pixels > most_pixels_) return std::nullopt;
  const bool is_listed = std::ranges::count(listed_, sizes.padded_axes, &LayerSizes::padded_axes) > 0;
  Key key{size_class(layer_, sizes), {}};
  for (size_t dim = 0; dim < src_sizes.size(); dim++)
    key.second[dim] = exact_sizes_ || pinned_[dim] || is_listed ? src_sizes[dim] : -1;
  return key;
}

std::shared_ptr<const Built> LayerFamily::fit(const Relatives& relatives, const LayerSizes& sizes,
                                              Sizes& cells) const {
  for (const std::shared_ptr<const Built>& relative : relatives) {
    const HostProgram& host = relative->program.stored->compiled.host;
    // The other inputs, such as a formula's numbers, are the same for the whole class.
    cells = relative->program.cells;
    for (const Tape::Input& input : host.tape.inputs)
      cells[input.cell] = size_named(input.name, sizes).value_or(cells[input.cell]);
    if (host.tape.run(cells) && cells[host.workspace_bytes] <= workspace_limit_) return relative;
  }
  return nullptr;
}

LayerFamily::Relatives LayerFamily::relatives_of(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(key);
  return found != known_.end() ? found->second : Relatives{};
}

std::shared_ptr<const Built> LayerFamily::make(const Sizes& src_sizes, const LayerSizes& sizes,
                                               const std::optional<Key>& key) {
  std::shared_ptr<const Built> built = make_(src_sizes);
  ensure(LayerSizes(built->choice.problem) == sizes, "a layer's axes follow src's sizes by one rule");
  if (!key || !built->serves_its_class) return built;
  std::map<Key, Relatives> forgotten;  // unloaded after the lock is released
  const std::lock_guard lock(mutex_);
  if (known_.size() >= kMostClasses) known_.swap(forgotten);
  Relatives& relatives = known_[*key];
  if (relatives.size() < kMostPerClass) relatives.push_back(built);
  return built;
}

LayerFamily::Member LayerFamily::at(const Sizes& src_sizes) {
  const ForkGuard guard;
  Member member{sizing_.at(src_sizes)};
  // The log has a line for each problem, so that it can be replayed.
  const std::optional<Key> key = log_enabled() ? std::nullopt : key_of(src_sizes, member.sizes);
  Sizes cells;
  if (key) member.relative = fit(relatives_of(*key), member.sizes, cells);
  if (member.relative) {
    member.executable.emplace(cache_.backend(), member.relative->program.stored->compiled, cells);
  } else {
    member.relative = make(src_sizes, member.sizes, key);
  }
  return member;
}

int64_t LayerFamily::prepare(const SizeRange& range) {
  const RangeSizes all(range, layer_.axes.size() + 2);
  if (exact_sizes_ && all.count() > int64_t{kMostClasses}) {
    fail_input("the range has {} sizes, and with exact sizes each is a kernel; the limit is {}", all.count(),
               kMostClasses);
  }
  const std::vector<Sizes> examples = bucket_examples(layer_, sizing_, range);
  for_each_parallel(examples.size(), [&](size_t i) { at(examples[i]); });
  // A bucket may need a second program, and a workspace need not grow with the sizes, so each size is tried.
  std::vector<int64_t> largest(all.count() / RangeSizes::kPiece + 1);
  parallel_pieces(all.count(), RangeSizes::kPiece, [&](int64_t begin, int64_t end) {
    largest[begin / RangeSizes::kPiece] = largest_workspace(all, begin, end);
  });
  return std::ranges::max(largest);
}

int64_t LayerFamily::largest_workspace(const RangeSizes& range, int64_t begin, int64_t end) {
  const ForkGuard guard;
  std::map<Key, Relatives> seen;  // so that threads do not wait for the lock
  Sizes src_sizes, cells;
  int64_t largest = 0;
  for (int64_t number = begin; number < end; number++) {
    range.get(number, src_sizes);
    const LayerSizes sizes = sizing_.at(src_sizes);
    const std::optional<Key> key = key_of(src_sizes, sizes);
    std::shared_ptr<const Built> relative;
    if (key) {
      Relatives& relatives = seen[*key];
      relative = fit(relatives, sizes, cells);
      if (!relative) relative = fit(relatives = relatives_of(*key), sizes, cells);
    }
    largest = std::max(largest, relative ? cells[relative->program.stored->compiled.host.workspace_bytes]
                                         : make(src_sizes, sizes, key)->executable.workspace_bytes());
  }
  return largest;
}

}  // namespace convjit

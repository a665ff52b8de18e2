// One layer at all of its sizes.
//
// The first sizes of a class (gemm/buckets.h) go through build(). Later ones only put their values into that
// program's tape, and take the program if its requirements hold, which is just when build() would give it
// too.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>

#include "compile/build.h"
#include "gemm/buckets.h"

namespace convjit {

// Any number of threads may use it.
class LayerFamily {
 public:
  using Sizes = std::vector<int64_t>;
  // It must build the layer with the family's options, and with the same tags at all sizes.
  using Make = std::function<std::shared_ptr<const Built>(const Sizes& src_sizes)>;
  // By src's dimension: `make` depends on its exact size, as where some tensor has fixed sizes or strides.
  using Pinned = std::array<bool, 5>;

  LayerFamily(const KernelCache& cache, const Problem& layer, const Sizing& sizing, const Pinned& pinned,
              const BuildOptions& options, Make make);

  struct Member {
    LayerSizes sizes;
    std::shared_ptr<const Built> relative;  // what `make` gave for these sizes, or for others of their class
    std::optional<Executable> executable;   // in the latter case
  };
  Member at(const Sizes& src_sizes);

  // Builds all that the range needs, on all cores. Returns the largest workspace of any of its sizes.
  int64_t prepare(const SizeRange& range);

 private:
  using Key = std::pair<SizeClass, std::array<int64_t, 5>>;  // with the exact sizes that matter
  using Relatives = std::vector<std::shared_ptr<const Built>>;

  std::optional<Key> key_of(const Sizes& src_sizes, const LayerSizes& sizes) const;
  // The first that serves the sizes, or null. It leaves that one's cells in `cells`.
  std::shared_ptr<const Built> fit(const Relatives& relatives, const LayerSizes& sizes, Sizes& cells) const;
  Relatives relatives_of(const Key& key);
  std::shared_ptr<const Built> make(const Sizes& src_sizes, const LayerSizes& sizes,
                                    const std::optional<Key>& key);
  int64_t largest_workspace(const RangeSizes& range, int64_t begin, int64_t end);

  const KernelCache& cache_;
  Problem layer_;
  Sizing sizing_;
  Pinned pinned_;
  int64_t workspace_limit_;
  bool exact_sizes_;
  Make make_;
  std::vector<LayerSizes> listed_;  // in any table
  double most_pixels_;
  std::mutex mutex_;
  std::map<Key, Relatives> known_;
};

}  // namespace convjit

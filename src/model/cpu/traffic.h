// The cache lines that a core moves while it runs a nest.
//
// A loop's turns reuse one another's data if all that one turn touches fits in the cache. So the outermost
// such loop is found, and everything inside it is fetched once each time that it starts. Each thread
// has a cache of its own, and a part of the outermost loops.
#pragma once

#include <vector>

#include "model/cpu/costs.h"
#include "target/transfers.h"

namespace convjit {

constexpr double kCacheLine = kCoreLineBytes;

// The longest contiguous run of a tile, and the distance to the next, or 0.
struct Stretch {
  int64_t elements = 1;
  int64_t pitch = 0;
};
Stretch contiguous_run(const ViewTraits& traits, const Point& tile);

class CoreTraffic : Priced {
 public:
  CoreTraffic(const Priced& priced, int factor_bytes, const core::Costs& costs);

  // How often the place `level` is reached, with loops that end at their dimension's extent.
  double turns(int level) const { return turns_[level]; }
  double elements(Operand operand, const Point& tile) const;
  int64_t result_bytes(int level) const;  // as sums
  int64_t waiting_turns() const;          // of the k loops that stand outside others
  // The number of jumps between the contiguous runs of the operand's tile at that level.
  double jumps(Operand operand, int level) const { return in_tensor(operand, tiles_[level]).jumps; }
  // Fetched into a cache that can use that many bytes. Each jump, which prefetchers miss, counts as
  // `jump_lines` more.
  double lines(double capacity, double jump_lines) const;

 private:
  struct Footprint {
    double room = 0;  // bytes of cache, with the sets that its strides leave unused
    double lines = 0;
    double jumps = 0;
  };
  Footprint in_tensor(Operand operand, const Point& tile) const;
  Footprint at_level(int level) const;

  int factor_bytes_;
  const core::Costs& costs_;
  std::vector<Point> tiles_;  // by level, cut to the extents and to one thread's part
  std::vector<double> turns_;
  std::vector<Footprint> footprints_;
};

}  // namespace convjit

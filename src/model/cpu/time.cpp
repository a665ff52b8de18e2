// The time of a tiling on CPU cores, in cycles of the busiest thread: the register tile's instructions, the
// work around them, the copies into buffers, and the lines that move between caches. Out-of-order execution
// hides most of the traffic, until that is the longer.
#include <algorithm>
#include <cmath>

#include "gemm/buckets.h"
#include "model/cpu/costs.h"
#include "model/cpu/tile.h"
#include "model/cpu/traffic.h"
#include "support/arithmetic.h"

namespace convjit {
namespace core {
namespace {

constexpr double kLastCacheBytes = 6 << 20;  // a thread's share

constexpr Costs kCosts = {
#define CONVJIT_COST(name, narrow, wide, meaning) narrow,
#include "data/cpu_costs.inc"
#undef CONVJIT_COST
};
constexpr Costs kWideCosts = {
#define CONVJIT_COST(name, narrow, wide, meaning) wide,
#include "data/cpu_costs.inc"
#undef CONVJIT_COST
};

class CoreModel : Priced {
 public:
  CoreModel(const Priced& priced, const Costs& costs) : Priced(priced), costs_(costs), tile_(priced, costs) {}

  Estimate run() const {
    const CoreTraffic traffic(*this, bytes(tile_.buffer_type(Operand::A)), costs_);
    const double kept = tile_.kept_share();
    const double multiplying =
        kept * (traffic.turns(nest_.body_level) * tile_.body_cycles() + loop_cycles(traffic));
    const double working = multiplying +
                           traffic.turns(nest_.sum_level) * tile_.finish_cycles(traffic.waiting_turns()) +
                           traffic.turns(nest_.walk_level) * costs_[kBlockCycles] + copy_cycles(traffic);
    const double near =
        kept * costs_[kNearLineCycles] *
        traffic.lines(costs_[kNearShare] * real(target_.near_cache_bytes), costs_[kNearJumpLines]);
    double far = costs_[kFarLineCycles] *
                 traffic.lines(costs_[kFarShare] * real(target_.cache_bytes), costs_[kFarJumpLines]);
    if (tensor_bytes(shape_.gemm) > kLastCacheBytes * target_.units)
      far += costs_[kMemoryLineCycles] * traffic.lines(kLastCacheBytes, costs_[kMemoryJumpLines]);
    const auto overlap = [](double a, double b, double exposed) {
      return std::max(a, b) + std::min(exposed, 1.0) * std::min(a, b);
    };
    double cycles = overlap(overlap(working, near, costs_[kNearExposed]), far, costs_[kFarExposed]);

    Estimate estimate;
    int64_t tasks = nest_.turns(0, nest_.walk_level);
    double streamed = 0;
    if (tiling_.reduction != Reduction::Whole) {
      const int64_t steps = nest_.turns(nest_.k_level, nest_.steps_level);
      const int64_t length = piece_steps(tiling_, steps, tasks, target_.units);
      estimate.workspace_bytes = tasks * ceil_div(steps, length) * traffic.result_bytes(nest_.walk_level);
      streamed = real(estimate.workspace_bytes);
      cycles *= real(length * ceil_div(steps, length)) / real(steps);
      tasks *= ceil_div(steps, length);
    }
    cycles *= busiest_share(tasks);
    for (const Shape& map : shape_.maps) streamed += map.gemm.a ? tensor_bytes(map.gemm) : 0;
    const double kernels = 1 + real(std::ssize(shape_.maps)) + (estimate.workspace_bytes > 0 ? 1 : 0);
    cycles += kernels * (costs_[kKernelCycles] + (target_.units > 1 ? costs_[kForkCycles] : 0)) +
              streamed / kCacheLine * costs_[kMapLineCycles] / target_.units;
    estimate.us = cycles / target_.cycles_per_us;
    return estimate;
  }

 private:
  // Whether other sizes share this one's tiling.
  bool is_loose(const Dim& dim, bool alone) const {
    if (!dim.parts.empty())
      return std::ranges::any_of(dim.parts, [&](const Dim& part) { return is_loose(part, alone); });
    if (as_constant(dim.extent)) return false;
    const SizeKind kind = dim.kind == Kind::Sample ? SizeKind::Count
                          : alone                  ? SizeKind::Length
                                                   : SizeKind::Side;
    const int64_t size = typical(dim.extent);
    return bucket_of(size - 1, kind, 1).typical == bucket_of(size, kind, 1).typical;
  }

  // The busiest thread's share of the work. The outermost loop's last turns may be short, and its true length
  // unknown.
  double busiest_share(int64_t tasks) const {
    const double units = target_.units;
    if (nest_.walk_level == 0 || tiling_.reduction != Reduction::Whole || tasks == 1)
      return real(ceil_div(tasks, target_.units)) / real(tasks);
    int pixel_axes = 0;
    for (const Dim& dim : dims_) {
      for (const Dim& part : dim.parts.empty() ? std::span(&dim, 1) : std::span(dim.parts))
        pixel_axes += part.kind == Kind::Pixel && !as_constant(part.extent) ? 1 : 0;
    }
    // A length may exceed its bucket's typical one, and so take more turns.
    const NestLoop& outer = *std::ranges::find_if(nest_.loops, [&](const NestLoop& loop) {
      return loop.count > 1 ||
             (pixel_axes == 1 && dims_[loop.dim].kind == Kind::Pixel && is_loose(dims_[loop.dim], true));
    });
    const double whole = real(tasks / outer.count) * real(shape_.extents[outer.dim]) / real(outer.step);
    const double exact = real(ceil_div(tasks, target_.units));
    const double expected = real(tasks) / units + (1 - 1 / units) * (tasks > outer.count ? 0.75 : 0.5);
    return std::min(
        1.0, (is_loose(dims_[outer.dim], pixel_axes == 1) ? std::max(exact, expected) : exact) / whole);
  }

  // Entering each k loop.
  double loop_cycles(const CoreTraffic& traffic) const {
    double cycles = 0;
    for (int level = nest_.sum_level; level < nest_.body_level; level++) {
      if (nest_.loops[level].count > 1)
        cycles += traffic.turns(level) * (costs_[kLoopCycles] + costs_[kFusedRowCycles] * tile_.fused_rows());
    }
    return cycles;
  }

  double copy_cycles(const CoreTraffic& traffic) const {
    double cycles = 0;
    for (const Operand operand : {Operand::A, Operand::B}) {
      if (!tile_.is_staged(operand)) continue;
      const int level = tiling_.stage_of(operand)->level;
      const ViewTraits& traits = shape_.of(operand);
      const Point tile = nest_.tile(level);
      const bool straight = tile_.lanes_of(operand) > tile_.word()
                                ? tile_.lanes_are_adjacent(operand)
                                : traits.unit && dims_[*traits.unit].kind == Kind::Channel;
      Point row(nest_.rank, 1);
      bool padded = false;
      if (traits.unit) row[*traits.unit] = tile[*traits.unit];
      for (const ViewTraits::Window& window : traits.windows) {
        if (!traits.unit || window.factors[*traits.unit] == 0) continue;
        for (int d = 0; d < nest_.rank; d++) row[d] = window.factors[d] != 0 ? tile[d] : row[d];
        padded = tile_.overlap_of(window).excess > 0;
      }
      const double length = real(footprint(traits, dims_, operand, row, Overlaps::Shared));
      const double pieces = std::ceil(length / real(tile_.full_lanes() * tile_.word()));
      const double masked = padded || (traits.unit && shape_.extents[*traits.unit] % tile[*traits.unit] != 0)
                                ? std::min(pieces, 2.0)
                                : 0;
      // Rows of a word or two are copied many at a time.
      const bool packed = traits.unit && shape_.extents[*traits.unit] < 2 * tile_.word() && tile_.word() > 1;
      const double rows = traffic.elements(operand, tile) / (packed ? real(tile_.full_lanes()) : length);
      cycles += traffic.turns(level) * (rows * (pieces * costs_[straight ? kCopyCycles : kTransposeCycles] +
                                                masked * costs_[kMaskedCopyCycles] + costs_[kCopyRowCycles]) +
                                        traffic.jumps(operand, level) * costs_[kCopyJumpCycles]);
    }
    return cycles;
  }

  const Costs& costs_;
  CoreTile tile_;
};

}  // namespace

Estimate estimate(const Priced& priced, const Costs& costs) { return CoreModel(priced, costs).run(); }

}  // namespace core

Result<Estimate> estimate_for_cores(const Outlined& at) {
  return core::estimate({at.shape, at.tiling, at.nest, at.target},
                        core::is_wide(at.target) ? core::kWideCosts : core::kCosts);
}

}  // namespace convjit

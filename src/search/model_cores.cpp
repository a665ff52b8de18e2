// The time of a tiling on CPU cores, in cycles of the busiest thread: the register tile's instructions, the
// work around them, the copies into buffers, and the lines that move between caches. Out-of-order execution
// hides most of the traffic, until that is the longer.
#include <algorithm>
#include <cmath>

#include "search/core_costs.h"
#include "search/core_traffic.h"
#include "support/arithmetic.h"
#include "tiling/number_types.h"

namespace convjit {
namespace core {
namespace {

constexpr int64_t kLastCacheBytes = int64_t{8} << 20;

struct Instructions {
  double loads = 0;
  double shuffles = 0;
  double masks = 0;
};

class CoreModel {
 public:
  CoreModel(const Shape& shape, const Tiling& tiling, const Nest& nest, const Target& target,
            const Costs& costs)
      : costs_(costs),
        shape_(shape),
        dims_(shape.gemm.dims),
        tiling_(tiling),
        nest_(nest),
        target_(target),
        body_(nest.tile(nest.body_level)),
        lanes_(nest.rank, 1),
        full_lanes_(target.vector_bytes / bytes(shape.gemm.accumulator())),
        dot_(dot_product(shape.gemm, target, nest)) {
    for (auto loop = nest.loops.rbegin(); loop != nest.loops.rend(); ++loop) {
      if (loop->binding < Binding::Rows) continue;
      lanes_[loop->dim] *= loop->count;
      lane_dims_.push_back(loop->dim);
    }
    for (int d = 0; d < nest.rank; d++) sums_ *= dims_[d].role == Role::K ? 1 : real(body_[d] / lanes_[d]);
  }

  Result<Estimate> run() const {
    const CoreTraffic traffic(shape_, tiling_, nest_, bytes(factor_type(Operand::A)));
    if (traffic.shared_bytes() > real(target_.shared_bytes))
      return Rejection{"shared memory: the buffers do not fit"};
    const double kept = kept_share();
    const double multiplying =
        kept * (traffic.turns(nest_.body_level) * body_cycles() + loop_cycles(traffic));
    const double working = multiplying + traffic.turns(nest_.sum_level) * tile_cycles() +
                           traffic.turns(nest_.walk_level) * costs_[kBlockCycles] + copy_cycles(traffic);
    const double near = kept * costs_[kNearLineCycles] * traffic.lines(target_.near_cache_bytes, 1);
    double far = costs_[kFarLineCycles] * traffic.lines(target_.cache_bytes, costs_[kFarJumpLines]);
    if (tensor_bytes(shape_.gemm) > kLastCacheBytes)
      far += costs_[kMemoryLineCycles] * traffic.lines(kLastCacheBytes, costs_[kMemoryJumpLines]);
    const double busy = std::max(working + costs_[kNearExposed] * near, near);
    double cycles = std::max(busy + costs_[kFarExposed] * far, far + costs_[kFarExposed] * busy);

    Estimate estimate;
    int64_t tasks = nest_.turns(0, nest_.walk_level);
    double streamed = 0;
    if (tiling_.reduction != Reduction::Whole) {
      const int64_t steps = nest_.turns(nest_.k_level, nest_.steps_level);
      const int64_t length =
          ceil_div(steps, tiling_.pieces != 0 ? tiling_.pieces : std::max<int64_t>(1, target_.units / tasks));
      estimate.workspace_bytes = tasks * ceil_div(steps, length) * traffic.result_bytes(nest_.walk_level);
      streamed = real(estimate.workspace_bytes);
      cycles *= real(length * ceil_div(steps, length)) / real(steps);
      tasks *= ceil_div(steps, length);
    }
    cycles *= real(ceil_div(tasks, target_.units)) / real(tasks);
    for (const Shape& map : shape_.maps) streamed += map.gemm.a ? tensor_bytes(map.gemm) : 0;
    const double kernels = 1 + real(std::ssize(shape_.maps)) + (estimate.workspace_bytes > 0 ? 1 : 0);
    cycles += kernels * costs_[kKernelCycles] +
              streamed / kCacheLine * (costs_[kFarLineCycles] + costs_[kTransposeCycles]) / target_.units;
    estimate.us = cycles / target_.cycles_per_us;
    return estimate;
  }

 private:
  bool is_staged(Operand operand) const { return tiling_.stage[static_cast<int>(operand)].has_value(); }

  int64_t word() const { return dot_ ? dot_->depth() : 1; }

  Scalar factor_type(Operand operand) const {
    return !dot_ ? shape_.gemm.accumulator() : operand == Operand::A ? dot_->a : dot_->instruction.b;
  }

  int64_t lanes_of(Operand operand) const {
    int64_t lanes = 1;
    for (const int dim : lane_dims_) lanes *= spans(operand, dims_[dim].role) ? lanes_[dim] : 1;
    return lanes;
  }

  bool lanes_are_adjacent(Operand operand) const {
    int64_t next = 1;
    for (const int dim : lane_dims_) {
      if (!spans(operand, dims_[dim].role)) continue;
      if (shape_.extents[dim] > 1 && shape_.of(operand).strides[dim] != next) return false;
      next *= lanes_[dim];
    }
    return true;
  }

  // A buffer keeps the gaps between strided pixels, which other taps fill.
  bool lanes_are_strided(Operand operand) const {
    const std::vector<ViewTraits::Window>& windows = shape_.of(operand).windows;
    return !lane_dims_.empty() &&
           std::any_of(windows.begin(), windows.end(), [&](const ViewTraits::Window& window) {
             return window.factors[lane_dims_[0]] > 1 && dims_[lane_dims_[0]].kind == Kind::Pixel;
           });
  }

  // The share of tiles that meet the padding of the axis that `window` describes.
  double border_share(const ViewTraits::Window& window) const {
    const Overlap overlap = overlap_of(window);
    if (!overlap.pixel) return 0;
    const double tiles = real(ceil_div(shape_.extents[*overlap.pixel], body_[*overlap.pixel]));
    return std::min(
        1.0,
        (1 + real(overlap.excess) / real(body_[*overlap.pixel] * window.factors[*overlap.pixel])) / tiles);
  }

  Instructions reading(Operand operand) const {
    const ViewTraits& traits = shape_.of(operand);
    Point vectors = body_;
    for (const int dim : lane_dims_) vectors[dim] /= lanes_[dim];
    const bool slides = std::none_of(lane_dims_.begin(), lane_dims_.end(),
                                     [&](int d) { return dims_[d].kind == Kind::Pixel; });
    double groups = real(footprint(traits, dims_, operand, vectors, slides));
    if (!slides) groups = std::max(real(footprint(traits, dims_, operand, vectors, true)), groups / 2);
    const double lanes = real(lanes_of(operand) / word());
    const bool repeats =
        lanes > 1 && lanes_of(operand) < nest_.count(Binding::Columns) * nest_.count(Binding::Depth);
    Instructions cost{.loads = groups};
    if (repeats && traits.unit && body_[*traits.unit] == shape_.extents[*traits.unit]) {
      cost = {.loads = groups / real(vectors[*traits.unit]), .shuffles = groups};
    } else if (repeats || (is_staged(operand) ? lanes_are_strided(operand) : !lanes_are_adjacent(operand))) {
      cost = {.loads = groups * lanes, .shuffles = groups * (repeats ? 2 * (lanes - 1) : 2 * lanes)};
    } else if (!slides && lanes > 1 && !traits.windows.empty()) {
      cost.loads *= 1.4;  // many straddle two lines
    }
    if (operand == Operand::A && dot_ && dot_->flips()) cost.shuffles += groups;
    if (is_staged(operand)) return cost;
    if (dot_ && operand == Operand::A) {
      // Words that are not whole are put together, and so are those whose elements lie apart.
      const int summed = lane_dims_[0];
      if (shape_.extents[summed] % word() != 0)
        cost.shuffles += groups * 4 / real(ceil_div(shape_.extents[summed], body_[summed]));
      if (shape_.extents[summed] > 1 && traits.strides[summed] != 1)
        cost.shuffles += groups * 2 * real(word());
    } else if (dot_ && traits.strides[lane_dims_[0]] > 1) {
      cost.shuffles *= real(word());
    }
    if (shape_.gemm.view(operand).storage.type != factor_type(operand))
      cost.shuffles += groups * (lanes == 1 ? 4 : is_float(shape_.gemm.accumulator()) ? 2 : 1);
    // Masks are free where the innermost loop changes none of them, and stays near its start.
    const bool hoisted = nest_.body_level > nest_.sum_level &&
                         nest_.loops[nest_.body_level - 1].dim == traits.unit &&
                         dims_[*traits.unit].kind == Kind::Channel;
    double border = traits.affine || operand == Operand::B || shape_.dims(Kind::Tap).empty() ? 0 : 1;
    for (const ViewTraits::Window& window : traits.windows) {
      const Overlap overlap = overlap_of(window);
      if (overlap.pixel && body_[*overlap.pixel] * body_[*overlap.tap] > 1) border += border_share(window);
    }
    for (int d = 0; d < nest_.rank; d++) {
      if (spans(operand, dims_[d].role) && dims_[d].kind == Kind::Pixel && shape_.extents[d] % body_[d] != 0)
        border += 1 / real(ceil_div(shape_.extents[d], body_[d]));
    }
    if (!hoisted)
      cost.masks =
          cost.loads /
          real(slides && traits.unit && dims_[*traits.unit].kind != Kind::Pixel ? vectors[*traits.unit] : 1) *
          costs_[kMaskInstructions] * std::min(border, 1.0) * (slides ? 1 : 2);
    return cost;
  }

  double body_cycles() const {
    const Instructions a = reading(Operand::A);
    const Instructions b = reading(Operand::B);
    const double products =
        real(nest_.count(Binding::Unroll)) * existing_share() + (dot_ && dot_->flips() ? b.loads : 0);
    // Other integers take a multiplication and an addition.
    const bool fused = dot_ ? dot_->a != Scalar::S16 : is_float(shape_.gemm.accumulator());
    const double additions = fused ? 0 : products;
    const double shuffles = a.shuffles + b.shuffles;
    const double multiplying = products * real(full_lanes_) / target_.fma_per_cycle *
                               real(bytes(shape_.gemm.accumulator())) / bytes(Scalar::F32);
    const double loading = (a.loads + b.loads) / costs_[kLoadsPerCycle];
    const double issuing = (products + additions + a.loads + b.loads + shuffles + a.masks + b.masks + 2) /
                           costs_[kIssuedPerCycle];
    const double bounds[] = {multiplying * (dot_    ? dot_->slots
                                            : fused ? 1
                                                    : 2) +
                                 costs_[kShuffleCycles] * shuffles,
                             loading, issuing,
                             (additions > 0 ? 1 : costs_[kMultiplyLatency]) * products / sums_};
    // Limits that are nearly reached cost something too.
    double norm = 0;
    for (const double bound : bounds) norm += std::pow(bound, 8);
    return std::pow(norm, 1.0 / 8);
  }

  double fused_rows() const {
    for (int d = 0; d < nest_.rank; d++) {
      if (!dims_[d].parts.empty() && !shape_.of(Operand::A).affine) return real(body_[d]);
    }
    return 0;
  }

  // Entering each k loop.
  double loop_cycles(const CoreTraffic& traffic) const {
    double cycles = 0;
    for (int level = nest_.sum_level; level < nest_.body_level; level++) {
      if (nest_.loops[level].count > 1)
        cycles += traffic.turns(level) * (costs_[kLoopCycles] + costs_[kFusedRowCycles] * fused_rows());
    }
    return cycles;
  }

  double tile_cycles() const {
    const double lanes = real(lanes_of(Operand::C));
    const std::optional<int> unit = shape_.of(Operand::C).unit;
    const double storing = lanes_are_adjacent(Operand::C) ? 1
                           : unit && body_[*unit] > 1 ? costs_[kTransposeCycles] + lanes / real(body_[*unit])
                                                      : 1.5 * lanes;
    const double folding = 2 * std::log2(real(nest_.count(Binding::Depth) / word()));
    const double turns = real(nest_.carries_sums() ? carried_turns() : 1);
    return costs_[kTileCycles] + 4 * costs_[kFusedRowCycles] * fused_rows() +
           sums_ * (storing + folding + 2 * (turns - 1)) / turns;
  }

  int64_t carried_turns() const {
    int64_t turns = 1;
    for (int level = nest_.k_level; level < nest_.sum_level; level++)
      turns *= nest_.loops[level].role == Role::K ? nest_.loops[level].count : 1;
    return turns;
  }

  double copy_cycles(const CoreTraffic& traffic) const {
    double cycles = 0;
    for (const Operand operand : {Operand::A, Operand::B}) {
      if (!is_staged(operand)) continue;
      const int level = tiling_.stage[static_cast<int>(operand)]->level;
      const std::optional<int> unit = shape_.of(operand).unit;
      const Point tile = nest_.tile(level);
      const bool straight =
          lanes_of(operand) > 1 ? lanes_are_adjacent(operand) : unit && dims_[*unit].kind == Kind::Channel;
      const int64_t along = unit ? std::min(tile[*unit], shape_.extents[*unit]) : 1;
      const double run = real(std::min(along, full_lanes_ * word()));
      cycles += traffic.turns(level) * traffic.elements(operand, tile) / run *
                (straight ? costs_[kCopyCycles] : costs_[kTransposeCycles]);
      cycles += traffic.turns(level) * traffic.jumps(operand, level) * costs_[kCopyJumpCycles];
    }
    return cycles;
  }

  // A window over one pixel and one tap dimension, and by how much it overlaps the padding.
  struct Overlap {
    std::optional<int> pixel;
    std::optional<int> tap;
    int64_t excess = 0;
  };

  Overlap overlap_of(const ViewTraits::Window& window) const {
    Overlap overlap{.excess = 1 - window.extent};
    for (int d = 0; d < nest_.rank; d++) {
      if (window.factors[d] == 0) continue;
      overlap.excess += window.factors[d] * (shape_.extents[d] - 1);
      if (dims_[d].kind == Kind::Tap) overlap.tap = d;
      if (dims_[d].kind == Kind::Pixel || dims_[d].kind == Kind::Phase) overlap.pixel = d;
    }
    return overlap.pixel && overlap.tap && overlap.excess > 0 ? overlap : Overlap{};
  }

  // The share of the unrolled products whose phase meets their tap.
  double existing_share() const {
    double share = 1;
    for (const ViewTraits::Window& window : shape_.of(Operand::B).windows) {
      const Overlap overlap = overlap_of(window);
      if (overlap.pixel && body_[*overlap.pixel] > 1 && body_[*overlap.tap] > 1)
        share *= real(window.extent) / real(body_[*overlap.pixel] * body_[*overlap.tap]);
    }
    return share;
  }

  // The share of the k loops' turns that is left when those in the padding, or of another phase, are skipped.
  double kept_share() const {
    double kept = 1;
    for (const Operand operand : {Operand::A, Operand::B}) {
      for (const ViewTraits::Window& window : shape_.of(operand).windows) {
        const Overlap overlap = overlap_of(window);
        if (!overlap.pixel || body_[*overlap.tap] > 1) continue;
        const double all = real(shape_.extents[*overlap.pixel] * shape_.extents[*overlap.tap]);
        if (dims_[*overlap.pixel].kind == Kind::Phase) {
          kept *= real(window.extent) / all;
          continue;
        }
        const double stride = real(window.factors[*overlap.pixel]);
        const double dilation = real(window.factors[*overlap.tap]);
        const double outside =
            std::max(0.0, real(overlap.excess) / 2 - stride * real(body_[*overlap.pixel] - 1));
        kept *= std::max(0.3, 1 - outside * (outside + dilation) / (dilation * stride) / all);
      }
    }
    return kept;
  }

  const Costs& costs_;
  const Shape& shape_;
  const std::vector<Dim>& dims_;
  const Tiling& tiling_;
  const Nest& nest_;
  const Target& target_;
  Point body_;
  Point lanes_;
  std::vector<int> lane_dims_;  // innermost first
  int64_t full_lanes_;
  std::optional<Dot> dot_;
  double sums_ = 1;
};

}  // namespace

Result<Estimate> estimate(const Shape& shape, const Tiling& tiling, const Nest& nest, const Target& target,
                          const Costs& costs) {
  return CoreModel(shape, tiling, nest, target, costs).run();
}

}  // namespace core

Result<Estimate> estimate_for_cores(const Shape& shape, const Tiling& tiling, const Nest& nest,
                                    const Target& target) {
  return core::estimate(shape, tiling, nest, target, core::kFittedCosts);
}

}  // namespace convjit

// The time of a tiling on CPU cores, in cycles of the busiest thread: the register tile's instructions, the
// work around them, the copies into buffers, and the lines that move between caches. Out-of-order execution
// hides most of the traffic, until that is the longer.
#include <algorithm>
#include <cmath>

#include "gemm/buckets.h"
#include "search/core_costs.h"
#include "search/core_traffic.h"
#include "support/arithmetic.h"
#include "tiling/number_types.h"

namespace convjit {
namespace core {
namespace {

constexpr double kLastCacheBytes = 6 << 20;  // a thread's share

constexpr int64_t kAddressRegisters = 7;  // that are left for the rows of a tile

#define CONVJIT_COST(name, value) value,
constexpr Costs kCosts = {
#include "search/core_costs.inc"
};
constexpr Costs kWideCosts = {
#include "search/wide_core_costs.inc"
};
#undef CONVJIT_COST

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
    const CoreTraffic traffic(shape_, tiling_, nest_, bytes(buffer_type(Operand::A)), target_.units, costs_);
    if (traffic.shared_bytes() > real(target_.shared_bytes))
      return Rejection{"shared memory: the buffers do not fit"};
    const double kept = kept_share();
    const double multiplying =
        kept * (traffic.turns(nest_.body_level) * body_cycles() + loop_cycles(traffic));
    const double working = multiplying + traffic.turns(nest_.sum_level) * tile_cycles(traffic) +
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
      const int64_t length =
          ceil_div(steps, tiling_.pieces != 0 ? tiling_.pieces : std::max<int64_t>(1, target_.units / tasks));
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
  bool is_staged(Operand operand) const { return tiling_.stage[static_cast<int>(operand)].has_value(); }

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

  // Of the work. The last turns of the outermost loop may be short, and its true length may be unknown.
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

  int64_t word() const { return dot_ ? dot_->depth() : 1; }

  Scalar factor_type(Operand operand) const {
    return !dot_ ? shape_.gemm.accumulator() : operand == Operand::A ? dot_->a : dot_->instruction.b;
  }

  Scalar buffer_type(Operand operand) const {
    return buffer_type_on_cores(shape_.gemm.view(operand), factor_type(operand));
  }

  // The share of the operand's vectors that have inactive lanes.
  double tail_share(Operand operand) const {
    if (lane_dims_.empty()) return 0;
    const int dim = lane_dims_.back();
    if (!spans(operand, dims_[dim].role) || shape_.extents[dim] % body_[dim] == 0) return 0;
    return 1 / real(ceil_div(shape_.extents[dim], body_[dim]));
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
      // Runs of neighbours are loaded together, and transposed.
      const double run =
          is_staged(operand) || repeats ? 1 : std::min(lanes, real(contiguous_run(traits, body_).elements));
      cost = {.loads = groups * lanes / run,
              .shuffles = groups * (costs_[repeats ? kBlendShuffles : kGatherShuffles] * (lanes / run - 1) +
                                    costs_[kTransposeShuffles] * std::log2(run))};
      if (dot_ && !is_staged(operand) && traits.strides[lane_dims_[0]] > 1) cost.shuffles *= real(word());
    } else if (lanes > 1) {
      const double size = real(lanes_of(operand) * traits.element_bytes);
      const bool shifted = !slides && !traits.windows.empty();
      if (shifted || (!is_staged(operand) && traits.pitch_bytes < size))
        cost.loads *= 1 + costs_[kStraddleLoads] * std::min(1.0, size / kCacheLine);
    }
    if (operand == Operand::A && dot_ && dot_->flips()) cost.shuffles += groups;
    const Scalar read = is_staged(operand) ? buffer_type(operand) : shape_.gemm.view(operand).storage.type;
    if (read != factor_type(operand)) {
      cost.shuffles += groups * (lanes == 1 ? costs_[kWidenOneShuffles]
                                            : costs_[kWidenShuffles] * (is_float(read) ? 2 : 1));
    }
    if (is_staged(operand)) return cost;
    if (dot_ && operand == Operand::A) {
      // Words that are not whole are put together, and so are those whose elements lie apart.
      const int summed = lane_dims_[0];
      const double parts = shape_.extents[summed] > 1 && traits.strides[summed] != 1 ? real(word()) / 2
                           : shape_.extents[summed] % word() != 0
                               ? 1 / real(ceil_div(shape_.extents[summed], body_[summed]))
                               : 0;
      cost.shuffles += groups * parts * costs_[kPartWordShuffles];
    }
    if (operand == Operand::A)
      cost.loads += costs_[kAddressLoads] * std::max(0.0, fused_rows() - kAddressRegisters);
    if (operand == Operand::A || shape_.formulation.weights.empty() || !shape_.find(Role::M, Kind::Pixel))
      cost.masks = slides ? groups * tail_share(operand) * costs_[kLaneMaskInstructions] / 4 : 0;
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
    // Where a row may be masked, each has an address of its own.
    if (operand == Operand::A && traits.affine && lanes == 1 && hoisted) {
      const double rows = groups / real(vectors[*traits.unit]);
      cost.masks +=
          std::min(border, 1.0) * costs_[kAddressInstructions] * std::max(0.0, rows - kAddressRegisters);
    }
    if (hoisted) return cost;
    const bool by_rows = slides && traits.unit && dims_[*traits.unit].kind != Kind::Pixel;
    cost.masks += groups / real(by_rows ? vectors[*traits.unit] : 1) * std::min(border, 1.0) *
                  costs_[slides || lanes == 1 ? kMaskInstructions : kLaneMaskInstructions];
    return cost;
  }

  double body_cycles() const {
    const Instructions a = reading(Operand::A);
    const Instructions b = reading(Operand::B);
    const double products =
        real(nest_.count(Binding::Unroll)) * existing_share() + (dot_ && dot_->flips() ? b.loads : 0);
    // Other integers take a multiplication and an addition.
    const bool fused = dot_
                           ? dot_->a != Scalar::S16
                           : is_float(shape_.gemm.accumulator()) || widened_dot_product(shape_.gemm, target_);
    const double additions = fused ? 0 : products;
    const double shuffles = a.shuffles + b.shuffles;
    const double multiplying = products * real(full_lanes_) / target_.fma_per_cycle *
                               real(bytes(shape_.gemm.accumulator())) / bytes(Scalar::F32);
    const double loading = (a.loads + b.loads) / costs_[kLoadsPerCycle];
    const double issuing = (products + additions + a.loads + b.loads + shuffles + a.masks + b.masks + 2) /
                           costs_[kIssuedPerCycle];
    const double slots = dot_ ? dot_->slots : fused ? 1 : 1.5;
    const double bounds[] = {multiplying * slots + costs_[kShuffleCycles] * shuffles, loading, issuing,
                             (fused ? costs_[kMultiplyLatency] * slots : 1) * products / sums_};
    // Limits that are nearly reached cost something too.
    double norm = 0;
    for (const double bound : bounds) norm += std::pow(bound, costs_[kBodyOverlap]);
    return std::pow(norm, 1 / costs_[kBodyOverlap]) + costs_[kLoadCycles] * (a.loads + b.loads);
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

  double tile_cycles(const CoreTraffic& traffic) const {
    const double lanes = real(lanes_of(Operand::C));
    const double run = real(std::min(contiguous_run(shape_.of(Operand::C), body_).elements, full_lanes_));
    const double storing =
        lanes_are_adjacent(Operand::C)
            ? costs_[kStoreCycles] + costs_[kMaskedStoreCycles] * tail_share(Operand::C)
            : costs_[kTransposedStoreCycles] * (run > 1 ? 1 : 0) + costs_[kPieceStoreCycles] * lanes / run;
    const double folding = costs_[kFoldCycles] * std::log2(real(nest_.count(Binding::Depth) / word()));
    const double turns = real(traffic.carried_turns());
    return costs_[kTileCycles] + costs_[kFusedTileCycles] * fused_rows() +
           sums_ * (storing + folding + costs_[kCarryCycles] * (turns - 1)) / turns;
  }

  double copy_cycles(const CoreTraffic& traffic) const {
    double cycles = 0;
    for (const Operand operand : {Operand::A, Operand::B}) {
      if (!is_staged(operand)) continue;
      const int level = tiling_.stage[static_cast<int>(operand)]->level;
      const ViewTraits& traits = shape_.of(operand);
      const Point tile = nest_.tile(level);
      const bool straight = lanes_of(operand) > word()
                                ? lanes_are_adjacent(operand)
                                : traits.unit && dims_[*traits.unit].kind == Kind::Channel;
      Point row(nest_.rank, 1);
      bool padded = false;
      if (traits.unit) row[*traits.unit] = tile[*traits.unit];
      for (const ViewTraits::Window& window : traits.windows) {
        if (!traits.unit || window.factors[*traits.unit] == 0) continue;
        for (int d = 0; d < nest_.rank; d++) row[d] = window.factors[d] != 0 ? tile[d] : row[d];
        padded = overlap_of(window).excess > 0;
      }
      const double length = real(footprint(traits, dims_, operand, row, true));
      const double pieces = std::ceil(length / real(full_lanes_ * word()));
      const double masked = padded || (traits.unit && shape_.extents[*traits.unit] % tile[*traits.unit] != 0)
                                ? std::min(pieces, 2.0)
                                : 0;
      // Rows of a word or two are copied many at a time.
      const bool packed = traits.unit && shape_.extents[*traits.unit] < 2 * word() && dot_;
      const double rows = traffic.elements(operand, tile) / (packed ? real(full_lanes_) : length);
      cycles += traffic.turns(level) * (rows * (pieces * costs_[straight ? kCopyCycles : kTransposeCycles] +
                                                masked * costs_[kMaskedCopyCycles] + costs_[kCopyRowCycles]) +
                                        traffic.jumps(operand, level) * costs_[kCopyJumpCycles]);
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
  return core::estimate(shape, tiling, nest, target, core::is_wide(target) ? core::kWideCosts : core::kCosts);
}

}  // namespace convjit

// The time of a tiling of systolic instructions: the slowest of multiplying, moving bytes and issuing
// messages, step by step. The costs are estimates from the hardware's description, and have not been fitted.
#include <algorithm>
#include <cmath>

#include "model/model.h"
#include "outline/messages.h"
#include "support/arithmetic.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

// All costs are in cycles of one core.
constexpr double kLaunch = 5000;
constexpr double kItem = 400;
constexpr double kStepLatency = 300;
constexpr double kBarrier = 60;    // that warps idle at a barrier which is not split
constexpr double kAddress = 0.25;  // of a message in which each lane has its own
constexpr double kCacheByte = 1.0 / 64;
constexpr double kLaneBytes =
    32;  // that come in a cycle from shared memory or the first cache, for each lane of a warp
constexpr double kAtomicByte = 1.0 / 16;
// These are instructions of a warp, with the arithmetic of addresses and masks.
constexpr double kRectangle = 20;
constexpr double kBlock = 4;
constexpr double kScattered = 6;
constexpr double kDividedAddress = 20;  // more for a message whose pixels are fused
constexpr double kStep = 20;
constexpr double kCoreLanes = 128;  // that issue in a cycle

struct Load {
  double moving = 0;   // cycles of the core's paths to memory
  double issuing = 0;  // instructions of all warps
};

// The part of a sum that a core does for one item, and the partial sums that all items leave.
struct Work {
  double steps = 0;
  double items = 0;  // of the busiest core
  double partial_tiles = 0;
};

class SystolicModel : Priced {
 public:
  explicit SystolicModel(const Outlined& at)
      : Priced(at.shape, at.tiling, at.nest, at.target),
        at_(at),
        matrix_(at.outline.multiplier.matrix.value()),
        warps_(real(nest_.count(Binding::Threads)) * matrix_.warps),
        near_byte_(1 / (kLaneBytes * target_.lanes)),
        issue_(target_.lanes / kCoreLanes) {}

  Result<Estimate> run() const {
    const Result<Work> work = share_work();
    if (!work) return work.rejection();
    // A long sum has a second accumulator. Stream-K keeps some tiles whole.
    const double steps = tiling_.reduction == Reduction::Stream
                             ? real(nest_.turns(nest_.walk_level, nest_.body_level))
                             : work->steps;
    double terms = steps;
    for (const NestLoop& loop : std::span(nest_.loops).subspan(nest_.body_level))
      terms *= loop.role == Role::K && loop.binding != Binding::Threads ? real(loop.count) : 1;
    const std::optional<SumLimits> limits = sum_limits(shape_.gemm, nest_);
    if (limits && terms > real(limits->longest) &&
        3 * at_.outline.demand.sum_registers > at_.resources.registers.available)
      return Rejection{"the totals of its sums would spill", "registers"};
    const double together = std::min(std::ceil(work->items), real(tiling_.occupancy));
    const int slots = tiling_.stage[0] ? tiling_.stage[0]->depth : 0;
    // A third slot takes one more step to fill.
    const double start = kItem + (slots == 3 ? kStepLatency : 0);
    const double results = real(tile_elements(dims_, Operand::C, nest_.tile(nest_.walk_level)));
    const double item =
        work->steps * step_cycles(together, slots) + start / together + leaving_cycles(results, together);

    const bool atomic = tiling_.reduction == Reduction::Atomic;
    const double partial_bytes = atomic ? 0 : work->partial_tiles * results * 4;
    double helper_bytes = 2 * partial_bytes;
    for (const Shape& map : shape_.maps) helper_bytes += tensor_bytes(map.gemm);
    const double launches = real(std::ssize(shape_.maps) + (work->partial_tiles > 0 ? 2 : 1));
    const double main_us = work->items * item / target_.cycles_per_us;
    const double memory_us = (tensor_bytes(shape_.gemm) + reread_bytes()) / target_.memory_bytes_per_us;
    return Estimate{std::max(main_us, memory_us) + std::min(main_us, memory_us) / 8 +
                        helper_bytes / target_.memory_bytes_per_us +
                        launches * kLaunch / target_.cycles_per_us,
                    static_cast<int64_t>(partial_bytes)};
  }

 private:
  Result<Work> share_work() const {
    const int64_t tiles = nest_.turns(0, nest_.walk_level);
    const int64_t places = int64_t{target_.units} * tiling_.occupancy;
    const int64_t steps = nest_.turns(nest_.walk_level, nest_.body_level);
    if (tiling_.reduction == Reduction::Whole) return Work{real(steps), real(ceil_div(tiles, target_.units))};
    if (tiling_.reduction == Reduction::Stream) {
      const int64_t left = tiles % places;
      if (left == 0 || left * steps < 4 * places)
        return Rejection{"streaming has nothing to even out", "the use of k"};
      // A block's part of the last wave lies in up to two tiles.
      const double items = real(tiles / places + 2);
      const double all = real(tiles / places * steps + ceil_div(left * steps, places));
      return Work{all / items, items * tiling_.occupancy, real(places + left)};
    }
    const int64_t length = piece_steps(tiling_, steps, tiles, places);
    if (length == steps) return Rejection{"there is only one piece", "the use of k"};
    const int64_t items = tiles * ceil_div(steps, length);
    return Work{real(length), real(ceil_div(items, target_.units)), real(items)};
  }

  // Fusing pixels puts divisions into an address. A blocked layout only adds shifts.
  bool divides(Operand operand) const {
    return !shape_.of(operand).affine && std::ranges::any_of(dims_, [&](const Dim& dim) {
      return !dim.parts.empty() && spans(operand, dim.role) && (dim.role == Role::K || operand == Operand::C);
    });
  }

  Load direct(Operand operand) const {
    const Messages sent = count_messages(at_, operand);
    const double address = divides(operand) ? kDividedAddress : 0;
    return {warps_ * (sent.bytes * near_byte_ + sent.scattered * target_.lanes * kAddress + sent.blocks),
            warps_ * (sent.rectangles * kRectangle + sent.blocks * (kBlock + address) +
                      sent.scattered * (kScattered + address) + sent.moves)};
  }

  Load staged(Operand operand, double bytes) const {
    const ViewTraits& traits = shape_.of(operand);
    const bool along_k = traits.unit && dims_[*traits.unit].role == Role::K;
    const double loads = bytes / traits.vector_bytes;
    const double converted = shape_.gemm.view(operand).widened ? kScattered : along_k ? 0 : 2;
    const int factor = convjit::bytes(shape_.gemm.view(operand).matrix_type());
    const double read =
        warps_ * real(tile_elements(dims_, operand, at_.thread_tile)) * factor / matrix_.warps;
    const double chunks = (bytes + read) / target_.vector_bytes;
    return {(bytes + read) * near_byte_ + loads * kAddress,
            (loads * (kScattered + (divides(operand) ? kDividedAddress : 0)) + 2 * chunks +
             converted * bytes / traits.element_bytes) /
                target_.lanes};
  }

  double step_cycles(double together, int slots) const {
    Load all{.issuing = warps_ * kStep};
    double fetching = 0;
    const Point tile = nest_.tile(nest_.body_level);
    for (const Operand operand : {Operand::A, Operand::B}) {
      const ViewTraits& traits = shape_.of(operand);
      const double bytes =
          real(footprint(traits, dims_, operand, tile, Overlaps::Shared) * traits.element_bytes);
      const Load own = tiling_.stage_of(operand) ? staged(operand, bytes) : direct(operand);
      fetching += bytes * kCacheByte;
      all.moving += own.moving;
      all.issuing += own.issuing;
    }
    // Every execution unit has an array of its own, which idles unless a warp lives there. An instruction of
    // fewer rows still loads its whole right operand.
    const double busy = std::min(1.0, together * warps_ * target_.lanes / (2 * kCoreLanes));
    const double multiply = real(nest_.count(Binding::Unroll)) * matrix_.work(target_.lanes) * warps_ *
                            (matrix_.rows + 8) / (2 * matrix_.rows) / target_.matrix_fma_per_cycle / busy;
    const double issuing = all.issuing * issue_ / busy;
    const double slowest = std::max({multiply, fetching, all.moving, issuing});
    return std::max(slowest, kStepLatency / together) +
           (multiply + fetching + all.moving + issuing - slowest) / 4 +
           (slots == 1 || slots == 2 ? kBarrier / together : 0);
  }

  double leaving_cycles(double results, double together) const {
    const int slices = at_.outline.slices.count;
    const double meeting = slices > 1 ? 2 * results * slices * 4 * near_byte_ + 2 * kBarrier / together : 0;
    if (tiling_.reduction == Reduction::Atomic) return meeting + results * 4 * kAtomicByte;
    if (tiling_.reduction == Reduction::Pieces) return meeting + results * 4 * kCacheByte;
    const Load stores = direct(Operand::C);
    return meeting + results * shape_.of(Operand::C).element_bytes * kCacheByte +
           (stores.moving + stores.issuing * issue_) / slices;
  }

  // The operand that the blocks' innermost loop runs over comes from memory for each turn of the outer ones,
  // unless the cache keeps it.
  double reread_bytes() const {
    if (nest_.walk_level == 0) return 0;
    const Operand inner = nest_.loops[nest_.walk_level - 1].role == Role::N ? Operand::B : Operand::A;
    const double bytes = real(typical(shape_.gemm.view(inner).storage.span));
    double passes = 1;
    for (const NestLoop& loop : std::span(nest_.loops).first(nest_.walk_level))
      passes *= spans(inner, loop.role) ? 1 : real(loop.count);
    const double waves = real(nest_.turns(0, nest_.walk_level)) / target_.units / tiling_.occupancy;
    return bytes > real(target_.cache_bytes) / 2 ? bytes * std::max(0.0, std::min(passes, waves) - 1) : 0;
  }

  const Outlined& at_;
  const MatrixInstruction& matrix_;
  double warps_;
  double near_byte_;
  double issue_;  // cycles for an instruction of one warp
};

}  // namespace

Result<Estimate> estimate_systolic(const Outlined& outlined) { return SystolicModel(outlined).run(); }

}  // namespace convjit

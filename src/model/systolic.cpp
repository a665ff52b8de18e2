// The time of a tiling of systolic instructions: the slower of multiplying and feeding, step by step.
#include <algorithm>

#include "model/model.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

// All costs are in cycles of one core.
constexpr double kLaunch = 5000;
constexpr double kItem = 400;
constexpr double kStepLatency = 300;
constexpr double kBarrier = 60;    // that warps idle at a barrier which is not split
constexpr double kAddress = 0.25;  // of a message in which each lane has its own
constexpr double kCacheByte = 1.0 / 64;
constexpr double kNearByte = 1.0 / 256;  // from shared memory or the first cache, to registers

// The cycles that one step spends on an operand.
double feed(const Shape& shape, const Tiling& tiling, const Nest& nest, Operand operand) {
  const ViewTraits& traits = shape.of(operand);
  double of_block = traits.element_bytes;
  double of_warps = traits.element_bytes;
  for (const NestLoop& loop : std::span(nest.loops).subspan(nest.body_level)) {
    if (spans(operand, loop.role)) of_block *= real(loop.count);
    if (spans(operand, loop.role) || loop.binding == Binding::Threads) of_warps *= real(loop.count);
  }
  const double moving = of_block * kCacheByte + of_warps * kNearByte;
  const bool along_k = traits.unit && shape.gemm.dims[*traits.unit].role == Role::K;
  if (!tiling.stage_of(operand)) {
    // A left side that arrives transposed is repacked in registers.
    const bool left = spans(operand, nest.innermost(Binding::Rows)->role);
    return moving + (left && !along_k ? of_warps * kNearByte : 0);
  }
  const double message =
      along_k ? traits.vector_bytes : std::min(traits.vector_bytes, 2 * traits.element_bytes);
  return moving + of_block * kNearByte + of_block / message * kAddress * (traits.affine ? 1 : 1.5);
}

}  // namespace

Result<Estimate> estimate_systolic(const Outlined& outlined) {
  const auto& [shape, tiling, nest, target] =
      std::tie(outlined.shape, outlined.tiling, outlined.nest, outlined.target);
  const int64_t tiles = nest.turns(0, nest.walk_level);
  const int64_t places = int64_t{target.units} * tiling.occupancy;
  const bool split = tiling.reduction != Reduction::Whole;
  const int64_t all_steps = nest.turns(nest.walk_level, nest.body_level);
  const int64_t steps = split ? piece_steps(tiling, all_steps, tiles, places) : all_steps;
  if (split && steps == all_steps) return Rejection{"there is only one piece", "the use of k"};
  const int64_t items = tiles * ceil_div(all_steps, steps);
  const int64_t per_unit = ceil_div(items, target.units);
  const double together = real(std::min<int64_t>(per_unit, tiling.occupancy));

  const double results = real(tile_elements(shape.gemm.dims, Operand::C, nest.tile(nest.walk_level)));
  const int64_t lanes = nest.count(Binding::Threads) * nest.count(Binding::Columns);
  // Every execution unit has an array of its own, which idles unless a warp lives there.
  const double busy = std::min(1.0, together * real(lanes) / 256);
  const double multiply = real(nest.count(Binding::Unroll)) *
                          outlined.outline.multiplier.matrix->work(lanes) / target.matrix_fma_per_cycle /
                          busy;
  const double feeding = feed(shape, tiling, nest, Operand::A) + feed(shape, tiling, nest, Operand::B);
  const int slots = tiling.stage[0] ? tiling.stage[0]->depth : 0;
  const double step = std::max({multiply, feeding, kStepLatency / together}) +
                      std::min(multiply, feeding) / 4 + (slots == 1 || slots == 2 ? kBarrier / together : 0);
  // A third slot takes one more step to fill.
  const double start = kItem + (slots == 3 ? kStepLatency : 0);
  const double item =
      real(steps) * step + start / together + results * shape.of(Operand::C).element_bytes * kCacheByte;

  const double partial_bytes = split ? real(items) * results * 4 : 0;
  double helper_bytes = 2 * partial_bytes;
  for (const Shape& map : shape.maps) helper_bytes += tensor_bytes(map.gemm);
  const double launches = real(std::ssize(shape.maps) + (split ? 2 : 1));
  const double main_us = real(per_unit) * item / target.cycles_per_us;
  const double memory_us = tensor_bytes(shape.gemm) / target.memory_bytes_per_us;
  return Estimate{std::max(main_us, memory_us) + std::min(main_us, memory_us) / 8 +
                      helper_bytes / target.memory_bytes_per_us + launches * kLaunch / target.cycles_per_us,
                  static_cast<int64_t>(partial_bytes)};
}

}  // namespace convjit

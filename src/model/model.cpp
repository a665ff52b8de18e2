#include "model/model.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace convjit {
namespace {

// What summing B adds to a multiplication's time. An element of B costs about as much as these many products,
// counted from the instructions. On a GPU the blocks that sum it end last; on a CPU they are spread evenly.
double bias_sum_share(const Outlined& at) {
  const Shape& shape = at.shape;
  const Multiplier& multiplier = at.outline.multiplier;
  // wgmma's buffer of f32 is rounded, so the sum then reads B from memory again.
  const bool rereads = multiplier.reads_shared() && shape.gemm.b->storage.type == Scalar::F32;
  const double products = rereads ? 64 : multiplier.is_asynchronous() ? 2 : multiplier.matrix ? 16 : 4;
  const Point tile = at.nest.tile(at.target.is_cpu() ? 0 : at.nest.body_level);
  double m = 1;
  for (const int dim : shape.dims(Role::M)) m *= real(tile[dim]);
  return std::min(1.0, products / m);
}

// Weights that are not packed for Winograd are gathered element by element, which costs far more than the
// traffic that the models count: 20 to 90 cycles a filter on Zen 3, by layout.
double gathering_us(const Shape& shape, const Target& target) {
  constexpr double kFilterCycles = 40;
  for (const Shape& map : shape.maps) {
    if (map.gemm.transforms.empty() || map.gemm.a->storage.argument != argument::kWeights) continue;
    double cycles = kFilterCycles;
    for (const int dim : map.dims(Kind::Channel)) cycles *= real(map.extents[dim]);
    return cycles / target.units / target.cycles_per_us;
  }
  return 0;
}

}  // namespace

Result<Estimate> estimate(const Shape& shape, const Tiling& tiling, const Nest& nest, const Target& target) {
  const Result<Outlined> outlined = estimate_outline(shape, tiling, nest, target);
  if (!outlined) return outlined.rejection();
  const std::optional<MatrixInstruction>& matrix = outlined->outline.multiplier.matrix;
  const auto model = target.is_cpu()                   ? estimate_for_cores
                     : matrix && matrix->is_systolic() ? estimate_systolic
                                                       : estimate_for_gpu;
  Result<Estimate> result = model(*outlined);
  if (result && shape.gemm.b_sums) result->us *= 1 + bias_sum_share(*outlined);
  if (!result) return result;
  const Estimate fused = estimate_fusion(*outlined);
  result->us += gathering_us(shape, target) + fused.us;
  result->workspace_bytes += fused.workspace_bytes;
  return result;
}

int64_t piece_steps(const Tiling& tiling, int64_t steps, int64_t tiles, int64_t places) {
  return ceil_div(steps, tiling.pieces != 0 ? tiling.pieces : std::max<int64_t>(1, places / tiles));
}

double tensor_bytes(const Gemm& gemm) {
  int64_t total = typical(gemm.c.storage.span);
  if (gemm.a && (!gemm.a->is_computed() || (gemm.a->element.defined() && gemm.a->segments == 0)))
    total += typical(gemm.a->storage.span);
  for (size_t i = 0; gemm.a && i < gemm.a->inputs.size(); i++)
    total += typical(gemm.a->inputs[i].view.storage.span);
  if (gemm.b) total += typical(gemm.b->storage.span);
  for (const Stored& other : gemm.epilogue.others) total += typical(other.view.storage.span);
  // Such a map reads through its epilogue.
  for (size_t i = 0; !gemm.a && i < gemm.epilogue.inputs.size(); i++)
    total += typical(gemm.epilogue.inputs[i].view.storage.span);
  return static_cast<double>(total);
}

}  // namespace convjit

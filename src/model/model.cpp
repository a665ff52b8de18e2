#include "model/model.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "target/matrix.h"

namespace convjit {
namespace {

// What summing B adds to a multiplication's time. An element of B costs about as much as these many products,
// counted from the instructions. On a GPU the blocks that sum it end last; on a CPU they are spread evenly.
double rider_share(const Shape& shape, const Nest& nest, const Target& target) {
  const int64_t rows = nest.count(Binding::Rows);
  // wgmma's buffer of f32 is rounded, so the sum then reads B from memory again.
  const bool rereads = rows == kGroupRows && shape.gemm.b->storage.type == Scalar::F32;
  const double products = rereads ? 64 : rows == kGroupRows ? 2 : rows > 1 ? 16 : 4;
  const Point tile = nest.tile(target.lanes == 1 ? 0 : nest.body_level);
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
  const bool systolic = target.systolic_multiply && nest.count(Binding::Rows) == kSystolicRows;
  const auto model = systolic ? estimate_systolic : target.lanes == 1 ? estimate_for_cores : estimate_for_gpu;
  Result<Estimate> result = model(shape, tiling, nest, target);
  if (result && shape.gemm.b_sums) result->us *= 1 + rider_share(shape, nest, target);
  if (result) result->us += gathering_us(shape, target);
  return result;
}

int64_t piece_steps(const Tiling& tiling, int64_t steps, int64_t tiles, int64_t places) {
  return ceil_div(steps, tiling.pieces != 0 ? tiling.pieces : std::max<int64_t>(1, places / tiles));
}

double tensor_bytes(const Gemm& gemm) {
  int64_t total = typical(gemm.c.storage.span);
  if (gemm.a) total += typical(gemm.a->storage.span);
  if (gemm.b) total += typical(gemm.b->storage.span);
  return static_cast<double>(total);
}

}  // namespace convjit

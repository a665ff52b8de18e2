// Tilings of a staged product in which each thread sums a few rows by one or two vectors.

#include "outline/registers.h"
#include "schemes/schemes.h"
#include "support/arithmetic.h"
#include "target/transfers.h"
#include "tiling/number_types.h"

namespace convjit {

void propose_thread_tiles(const Proposals& proposals) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostThreadsAcross = 16;
  constexpr int64_t kUnrolledSteps = 4;  // along k, inside so many looped ones for each refill
  constexpr int64_t kLoopedSteps = 4;
  const Shape& plain = *proposals.plain;
  const std::shared_ptr<const Shape> shape =
      proposals.shape(with_fusion({}, plain, "p", concat(plain.dims(Kind::Sample), plain.dims(Kind::Pixel))));
  const int pixels = shape->dims(Kind::Pixel).back();
  const bool is_weight_gradient = shape->is_weight_gradient();
  const int m = is_weight_gradient ? shape->find(Role::M, Kind::Channel).value() : pixels;
  const int n = shape->find(Role::N, Kind::Channel).value();
  const int k = is_weight_gradient ? pixels : shape->find(Role::K, Kind::Channel).value();
  if (shape->extents[n] == 1 && shape->find(Role::Batch, Kind::Group)) return;
  const int64_t vector = kChunkBytes / bytes(shape->gemm.accumulator());
  const std::optional<Dot> dot = dot_product(shape->gemm, proposals.target);
  const int64_t depth = dot && shape->extents[k] > 2 ? dot->depth() : 1;
  for (const int64_t vectors : {1, 2}) {
    for (const int64_t rows : {vector, 2 * vector}) {
      const Scalar sum = shape->gemm.accumulator();
      const int values = registers_for(sum, rows * vectors * vector, proposals.target);
      const int loaded = registers_for(sum, (rows + vectors * vector) * kUnrolledSteps, proposals.target);
      if (wanted_registers_with_loads(values, loaded) > proposals.target.registers) continue;
      Draft draft(*shape);
      draft.add(Binding::Depth, k, depth);
      // A thread's vectors are a row of threads apart, so that a warp's reads are contiguous.
      draft.add(Binding::Columns, n, power_of_two_tile(shape->extents[n], vector));
      const int64_t across = power_of_two_tile(ceil_div(draft.left(n), vectors), kMostThreadsAcross);
      if (vectors > draft.left(n)) continue;
      draft.add(Binding::Threads, n, across).add(Binding::Unroll, n, vectors);
      draft.add(Binding::Unroll, m, power_of_two_tile(shape->extents[m], rows))
          .add(Binding::Threads, m, power_of_two_tile(draft.left(m), kThreads / across));
      draft.add(Binding::Unroll, k, power_of_two_tile(draft.left(k), kUnrolledSteps))
          .add(Binding::Loop, k, power_of_two_tile(draft.left(k), kLoopedSteps));
      draft.stage(Operand::A)
          .stage(Operand::B)
          .rest(Binding::Loop, concat(std::vector{k}, shape->dims(Role::K)));
      Tiling tiling = draft
                          .rest(Binding::Walk, concat(concat(shape->dims(Role::M), shape->dims(Role::Batch)),
                                                      shape->dims(Role::N)))
                          .finish();
      for (const Reduction reduction : {Reduction::Whole, Reduction::Pieces}) {
        tiling.reduction = reduction;
        proposals.add(shape, tiling);
      }
    }
  }
}

}  // namespace convjit

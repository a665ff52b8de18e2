#include "schemes/schemes.h"

#include "target/matrix.h"
#include "tiling/number_types.h"

namespace convjit {

void propose(const Proposals& proposals) {
  propose_winograd(proposals);
  if (proposals.problem.weights.winograd != 0) return;
  if (proposals.target.lanes == 1) {
    propose_vector_tiles(proposals);
    return;
  }
  const Target& target = proposals.target;
  const auto with_matrices = target.systolic_multiply ? propose_systolic : propose_matrix;
  with_matrices(proposals);
  if (const std::optional<Scalar> type =
          matrix_conversion(*proposals.plain, proposals.problem.attributes.math, target,
                            target.group_multiply ? kGroupRows : kWarpRows)) {
    Proposals converted = proposals;
    converted.plain =
        make_shape(proposals.problem, {.decoding = {.convert = type}}, target, proposals.exact_sizes);
    with_matrices(converted);
  }
  propose_windows(proposals);
  // They would make the same copies as a systolic tile, and then multiply more slowly.
  if (!suits_matrices(proposals.plain->gemm, target, kSystolicRows)) propose_thread_tiles(proposals);
}

}  // namespace convjit

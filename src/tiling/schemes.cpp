#include "tiling/schemes.h"

#include "target/matrix.h"
#include "tiling/number_types.h"

namespace convjit {

void propose(const Proposals& proposals) {
  if (proposals.target.lanes == 1) {
    propose_vector_tiles(proposals);
    return;
  }
  propose_matrix(proposals);
  const Target& target = proposals.target;
  if (const std::optional<Scalar> type =
          matrix_conversion(proposals.problem, target, target.group_multiply ? kGroupRows : kWarpRows)) {
    Proposals converted = proposals;
    converted.plain =
        make_shape(proposals.problem, {.decoding = {.convert = type}}, target, proposals.exact_sizes);
    propose_matrix(converted);
  }
  propose_windows(proposals);
  propose_thread_tiles(proposals);
}

}  // namespace convjit

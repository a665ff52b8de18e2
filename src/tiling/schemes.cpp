#include "tiling/schemes.h"

namespace convjit {

void propose(const Proposals& proposals) {
  if (proposals.target.lanes == 1) {
    propose_vector_tiles(proposals);
    return;
  }
  propose_matrix(proposals);
  propose_windows(proposals);
  propose_thread_tiles(proposals);
}

}  // namespace convjit

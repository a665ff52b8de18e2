// The order of the passes.
#include "ir/passes.h"
#include "ir/verifier.h"

namespace convjit {

Kernel optimise(Kernel kernel) {
  passes::remove_dead_code(kernel);
  passes::peel_borders(kernel);
  passes::forward_sizes(kernel);
  passes::strengthen_divisions(kernel);
  passes::extract_parameters(kernel);
  passes::hoist_and_share(kernel);
  passes::inline_temporaries(kernel);
  verify(kernel);
  return kernel;
}

}  // namespace convjit

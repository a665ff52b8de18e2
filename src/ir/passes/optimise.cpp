// The order of the passes.
#include "ir/passes.h"
#include "ir/verifier.h"

namespace convjit {

Kernel optimise(Kernel kernel, const PassObserver& observer) {
  constexpr std::pair<std::string_view, void (*)(Kernel&)> kPasses[] = {
      {"remove_dead_code", passes::remove_dead_code},
      {"peel_borders", passes::peel_borders},
      {"forward_sizes", passes::forward_sizes},
      {"step_indices", passes::step_indices},
      {"strengthen_divisions", passes::strengthen_divisions},
      {"extract_parameters", passes::extract_parameters},
      {"hoist_and_share", passes::hoist_and_share},
      {"inline_temporaries", passes::inline_temporaries}};
  if (observer) observer("lowering", kernel);
  for (const auto& [name, pass] : kPasses) {
    pass(kernel);
    if (observer) observer(name, kernel);
  }
  verify(kernel);
  return kernel;
}

}  // namespace convjit

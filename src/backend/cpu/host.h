// The processor that this process runs on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "target/target.h"

namespace convjit::cpu {

// The names of the targets that it can run, best first.
std::vector<std::string> host_target_names();

// The named target, or else the best, with the host's cache sizes and present number of threads.
Target host_target(std::string_view name);

std::string host_chip();

}  // namespace convjit::cpu

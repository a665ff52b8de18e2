// The CPU back end: prints LLVM IR, compiles it with an LLVM library that is loaded on first use, and
// runs a kernel's blocks as tasks on OpenMP's threads or the caller's.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "backend/backend.h"

namespace convjit {

// `target` is empty for the best that the host runs, or names a lower one ("avx2" on an avx512 chip).
// One that the host cannot run is an input error. LLVM is not loaded until it is needed. Plans are made for
// `threads`, or if that is 0 for as many as the host has now.
std::shared_ptr<const Backend> make_cpu_backend(std::string_view target = {}, int threads = 0);

// The kernel as a module of LLVM IR, for any CPU target. Needs neither LLVM nor such a chip.
std::string print_llvm(const Kernel& kernel, const Target& target);

}  // namespace convjit

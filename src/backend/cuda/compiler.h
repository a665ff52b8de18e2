// Turns PTX into a cubin, with the compiler that is part of the driver (libnvidia-ptxjitcompiler.so.1).
//
// The driver's linker, cuLink, would also return a cubin. But linking needs relocatable code, in which the
// assembler ignores setmaxnreg, and then the widest tiles spill.
#pragma once

#include <string>
#include <string_view>

#include "backend/backend.h"

namespace convjit::cuda {

// The compiler and the driver, down to their patch levels. Empty where the library is missing, does not offer
// its compiler, or is left over from another driver; the driver must then be given the PTX itself, which it
// compiles on loading and keeps in a cache of its own.
std::string compiler_name();

// `architecture` is "sm_90a" or the like. A failure is a device error with the compiler's log.
Binary compile_ptx(const std::string& source, const std::string& architecture);

// The registers and spills that the assembler's verbose log reports, with no bytes.
Binary read_resources(std::string_view log);

}  // namespace convjit::cuda

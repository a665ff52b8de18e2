// Turns PTX into a cubin with the CUDA toolkit's assembler, where there is no driver to do it.
#pragma once

#include <string>

#include "backend/backend.h"

namespace convjit::cuda {

// `program` is a path, or a name on the PATH. A failure is a device error with the assembler's log.
Binary run_ptxas(const std::string& program, const std::string& source, const std::string& architecture);

}  // namespace convjit::cuda

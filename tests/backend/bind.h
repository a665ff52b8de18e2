// Launches a kernel that a test has built by hand.
#pragma once

#include "backend/backend.h"

namespace convjit {

// At the sizes that the kernel has now.
inline std::unique_ptr<const Launch> bind_binary(const Backend& backend, const Binary& binary,
                                                 const Kernel& kernel) {
  const HostProgram host = host_program({{kernel}});
  return backend.bind(backend.load(binary, kernel), host.calls[0], host.tape.cells);
}

inline std::unique_ptr<const Launch> compile_and_bind(const Backend& backend, const Kernel& kernel) {
  return bind_binary(backend, backend.compile(backend.print(kernel)), kernel);
}

}  // namespace convjit

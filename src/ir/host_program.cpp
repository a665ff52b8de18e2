#include "ir/host_program.h"

namespace convjit {

HostProgram host_program(const Program& program, const Requirements& requirements) {
  TapeWriter writer(requirements);
  HostProgram host{.workspace_bytes = writer.write(program.workspace_bytes)};
  for (const Kernel& kernel : program.kernels) {
    KernelCall call{.name = kernel.name,
                    .blocks = writer.write(kernel.blocks),
                    .threads = kernel.threads,
                    .shared_bytes = kernel.shared_bytes,
                    .index_bits = kernel.index_bits,
                    .starts_early = kernel.starts_early};
    for (const Pointer& pointer : kernel.pointers)
      call.pointers.push_back(
          {pointer.name, pointer.argument, writer.write(pointer.offset), writer.write(pointer.span)});
    for (const TensorMap& map : kernel.tensor_maps)
      call.tensor_maps.push_back(with_sizes(map, [&](const Expr& size) { return writer.write(size); }));
    for (const Parameter& parameter : kernel.parameters)
      call.parameters.push_back(writer.write(parameter.value));
    host.calls.push_back(std::move(call));
  }
  host.tape = std::move(writer).finish();
  return host;
}

}  // namespace convjit

#include "ir/program.h"

namespace convjit {

Program with_sizes(Program program, const SizeValues& sizes) {
  const auto fix = [&](Expr& e) {
    if (e->op != Op::Constant) e = evaluate(e, sizes);
  };
  const auto fix_all = [&](std::vector<Expr>& list) {
    for (Expr& e : list) fix(e);
  };
  fix(program.workspace_bytes);
  for (Kernel& kernel : program.kernels) {
    fix(kernel.blocks);
    for (Pointer& pointer : kernel.pointers) {
      fix(pointer.offset);
      fix(pointer.span);
    }
    for (Parameter& parameter : kernel.parameters) fix(parameter.value);
    for (TensorMap& map : kernel.tensor_maps) {
      fix_all(map.extents);
      fix_all(map.strides);
      if (std::optional<Im2col>& im2col = map.im2col) {
        fix_all(im2col->lower);
        fix_all(im2col->upper);
      }
    }
  }
  return program;
}

}  // namespace convjit

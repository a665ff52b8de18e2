#include "gemm/epilogue.h"

#include "gemm/tensor.h"
#include "problem/arguments.h"
#include "support/error.h"

namespace convjit {

Epilogue make_epilogue(const Problem& problem, const Indexing& indexing) {
  const Scalar accumulator = accumulator_type(problem);
  if (problem.direction != Direction::Forward) {
    return plain_epilogue(
        accumulator, problem.direction == Direction::BackwardData ? problem.src.type : problem.weights.type);
  }
  Epilogue epilogue = plain_epilogue(accumulator, problem.dst.type);
  const Scalar real = accumulator == Scalar::F64 ? Scalar::F64 : Scalar::F32;
  Expr value = cast(real, epilogue.sum);
  if (problem.bias) {
    const Tensor bias =
        make_tensor("bias", argument::kBias, *problem.bias, {problem.out_channels}, problem.alignment);
    epilogue.inputs.push_back({variable("bias", {problem.bias->type}),
                               make_view(bias, {&indexing.indices[kDst][1], 1}, indexing.dims)});
    value = value + cast(real, epilogue.inputs.back().variable);
  }
  for (const PostOp& post_op : problem.attributes.post_ops) {
    if (post_op.kind != PostOpKind::Relu) fail_input("post-ops other than relu are not supported");
    const Expr zero = constant({real}, 0);
    value = select(value < zero, post_op.alpha == 0 ? zero : value * constant({real}, post_op.alpha), value);
  }
  epilogue.value = cast(problem.dst.type, value);
  return epilogue;
}

}  // namespace convjit

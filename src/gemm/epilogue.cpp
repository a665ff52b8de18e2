#include "gemm/epilogue.h"

#include "expr/functions.h"
#include "gemm/post_ops.h"
#include "problem/arguments.h"
#include "support/text.h"

namespace convjit {
namespace {

// An epilogue that only converts, for a result of this type.
Epilogue converting_epilogue(const Problem& problem, Scalar result) {
  Epilogue epilogue = plain_epilogue(accumulator_type(problem), result);
  if (!sums_outgrow_32_bits(problem)) return epilogue;
  const Expr upper = epilogue.upper = variable("upper", {Scalar::F32});
  const Expr limit = functions::number(upper, 0x1p31);
  // The cast saturates by itself. The low bits are never negative, so they must not be added after it has.
  const Expr fits = (upper < limit) & (functions::number(upper, -0x1p31) <= upper);
  const Expr saturated = cast(Scalar::S32, upper) + select(fits, epilogue.sum, constant({Scalar::S32}, 0));
  epilogue.value = cast(result, is_float(result) ? upper + cast(Scalar::F32, epilogue.sum) : saturated);
  return epilogue;
}

class ForwardEpilogue {
 public:
  ForwardEpilogue(const Problem& problem, const Indexing& indexing)
      : problem_(problem),
        indexing_(indexing),
        channel_(indexing.indices[kDst][1]),
        real_(accumulator_type(problem) == Scalar::F64 ? Scalar::F64 : Scalar::F32),
        epilogue_(converting_epilogue(problem, problem.dst.type)) {}

  Epilogue make() && {
    const Attributes& attributes = problem_.attributes;
    Expr sum = cast(real_, epilogue_.sum);
    if (epilogue_.upper.defined()) sum = epilogue_.upper + sum;
    // Factors are combined first, so that this is done once per channel and not once per element.
    Expr scale = quantity("src_scale", argument::kSrcScale, attributes.src_scale);
    if (const Expr other = quantity("weights_scale", argument::kWeightsScale, attributes.weights_scale);
        other.defined()) {
      scale = scale.defined() ? scale * other : other;
    }
    Expr value = scale_and_add(sum, scale, bias());
    for (int position = 0; position < std::ssize(attributes.post_ops); position++)
      value = post_op(position, value);
    const Expr divisor = quantity("dst_scale", argument::kDstScale, attributes.dst_scale);
    value = scale_and_add(value, divisor.defined() ? functions::number(divisor, 1) / divisor : divisor,
                          quantity("dst_zero_point", argument::kDstZeroPoint, attributes.dst_zero_point));
    // An integer sum that nothing changes keeps all its bits.
    if (value != sum || is_float(problem_.dst.type))
      epilogue_.value = cast(held_type(problem_.dst.type), value);
    return std::move(epilogue_);
  }

 private:
  // Either may be undefined.
  static Expr scale_and_add(const Expr& x, const Expr& factor, const Expr& term) {
    if (!factor.defined()) return term.defined() ? x + term : x;
    return term.defined() ? fma(x, factor, term) : x * factor;
  }

  Expr quantity(std::string name, int index, const std::optional<Quantity>& quantity) {
    if (!quantity) return {};
    const SymbolicTensor tensor =
        quantity_tensor(std::move(name), index, *quantity, problem_.out_channels, problem_.alignment);
    return add_input(epilogue_, quantity_view(tensor, channel_, indexing_.dims), real_);
  }

  Expr bias() {
    if (!problem_.bias) return {};
    return add_input(epilogue_, make_view(bias_tensor(problem_), {&channel_, 1}, indexing_.dims), real_);
  }

  // The element of a tensor over dst's dimensions, some of which it may broadcast.
  Expr beside_dst(std::string name, int index, const TensorFormat& format, Scalar type) {
    std::vector<Expr> sizes = indexing_.sizes[kDst];
    std::vector<Expr> indices = indexing_.indices[kDst];
    for (int dim = 0; dim < std::ssize(sizes); dim++) {
      if (format.layout.size(dim) != 1) continue;
      sizes[dim] = 1;
      indices[dim] = {};
    }
    const SymbolicTensor tensor =
        make_tensor(std::move(name), index, format, std::move(sizes), problem_.alignment);
    return add_input(epilogue_, make_view(tensor, indices, indexing_.dims), type);
  }

  Expr post_op(int position, const Expr& x) {
    const PostOp& op = problem_.attributes.post_ops[position];
    Expr operand;
    Expr condition;
    if (op.kind == PostOpKind::Sum) {
      // The caller's dst, even if the result first goes to the workspace.
      operand = beside_dst("dst", argument::kDst, {op.operand.value().type, problem_.dst.layout}, real_);
    } else if (op.operand) {
      operand =
          beside_dst(format("operand{}", position), argument::post_op_operand(position), *op.operand, real_);
    }
    if (op.condition) {
      condition = beside_dst(format("condition{}", position), argument::post_op_condition(position),
                             *op.condition, Scalar::S32);
    }
    return post_op_value(op, x, operand, condition);
  }

  const Problem& problem_;
  const Indexing& indexing_;
  Expr channel_;
  Scalar real_;
  Epilogue epilogue_;
};

}  // namespace

Epilogue make_epilogue(const Problem& problem, const Indexing& indexing) {
  if (problem.direction == Direction::Forward) return ForwardEpilogue(problem, indexing).make();
  return converting_epilogue(
      problem, problem.direction == Direction::BackwardData ? problem.src.type : problem.weights.type);
}

SymbolicTensor quantity_tensor(std::string name, int argument, const Quantity& quantity, int64_t channels,
                               int alignment) {
  const int64_t count = quantity.per_channel ? channels : 1;
  return make_tensor(std::move(name), argument, {quantity.type, {{{.size = count, .stride = 1}}}}, {count},
                     alignment);
}

View quantity_view(const SymbolicTensor& tensor, const Expr& channel, std::span<const Dim> dims) {
  const Expr index = tensor.sizes[0] == 1 ? Expr() : channel;
  return make_view(tensor, {&index, 1}, dims);
}

Expr add_input(Epilogue& epilogue, View view, Scalar type) {
  const Expr element = variable(view.storage.name, {held_type(view.storage.type)});
  epilogue.inputs.push_back({element, std::move(view)});
  return cast(type, element);
}

}  // namespace convjit

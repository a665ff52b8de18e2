#include "problem/formulas.h"

#include <cmath>

#include "problem/arguments.h"
#include "problem/fusion.h"
#include "support/error.h"

namespace convjit {
namespace {

using formula::Function;
using formula::Term;

constexpr int kNone = -1;

// The post-ops as terms. Their numbers are compiled in, so a factor of 1 or a term of 0 costs nothing.
class PostOpTerms {
 public:
  explicit PostOpTerms(formula::Graph& graph) : g_(graph) {}

  // `y` is the operand, or for Sum the earlier dst.
  int apply(const PostOp& op, int x, int y, int condition) {
    using enum PostOpKind;
    const double alpha = op.alpha;
    const double beta = op.beta;
    switch (op.kind) {
      case Sum:
        return g_.apply(Function::Add, x,
                        times(beta == 0 ? y : g_.apply(Function::Sub, y, g_.constant(beta)), alpha));
      case Relu: return alpha == 0 ? g_.apply(Function::Relu, x) : where_negative(x, times(x, alpha));
      case Elu:
        return alpha == 1 ? g_.apply(Function::Elu, x)
                          : where_negative(x, times(g_.apply(Function::Elu, x), alpha));
      case Linear: return affine(x, alpha, beta);
      case Clip: return clamp(x, alpha, beta);
      case Abs: return g_.apply(Function::Abs, x);
      case Square: return g_.apply(Function::Square, x);
      case Sqrt: return g_.apply(Function::Sqrt, x);
      case Exp: return g_.apply(Function::Exp, x);
      case Log: return g_.apply(Function::Log, x);
      case Tanh: return g_.apply(Function::Tanh, x);
      case Logistic: return g_.apply(Function::Sigmoid, x);
      case Swish: return g_.apply(Function::Mul, x, g_.apply(Function::Sigmoid, times(x, alpha)));
      case SoftRelu: return times(g_.apply(Function::Softplus, times(x, alpha)), 1 / alpha);
      case Mish: return g_.apply(Function::Mish, x);
      case GeluErf: return g_.apply(Function::Gelu, x);
      case GeluTanh: return g_.apply(Function::GeluTanh, x);
      case HardSigmoid: return clamp(affine(x, alpha, beta), 0, 1);
      case HardSwish: return g_.apply(Function::Mul, x, clamp(affine(x, alpha, beta), 0, 1));
      case Pow: return times(g_.add({Function::Pow, {x}, beta}), alpha);
      case Round: return g_.apply(Function::Round, x);
      case Add: return g_.apply(Function::Add, x, y);
      case Sub: return g_.apply(Function::Sub, x, y);
      case Mul: return g_.apply(Function::Mul, x, y);
      case Div: return g_.apply(Function::Div, x, y);
      case Min: return g_.apply(Function::Minimum, x, y);
      case Max: return g_.apply(Function::Maximum, x, y);
      case Ge: return g_.apply(Function::LessEqual, y, x);
      case Gt: return g_.apply(Function::Less, y, x);
      case Le: return g_.apply(Function::LessEqual, x, y);
      case Lt: return g_.apply(Function::Less, x, y);
      case Eq: return g_.apply(Function::Equal, x, y);
      case Ne: return g_.apply(Function::NotEqual, x, y);
      case Select: return g_.apply(Function::Where, condition, x, y);
      case Prelu: {
        const int positive = g_.apply(Function::Less, g_.constant(0), x);
        return g_.apply(Function::Where, positive, x, g_.apply(Function::Mul, x, y));
      }
    }
    fail_internal("post-op {} has no formula", static_cast<int>(op.kind));
  }

 private:
  int times(int x, double factor) {
    return factor == 1 ? x : g_.apply(Function::Mul, x, g_.constant(factor));
  }

  int affine(int x, double slope, double offset) {
    x = times(x, slope);
    return offset == 0 ? x : g_.apply(Function::Add, x, g_.constant(offset));
  }

  int clamp(int x, double low, double high) {
    if (low != -HUGE_VAL) x = g_.apply(Function::Maximum, x, g_.constant(low));
    return high == HUGE_VAL ? x : g_.apply(Function::Minimum, x, g_.constant(high));
  }

  int where_negative(int x, int value) {
    return g_.apply(Function::Where, g_.apply(Function::Less, x, g_.constant(0)), value, x);
  }

  formula::Graph& g_;
};

class Completion {
 public:
  Completion(const Problem& problem, Which which)
      : problem_(problem),
        which_(which),
        attributes_(problem.attributes),
        sizes_(sizes_of(problem, which)),
        graph_(made_.graph),
        is_forward_result_(which == kDst && result_of(problem) == kDst) {}

  CompleteFormula run() && {
    made_.element = graph_.add({});
    if (is_forward_result_) made_.element = with_post_ops(with_scales_and_bias(made_.element));
    const Surroundings& around = problem_.around[which_];
    const bool stores_own = which_ != result_of(problem_) || stores_result(problem_);
    if (stores_own)
      made_.outputs.push_back(
          {{{format_of(problem_, which_), sizes_}, argument::of(which_), std::string(name(which_))},
           made_.element});
    for (int i = 0; i < std::ssize(around.results); i++)
      made_.outputs.push_back({{around.results[i], argument::result(i), format("result{}", i)}});
    add_callers_formula(around);
    if (is_forward_result_ && stores_own) quantize(made_.outputs[0].term);
    return std::move(made_);
  }

 private:
  int tensor(FormulaTensor tensor) {
    made_.tensors.push_back(std::move(tensor));
    return graph_.add({.function = Function::Tensor, .tensor = static_cast<int>(made_.tensors.size()) - 1});
  }

  // A vector of one value, or of one for each channel.
  int along_channels(std::string name, int argument, TensorFormat format, int64_t count) {
    formula::Sizes sizes(sizes_.size(), 1);
    sizes[1] = count;
    for (Mode& mode : format.layout.modes) mode.dim = 1;
    return tensor({{std::move(format), std::move(sizes)}, argument, std::move(name)});
  }

  int quantity(std::string name, int argument, const std::optional<Quantity>& quantity) {
    if (!quantity) return kNone;
    const int64_t count = quantity->per_channel ? problem_.out_channels : 1;
    return along_channels(std::move(name), argument, {quantity->type, {{{.size = count, .stride = 1}}}},
                          count);
  }

  int operand(std::string name, int argument, const std::optional<TensorFormat>& format) {
    return format ? tensor({{*format, operand_sizes(problem_, *format)}, argument, std::move(name)}) : kNone;
  }

  // Either operand may be missing.
  int combine(Function function, int a, int b) {
    return a == kNone ? b : b == kNone ? a : graph_.apply(function, a, b);
  }

  // The scales are multiplied first, so that this is done once for each channel.
  int with_scales_and_bias(int x) {
    const int src_scale = quantity("src_scale", argument::kSrcScale, attributes_.src_scale);
    const int weights_scale = quantity("weights_scale", argument::kWeightsScale, attributes_.weights_scale);
    x = combine(Function::Mul, x, combine(Function::Mul, src_scale, weights_scale));
    if (!problem_.bias) return x;
    return graph_.apply(Function::Add, x,
                        along_channels("bias", argument::kBias, *problem_.bias, problem_.out_channels));
  }

  int with_post_ops(int x) {
    for (int i = 0; i < std::ssize(attributes_.post_ops); i++) {
      const PostOp& op = attributes_.post_ops[i];
      const int y =
          op.kind == PostOpKind::Sum
              ? operand("dst", argument::kDst, TensorFormat{op.operand.value().type, problem_.dst.layout})
              : operand(format("operand{}", i), argument::post_op_operand(i), op.operand);
      const int condition = operand(format("condition{}", i), argument::post_op_condition(i), op.condition);
      x = PostOpTerms(graph_).apply(op, x, y, condition);
    }
    return x;
  }

  bool quantizes() const {
    return is_forward_result_ && (attributes_.dst_scale || attributes_.dst_zero_point);
  }

  void quantize(int& x) {
    if (const int scale = quantity("dst_scale", argument::kDstScale, attributes_.dst_scale); scale != kNone)
      x = graph_.apply(Function::Mul, x, graph_.apply(Function::Div, graph_.constant(1), scale));
    x = combine(Function::Add, x,
                quantity("dst_zero_point", argument::kDstZeroPoint, attributes_.dst_zero_point));
  }

  void add_callers_formula(const Surroundings& around) {
    std::vector<int> places;  // by the caller's term, the one that its users read
    for (Term term : around.formula.terms) {
      for (int i = 0; i < formula::arity(term.function); i++) term.operands[i] = places[term.operands[i]];
      const int own =
          term.function == Function::Element ? made_.element
          : term.function == Function::Tensor
              ? tensor({around.tensors[term.tensor], argument::formula_tensor(which_, term.tensor),
                        format("{}_t{}", name(which_), term.tensor)})
              : graph_.add(term);
      int used = own;
      for (size_t i = 0; i < around.formula.values.size(); i++) {
        if (around.formula.values[i] != std::ssize(places)) continue;
        CompleteFormula::Output& output = made_.outputs[i];
        output.term = own;
        if (used != own || (i == 0 && quantizes())) continue;
        used = output.stored =
            graph_.add({.function = Function::Cast, .operands = {own}, .type = output.tensor.format.type});
      }
      places.push_back(used);
    }
  }

  const Problem& problem_;
  Which which_;
  const Attributes& attributes_;
  formula::Sizes sizes_;
  CompleteFormula made_;
  formula::Graph& graph_;
  bool is_forward_result_;
};

}  // namespace

std::vector<formula::Sizes> CompleteFormula::term_sizes(const formula::Sizes& whole) const {
  std::vector<formula::Sizes> sizes;
  for (const FormulaTensor& tensor : tensors) sizes.push_back(tensor.sizes);
  return formula::term_sizes(graph, whole, sizes);
}

CompleteFormula complete_formula(const Problem& problem, Which which) {
  return Completion(problem, which).run();
}

}  // namespace convjit

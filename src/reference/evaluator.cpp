#include "reference/evaluator.h"

#include "support/elements.h"

namespace convjit::reference {
namespace {

using formula::Function;

double element_at(const TensorFormat& format, const void* data, const Coordinates& position) {
  return load_element(format.type, data, format.layout.offset(position));
}

}  // namespace

double element_of(const Problem& problem, Which which, Tensors tensors, Coordinates position) {
  const Surroundings& around = problem.around[which];
  for (int i = 0; i < std::ssize(around.segments); i++) {
    const ShapedTensor& segment = around.segments[i];
    if (position[around.axis] < segment.sizes[around.axis])
      return element_at(segment.format, tensors[argument::segment(which, i)], position);
    position[around.axis] -= segment.sizes[around.axis];
  }
  return element_at(format_of(problem, which), tensors[argument::of(which)], position);
}

Evaluator::Evaluator(const Problem& problem, Which which, Tensors tensors, Precision precision,
                     Element element)
    : problem_(problem),
      which_(which),
      formula_(complete_formula(problem, which)),
      whole_(sizes_of(problem, which)),
      sizes_(formula_.term_sizes(whole_)),
      tensors_(tensors.begin(), tensors.end()),
      precision_(precision),
      element_(std::move(element)) {}

void Evaluator::take_stored_values_from(Tensors results) {
  results_.assign(results.begin(), results.end());
  reductions_.clear();
}

int64_t Evaluator::spread(const formula::Sizes& sizes, size_t axis) const {
  return sizes[axis] == whole_[axis] ? 1 : std::max<int64_t>(whole_[axis] / sizes[axis], 1);
}

Coordinates Evaluator::within(const formula::Sizes& sizes, Coordinates position) const {
  for (size_t axis = 0; axis < sizes.size(); axis++) position[axis] /= spread(sizes, axis);
  return position;
}

double Evaluator::load(const FormulaTensor& tensor, Tensors from, const Coordinates& position) const {
  return element_at(tensor.format, from[tensor.argument], within(tensor.sizes, position));
}

Range Evaluator::output(size_t number, Coordinates position) const {
  const CompleteFormula::Output& wanted = formula_.outputs[number];
  if (wanted.term == 0) return element_(position);
  for (size_t axis = 0; axis < whole_.size(); axis++) position[axis] *= spread(wanted.tensor.sizes, axis);
  Memo memo(formula_.graph.terms.size());
  return term(wanted.term, position, memo);
}

Range Evaluator::term(int number, const Coordinates& position, Memo& memo) const {
  std::optional<Range>& known = memo[number];
  if (!known) known = compute(number, position, memo);
  return *known;
}

Range Evaluator::compute(int number, const Coordinates& position, Memo& memo) const {
  const formula::Term& own = formula_.graph.terms[number];
  for (const CompleteFormula::Output& output : formula_.outputs) {
    if (output.stored != number || results_.empty()) continue;
    const bool is_own = output.tensor.argument == argument::of(which_);
    return enter(
        is_own ? element_of(problem_, which_, results_, position) : load(output.tensor, results_, position),
        0, precision_);
  }
  if (own.function == Function::Element) return element_(position);
  if (own.function == Function::Tensor)
    return enter(load(formula_.tensors[own.tensor], tensors_, position), 0, precision_);
  if (formula::arity(own.function) == 0)
    return Range::of(precision_ == Precision::Single ? decode(Scalar::F32, encode(Scalar::F32, own.number))
                                                     : own.number);
  if (formula::is_reduction(own.function)) return reduction(number, within(sizes_[number], position));
  std::array<Range, 3> operands;
  for (size_t i = 0; i < own.inputs().size(); i++) operands[i] = term(own.operands[i], position, memo);
  return apply_term(own, std::span(operands).first(own.inputs().size()), precision_);
}

// `position` is within the reduction's own sizes.
Range Evaluator::reduction(int number, const Coordinates& position) const {
  if (const std::lock_guard lock(mutex_); reductions_.contains({number, position}))
    return reductions_.at({number, position});
  const formula::Term& own = formula_.graph.terms[number];
  const formula::Sizes& from = sizes_[own.operands[0]];
  formula::Sizes counts(from.size(), 1);
  int64_t count = 1;
  for (int axis = 0; axis < std::ssize(from); axis++) {
    if (own.reduces(axis)) count *= counts[axis] = from[axis] / sizes_[number][axis];
  }
  std::vector<Range> values;
  Memo memo;
  for (int64_t i = 0; i < count; i++) {
    Coordinates at{};
    for (int64_t axis = std::ssize(from) - 1, rest = i; axis >= 0; rest /= counts[axis--])
      at[axis] = (position[axis] * counts[axis] + rest % counts[axis]) * spread(from, axis);
    memo.assign(formula_.graph.terms.size(), std::nullopt);
    values.push_back(term(own.operands[0], at, memo));
  }
  const Range range = reduce(own.function, values, precision_);
  const std::lock_guard lock(mutex_);
  return reductions_[{number, position}] = range;
}

}  // namespace convjit::reference

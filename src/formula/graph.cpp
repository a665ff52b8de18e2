#include "formula/graph.h"

#include <algorithm>

#include "support/error.h"

namespace convjit::formula {
namespace {

constexpr int kChannels = 1;

// Whether a tensor of size `part` along that axis repeats to fill `whole`.
bool repeats_to(int axis, int64_t part, int64_t whole) {
  return part == whole || part == 1 || (axis == kChannels && part > 0 && whole % part == 0);
}

void check_tensor(int number, const Sizes& tensor, const Sizes& sizes) {
  bool fits = tensor.size() == sizes.size();
  for (int axis = 0; fits && axis < std::ssize(sizes); axis++)
    fits = repeats_to(axis, tensor[axis], sizes[axis]);
  if (fits) return;
  fail_input(
      "t{} has sizes {}, which do not broadcast to {}; each must be the same or 1, or along the channels a "
      "divisor",
      number, join(tensor, "x"), join(sizes, "x"));
}

Sizes broadcast(const Term& term, Sizes a, const Sizes& b) {
  for (int axis = 0; axis < std::ssize(a); axis++) {
    if (repeats_to(axis, b[axis], a[axis])) continue;
    if (!repeats_to(axis, a[axis], b[axis])) {
      fail_input("the operands of {} have {} and {} groups of channels; one count must divide the other",
                 name(term.function), a[axis], b[axis]);
    }
    a[axis] = b[axis];
  }
  return a;
}

Sizes reduce(const Term& term, Sizes sizes) {
  if (term.axes >> sizes.size() != 0)
    fail_input("{} names an axis past the {} that the tensor has", name(term.function), sizes.size());
  if (term.groups != 0 && (!term.reduces(kChannels) || sizes[kChannels] % term.groups != 0)) {
    fail_input("{} has {} groups; it must then run along axis 1, and they must divide its {} channels",
               name(term.function), term.groups, sizes[kChannels]);
  }
  for (int axis = 0; axis < std::ssize(sizes); axis++) sizes[axis] = term.reduces(axis) ? 1 : sizes[axis];
  if (term.groups != 0) sizes[kChannels] = term.groups;
  return sizes;
}

}  // namespace

std::string_view name(Function function) {
  constexpr std::string_view kNames[] = {
      "x",     "t",     "number",  "constant", "-",    "abs",     "square",    "sqrt", "rsqrt",
      "round", "floor", "exp",     "log",      "tanh", "sigmoid", "softplus",  "erf",  "sin",
      "cos",   "relu",  "elu",     "silu",     "mish", "gelu",    "gelu_tanh", "pow",  "cast",
      "sum",   "mean",  "var",     "+",        "-",    "*",       "/",         "<",    "<=",
      "==",    "!=",    "minimum", "maximum",  "where"};
  static_assert(std::size(kNames) == static_cast<size_t>(Function::Where) + 1);
  return kNames[static_cast<size_t>(function)];
}

int Graph::add(const Term& term) {
  terms.push_back(term);
  return static_cast<int>(terms.size()) - 1;
}

std::vector<Dependence> dependences(const Graph& graph) {
  std::vector<Dependence> all;
  for (const Term& term : graph.terms) {
    Dependence own{.on_element = term.function == Function::Element};
    for (const int operand : term.inputs()) {
      own.on_element = own.on_element || all[operand].on_element;
      own.on_reduction = own.on_reduction || all[operand].on_reduction;
    }
    all.push_back(is_reduction(term.function) ? Dependence{.on_reduction = true} : own);
  }
  return all;
}

std::vector<Sizes> term_sizes(const Graph& graph, const Sizes& sizes, std::span<const Sizes> tensors) {
  std::vector<Sizes> all;
  for (const Term& term : graph.terms) {
    Sizes own = term.function == Function::Element ? sizes : Sizes(sizes.size(), 1);
    if (term.function == Function::Tensor) {
      if (term.tensor >= std::ssize(tensors))
        fail_input("it uses t{}, but has {} tensors", term.tensor, tensors.size());
      own = tensors[term.tensor];
      check_tensor(term.tensor, own, sizes);
    }
    for (const int operand : term.inputs()) own = broadcast(term, std::move(own), all[operand]);
    all.push_back(is_reduction(term.function) ? reduce(term, std::move(own)) : std::move(own));
  }
  return all;
}

Graph without_numbers(Graph graph) {
  for (Term& term : graph.terms) term.number = term.function == Function::Number ? 0 : term.number;
  return graph;
}

}  // namespace convjit::formula

// A formula: a small graph of pointwise functions and reductions over the elements of one tensor.
//
// Its terms stand in the order that they are computed, and name their operands by position:
//
//   y=x*t0+2;y,sum(y,2,3)       0: Element    1: Tensor 0    2: Mul(0, 1)    3: Number 2
//                               4: Add(2, 3)  5: Sum(4) over axes 2 and 3    values: 4, 5
//
// Every term is a real number, which is an f32, or an f64 in a problem of f64. A comparison gives 1 or 0.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "support/scalar.h"

namespace convjit::formula {

constexpr int kMaxTerms = 256;
constexpr int kMaxTensors = 16;
constexpr int kMaxResults = 8;  // beside the convolution's own
constexpr int kMaxReductions = 8;

// clang-format off
enum class Function : uint8_t {
  Element,   // of the tensor that the formula belongs to
  Tensor,    // of another tensor, which broadcasts
  Number,    // an argument of the kernel, so that another value needs no other code
  Constant,  // compiled in
  Neg, Abs, Square, Sqrt, Rsqrt, Round, Floor, Exp, Log, Tanh, Sigmoid, Softplus, Erf, Sin, Cos,
  Relu, Elu, Silu, Mish, Gelu, GeluTanh,
  Pow,   // to the power of `number`, which is compiled in
  Cast,  // the value that `type` would hold
  Sum, Mean, Var,  // The variance is that of the whole population, as norms define it.
  Add, Sub, Mul, Div, Less, LessEqual, Equal, NotEqual,
  Minimum, Maximum,  // NaN if either operand is
  Where,             // the second operand where the first is not 0, and else the third
};
// clang-format on

constexpr int arity(Function function) {
  return function < Function::Neg ? 0 : function < Function::Add ? 1 : function < Function::Where ? 2 : 3;
}

constexpr bool is_reduction(Function function) {
  return function >= Function::Sum && function <= Function::Var;
}

// The name of a function, or the sign of an operator.
std::string_view name(Function function);

struct Term {
  Function function = Function::Element;
  std::array<int, 3> operands{};
  double number = 0;
  int tensor = 0;
  Scalar type = Scalar::F32;
  unsigned axes = 0;   // A reduction runs along each axis whose bit is set.
  int64_t groups = 0;  // If this is not 0, it runs along the channels of each of so many groups.

  std::span<const int> inputs() const { return std::span(operands).first(arity(function)); }
  bool reduces(int axis) const { return (axes >> axis & 1) != 0; }
  bool operator==(const Term&) const = default;
};

struct Graph {
  std::vector<Term> terms;
  std::vector<int> values;

  bool empty() const { return values.empty(); }
  int add(const Term& term);
  int apply(Function function, int a, int b = 0, int c = 0) { return add({function, {a, b, c}}); }
  int constant(double value) { return add({.function = Function::Constant, .number = value}); }
  bool operator==(const Graph&) const = default;
};

// What a term's value is made from.
struct Dependence {
  bool on_element = false;  // at its own position, and not only through a reduction
  bool on_reduction = false;

  bool is_pointwise() const { return on_element && !on_reduction; }
};

std::vector<Dependence> dependences(const Graph& graph);

using Sizes = std::vector<int64_t>;

// The sizes of every term, if the element is one of a tensor of `sizes`. A reduction leaves its axes with
// size 1. Along axis 1, a size that divides another stands for groups of neighbouring channels. What cannot
// broadcast or be reduced is an input error.
std::vector<Sizes> term_sizes(const Graph& graph, const Sizes& sizes, std::span<const Sizes> tensors);

// The same graph with every Number at 0. It needs the same code.
Graph without_numbers(Graph graph);

}  // namespace convjit::formula

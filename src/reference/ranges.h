// Interval arithmetic over the functions of a formula: the values that a correct kernel may produce.
//
// A range rather than a tolerance goes soundly through cancellation and through steps such as round and
// comparisons: if a sum is 2.5 give or take 0.001, round may give 2 or 3, and otherwise only one answer is
// right.
#pragma once

#include <limits>
#include <span>

#include "formula/graph.h"

namespace convjit::reference {

// A range holds no number if low > high.
struct Range {
  double low = 0;
  double high = 0;
  bool may_be_nan = false;

  static Range of(double value);
  bool is_finite() const;
  bool holds(double value) const;
  double middle() const;  // NaN if it holds no number
};

constexpr Range kAnything{-std::numeric_limits<double>::infinity(), std::numeric_limits<double>::infinity(),
                          true};

// The arithmetic that a range allows for. Exact gives the value in f64 alone.
enum class Precision : uint8_t { Exact, Single, Double };

// Of a term that is neither a leaf nor a reduction.
Range apply_term(const formula::Term& term, std::span<const Range> operands, Precision precision);

// Of a reduction over `values`.
Range reduce(formula::Function function, std::span<const Range> values, Precision precision);

// The error of a float sum, in roundoffs of the terms' magnitudes. Those of varied terms mostly cancel. A
// formula may give many equal terms, whose errors add up along a chain of additions.
double sum_roundings(double terms, bool repeats);

// A number on its way into the arithmetic, give or take `error`.
Range enter(double value, double error, Precision precision);

// The values that `type` may hold once a value of the range is stored in it.
Range stored_range(Range range, Scalar type);

}  // namespace convjit::reference

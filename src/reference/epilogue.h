// What follows a forward sum: scales, bias, post-ops, and dst's scale and zero point.
//
// Besides the value itself, it gives the range of values that a correct kernel may produce. A range rather
// than a tolerance goes soundly through cancellation and through steps such as round and comparisons: if the
// sum is 2.5 give or take 0.001, round may give 2 or 3, and otherwise only one answer is right.
#pragma once

#include <span>
#include <vector>

#include "layout/runs.h"
#include "problem/problem.h"

namespace convjit::reference {

// A range is empty if low > high.
struct Range {
  double low = 0;
  double high = 0;
  bool may_be_nan = false;
};

// The formula of any post-op but Select. `y` is its operand, or for Sum the earlier dst.
double apply_post_op(PostOpKind kind, double alpha, double beta, double x, double y);

class Epilogue {
 public:
  // `tensors` are indexed by argument::, as Convolution's are.
  Epilogue(const Problem& problem, std::span<const void* const> tensors);

  // Computes in f64. This and range() leave the sum of a backward direction as it is.
  double value(double sum, const Coordinates& position) const;
  // Bounds the result in the problem's own precision, from any sum within `error` of `sum`.
  Range range(double sum, double error, const Coordinates& position) const;

 private:
  // A tensor read at dst's positions.
  struct Source {
    Scalar type = Scalar::F32;
    const void* data = nullptr;
    std::vector<Mode> modes;  // none along a broadcast dimension
    double at(const Coordinates& position) const;
  };

  // Scales, bias and zero points are steps like the binary post-ops.
  struct Step {
    PostOpKind kind = PostOpKind::Add;
    double alpha = 0;
    double beta = 0;
    Source operand;
    Source condition;
  };

  Range non_finite_range(double sum, const Coordinates& position) const;
  Range step_range(const Step& step, const Range& x, double y) const;

  std::vector<Step> steps_;
  bool wide_ = false;  // f64 throughout
};

}  // namespace convjit::reference

// Any one sum of a convolution with nothing fused, from the definition.
//
// Sums are taken in f64, which is exact for integer inputs. It shares nothing with the generator but the
// layouts and the number formats.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "layout/runs.h"
#include "problem/problem.h"

namespace convjit::reference {

struct Sum {
  double value = 0;
  double magnitude = 0;  // the sum of the products' absolute values
  int64_t terms = 0;
};

// The most terms that an element of the main result can have.
int64_t longest_sum(const Problem& problem);

class Convolution {
 public:
  // `tensors` are host pointers indexed by argument::. They must outlive the object. `expected_terms` tells
  // how much work will be asked for, and so whether decoding the inputs once will pay.
  Convolution(const Problem& problem, std::span<const void* const> tensors, double expected_terms = 0);
  ~Convolution();

  // `result` is result_argument(problem), or argument::kBias for the bias gradient. Safe from many threads.
  Sum sum(int result, const Coordinates& position) const;

  // What padding would add to an element of the weight gradient, if it were stored as zeros: 0, or NaN where
  // it meets a value that is not finite.
  double padding_sum(const Coordinates& position) const;

 private:
  class Operand;

  Sum activation_sum(const Coordinates& position) const;
  Sum weights_sum(const Coordinates& position) const;
  Sum bias_sum(int64_t channel) const;

  Problem problem_;
  std::unique_ptr<const Operand> src_, weights_, dst_;  // the result's is null
};

}  // namespace convjit::reference

// Which elements of a result a check compares, and what each of them may be.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "check/check.h"
#include "layout/runs.h"
#include "problem/arguments.h"
#include "reference/oracle.h"

namespace convjit {

// How far a kernel's sum may be from the true one. docs/numerics.md explains the terms.
double sum_error_bound(const Problem& problem, TestData data, const reference::Sum& sum);

// "dst[0, 3, 7, 7]"
std::string element_name(const Argument& tensor, const Coordinates& position);

class ExpectedResult {
 public:
  // Chooses the positions.
  ExpectedResult(const Problem& problem, Argument result, const CheckOptions& options);
  // Takes as many of the elements at these offsets as a sample may have.
  ExpectedResult(const Problem& problem, Argument result, std::span<const int64_t> offsets);

  // Computes what they may hold.
  void compute(const Problem& problem, TestData data, const reference::Oracle& oracle);

  const Argument& tensor() const { return tensor_; }
  int64_t count() const { return sampled_ ? std::ssize(samples_) : tensor_.elements(); }
  Coordinates position(int64_t index) const;
  bool sampled() const { return sampled_; }

  // Names the first element of a host copy that is out of its range, or else a bias of all of them. Empty if
  // there is neither.
  std::string compare(const void* host) const;

 private:
  struct Element {
    int64_t offset = 0;
    reference::Range range;  // in values of the tensor's type
    int64_t terms = 0;
  };

  std::string compare_mean(const void* host) const;

  Argument tensor_;
  bool sampled_ = false;
  std::vector<Coordinates> samples_;
  std::vector<Element> elements_;
  std::optional<double> allowed_bias_;
};

}  // namespace convjit

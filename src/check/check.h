// Checks a convolution on a device against the reference.
//
// Every tensor lies between guard zones, at a pointer aligned to exactly Problem::alignment. Inputs have
// NaN in their gaps and guards; results and the workspace start as poison. The problem's layouts are taken
// as they stand, so pass it with `any` decided.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backend/backend.h"
#include "check/test_data.h"

namespace convjit {

struct CheckOptions {
  uint64_t seed = 1;
  GivenValues values;
  // Above this much work only sampled positions are compared, borders among them. The rest must still
  // have been written.
  int64_t full_check_flops = 1'000'000'000;
};

struct CheckResult {
  std::string failure;   // the first fault, with its position and values; empty if there is none
  int64_t compared = 0;  // elements, in each pass
  int64_t elements = 0;

  bool passed() const { return failure.empty(); }
  bool sampled() const { return compared < elements; }
};

// Runs the convolution on the default queue. The device pointers are indexed by argument::, and are null
// where the problem has no such tensor.
using RunConvolution = std::function<void(std::span<void* const> arguments)>;

// One set of inputs on the device with its expected results, for judging any number of kernels.
// It serves one thread at a time, and must not outlive the backend.
class PreparedCheck {
 public:
  PreparedCheck(const Backend& backend, const Problem& problem, TestData data,
                const CheckOptions& options = {});
  ~PreparedCheck();

  CheckResult verify(size_t workspace_bytes, const RunConvolution& run);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A pass for each kind of TestData that applies to the problem, until one fails.
CheckResult check_convolution(const Backend& backend, const Problem& problem, size_t workspace_bytes,
                              const RunConvolution& run, const CheckOptions& options = {});

}  // namespace convjit

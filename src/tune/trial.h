// What came of checking or timing one tiling of one problem.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace convjit {

enum class Status : uint8_t {
  Ok,
  Slow,         // right, but so far behind the best that it got only one replay
  Rejected,     // the tiling does not suit the problem
  Wrong,        // the result differs from the reference
  Bug,          // an internal error
  DeviceError,  // the compiler or the device reported a failure
  Fault,        // the kernel crashed or hung
};

constexpr std::string_view name(Status status) {
  constexpr std::string_view kNames[] = {"ok", "slow", "rejected", "wrong", "bug", "error", "fault"};
  return kNames[static_cast<int>(status)];
}

struct TrialFigures {
  int64_t index = 0;  // of the problem
  Status status = Status::Ok;
  int rank = -1;  // among the model's candidates, from 0
  double predicted_us = 0;
  double us = 0;
  double floor_us = 0;
  int64_t workspace_bytes = 0;
  int kernels = 0;
  int registers = 0;
  int spilled_bytes = 0;
  int64_t compared = 0;  // of `elements`, with the reference
  int64_t elements = 0;

  bool right() const { return status == Status::Ok || status == Status::Slow; }
};

struct Trial : TrialFigures {
  std::string tiling;
  std::string note;  // why it failed, or what was passed over
};

}  // namespace convjit

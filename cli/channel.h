// The messages that a child process sends to its supervisor, and their form in a pipe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tune/trial.h"

namespace convjit::cli {

struct Message {
  enum class Kind : uint8_t {
    Opened,  // the trial's tiling holds the device and the target, and its note the chip
    ThreadTakes,
    DeviceRuns,
    DeviceIdle,
    TrialEnded,
    ProblemEnded,
    Crashed,  // `number` is the thread that got a fatal signal
    Failed,   // `number` is an Error::Kind, and the trial's note its message
  };

  Kind kind = Kind::Opened;
  int64_t number = 0;
  Trial trial;
};

int64_t thread_number();

// One thread at a time. A parent that has gone away ends the process.
void send(int descriptor, const Message& message);
// Makes a fatal signal send Kind::Crashed before it takes its course.
void report_crashes(int descriptor);

// Blocks. Nothing at the end of the stream.
std::optional<Message> receive(int descriptor);

}  // namespace convjit::cli

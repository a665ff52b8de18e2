// What the command line asked for.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "search/options.h"

namespace convjit::cli {

enum class Command : uint8_t { Devices, Run, Check, Bench, Explain, Emit, Tune, Export };

enum ExitCode : int { kFine = 0, kCheckFailed = 1, kBadInput = 2, kDeviceFailed = 3 };

struct Settings {
  Command command = Command::Devices;
  std::vector<std::string> problem_words;  // everything that read_cases() reads
  std::vector<std::string> option_names;   // the command's own, for suggestions

  std::string device, target;
  SearchOptions search;
  std::vector<std::string> tables;
  bool no_builtin_table = false;
  std::string kernels;  // a file that export wrote
  std::string range;

  // check, bench and tune
  int jobs = 0;         // 0: one for each core
  double timeout = -1;  // seconds; 0 is none, and a negative one is the device's default
  bool in_process = false;
  uint64_t seed = 1;
  double full_check_gflop = 1;
  std::string csv;  // bench's results, or tune's log

  // tune
  std::string table_out;
  double seconds = std::numeric_limits<double>::infinity();
  int candidates = 32;

  // emit
  std::string stage = "source";

  // export
  int threads = 0;
  std::string ptxas;

  // run; `out` is also emit's folder and export's file
  std::string src, weights, bias, out;
  std::string types, stride, padding, dilation, output_padding;
  int64_t groups = 1;
  bool transposed = false;
};

// Nothing if the command line only asked for help or the version, which has then been printed.
std::optional<Settings> parse_settings(int count, const char* const* words);

}  // namespace convjit::cli

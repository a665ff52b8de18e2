// How trials are shown: CSV files, failures and the progress line.
#pragma once

#include <string>
#include <string_view>

#include "cli/csv.h"
#include "cli/settings.h"
#include "cli/supervisor.h"
#include "text/case.h"
#include "tune/trial.h"

namespace convjit::cli {

// A row for each trial, written at once. If there is an earlier file of that name, the rows gather under a
// temporary one, and replace it only when the run has ended with some result.
class TrialLog {
 public:
  explicit TrialLog(const std::string& path);  // an empty one writes nothing
  void add(const Case& layer, const Trial& trial);
  void finish();

 private:
  std::string path_;
  CsvFile file_;
  bool has_result_ = false;
};

// Standard output, under a progress line that only a terminal gets.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { show_progress(""); }

  void write(std::string_view text);
  void show_progress(std::string text);

 private:
  bool terminal_;
  std::string progress_;
};

std::string describe_site(const Site& site);
// The lines of `note`, set in under a result.
std::string indent(std::string_view note);
// "FAIL", the problem, the cause and the command that repeats it.
std::string describe_failure(const Case& layer, const Trial& trial, const Site& site);

// A wrong result outranks the other failures.
ExitCode worse(ExitCode code, Status status);

}  // namespace convjit::cli

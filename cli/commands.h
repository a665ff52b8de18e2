// The commands, and what they share.
#pragma once

#include <string>
#include <vector>

#include "cli/settings.h"
#include "compile/build.h"
#include "compile/devices.h"
#include "text/case.h"

namespace convjit::cli {

ExitCode list_devices();
ExitCode convolve_files(const Settings& settings);
ExitCode check_or_bench(const Settings& settings);
ExitCode explain_problems(const Settings& settings);
ExitCode emit_problems(const Settings& settings);
ExitCode tune_problems(const Settings& settings);
ExitCode export_problems(const Settings& settings);

// There is at least one. A batch file that the command would overwrite is refused. `skipped` counts the cases
// that were left out with a warning.
std::vector<Case> read_problems(const Settings& settings, const std::vector<std::string>& words,
                                int64_t* skipped = nullptr);
// The command line's problems. With --range, each is taken at one size of every bucket in the range.
std::vector<Case> problems_in_range(const Settings& settings, int64_t* skipped = nullptr);
BuildOptions build_options(const Settings& settings);
// That of --device and --target. With --kernels, the target is by default the file's.
OpenDevice open_device(const Settings& settings);
// With the tiling of a replayed log line, unless the command line forces another or it does not suit
// `target`.
BuildOptions options_for(const Case& layer, const Target& target, BuildOptions options);

// The resolved problem, followed by its name.
std::string title(const Case& layer);

// Writes to standard output at once, so that nothing is lost or doubled when a process ends or forks.
void print(std::string_view text);
void warn(const std::string& text);

}  // namespace convjit::cli

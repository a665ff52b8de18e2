#include "cli/report.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/commands.h"
#include "problem/arguments.h"
#include "problem/formats.h"
#include "support/words.h"

namespace convjit::cli {
namespace {

// The same name in 1D and 3D, so that results can be grouped by it.
std::string layout_name(const Problem& problem) {
  const std::vector<int64_t> sizes = src_sizes(problem);
  if (problem.src.any) return "any";
  // With one channel src fits both, and dst tells.
  const bool ambiguous = problem.in_channels == 1 && !problem.dst.any;
  const TensorFormat& tensor = ambiguous ? problem.dst : problem.src;
  const std::vector<int64_t> tensor_sizes = ambiguous ? dst_sizes(problem) : sizes;
  for (const char* tag : {"nhwc", "nchw"}) {
    if (tensor_format({tensor.type, tag}, tensor_sizes, "src") == tensor) return tag;
  }
  const FormatSpec spec = activation_spec(problem.src, sizes);
  return spec.strides.empty() ? spec.tag : "strided";
}

std::string shell_word(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@";
  if (word.find_first_not_of(kPlain) == std::string_view::npos) return std::string(word);
  return format("'{}'", join(split(word, '\''), "'\\''"));
}

}  // namespace

TrialLog::TrialLog(const std::string& path)
    : path_(path),
      file_(path,
            "name,mb,dir,us,layout,dt,count,floor_us,predicted_us,tflops,gbps,rank,kernels,registers,"
            "spilled_bytes,workspace_bytes,status,tiling,problem") {}

void TrialLog::add(const Case& layer, const Trial& trial) {
  if (path_.empty()) return;
  const Problem& problem = layer.problem;
  const std::string text = to_string(problem, layer.values);
  const auto timed = [&](double figure) {
    return trial.right() && trial.us > 0 ? format("{:.3f}", figure) : "";
  };
  const std::string cells[] = {
      csv_name(layer.name.empty() ? text.substr(text.rfind(' ') + 1) : layer.name),
      format("{},{}", problem.batch, name(problem.direction)),
      timed(trial.us),
      format("{},{},{}", layout_name(problem), name(problem.src.type), layer.repeats),
      format("{:.3f},{:.3f}", trial.floor_us, trial.predicted_us),
      timed(static_cast<double>(count_flops(problem)) / trial.us / 1e6),
      timed(static_cast<double>(count_bytes(problem)) / trial.us / 1e3),
      trial.rank < 0 ? "" : format("{}", trial.rank),
      format("{},{},{},{}", trial.kernels, trial.registers, trial.spilled_bytes, trial.workspace_bytes),
      std::string(name(trial.status)),
      csv_cell(trial.tiling),
      csv_options(text)};
  file_.add(join(cells, ","));
  has_result_ |= trial.right();
}

void TrialLog::finish() {
  if (has_result_) return file_.finish();
  if (file_.replaces()) warn(format("there is no result, so {} stays as it was", quote(path_)));
}

Console::Console() : terminal_(::isatty(STDERR_FILENO) != 0) {}

void Console::write(std::string_view text) {
  const std::string progress = progress_;
  show_progress("");
  print(text);
  show_progress(progress);
}

void Console::show_progress(std::string text) {
  if (terminal_ && text != progress_) std::fprintf(stderr, "\r\033[K%s", text.c_str());
  progress_ = std::move(text);
}

std::string describe_site(const Site& site) {
  return format("device {}: {}, target {}\n", site.device, site.chip, site.target);
}

std::string indent(std::string_view note) {
  return note.empty() ? "" : format("      {}\n", join(split(note, '\n'), "\n      "));
}

std::string describe_failure(const Case& layer, const Trial& trial, const Site& site) {
  std::string text = format("FAIL  {}\n{}", title(layer), indent(trial.note));
  if (trial.status == Status::Rejected || trial.status == Status::Bug) return text;
  return text + indent(format("to reproduce: convjit check --device={} --target={} {}{}", site.device,
                              site.target, to_string(layer.problem, layer.values),
                              trial.tiling.empty() ? "" : " --tiling=" + shell_word(trial.tiling)));
}

ExitCode worse(ExitCode code, Status status) {
  if (status == Status::Ok || status == Status::Slow) return code;
  const ExitCode own = status == Status::Rejected      ? kBadInput
                       : status == Status::DeviceError ? kDeviceFailed
                                                       : kCheckFailed;
  return code == kFine ? own : std::min(code, own);
}

}  // namespace convjit::cli

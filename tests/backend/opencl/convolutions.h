// Runs a planned convolution for an OpenCL target, and compares it with the reference.
#pragma once

#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

#include "backend/bind.h"
#include "backend/opencl/backend.h"
#include "backend/sim/backend.h"
#include "check/check.h"
#include "lower/lower.h"
#include "plan/plan.h"
#include "search/search.h"
#include "text/batch.h"

namespace convjit::opencl_test {

inline const std::string kLast = "--stag=nhwc --wtag=ohwi --dtag=nhwc ";

inline Problem parse(const std::string& line) {
  const std::vector<std::string_view> words = split(line, ' ');
  return read_cases(std::vector<std::string>(words.begin(), words.end())).at(0).problem;
}

inline std::string prelude(const Target& target, const Kernel& kernel) {
  std::ostringstream text;
  text << std::ifstream(CONVJIT_SOURCE_DIR "/tests/backend/opencl/xe_prelude.cl").rdbuf();
  return format("#define LANES {}\n#define THREADS {}\n{}", target.lanes, kernel.threads, text.str());
}

// Returns the kernels' text. A device that lacks the target runs it behind the prelude.
inline std::string expect_right(const Backend& device, const Target& target, const Choice& choice) {
  const Program program = lower(*choice.sequence);
  std::vector<std::unique_ptr<const Launch>> launches;
  std::string sources;
  for (const Kernel& kernel : program.kernels) {
    const std::string source = opencl::print_opencl(kernel, target);
    const Binary binary = device.compile(
        device.target().name == target.name ? device.print(kernel) : prelude(target, kernel) + source);
    launches.push_back(bind_binary(device, binary, kernel));
    sources += source;
  }
  const RunConvolution run = [&](std::span<void* const> arguments) {
    for (const auto& launch : launches) launch->run(arguments, {});
  };
  SCOPED_TRACE(format("--target={} --tiling='{}' {}", target.name, to_string(choice.candidate.tiling),
                      to_string(choice.problem)));
  EXPECT_NO_THROW(
      EXPECT_EQ(check_convolution(device, choice.problem, choice.workspace_bytes, run).failure, ""));
  return sources;
}

inline const Plan& multiplying(const Choice& choice) {
  return *std::ranges::find_if(choice.sequence->plans,
                               [](const Plan& plan) { return plan.gemm.b.has_value(); });
}

}  // namespace convjit::opencl_test

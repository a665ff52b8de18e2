// Assembles PTX with the toolkit's ptxas, where that is installed.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/text.h"

namespace convjit::cuda_test {

constexpr const char* kNoAssembler = "ptxas is neither on the PATH nor in /usr/local/cuda/bin";

struct Assembled {
  bool succeeded = false;
  std::string log;
};

inline Assembled run_assembler(const std::string& arguments) {
  FILE* pipe = popen(format("PATH=\"$PATH:/usr/local/cuda/bin\" ptxas {} 2>&1", arguments).c_str(), "r");
  Assembled result;
  if (!pipe) return result;
  for (char line[512]; fgets(line, sizeof(line), pipe);) result.log += line;
  result.succeeded = pclose(pipe) == 0;
  return result;
}

inline bool has_assembler() {
  static const bool found = run_assembler("--version").succeeded;
  return found;
}

inline Assembled assemble(const std::string& source, const std::string& target) {
  char path[] = "/tmp/convjit-ptx-XXXXXX";
  const int file = mkstemp(path);
  if (file < 0) return {.log = "cannot create a temporary file"};
  const bool written = write(file, source.data(), source.size()) == std::ssize(source);
  close(file);
  Assembled result{.log = "cannot write a temporary file"};
  if (written)
    result = run_assembler(format("--verbose --gpu-name={} --output-file=/dev/null {}", target, path));
  unlink(path);
  return result;
}

// Whether the log is free of spills, warnings, serialised wgmma and ignored setmaxnreg.
inline bool is_clean(const std::string& log) {
  const auto has = [&](const char* words) { return log.find(words) != std::string::npos; };
  return has(" 0 bytes spill stores") && !has("warning") && !has("Performance Loss") && !has("is injected");
}

}  // namespace convjit::cuda_test

// The share of the processors that Linux's control groups allow this process, as `docker run --cpus` sets it.
// Threads beyond it are only stopped in turn, and the others wait for them.
#pragma once

#include <optional>
#include <string>

namespace convjit {

// In whole processors, and at least 1: the tightest limit of the process's group and those above it, in
// cgroup v1 or v2. Nothing if there is none, or none can be read. `root` stands for "/".
std::optional<int> read_cpu_quota(const std::string& root = "");

}  // namespace convjit

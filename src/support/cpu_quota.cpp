#include "support/cpu_quota.h"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <fstream>

#include "support/text.h"

namespace convjit {
namespace {

using std::filesystem::path;

bool lists_cpu(std::string_view controllers) {
  return std::ranges::count(split(controllers, ','), "cpu") > 0;
}

// Lines read "3:cpu,cpuacct:/docker/1f" in version 1, and "0::/docker/1f" in version 2.
path own_group(const std::string& root, bool version_2) {
  std::ifstream file(root + "/proc/self/cgroup");
  std::string number, controllers, group;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return group;
  }
  return "/";
}

// No limit is "max" in version 2, which does not read as a number, and -1 in version 1.
int64_t quota_of(const path& group, bool version_2) {
  int64_t time = 0, period = 0;
  if (version_2) {
    std::ifstream(group / "cpu.max") >> time >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? std::max<int64_t>(time / period, 1) : INT_MAX;
}

}  // namespace

std::optional<int> read_cpu_quota(const std::string& root) {
  int64_t quota = INT_MAX;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  // The fourth field is the group that is mounted and the fifth is where. The type and options follow a dash.
  for (std::string line; std::getline(mounts, line);) {
    const std::vector<std::string_view> fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool version_2 = dash[1] == "cgroup2";
    if (!version_2 && !(dash[1] == "cgroup" && lists_cpu(dash[3]))) continue;
    path group = root + std::string(fields[4]);
    quota = std::min(quota, quota_of(group, version_2));
    for (const path& name : own_group(root, version_2).lexically_relative(fields[3])) {
      if (name == "..") break;
      quota = std::min(quota, quota_of(group /= name, version_2));
    }
  }
  return quota < INT_MAX ? std::optional(static_cast<int>(quota)) : std::nullopt;
}

}  // namespace convjit

#include "support/cpu_quota.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace convjit {
namespace {

class CpuQuota : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << "\n";
  }

  std::optional<int> quota() const { return read_cpu_quota(root_); }

 private:
  std::string root_ = testing::TempDir() + "convjit-XXXXXX";
};

TEST_F(CpuQuota, IsAbsentWithoutControlGroups) {
  EXPECT_EQ(quota(), std::nullopt);
  put("/proc/self/mountinfo", "nonsense\n- - -\n1 2 0:3 / /sys rw - sysfs sysfs rw");
  EXPECT_EQ(quota(), std::nullopt);
}

TEST_F(CpuQuota, IsTheTightestOnTheWayToTheGroupInVersion2) {
  put("/proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  put("/proc/self/cgroup", "0::/pod/job");
  put("/sys/fs/cgroup/other/cpu.max", "100000 100000");
  put("/sys/fs/cgroup/pod/job/cpu.max", "max 100000");
  EXPECT_EQ(quota(), std::nullopt);
  put("/sys/fs/cgroup/cpu.max", "800000 100000");
  EXPECT_EQ(quota(), 8);
  put("/sys/fs/cgroup/pod/cpu.max", "175000 50000");
  EXPECT_EQ(quota(), 3);
  put("/sys/fs/cgroup/pod/job/cpu.max", "20000 100000");
  EXPECT_EQ(quota(), 1);
}

TEST_F(CpuQuota, IsFoundBelowAContainersOwnMountInVersion1) {
  put("/proc/self/mountinfo",
      "31 24 0:27 /docker/1f /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
      "32 24 0:28 /docker/1f /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
      "33 24 0:29 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw");
  put("/proc/self/cgroup", "4:cpuset:/docker/1f\n3:cpu,cpuacct:/docker/1f/job\n0::/");
  const auto limit = [&](const std::string& group, const char* time) {
    put("/sys/fs/cgroup/cpu,cpuacct" + group + "/cpu.cfs_quota_us", time);
    put("/sys/fs/cgroup/cpu,cpuacct" + group + "/cpu.cfs_period_us", "100000");
  };
  limit("", "-1");
  EXPECT_EQ(quota(), std::nullopt);
  limit("", "400000");
  EXPECT_EQ(quota(), 4);
  limit("/job", "200000");
  EXPECT_EQ(quota(), 2);
}

}  // namespace
}  // namespace convjit

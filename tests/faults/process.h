// Libraries load once in a process, so each test of a missing or failing one gets a process of its own.
#pragma once

#include <gmock/gmock.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "convjit/convjit.hpp"

namespace convjit::faults {

using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kFolderVariable = "CONVJIT_TEST_LIBRARIES";

inline int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// Starts this program again for the current test, which must call this once and do nothing else. That process
// looks for libraries in an empty folder, and then finds the mock driver.
inline void in_new_process(const std::function<void()>& body) {
  if (std::getenv(kFolderVariable) != nullptr) return body();
  std::string folder = testing::TempDir() + "convjit-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const char* usual = std::getenv("LD_LIBRARY_PATH");
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string words[] = {
      "env",
      kFolderVariable + ("=" + folder),
      "LD_LIBRARY_PATH=" + folder + ":" CONVJIT_MOCK_DIR + (usual != nullptr ? std::string(":") + usual : ""),
      "CONVJIT_CACHE_DIR=",
      std::filesystem::read_symlink("/proc/self/exe"),
      "--gtest_brief=1",
      std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name()};
  std::vector<char*> command;
  for (std::string& word : words) command.push_back(word.data());
  command.push_back(nullptr);
  pid_t child = 0;
  ASSERT_EQ(posix_spawnp(&child, command[0], nullptr, nullptr, command.data(), environ), 0);
  EXPECT_EQ(status_of(child), 0);
  std::filesystem::remove_all(folder);
}

// The loader gives up at an empty file of the library's name.
inline std::string hide_library(const std::string& name) {
  const std::string path = std::getenv(kFolderVariable) + ("/" + name);
  EXPECT_TRUE(std::ofstream(path).good());
  return path;
}

// A child that hangs is ended by its alarm.
inline void in_forked_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT_NO_THROW(body());
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  EXPECT_EQ(status_of(child), 0);
}

inline std::string device_error(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::Device) << error.what();
    return error.what();
  }
  return "no error";
}

// Each length of filter is a kernel of its own.
inline Description line(int64_t taps = 2) {
  return {.src = {f32, {1, 1, taps + 2}}, .weights = {f32, {1, 1, taps}}};
}

// Runs a `line` of up to 6 taps over 1 2 3 ..., with the filter 1 10 0 ...
inline void expect_right(const Device& device, const Convolution& conv) {
  const float values[] = {1, 2, 3, 4, 5, 6, 7, 8, 1, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  const auto memory = device.allocate(sizeof values);
  const auto workspace = device.allocate(conv.workspace_bytes());
  auto* const at = static_cast<float*>(memory.get());
  device.upload(at, values, sizeof values);
  conv.run({.src = at, .weights = at + 8, .dst = at + 16, .workspace = workspace.get()});
  float result[3] = {};
  device.download(result, at + 16, sizeof result);
  EXPECT_THAT(result, testing::ElementsAre(21, 32, 43));
}

inline void expect_usable(const char* name, int64_t taps = 2) {
  const Device device(name);
  expect_right(device, {device, line(taps)});
}

}  // namespace convjit::faults

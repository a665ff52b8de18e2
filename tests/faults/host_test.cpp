// The faults of the CPU and OpenCL devices, and forks among threads.
#include <atomic>
#include <thread>

#include "backend/cpu/backend.h"
#include "backend/cpu/scratch.h"
#include "backend/opencl/backend.h"
#include "faults/process.h"
#include "support/text.h"

namespace convjit::faults {
namespace {

const auto kSaysHowToGetLlvm = AllOf(HasSubstr("needs LLVM 16 or newer"), HasSubstr("apt install libllvm"));

TEST(CpuFaults, MissingLlvm) {
  in_new_process([] {
    const std::string chosen = std::getenv("CONVJIT_LLVM") != nullptr ? std::getenv("CONVJIT_LLVM") : "";
    unsetenv("CONVJIT_LLVM");
    std::vector<std::string> screens = {hide_library("libLLVM.so")};
    for (int version = 16; version < 40; ++version) {
      for (const std::string& name : {format("libLLVM.so.{}.1", version), format("libLLVM-{}.so", version),
                                      format("libLLVM-{}.so.1", version)})
        screens.push_back(hide_library(name));
    }
    EXPECT_THAT(device_error([] { expect_usable("cpu"); }),
                AllOf(HasSubstr("none was found"), kSaysHowToGetLlvm));
    screens.push_back(hide_library("libconvjit_llvm.so"));
    EXPECT_THAT(device_error([] { expect_usable("cpu"); }),
                AllOf(HasSubstr("came with convjit is broken"), HasSubstr("file too short")));
    for (const std::string& screen : screens) unlink(screen.c_str());
    setenv("CONVJIT_LLVM", chosen.c_str(), 1);
    expect_usable("cpu");
  });
}

// Before version 16, LLVM does not tell its version, and so looks like any other library.
TEST(CpuFaults, WrongOrOldLlvm) {
  in_new_process([] {
    const std::string chosen = std::getenv("CONVJIT_LLVM") != nullptr ? std::getenv("CONVJIT_LLVM") : "";
    for (const char* name : {"libm.so.6", "/no/such/libLLVM.so"}) {
      setenv("CONVJIT_LLVM", name, 1);
      EXPECT_THAT(device_error([] { expect_usable("cpu"); }), AllOf(HasSubstr(name), kSaysHowToGetLlvm));
    }
    setenv("CONVJIT_LLVM", chosen.c_str(), 1);
    expect_usable("cpu");
  });
}

TEST(CpuFaults, LlvmNeitherPrintsNorExitsWhenItFails) {
  const auto cpu = make_cpu_backend();
  const std::string kernel = cpu->print({.name = "empty", .threads = 1});
  const auto with = [&](const std::string& statement) {
    return std::string(kernel).insert(kernel.find("ret void"), statement + "\n") + "declare void @absent()\n";
  };
  testing::internal::CaptureStderr();
  EXPECT_THAT(device_error([&] { cpu->compile(with(R"(call void asm sideeffect "", "{nowhere}"(i32 1))")); }),
              AllOf(HasSubstr("nowhere"), HasSubstr("CONVJIT_LLVM")));
  EXPECT_THAT(device_error([&] { cpu->load(cpu->compile(with("call void @absent()")), {}); }),
              HasSubstr("absent"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  expect_usable("cpu");
}

TEST(CpuFaults, ExhaustedMemory) {
#ifdef CONVJIT_SANITIZED
  GTEST_SKIP() << "a sanitizer's allocator ends the process";
#endif
  EXPECT_THAT(device_error([] { Device("cpu").allocate(size_t{1} << 60); }), HasSubstr("smaller batch"));
  expect_usable("cpu");
}

TEST(CpuFork, TheChildRunsAndCreates) {
  const Device device("cpu");
  const Convolution conv(device, line());
  expect_right(device, conv);
  in_forked_child([&] {
    expect_right(device, conv);
    expect_usable("cpu", 3);
  });
}

TEST(CpuFork, ScratchThatOtherThreadsHeldIsFree) {
  cpu::ScratchPool pool(1, 4096);
  void* const slot = pool.borrow(0);
  in_forked_child([&] { EXPECT_EQ(pool.borrow(0), slot); });
}

TEST(CpuFork, WaitsForAThreadThatHoldsLocks) {
  set_cache_directory("");
  std::atomic_flag inside, done;
  // The handler runs under the log's lock, while the kernel is promised to all who want it.
  set_log_handler([&](std::string_view text) {
    if (!text.starts_with("convjit: compiled") || inside.test_and_set()) return;
    inside.notify_all();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  });
  std::jthread other([&] {
    const Convolution conv(Device("cpu"), line(4));
    done.wait(false);
  });
  inside.wait(false);
  in_forked_child([] { expect_usable("cpu", 4); });
  done.test_and_set();
  done.notify_all();
  other.join();
  set_log_handler(nullptr);
}

TEST(CpuFork, FromInsideACreationLeavesOnlyRuns) {
  const Device device("cpu");
  const Convolution conv(device, line());
  int forks = 0;
  set_log_handler([&](std::string_view) {
    ++forks;
    in_forked_child([&] {
      EXPECT_THAT(device_error([&] { Convolution(device, line()); }), HasSubstr("fork before or after"));
      expect_right(device, conv);
    });
  });
  const Convolution again(device, line());
  set_log_handler(nullptr);
  EXPECT_EQ(forks, 1);
  expect_right(device, again);
}

TEST(OpenClFaults, MissingLoader) {
  in_new_process([] {
    for (const char* name : {"libOpenCL.so.1", "libOpenCL.so"}) hide_library(name);
    EXPECT_THAT(device_error([] { Device("opencl"); }), HasSubstr("install one"));
    expect_usable("cpu");
  });
}

TEST(OpenClFaults, FailedCompilationAndExhaustedMemory) {
  const auto devices = opencl::list_devices();
  if (!devices) GTEST_SKIP() << devices.rejection().reason;
  EXPECT_THAT(device_error([] { opencl::make_backend(0)->compile("nonsense"); }), HasSubstr("nonsense"));
  EXPECT_THAT(device_error([] { Device("opencl").allocate(size_t{1} << 50); }), HasSubstr("smaller batch"));
  expect_usable("opencl");
}

TEST(OpenClFork, TheChildIsToldToSpawnAndKeepsTheCpu) {
  const auto devices = opencl::list_devices();
  if (!devices) GTEST_SKIP() << devices.rejection().reason;
  const Device device("opencl");
  const Convolution conv(device, line());
  std::shared_ptr<void> memory = device.allocate(1024);
  char* const at = static_cast<char*>(memory.get());
  in_forked_child([&] {
    const std::function<void()> uses[] = {[&] {
                                            conv.run({at, at + 256, {}, at + 512, at + 768});
                                          },
                                          [&] { Convolution(device, line(3)); }, [&] { device.allocate(1); },
                                          [&] { device.upload(at, "x", 1); }};
    for (const auto& use : uses) EXPECT_THAT(device_error(use), HasSubstr("spawn it instead"));
    memory.reset();
    expect_usable("cpu");
  });
  expect_right(device, conv);
}

}  // namespace
}  // namespace convjit::faults

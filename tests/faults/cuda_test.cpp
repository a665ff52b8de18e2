// The CUDA back end on a mock driver: its faults, and the rules of the launch path.
#include "backend/cuda/backend.h"
#include "backend/cuda/compiler.h"
#include "backend/cuda/driver.h"
#include "convjit/convjit.h"
#include "faults/mock/mock_cuda.h"
#include "faults/process.h"
#include "support/input_error.h"
#include "support/shared_library.h"

namespace convjit::faults {
namespace {

using testing::Contains;

const Description kLayer{
    .src = {f16, {8, 64, 28, 28}, "nhwc"}, .weights = {f16, {128, 64, 3, 3}, "ohwi"}, .padding = {1}};

mock::Record& record() {
  const std::string name[] = {"libcuda.so.1"};
  decltype(mock_cuda_record)* get = nullptr;
  SharedLibrary::open(name)->bind(get, "mock_cuda_record");
  return *get();
}

void plant(const char* fault) { setenv("MOCK_CUDA_FAIL", fault, 1); }

// Runs the convolution, checks that its kernels got the tensors and the stream, and returns the last launch.
mock::Launched launch(const Device& device, const Convolution& conv) {
  const std::shared_ptr<void> tensors[] = {device.allocate(conv.src().byte_size()),
                                           device.allocate(conv.weights().byte_size()),
                                           device.allocate(conv.dst().byte_size())};
  const auto workspace = device.allocate(conv.workspace_bytes());
  const int contexts = record().pushed_contexts;
  int stream = 0;
  record().launches.clear();
  conv.run({tensors[0].get(), tensors[1].get(), {}, tensors[2].get(), workspace.get()}, &stream);
  EXPECT_EQ(record().pushed_contexts, contexts);
  std::vector<uintptr_t> addresses;
  for (const mock::Launched& launched : record().launches) {
    EXPECT_EQ(launched.stream, &stream);
    addresses.insert(addresses.end(), launched.addresses.begin(), launched.addresses.end());
  }
  for (const auto& tensor : tensors)
    EXPECT_THAT(addresses, Contains(reinterpret_cast<uintptr_t>(tensor.get())));
  return record().launches.at(record().launches.size() - 1);
}

mock::Launched launch(const Description& description = kLayer, const char* name = "cuda") {
  const Device device(name);
  return launch(device, {device, description});
}

std::string log_of(const std::function<void()>& work) {
  std::string log;
  set_log_handler([&](std::string_view line) { log.append(line).push_back('\n'); });
  work();
  set_log_handler(nullptr);
  return log;
}

// Installs the mock as NVIDIA's installer would: a file named for its release, and a link to that.
void install(const std::string& library, const std::string& release, bool linked = true) {
  const std::string stem = std::getenv(kFolderVariable) + ("/" + library + ".so.");
  std::filesystem::copy_file(CONVJIT_MOCK_DIR "/libcuda.so.1", stem + release);
  if (linked) std::filesystem::create_symlink(stem + release, stem + "1");
}

void expect_no_cuda(const testing::Matcher<std::string>& message) {
  EXPECT_THAT(device_error([] { Device("cuda"); }), message);
  EXPECT_THAT(device_error([] { Device("", "sm_80"); }), HasSubstr("needs a GPU"));
  EXPECT_THAT(log_of([] { EXPECT_EQ(Device().name(), "cpu"); }),
              HasSubstr("the default device is cpu; cuda"));
  expect_usable("");
}

TEST(CudaFaults, MissingDriver) {
  in_new_process([] {
    hide_library("libcuda.so.1");
    expect_no_cuda(AllOf(HasSubstr("libcuda.so.1"), HasSubstr("install version 525")));
  });
}

TEST(CudaFaults, OldDriver) {
  in_new_process([] {
    setenv("MOCK_CUDA_VERSION", "11080", 1);
    expect_no_cuda(HasSubstr("supports CUDA 11.8; update it to version 525"));
  });
}

TEST(CudaFaults, OldChip) {
  in_new_process([] {
    setenv("MOCK_CUDA_CHIPS", "75", 1);
    expect_no_cuda(HasSubstr("capability 7.5; convjit needs 8.0"));
  });
}

struct StartFailure : testing::TestWithParam<std::pair<std::string, std::string>> {};

TEST_P(StartFailure, SaysWhatToDo) {
  in_new_process([] {
    plant(("cuInit=" + GetParam().first).c_str());
    expect_no_cuda(HasSubstr(GetParam().second));
  });
}

INSTANTIATE_TEST_SUITE_P(CudaFaults, StartFailure,
                         testing::Values(std::pair{"3", "spawn it"}, std::pair{"34", "stub"},
                                         std::pair{"100", "CUDA_VISIBLE_DEVICES"},
                                         std::pair{"803", "reboot"}),
                         [](const auto& info) { return info.param.first; });

TEST(CudaFaults, FailedCompilation) {
  in_new_process([] {
    plant("nvPTXCompilerCompile=3");
    EXPECT_THAT(device_error([] { launch(); }),
                AllOf(HasSubstr("update the NVIDIA driver"), HasSubstr("the mock refuses this")));
    EXPECT_EQ(record().other_handles, 0);
    plant("");
    launch();
  });
}

TEST(CudaFaults, WithoutItsCompilerTheDriverGetsPtx) {
  in_new_process([] {
    hide_library("libnvidia-ptxjitcompiler.so.1");
    plant("cuLibraryLoadData=221");
    EXPECT_THAT(device_error([] { launch(); }), HasSubstr("install libnvidia-ptxjitcompiler"));
    plant("");
    EXPECT_THAT(launch().ptx, testing::StartsWith(".version"));
  });
}

TEST(CudaFaults, TheLogSaysWhyTheDefaultIsNoGpu) {
  in_new_process([] {
    plant("cuInit=803");
    EXPECT_THAT(log_of([] { Device(); }), AllOf(HasSubstr("default device is cpu"), HasSubstr("reboot")));
  });
}

TEST(CudaFaults, ACompilerOfAnotherCudaIsNotUsed) {
  in_new_process([] {
    setenv("MOCK_PTX_VERSION", "12040", 1);
    EXPECT_THAT(log_of([] { EXPECT_THAT(launch().ptx, testing::StartsWith(".version")); }),
                HasSubstr("is of CUDA 12.4, but the driver is of 13.0"));
    EXPECT_EQ(record().compilations, 0);
  });
}

TEST(CudaFaults, ACompilerOfAnotherReleaseIsNotUsed) {
  in_new_process([] {
    install("libcuda", "580.82.07");
    install("libnvidia-ptxjitcompiler", "580.65.06");
    EXPECT_THAT(log_of([] { EXPECT_EQ(cuda::compiler_name(), ""); }),
                HasSubstr("which is release 580.82.07"));
    EXPECT_THAT(launch().ptx, testing::StartsWith(".version"));
  });
}

TEST(CudaFaults, TheDriversOwnCompilerComesFirstAndNamesTheCachesEntries) {
  in_new_process([] {
    install("libcuda", "580.82.07");
    install("libnvidia-ptxjitcompiler", "580.65.06");
    install("libnvidia-ptxjitcompiler", "580.82.07", false);
    EXPECT_THAT(cuda::make_backend(0)->compiler(),
                AllOf(HasSubstr("ptxjitcompiler.so.580.82.07"), HasSubstr("libcuda.so.580.82.07")));
  });
}

TEST(CudaFaults, ExhaustedMemory) {
  in_new_process([] {
    for (const char* fault : {"cuDevicePrimaryCtxRetain=2", "cuLibraryLoadData=2", "cuKernelGetFunction=2"}) {
      plant(fault);
      EXPECT_THAT(device_error([] { launch(); }), HasSubstr("free some GPU memory")) << fault;
      EXPECT_EQ(record().libraries, 0);
      EXPECT_EQ(record().pushed_contexts, 0);
    }
    plant("");
    std::shared_ptr<void> most = Device("cuda").allocate(mock::kMemoryBytes - 100);
    EXPECT_THAT(device_error([] { launch(); }), HasSubstr("and 100 of 67108864 are free; free some"));
    most.reset();
    launch();
    EXPECT_EQ(record().allocated_bytes, 0);
  });
}

TEST(CudaFaults, FailedLaunch) {
  in_new_process([] {
    plant("cuLaunchKernelEx=400");
    EXPECT_THAT(device_error([] { launch(); }), HasSubstr("check that the stream"));
    EXPECT_EQ(record().pushed_contexts, 0);
    plant("");
    launch();
  });
}

TEST(CudaFaults, SmallWorkspaceLaunchesNothing) {
  in_new_process([] {
    const convjit_description gradient{.struct_size = sizeof gradient,
                                       .src = {CONVJIT_BF16, 4, {64, 64, 28, 28}, "nhwc"},
                                       .weights = {CONVJIT_BF16, 4, {64, 64, 1, 1}, "ohwi"},
                                       .direction = CONVJIT_BACKWARD_WEIGHTS};
    convjit_device* device = nullptr;
    convjit_convolution* conv = nullptr;
    size_t needed = 0;
    ASSERT_EQ(convjit_device_create("cuda", nullptr, &device), CONVJIT_OK);
    ASSERT_EQ(convjit_convolution_create(device, &gradient, nullptr, &conv), CONVJIT_OK);
    convjit_convolution_query(conv, nullptr, nullptr, nullptr, &needed);
    ASSERT_GT(needed, 0);
    const auto memory = Device("cuda").allocate(1024);
    char* const at = static_cast<char*>(memory.get());
    convjit_arguments arguments{sizeof arguments, at, at + 256, nullptr, at + 512, at + 768, needed - 1};
    EXPECT_EQ(convjit_convolution_run(conv, &arguments, nullptr), CONVJIT_BAD_INPUT);
    EXPECT_THAT(convjit_last_error(),
                AllOf(HasSubstr(format("needs {}", needed)), HasSubstr("workspace_limit")));
    EXPECT_EQ(record().launches.size(), 0);
    arguments.workspace_bytes = needed;
    EXPECT_EQ(convjit_convolution_run(conv, &arguments, nullptr), CONVJIT_OK);
    EXPECT_GT(record().launches.size(), 0);
    convjit_convolution_destroy(conv);
    convjit_device_destroy(device);
  });
}

TEST(CudaFork, TheChildIsToldToSpawnAndKeepsTheCpu) {
  in_new_process([] {
    in_forked_child([] { launch(); });  // CUDA has not started yet
    const Device device("cuda");
    const Convolution conv(device, kLayer);
    std::shared_ptr<void> memory = device.allocate(1024);
    char* const at = static_cast<char*>(memory.get());
    in_forked_child([&] {
      const std::function<void()> uses[] = {[&] {
                                              conv.run({at, at + 256, {}, at + 512, at + 768});
                                            },
                                            [&] { Convolution(device, kLayer); },
                                            [&] { Convolution(device, line()); },
                                            [&] { device.allocate(1); }};
      for (const auto& use : uses) EXPECT_THAT(device_error(use), HasSubstr("spawn it instead"));
      memory.reset();
      EXPECT_EQ(record().allocated_bytes, 1024) << "the child must not call the driver";
      expect_usable("cpu");
    });
    launch(device, conv);
  });
}

TEST(CudaLaunches, FitEachChip) {
  in_new_process([] {
    setenv("MOCK_CUDA_CHIPS", "90,80,86,120", 1);
    for (int i = 0; i < 4; ++i) {
      const mock::Launched launched = launch(kLayer, format("cuda:{}", i).c_str());
      EXPECT_EQ(launched.device, i);
      EXPECT_EQ(launched.dependent, i == 0 || i == 3);
      EXPECT_THAT(launched.ptx,
                  HasSubstr(format(".target {}\n", std::array{"sm_90a", "sm_80", "sm_80", "sm_90"}[i])));
    }
    EXPECT_TRUE(refuses([] { Device("cuda:3", "sm_90a"); }, "does not run on Mock 120"));
  });
}

TEST(CudaLaunches, FitTheOldestDriver) {
  in_new_process([] {
    setenv("MOCK_CUDA_VERSION", "12000", 1);
    EXPECT_FALSE(launch().dependent);
    EXPECT_THAT(Convolution(Device("cuda"), kLayer).explain(), HasSubstr("42 registers, 0 bytes spilled"));
    Description mixed = kLayer;
    mixed.src.type = u8;
    mixed.weights.type = s8;
    launch(mixed);
    EXPECT_THAT(Convolution(Device("cuda"), mixed).text(), HasSubstr("depth=ic32"));
    mixed.src.type = s8;
    EXPECT_THAT(launch(mixed).ptx, HasSubstr("wgmma"));
  });
}

TEST(CudaLaunches, KeepTheCallersContextIfItIsOnTheDevice) {
  in_new_process([] {
    setenv("MOCK_CUDA_CHIPS", "90,90", 1);
    int own_context = 0;
    cuda::driver().cuCtxPushCurrent(&own_context);
    EXPECT_EQ(launch(kLayer, "cuda:0").context, &own_context);
    EXPECT_EQ(launch(kLayer, "cuda:1").device, 1);
    void* current = nullptr;
    cuda::driver().cuCtxGetCurrent(&current);
    EXPECT_EQ(current, &own_context);
  });
}

TEST(CudaLaunches, LeaveNothingBehindEvenDuringACapture) {
  in_new_process([] {
    const std::shared_ptr<const Backend> gpu = cuda::make_backend(0);
    const Kernel kernel{.name = "empty"};
    record().capturing = true;
    {
      const auto module = gpu->load(gpu->compile(gpu->print(kernel)), kernel);
      const auto memory = gpu->allocate(0);
      EXPECT_EQ(record().libraries, 1);
    }
    EXPECT_EQ(gpu->time([](const Queue&) {}, 3).size(), 3);
    EXPECT_THROW(gpu->time([](const Queue&) { fail_input("planted"); }, 3), Error);
    EXPECT_FALSE(record().capturing);
    EXPECT_EQ(record().libraries, 0);
    EXPECT_EQ(record().allocated_bytes, 0);
    EXPECT_EQ(record().other_handles, 0);
    EXPECT_EQ(record().pushed_contexts, 0);
  });
}

TEST(CudaLaunches, StaticsMayOutliveTheDriver) {
  in_new_process([] {
    // Made before the driver starts, and so destroyed after it ends. The process's exit status tells.
    static std::shared_ptr<void> memory;
    memory = Device("cuda").allocate(1);
  });
}

}  // namespace
}  // namespace convjit::faults

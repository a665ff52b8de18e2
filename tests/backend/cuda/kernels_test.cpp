// Every sample is optimised, assembled and, where there is a GPU, run.
#include <thread>

#include "backend/cuda/assembler.h"
#include "backend/cuda/backend.h"
#include "backend/cuda/compiler.h"
#include "backend/cuda/on_device.h"
#include "ir/passes.h"

namespace convjit::cuda_test {
namespace {

std::string ptx_of(Sample sample) {
  const Sample done = optimised(std::move(sample));
  return cuda::print_ptx(done.kernel, done.target);
}

// The first GPU, or why it cannot run the target.
Result<std::shared_ptr<const Backend>> find_gpu(const std::string& target) {
  const auto devices = cuda::list_devices();
  if (!devices) return devices.rejection();
  const cuda::DeviceInfo& device = devices->front();
  if (device.target != target && (target != "sm_80" || device.target.empty())) {
    return reject("{} does not run {}", device.chip, target);
  }
  return cuda::make_backend(0, target);
}

class CudaSamples : public testing::TestWithParam<Recipe> {};

TEST_P(CudaSamples, KeepTheirResultsThroughThePasses) {
  Sample before = GetParam().make();
  Sample after = optimised(GetParam().make());
  ASSERT_EQ(before.run(), "");
  ASSERT_EQ(after.run(), "");
  expect_results(before, tensors_of(after));
}

TEST_P(CudaSamples, Assemble) {
  if (!has_assembler()) GTEST_SKIP() << kNoAssembler;
  const Sample sample = GetParam().make();
  const Assembled result = assemble(ptx_of(sample), sample.target.name);
  EXPECT_TRUE(result.succeeded && is_clean(result.log)) << result.log;
}

TEST_P(CudaSamples, RunLikeTheSimulator) {
  Sample sample = optimised(GetParam().make());
  const auto gpu = find_gpu(sample.target.name);
  if (!gpu) GTEST_SKIP() << gpu.rejection().reason;
  OnGpu device(**gpu, sample);
  device.run();
  ASSERT_EQ(sample.run(), "");
  expect_results(sample, device.results());
}

std::string name_of(const testing::TestParamInfo<Recipe>& info) { return info.param.name; }
INSTANTIATE_TEST_SUITE_P(Values, CudaSamples, testing::ValuesIn(value_recipes()), name_of);
INSTANTIATE_TEST_SUITE_P(Instructions, CudaSamples, testing::ValuesIn(instruction_recipes()), name_of);

Sample make(const std::string& name) {
  for (const auto& recipes : {value_recipes(), instruction_recipes()}) {
    for (const Recipe& recipe : recipes) {
      if (recipe.name == name) return recipe.make();
    }
  }
  fail_internal("there is no sample {}", name);
}

int count(const std::string& text, const std::string& words) {
  int found = 0;
  for (size_t at = text.find(words); at != std::string::npos; at = text.find(words, at + 1)) found++;
  return found;
}

// Each thread converts a row of 16 f32 to bf16.
Sample row_copy(int64_t width, bool starts_early = false) {
  Sample s(32, 0, 1, starts_early ? "sm_90a" : "sm_80");
  s.kernel.starts_early = starts_early;
  if (starts_early) s.call(instruction::WaitForPrevious{});
  const int in = s.input(Scalar::F32, 32 * 16);
  const int out = s.output(Scalar::BF16, 32 * 16);
  const Expr row = s.thread % size_variable("width", width, {1, 1000});
  for (int i = 0; i < 4; i++) {
    const Expr x = s.load("x", {Scalar::F32, 4}, {in, row * 64 + 16 * i}, {s.thread < 20});
    s.store(cast(Scalar::BF16, x), {out, s.thread * 32 + 8 * i});
  }
  return s;
}

TEST(Ptx, DependsOnNoSize) { EXPECT_EQ(ptx_of(row_copy(7)), ptx_of(row_copy(12))); }

TEST(Ptx, SpendsNothingOnUnrolledAccesses) {
  const std::string text = ptx_of(row_copy(7));
  SCOPED_TRACE(text);
  EXPECT_EQ(count(text, "add.s64"), 2);
  EXPECT_EQ(count(text, "+48]"), 1);
  EXPECT_EQ(count(text, "cvt.rn.bf16x2.f32"), 8);
  for (const char* waste : {"prmt", "bra", "rem.", "div."}) EXPECT_EQ(count(text, waste), 0) << waste;
}

TEST(Ptx, ReadsThroughTheReadOnlyPathUnlessItStartsEarly) {
  EXPECT_EQ(count(ptx_of(row_copy(7)), "ld.global.nc"), 4);
  EXPECT_EQ(count(ptx_of(row_copy(7, true)), "ld.global.nc"), 0);
}

TEST(Ptx, AsksForTheLowestVersion) {
  for (const auto& [sample, version] : {std::pair("casts_f32_sm_80", "7.0"),
                                        {"async_copies_sm_80", "7.1"},
                                        {"specialised_warps", "8.0"},
                                        {"group_multiply_u8_s8", "8.4"}}) {
    EXPECT_TRUE(ptx_of(make(sample)).starts_with(format(".version {}\n", version))) << sample;
  }
}

TEST(Ptx, RefusesWhatTheTargetLacks) {
  EXPECT_THROW(cuda::print_ptx(optimised(make("matrix_moves")).kernel, find_target("sm_80")), Error);
}

TEST(Ptx, TheAssemblyCheckSeesSpills) {
  if (!has_assembler()) GTEST_SKIP() << kNoAssembler;
  Sample sample = make("specialised_warps");
  sample.kernel.blocks_per_unit = 4;
  EXPECT_FALSE(is_clean(assemble(ptx_of(sample), "sm_90a").log));
}

constexpr const char* kNoCompiler = "the NVIDIA driver's compiler is not installed";

TEST(CudaCompiler, TradesRegistersInManyThreadsAtOnce) {
  if (cuda::compiler_name().empty()) GTEST_SKIP() << kNoCompiler;
  const std::string source = ptx_of(make("specialised_warps"));
  std::vector<Binary> binaries(4);
  {
    std::vector<std::jthread> threads;
    for (Binary& binary : binaries)
      threads.emplace_back([&] { binary = cuda::compile_ptx(source, "sm_90a"); });
  }
  for (const Binary& binary : binaries) {
    EXPECT_TRUE(binary.bytes.starts_with("\177ELF"));
    EXPECT_TRUE(binary.bytes == binaries[0].bytes);
    EXPECT_EQ(binary.registers, 168);
    EXPECT_EQ(binary.spilled_bytes, 0);
  }
}

TEST(CudaCompiler, PutsItsLogInErrors) {
  if (cuda::compiler_name().empty()) GTEST_SKIP() << kNoCompiler;
  try {
    cuda::compile_ptx(".version 7.0\n.target sm_80\n.address_size 64\n.entry f() { bra nowhere; }\n",
                      "sm_80");
    ADD_FAILURE() << "no error";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::Device);
    EXPECT_EQ(count(error.what(), "nowhere") > 0, true) << error.what();
  }
}

TEST(CudaCompiler, ReadsResourcesFromTheLog) {
  const Binary binary = cuda::read_resources(
      "    16 bytes stack frame, 12 bytes spill stores, 20 bytes spill loads\n"
      "ptxas info    : Used 168 registers, used 1 barriers\n");
  EXPECT_EQ(binary.registers, 168);
  EXPECT_EQ(binary.spilled_bytes, 12);
}

class CudaDevice : public testing::Test {
 protected:
  void SetUp() override {
    const auto found = find_gpu("sm_80");
    if (!found) GTEST_SKIP() << found.rejection().reason;
    gpu = cuda::make_backend(0);
  }

  // Starts early where the device can.
  Sample copy_sample() const { return optimised(row_copy(7, gpu->target().dependent_launch)); }

  std::shared_ptr<const Backend> gpu;
};

TEST_F(CudaDevice, ReplaysCapturedWorkFromAnotherThread) {
  Sample sample = copy_sample();
  OnGpu device(*gpu, sample);
  std::vector<double> times;
  const auto twice = [&](const Queue& queue) {
    device.run(queue);
    device.run(queue);
  };
  std::jthread([&] { times = gpu->time(twice, 3); }).join();
  ASSERT_EQ(times.size(), 3);
  EXPECT_GT(times[0], 0);
  ASSERT_EQ(sample.run(), "");
  expect_results(sample, device.results());
}

TEST_F(CudaDevice, RecoversFromAFailureDuringCapture) {
  EXPECT_THROW(gpu->time([](const Queue&) { fail_input("planted"); }, 1), Error);
  const OnGpu device(*gpu, copy_sample());
  EXPECT_EQ(gpu->time([&](const Queue& queue) { device.run(queue); }, 1).size(), 1);
}

TEST_F(CudaDevice, LaunchesNothingForNoBlocks) {
  Sample sample = copy_sample();
  sample.kernel.blocks = 0;
  OnGpu device(*gpu, sample);
  device.run();
  expect_results(sample, device.results());
}

TEST_F(CudaDevice, LoadsPtxInPlaceOfABinary) {
  const Kernel kernel = copy_sample().kernel;
  EXPECT_NE(gpu->load({.bytes = gpu->print(kernel)}, kernel), nullptr);
  EXPECT_THROW(gpu->load({.bytes = "damaged"}, kernel), Error);
}

TEST_F(CudaDevice, CopiesMemoryAndSaysWhenItRunsOut) {
  const std::shared_ptr<void> first = gpu->allocate(4);
  const std::shared_ptr<void> second = gpu->allocate(4);
  int value = 12345;
  gpu->upload(first.get(), &value, 4);
  gpu->copy(second.get(), first.get(), 4);
  value = 0;
  gpu->download(&value, second.get(), 4);
  EXPECT_EQ(value, 12345);
  try {
    gpu->allocate(size_t{1} << 42);
    ADD_FAILURE() << "no error";
  } catch (const Error& error) {
    EXPECT_EQ(count(error.what(), "is out of memory"), 1) << error.what();
  }
}

TEST_F(CudaDevice, RefusesOtherDevicesAndTargets) {
  EXPECT_THROW(cuda::make_backend(1000), Error);
  EXPECT_THROW(cuda::make_backend(0, "avx2"), Error);
}

TEST_F(CudaDevice, ExplainsAFork) {
  const auto child = [&] {
    const auto devices = cuda::list_devices();
    _exit(!devices && count(devices.rejection().reason, "forked") == 1 ? 0 : 1);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}

TEST(CudaDriver, ItsAbsenceIsADeviceError) {
  const auto devices = cuda::list_devices();
  if (devices) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_EQ(count(devices.rejection().reason, "NVIDIA driver"), 1) << devices.rejection().reason;
  try {
    cuda::make_backend(0);
    ADD_FAILURE() << "no error";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::Device);
  }
}

}  // namespace
}  // namespace convjit::cuda_test

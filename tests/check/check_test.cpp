#include "check/check.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include "check/check_choice.h"
#include "check/expected.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "lower/lower.h"
#include "reference/naive.h"
#include "text/batch.h"

namespace convjit {
namespace {

using Arguments = std::span<void* const>;

// Memory and nothing else.
class HostMemory : public Backend {
 public:
  const Target& target() const override { std::abort(); }
  std::string chip() const override { return ""; }
  std::string compiler() const override { return ""; }
  std::string print(const Kernel&) const override { return ""; }
  Binary compile(const std::string&) const override { return {}; }
  std::shared_ptr<const Module> load(const Binary&, const Kernel&) const override { return {}; }
  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module>, const KernelCall&, Cells) const override {
    return {};
  }
  std::shared_ptr<void> allocate(size_t bytes) const override {
    return {std::aligned_alloc(256, bytes / 256 * 256 + 256), std::free};
  }
  void upload(void* device, const void* host, size_t bytes) const override { copy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) const override { copy(host, device, bytes); }
  void copy(void* to, const void* from, size_t bytes) const override { std::memcpy(to, from, bytes); }
  void synchronize(const Queue&) const override {}
  std::vector<double> time(const std::function<void(const Queue&)>&, int) const override { return {}; }
};

// A convolution with f32 sums, and the faults that a test plants in it.
struct FaultyKernel {
  Problem problem;
  std::function<bool(const Point& src, const Point& weight)> skip_term;
  std::function<bool(const Coordinates&)> skip_store;
  std::function<double(double)> change_sum = [](double sum) { return sum; };
  std::function<void(Arguments)> afterwards = [](Arguments) {};

  void operator()(Arguments tensors) const {
    const std::vector<float> sums = naive_sums<float>(problem, tensors, skip_term);
    const reference::Oracle oracle(problem, tensors);
    double sum = 0;
    const reference::Evaluator epilogue(problem, result_of(problem), tensors, reference::Precision::Exact,
                                        [&](const Coordinates&) { return reference::Range::of(sum); });
    for (const Argument& result : list_arguments(problem)) {
      if (!result.written) continue;
      const Runs runs(result.format.layout, result.sizes);
      runs.visit(0, runs.count(), [&](const Run& run) {
        Coordinates at = run.start;
        for (int64_t i = 0; i < run.along.size; ++i, at[run.along.dim] += run.along.step) {
          const int64_t offset = run.offset + i * run.along.stride;
          if (skip_store && skip_store(at)) continue;
          double value = 0;
          if (i < run.filled) {
            sum = result.index == argument::kBias ? 0 : change_sum(sums[offset]);
            value = result.index == argument::kBias ? oracle.value(result.index, at)
                                                    : epilogue.output(0, at).middle();
          }
          store_element(result.format.type, tensors[result.index], offset, static_cast<float>(value));
        }
      });
    }
    afterwards(tensors);
  }
};

FaultyKernel kernel_for(const std::string& text) { return {parse_case(text).problem}; }

testing::AssertionResult says(const CheckResult& result, std::string_view part) {
  if (result.failure.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "expected \"" << part << "\" in \"" << result.failure << "\"";
}

CheckResult check(const FaultyKernel& kernel, const CheckOptions& options = {}) {
  return check_convolution(HostMemory(), kernel.problem, 100, kernel, options);
}

TEST(Check, PassesARightKernel) {
  const std::string shapes = " g2ic4oc6ih4kh3sh2ph1 mb0ic2oc2iw3kw1 ";
  const auto cases = parse_cases(
      "--dir=FWD_B,bwd_d,BWD_WB --dt=f32,f16,bf16,f8_e4m3,f8_e5m2:f8_e4m3:f32,f4_e2m1" + shapes +
      "--deconv --dt=bf16 --stag=nChw8c --wtag=Goihw4g --dtag=nChw4c --alignment=1" + shapes +
      "--conv --reset --strides=0x9x2:9x1x2:50x1x8:2 --attr-fpmath=tf32,bf16 ic2oc3iw4kw2 "
      "--reset --dt=u8:s8:s8,u8:u8:u8,s8:s8:s32 --attr-scales=,src:common:0.3+wei:per_oc+dst:per_oc "
      "--attr-zero-points=src:per_oc+wei:common:2+dst:common --attr-post-ops=,sum:0.5:3+div:f16:2" +
      shapes +
      "--reset --dt=f32,f16:f16:s8 "
      "--attr-post-ops=log+relu,sqrt,round,gelu_erf+ge:f32:7,select:bf16.2+prelu:2" +
      shapes);
  for (const Case& one : cases) {
    const CheckResult result = check({one.problem}, {.values = one.values});
    EXPECT_EQ(result.failure, "") << to_string(one.problem);
    EXPECT_FALSE(result.sampled());
  }
}

TEST(Check, OneDroppedStepOfTheSumFailsEitherPass) {
  for (const char* type : {"f32", "bf16", "f16", "f8_e4m3:f8_e4m3:bf16", "s8:s8:s32"}) {
    FaultyKernel kernel = kernel_for("--dt=" + std::string(type) + " mb1ic256oc2ih3kh3");
    kernel.skip_term = [](const Point&, const Point& weight) {
      return weight[2] >= 240 && weight[3] + weight[4] == 4;
    };
    for (const TestData data : {TestData::Integers, TestData::Reals}) {
      EXPECT_TRUE(says(PreparedCheck(HostMemory(), kernel.problem, data).verify(0, kernel), "expected"))
          << type;
    }
  }
}

TEST(Check, ANanThatSpreadsOrVanishesFails) {
  for (const int64_t full_check_flops : {0, 1'000'000'000}) {
    FaultyKernel kernel = kernel_for("--dir=fwd mb1ic1oc2iw40000kw2");
    EXPECT_EQ(check(kernel, {.full_check_flops = full_check_flops}).failure, "");
    kernel.afterwards = [](Arguments tensors) {
      auto* dst = static_cast<float*>(tensors[argument::kDst]);
      for (int i = 0; i < 70000; i++) dst[i] += 0 * dst[i + 1];
    };
    EXPECT_TRUE(says(check(kernel, {.full_check_flops = full_check_flops}), "on NaN and Inf"));
  }
  FaultyKernel kernel = kernel_for("--dir=FWD_B mb1ic1oc2iw400kw2");
  kernel.change_sum = [](double sum) { return std::isnan(sum) ? 0 : sum; };
  EXPECT_TRUE(says(check(kernel), "expected nan"));
}

TEST(Check, OneDroppedPixelFailsAWeightGradient) {
  FaultyKernel kernel = kernel_for("--dir=bwd_w --dt=bf16:f32:bf16 mb4ic1oc1ih50kh1");
  kernel.skip_term = [](const Point& src, const Point&) { return src == Point{3, 0, 49, 0}; };
  EXPECT_TRUE(says(check(kernel), "on small integers, weights[0, 0, 0, 0, 0] is "));
}

TEST(Check, OneDroppedPixelThatA16BitGradientHidesFailsItsTwin) {
  const KernelCache cache(open_device("cpu", "").backend);
  const Target& target = cache.backend().target();
  for (const std::string type : {"bf16", "f16"}) {
    // The sum of so many ones is far past the whole numbers that either type holds.
    const CheckOptions ones{.values = {{argument::kSrc, 1}, {argument::kDst, 1}}};
    const Choice choice =
        choose(parse_case("--dir=bwd_w --dt=" + type + " mb1ic1oc1ih200kh1").problem, target, {});
    const Executable executable(cache, lower(*choice.sequence));
    const RunExecutable right = [](const Executable& kernels, Arguments tensors) {
      kernels.run(tensors, {});
    };
    const RunExecutable wrong = [](const Executable& kernels, Arguments tensors) {
      uint16_t& pixel = static_cast<uint16_t*>(tensors[argument::kSrc])[12345];
      const uint16_t value = std::exchange(pixel, 0);
      kernels.run(tensors, {});
      pixel = value;
    };
    EXPECT_EQ(check_choice(cache, target, {}, choice, executable, right, ones).failure, "");
    EXPECT_TRUE(
        says(check_choice(cache, target, {}, choice, executable, wrong, ones),
             "with f32 gradients on small integers, weights[0, 0, 0, 0, 0] is 39999, expected 40000"));
  }
}

TEST(Check, OnlyRealsShowLostPrecision) {
  FaultyKernel kernel = kernel_for("ic16oc4iw8kw3");
  kernel.change_sum = [](double sum) { return decode(Scalar::F16, encode(Scalar::F16, sum)); };
  EXPECT_TRUE(says(check(kernel), "on random reals, dst["));
}

TEST(Check, SeesWritesWhereNoneBelongAndThenJudgesTheNextKernelAfresh) {
  const FaultyKernel right = kernel_for("--strides=::20x1x4 mb1ic2oc3iw2kw1");
  const HostMemory backend;
  PreparedCheck prepared(backend, right.problem, TestData::Reals);
  const std::tuple<int, int, const char*> writes[] = {
      {argument::kDst, -1, "byte -1 of dst"},   {argument::kDst, 28, "byte 28 of dst was written, outside"},
      {argument::kDst, 12, "in a gap"},         {argument::kWorkspace, 100, "byte 100 of the workspace"},
      {argument::kBias, 12, "byte 12 of bias"}, {argument::kSrc, 3, "the input src"}};
  for (const auto& write : writes) {
    FaultyKernel wrong = right;
    wrong.afterwards = [&](Arguments tensors) {
      static_cast<uint8_t*>(tensors[get<0>(write)])[get<1>(write)] ^= 1;
    };
    EXPECT_TRUE(says(prepared.verify(100, wrong), get<2>(write)));
    EXPECT_EQ(prepared.verify(100, right).failure, "");
  }
}

TEST(Check, BlockPaddingMustBeZeroed) {
  FaultyKernel kernel = kernel_for("--dtag=nCw4c ic2oc3iw2kw1");
  kernel.skip_store = [](const Coordinates& at) { return at[1] == 3; };
  EXPECT_TRUE(says(check(kernel), "block padding of dst at offset 3"));
}

TEST(Check, SurroundsInputsWithNanAtTheStatedAlignment) {
  for (const int alignment : {1, 16, 128}) {
    FaultyKernel kernel =
        kernel_for("--strides=9x4x2:: --alignment=" + std::to_string(alignment) + " mb1ic1oc1iw2kw1");
    kernel.afterwards = [&](Arguments tensors) {
      const auto* src = static_cast<const float*>(tensors[argument::kSrc]);
      const auto address = reinterpret_cast<uintptr_t>(src);
      EXPECT_EQ(address & -address, std::max(alignment, 4));
      EXPECT_TRUE(std::isnan(src[-1]) && std::isnan(src[1]) && std::isnan(src[3]));
      EXPECT_TRUE(std::isnan(*static_cast<const float*>(tensors[argument::kWorkspace])));
    };
    EXPECT_EQ(check(kernel).failure, "");
  }
}

TEST(Check, SamplingStillSeesAnUnwrittenElement) {
  for (const char* type : {"bf16", "s8"}) {
    FaultyKernel kernel = kernel_for("--dir=fwd --dt=" + std::string(type) + " mb1ic1oc1iw40000kw1");
    const HostMemory backend;
    PreparedCheck prepared(backend, kernel.problem, TestData::Reals, {.full_check_flops = 0});
    const CheckResult result = prepared.verify(0, kernel);
    EXPECT_TRUE(result.passed() && result.sampled()) << result.failure;
    kernel.skip_store = [](const Coordinates& at) { return at[2] == 20'002; };
    const CheckResult holed = prepared.verify(0, kernel);
    EXPECT_TRUE(says(holed, "dst[0, 0, 20002] "));
    EXPECT_EQ(holed.failure.find("expected"), std::string::npos) << "the hole should lie between the samples";
  }
}

TEST(Check, SamplesTheEndsAndBothSidesOfEachOffsetOverflow) {
  const Problem problem = parse_case("--dir=fwd --dt=f16 mb1ic1oc1iw3000000000kw1").problem;
  const ExpectedResult expected(problem, list_arguments(problem).back(), CheckOptions());
  std::set<int64_t> sampled;
  for (int64_t i = 0; i < expected.count(); ++i) sampled.insert(expected.position(i)[2]);
  for (const int64_t at : {0L, (1L << 30) - 1, 1L << 30, (1L << 31) - 1, 1L << 31, 2'999'999'999L}) {
    EXPECT_TRUE(sampled.contains(at)) << at;
  }
}

TEST(TestData, DependsOnTheSeedAndTheOffsetAlone) {
  const auto fill = [](const std::string& size, uint64_t seed) {
    const Problem problem = parse_case("mb1ic1oc1kw1iw" + size).problem;
    const Argument src = list_arguments(problem).front();
    std::vector<float> values(src.elements());
    fill_argument(problem, src, TestData::Reals, seed, values.data());
    values.resize(1'100'000);
    return values;
  };
  const std::vector<float> values = fill("1100000", 1);
  EXPECT_TRUE(values == fill("3000001", 1));
  EXPECT_FALSE(values == fill("1100000", 2));
  double squares = 0;
  for (const float value : values) squares += value * value;
  EXPECT_NEAR(squares / 1.1e6, 1, 0.1);
}

}  // namespace
}  // namespace convjit

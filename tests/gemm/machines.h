// Runs whole convolutions and reorders on each kind of device.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <optional>

#include "check/check.h"
#include "compile/build.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "lower/lower.h"
#include "plan/plan.h"
#include "support/elements.h"
#include "text/batch.h"

namespace convjit::gemm_test {

using Bytes = std::vector<uint8_t>;

inline Bytes encode_all(Scalar type, const std::vector<double>& values) {
  Bytes data(bytes(type, std::ssize(values)));
  for (int64_t i = 0; i < std::ssize(values); i++) store_element(type, data.data(), i, values[i]);
  return data;
}

// The parameter is a device, or a target to simulate.
class OnEachMachine : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !find_devices().names.at(0).starts_with("cuda"))
      GTEST_SKIP() << "there is no GPU";
    const bool simulated = GetParam() != "cpu" && GetParam() != "cuda";
    cache_.emplace(open_device(simulated ? "sim" : GetParam(), simulated ? GetParam() : "").backend);
  }

  const KernelCache& cache() const { return cache_.value(); }
  const Backend& backend() const { return cache().backend(); }
  const Target& target() const { return backend().target(); }

  Built compile(const Problem& problem, const SearchOptions& options = {}) const {
    return build(cache(), problem, {.search = options, .builtin_table = false});
  }

  // Against the reference.
  testing::AssertionResult is_right(const Case& layer, const SearchOptions& options = {}) const {
    const Built built = compile(layer.problem, options);
    const Choice& choice = built.choice;
    const CheckResult result =
        check_convolution(backend(), choice.problem, built.executable.workspace_bytes(),
                          [&](std::span<void* const> arguments) { built.executable.run(arguments, {}); },
                          {.values = layer.values});
    if (result.passed()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << replay_line(choice.problem, choice.candidate.tiling) << "\n"
                                       << result.failure;
  }

  // One pass of the check, on a program that `tamper` may change first. Returns the fault, if any.
  std::string verify(
      const Case& layer, const SearchOptions& options, TestData data,
      const std::function<void(Plan&)>& tamper = [](Plan&) {}) const {
    const Choice choice = choose(layer.problem, target(), options);
    Sequence sequence = *choice.sequence;
    std::ranges::for_each(sequence.plans, tamper);
    const Executable executable(cache(), lower(sequence));
    return PreparedCheck(backend(), choice.problem, data, {.values = layer.values})
        .verify(executable.workspace_bytes(),
                [&](std::span<void* const> arguments) { executable.run(arguments, {}); })
        .failure;
  }

  // Every case of a batch file's text.
  void expect_right(const std::string& text, const SearchOptions& options = {}) const {
    const std::vector<Case> layers = parse_cases(text);
    ASSERT_FALSE(layers.empty());
    for (const Case& layer : layers) EXPECT_TRUE(is_right(layer, options));
  }

  // Checks the model's best tiling among those that contain `item`.
  void expect_best_right(const std::string& text, const std::string& item) const {
    for (const Case& layer : parse_cases(text)) {
      const std::vector<Candidate> all = rank_candidates(layer.problem, target(), {});
      const auto found = std::ranges::find_if(all, [&](const Candidate& one) {
        return to_string(one.tiling).find(item) != std::string::npos &&
               plan_candidate(layer.problem, target(), {}, one.tiling);
      });
      ASSERT_NE(found, all.end()) << to_string(layer.problem);
      EXPECT_TRUE(is_right(layer, {.tiling = to_string(found->tiling)}));
    }
  }

  // Returns the tensor `result`. `tensors` are by argument::, and include what that holds before.
  Bytes run(const Executable& executable, std::map<int, Bytes> tensors, int result = argument::kDst) const {
    tensors[argument::kWorkspace].resize(executable.workspace_bytes());
    std::vector<std::shared_ptr<void>> memory;
    std::vector<void*> arguments(argument::kCount);
    for (const auto& [index, data] : tensors) {
      if (data.empty()) continue;
      arguments[index] = memory.emplace_back(backend().allocate(data.size())).get();
      backend().upload(arguments[index], data.data(), data.size());
    }
    executable.run(arguments, {});
    Bytes& dst = tensors.at(result);
    backend().download(dst.data(), arguments[result], dst.size());
    return dst;
  }

 private:
  std::optional<KernelCache> cache_;
};

#define CONVJIT_ON_EACH_MACHINE(Suite)                                                   \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "sm_90a", "sm_80", "cuda"), \
                           [](const auto& info) { return info.param; })

#define CONVJIT_ON_XE_TOO(Suite)                                             \
  CONVJIT_ON_EACH_MACHINE(Suite);                                            \
  INSTANTIATE_TEST_SUITE_P(OnXe, Suite, testing::Values("xe-hpg", "xe-hpc"), \
                           [](const auto& info) { return info.param.substr(3); })

}  // namespace convjit::gemm_test

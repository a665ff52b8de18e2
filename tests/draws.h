// Properties of random values, drawn through RapidCheck so that a failure shrinks.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

namespace convjit {

inline int64_t between(int64_t low, int64_t high) {
  return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
}

inline bool one_in(int count) { return between(1, count) == count; }

template <class T>
T pick(const std::vector<T>& choices) {
  return choices[between(0, std::ssize(choices) - 1)];
}

// Runs a property `draws` times from a fixed seed. CONVJIT_TEST_DRAWS and CONVJIT_TEST_SEED lengthen and
// shard that, and CONVJIT_TEST_SHRINK=1 shrinks a failure.
inline testing::AssertionResult check_draws(const std::function<void()>& property, int draws) {
  const auto setting = [](const char* name, int otherwise) {
    const char* text = std::getenv(name);
    return text == nullptr ? otherwise : std::stoi(text);
  };
  rc::detail::TestParams parameters;
  parameters.seed = setting("CONVJIT_TEST_SEED", 1);
  parameters.maxSuccess = setting("CONVJIT_TEST_DRAWS", draws);
  parameters.disableShrinking = setting("CONVJIT_TEST_SHRINK", 0) == 0;
  const rc::detail::TestResult result =
      rc::detail::checkTestable([&] { property(); }, rc::detail::TestMetadata{}, parameters);
  if (result.is<rc::detail::SuccessResult>()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << (result.is<rc::detail::FailureResult>()
                                             ? result.get<rc::detail::FailureResult>().description
                                             : "the draws gave up");
}

}  // namespace convjit

// Everything that threads share, at once. scripts/sanitize runs this under TSan.
#include <gmock/gmock.h>

#include <atomic>
#include <convjit/convjit.hpp>
#include <cstdlib>
#include <filesystem>
#include <thread>

namespace convjit {
namespace {

void in_threads(int64_t count, const std::function<void(int64_t)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int64_t i = 0; i < count; ++i) threads.emplace_back(work, i);
}

// All factors are 1, so each result counts its products.
void expect_counts(const Device& device, const Convolution& conv, float products) {
  const ThreadPool pool{.parallel_for = [](void*, int64_t count, ThreadPool::Task task, void* closure) {
    in_threads(count, [&](int64_t i) { task(closure, i); });
  }};
  const std::vector<float> x(conv.src().byte_size() / 4, 1), w(conv.weights().byte_size() / 4, 1);
  std::vector<float> y(conv.dst().byte_size() / 4);
  const std::shared_ptr<void> workspace = device.allocate(conv.workspace_bytes());
  conv.run({.src = x.data(), .weights = w.data(), .dst = y.data(), .workspace = workspace.get()}, pool);
  EXPECT_THAT(y, testing::Each(products));
}

TEST(Threads, CreateResizeRunAndLogTogether) {
  std::string cache = testing::TempDir() + "convjit-threads-XXXXXX";
  ASSERT_NE(mkdtemp(cache.data()), nullptr);
  std::atomic<int> plans = 0;
  const auto count_plans = [&](std::string_view line) {
    plans += line.starts_with("convjit: plan ") ? 1 : 0;
  };
  set_log_handler(count_plans);

  constexpr int kThreads = 6, kLengths = 4;
  in_threads(kThreads, [&](int64_t thread) {
    set_cache_directory(cache);
    // Pairs of threads want the same kernels.
    const int64_t taps = 1 + thread / 2;
    const Device device("cpu");
    const Convolution conv(device, {.src = {f32, {2, 8, 100}}, .weights = {f32, {16, 8, taps}}});
    for (int64_t length = 0; length < kLengths; ++length) {
      expect_counts(device, conv.resized({2, 8, 96 + 8 * (length + thread)}), static_cast<float>(8 * taps));
      set_log_handler(count_plans);
    }
  });

  set_log_handler(nullptr);
  set_cache_directory("");
  EXPECT_EQ(plans, kThreads * (1 + kLengths));
  EXPECT_GT(std::filesystem::remove_all(cache), 3);
}

}  // namespace
}  // namespace convjit

// One layer at many random sizes, spread evenly over their logarithms: the kernels and the host memory that
// this takes, and at every tenth size the time against a kernel planned and compiled for that size alone.
// With one {} those are 1,000 lengths from 50 to 50,000, and with more they are 500 images with sides from 32
// to 2,048.
//
//   lengths DEVICE 'OPTIONS AND A DESCRIPTOR WITH {} FOR EACH SIZE'
//
// With a target in place of the device, it counts that target's kernels and compares the cost model's times.
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <random>

#include "compile/disk_cache.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/stopwatch.h"
#include "text/batch.h"
#include "tune/trial_runner.h"

namespace convjit {
namespace {

constexpr size_t kTimedEvery = 10;

std::vector<Case> draw_cases(const std::string& pattern) {
  const size_t first = pattern.find("{}");
  if (first == std::string::npos) fail_input("the problem '{}' has no {{}} for a size", pattern);
  const bool images = pattern.rfind("{}") != first;
  const double least = images ? 32 : 50, most = images ? 2048 : 50'000;
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the same sizes in every run
  std::vector<Case> cases(images ? 500 : 1000);
  for (Case& one : cases) {
    std::string text = pattern;
    for (size_t place = first; place != std::string::npos; place = text.find("{}")) {
      const double size = least * std::pow(most / least, static_cast<double>(random()) / 0x1p32);
      text.replace(place, 2, std::to_string(static_cast<int64_t>(size)));
    }
    one = parse_case(text);
  }
  return cases;
}

void count_kernels(const OpenDevice& device, const std::vector<Case>& cases) {
  std::atomic<int> kernels = 0;
  redirect_log([&](std::string_view line) { kernels += line.starts_with("convjit: compiled") ? 1 : 0; });
  const KernelCache cache(device.backend);
  std::vector<double> times;
  times.reserve(cases.size());
  for (const Case& one : cases) {
    const Stopwatch watch;
    build(cache, one.problem, {});
    times.push_back(watch.milliseconds());
    if (times.size() % (cases.size() / 4) != 0) continue;
    std::printf("after %4zu sizes: %d kernels, %zu KiB of heap in use\n", times.size(), kernels.load(),
                mallinfo2().uordblks >> 10);
  }
  redirect_log(nullptr);
  std::ranges::sort(times);
  std::printf("creation at a new size takes %.3f ms at the median\n", times[times.size() / 2]);
}

// Each timed size has two: with the shared kernels, and with its own.
std::vector<Trial> measure(const OpenDevice& device, const std::vector<Case>& cases) {
  TrialObserver nobody;
  TrialRunner runner(device, nobody);
  std::vector<Trial> trials(2 * cases.size() / kTimedEvery);
  std::atomic<size_t> next = 0;
  runner.employ(usable_cores(), [&] {
    for (size_t i = next++; i < trials.size(); i = next++)
      trials[i] = runner.bench(0, cases[i / 2 * kTimedEvery], {.search = {.exact_sizes = i % 2 == 1}}, {});
  });
  for (const Trial& trial : trials) {
    if (!trial.right()) fail_internal("{}: {}", trial.tiling, trial.note);
  }
  return trials;
}

std::vector<Trial> predict(const Target& target, const std::vector<Case>& cases) {
  std::vector<Trial> trials(2 * cases.size() / kTimedEvery);
  for_each_parallel(trials.size(), [&](size_t i) {
    const Problem& problem = cases[i / 2 * kTimedEvery].problem;
    const Tiling tiling = choose(problem, target, {.exact_sizes = i % 2 == 1}).candidate.tiling;
    trials[i].tiling = to_string(tiling);
    trials[i].us = predict_us(problem, target, {.exact_sizes = true}, tiling);
  });
  return trials;
}

void compare_times(const std::vector<Trial>& trials, const std::vector<Case>& cases) {
  double logarithms = 0;
  double worst = 0;
  size_t worst_at = 0;
  for (size_t i = 0; i < trials.size(); i += 2) {
    const double ratio = trials[i].us / trials[i + 1].us;
    logarithms += std::log(ratio);
    worst_at = ratio > worst ? i : worst_at;
    worst = std::max(worst, ratio);
  }
  std::printf("shared kernels take %.3f times as long in the geometric mean, and %.2f at worst\n",
              std::exp(logarithms * 2 / static_cast<double>(trials.size())), worst);
  std::printf("the worst is %s\n", to_string(cases[worst_at / 2 * kTimedEvery].problem).c_str());
  for (const Trial& trial : std::span(trials).subspan(worst_at, 2))
    std::printf("  %.1f us: %s\n", trial.us, trial.tiling.c_str());
}

}  // namespace
}  // namespace convjit

int main(int argc, char** argv) {
  try {
    if (argc != 3) convjit::fail_input("usage: lengths DEVICE '--dt=f16 mb1ic256oc256_iw{{}}kw7pw3'");
    convjit::DiskCache::override_root("");
    const std::vector<std::string> targets = convjit::target_names();
    const bool simulated = std::ranges::count(targets, argv[1]) > 0;
    const convjit::OpenDevice device =
        convjit::open_device(simulated ? "sim" : argv[1], simulated ? argv[1] : "");
    const std::vector<convjit::Case> cases = convjit::draw_cases(argv[2]);
    convjit::count_kernels(device, cases);
    convjit::compare_times(
        simulated ? convjit::predict(device.backend->target(), cases) : convjit::measure(device, cases),
        cases);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lengths: %s\n", error.what());
    return 2;
  }
  return 0;
}

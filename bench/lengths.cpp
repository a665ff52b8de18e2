// One 1D layer at 1,000 random lengths from 50 to 50,000, spread evenly over their logarithms: the kernels
// and the host memory that this takes, and at every tenth length the time against a kernel planned and
// compiled for that length alone.
//
//   lengths DEVICE 'OPTIONS AND A DESCRIPTOR WITH {} FOR THE LENGTH'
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

constexpr size_t kLengths = 1000;
constexpr size_t kTimedEvery = 10;

std::vector<Case> draw_cases(const std::string& pattern) {
  const size_t place = pattern.find("{}");
  if (place == std::string::npos) fail_input("the problem '{}' has no {{}} for the length", pattern);
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the same lengths in every run
  std::vector<Case> cases;
  while (cases.size() < kLengths) {
    const auto length = static_cast<int64_t>(50 * std::pow(1000, static_cast<double>(random()) / 0x1p32));
    cases.push_back(parse_case(std::string(pattern).replace(place, 2, std::to_string(length))));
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
    if (times.size() % (kLengths / 4) != 0) continue;
    std::printf("after %4zu lengths: %d kernels, %zu KiB of heap in use\n", times.size(), kernels.load(),
                mallinfo2().uordblks >> 10);
  }
  redirect_log(nullptr);
  std::ranges::sort(times);
  std::printf("a new length takes %.3f ms at the median\n", times[times.size() / 2]);
}

void compare_times(const OpenDevice& device, const std::vector<Case>& cases) {
  TrialObserver nobody;
  TrialRunner runner(device, nobody);
  std::vector<Trial> trials(2 * kLengths / kTimedEvery);
  std::atomic<size_t> next = 0;
  runner.employ(usable_cores(), [&] {
    for (size_t i = next++; i < trials.size(); i = next++)
      trials[i] = runner.bench(0, cases[i / 2 * kTimedEvery], {.search = {.exact_sizes = i % 2 == 1}}, {});
  });
  double logarithms = 0;
  double worst = 0;
  size_t worst_at = 0;
  for (size_t i = 0; i < trials.size(); i++) {
    if (!trials[i].right()) fail_internal("{}: {}", trials[i].tiling, trials[i].note);
    if (i % 2 == 1) continue;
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
    const convjit::OpenDevice device = convjit::open_device(argv[1], "");
    const std::vector<convjit::Case> cases = convjit::draw_cases(argv[2]);
    convjit::count_kernels(device, cases);
    convjit::compare_times(device, cases);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lengths: %s\n", error.what());
    return 2;
  }
  return 0;
}

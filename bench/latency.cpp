// What the host waits for: planning, creation, a change of size, and a launch.
//
//   latency DEVICE [problem options] PROBLEMS
//
// Each creation gets a new cache, so only the disk cache can help it. The GPU driver's own cache is off.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>

#include "api/description.h"
#include "api/handles.h"
#include "compile/disk_cache.h"
#include "problem/arguments.h"
#include "support/stopwatch.h"
#include "text/batch.h"

namespace convjit {
namespace {

double milliseconds(const std::function<void()>& work) {
  const Stopwatch watch;
  work();
  return watch.milliseconds();
}

void report(const char* what, std::vector<double> times, const char* unit = "ms") {
  std::ranges::sort(times);
  std::printf("%-32s median %8.3f %s, nine in ten under %8.3f, at worst %8.3f\n", what,
              times[times.size() / 2], unit, times[times.size() * 9 / 10], times.back());
}

// Through the public interface. The bursts are short, so that the host never waits for room in the queue.
double launch_us(const Device& device, Type type, const char* tag, int64_t taps) {
  constexpr int kBurst = 100;
  const Description description{.src = {type, {1, 64, 8, 8}, tag},
                                .weights = {type, {64, 64, taps, taps}, tag}};
  const Convolution convolution(device, description);
  const std::shared_ptr<void> src = device.allocate(convolution.src().byte_size());
  const std::shared_ptr<void> weights = device.allocate(convolution.weights().byte_size());
  const std::shared_ptr<void> dst = device.allocate(convolution.dst().byte_size());
  const std::shared_ptr<void> workspace = device.allocate(convolution.workspace_bytes());
  const Arguments arguments{
      .src = src.get(), .weights = weights.get(), .dst = dst.get(), .workspace = workspace.get()};
  const KernelCache& cache = *detail::Access::state(device).cache;
  const auto kernels = static_cast<double>(build(cache, resolve(description), {}).executable.kernels());
  std::vector<double> times(41);
  for (double& us : times) {
    us = milliseconds([&] {
           for (int i = 0; i < kBurst; i++) convolution.run(arguments);
         }) *
         1e3 / kBurst / kernels;
    cache.backend().synchronize({});
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// Through the public interface, to sizes that are new but for their bucket.
std::vector<double> resize_us(const Device& device, const std::vector<int64_t>& sizes, const char* tag) {
  std::vector<int64_t> filter(sizes.size(), 3), next = sizes, most = sizes;
  filter[0] = filter[1] = sizes[1];
  most.back() += 2000;
  const Convolution convolution(device,
                                {.src = {f32, sizes, tag}, .weights = {f32, filter, "any"}, .padding = {1}});
  convolution.prepare({sizes, most});
  std::vector<double> times;
  for (; next != most; next.back()++) times.push_back(1e3 * milliseconds([&] { convolution.resized(next); }));
  return times;
}

void run(const std::string& name, const std::vector<Case>& cases, const std::string& cache) {
  OpenDevice device;
  std::printf("starting the device: %.0f ms\n", milliseconds([&] { device = open_device(name, ""); }));
  const auto create = [&](const Problem& problem, const KernelCache& cache) {
    std::optional<Built> built;
    return milliseconds([&] { built.emplace(build(cache, problem, {})); });
  };
  DiskCache::override_root("");
  std::printf("the first kernel, which loads the compiler: %.0f ms\n",
              create(parse_case("ic1oc1iw1kw1").problem, KernelCache(device.backend)));

  std::vector<double> planning, cold, warm, known;
  for (size_t i = 0; i < cases.size(); i++) {
    const Problem& problem = cases[i].problem;
    planning.push_back(milliseconds([&] { choose(problem, device.backend->target(), {}); }));
    DiskCache::override_root(format("{}/{}", cache, i));
    cold.push_back(create(problem, KernelCache(device.backend)));
    const KernelCache cache(device.backend);
    warm.push_back(create(problem, cache));
    known.push_back(create(problem, cache));
  }
  std::printf("%zu problems on %s\n", cases.size(), device.backend->chip().c_str());
  report("planning", planning);
  report("creation, empty cache", cold);
  report("creation, warm disk cache", warm);
  report("creation, known size bucket", known);
  const Device handle(name);
  report("resized, 1D channels-last", resize_us(handle, {1, 64, 100}, "axb"), "us");
  report("resized, 2D channels-first", resize_us(handle, {1, 64, 100, 40}, "abx"), "us");
  // A CPU's launch is the computation itself.
  if (device.backend->target().is_cpu()) return;
  report("launch, per kernel",
         {launch_us(handle, bf16, "axb", 1), launch_us(handle, bf16, "axb", 3),
          launch_us(handle, bf16, "abx", 3)},
         "us");
}

}  // namespace
}  // namespace convjit

int main(int argc, char** argv) {
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  std::string cache = std::filesystem::temp_directory_path() / "convjit-latency-XXXXXX";
  int status = 0;
  try {
    if (argc < 3) convjit::fail_input("usage: latency DEVICE [problem options] PROBLEMS");
    if (mkdtemp(cache.data()) == nullptr) convjit::fail_input("cannot make the folder {}", cache);
    convjit::run(argv[1], convjit::read_cases(std::vector<std::string>(argv + 2, argv + argc)), cache);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "latency: %s\n", error.what());
    status = 2;
  }
  std::error_code ignored;
  std::filesystem::remove_all(cache, ignored);
  return status;
}

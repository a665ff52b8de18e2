#include "support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "support/arithmetic.h"
#include "support/cpu_quota.h"

namespace convjit {

int usable_cores() {
  static const std::optional<int> quota = read_cpu_quota();
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  return std::min(cores, quota.value_or(cores));
}

void parallel_pieces(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  grain = std::max<int64_t>(grain, 1);
  if (count <= grain) {
    if (count > 0) work(0, count);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto drain = [&] {
    try {
      for (int64_t begin = next.fetch_add(grain); begin < count && !failed.test();
           begin = next.fetch_add(grain)) {
        work(begin, std::min(count, begin + grain));
      }
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> others(std::min<int64_t>(usable_cores(), ceil_div(count, grain)) - 1);
    try {
      for (std::jthread& thread : others) thread = std::jthread(drain);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the work.
    }
    drain();
  }
  if (failure) std::rethrow_exception(failure);
}

void for_each_parallel(size_t count, const std::function<void(size_t)>& work) {
  parallel_pieces(static_cast<int64_t>(count), 1, [&](int64_t item, int64_t) { work(item); });
}

}  // namespace convjit

#include "launch.h"

#include <dlfcn.h>
#include <omp.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>

#include "libtorch.h"

namespace convjit {
namespace {

struct Pinned {
  std::mutex mutex;
  std::map<const Tensor*, Convolution> by_state;  // copies of a convolution share their `src`
};

Pinned& pinned() {
  static Pinned* const instance = new Pinned;  // no driver may be called at exit
  return *instance;
}

bool is_capturing(void* stream) {
  using Query = int(void* stream, int* status);
  // Whoever made the stream has loaded the driver.
  static const auto query =
      reinterpret_cast<Query*>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), "cuStreamIsCapturing"));
  int status = 0;
  return query != nullptr && query(stream, &status) == 0 && status != 0;
}

struct Tasks {
  int64_t count;
  ThreadPool::Task task;
  void* closure;
  std::atomic<int64_t> next = 0;
};

void parallel_for_on_torch(void*, int64_t count, ThreadPool::Task task, void* closure) {
  Tasks tasks{count, task, closure};
  const auto work = [](void* shared) {
    Tasks& all = *static_cast<Tasks*>(shared);
    for (int64_t i = all.next++; i < all.count; i = all.next++) all.task(all.closure, i);
  };
  pytorch::library().other_openmp(work, &tasks, pytorch::library().thread_count(), 0);
}

const pid_t kLoadingProcess = getpid();

}  // namespace

void launch(const Convolution& convolution, const Arguments& arguments, void* stream) {
  if (stream != nullptr && is_capturing(stream)) {
    const std::lock_guard lock(pinned().mutex);
    pinned().by_state.try_emplace(&convolution.src(), convolution);
  }
  convolution.run(arguments, stream);
}

size_t pinned_count() {
  const std::lock_guard lock(pinned().mutex);
  return pinned().by_state.size();
}

void launch_on_torch_threads(const Convolution& convolution, const Arguments& arguments) {
  const pytorch::Library& torch = pytorch::library();
  if (torch.other_openmp == nullptr) return convolution.run(arguments);
  // Two teams of spinning threads would fight for the cores, so PyTorch's does the work.
  if (getpid() == kLoadingProcess) return convolution.run(arguments, ThreadPool{parallel_for_on_torch});
  // A forked child lacks that team, and PyTorch's OpenMP would wait for it forever.
  omp_set_num_threads(torch.thread_count());
  convolution.run(arguments);
}

}  // namespace convjit

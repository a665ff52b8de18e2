#include "launch.h"

#include <dlfcn.h>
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
  // Two teams of spinning threads would fight for the cores. A forked child lacks PyTorch's team, though,
  // and OpenMP would wait for it forever.
  if (pytorch::library().other_openmp != nullptr && getpid() == kLoadingProcess) {
    convolution.run(arguments, ThreadPool{parallel_for_on_torch});
  } else {
    convolution.run(arguments);
  }
}

}  // namespace convjit

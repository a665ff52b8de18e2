#include "support/fork.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <sstream>

#include "support/error.h"

namespace convjit {
namespace {

constexpr std::chrono::seconds kLongestWait{10};

std::atomic<int> depth = 0;
std::atomic<bool> torn = false;
thread_local int own_guards = 0;

// glibc tells this from version 2.32 on. To assume threads costs a forked child one more, and is always safe.
bool may_have_had_threads() {
  static const auto* const single = static_cast<const char*>(::dlsym(RTLD_DEFAULT, "__libc_single_threaded"));
  return single == nullptr || *single == 0;
}

// A worker may load convjit only after its fork. Linux marks a process that has not called exec since one, in
// the seventh field after its name.
bool was_forked_unseen() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

const bool loaded_after_fork = may_have_had_threads() && was_forked_unseen();
// The thread that forked is the child's first.
thread_local bool lost_threads = loaded_after_fork && ::syscall(SYS_gettid) == ::getpid();

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int guards = 0;
  int waiting_forks = 0;
  bool had_threads = false;  // at the latest fork
};

Gate& gate();

void before_fork() {
  std::unique_lock lock(gate().mutex);
  ++gate().waiting_forks;
  if (own_guards == 0) gate().changed.wait_for(lock, kLongestWait, [] { return gate().guards == 0; });
  gate().had_threads = may_have_had_threads();
  lock.release();
}

void in_parent() {
  --gate().waiting_forks;
  gate().changed.notify_all();
  gate().mutex.unlock();
}

void in_child() {
  ++depth;
  lost_threads = lost_threads || gate().had_threads;
  if (gate().guards > 0) torn = true;
  gate().waiting_forks = 0;
  new (&gate().changed) std::condition_variable;  // the old one counts waiters that were not copied
  gate().mutex.unlock();
}

Gate& gate() {
  static Gate* const instance = [] {
    pthread_atfork(before_fork, in_parent, in_child);
    return new Gate;  // outlives every static object that may hold a kernel
  }();
  return *instance;
}

// A fork before the first guard counts too.
[[maybe_unused]] const Gate& from_the_start = gate();

}  // namespace

int fork_depth() { return depth.load(std::memory_order_relaxed); }

bool lost_threads_in_fork() { return lost_threads; }

ForkGuard::ForkGuard() {
  if (torn) {
    fail_device(
        "this process was forked while convjit was compiling or tuning, and can only run the convolutions "
        "that it inherited; fork before or after such work, or spawn the process");
  }
  std::unique_lock lock(gate().mutex);
  // Threads that create in turn would otherwise keep a fork waiting.
  if (own_guards++ == 0) gate().changed.wait(lock, [] { return gate().waiting_forks == 0; });
  ++gate().guards;
}

ForkGuard::~ForkGuard() {
  const std::lock_guard lock(gate().mutex);
  --own_guards;
  if (--gate().guards == 0) gate().changed.notify_all();
}

}  // namespace convjit

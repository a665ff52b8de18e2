#include "backend/cpu/threads.h"

#ifndef CONVJIT_NO_OPENMP
#include <omp.h>
#endif
#include <semaphore.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "support/cpu_quota.h"
#include "support/fork.h"

namespace convjit::cpu {

int ThreadDefaults::threads_for(int count) const {
  const bool by_default = !named_by_variable && (count == processors || count == first_count);
  return by_default && quota < processors ? std::min(count, quota) : count;
}

#ifdef CONVJIT_NO_OPENMP

int host_threads() { return 1; }

void run_on_team(TeamWork work, void* closure) { work(closure, 0, 1); }

#else

namespace {

#ifdef _OPENMP
constexpr bool kHasTeams = true;
#else
constexpr bool kHasTeams = false;  // the sanitizers' builds ignore the pragmas
#endif

ThreadDefaults find_defaults() {
  const char* variable = std::getenv("OMP_NUM_THREADS");
  return {.processors = omp_get_num_procs(),
          .first_count = omp_get_max_threads(),
          .quota = read_cpu_quota().value_or(INT_MAX),
          .named_by_variable = variable != nullptr && *variable != '\0'};
}

// Leads an OpenMP team for a thread whose own was lost in a fork. GNU OpenMP keeps a team for each thread
// that starts one, so a new thread gets a sound one.
class Deputy {
 public:
  Deputy() {
    sem_init(&posted_, 0, 0);
    sem_init(&finished_, 0, 0);
    std::thread([this] { serve(); }).detach();
  }

  bool is_in_this_process() const { return depth_ == fork_depth(); }

  // The caller is member 0, so that it works while the others wake.
  void run(TeamWork work, void* closure, int members) {
    work_ = work;
    closure_ = closure;
    members_ = members;
    sem_post(&posted_);
    work(closure, 0, members);
    await(finished_);
  }

 private:
  // The next kernel often follows within microseconds, and waking from sleep takes tens.
  static void await(sem_t& event) {
    constexpr int kTriesBeforeSleep = 1000;
    for (int tries = 0; (tries < kTriesBeforeSleep ? sem_trywait(&event) : sem_wait(&event)) != 0; ++tries)
      std::this_thread::yield();
  }

  [[noreturn]] void serve() {
    for (;;) {
      await(posted_);
#pragma omp parallel for num_threads(members_ - 1) schedule(static)
      for (int member = 1; member < members_; ++member) work_(closure_, member, members_);
      sem_post(&finished_);
    }
  }

  int depth_ = fork_depth();
  sem_t posted_{}, finished_{};
  TeamWork work_ = nullptr;
  void* closure_ = nullptr;
  int members_ = 0;
};

// Returns null if no thread can be started. A deputy is never freed, since its thread lasts as long as the
// process.
Deputy* find_deputy() {
  thread_local Deputy* deputy = nullptr;
  try {
    if (deputy == nullptr || !deputy->is_in_this_process()) deputy = new Deputy;
    return deputy;
  } catch (const std::system_error&) {
    return nullptr;
  }
}

}  // namespace

int host_threads() {
  static const ThreadDefaults defaults = find_defaults();
  return std::max(1, std::min(defaults.threads_for(omp_get_max_threads()), omp_get_thread_limit()));
}

void run_on_team(TeamWork work, void* closure) {
  const int members = host_threads();
  if (members == 1 || !kHasTeams) return work(closure, 0, 1);
  if (lost_threads_in_fork()) {
    Deputy* const deputy = omp_in_parallel() != 0 ? nullptr : find_deputy();
    return deputy != nullptr ? deputy->run(work, closure, members) : work(closure, 0, 1);
  }
  // A kernel with few blocks takes the whole team too, since OpenMP ends and starts threads when the size of
  // the team changes.
#pragma omp parallel num_threads(members)
  work(closure, omp_get_thread_num(), omp_get_num_threads());
}

#endif

}  // namespace convjit::cpu

// The threads that run kernels where the caller brings no pool. They are OpenMP's, so that the host and
// convjit share one set, and the host's omp_set_num_threads steers both. A build without OpenMP has only the
// calling thread.
#pragma once

#include <cstdint>

namespace convjit::cpu {

// OpenMP and frameworks count the machine's cores, whatever a container's quota is. So the quota caps a count
// that looks like their default, and not one that somebody chose.
struct ThreadDefaults {
  int processors = 1;
  int first_count = 1;  // OpenMP's when convjit first asked; a framework may have set it as it started
  int quota = 1;
  bool named_by_variable = false;  // OMP_NUM_THREADS

  int threads_for(int count) const;
};

// How many threads the calling thread's kernels get now. Only the first call reads files.
int host_threads();

// Calls work(closure, i, n) on each of n threads, the caller's among them, and waits for all. n is
// host_threads(), or fewer where OpenMP grants fewer, as inside a parallel region.
using TeamWork = void (*)(void* closure, int64_t member, int64_t members);
void run_on_team(TeamWork work, void* closure);

}  // namespace convjit::cpu

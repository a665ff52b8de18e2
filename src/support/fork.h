// What keeps the child of a fork usable, though it has only the forking thread.
#pragma once

namespace convjit {

// The number of forks between the process that loaded convjit and this one. State that other threads or a
// driver kept is stale once this has changed.
int fork_depth();

// Whether the calling thread came through a fork that left other threads behind. A library that keeps a pool
// for each thread, as GNU OpenMP does, would wait for them for ever. Threads started since then are sound.
bool lost_threads_in_fork();

// Surrounds work that takes locks, ours or a compiler's. A fork waits until no thread is inside one, so the
// child inherits no lock that is held and no compilation that is half done.
//
// So that it cannot deadlock, a fork waits for ten seconds at most, and not for its own thread. The child's
// state is then torn, and every later guard in it is a device error.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
};

}  // namespace convjit

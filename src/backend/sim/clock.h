// Happens-before, by vector clocks.
//
// An agent is whatever touches shared memory on its own time: a thread, a thread's asynchronous copies,
// the tile loads of one signal, a warp group's multiplies. Each access leaves a Mark with its agent's
// time. A Clock holds, for every agent, the latest time that its owner has synchronised with, so two
// accesses are ordered if the later one's clock has reached the earlier one's mark. This does not depend
// on how the schedule happened to fall, and data may therefore move as soon as a copy is issued.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace convjit::sim {

struct Mark {
  static constexpr int kAgents = 1 << 13;
  static constexpr int kEffects = 1 << 21;

  uint64_t time : 29 = 0;    // from 1; 0 is no access at all
  uint64_t generic : 1 = 0;  // through the generic proxy, unlike tile copies and group multiplies
  uint64_t agent : 13 = 0;
  uint64_t effect : 21 = 0;  // indexes Bytecode::effects
  bool operator==(const Mark&) const = default;
};

inline Mark make_mark(int agent, int time, int effect, bool generic) {
  return {.time = static_cast<uint32_t>(time),
          .generic = generic,
          .agent = static_cast<uint32_t>(agent),
          .effect = static_cast<uint32_t>(effect)};
}

class Clock {
 public:
  int known(int agent) const { return at(2 * static_cast<size_t>(agent)); }
  // The latest time that a proxy fence separates from the owner.
  int fenced(int agent) const { return at(2 * static_cast<size_t>(agent) + 1); }

  void learn(int agent, int time) {
    const size_t i = 2 * static_cast<size_t>(agent);
    grow(i + 2);
    times_[i] = std::max(times_[i], time);
  }

  void join(const Clock& other) {
    grow(other.times_.size());
    std::transform(other.times_.begin(), other.times_.end(), times_.begin(), times_.begin(),
                   [](int a, int b) { return std::max(a, b); });
  }

  // Keeps what both know.
  void meet(const Clock& other) {
    times_.resize(std::min(times_.size(), other.times_.size()));
    std::transform(times_.begin(), times_.end(), other.times_.begin(), times_.begin(),
                   [](int a, int b) { return std::min(a, b); });
  }

  // A proxy fence after everything that `before` knows.
  void fence(const Clock& before) {
    grow(before.times_.size());
    for (size_t i = 0; i < before.times_.size(); i += 2)
      times_[i + 1] = std::max(times_[i + 1], before.times_[i]);
  }

  void clear() { times_.clear(); }

 private:
  int at(size_t i) const { return i < times_.size() ? times_[i] : 0; }
  void grow(size_t size) { times_.resize(std::max(size, times_.size())); }

  std::vector<int> times_;  // known and fenced, by turns
};

// What precedes an access. The lanes of a warp share clocks, so a thread's own past is kept apart.
struct Past {
  const Clock* clock = nullptr;
  int thread = -1;  // the agent of the thread itself
  int copies = -1;  // the agent of its asynchronous copies
  int landed = 0;   // the time up to which it has waited for them

  bool includes(int agent, int time) const {
    return agent == thread || time <= clock->known(agent) || (agent == copies && time <= landed);
  }
  bool includes(Mark mark) const { return includes(mark.agent, mark.time); }
};

}  // namespace convjit::sim

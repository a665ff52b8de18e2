// Times an executable on random data.
//
// On a GPU the calls of one replay rotate through 3 to 512 sets of tensors, about 300 MB in all, so that
// none finds its inputs in L2. On a CPU they reuse one set, as a layer that follows its producer would.
// The time is the median over the replays. Inputs are slices of one pool per type, which nothing writes, so
// a new problem costs no filling.
#pragma once

#include <limits>
#include <map>
#include <memory>

#include "backend/backend.h"
#include "compile/executable.h"
#include "problem/problem.h"

namespace convjit {

// It serves one thread at a time.
class Timer {
 public:
  explicit Timer(const Backend& backend) : backend_(backend) {}

  // Microseconds per call. If a first replay takes longer than `give_up_us` a call, that is the result.
  double time(const Problem& problem, const Executable& executable,
              double give_up_us = std::numeric_limits<double>::infinity());

 private:
  struct Pool {
    std::shared_ptr<void> memory;
    int64_t bytes = 0;
  };
  using Addresses = std::vector<void*>;

  // `type` is that of the random values to fill it with.
  char* reserve(Pool& pool, int64_t bytes, Scalar type);
  std::vector<Addresses> lay_out(const Problem& problem, int64_t workspace_bytes);

  const Backend& backend_;
  std::map<Scalar, Pool> inputs_, results_;
  Pool workspace_;
};

// The time below which the target's arithmetic or memory rate forbids a direct convolution to go.
double floor_us(const Problem& problem, const Target& target);

}  // namespace convjit

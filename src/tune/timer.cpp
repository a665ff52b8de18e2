#include "tune/timer.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "problem/arguments.h"
#include "support/arithmetic.h"
#include "support/elements.h"
#include "support/stopwatch.h"

namespace convjit {
namespace {

constexpr int64_t kRotatedBytes = 300'000'000;
constexpr int64_t kLargestRotatedSet = 2'000'000'000;
constexpr int64_t kSliceAlignment = 512;
constexpr int64_t kRandomElements = 1 << 17;
constexpr int kReplays = 7;
// A call this long is timed alone: neither launch cost nor the cache's contents show in it.
constexpr double kLongCallUs = 4000;
constexpr double kCpuReplayUs = 1000;

// Real values matter: a chip that multiplies zeros draws less power and clocks higher.
std::vector<uint8_t> random_values(Scalar type) {
  std::mt19937 generator(1);
  std::normal_distribution<double> normal(0, is_float(type) ? 1 : 32);
  const bool has_sign = type != Scalar::U8 && type != Scalar::E8M0;
  std::vector<uint8_t> data(bytes(type, kRandomElements));
  for (int64_t i = 0; i < kRandomElements; ++i) {
    const double value = normal(generator);
    store_element(type, data.data(), i, has_sign ? value : std::abs(value));
  }
  return data;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace

char* Timer::reserve(Pool& pool, int64_t bytes, Scalar type) {
  if (!pool.memory || pool.bytes < bytes) {
    const std::vector<uint8_t> values = random_values(type);
    const int64_t size = std::max({bytes, std::min(2 * pool.bytes, kLargestRotatedSet), std::ssize(values)});
    pool = {};
    pool = {backend_.allocate(size), size};
    auto* start = static_cast<char*>(pool.memory.get());
    backend_.upload(start, values.data(), values.size());
    for (int64_t filled = std::ssize(values); filled < size; filled *= 2) {
      backend_.copy(start + filled, start, std::min(filled, size - filled));
    }
  }
  return static_cast<char*>(pool.memory.get());
}

std::vector<Timer::Addresses> Timer::lay_out(const Problem& problem, int64_t workspace_bytes) {
  const std::vector<Argument> arguments = list_arguments(problem);
  const auto pool_of = [&](const Argument& a) { return &(a.written ? results_ : inputs_)[a.format.type]; };
  const auto slice_of = [](const Argument& a) { return round_up(a.bytes(), kSliceAlignment); };
  std::map<Pool*, int64_t> per_set;
  int64_t set_bytes = 1;
  for (const Argument& argument : arguments) {
    per_set[pool_of(argument)] += slice_of(argument);
    set_bytes += argument.bytes();
  }
  const bool rotates = backend_.target().family != Family::Cpu && set_bytes <= kLargestRotatedSet;
  const int64_t count = rotates ? std::clamp<int64_t>(kRotatedBytes / set_bytes, 3, 512) : 1;

  std::map<Pool*, char*> next;
  for (const Argument& argument : arguments) {
    Pool* pool = pool_of(argument);
    next[pool] = reserve(*pool, count * per_set[pool], argument.format.type);
  }
  std::vector<Addresses> sets(count, Addresses(argument::kCount));
  for (Addresses& set : sets) {
    set[argument::kWorkspace] = reserve(workspace_, workspace_bytes, Scalar::F32);
    for (const Argument& argument : arguments) {
      char*& cursor = next[pool_of(argument)];
      set[argument.index] = cursor;
      cursor += slice_of(argument);
    }
  }
  return sets;
}

double Timer::time(const Problem& problem, const Executable& executable, double give_up_us) {
  const std::vector<Addresses> sets = lay_out(problem, executable.workspace_bytes());
  const auto replay = [&](size_t calls, int replays) {
    const auto work = [&](const Queue& queue) {
      for (size_t i = 0; i < calls; ++i) executable.run(sets[i % sets.size()], queue);
    };
    return median(backend_.time(work, replays)) / static_cast<double>(calls);
  };

  const Stopwatch watch;
  executable.run(sets.front(), {});
  backend_.synchronize({});
  size_t calls = sets.size();
  // The wall clock only raises a suspicion, since this thread may have been put aside.
  if (calls == 1 || watch.seconds() * 1e6 > kLongCallUs) {
    const double single_us = replay(1, 1);
    if (single_us > kLongCallUs) return single_us > give_up_us ? single_us : replay(1, 3);
    if (calls == 1) calls = static_cast<size_t>(std::ceil(kCpuReplayUs / std::max(single_us, 1.0)));
  }
  if (std::isfinite(give_up_us)) {
    if (const double first_us = replay(calls, 1); first_us > give_up_us) return first_us;
  }
  return replay(calls, kReplays);
}

double floor_us(const Problem& problem, const Target& target) {
  const int operand_bits =
      std::max(8, bits(problem.direction == Direction::Forward ? problem.src.type : problem.dst.type));
  const bool on_matrix_units =
      operand_bits < 32 || (operand_bits == 32 && problem.attributes.math != MathMode::Strict);
  const double fma_per_cycle =
      std::max(target.fma_per_cycle * (operand_bits == 64 ? 0.5 : 1),
               on_matrix_units ? target.matrix_fma_per_cycle * 16 / operand_bits : 0);
  const double compute_us =
      static_cast<double>(count_flops(problem)) / (2 * fma_per_cycle * target.units * target.cycles_per_us);
  // A CPU's tensors may never leave its caches.
  if (target.is_cpu()) return compute_us;
  return std::max(compute_us, static_cast<double>(count_bytes(problem)) / target.memory_bytes_per_us);
}

}  // namespace convjit

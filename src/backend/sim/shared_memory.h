// A block's shared memory, which remembers the last write to every byte and the reads since, and faults
// on an access that they do not happen before.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/sim/clock.h"

namespace convjit::sim {

class SharedMemory {
 public:
  // Agents below `threads` are threads.
  SharedMemory(int64_t bytes, int threads);

  // Unwritten bytes hold 0xff, which is a NaN of every type that a matrix instruction reads.
  void reset();
  const std::byte* read(int64_t address, int64_t bytes, Mark mark, const Past& past,
                        bool allow_unwritten = false);
  std::byte* write(int64_t address, int64_t bytes, Mark mark, const Past& past);
  // Whether `mark` is still the last write to all these bytes.
  bool holds(int64_t address, int64_t bytes, Mark mark) const;

 private:
  static constexpr int kChunk = 16;

  // Reads of the same bytes at the same time by up to 32 neighbouring agents.
  struct Readers {
    Mark first;
    uint32_t agents = 0;  // bit i stands for first.agent + i
    uint32_t bytes = 0;   // of the chunk, one bit each
  };

  // Most accesses cover whole chunks, which then need one mark instead of sixteen.
  struct Chunk {
    Mark written;
    bool mixed = false;  // the marks are in `byte_marks_`
    std::vector<Readers> readers;
  };

  template <class Visit>
  void for_each_chunk(int64_t address, int64_t bytes, Visit visit);
  void check_read(int64_t address, Mark written, Mark mark, const Past& past, bool allow_unwritten) const;
  void check_write(int64_t address, Mark written, const Past& past) const;
  void add_reader(Chunk& chunk, uint32_t bytes, Mark mark) const;
  void retire_readers(Chunk& chunk, int64_t address, uint32_t bytes, Mark mark, const Past& past) const;
  bool is_thread(Mark mark) const { return static_cast<int>(mark.agent) < threads_; }

  int threads_;
  std::vector<std::byte> data_;
  std::vector<Chunk> chunks_;
  std::vector<Mark> byte_marks_;  // grown on demand
};

}  // namespace convjit::sim

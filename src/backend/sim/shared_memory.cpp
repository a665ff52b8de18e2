#include "backend/sim/shared_memory.h"

#include <bit>

#include "backend/sim/fault.h"
#include "support/arithmetic.h"

namespace convjit::sim {
namespace {

[[noreturn]] void conflict(const char* kind, int64_t address, const char* what, Mark earlier) {
  throw Fault{format("{}: shared byte {} {}", kind, address, what), earlier};
}

uint32_t bit_range(int first, int count) { return ((1U << count) - 1) << first; }

}  // namespace

SharedMemory::SharedMemory(int64_t bytes, int threads)
    : threads_(threads), data_(bytes), chunks_(ceil_div(bytes, kChunk)) {}

void SharedMemory::reset() {
  std::ranges::fill(data_, std::byte{0xff});
  for (Chunk& chunk : chunks_) {
    chunk.written = {};
    chunk.mixed = false;
    chunk.readers.clear();
  }
}

template <class Visit>
void SharedMemory::for_each_chunk(int64_t address, int64_t bytes, Visit visit) {
  if (address < 0 || address > std::ssize(data_) - bytes) {
    fault("out of range: {} bytes at {} of {} bytes of shared memory", bytes, address, data_.size());
  }
  for (const int64_t end = address + bytes; address < end;) {
    const int first = static_cast<int>(address & (kChunk - 1));
    const int count = static_cast<int>(std::min<int64_t>(kChunk - first, end - address));
    visit(chunks_[address / kChunk], address, count, bit_range(first, count));
    address += count;
  }
}

const std::byte* SharedMemory::read(int64_t address, int64_t bytes, Mark mark, const Past& past,
                                    bool allow_unwritten) {
  for_each_chunk(address, bytes, [&](Chunk& chunk, int64_t at, int count, uint32_t covered) {
    if (!chunk.mixed) {
      check_read(at, chunk.written, mark, past, allow_unwritten);
    } else {
      for (int64_t i = at; i < at + count; ++i) check_read(i, byte_marks_[i], mark, past, allow_unwritten);
    }
    // A lone thread's reads precede all that follows them.
    if (threads_ > 1 || !is_thread(mark)) add_reader(chunk, covered, mark);
  });
  return data_.data() + address;
}

std::byte* SharedMemory::write(int64_t address, int64_t bytes, Mark mark, const Past& past) {
  for_each_chunk(address, bytes, [&](Chunk& chunk, int64_t at, int count, uint32_t covered) {
    if (!chunk.readers.empty()) retire_readers(chunk, at, covered, mark, past);
    if (!chunk.mixed) {
      check_write(at, chunk.written, past);
    } else {
      for (int64_t i = at; i < at + count; ++i) check_write(i, byte_marks_[i], past);
    }
    if (count == kChunk) {
      chunk.written = mark;
      chunk.mixed = false;
      return;
    }
    if (!chunk.mixed) {
      const int64_t start = at - at % kChunk;
      if (std::ssize(byte_marks_) <= start) byte_marks_.resize(start + kChunk);
      std::fill_n(&byte_marks_[start], kChunk, chunk.written);
      chunk.mixed = true;
    }
    std::fill_n(&byte_marks_[at], count, mark);
  });
  return data_.data() + address;
}

bool SharedMemory::holds(int64_t address, int64_t bytes, Mark mark) const {
  for (int64_t i = address; i < address + bytes; ++i) {
    const Chunk& chunk = chunks_[i / kChunk];
    if ((chunk.mixed ? byte_marks_[i] : chunk.written) != mark) return false;
  }
  return true;
}

inline void SharedMemory::check_read(int64_t address, Mark written, Mark mark, const Past& past,
                                     bool allow_unwritten) const {
  if (written.time == 0) {
    if (!allow_unwritten) fault("unwritten: shared byte {} is read before anything has written it", address);
  } else if (!past.includes(written)) {
    if (is_thread(written))
      conflict("race", address, "is read with no synchronisation after a write", written);
    conflict("in flight", address, "is read while a copy may still be writing it", written);
  } else if (written.generic && !mark.generic &&
             past.clock->fenced(written.agent) < static_cast<int>(written.time)) {
    conflict("missing proxy fence", address, "is read asynchronously with no fence after an ordinary write",
             written);
  }
}

inline void SharedMemory::check_write(int64_t address, Mark written, const Past& past) const {
  if (past.includes(written)) return;
  if (is_thread(written))
    conflict("race", address, "is written with no synchronisation after a write", written);
  conflict("in flight", address, "is written while a copy may still be writing it", written);
}

// An agent's newer read stands for its older ones, which keeps the list short.
void SharedMemory::add_reader(Chunk& chunk, uint32_t bytes, Mark mark) const {
  const int place = is_thread(mark) ? static_cast<int>(mark.agent) % 32 : 0;
  const uint32_t agent = 1U << place;
  mark.agent -= place;
  Readers* vacant = nullptr;
  for (Readers& readers : chunk.readers) {
    if (readers.first.agent != mark.agent || readers.bytes != bytes) continue;
    if (readers.first.time == mark.time) {
      readers = {mark, readers.agents | agent, bytes};
      return;
    }
    readers.agents &= ~agent;
    if (readers.agents == 0) vacant = &readers;
  }
  (vacant != nullptr ? *vacant : chunk.readers.emplace_back()) = {mark, agent, bytes};
}

void SharedMemory::retire_readers(Chunk& chunk, int64_t address, uint32_t bytes, Mark mark,
                                  const Past& past) const {
  for (Readers& readers : chunk.readers) {
    if ((readers.bytes & bytes) == 0) continue;
    for (uint32_t rest = readers.agents; rest != 0; rest &= rest - 1) {
      Mark read = readers.first;
      read.agent += std::countr_zero(rest);
      if (past.includes(read)) {
        // Seen on an H100: a tile copy overtook loads that a signal had ordered before it.
        if (is_thread(read) && !mark.generic &&
            past.clock->fenced(read.agent) < static_cast<int>(read.time)) {
          conflict("missing proxy fence", address,
                   "is written by a tile copy with no fence after an ordinary read", read);
        }
        continue;
      }
      if (is_thread(read)) conflict("race", address, "is written with no synchronisation after a read", read);
      conflict("still in use", address, "is written while an asynchronous operation may be reading it", read);
    }
    readers.bytes &= ~bytes;
  }
  std::erase_if(chunk.readers, [](const Readers& readers) { return readers.bytes == 0; });
}

}  // namespace convjit::sim

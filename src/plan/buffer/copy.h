// How a shared tile travels between its tensor and shared memory.
#pragma once

#include <variant>

#include "plan/buffer/shared_tile.h"
#include "plan/frame.h"
#include "target/tensor_map.h"

namespace convjit {

enum class Way : uint8_t { Load, Store };

// A copy by TMA, in one or more boxes.
struct TmaCopy {
  struct Box {
    int64_t offset = 0;  // bytes into the buffer
    std::vector<Expr> coordinates;
  };
  Storage storage;
  TensorMap map;
  std::vector<Box> boxes;
  int64_t bytes = 0;
  // Of a tensor in segments, this copies the first. Each later one takes over where the tile has `reached`
  // it.
  std::vector<TmaCopy> later_segments;
  Expr reached;
};

// A copy by threads, which deal out the values of `pieces` among themselves.
struct ThreadCopy {
  std::vector<Counter> pieces;  // the last changes fastest
  Access from;
  Access to;
  bool asynchronous = false;  // Each piece is one cp.async, and does not pass through registers.
  bool transposes_vectors = false;
  int batch = 1;  // how many pieces a thread has in flight

  int64_t count() const;
};

using Copy = std::variant<TmaCopy, ThreadCopy>;

// Slots in shared memory, each of which holds a shared tile. That one idea is a pipeline (several slots), a
// halo (refilled outside the loops over taps), and resident weights or a packed panel (refilled outside the
// loops over pixels).
struct Buffer : BufferDemand {
  std::string name;
  Expr slot;  // the variable for the address of the slot in use
  Copy copy;
  std::optional<ThreadCopy> transform;  // from the slot to itself, through the formula
  std::string shape;                    // for people
};

// Boxes of the tensor, with the hardware's bounds check in place of masks.
Result<TmaCopy> plan_box_copy(const SharedTile& staged, Way way, const Target& target);

// The same for a tensor in segments, where no tile lies in two of them.
Result<TmaCopy> plan_segment_copies(const SharedTile& staged, const Target& target);

// In a tile of fused pixels, TMA's im2col mode walks them, one tap at a time. `view` is the tile's, over the
// dimensions, and `origin` its corner.
Result<TmaCopy> plan_im2col_copy(const SharedTile& staged, const View& view, const Frame& frame,
                                 const std::vector<Expr>& origin);

// This is always possible. It moves vectors where they are provable, through a transposition in registers
// where the two sides are contiguous along different coordinates.
ThreadCopy plan_thread_copy(const SharedTile& staged, Way way, const Target& target);

// The pieces that one of many threads keeps in flight in so many registers.
int batch_of(const ThreadCopy& copy, int registers, const Target& target);

// Applies the tensor's formula to the tile in place, wherever that is in bounds.
ThreadCopy plan_transform(SharedTile staged, const Target& target);

// A buffer of `staged`, which is copied by `tma` if that exists and else by threads. `place` has its level
// and depth.
Buffer make_buffer(const Frame& frame, BufferDemand place, const SharedTile& staged, Result<TmaCopy> tma,
                   Way way);

}  // namespace convjit

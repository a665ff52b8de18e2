// Which tiles a block works on, and how blocks share the sum of one tile: split-K and Stream-K.
//
// Blocks that share a tile never wait for one another. Each writes its part to a slot of its own, and a
// second kernel adds a tile's slots in order and applies the epilogue, so results repeat bit for bit.
#pragma once

#include <functional>

#include "gemm/tensor.h"
#include "plan/frame.h"

namespace convjit {

// Where the tiles that are split lie among the slots. The functions take such a tile's number.
struct Slots {
  Expr present;  // the slot of the item at hand
  Expr tiles;
  Expr count;
  Expr most_pieces;
  Expr first_tile = 0;
  std::function<Expr(const Expr&)> first;
  std::function<Expr(const Expr&)> pieces;
};

// A work item is a tile, or some of its k steps. Walkers are persistent blocks, which take items in turn.
struct Schedule {
  Expr fixed = 1;    // the number of blocks that differ in the Blocks loops
  Expr walkers = 1;  // the number of blocks that share each value of those
  Expr walker;       // the variable that numbers these, or their clusters
  Expr rank = 0;     // the variable that numbers the blocks of a cluster
  Counter item;
  Expr stride = 1;  // `item` advances by this much
  Expr tile;        // an item's value of the Walk loops
  bool cuts_steps = false;
  Expr step;  // the variable that counts an item's steps, if they are cut
  Expr first_step;
  Expr end_step;
  Expr most_steps;                // that any item has
  Expr partial = boolean(false);  // The item's sums go to the workspace.
  Slots slots;
};

Result<Schedule> plan_schedule(const Frame& frame);

// How the sums of blocks that share a tile come together.
struct SplitK {
  std::optional<View> slot;    // where an item's partial sums go, over the dimensions counted from its corner
  std::optional<Gemm> start;   // the map that zeroes what is added to atomically
  std::optional<Gemm> finish;  // the map that adds up partial sums
};

SplitK plan_split_k(const Frame& frame, const Slots& slots, WorkspaceSlices& workspace);

}  // namespace convjit

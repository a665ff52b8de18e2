// A tiling: a formulation, and an ordered nest of loops over its dimensions. It is one line of text:
//
//   walk=n,h,w,oc/loop=ic/stage=a2/loop=kh,kw/stage=b5/threads=oc2/unroll=ic4/rows=oc64/columns=h32,w8/depth=ic16/stage=c
//
// A dimension's loops are the digits of its index, outermost first; a loop with no count takes what the
// others leave. So the tile above is 128 oc by 32 x 8 pixels, 64 ic at a time. Its halo of A is refilled
// once per ic step in a ring of 2, and B once per tap in a ring of 5. docs/tilings.md lists every item.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gemm/formulation.h"

namespace convjit {

// Blocks, Walk and Loop come in that order, before the rest.
enum class Binding : uint8_t {
  Blocks,   // one block per value
  Walk,     // shared among blocks that stay resident
  Loop,     // run in turn by each block
  Threads,  // over threads; over warps or groups of warps, if those multiply together
  Unroll,   // in registers
  Rows,     // inside one matrix instruction
  Columns,  // likewise, or the lanes of a vector
  Depth,    // likewise
};

constexpr bool is_sequential(Binding binding) { return binding <= Binding::Loop; }

struct Split {
  static constexpr int64_t kRest = 0;
  std::string dim;
  int64_t count = kRest;
  Binding binding = Binding::Loop;
  bool operator==(const Split&) const = default;
};

// An operand's buffer in shared memory, refilled inside the first `level` loops.
struct Stage {
  static constexpr int kDeepest = 0;
  int level = 0;
  int depth = kDeepest;  // 1 is filled by the threads that use it, more by a producer
  bool operator==(const Stage&) const = default;
};

enum class Reduction : uint8_t {
  Whole,   // a block sums all k of its tiles
  Pieces,  // split-K: every tile's k is cut into equal pieces
  Stream,  // Stream-K: all blocks share the steps of the tiles that do not fill a wave
  Atomic,  // like Pieces, but they are added to C in any order
};

// Whether a buffer holds overlapping windows once, which is a halo, or once for each tap.
enum class Overlaps : uint8_t { Shared, Apart };

struct Tiling {
  Formulation formulation;
  std::vector<Split> loops;
  std::array<std::optional<Stage>, 2> stage;  // by Operand
  std::array<std::optional<int>, 2> hold;     // by Operand: the level at which it is read into registers
  bool stage_result = false;                  // C leaves through shared memory
  int input_slots = 0;  // of the ring that brings the epilogue a residual; with none, threads read it
  // So many warps apply the operands' formulas in shared memory, after TMA has copied them. With none, the
  // threads that copy an operand do it on the way.
  int transformers = 0;
  // So many warps make the copies that TMA cannot, and one more starts those of the other rings. With none,
  // one warp group fills all rings in turn.
  int copiers = 0;
  // wgmma takes its left operand from registers, which threads gather from a buffer in the tensor's layout.
  bool gathers = false;
  Overlaps overlaps = Overlaps::Shared;
  Reduction reduction = Reduction::Whole;
  int pieces = 0;     // 0 is as many as fill the device
  int batches = 1;    // parts of k that are streamed one after another, so that all blocks read the same one
  int teams = 1;      // Ping-pong: teams take tiles in turn, so one stores while another multiplies.
  int occupancy = 1;  // blocks per multiprocessor
  // So many blocks take the turns of the innermost Walk loop, and share the copies of the operand that is the
  // same in all of those.
  int cluster = 1;

  const std::optional<Stage>& stage_of(Operand operand) const { return stage[static_cast<int>(operand)]; }
  std::optional<int> hold_of(Operand operand) const { return hold[static_cast<int>(operand)]; }
  bool operator==(const Tiling&) const = default;
};

std::string to_string(const Tiling& tiling);
// Text that is not a tiling is an input error.
Tiling parse_tiling(std::string_view text);
// The same for text that may be stale, such as a table's, which is rejected instead.
Result<Tiling> read_tiling(std::string_view text);

}  // namespace convjit

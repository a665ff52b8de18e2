// The instructions that the IR can call, each with its fixed fields and the order of its operands.
// "Shared" addresses are byte offsets into the block's shared memory, which starts on a 1024-byte
// boundary. Unless stated, arguments are Index and there is no result.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "support/scalar.h"

namespace convjit::instruction {

// (barrier number 0-15). Waits for `threads` threads, in whole warps, and orders their shared accesses.
struct Barrier {
  int threads = 0;
};
// (). The same among the lanes of one warp.
struct WarpBarrier {};
// (). A barrier of the whole block in two halves, which every warp executes in turn, with no Barrier between
// them. What any warp did before it arrived comes before what any does after it has waited.
struct SplitBarrier {
  bool wait = false;
};
// result = (value, lane): `value` of that lane; all lanes take part. Index, S32, F32 or F64; one lane wide.
struct ReadLane {};
// A signal is an mbarrier: a barrier of 8 bytes in shared memory. A phase ends when `count` arrivals and all
// announced bytes have come.
struct SignalInit {};          // (shared address, count)
struct SignalArrive {};        // (shared address)
struct SignalArriveExpect {};  // (shared address, bytes): announces the bytes, then arrives
struct SignalWait {};          // (shared address, parity): until the phase of that parity has ended
struct SignalAfterCopies {};   // (shared address): one counted arrival once this thread's AsyncCopy land

// The blocks of a cluster are ranked by their number modulo Kernel::cluster. A block must not end before it
// has synchronised with every ClusterArrive at its signals.
struct ClusterBarrier {};  // (): a Barrier of all their threads, which also publishes SignalInit
struct ClusterArrive {};   // (shared address, rank): a SignalArrive in the block of that rank

// (). Orders ordinary shared accesses that happen before it (this thread's, or those it has synchronised
// with) before later TMA copies and wgmma.
struct ProxyFence {};

// (shared address, global byte offset, Bool valid). cp.async of 4, 8 or 16 bytes; writes zeros and reads
// nothing unless valid.
struct AsyncCopy {
  int pointer = 0;
  int bytes = 16;
};
struct AsyncCopyWait {};  // (): until all of this thread's AsyncCopy have landed

// TMA; `map` indexes Kernel::tensor_maps, and coordinates are innermost first.
struct TileLoad {  // (shared address, signal's address, coordinates..., for im2col: tap offsets...)
  int map = 0;
  bool multicast =
      false;  // It lands at that address, and counts on that signal, in every block of the cluster.
};
struct TileStore {  // (shared address, coordinates...)
  int map = 0;
};
struct TileStoreCommit {};  // (): closes this thread's group of TileStore
struct TileStoreWait {      // (): until at most `pending` of its groups still read shared memory
  int pending = 0;
};
struct TensorMapPrefetch {  // ()
  int map = 0;
};

// How a matrix lies in shared memory: the fields of a wgmma descriptor other than its start.
struct MatrixInShared {
  bool k_major = true;
  int swizzle_bytes = 0;  // 0, 32, 64 or 128
  int leading_bytes = 16;
  int stride_bytes = 16;
  bool operator==(const MatrixInShared&) const = default;
};

// wgmma: 64 x `columns`, 32 bytes deep, by four warps. The result is the mutable accumulator, of
// columns/2 lanes of F32 or S32. (A's shared address / 16, B's shared address / 16, Bool accumulate).
// Without `a_layout`, A is a mutable variable of 16 bytes, in which each warp has 16 rows as for mma.sync. It
// needs a fence and a wait as the accumulator does.
// F32 operands are read as tf32, here and in the other matrix instructions: their low 13 bits are ignored.
struct Wgmma {
  Scalar a = Scalar::BF16;
  Scalar b = Scalar::BF16;
  int columns = 8;
  std::optional<MatrixInShared> a_layout = MatrixInShared{};
  MatrixInShared b_layout;
};
struct WgmmaFence {};   // ()
struct WgmmaCommit {};  // ()
struct WgmmaWait {      // (): until at most `pending` groups are in flight
  int pending = 0;
};

// mma.sync: 16 x 8, 32 bytes deep, by one warp. Adds to the result, a mutable accumulator of 4 lanes.
// (A's fragment of 16 bytes, B's fragment of 8 bytes), as vectors of `a` and `b`.
struct MmaSync {
  Scalar a = Scalar::BF16;
  Scalar b = Scalar::BF16;
};

// dp4a, VNNI, sdot and their kin. Adds to each lane of the result, a mutable accumulator, the products of the
// elements in that lane's four bytes of two vectors. (Vector of `a`, vector of `b`). Integers are exact, and
// their sums wrap. With BF16, a subnormal factor or sum may count as zero.
struct DotProduct {
  Scalar a = Scalar::U8;
  Scalar b = Scalar::S8;

  int depth() const { return 4 / bytes(a); }
  Scalar sum() const { return is_float(a) ? Scalar::F32 : Scalar::S32; }
};

// ldmatrix and stmatrix of 1, 2 or 4 matrices of 8 rows of 16 bytes. The vector has 4 bytes per matrix,
// of any type; lane 8*i + r gives the address of row r of matrix i.
struct LoadMatrices {  // result = (shared address)
  int count = 4;
  bool transposed = false;
};
struct StoreMatrices {  // (shared address, vector)
  int count = 4;
  bool transposed = false;
};

// dpas: 1, 2, 4 or 8 `rows` x `columns`, 32 bytes deep, by one warp of `columns` lanes. Adds to the result, a
// mutable accumulator of `rows` lanes. (A's fragment of 32 * rows / columns bytes, B's fragment of 32 bytes).
struct Dpas {
  Scalar a = Scalar::BF16;
  Scalar b = Scalar::BF16;
  int columns = 8;
  // dpasw: warps 2i and 2i + 1 issue it together, and give only rows 0-3 and 4-7 of the A that they share.
  bool paired = false;
  int rows = 8;
};

// A warp moves consecutive words of 2 or 4 bytes, 1, 2, 4 or 8 for each lane: word i of lane l is number
// i * lanes + l. The offset and `valid` are the same in all lanes. The address is a multiple of 16, or of 4
// for a load from global memory. Unless valid, nothing is touched and a load gives zeros.
struct BlockLoad {   // result = (byte offset, Bool valid)
  int pointer = -1;  // or shared memory
  int word_bytes = 4;
};
struct BlockStore {  // (byte offset, Bool valid, vector)
  int pointer = -1;
  int word_bytes = 4;
};

// A 2D block message, by a warp of 16 lanes: `rows` rows of `blocks` blocks side by side. Its first operands
// are the same in all lanes: (byte offset of row 0, pitch in bytes, height, first row). Rows outside
// [0, height) read as zero and are not written. The offset and the pitch are multiples of 16, the pitch is at
// least `surface_bytes`, and pitch and height are from 1 to below 2^24.
struct Rectangle {
  // What a lane holds, block after block.
  enum class Form : uint8_t {
    Plain,       // a sixteenth of each row; with 8 columns, an eighth of every other row
    Packed,      // one column; rows follow one another, as the right side of a multiply wants them
    Transposed,  // one of 16 rows, of 8 elements of 4 bytes
  };
  int pointer = 0;
  Form form = Form::Plain;
  int element_bytes = 2;
  int columns = 16;  // of a block
  int rows = 8;
  int blocks = 1;
  int surface_bytes = 128;  // 64 if the address is a multiple of 64

  int row_bytes() const { return element_bytes * columns * blocks; }
};
struct RectangleLoad : Rectangle {};      // result = (...)
struct RectangleStore : Rectangle {};     // (..., vector)
struct RectanglePrefetch : Rectangle {};  // (...)

// (byte offset, Bool valid). Asks for the cache line of a word of global memory.
struct Prefetch {
  int pointer = 0;
};

// (). setmaxnreg, by all four warps of a group.
struct SetRegisters {
  int count = 0;
  bool increase = false;
};

// Dependent launch. A kernel that may start early waits before it touches global memory, and before it
// allows the next one to start, unless it is Kernel::independent.
struct WaitForPrevious {};  // ()
struct AllowNext {};        // ()

}  // namespace convjit::instruction

namespace convjit {

using Instruction = std::variant<
    instruction::Barrier, instruction::WarpBarrier, instruction::ReadLane, instruction::SignalInit,
    instruction::SignalArrive, instruction::SignalArriveExpect, instruction::SignalWait,
    instruction::SignalAfterCopies, instruction::ProxyFence, instruction::AsyncCopy,
    instruction::AsyncCopyWait, instruction::TileLoad, instruction::TileStore, instruction::TileStoreCommit,
    instruction::TileStoreWait, instruction::TensorMapPrefetch, instruction::Wgmma, instruction::WgmmaFence,
    instruction::WgmmaCommit, instruction::WgmmaWait, instruction::MmaSync, instruction::DotProduct,
    instruction::LoadMatrices, instruction::StoreMatrices, instruction::SetRegisters,
    instruction::WaitForPrevious, instruction::AllowNext, instruction::Dpas, instruction::BlockLoad,
    instruction::BlockStore, instruction::RectangleLoad, instruction::RectangleStore,
    instruction::RectanglePrefetch, instruction::SplitBarrier, instruction::Prefetch,
    instruction::ClusterBarrier, instruction::ClusterArrive>;

// Who must execute an instruction together.
enum class Scope : uint8_t { Lane, Warp, WarpPair, WarpGroup, Block };

// An instruction without effects may be dropped when its result is unused.
enum class Effects : uint8_t { Some, None };

struct InstructionRecord {
  std::string_view name;
  Scope scope = Scope::Lane;
  Effects effects = Effects::Some;
};

InstructionRecord record(const Instruction& instruction);

}  // namespace convjit

// Which copies between a tensor and shared memory are legal, and what rows their buffers have. The estimate
// asks with a view's traits, and the planner with what it has proved of the addresses.
#pragma once

#include "outline/outline.h"
#include "target/transfers.h"

namespace convjit {

// Results that leave through shared memory do so in chunks of about this many columns, which take turns in
// the slots.
constexpr int64_t kChunkColumns = 64;
constexpr int64_t kMostChunkColumns = 80;
constexpr int kStagingSlots = 2;

// Beside two warps that start TMA's copies, these fill one warp group or two.
constexpr int kTransformerWarps[] = {2, 6};
// The pieces that each of their threads has in flight. Shared memory answers soon, and they have few
// registers.
constexpr int kTransformBatch = 4;

// Beside the one warp that starts TMA's copies, these fill one warp group or two.
constexpr int kCopierWarps[] = {3, 7};

// An H100 could not keep all its multiprocessors busy with larger clusters.
constexpr int kClusterBlocks = 2;

// Whether the blocks of a cluster share the copies into the operand's buffer.
bool is_multicast(const Tiling& tiling, const Nest& nest, Operand operand);

// Whether the operand's formula is applied in its buffer, after the copy.
bool is_transformed(const Gemm& gemm, const Tiling& tiling, Operand operand);

struct TmaRequest {
  bool converts = false;  // Elements change their type on the way, or are decoded.
  int alignment = 1;  // the bytes that the pointer, the strides and the start of each row are multiples of
  size_t rank = 1;
};

// Why TMA cannot make the copy, or nothing if it can.
std::optional<std::string_view> tma_obstacle(const TmaRequest& request, const Target& target);

// Whether the copy into an operand's buffer rounds it to tf32.
bool copy_rounds(const Gemm& gemm, const Multiplier& multiplier, Operand operand, bool by_tma,
                 const Target& target);

// Whether pieces of that width can go to shared memory without passing through registers, as with cp.async.
constexpr bool suits_async_copy(int64_t piece_bytes, bool rounds) { return piece_bytes >= 4 && !rounds; }

// Whether threads that transpose the operand into its buffer may load whole vectors, and store whole rows of
// 16 bytes. A formula would need too many registers for that.
bool transposes_vectors(const View& view, const Multiplier& multiplier);

// How threads that transpose cover a run of neighbours: with aligned vectors of `width` elements, which start
// `before` the run and take `elements` in all.
struct Cover {
  int64_t width = 1;
  int64_t before = 0;
  int64_t elements = 0;
};

// The widest cover that wastes little, for a run that begins `start` past a multiple of `aligned` elements.
Cover cover_of(int64_t start, int64_t elements, int64_t aligned);

// The registers in which each of `threads` holds its share of `pieces` loads of that width.
int fetch_registers(int64_t pieces, int64_t piece_bytes, int threads, const Target& target);

// A dimension that a matrix instruction reads along, and the widest aligned piece of the tensor along it.
struct ReadDim {
  const Dim& dim;
  int piece_bytes = 0;  // 0 if its elements are no neighbours
};

// Whether the buffer of wgmma or mma.sync has k innermost, and not its rows or columns.
bool is_k_major(const Gemm& gemm, const Multiplier& multiplier, Operand operand, const ReadDim& outer,
                const ReadDim& depth);

// The length of the rows that a run of `bytes` is best cut into in shared memory: one row if it fits, else
// long ones that leave little unused.
int swizzled_row_bytes(int64_t bytes);

// Rows an odd number of chunks long keep the threads that read one each in different banks.
constexpr int bank_padding(int64_t row_bytes) {
  return (row_bytes + kChunkBytes - 1) / kChunkBytes % 2 == 0 ? kChunkBytes : 0;
}

// The tile of results that one set of threads stages at a time: all of an instruction's rows by about
// kChunkColumns, which may come from several instructions.
Point chunk_tile(const Nest& nest);

}  // namespace convjit

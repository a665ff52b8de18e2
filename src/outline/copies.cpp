#include "outline/copies.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"

namespace convjit {
namespace {

// The best part of a loop's `count` turns to add to a chunk that has `columns` so far.
int64_t chunk_part(int64_t columns, int64_t count) {
  int64_t part = 0;
  for (int64_t divisor = 1; divisor <= count; divisor++) {
    const int64_t reached = columns * divisor;
    if ((reached % MatrixInstruction::kColumnStep != 0 && divisor < count) || count % divisor != 0) continue;
    const bool improves = reached <= kMostChunkColumns && columns * part != kChunkColumns;
    const bool rescues = columns == 1 && part < kChunkColumns / 2 && reached <= 4 * kChunkColumns;
    if (part == 0 || improves || rescues) part = divisor;
  }
  return part;
}

}  // namespace

bool is_multicast(const Tiling& tiling, const Nest& nest, Operand operand) {
  const std::optional<Stage>& stage = tiling.stage_of(operand);
  return tiling.cluster > 1 && stage && stage->level > nest.blocks_level &&
         !spans(operand, nest.loops[nest.walk_level - 1].role);
}

bool is_transformed(const Gemm& gemm, const Tiling& tiling, Operand operand) {
  const View& view = gemm.view(operand);
  return tiling.transformers != 0 && tiling.stage_of(operand) && view.element.defined() &&
         !view.needs_decoding() && !view.only_joins();
}

std::optional<std::string_view> tma_obstacle(const TmaRequest& request, const Target& target) {
  if (!target.tma) return "the target has no TMA";
  if (request.converts) return "its elements need decoding";
  if (request.alignment < tma_limits::kAlignment) return "its rows do not all start on 16 bytes";
  if (request.rank > tma_limits::kMaxRank) return "it has more than five axes";
  return std::nullopt;
}

// Matrix instructions truncate f32 to tf32, which would shrink every result, so something must round first.
// The copy into a buffer does it once for all warps, and TMA does it for nothing. Where operands pass through
// registers it is done there instead, if that keeps cp.async, or keeps B exact for the bias gradient.
bool copy_rounds(const Gemm& gemm, const Multiplier& multiplier, Operand operand, bool by_tma,
                 const Target& target) {
  if (!multiplier.matrix || gemm.view(operand).storage.type != Scalar::F32) return false;
  return multiplier.reads_shared(operand) ||
         ((by_tma || !target.async_copies) && !(operand == Operand::B && gemm.b_sums));
}

bool transposes_vectors(const View& view, const Multiplier& multiplier) {
  return multiplier.matrix && !multiplier.matrix->is_systolic() && !view.is_computed() &&
         !view.needs_decoding();
}

Cover cover_of(int64_t start, int64_t elements, int64_t aligned) {
  // A thread holds as many vectors as fill a row's 16 bytes, and wider ones would not fit its registers.
  constexpr int64_t kWidest = 8;
  constexpr double kMostWaste = 1.3;
  for (int64_t width = std::min(aligned, kWidest); width > 1; width /= 2) {
    const int64_t before = floor_mod(start, width);
    const int64_t covered = round_up(before + elements, width);
    if (static_cast<double>(covered) <= kMostWaste * static_cast<double>(elements))
      return {width, before, covered};
  }
  return {.elements = elements};
}

int fetch_registers(int64_t pieces, int64_t piece_bytes, int threads, const Target& target) {
  return static_cast<int>(ceil_div(pieces, threads) * (1 + ceil_div(piece_bytes, target.register_bytes)));
}

// A buffer follows the tensor where that can be copied in wide pieces. Otherwise threads transpose it into
// rows of channels, whose masks and addresses are the same all along a row.
bool is_k_major(const Gemm& gemm, const Multiplier& multiplier, Operand operand, const ReadDim& outer,
                const ReadDim& depth) {
  if (!multiplier.reads_across_k(operand, bytes(gemm.view(operand).matrix_type()))) return true;
  if (!suits_async_copy(std::max(outer.piece_bytes, depth.piece_bytes), false))
    return depth.dim.kind == Kind::Channel || outer.dim.kind != Kind::Channel;
  const bool taps_shift =
      outer.dim.kind == Kind::Pixel && std::ranges::count(gemm.dims, Kind::Tap, &Dim::kind) > 0;
  return depth.piece_bytes >= outer.piece_bytes || taps_shift;
}

int swizzled_row_bytes(int64_t bytes) {
  constexpr int kHalfRow = kBankRowBytes / 2;
  if (bytes <= kBankRowBytes)
    return static_cast<int>(std::bit_ceil<uint64_t>(std::max<int64_t>(bytes, kChunkBytes)));
  if (bytes % kHalfRow == 0) return bytes % kBankRowBytes == 0 ? kBankRowBytes : kHalfRow;
  return round_up(bytes, kBankRowBytes) * 3 <= bytes * 4 ? kBankRowBytes : kHalfRow;
}

Point chunk_tile(const Nest& nest) {
  Point tile(nest.rank, 1);
  for (const NestLoop& loop : nest.loops) tile[loop.dim] *= loop.binding == Binding::Rows ? loop.count : 1;
  int64_t columns = 1;
  for (const Binding binding : {Binding::Columns, Binding::Unroll}) {
    for (auto loop = nest.loops.rbegin(); loop != nest.loops.rend(); ++loop) {
      if (loop->binding != binding || loop->count == 1 || loop->role == Role::K) continue;
      if (loop->step != tile[loop->dim] || columns >= kChunkColumns) return tile;
      const int64_t part = chunk_part(columns, loop->count);
      tile[loop->dim] *= part;
      columns *= part;
      if (part < loop->count) return tile;
    }
  }
  return tile;
}

}  // namespace convjit

#include "outline/estimate.h"

#include <algorithm>

#include "outline/copies.h"
#include "outline/planar_rows.h"
#include "support/arithmetic.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

// The dimensions along which a matrix instruction reads neighbours of the operand: a row or column, and k.
std::array<int, 2> runs_of(const Outlined& at, Operand operand) {
  const Binding outer = operand == at.outline.multiplier.left ? Binding::Rows : Binding::Columns;
  return {at.nest.innermost(outer)->dim, at.nest.innermost(Binding::Depth)->dim};
}

bool must_transpose(const Outlined& at, Operand operand, const Point& tile) {
  const ViewTraits& traits = at.shape.of(operand);
  const std::optional<MatrixInstruction>& matrix = at.outline.multiplier.matrix;
  if (!suits_matrices(at.shape.gemm.view(operand)) || !traits.unit || tile[*traits.unit] == 1) return true;
  if (!matrix) return false;
  // A matrix instruction takes pixels that taps shift, and most 8- and 32-bit operands, only with k
  // innermost.
  const Dim& unit = at.shape.gemm.dims[*traits.unit];
  if (!at.outline.multiplier.reads_across_k(operand, traits.element_bytes) && unit.role != Role::K)
    return true;
  return unit.kind == Kind::Pixel ? !traits.windows.empty()
                                  : unit.kind != Kind::Channel && unit.parts.empty();
}

int buffer_element_bytes(const Outlined& at, Operand operand) {
  const Gemm& gemm = at.shape.gemm;
  const View& view = gemm.view(operand);
  if (at.target.is_cpu())
    return bytes(buffer_type_on_cores(view, factor_type(gemm, at.outline.multiplier.dot, operand)));
  return bytes(suits_matrices(view) ? view.matrix_type() : gemm.accumulator());
}

// The vectors with which threads read a tile that they transpose.
void estimate_cover(const Outlined& at, Operand operand, CopyEstimate& copy) {
  const ViewTraits& traits = at.shape.of(operand);
  if (!traits.unit || !transposes_vectors(at.shape.gemm.view(operand), at.outline.multiplier)) return;
  const int64_t own = copy.tile[*traits.unit];
  int64_t aligned = traits.vector_bytes / traits.element_bytes;
  int64_t start = 0;
  int64_t elements = own;
  for (const ViewTraits::Window& window : traits.windows) {
    if (window.factors[*traits.unit] == 0) continue;
    aligned = traits.row_bytes / traits.element_bytes;
    start = window.start;
    for (int d = 0; d < at.nest.rank; d++) {
      if (d == traits.unit || window.factors[d] == 0) continue;
      elements += window.factors[d] * (copy.tile[d] - 1);
      if (copy.tile[d] < at.shape.extents[d] || at.tiling.overlaps == Overlaps::Apart ||
          at.shape.gemm.dims[*traits.unit].kind != Kind::Pixel)
        return;
    }
  }
  const Cover cover = cover_of(start, elements, power_of_two_in(own, aligned));
  if (cover.width == 1) return;
  copy.transposed_bytes = static_cast<int>(cover.width) * traits.element_bytes;
  copy.covered_bytes = copy.bytes / elements * cover.elements;
}

// A row of pixels grows to whole vectors at both ends, and then to the length that suits the banks.
void estimate_planar_rows(const Outlined& at, Operand operand, const PlanarRows& rows, CopyEstimate& copy) {
  const ViewTraits& traits = at.shape.of(operand);
  int64_t before = 0;
  int64_t elements = copy.tile[rows.along];
  for (const ViewTraits::Window& window : traits.windows) {
    if (window.factors[rows.along] == 0) continue;
    before = floor_mod(window.start, kChunkBytes / traits.element_bytes);
    elements = 1;
    for (int d = 0; d < at.nest.rank; d++) elements += window.factors[d] * (copy.tile[d] - 1);
  }
  copy.row_bytes = odd_multiple((before + elements) * traits.element_bytes, rows.odd_bytes);
  copy.bytes = ceil_div(copy.bytes, elements * traits.element_bytes) * copy.row_bytes;
}

CopyEstimate estimate_copy(const Outlined& at, Operand operand, int level) {
  const ViewTraits& traits = at.shape.of(operand);
  const std::vector<Dim>& dims = at.shape.gemm.dims;
  const bool matrix = at.outline.multiplier.matrix.has_value();
  CopyEstimate copy{.tile = at.nest.tile(level)};
  const std::array<int, 2> runs = matrix ? runs_of(at, operand) : std::array<int, 2>{};
  const std::optional<PlanarRows> planar = planar_rows(at.outline.multiplier, operand, at.nest, traits, dims);
  copy.bytes = footprint(traits, dims, operand, copy.tile, at.tiling.overlaps,
                         std::span(runs).first(matrix && !planar ? 2 : 0)) *
               buffer_element_bytes(at, operand);
  if (planar) estimate_planar_rows(at, operand, *planar, copy);
  if (!planar && must_transpose(at, operand, copy.tile)) {
    estimate_cover(at, operand, copy);
    return copy;
  }
  const Dim& unit = dims[*traits.unit];
  // A buffer that threads read is widened to whole vectors of the tensor's rows.
  const bool widened = matrix ? planar && !traits.windows.empty() : unit.kind == Kind::Pixel;
  copy.aligned_bytes = widened ? traits.row_bytes : traits.aligned_bytes;
  copy.vector_bytes = widened ? traits.row_bytes : traits.vector_bytes;
  const View& view = at.shape.gemm.view(operand);
  const bool computes =
      view.is_computed() && !view.only_joins() && !is_transformed(at.shape.gemm, at.tiling, operand);
  for (size_t d = 0; d < traits.segment_grains.size(); d++) {
    if (traits.segment_grains[d] % copy.tile[d] != 0) return copy;
  }
  if (copy.row_bytes > int64_t{tma_limits::kMaxBox} * traits.element_bytes) return copy;
  if (tma_obstacle({.converts = computes || traits.remapped || view.widened,
                    .alignment = copy.aligned_bytes,
                    .rank = static_cast<size_t>(traits.rank)},
                   at.target))
    return copy;
  const bool walks =
      !view.unfused.empty() && view.segments == 0 && unit.kind != Kind::Pixel && unit.parts.empty();
  if (traits.affine || (at.shape.formulation.windows && operand == Operand::A)) copy.kind = CopyKind::TmaBox;
  if (walks && !traits.affine) copy.kind = CopyKind::TmaIm2col;
  return copy;
}

// The bytes of a slot whose rows, `row` bytes each, are padded to `padded`.
int64_t padded_slot(int64_t bytes, int64_t row, int64_t padded, int swizzle_bytes) {
  return round_up(ceil_div(bytes, row) * padded, tma_limits::box_alignment(swizzle_bytes));
}

bool has_k_innermost(const Outlined& at, Operand operand) {
  const ViewTraits& traits = at.shape.of(operand);
  const auto run = [&](int dim) {
    return ReadDim{at.shape.gemm.dims[dim], dim == traits.unit ? traits.aligned_bytes : 0};
  };
  const auto [outer, depth] = runs_of(at, operand);
  return is_k_major(at.shape.gemm, at.outline.multiplier, operand, run(outer), run(depth));
}

// A descriptor steps over rows of k evenly. Where it takes the channels of several taps, the buffer must
// therefore hold no other channels between them.
bool has_uneven_rows(const Outlined& at, Operand operand, const Point& tile) {
  if (!at.outline.multiplier.reads_shared(operand) || !has_k_innermost(at, operand)) return false;
  const Binding side = operand == at.outline.multiplier.left ? Binding::Rows : Binding::Columns;
  const NestLoop& run = *at.nest.innermost(side);
  if (at.shape.gemm.dims[run.dim].kind != Kind::Channel || run.count <= MatrixInstruction::kColumnStep ||
      run.count == at.nest.count(side))
    return false;
  const Point& strides = at.shape.of(operand).strides;
  const std::optional<int> group = at.shape.find(Role::Batch, Kind::Group);
  return tile[run.dim] > run.count ||
         (group && tile[*group] > 1 && strides[*group] == strides[run.dim] * at.shape.extents[run.dim]);
}

int64_t estimate_slot(const Outlined& at, Operand operand, const CopyEstimate& copy) {
  const Multiplier& multiplier = at.outline.multiplier;
  if (!multiplier.matrix || copy.row_bytes != 0) return padded_slot(copy.bytes, 1, 1, 0);
  const auto [outer, depth] = runs_of(at, operand);
  const int element = buffer_element_bytes(at, operand);
  if (multiplier.matrix->is_systolic()) {
    const int64_t row = copy.tile[depth] * element;
    return padded_slot(copy.bytes, row, row + (operand == multiplier.left ? 0 : bank_padding(row)), 0);
  }
  const int64_t row = copy.tile[has_k_innermost(at, operand) ? depth : outer] * element;
  const int swizzled = swizzled_row_bytes(row);
  return padded_slot(copy.bytes, row, round_up(row, swizzled), swizzled);
}

BufferDemand estimate_buffer(const Outlined& at, Operand operand, const Stage& stage,
                             const CopyEstimate& copy) {
  BufferDemand buffer{stage.level, stage.depth, estimate_slot(at, operand, copy),
                      copy.kind != CopyKind::Threads};
  buffer.transformed = is_transformed(at.shape.gemm, at.tiling, operand);
  buffer.multicast = is_multicast(at.tiling, at.nest, operand);
  if (at.target.signals || at.target.is_cpu()) return buffer;
  const ViewTraits& traits = at.shape.of(operand);
  // Except for a dpas, a thread that transposes loads at most two neighbours at a time.
  const int transposed = at.outline.multiplier.matrix
                             ? traits.vector_bytes
                             : std::min(traits.vector_bytes, 2 * traits.element_bytes);
  const int piece = copy.vector_bytes != 0 ? copy.vector_bytes : transposed;
  buffer.fetch_registers =
      fetch_registers(ceil_div(copy.bytes, piece), piece, at.outline.team_threads, at.target);
  return buffer;
}

// Threads that sum the bias gradient take a vector of channels each, and those that are left over take slices
// of k. A warp adds up at least two of those, and the rest meet in shared memory.
int64_t estimate_bias_slices(const Outlined& at) {
  const Gemm& gemm = at.shape.gemm;
  const Point tile = at.nest.tile(at.nest.body_level);
  int64_t channels = 1;
  for (const int dim : concat(at.shape.dims(Role::Batch), at.shape.dims(Role::N))) channels *= tile[dim];
  const int64_t peers = ceil_div(channels * bytes(gemm.b->storage.type), at.target.vector_bytes);
  const int64_t slices = at.outline.team_threads / (peers < at.target.lanes ? 2 * peers : peers);
  return std::max<int64_t>(slices - 1, 0) * channels * bytes(gemm.accumulator());
}

Demand estimate_demand(const Outlined& at) {
  const Gemm& gemm = at.shape.gemm;
  const Multiplier& multiplier = at.outline.multiplier;
  Demand demand = at.outline.demand;
  demand.buffers.reserve(2 + at.shape.residuals.size());
  for (const Operand operand : {Operand::A, Operand::B}) {
    if (const std::optional<Stage>& stage = at.tiling.stage_of(operand))
      demand.buffers.push_back(estimate_buffer(at, operand, *stage, at.copies[static_cast<int>(operand)]));
    if (!at.tiling.hold_of(operand)) continue;
    const int64_t held = footprint(at.shape.of(operand), gemm.dims, operand, at.thread_tile,
                                   multiplier.matrix ? Overlaps::Apart : Overlaps::Shared);
    const Scalar type =
        multiplier.matrix ? gemm.view(operand).storage.type : factor_type(gemm, multiplier.dot, operand);
    demand.held_registers += registers_for(type, held / multiplier.threads, at.target);
  }
  const auto results = [&](const Point& tile, const ViewTraits& traits) {
    const int64_t row = (traits.unit ? tile[*traits.unit] : 1) * traits.element_bytes;
    return padded_slot(tile_elements(gemm.dims, Operand::C, tile) * traits.element_bytes, row,
                       row > traits.element_bytes ? round_up(row, kChunkBytes) : row, 0);
  };
  for (size_t i = 0; at.tiling.input_slots != 0 && i < at.shape.residuals.size(); i++) {
    demand.buffers.push_back({.level = at.nest.sum_level,
                              .asked_depth = at.tiling.input_slots,
                              .slot_bytes = results(at.nest.tile(at.nest.sum_level), at.shape.residuals[i]),
                              .by_tma = true,
                              .for_epilogue = true});
  }
  if (at.tiling.stage_result && multiplier.matrix && at.tiling.reduction != Reduction::Pieces) {
    demand.staging_bytes = results(chunk_tile(at.nest), at.shape.of(Operand::C));
    for (const ViewTraits& other : at.shape.others)
      demand.staging_bytes = std::max(demand.staging_bytes, results(chunk_tile(at.nest), other));
  }
  if (gemm.b_sums && !at.target.is_cpu()) demand.bias_sums.slices = estimate_bias_slices(at);
  if (has_narrow_sums(gemm, at.nest)) {
    // The totals of such a sum are used too often to spill.
    int64_t terms = 1;
    for (const NestLoop& loop : at.nest.loops) terms *= loop.role == Role::K ? loop.count : 1;
    if (terms > sum_limits(gemm, at.nest).value().longest) demand.sum_registers *= 2;
  }
  return demand;
}

}  // namespace

Result<Outlined> estimate_outline(const Shape& shape, const Tiling& tiling, const Nest& nest,
                                  const Target& target) {
  Result<Outline> outline = make_outline(shape.gemm, tiling, nest, target);
  if (!outline) return outline.rejection();
  Outlined at{shape, tiling, nest, target, std::move(*outline), nest.thread_tile()};
  for (const Operand operand : {Operand::A, Operand::B}) {
    const std::optional<Stage>& stage = tiling.stage_of(operand);
    if (!stage) continue;
    const CopyEstimate& copy = at.copies[static_cast<int>(operand)] =
        estimate_copy(at, operand, stage->level);
    if (has_uneven_rows(at, operand, copy.tile)) return reject("a buffer's rows are not evenly spaced");
  }
  at.stores_by_tma = suits_tma_boxes(shape.of(Operand::C), target) &&
                     std::ranges::count(shape.gemm.dims, Kind::Phase, &Dim::kind) == 0;
  at.outline.demand = estimate_demand(at);
  Result<Resources> resources = allocate(at.outline, tiling, nest, target);
  if (!resources) return resources.rejection();
  at.resources = std::move(*resources);
  return at;
}

int64_t epilogue_registers(const Outlined& at) {
  const Gemm& gemm = at.shape.gemm;
  const auto values = [&](const auto& counted) {
    return values_in_thread(at.nest, at.outline.multiplier, [&](int dim) { return counted(gemm.dims[dim]); });
  };
  int64_t total = 0;
  for (const Input& input : gemm.epilogue.inputs) {
    const int64_t own = values([&](const Dim& dim) { return input.view.uses(dim); });
    const bool is_reused = own < values([](const Dim&) { return true; });
    total += is_reused ? own : at.tiling.input_slots == 0 ? std::min<int64_t>(own, kRegistersInFlight) : 0;
  }
  if (const std::optional<ResultSums>& sums = gemm.epilogue.sums) {
    const int64_t kept = values([&](const Dim& dim) { return sums->keeps(dim); });
    for (const ResultSums::Entry& entry : sums->entries) total += kept * (entry.moments ? 3 : 1);
  }
  return total;
}

bool suits_tma_boxes(const ViewTraits& traits, const Target& target) {
  return traits.affine && !tma_obstacle({.alignment = traits.aligned_bytes}, target);
}

bool can_stage_residuals(const Shape& shape, const Target& target) {
  const auto suits = [&](const ViewTraits& traits) { return suits_tma_boxes(traits, target); };
  return !shape.residuals.empty() && std::ranges::all_of(shape.residuals, suits);
}

}  // namespace convjit

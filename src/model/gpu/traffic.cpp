// The reads, copies and stores of a tiling on a GPU.
#include <algorithm>
#include <cmath>

#include "model/gpu/counter.h"
#include "outline/copies.h"
#include "outline/planar_rows.h"
#include "support/arithmetic.h"
#include "target/transfers.h"

namespace convjit::gpu {
namespace {

// The smaller a tensor, the more often all blocks ask for the same line of it at once.
double contention(double tensor_bytes, double half_at_bytes) {
  return half_at_bytes / (tensor_bytes + half_at_bytes);
}

}  // namespace

double WorkCounter::run_bytes(Operand operand, const Point& tile) const {
  const ViewTraits& traits = shape_.of(operand);
  if (traits.unit && tile[*traits.unit] > traits.unit_run) {
    // After the phases of one pixel, a row goes on with the next pixel.
    const std::vector<int> pixels = shape_.dims(Kind::Pixel);
    int64_t run = traits.unit_run;
    if (operand == Operand::C && !pixels.empty() && traits.strides[pixels.back()] == run)
      run *= std::min(tile[pixels.back()], shape_.extents[pixels.back()]);
    return real(run * traits.element_bytes);
  }
  int64_t run = 1;
  for (bool grew = true; grew;) {
    grew = false;
    for (int d = 0; d < nest_.rank && !grew; d++) {
      grew = tile[d] > 1 && shape_.extents[d] > 1 && traits.strides[d] == run &&
             (run == 1 ? d == traits.unit : run * traits.element_bytes < kLine);
      if (grew) run *= std::min(tile[d], shape_.extents[d]);
    }
  }
  return real(run * traits.element_bytes);
}

void WorkCounter::read_from_memory(Operand operand) {
  const ViewTraits& traits = shape_.of(operand);
  const Point all = nest_.tile(0);
  const double whole = real(typical(shape_.gemm.view(operand).storage.span));
  work_.read_bytes +=
      std::min(whole, real(footprint(traits, dims_, operand, all, Overlaps::Apart)) * traits.element_bytes);
  // Phases that are walked one after another each read an activation that the cache cannot keep.
  if (whole <= real(target_.cache_bytes) / 2) return;
  double passes = 1;
  for (int i = nest_.blocks_level; i < nest_.walk_level && dims_[nest_.loops[i].dim].kind == Kind::Phase; i++)
    passes *= real(nest_.loops[i].count);
  if (operand == Operand::A) work_.phase_bytes += (passes - 1) * whole;
  // Each also takes one element of every sector of weights whose taps are neighbours.
  if (operand == Operand::B && traits.unit && dims_[*traits.unit].kind != Kind::Channel)
    work_.read_bytes += (std::min(passes, kSector / traits.element_bytes) - 1) * whole;
}

void WorkCounter::read(Operand operand) {
  const ViewTraits& traits = shape_.of(operand);
  const std::optional<Stage>& stage = tiling_.stage_of(operand);
  const std::optional<int> hold = tiling_.hold_of(operand);
  read_from_memory(operand);
  if (stage) fill(operand, *stage);
  if (outlined_.outline.multiplier.gathers(operand)) gather(operand);
  if (reads_shared_) return;

  const auto elements =
      real(footprint(traits, dims_, operand, thread_tile_, matrix_ ? Overlaps::Apart : Overlaps::Shared));
  if (matrix_) {
    // Words that are gathered across k meet in the banks two by two.
    const bool gathered = traits.element_bytes == 4 && traits.unit && dims_[*traits.unit].role != Role::K;
    work_.shared_bytes += work_.steps * real(members_) * elements * traits.element_bytes * (gathered ? 2 : 1);
    return;
  }
  if (hold) {
    sums_ += elements;
    work_.resident.round_trips += 1;
    return;
  }
  load_vectors(operand, elements);
}

void WorkCounter::gather(Operand operand) {
  constexpr double kWord = 4;
  const ViewTraits& traits = shape_.of(operand);
  const Point& step = thread_tile_;
  // Unrolled rows of pixels share their fragments between taps, and neighbouring taps their loads.
  double fragments =
      real(tile_elements(dims_, operand, step)) / matrix_->rows / matrix_->depth_bytes * traits.element_bytes;
  double loads = 4;  // for each
  const std::optional<PlanarRows> rows =
      planar_rows(outlined_.outline.multiplier, operand, nest_, traits, dims_);
  for (const int pixel : shape_.dims(Kind::Pixel)) {
    const std::optional<int> tap = shape_.tap_of(pixel);
    if (!tap) continue;
    const auto in_instruction = [&](const NestLoop& loop) {
      return loop.binding >= Binding::Rows && (loop.dim == pixel || loop.dim == tap);
    };
    if (rows && pixel == rows->along) {
      const bool odd = step[*tap] < shape_.extents[*tap] || traits.strides[*tap] > 1;
      loads = odd ? 4 * kWord / traits.element_bytes : loads;
    } else if (traits.strides[pixel] == traits.strides[*tap] &&
               std::ranges::none_of(nest_.loops, in_instruction)) {
      fragments *= real(step[pixel] + step[*tap] - 1) / real(step[pixel] * step[*tap]);
    }
  }
  // Words that are gathered across swizzled rows meet in the banks two by two.
  if (!rows && traits.element_bytes == 4) loads *= 2;
  const double times = work_.steps * real(warps_);
  work_.shared_bytes += times * fragments * loads * kLine;
  work_.gathering_steps = work_.steps;
  work_.gathered_loads = times * fragments * loads;
}

void WorkCounter::load_vectors(Operand operand, double elements) {
  const ViewTraits& traits = shape_.of(operand);
  const std::optional<Stage>& stage = tiling_.stage_of(operand);
  const double per_step = work_.steps * real(warps_) * elements;
  const double run = run_bytes(operand, thread_tile_);
  const double widest =
      stage ? 16
            : std::max(traits.vector_bytes,
                       traits.unit && dims_[*traits.unit].kind == Kind::Pixel ? traits.row_bytes / 2 : 0);
  const double width = stage && !traits.unit ? 4 : std::min(std::exp2(std::floor(std::log2(run))), widest);
  if (traits.element_bytes < 4) work_.conversions += per_step;
  if (traits.unit && dims_[*traits.unit].kind == Kind::Pixel)
    work_.row_instructions = work_.vector_instructions;
  if (!stage) loaded_ += elements * traits.element_bytes / std::min(width, 4.0);
  if (!stage && shape_.gemm.view(operand).needs_decoding()) work_.vector_instructions += 4 * per_step;
  (stage ? work_.shared_loads : work_.global_loads) += per_step * traits.element_bytes / width;
  if (stage) {
    work_.shared_bytes += per_step * traits.element_bytes * kWarp * std::max(1.0, 4 / width);
    return;
  }
  const Point block = nest_.tile(nest_.body_level);
  const double scattered = run_bytes(operand, block) < kSector ? kSector / run_bytes(operand, block) : 1;
  const double shared_by = real(members_) *
                           real(footprint(traits, dims_, operand, thread_tile_, Overlaps::Apart)) /
                           real(footprint(traits, dims_, operand, block, Overlaps::Apart));
  if (nest_.steps_level > nest_.sum_level) work_.looped_loads += per_step * traits.element_bytes / width;
  work_.global_sectors += per_step * traits.element_bytes * kWarp / kSector *
                          std::max(scattered, std::min(run, kSector) / width) / std::min(shared_by, kWarp);
  work_.copies.bytes +=
      work_.steps * real(footprint(traits, dims_, operand, block, Overlaps::Shared)) * traits.element_bytes;
}

std::vector<int> WorkCounter::runs(Operand operand) const {
  std::vector<int> dims;
  for (size_t i = 0; matrix_ && i < nest_.loops.size(); i++) {
    const NestLoop& loop = nest_.loops[i];
    const bool innermost = i + 1 == nest_.loops.size() || nest_.loops[i + 1].binding != loop.binding;
    if (loop.binding >= Binding::Rows && innermost && spans(operand, loop.role)) dims.push_back(loop.dim);
  }
  return dims;
}

bool WorkCounter::skips_pixels(const ViewTraits& traits, const Point& tile) const {
  return matrix_ && std::ranges::any_of(traits.windows, [&](const ViewTraits::Window& window) {
           for (int d = 0; d < nest_.rank; d++) {
             if (dims_[d].kind == Kind::Pixel && tile[d] > 1 && window.factors[d] > 1) return true;
           }
           return false;
         });
}

void WorkCounter::copy_by_tma(const Refill& refill, CopyKind kind) {
  const auto& [traits, tile, bytes, times, run, whole, once, along_pixels, copies] = refill;
  const int unit = traits.unit.value();
  const double row = real(tile[unit] * traits.element_bytes);
  const double length = std::max(run, row);
  const int swizzled = swizzled_row_bytes(static_cast<int64_t>(length));
  const double piece = !matrix_ ? length : std::min<double>(length, swizzled);
  const double rows = times * bytes / std::min(piece, kLine);
  copies.tile_rows += rows;
  if (kind == CopyKind::TmaIm2col) copies.walked_rows += rows;
  // Tiles that lie side by side along the rows start where the one before ends.
  const auto pitch =
      real(tile[unit] < shape_.extents[unit] ? power_of_two_in(static_cast<int64_t>(row), traits.pitch_bytes)
                                             : traits.pitch_bytes);
  if (pitch >= kSector && pitch < std::min(piece, kLine)) copies.skewed_rows += rows;
  if (pitch < kSector && (matrix_ || run <= row)) copies.odd_rows += rows;
  if (pitch < kSector && !once) copies.contended_odd_rows += rows * contention(whole, 256 * 1024);
  if (traits.affine && skips_pixels(traits, tile)) copies.strided_rows += rows;
  if (matrix_ && length < kLine) copies.short_rows += rows;
  copies.tile_boxes += times * std::ceil(length / piece);
}

void WorkCounter::copy_planar_rows(const Refill& refill) {
  refill.copies.tile_boxes += refill.times;
  refill.copies.tile_rows += refill.times * refill.bytes / refill.run;
  refill.copies.planar_chunks += refill.times * refill.bytes / kChunkBytes;
}

void WorkCounter::copy_by_threads(const Refill& refill, int width, bool rounds) {
  const auto& [traits, tile, bytes, times, run, whole, once, along_pixels, copies] = refill;
  const double addressing = traits.affine ? 1 : 1.5;  // indices with divisions cost more
  const double warps = once ? real(warps_ * tiling_.teams) : kWarpGroupThreads / kWarp;
  const double trips = times * std::ceil(bytes / traits.element_bytes / kWarp / warps / kRegistersInFlight);
  // Targets without cp.async are priced as if they had it. Pieces that are rounded have the same addresses
  // and masks.
  if (suits_async_copy(width, false)) {
    const double messages = times * bytes / width / kWarp;
    if (along_pixels && !traits.windows.empty()) copies.ragged_messages += messages;
    copies.async_messages += messages * addressing;
    if (rounds || traits.operations > 0) copies.round_trips += trips * std::min(traits.element_bytes, 4) / 4;
    return;
  }
  const double messages = bytes / traits.element_bytes / kWarp;
  (along_pixels && traits.affine ? copies.transposed_messages : copies.plain_messages) +=
      times * messages * addressing;
  if (!once && run <= traits.element_bytes && !along_pixels) copies.scattered_messages += times * messages;
  copies.round_trips += trips;
}

void WorkCounter::transpose_vectors(const Refill& refill, const CopyEstimate& copy) {
  constexpr double kWord = 4;
  const Resources& resources = outlined_.resources;
  const double threads =
      refill.once ? resources.threads.consumers() : std::max<double>(kWarp, resources.threads.per_producer);
  const double loads = real(kChunkBytes) / refill.traits.element_bytes;  // of a piece
  const double words = loads * std::ceil(copy.transposed_bytes / kWord);
  const double turns = std::ceil(real(copy.covered_bytes) / (loads * copy.transposed_bytes) / threads);
  const double rounds = std::ceil(turns / std::max(1.0, std::floor(resources.threads.in_flight / words)));
  const double pieces = refill.times * rounds * std::ceil(turns / rounds);
  CopyWork& copies = refill.copies;
  copies.bytes += refill.times * (real(copy.covered_bytes) - refill.bytes);
  copies.turned_words += pieces * words;
  copies.turned_loads += pieces * loads;
  copies.turned_runs +=
      refill.times * real(copy.covered_bytes) / std::min(refill.run + copy.transposed_bytes, 2 * kSector);
  copies.turned_trips += refill.times * rounds;
  if (std::ranges::any_of(resources.rings, [](const Ring& ring) {
        return !ring.by_threads && !ring.once && ring.producer == 0;
      }))
    copies.blocking_trips += refill.times * rounds;
}

void WorkCounter::fetch_lines(const Refill& refill) {
  const auto& [traits, tile, bytes, times, run, whole, once, along_pixels, copies] = refill;
  const bool part_of_row = run < real(shape_.extent(traits.unit) * traits.element_bytes);
  if (run < kLine && part_of_row) work_.fragmented_bytes += whole * (64 / std::max(run, 16.0));
  if (once) return;
  copies.contended_lines += times * bytes / std::min(run, kLine) * contention(whole, 16 * 1024);
  // Rows that are short, or off the cache's lines, cost requests and waste sectors.
  const bool straddles = real(traits.pitch_bytes) < std::min(run, kLine) && part_of_row;
  copies.lines += times * bytes / run * (std::ceil(run / kLine) + (straddles ? 0.7 : 0));
}

void WorkCounter::apply_formula(const Refill& refill, const Stage& stage, bool in_place) {
  const ViewTraits& traits = refill.traits;
  const double threads = in_place ? tiling_.transformers * kWarp : kWarpGroupThreads;
  const double turns = std::ceil(refill.bytes / kChunkBytes / threads);
  const double rounds = std::ceil(turns / (in_place ? kTransformBatch : kRegistersInFlight / 4));
  const double pieces = rounds * std::ceil(turns / rounds);
  const double times = refill.times / (refill.once ? work_.items : 1);
  FormulaWork& work = work_.formulas;
  work.operations += times * pieces * kChunkBytes / traits.element_bytes * traits.operations;
  work.pieces += times * pieces;
  work.divided_pieces += traits.affine ? 0 : times * pieces;
  work.rounds += times * rounds;
  work.fetching_rounds += !in_place ? times * rounds : traits.reads_by_pixel ? times : 0;
  work.refills += times;
  work.short_refills += in_place && stage.depth == 2 ? times : 0;
  work.crowding = std::ceil(threads / kWarpGroupThreads) * work_.blocks - 1;
  if (in_place) work_.shared_bytes += 2 * refill.times * refill.bytes;
}

void WorkCounter::fill(Operand operand, const Stage& stage) {
  const ViewTraits& traits = shape_.of(operand);
  const View& view = shape_.gemm.view(operand);
  const CopyEstimate& copy = outlined_.copies[static_cast<int>(operand)];
  const Point& tile = copy.tile;
  const double bytes = real(copy.bytes);
  const bool once = stage.level == nest_.blocks_level;
  const double times = once ? work_.starts : entries(stage.level);
  const Refill refill{.traits = traits,
                      .tile = tile,
                      .bytes = bytes,
                      .times = times,
                      .run = copy.row_bytes != 0 ? real(copy.row_bytes) : run_bytes(operand, tile),
                      .tensor_bytes = real(typical(view.storage.span)),
                      .once = once,
                      .along_pixels = traits.unit && dims_[*traits.unit].kind == Kind::Pixel,
                      .copies = once ? work_.resident : work_.copies};

  const bool whole_rows = copy.aligned_bytes >= kChunkBytes;
  refill.copies.bytes += times * bytes * (refill.run + (whole_rows ? 0 : kSector / 2) < kSector ? 2 : 1);
  if (copy.kind != CopyKind::Threads) {
    copy.row_bytes != 0 ? copy_planar_rows(refill) : copy_by_tma(refill, copy.kind);
  } else if (copy.transposed_bytes != 0) {
    transpose_vectors(refill, copy);
  } else {
    // What wgmma reads as tf32 passes through registers, to be rounded.
    copy_by_threads(refill, copy.vector_bytes,
                    outlined_.outline.multiplier.reads_shared(operand) && traits.element_bytes == 4);
  }
  fetch_lines(refill);
  const bool in_place = is_transformed(shape_.gemm, tiling_, operand);
  if (traits.operations > 0 && (in_place || copy.kind == CopyKind::Threads))
    apply_formula(refill, stage, in_place);

  if (!once) work_.refills += times;
  if (!once && stage.depth == 2) work_.short_refills += times;
  if (once || stage.depth != Stage::kDeepest) return;
  ring_bytes_ += bytes;
  ring_traffic_ += times * bytes;
}

Point WorkCounter::chunk() const {
  Point tile(nest_.rank, 1);
  for (const NestLoop& loop : nest_.loops) {
    if (loop.binding >= Binding::Rows ||
        (loop.binding == Binding::Unroll &&
         (loop.role == Role::Batch || nest_.count(Binding::Columns) < kChunkColumns)))
      tile[loop.dim] *= loop.count;
  }
  return tile;
}

void WorkCounter::store() {
  const ViewTraits& traits = shape_.of(Operand::C);
  const Point tile = nest_.tile(nest_.sum_level);
  const double bytes = work_.results * traits.element_bytes;
  double run = run_bytes(Operand::C, tiling_.stage_result ? chunk() : tile);
  if (tiling_.stage_result && nest_.loops.size() > 1 &&
      traits.unit == nest_.loops[nest_.loops.size() - 2].dim) {
    // Long rows of columns leave in equal parts, which need not be whole sectors.
    int64_t part = std::min<int64_t>(nest_.count(Binding::Columns), kMostChunkColumns);
    while (part > 8 && nest_.count(Binding::Columns) % part != 0) part -= 8;
    if (part * traits.element_bytes % 32 != 0 && part < shape_.extents[*traits.unit])
      run = std::min(run, 24.0);
  }
  const bool phases_apart =
      std::any_of(nest_.loops.begin(), nest_.loops.begin() + nest_.walk_level,
                  [&](const NestLoop& loop) { return dims_[loop.dim].kind == Kind::Phase; });
  if (phases_apart && run < kLine)
    work_.interleaved_bytes = real(typical(shape_.gemm.c.storage.span)) * (run < kSector ? 2 : 1);
  const bool to_result = tiling_.reduction != Reduction::Pieces;
  if (to_result && run < 64) {
    (run < 8 ? work_.split_words : run < kSector ? work_.split_sectors : work_.split_lines) = bytes / run;
  }
  if (tiling_.reduction == Reduction::Pieces || tiling_.reduction == Reduction::Atomic) {
    work_.store_messages = work_.results / kWarp / 2;
  } else if (tiling_.stage_result) {
    if (outlined_.stores_by_tma) work_.store_rows = bytes / std::min(run, kLine);
    work_.store_messages = outlined_.stores_by_tma ? 0 : bytes / traits.vector_bytes / kWarp;
  } else {
    const double own = matrix_ ? 2.0 * traits.element_bytes : run_bytes(Operand::C, thread_tile_);
    const double width = std::min<double>(own, traits.vector_bytes);
    work_.store_messages = bytes / width / kWarp;
    // A lane that stores its run in several messages is that far from the next lane in each.
    if (!matrix_) work_.store_sectors = work_.store_messages * std::min(own, kSector);
    const auto lanes_run_along = [&](int dim) { return traits.strides[dim] == 1; };
    if (matrix_ && std::ranges::none_of(runs(Operand::C), lanes_run_along))
      work_.scattered_stores = work_.results / kWarp;
  }
  double slices = 1;
  for (const NestLoop& loop : nest_.loops)
    slices *= loop.binding == Binding::Threads && loop.role == Role::K ? real(loop.count) : 1;
  if (slices > 1) work_.slice_values = sums_ * (real(warps_) + slices);
}

void WorkCounter::read_residuals() {
  for (const ViewTraits& traits : shape_.residuals) {
    const double bytes = work_.results * traits.element_bytes;
    work_.read_bytes += real(typical(shape_.gemm.c.storage.span)) * traits.element_bytes /
                        shape_.of(Operand::C).element_bytes;
    if (tiling_.input_slots != 0) {
      work_.staged_input_bytes += bytes;
      work_.input_waits += tiling_.input_slots == tiling_.teams ? 0.25 : 0;
      continue;
    }
    const bool paired = std::ranges::any_of(nest_.loops, [&](const NestLoop& loop) {
      return loop.binding == Binding::Columns && loop.dim == traits.unit;
    });
    work_.input_messages += work_.results / kWarp / (paired ? 2 : 1);
    work_.input_waits += std::ceil(sums_ / 32);
  }
}

}  // namespace convjit::gpu

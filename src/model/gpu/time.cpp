#include "model/gpu/time.h"

#include <algorithm>
#include <cmath>

#include "model/model.h"

namespace convjit {
namespace {

// The largest term, and a little more the closer the others come.
double soft_max(std::initializer_list<double> terms, double sharpness) {
  const double top = std::max(terms);
  if (top <= 0) return 0;
  double total = 0;
  for (const double term : terms) {
    if (term > top / 8) total += term == top ? 1 : std::pow(term / top, sharpness);
  }
  return total == 1 ? top : top * std::pow(total, 1 / sharpness);
}

double tma_cycles(const CopyWork& copies, const GpuCosts& c) {
  return copies.tile_rows * c[kTileRow] + copies.walked_rows * c[kWalkedRow] +
         copies.strided_rows * c[kStridedRow] + copies.short_rows * c[kShortRow] +
         copies.skewed_rows * c[kSkewedRow] + copies.odd_rows * c[kOddRow] +
         copies.contended_odd_rows * c[kContendedOddRow] + copies.tile_boxes * c[kTileBox] +
         copies.planar_chunks * c[kGatherChunk];
}

double thread_cycles(const CopyWork& copies, const GpuCosts& c) {
  return copies.async_messages * c[kAsyncMessage] + copies.ragged_messages * c[kRaggedMessage] +
         copies.plain_messages * c[kPlainMessage] + copies.transposed_messages * c[kTransposedMessage] +
         copies.scattered_messages * c[kScatteredMessage] + copies.round_trips * c[kRoundTrip] +
         copies.turned_words * c[kTurnedWord] + copies.turned_loads * c[kTurnedLoad] +
         copies.turned_runs * c[kTurnedRun] + copies.turned_trips * c[kTurnedTrip];
}

// Warp groups fill one another's waits for fragments.
double gathering_cycles(const GpuWork& w, const GpuCosts& c) {
  if (w.gathering_steps == 0) return 0;
  const double groups = w.warps / 4;
  return w.gathered_loads * (c[kGatherLoad] + c[kGatherLoneLoad] / groups / groups) +
         w.gathering_steps * c[kGatherStep] / groups + w.matrix_cycles * c[kGatherMatrixCycle];
}

// A chip whose every multiprocessor multiplies lowers its clock.
double multiply_cycles(const GpuWork& w, const GpuCosts& c) {
  if (w.matrix) {
    return w.matrix_cycles * (c[kMatrixCycle] + c[kBusyMatrixCycle] * w.filled) +
           w.lone_matrix_cycles * c[kLoneMatrixCycle] + gathering_cycles(w, c);
  }
  const double issue = w.vector_instructions * c[kVectorInstruction] +
                       w.row_instructions * c[kRowInstruction] + w.conversions * c[kConversion] +
                       w.shared_loads * c[kSharedLoad] + w.global_loads * c[kGlobalLoad] +
                       w.results * c[kVectorResult];
  // Few warps, and few registers to spare, leave latencies bare.
  const double stalls =
      c[w.global_loads > 0 ? kVectorLatency : kStagedLatency] / std::min(w.warps, c[kEnoughWarps]) +
      c[kCrowding] * w.registers * w.registers * w.registers + c[kLoadCrowding] * w.loaded_registers;
  return issue * (1 + stalls);
}

// An item's first refill arrives before its multiply can start.
double priming_cycles(const GpuWork& w, const GpuCosts& c) {
  return w.is_weight_gradient ? w.copies.bytes / std::max(1.0, w.refills) * c[kFirstByte] : 0;
}

// Shared memory and L1 are one array.
double near_memory_cycles(const GpuWork& w, const GpuCosts& c) {
  return w.shared_bytes * c[w.matrix ? kMatrixSharedByte : kSharedByte] + w.global_sectors * c[kGlobalSector];
}

// All multiprocessors share L2's bandwidth.
double cache_cycles(const GpuWork& w, const GpuCosts& c) {
  const double alone = w.copies.bytes * c[kCacheByte] + w.copies.contended_lines * c[kContendedLine] +
                       w.copies.async_messages * c[kCacheMessage];
  return alone * w.filled + w.copies.lines * c[kCacheLine];
}

// Copies, by TMA or by threads, write to the shared memory that the multiply is reading.
double tma_feeding_cycles(const GpuWork& w, const GpuCosts& c) {
  return tma_cycles(w.copies, c) + w.shared_bytes * w.filled * c[kSharedBesideEngine] +
         (w.is_weight_gradient ? w.steps * c[kUnsharedStep] : 0);
}

double thread_feeding_cycles(const GpuWork& w, const GpuCosts& c) {
  const double beside_matrix =
      w.shared_bytes * c[w.copies.turned_words > 0 ? kTurnedBesideShared : kSharedBesideThreads] +
      w.copies.plain_messages * c[kPlainBesideMatrix] +
      w.copies.transposed_messages * c[kTransposedBesideMatrix];
  return (thread_cycles(w.copies, c) + w.refills * c[kRefill]) / w.blocks + (w.matrix ? beside_matrix : 0);
}

// The latency that the bytes and warps in flight do not hide.
double waiting_cycles(const GpuWork& w, const GpuCosts& c) {
  return (w.bytes_in_flight > 0 ? w.copies.bytes / w.bytes_in_flight * c[kLatency] : 0) +
         w.short_refills * c[kShortRefill] / w.blocks +
         (w.global_loads * c[kLoadLatency] + w.looped_loads * c[kLoopedLatency]) / w.warps +
         (w.global_loads > 0 ? w.steps * c[kGlobalLatency] / std::max(1.0, w.together) : 0) +
         (w.is_weight_gradient ? w.matrix_cycles * c[kUnsharedWait] : 0);
}

double formula_cycles(const FormulaWork& f, const GpuCosts& c) {
  const double issue = f.operations * c[kFormulaOperation] + f.pieces * c[kFormulaPiece] +
                       f.divided_pieces * c[kFormulaDividedPiece];
  return issue * (1 + f.crowding * f.crowding * c[kFormulaCrowding]) + f.rounds * c[kFormulaRound] +
         f.fetching_rounds * c[kFormulaFetch] + f.refills * c[kFormulaRefill] +
         f.short_refills * c[kFormulaShortRefill];
}

// The cycles of one item's sum.
double main_cycles(const GpuWork& w, const GpuCosts& c) {
  const double chained = w.matrix ? w.steps * c[kStep] / w.blocks : 0;
  return soft_max({multiply_cycles(w, c) + priming_cycles(w, c), near_memory_cycles(w, c), cache_cycles(w, c),
                   tma_feeding_cycles(w, c), thread_feeding_cycles(w, c), waiting_cycles(w, c), chained,
                   formula_cycles(w.formulas, c) / w.blocks},
                  c[kOverlap]) +
         w.copies.blocking_trips * c[kTurnedBlocking] / w.blocks +
         w.copies.turned_runs * c[kTurnedBesideMatrix];
}

double residual_cycles(const GpuWork& w, const GpuCosts& c) {
  if (!w.matrix)
    return w.input_messages * c[kFormulaVectorInput] + w.staged_input_bytes * c[kFormulaVectorStaged];
  return w.input_messages * c[kFormulaInputMessage] + w.input_waits * c[kFormulaInputWait] +
         w.staged_input_bytes * c[kFormulaStagedByte];
}

double epilogue_cycles(const GpuWork& w, const GpuCosts& c) {
  return (w.matrix ? w.results * c[kResult] * 8 / std::min(8.0, w.warps / w.blocks) + c[kMatrixItem] : 0) +
         w.store_messages * c[w.matrix ? kStoreMessage : kVectorStore] + w.slice_values * c[kSliceValue] +
         residual_cycles(w, c) + w.crowded_results * c[kFormulaCrowdedResult] +
         w.summed_values * c[kFormulaSum] + w.result_operations * c[kFormulaResult];
}

double storing_cycles(const GpuWork& w, const GpuCosts& c) {
  const double first = w.scattered_stores * c[kScatteredStore] + w.store_sectors * c[kStoreSector] +
                       w.store_rows * c[kStoreRow] +
                       w.split_words * c[w.is_weight_gradient ? kUnsharedWord : kSplitWord] +
                       w.split_sectors * c[kSplitSector] + w.split_lines * c[kSplitLine];
  return first * (1 + w.further_results * c[kFormulaFurtherResult]);
}

double start_cycles(const GpuWork& w, const GpuCosts& c) {
  const double first_transposition = w.copies.turned_trips / std::max(1.0, w.refills) * c[kTurnedStart];
  return c[kLaunch] + first_transposition + w.warps * c[kWarpStart] +
         (w.copies.tile_rows > 0 ? c[kEngineStart] : 0) + w.unrolled * c[kCodeFetch] +
         c[kResidentShare] * tma_cycles(w.resident, c) + c[kResidentThreads] * thread_cycles(w.resident, c);
}

// Main memory, for the whole problem.
double memory_cycles(const GpuWork& w, double cycles_per_byte, const GpuCosts& c) {
  return (w.read_bytes * c[kReadByte] + w.reread_bytes * c[kRereadByte] + w.phase_bytes * c[kPhaseByte] +
          w.fragmented_bytes * c[kFragmentedByte] + w.written_bytes * c[kWrittenByte] +
          w.interleaved_bytes * c[kInterleavedByte]) *
         cycles_per_byte;
}

// The kernels before and after the main one: repacking and final sums.
double helper_cycles(const GpuWork& w, double cycles_per_byte, const GpuCosts& c) {
  return w.maps * c[kMapLaunch] +
         (w.map_bytes * c[kMapByte] + w.partial_bytes * c[kPartialByte]) * cycles_per_byte +
         w.streamed_bytes * c[kStreamedByte] * cycles_per_byte + w.map_messages * c[kMapMessage] +
         w.partial_pieces * c[kPartialPiece];
}

}  // namespace

double gpu_time_us(const GpuWork& w, const Target& target, const GpuCosts& c) {
  const double main = main_cycles(w, c);
  const double storing = storing_cycles(w, c);
  const double leaving = std::hypot(epilogue_cycles(w, c), storing * c[kExposedStore]);
  // Items in flight together hide one another's epilogues, but nothing hides the last item's stores.
  const bool overlaps = w.together > 1;
  const double item = std::max(
      {overlaps ? main + leaving * c[kUnhidden] : 0, (main + leaving) / std::max(1.0, w.together), storing});
  const double end = (overlaps ? leaving * c[kLastEpilogue] : 0) + w.results * w.filled * c[kLastResult];

  const double cycles_per_byte = target.cycles_per_us / target.memory_bytes_per_us;
  const double items = std::max(w.items * item, w.starts * c[kBlockStart]);
  const double middle = soft_max({items, memory_cycles(w, cycles_per_byte, c)}, c[kMemoryOverlap]);
  return (start_cycles(w, c) + end + middle + helper_cycles(w, cycles_per_byte, c)) / target.cycles_per_us;
}

Result<Estimate> estimate_for_gpu(const Outlined& outlined) {
  const Result<GpuWork> work = count_gpu_work(outlined);
  if (!work) return work.rejection();
  return Estimate{gpu_time_us(*work, outlined.target), work->workspace_bytes};
}

}  // namespace convjit

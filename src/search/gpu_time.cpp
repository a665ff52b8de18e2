#include "search/gpu_time.h"

#include <algorithm>
#include <cmath>

#include "search/model.h"

namespace convjit {
namespace {

// The largest term, and a little more the closer the others come.
double soft_max(std::initializer_list<double> terms, double sharpness) {
  const double top = std::max(terms);
  if (top <= 0) return 0;
  double total = 0;
  for (const double term : terms) total += term > top / 8 ? std::pow(term / top, sharpness) : 0;
  return top * std::pow(total, 1 / sharpness);
}

double engine_cycles(const CopyWork& copies, const GpuCosts& c) {
  return copies.tile_rows * c[kTileRow] + copies.tile_boxes * c[kTileBox];
}

double thread_cycles(const CopyWork& copies, const GpuCosts& c) {
  return copies.async_messages * c[kAsyncMessage] + copies.ragged_messages * c[kRaggedMessage] +
         copies.plain_messages * c[kPlainMessage] + copies.transposed_messages * c[kTransposedMessage] +
         copies.round_trips * c[kRoundTrip];
}

}  // namespace

double gpu_time_us(const GpuWork& w, const Target& target, const GpuCosts& c) {
  const double together = std::max(1.0, w.together);
  const double thread_messages =
      w.copies.async_messages + w.copies.plain_messages + w.copies.transposed_messages;
  const double issue = w.vector_instructions * c[kVectorInstruction] + w.shared_loads * c[kSharedLoad] +
                       w.global_loads * c[kGlobalLoad] + thread_messages * c[kProducerIssue] +
                       w.results * c[kVectorResult];
  const double multiply =
      w.matrix ? w.matrix_cycles * c[kMatrixCycle] + w.matrix_instructions * c[kMatrixInstruction] +
                     w.steps * (c[kStep] + (w.warps <= 4 ? c[kLoneGroupStep] : 0)) +
                     w.copies.bytes * c[kMatrixFillByte]
               : issue * (1 + c[kVectorLatency] / w.warps) * (1 + c[kCrowding] * w.registers);
  const double shared = w.shared_bytes * c[w.matrix ? kMatrixSharedByte : kSharedByte] +
                        w.copies.bytes * c[kSharedFillByte] + w.global_sectors * c[kGlobalSector];
  const double cache = w.copies.bytes * c[kCacheByte] + w.copies.lines * c[kCacheLine];
  const double waiting = (w.bytes_in_flight > 0 ? w.copies.bytes / w.bytes_in_flight * c[kLatency] : 0) +
                         (w.global_loads * c[kLoadLatency] + w.looped_loads * c[kLoopedLatency]) / w.warps +
                         (w.global_loads > 0 ? w.steps * c[kGlobalLatency] / together : 0);
  const double feeding = (thread_cycles(w.copies, c) + w.refills * c[kRefill]) / w.blocks;
  const double main =
      soft_max({multiply, shared, cache, engine_cycles(w.copies, c), feeding, waiting}, c[kOverlap]);
  const double epilogue =
      (w.matrix ? w.results * c[kResult] * 8 / std::min(8.0, w.warps / w.blocks) + c[kMatrixItem]
                : c[kVectorItem]) +
      w.store_messages * c[w.matrix ? kStoreMessage : kVectorStore] + w.slice_values * c[kSliceValue] +
      w.input_messages * c[kInputMessage] + w.input_waits * c[kInputWait] +
      w.staged_input_bytes * c[kStagedInputByte];
  const double storing = w.store_sectors * c[kStoreSector] + w.store_rows * c[kStoreRow] +
                         w.split_words * c[kSplitWord] + w.split_sectors * c[kSplitSector] +
                         w.split_lines * c[kSplitLine];
  // Items in flight together hide one another's epilogues.
  const double leaving = soft_max({epilogue, storing * c[kExposedStore]}, 2);
  const double item =
      together > 1
          ? soft_max({main + leaving * c[kUnhidden], (main + leaving) / together, storing}, c[kTeamOverlap])
          : soft_max({main + leaving, storing}, c[kTeamOverlap]);
  const double prologue =
      c[kResidentShare] * (w.resident.bytes * c[kCacheByte] + engine_cycles(w.resident, c)) +
      c[kResidentThreads] * thread_cycles(w.resident, c);

  const double cycles_per_byte = target.cycles_per_us / target.memory_bytes_per_us;
  const double memory = (w.read_bytes * c[kReadByte] + w.reread_bytes * c[kRereadByte] +
                         w.fragmented_bytes * c[kFragmentedByte] + w.written_bytes * c[kWrittenByte] +
                         w.interleaved_bytes * c[kInterleavedByte]) *
                        cycles_per_byte;
  const double helpers = w.maps * c[kMapLaunch] +
                         (w.map_bytes * c[kMapByte] + w.partial_bytes * c[kPartialByte]) * cycles_per_byte +
                         w.map_messages * c[kMapMessage] + w.partial_pieces * c[kPartialPiece];
  // Nothing hides the first item's loads, or the last one's stores.
  const double ends =
      (together > 1 ? leaving * c[kLastEpilogue] : 0) + std::min(item, c[kLongestRamp]) * c[kRamp];
  return (c[kLaunch] + prologue + ends + soft_max({w.items * item, memory}, c[kMemoryOverlap]) + helpers) /
         target.cycles_per_us;
}

Result<Estimate> estimate_for_gpu(const Shape& shape, const Tiling& tiling, const Nest& nest,
                                  const Target& target) {
  const Result<GpuWork> work = count_gpu_work(shape, tiling, nest, target);
  if (!work) return work.rejection();
  return Estimate{gpu_time_us(*work, target), work->workspace_bytes};
}

}  // namespace convjit

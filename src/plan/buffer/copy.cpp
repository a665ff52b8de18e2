#include "plan/buffer/copy.h"

#include "outline/copies.h"

namespace convjit {

Buffer make_buffer(const Frame& frame, BufferDemand place, const SharedTile& staged, Result<TmaCopy> tma,
                   Way way) {
  Buffer buffer{place, staged.global.storage.name, staged.shared.storage.start, {}, {}, to_string(staged)};
  buffer.slot_bytes = slot_bytes(staged);
  buffer.by_tma = static_cast<bool>(tma);
  if (tma) {
    if (buffer.transformed) buffer.transform = plan_transform(staged, frame.target);
    tma->map.rounds_to_tf32 = staged.rounds_to_tf32 && !buffer.transformed;
    buffer.copy = std::move(*tma);
    return buffer;
  }
  if (frame.target.tma) buffer.shape += " (no TMA: " + tma.rejection().reason + ")";
  const ThreadCopy& copy = buffer.copy.emplace<ThreadCopy>(plan_thread_copy(staged, way, frame.target));
  for (const Transfer& load : copy.from.transfers) {
    buffer.fetch_registers += fetch_registers(copy.count(), int64_t{load.lanes} * bytes(copy.to.storage.type),
                                              frame.outline.team_threads, frame.target);
  }
  return buffer;
}

}  // namespace convjit

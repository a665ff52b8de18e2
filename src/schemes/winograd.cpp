// Tilings for the steps of gemm/winograd.h.
#include <algorithm>

#include "problem/winograd.h"
#include "schemes/schemes.h"
#include "target/transfers.h"

namespace convjit {

void propose_winograd(const Proposals& proposals) {
  if (!proposals.target.is_cpu()) return;
  for (const int tile : kWinogradTiles) {
    Proposals transformed = proposals;
    transformed.plain =
        make_shape(proposals.problem, {.winograd = tile}, proposals.target, proposals.exact_sizes);
    if (transformed.plain) propose_vector_tiles(transformed);
  }
}

Tiling transform_tiling(const Shape& shape, const Target& target) {
  std::vector<int> channels = shape.dims(Kind::Channel);
  const auto unit = std::ranges::find(channels, shape.of(Operand::C).unit);
  if (unit != channels.end()) std::rotate(unit, unit + 1, channels.end());
  const int inner = channels.back();
  const bool core = target.is_cpu();
  Draft draft(shape);
  draft.add(core ? Binding::Columns : Binding::Threads, inner,
            std::min<int64_t>(shape.extents[inner],
                              core ? target.vector_bytes / bytes(Scalar::F32) : target.lanes));
  for (const int dim : shape.dims(Kind::Tap)) draft.add(Binding::Unroll, dim, shape.extents[dim]);
  if (core && channels.size() > 1) {
    // Filters are read along the other channel, a line's worth of them at a time.
    draft.add(Binding::Loop, inner,
              std::min<int64_t>(draft.left(inner), kCoreLineBytes / target.vector_bytes));
  }
  if (core) draft.rest(Binding::Loop, {channels.front()});
  return draft
      .rest(Binding::Blocks, concat(concat(shape.dims(Kind::Sample), shape.dims(Kind::Pixel)), channels))
      .finish();
}

}  // namespace convjit

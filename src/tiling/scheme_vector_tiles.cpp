#include <algorithm>

#include "support/arithmetic.h"
#include "tiling/schemes.h"

namespace convjit {

void propose_vector_tiles(const Proposals& proposals) {
  const Shape& shape = *proposals.plain;
  const Target& target = proposals.target;
  const int64_t lanes = target.vector_bytes / bytes(shape.gemm.accumulator());
  const int channel = shape.find(Role::N, Kind::Channel).value();
  const std::optional<int> group = shape.find(Role::Batch, Kind::Group);
  const int along = group && shape.extents[channel] == 1 ? *group : channel;
  const std::optional<int> pixel = shape.find(Role::M, Kind::Pixel);
  const int row = pixel ? *pixel : shape.find(Role::M, Kind::Channel).value();
  for (const int64_t vectors :
       even_tiles(ceil_div(shape.extents[along], lanes), 1, target.registers / 8, 2)) {
    for (const int64_t rows :
         even_tiles(shape.extents[row], 1, (target.registers - 2 - vectors) / vectors, 2)) {
      Draft draft(shape);
      draft.add(Binding::Columns, along, std::min(lanes, shape.extents[along]))
          .add(Binding::Unroll, along, vectors)
          .add(Binding::Unroll, row, rows);
      if (const std::optional<int> summed = shape.find(Role::K, Kind::Channel))
        draft.rest(Binding::Loop, {*summed});
      draft.rest(Binding::Loop, shape.dims(Role::K));
      const std::vector<int> outer = concat(shape.dims(Role::Batch), shape.dims(Role::N));
      proposals.add(proposals.plain,
                    Draft(draft).rest(Binding::Blocks, concat(outer, shape.dims(Role::M))).finish());
      if (pixel)
        proposals.add(proposals.plain, draft.rest(Binding::Walk, shape.dims(Role::M))
                                           .stage(Operand::B, 1)
                                           .rest(Binding::Blocks, outer)
                                           .finish());
    }
  }
}

}  // namespace convjit

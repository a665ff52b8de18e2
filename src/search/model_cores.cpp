#include "search/model.h"
#include "support/arithmetic.h"

namespace convjit {

Result<Estimate> estimate_for_cores(const Shape& shape, const Tiling& tiling, const Nest& nest,
                                    const Target& target) {
  const Point registers = nest.tile(nest.body_level);
  const Layout columns = nest.layout(Binding::Columns);
  const auto lanes = static_cast<double>(columns.size());
  double loads = 0;
  for (const Operand operand : {Operand::A, Operand::B}) {
    const auto elements =
        static_cast<double>(footprint(shape.of(operand), shape.gemm.dims, operand, registers, true));
    const bool vectors =
        !columns.modes.empty() &&
        (tiling.stage[static_cast<int>(operand)] ? spans(operand, shape.gemm.dims[columns.modes[0].dim].role)
                                                 : shape.of(operand).unit == columns.modes[0].dim);
    loads += vectors ? elements / lanes : elements;
  }
  const double cycles = std::max({static_cast<double>(nest.count(Binding::Unroll)) / 2, loads / 2, 4.0});
  const int64_t tiles = nest.turns(0, nest.walk_level);
  const double turns = static_cast<double>(ceil_div(tiles, target.units)) *
                       static_cast<double>(nest.turns(nest.walk_level, nest.body_level));
  return Estimate{turns * cycles / target.cycles_per_us +
                  tensor_bytes(shape.gemm) / target.memory_bytes_per_us};
}

}  // namespace convjit

// The cost of the formulas and the reductions that a kernel takes on. It is counted from their instructions,
// and has not been fitted.
#include <algorithm>
#include <cmath>

#include "model/model.h"
#include "outline/copies.h"

namespace convjit {
namespace {

constexpr double kMapLaunchUs = 2;
constexpr double kShuffle = 4;  // operations, for an exchange between lanes and its addition

class FusionModel : Priced {
 public:
  explicit FusionModel(const Outlined& at) : Priced(at.shape, at.tiling, at.nest, at.target), at_(at) {}

  Estimate run() && {
    for (const Operand operand : {Operand::A, Operand::B}) read(operand);
    for (const Stored& other : shape_.gemm.epilogue.others)
      memory_bytes_ += real(typical(other.view.storage.span));
    if (shape_.gemm.epilogue.sums) add_up(*shape_.gemm.epilogue.sums);
    // A GPU's maps wait for memory, whatever they compute.
    for (size_t i = 0; target_.is_cpu() && i < shape_.maps.size(); i++) {
      const Shape& map = shape_.maps[i];
      operations_ +=
          map.of(Operand::A).operations * real(tile_elements(map.gemm.dims, Operand::A, map.extents));
    }
    made_.us += operations_ / (target_.fma_per_cycle * target_.units * target_.cycles_per_us) +
                memory_bytes_ / target_.memory_bytes_per_us;
    return made_;
  }

 private:
  double turns(int level) const { return real(nest_.turns(0, level)); }

  void read(Operand operand) {
    const ViewTraits& traits = shape_.of(operand);
    const std::optional<Stage>& stage = tiling_.stage_of(operand);
    if (traits.operations == 0 || (stage && target_.signals)) return;
    if (stage) {
      const int64_t elements = footprint(traits, dims_, operand, nest_.tile(stage->level), tiling_.overlaps);
      operations_ += turns(stage->level) * real(elements) * traits.operations;
      return;
    }
    // Every thread computes all that it reads, and a core spends a whole vector on a value that it
    // broadcasts.
    const NestLoop* lanes = nest_.innermost(Binding::Columns);
    const bool broadcast = lanes == nullptr || !spans(operand, lanes->role);
    const double waste = target_.is_cpu() && broadcast ? target_.vector_bytes / 4.0 : 1;
    const bool slides = broadcast || dims_[lanes->dim].kind != Kind::Pixel;
    const int64_t elements =
        footprint(traits, dims_, operand, at_.thread_tile, slides ? Overlaps::Shared : Overlaps::Apart);
    operations_ += turns(tiling_.hold_of(operand).value_or(nest_.body_level)) *
                   real(nest_.count(Binding::Threads) * elements) * traits.operations * waste;
  }

  void add_up(const ResultSums& sums) {
    const auto is_summed = [&](const NestLoop& loop) {
      return loop.role != Role::K && !sums.keeps(dims_[loop.dim]);
    };
    const std::optional<MatrixInstruction>& matrix = at_.outline.multiplier.matrix;
    double in_thread = 1;  // values that become one
    double in_warp = 1;
    double results = 1;
    int64_t distance = at_.outline.multiplier.threads;
    for (auto loop = nest_.loops.rbegin(); loop != nest_.loops.rend(); ++loop) {
      if (loop->role != Role::K) results *= real(loop->count);
      if (is_summed(*loop) && loop->binding > Binding::Threads) in_thread *= real(loop->count);
      if (loop->binding != Binding::Threads) continue;
      if (is_summed(*loop)) in_warp *= slices_in_warp(distance, loop->count, target_);
      distance *= loop->count;
    }
    // Each warp has rows of its own.
    for (const Binding side : {Binding::Rows, Binding::Columns}) {
      if (!matrix || !is_summed(*nest_.innermost(side))) continue;
      const double lanes = real(side == Binding::Rows ? kLanesOfColumn : kLanesOfRow);
      in_warp *= lanes;
      in_thread = std::max(1.0, in_thread / lanes / (side == Binding::Rows ? matrix->warps : 1));
    }
    if (at_.outline.carries_sums) {
      const double teams = real(target_.units) * tiling_.occupancy * tiling_.teams;
      in_thread *= std::max(1.0, turns(nest_.sum_level) / teams);
    }
    const double element = bytes(sums.view.storage.type);
    const double partials = results / in_thread * sums.planes();
    operations_ += results * 2 * sums.planes() + partials * (std::log2(in_warp) * kShuffle + 2) * element / 4;
    made_.workspace_bytes = static_cast<int64_t>(partials / in_warp * element);
    memory_bytes_ += 2 * real(made_.workspace_bytes);
    made_.us += kMapLaunchUs;
  }

  const Outlined& at_;
  double operations_ = 0;  // of single lanes, over the whole problem
  double memory_bytes_ = 0;
  Estimate made_;
};

}  // namespace

Estimate estimate_fusion(const Outlined& outlined) { return FusionModel(outlined).run(); }

}  // namespace convjit

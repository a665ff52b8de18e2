#include "model/cpu/tile.h"

#include <algorithm>
#include <cmath>

#include "model/cpu/traffic.h"
#include "support/arithmetic.h"
#include "tiling/number_types.h"

namespace convjit::core {
namespace {

constexpr int64_t kAddressRegisters = 7;  // that are left for the rows of a tile

}  // namespace

CoreTile::CoreTile(const Priced& priced, const Costs& costs)
    : Priced(priced),
      costs_(costs),
      body_(nest_.tile(nest_.body_level)),
      lanes_(nest_.rank, 1),
      full_lanes_(target_.vector_bytes / bytes(shape_.gemm.accumulator())),
      dot_(dot_product(shape_.gemm, target_, nest_)) {
  for (auto loop = nest_.loops.rbegin(); loop != nest_.loops.rend(); ++loop) {
    if (loop->binding < Binding::Rows) continue;
    lanes_[loop->dim] *= loop->count;
    lane_dims_.push_back(loop->dim);
  }
  for (int d = 0; d < nest_.rank; d++) sums_ *= dims_[d].role == Role::K ? 1 : real(body_[d] / lanes_[d]);
}

Scalar CoreTile::buffer_type(Operand operand) const {
  return buffer_type_on_cores(shape_.gemm.view(operand), factor_type(shape_.gemm, dot_, operand));
}

double CoreTile::tail_share(Operand operand) const {
  if (lane_dims_.empty()) return 0;
  const int dim = lane_dims_.back();
  if (!spans(operand, dims_[dim].role) || shape_.extents[dim] % body_[dim] == 0) return 0;
  return 1 / real(ceil_div(shape_.extents[dim], body_[dim]));
}

int64_t CoreTile::lanes_of(Operand operand) const {
  int64_t lanes = 1;
  for (const int dim : lane_dims_) lanes *= spans(operand, dims_[dim].role) ? lanes_[dim] : 1;
  return lanes;
}

bool CoreTile::lanes_are_adjacent(Operand operand) const {
  int64_t next = 1;
  for (const int dim : lane_dims_) {
    if (!spans(operand, dims_[dim].role)) continue;
    if (shape_.extents[dim] > 1 && shape_.of(operand).strides[dim] != next) return false;
    next *= lanes_[dim];
  }
  return true;
}

bool CoreTile::lanes_are_strided(Operand operand) const {
  const std::vector<ViewTraits::Window>& windows = shape_.of(operand).windows;
  return !lane_dims_.empty() &&
         std::any_of(windows.begin(), windows.end(), [&](const ViewTraits::Window& window) {
           return window.factors[lane_dims_[0]] > 1 && dims_[lane_dims_[0]].kind == Kind::Pixel;
         });
}

double CoreTile::border_share(const ViewTraits::Window& window) const {
  const Overlap overlap = overlap_of(window);
  if (!overlap.pixel || is_unrolled(overlap)) return 0;
  const double tiles = real(ceil_div(shape_.extents[*overlap.pixel], body_[*overlap.pixel]));
  return std::min(
      1.0, (1 + real(overlap.excess) / real(body_[*overlap.pixel] * window.factors[*overlap.pixel])) / tiles);
}

CoreTile::Instructions CoreTile::reading(Operand operand) const {
  const ViewTraits& traits = shape_.of(operand);
  Point counts = body_;
  for (const int dim : lane_dims_) counts[dim] /= lanes_[dim];
  const bool slides =
      std::none_of(lane_dims_.begin(), lane_dims_.end(), [&](int d) { return dims_[d].kind == Kind::Pixel; });
  double groups =
      real(footprint(traits, dims_, operand, counts, slides ? Overlaps::Shared : Overlaps::Apart));
  if (!slides)
    groups = std::max(real(footprint(traits, dims_, operand, counts, Overlaps::Shared)), groups / 2);
  const double lanes = real(lanes_of(operand) / word());
  const Vectors vectors{std::move(counts), slides, groups, lanes};
  Instructions cost = gathering(operand, vectors);
  if (operand == Operand::A && dot_ && dot_->flips()) cost.shuffles += groups;
  const Scalar read = is_staged(operand) ? buffer_type(operand) : shape_.gemm.view(operand).storage.type;
  if (read != factor_type(shape_.gemm, dot_, operand)) {
    cost.shuffles +=
        groups * (lanes == 1 ? costs_[kWidenOneShuffles] : costs_[kWidenShuffles] * (is_float(read) ? 2 : 1));
  }
  if (is_staged(operand)) return cost;
  if (dot_ && operand == Operand::A) {
    // Words that are not whole are put together, and so are those whose elements lie apart.
    const int summed = lane_dims_[0];
    const double parts = shape_.extents[summed] > 1 && traits.strides[summed] != 1 ? real(word()) / 2
                         : shape_.extents[summed] % word() != 0
                             ? 1 / real(ceil_div(shape_.extents[summed], body_[summed]))
                             : 0;
    cost.shuffles += groups * parts * costs_[kPartWordShuffles];
  }
  if (operand == Operand::A)
    cost.loads += costs_[kAddressLoads] * std::max(0.0, fused_rows() - kAddressRegisters);
  add_masks(operand, vectors, cost);
  return cost;
}

CoreTile::Instructions CoreTile::gathering(Operand operand, const Vectors& vectors) const {
  const ViewTraits& traits = shape_.of(operand);
  const auto& [counts, slides, groups, lanes] = vectors;
  const bool repeats =
      lanes > 1 && lanes_of(operand) < nest_.count(Binding::Columns) * nest_.count(Binding::Depth);
  Instructions cost{.loads = groups};
  if (repeats && traits.unit && body_[*traits.unit] == shape_.extents[*traits.unit]) {
    cost = {.loads = groups / real(counts[*traits.unit]), .shuffles = groups};
  } else if (repeats || (is_staged(operand) ? lanes_are_strided(operand) : !lanes_are_adjacent(operand))) {
    // Runs of neighbours are loaded together, and transposed.
    const double run =
        is_staged(operand) || repeats ? 1 : std::min(lanes, real(contiguous_run(traits, body_).elements));
    cost = {.loads = groups * lanes / run,
            .shuffles = groups * (costs_[repeats ? kBlendShuffles : kGatherShuffles] * (lanes / run - 1) +
                                  costs_[kTransposeShuffles] * std::log2(run))};
    if (dot_ && !is_staged(operand) && traits.strides[lane_dims_[0]] > 1) cost.shuffles *= real(word());
  } else if (lanes > 1) {
    const double size = real(lanes_of(operand) * traits.element_bytes);
    const bool shifted = !slides && !traits.windows.empty();
    if (shifted || (!is_staged(operand) && traits.pitch_bytes < size))
      cost.loads *= 1 + costs_[kStraddleLoads] * std::min(1.0, size / kCacheLine);
  }
  return cost;
}

void CoreTile::add_masks(Operand operand, const Vectors& vectors, Instructions& cost) const {
  const ViewTraits& traits = shape_.of(operand);
  const auto& [counts, slides, groups, lanes] = vectors;
  if (operand == Operand::A || shape_.formulation.weights.empty() || shape_.is_weight_gradient())
    cost.masks = slides ? groups * tail_share(operand) * costs_[kLaneMaskInstructions] / 4 : 0;
  // Masks are free where the innermost loop changes none of them, and stays near its start.
  const bool hoisted = nest_.body_level > nest_.sum_level &&
                       nest_.loops[nest_.body_level - 1].dim == traits.unit &&
                       dims_[*traits.unit].kind == Kind::Channel;
  double border = traits.affine || operand == Operand::B || shape_.dims(Kind::Tap).empty() ? 0 : 1;
  for (const ViewTraits::Window& window : traits.windows) {
    const Overlap overlap = overlap_of(window);
    if (overlap.pixel && body_[*overlap.pixel] * body_[*overlap.tap] > 1) border += border_share(window);
  }
  for (int d = 0; d < nest_.rank; d++) {
    if (spans(operand, dims_[d].role) && dims_[d].kind == Kind::Pixel && shape_.extents[d] % body_[d] != 0)
      border += 1 / real(ceil_div(shape_.extents[d], body_[d]));
  }
  // Where a row may be masked, each has an address of its own.
  if (operand == Operand::A && traits.affine && lanes == 1 && hoisted) {
    const double rows = groups / real(counts[*traits.unit]);
    cost.masks +=
        std::min(border, 1.0) * costs_[kAddressInstructions] * std::max(0.0, rows - kAddressRegisters);
  }
  if (hoisted) return;
  const bool by_rows = slides && traits.unit && dims_[*traits.unit].kind != Kind::Pixel;
  cost.masks += groups / real(by_rows ? counts[*traits.unit] : 1) * std::min(border, 1.0) *
                costs_[slides || lanes == 1 ? kMaskInstructions : kLaneMaskInstructions];
}

double CoreTile::body_cycles() const {
  const Instructions a = reading(Operand::A);
  const Instructions b = reading(Operand::B);
  const double products =
      real(nest_.count(Binding::Unroll)) * existing_share() + (dot_ && dot_->flips() ? b.loads : 0);
  // Other integers take a multiplication and an addition.
  const bool fused = dot_ ? dot_->a != Scalar::S16
                          : is_float(shape_.gemm.accumulator()) || widened_dot_product(shape_.gemm, target_);
  const double additions = fused ? 0 : products;
  const double shuffles = a.shuffles + b.shuffles;
  const double multiplying = products * real(full_lanes_) / target_.fma_per_cycle *
                             real(bytes(shape_.gemm.accumulator())) / bytes(Scalar::F32);
  const double loading = (a.loads + b.loads) / costs_[kLoadsPerCycle];
  const double issuing =
      (products + additions + a.loads + b.loads + shuffles + a.masks + b.masks + 2) / costs_[kIssuedPerCycle];
  const double slots = dot_ ? dot_->slots : fused ? 1 : 1.5;
  const double bounds[] = {multiplying * slots + costs_[kShuffleCycles] * shuffles, loading, issuing,
                           (fused ? costs_[kMultiplyLatency] * slots : 1) * products / sums_};
  // Limits that are nearly reached cost something too.
  double norm = 0;
  for (const double bound : bounds) norm += std::pow(bound, costs_[kBodyOverlap]);
  return std::pow(norm, 1 / costs_[kBodyOverlap]) + costs_[kLoadCycles] * (a.loads + b.loads);
}

double CoreTile::fused_rows() const {
  for (int d = 0; d < nest_.rank; d++) {
    if (!dims_[d].parts.empty() && !shape_.of(Operand::A).affine) return real(body_[d]);
  }
  return 0;
}

double CoreTile::finish_cycles(int64_t waiting_turns) const {
  const double lanes = real(lanes_of(Operand::C));
  const double run = real(std::min(contiguous_run(shape_.of(Operand::C), body_).elements, full_lanes_));
  const double storing =
      lanes_are_adjacent(Operand::C)
          ? costs_[kStoreCycles] + costs_[kMaskedStoreCycles] * tail_share(Operand::C)
          : costs_[kTransposedStoreCycles] * (run > 1 ? 1 : 0) + costs_[kPieceStoreCycles] * lanes / run;
  const double folding = costs_[kFoldCycles] * std::log2(real(nest_.count(Binding::Depth) / word()));
  const double turns = real(waiting_turns);
  return costs_[kTileCycles] + costs_[kFusedTileCycles] * fused_rows() +
         sums_ * (storing + folding + costs_[kWaitingSumCycles] * (turns - 1)) / turns;
}

CoreTile::Overlap CoreTile::overlap_of(const ViewTraits::Window& window) const {
  Overlap overlap{.excess = 1 - window.extent};
  for (int d = 0; d < nest_.rank; d++) {
    if (window.factors[d] == 0) continue;
    overlap.excess += window.factors[d] * (shape_.extents[d] - 1);
    if (dims_[d].kind == Kind::Tap) overlap.tap = d;
    if (dims_[d].kind == Kind::Pixel || dims_[d].kind == Kind::Phase) overlap.pixel = d;
  }
  return overlap.pixel && overlap.tap && overlap.excess > 0 ? overlap : Overlap{};
}

bool CoreTile::is_unrolled(const Overlap& overlap) const {
  const auto whole = [&](int dim) {
    return lanes_[dim] == 1 && as_constant(dims_[dim].extent) && body_[dim] == shape_.extents[dim];
  };
  return overlap.pixel && whole(*overlap.pixel) && whole(*overlap.tap) && !is_staged(Operand::A);
}

double CoreTile::inside_share(const ViewTraits::Window& window, int64_t pixels) const {
  const Overlap overlap = overlap_of(window);
  const double all = real(shape_.extents[overlap.pixel.value()] * shape_.extents[overlap.tap.value()]);
  const double stride = real(window.factors[*overlap.pixel]);
  const double dilation = real(window.factors[*overlap.tap]);
  const double outside = std::max(0.0, real(overlap.excess) / 2 - stride * real(pixels - 1));
  return std::max(0.2, 1 - outside * (outside + dilation) / (dilation * stride) / all);
}

double CoreTile::existing_share() const {
  double share = 1;
  for (const ViewTraits::Window& window : shape_.of(Operand::A).windows)
    share *= is_unrolled(overlap_of(window)) ? inside_share(window, 1) : 1;
  for (const ViewTraits::Window& window : shape_.of(Operand::B).windows) {
    const Overlap overlap = overlap_of(window);
    if (overlap.pixel && body_[*overlap.pixel] > 1 && body_[*overlap.tap] > 1)
      share *= real(window.extent) / real(body_[*overlap.pixel] * body_[*overlap.tap]);
  }
  return share;
}

double CoreTile::kept_share() const {
  double kept = 1;
  for (const Operand operand : {Operand::A, Operand::B}) {
    for (const ViewTraits::Window& window : shape_.of(operand).windows) {
      const Overlap overlap = overlap_of(window);
      if (!overlap.pixel || body_[*overlap.tap] > 1) continue;
      kept *= dims_[*overlap.pixel].kind == Kind::Phase
                  ? real(window.extent) / real(shape_.extents[*overlap.pixel] * shape_.extents[*overlap.tap])
                  : inside_share(window, body_[*overlap.pixel]);
    }
  }
  return kept;
}

}  // namespace convjit::core

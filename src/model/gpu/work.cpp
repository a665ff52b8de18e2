#include "model/gpu/work.h"

#include <algorithm>
#include <cmath>

#include "model/gpu/counter.h"
#include "support/arithmetic.h"

namespace convjit {
namespace gpu {

WorkCounter::WorkCounter(const Outlined& outlined)
    : Priced(outlined.shape, outlined.tiling, outlined.nest, outlined.target),
      outlined_(outlined),
      matrix_(outlined.outline.multiplier.matrix),
      reads_shared_(outlined.outline.multiplier.reads_shared()),
      members_(nest_.count(Binding::Threads)),
      warps_(matrix_ ? members_ * matrix_->warps : ceil_div(members_, static_cast<int64_t>(kWarp))),
      thread_tile_(outlined.thread_tile),
      sums_(real(tile_elements(dims_, Operand::C, thread_tile_)) / outlined.outline.multiplier.threads) {}

Result<GpuWork> WorkCounter::count() && {
  work_.matrix = matrix_.has_value();
  work_.is_weight_gradient = shape_.is_weight_gradient();
  if (std::optional<Rejection> rejection = schedule()) return *rejection;
  multiply();
  for (const Operand operand : {Operand::A, Operand::B}) read(operand);
  store();
  read_residuals();
  if (std::optional<Rejection> rejection = resources()) return *rejection;
  // Blocks that stream are at different k, so what does not fit the cache is read again for each tile.
  if (work_.read_bytes / tiling_.batches > real(target_.cache_bytes) / 2) {
    work_.reread_bytes = std::max(0.0, streamed_tiles_ * work_.copies.bytes - work_.read_bytes);
  }
  if (const std::optional<ResultSums>& sums = shape_.gemm.epilogue.sums)
    work_.summed_values = sums_ * sums->planes();
  constexpr int kUsualPostOps = 6;
  work_.result_operations = real(tile_elements(dims_, Operand::C, thread_tile_)) /
                            outlined_.outline.multiplier.threads * std::max(1.0, real(warps_) / 4) *
                            std::max(0, shape_.result_operations - kUsualPostOps);
  for (const ViewTraits& other : shape_.others)
    work_.further_results += real(other.element_bytes) / shape_.of(Operand::C).element_bytes;
  work_.written_bytes = real(typical(shape_.gemm.c.storage.span));
  for (const Shape& map : shape_.maps) {
    work_.map_bytes += tensor_bytes(map.gemm);
    for (const Operand operand : {Operand::A, Operand::C}) {
      if (operand == Operand::A && !map.gemm.a) continue;
      work_.map_messages += real(typical(map.gemm.view(operand).storage.span)) /
                            map.of(operand).vector_bytes / kWarp / target_.units;
    }
  }
  // The copies of the two operands run side by side.
  const Formulation& form = shape_.formulation;
  const bool overlap = target_.dependent_launch && form.repack[0] && (form.repack[1] || form.expand);
  work_.maps += real(std::ssize(shape_.maps) - (overlap ? 1 : 0));
  return work_;
}

std::optional<Rejection> WorkCounter::schedule() {
  const int64_t fixed = nest_.turns(0, nest_.blocks_level);
  const int64_t tiles = nest_.turns(nest_.blocks_level, nest_.walk_level);
  const int64_t steps = nest_.turns(nest_.sum_level, nest_.steps_level);
  const int64_t places =
      std::max<int64_t>(1, int64_t{target_.units} * tiling_.occupancy / fixed / tiling_.cluster) *
      tiling_.cluster;
  int64_t pieces = 1;
  int64_t slots = 0;
  double per_walker = real(ceil_div(tiles, places));
  if (tiling_.reduction == Reduction::Stream) {
    const int64_t left = tiles % places;
    if (left == 0 || left * steps < 4 * places || left * 8 > places * 7 || tiles > 8 * places)
      return Rejection{"streaming has nothing to even out", "the use of k"};
    per_walker = real(tiles / places) + real(ceil_div(left * steps, places)) / real(steps);
    slots = (places + left) * tiling_.batches;
    streamed_tiles_ = real(left);
    work_.partial_pieces = real(slots) / real(left);
  } else if (tiling_.reduction != Reduction::Whole) {
    const int64_t length = piece_steps(tiling_, steps, tiles, places);
    pieces = ceil_div(steps, length);
    if (pieces == 1) return Rejection{"there is only one piece", "the use of k"};
    share_ = real(length) / real(steps);
    per_walker = real(ceil_div(tiles * pieces, places));
    slots = fixed * tiles * pieces;
    work_.partial_pieces = real(pieces);
  }
  const int64_t blocks =
      fixed * (tiling_.reduction == Reduction::Stream ? places : std::min(places, tiles * pieces));
  const auto per_unit = real(ceil_div(blocks, target_.units));
  work_.items = std::max(
      per_walker, std::min(per_unit * per_walker, std::ceil(real(fixed * tiles * pieces) / target_.units) +
                                                      (per_unit > 1 ? 0.5 : 1e9)));
  work_.filled = std::min(1.0, real(fixed * tiles * pieces) / target_.units / work_.items);
  work_.together = std::min(per_unit, real(tiling_.occupancy)) * std::min(per_walker, real(tiling_.teams));
  work_.blocks = std::min(per_unit, real(tiling_.occupancy));
  work_.starts = per_unit;
  work_.warps = real(warps_) * work_.blocks;
  work_.results = real(tile_elements(dims_, Operand::C, nest_.tile(nest_.walk_level)));
  work_.partial_bytes = real(slots) * work_.results * 4;
  if (tiling_.reduction == Reduction::Stream) work_.streamed_bytes = work_.partial_bytes;
  work_.maps = slots > 0 ? 1 : 0;
  work_.workspace_bytes =
      tiling_.reduction == Reduction::Atomic ? 0 : static_cast<int64_t>(work_.partial_bytes);
  skip_taps();
  return std::nullopt;
}

void WorkCounter::skip_padding() {
  if (shape_.of(Operand::A).windows.empty()) return;
  const Point tile = nest_.tile(nest_.sum_level);
  const Point step = nest_.tile(nest_.body_level);
  for (const ViewTraits::Window& window : shape_.of(Operand::A).windows) {
    int pixel = -1;
    int tap = -1;
    for (int d = 0; d < nest_.rank; d++) {
      if (window.factors[d] != 0) (dims_[d].role == Role::K ? tap : pixel) = d;
    }
    if (pixel < 0 || tap < 0 || dims_[tap].kind != Kind::Tap || step[tap] > 1) continue;
    const int64_t pitch = window.factors[pixel] * tile[pixel];
    const int64_t reach = pitch - window.factors[pixel];
    const int64_t tiles = ceil_div(shape_.extents[pixel], tile[pixel]);
    if (reach >= -window.start || shape_.extents[tap] > 64) continue;
    int64_t kept = 0;
    for (int64_t t = 0; t < shape_.extents[tap]; t++) {
      const int64_t first = window.start + t * window.factors[tap];
      kept += std::max<int64_t>(0, std::min(tiles, ceil_div(window.extent - first, pitch)) -
                                       std::max<int64_t>(0, ceil_div(-first - reach, pitch)));
    }
    taps_kept_ *= real(kept) / real(tiles * shape_.extents[tap]);
  }
}

void WorkCounter::skip_taps() {
  if (tiling_.reduction != Reduction::Whole || (matrix_ && matrix_->opcode == MatrixOpcode::Dpasw)) return;
  skip_padding();
  for (const Axis& axis : shape_.gemm.b.value().axes) {
    if (axis.bound != Bound::Ragged) continue;
    double pairs = 1;
    bool apart = true;
    for (int d = 0; d < nest_.rank; d++) {
      if (!uses(axis.index, dims_[d].index)) continue;
      pairs *= real(shape_.extents[d]);
      apart = apart && dims_[d].parts.empty() && (thread_tile_[d] == 1 || !matrix_);
    }
    if (apart) taps_kept_ *= std::min(1.0, real(typical(axis.extent)) / pairs);
  }
}

double WorkCounter::entries(int level) const {
  double count = real(nest_.turns(nest_.walk_level, level));
  if (level > nest_.sum_level)
    count *= share_ * (level == nest_.body_level || nest_.turns(nest_.sum_level, level) > 1 ? taps_kept_ : 1);
  return count;
}

void WorkCounter::multiply() {
  work_.steps = entries(nest_.body_level);
  const double issued = work_.steps * real(nest_.count(Binding::Unroll));
  const auto columns = real(nest_.count(Binding::Columns));
  work_.unrolled = real(nest_.count(Binding::Unroll)) * (!matrix_ ? columns : 8);
  if (!matrix_) {
    const double slowdown = shape_.gemm.accumulator() == Scalar::F32 ? 1 : 2;
    work_.vector_instructions = issued * columns * real(warps_) * slowdown *
                                (nest_.turns(nest_.sum_level, nest_.body_level) > 1 ? 1 : taps_kept_);
    return;
  }
  const double instructions = issued * real(members_);
  work_.matrix_cycles =
      instructions * matrix_->work(nest_.count(Binding::Columns)) / target_.matrix_fma_per_cycle;
  if (reads_shared_) {
    const int rows = outlined_.outline.multiplier.gathers() ? 0 : matrix_->rows;
    work_.shared_bytes = instructions * (rows + columns) * matrix_->depth_bytes;
    return;
  }
  // A warp has only the tensor core of its own scheduler, and leaves it idle while it waits for operands.
  constexpr double kSchedulers = 4;
  const double busiest = std::ceil(work_.warps / kSchedulers);
  work_.matrix_cycles *= busiest * kSchedulers / work_.warps;
  work_.lone_matrix_cycles = work_.matrix_cycles / busiest / busiest;
}

std::optional<Rejection> WorkCounter::resources() {
  const Resources& resources = outlined_.resources;
  if (ring_traffic_ > 0) {
    if (resources.open_depth < 2) return Rejection{"nothing would hide the copies", "shared memory"};
    // One slot is being read, and with wgmma another waits for the multiply before it to end.
    const double ahead =
        resources.open_depth - (reads_shared_ && !outlined_.outline.multiplier.gathers() ? 1.5 : 1);
    work_.bytes_in_flight = ahead * ring_bytes_ * work_.copies.bytes / ring_traffic_ *
                            std::min(work_.starts, real(tiling_.occupancy));
  }
  const Threads& threads = resources.threads;
  const double available =
      threads.transformers > 0 || tiling_.copiers != 0
          ? resources.registers.available
          : fitted_register_share(threads.consumers(), threads.producers == 0 ? 0 : threads.per_producer,
                                  tiling_.occupancy, target_);
  work_.registers = wanted_registers(resources.registers.values, outlined_.outline.multiplier) / available;
  work_.loaded_registers = loaded_ / available;
  const auto wanted = real(resources.registers.values + epilogue_registers(outlined_));
  work_.crowded_results = matrix_ ? sums_ * std::max(0.0, wanted / resources.registers.available - 1) : 0;
  if (work_.registers > 1) return Rejection{"the compiler would spill", "registers"};
  return std::nullopt;
}

}  // namespace gpu

Result<GpuWork> count_gpu_work(const Outlined& outlined) { return gpu::WorkCounter(outlined).count(); }

}  // namespace convjit

#include "model/gpu/work.h"

#include <algorithm>
#include <cmath>

#include "model/gpu/counter.h"
#include "model/model.h"
#include "plan/defaults.h"
#include "support/arithmetic.h"
#include "target/budget.h"
#include "target/matrix.h"
#include "tiling/number_types.h"

namespace convjit {
namespace gpu {
namespace {

constexpr double kSignalRoom = 512;  // shared bytes that are left for signals and alignment
// The model was fitted on NVIDIA's register file, and assumes it for every GPU: the registers of a thread,
// and those of one lane of a scheduler.
constexpr double kThreadRegisters = 255;
constexpr double kLaneRegisters = 512;

}  // namespace

WorkCounter::WorkCounter(const Shape& shape, const Tiling& tiling, const Nest& nest, const Target& target)
    : shape_(shape),
      dims_(shape.gemm.dims),
      tiling_(tiling),
      nest_(nest),
      target_(target),
      rows_(nest.count(Binding::Rows)),
      members_(nest.count(Binding::Threads)),
      warps_(rows_ > 1 ? members_ * rows_ / kWarpRows : ceil_div(members_, static_cast<int64_t>(kWarp))) {
  thread_tile_.assign(nest.rank, 1);
  for (const NestLoop& loop : nest.loops)
    thread_tile_[loop.dim] *= loop.binding > Binding::Threads ? loop.count : 1;
  sums_ = real(tile_elements(dims_, Operand::C, thread_tile_));
  sums_ /= rows_ > 1 ? real(rows_) * 2 : 1;
  if (has_narrow_sums(shape.gemm, nest)) {
    int64_t terms = 1;
    for (const NestLoop& loop : nest.loops) terms *= loop.role == Role::K ? loop.count : 1;
    if (terms > sum_limits(shape.gemm, nest).value().longest) promoted_ = sums_;
  }
}

Result<GpuWork> WorkCounter::count() && {
  work_.matrix = rows_ > 1;
  work_.sums_pixels = shape_.sums_pixels();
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
  work_.written_bytes = real(typical(shape_.gemm.c.storage.span));
  for (const Shape& map : shape_.maps) {
    work_.map_bytes += tensor_bytes(map.gemm);
    for (const Operand operand : {Operand::A, Operand::C}) {
      if (operand == Operand::A && !map.gemm.a) continue;
      work_.map_messages += real(typical(map.gemm.view(operand).storage.span)) /
                            map.of(operand).vector_bytes / kWarp / target_.units;
    }
  }
  work_.maps += real(std::ssize(shape_.maps));
  return work_;
}

std::optional<Rejection> WorkCounter::schedule() {
  const int64_t fixed = nest_.turns(0, nest_.blocks_level);
  const int64_t tiles = nest_.turns(nest_.blocks_level, nest_.walk_level);
  const int64_t steps = nest_.turns(nest_.sum_level, nest_.steps_level);
  const int64_t places = std::max<int64_t>(1, int64_t{target_.units} * tiling_.occupancy / fixed);
  int64_t pieces = 1;
  int64_t slots = 0;
  double per_walker = real(ceil_div(tiles, places));
  if (tiling_.reduction == Reduction::Stream) {
    const int64_t left = tiles % places;
    if (left == 0 || left * steps < 4 * places || left * 8 > places * 7 || tiles > 8 * places)
      return Rejection{"k use: streaming has nothing to even out"};
    per_walker = real(tiles / places) + real(ceil_div(left * steps, places)) / real(steps);
    slots = (places + left) * tiling_.batches;
    streamed_tiles_ = real(left);
    work_.partial_pieces = real(slots) / real(left);
  } else if (tiling_.reduction != Reduction::Whole) {
    const int64_t length = piece_steps(tiling_, steps, tiles, places);
    pieces = ceil_div(steps, length);
    if (pieces == 1) return Rejection{"k use: there is only one piece"};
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
  if (tiling_.reduction != Reduction::Whole) return;
  skip_padding();
  for (const Axis& axis : shape_.gemm.b.value().axes) {
    if (axis.bound != Bound::Ragged) continue;
    double pairs = 1;
    bool apart = true;
    for (int d = 0; d < nest_.rank; d++) {
      if (!uses(axis.index, dims_[d].index)) continue;
      pairs *= real(shape_.extents[d]);
      apart = apart && dims_[d].parts.empty() && (thread_tile_[d] == 1 || rows_ == 1);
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
  work_.unrolled = real(nest_.count(Binding::Unroll)) * (rows_ == 1 ? columns : 8);
  if (rows_ == 1) {
    const double slowdown = shape_.gemm.accumulator() == Scalar::F32 ? 1 : 2;
    work_.vector_instructions = issued * columns * real(warps_) * slowdown *
                                (nest_.turns(nest_.sum_level, nest_.body_level) > 1 ? 1 : taps_kept_);
    return;
  }
  const double instructions = issued * real(members_);
  work_.matrix_cycles = instructions * real(rows_) * columns * kRatedDepth / target_.matrix_fma_per_cycle;
  // Where there are group instructions, a warp's own reach about 60% of their rate.
  if (rows_ == kWarpRows && target_.group_multiply) work_.matrix_cycles /= 0.6;
  if (rows_ == kGroupRows) work_.shared_bytes = instructions * (real(rows_) + columns) * kMatrixDepthBytes;
}

std::optional<Rejection> WorkCounter::resources() {
  const double budget = real(shared_budget(target_, tiling_.occupancy)) - kSignalRoom;
  const double depth =
      ring_room_ > 0 ? std::min<double>(kDeepestRing, std::floor((budget - fixed_room_) / ring_room_)) : 2;
  if (depth < 2 || fixed_room_ > budget) return Rejection{"shared memory: the buffers do not fit"};
  // One slot is being read, and another waits for the multiply before it to end.
  const double ahead = depth - (rows_ == kGroupRows ? 1.5 : 1);
  if (ring_traffic_ > 0)
    work_.bytes_in_flight = ahead * ring_bytes_ * work_.copies.bytes / ring_traffic_ *
                            std::min(work_.starts, real(tiling_.occupancy));

  const int64_t consumers = warps_ * tiling_.teams;
  constexpr int64_t kGroupWarps = kGroupRows / kWarpRows;
  const int64_t producers = by_threads_ ? kGroupWarps : work_.refills > 0 ? 1 : 0;
  double available =
      std::min(kThreadRegisters,
               kLaneRegisters / real(ceil_div((consumers + producers) * tiling_.occupancy, kSchedulers)));
  if (rows_ == kGroupRows && real(nest_.count(Binding::Columns)) / 2 + kRegistersBesideSum > available)
    return Rejection{"registers: one instruction needs more than a thread starts with"};
  if (target_.group_multiply && producers > 0 && consumers % kGroupWarps == 0) {
    const double left =
        kLaneRegisters / tiling_.occupancy - (by_threads_ ? kCopyingProducerRegisters : kProducerRegisters);
    available =
        std::max(available, std::min<double>(kMostConsumerRegisters, left / real(consumers / kGroupWarps)));
  }
  // Beside the sums there are addresses and counters, and operands unless the instruction reads them itself.
  work_.registers =
      (sums_ * bytes(shape_.gemm.accumulator()) / 4 + promoted_ + (rows_ == kGroupRows ? 28 : 40)) /
      available;
  work_.loaded_registers = loaded_ / available;
  if (work_.registers > 1) return Rejection{"registers: the sums do not fit"};
  return std::nullopt;
}

}  // namespace gpu

Result<GpuWork> count_gpu_work(const Shape& shape, const Tiling& tiling, const Nest& nest,
                               const Target& target) {
  return gpu::WorkCounter(shape, tiling, nest, target).count();
}

}  // namespace convjit

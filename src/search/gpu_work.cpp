#include "search/gpu_work.h"

#include <algorithm>
#include <cmath>

#include "search/model.h"
#include "support/arithmetic.h"
#include "target/matrix.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

constexpr double kSector = 32;
constexpr double kWarp = 32;
constexpr double kProducers = 128;

class WorkCounter {
 public:
  WorkCounter(const Shape& shape, const Tiling& tiling, const Nest& nest, const Target& target)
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
    for (int d = 0; d < nest.rank; d++) sums_ *= dims_[d].role == Role::K ? 1 : real(thread_tile_[d]);
    sums_ /= rows_ > 1 ? real(rows_) * 2 : 1;
    if (promotion_level(shape.gemm, tiling, nest)) promoted_ = sums_;
  }

  Result<GpuWork> count() && {
    work_.matrix = rows_ > 1;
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

 private:
  std::optional<Rejection> schedule() {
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
      const int64_t length =
          ceil_div(steps, tiling_.pieces != 0 ? tiling_.pieces : std::max<int64_t>(1, places / tiles));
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
    work_.together = std::min(per_unit, real(tiling_.occupancy)) * std::min(per_walker, real(tiling_.teams));
    work_.blocks = std::min(per_unit, real(tiling_.occupancy));
    work_.warps = real(warps_) * work_.blocks;
    blocks_per_unit_ = per_unit;
    const Point tile = nest_.tile(nest_.walk_level);
    for (int d = 0; d < nest_.rank; d++)
      work_.results = (d == 0 ? 1 : work_.results) * (dims_[d].role == Role::K ? 1 : real(tile[d]));
    work_.partial_bytes = real(slots) * work_.results * 4;
    work_.maps = slots > 0 ? 1 : 0;
    work_.workspace_bytes =
        tiling_.reduction == Reduction::Atomic ? 0 : static_cast<int64_t>(work_.partial_bytes);
    skip_taps();
    return std::nullopt;
  }

  // Likewise for taps at which a whole tile lies in the padding.
  void skip_padding() {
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

  // The share of tap steps that are left when each phase skips those that are not its own.
  void skip_taps() {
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

  // How often an item enters a level.
  double entries(int level) const {
    double count = real(nest_.turns(nest_.walk_level, level));
    if (level > nest_.sum_level)
      count *=
          share_ * (level == nest_.body_level || nest_.turns(nest_.sum_level, level) > 1 ? taps_kept_ : 1);
    return count;
  }

  void multiply() {
    work_.steps = entries(nest_.body_level);
    const double issued = work_.steps * real(nest_.count(Binding::Unroll));
    const auto columns = real(nest_.count(Binding::Columns));
    if (rows_ == 1) {
      const double slowdown = shape_.gemm.accumulator() == Scalar::F32 ? 1 : 2;
      work_.vector_instructions = issued * columns * real(warps_) * slowdown *
                                  (nest_.turns(nest_.sum_level, nest_.body_level) > 1 ? 1 : taps_kept_);
      return;
    }
    work_.matrix_instructions = issued * real(members_);
    work_.matrix_cycles =
        work_.matrix_instructions * real(rows_) * columns * 16 / target_.matrix_fma_per_cycle;
    // Where there are group instructions, a warp's own reach about 60% of their rate.
    if (rows_ == kWarpRows && target_.group_multiply) work_.matrix_cycles /= 0.6;
    if (rows_ == kGroupRows)
      work_.shared_bytes = work_.matrix_instructions * (real(rows_) + columns) * kMatrixDepthBytes;
  }

  // The contiguous bytes of a tile's rows in the operand's tensor.
  double run_bytes(Operand operand, const Point& tile) const {
    const ViewTraits& traits = shape_.of(operand);
    if (traits.unit && tile[*traits.unit] > traits.unit_run)
      return real(traits.unit_run * traits.element_bytes);
    int64_t run = 1;
    for (bool grew = true; grew;) {
      grew = false;
      for (int d = 0; d < nest_.rank && !grew; d++) {
        grew = tile[d] > 1 && shape_.extents[d] > 1 && traits.strides[d] == run &&
               (run == 1 ? d == traits.unit : run * traits.element_bytes < 128);
        if (grew) run *= std::min(tile[d], shape_.extents[d]);
      }
    }
    return real(run * traits.element_bytes);
  }

  void read(Operand operand) {
    const ViewTraits& traits = shape_.of(operand);
    const std::optional<Stage>& stage = tiling_.stage[static_cast<int>(operand)];
    const std::optional<int> hold = tiling_.hold[static_cast<int>(operand)];
    const Point all = nest_.tile(0);
    const double whole = real(typical(shape_.gemm.view(operand).storage.span));
    work_.read_bytes +=
        std::min(whole, real(footprint(traits, dims_, operand, all, false)) * traits.element_bytes);
    if (stage) fill(operand, *stage);
    if (rows_ == kGroupRows) return;

    const auto elements = real(footprint(traits, dims_, operand, thread_tile_, rows_ == 1));
    if (rows_ == kWarpRows) {
      // Words that are gathered across k meet in the banks two by two.
      const bool gathered = traits.element_bytes == 4 && traits.unit && dims_[*traits.unit].role != Role::K;
      work_.shared_bytes +=
          work_.steps * real(members_) * elements * traits.element_bytes * (gathered ? 2 : 1);
      return;
    }
    if (hold) {
      sums_ += elements;
      work_.resident.round_trips += 1;
      return;
    }
    const double per_step = work_.steps * real(warps_) * elements;
    const double run = run_bytes(operand, thread_tile_);
    const double widest =
        stage ? 16
              : std::max(traits.vector_bytes,
                         traits.unit && dims_[*traits.unit].kind == Kind::Pixel ? traits.row_bytes / 2 : 0);
    const double width = stage && !traits.unit ? 4 : std::min(std::exp2(std::floor(std::log2(run))), widest);
    if (traits.element_bytes < 4) work_.vector_instructions += per_step;
    if (!stage && shape_.gemm.view(operand).needs_decoding()) work_.vector_instructions += 4 * per_step;
    (stage ? work_.shared_loads : work_.global_loads) += per_step * traits.element_bytes / width;
    if (stage) {
      work_.shared_bytes += per_step * traits.element_bytes * kWarp * std::max(1.0, 4 / width);
      return;
    }
    const Point block = nest_.tile(nest_.body_level);
    const double scattered = run_bytes(operand, block) < kSector ? kSector / run_bytes(operand, block) : 1;
    const double shared_by = real(members_) * real(footprint(traits, dims_, operand, thread_tile_, false)) /
                             real(footprint(traits, dims_, operand, block, false));
    if (nest_.steps_level > nest_.sum_level) work_.looped_loads += per_step * traits.element_bytes / width;
    work_.global_sectors += per_step * traits.element_bytes * kWarp / kSector *
                            std::max(scattered, std::min(run, kSector) / width) / std::min(shared_by, kWarp);
    work_.copies.bytes +=
        work_.steps * real(footprint(traits, dims_, operand, block, true)) * traits.element_bytes;
  }

  // The dimensions along which a matrix instruction reads neighbours.
  std::vector<int> runs(Operand operand) const {
    std::vector<int> dims;
    for (size_t i = 0; rows_ > 1 && i < nest_.loops.size(); i++) {
      const NestLoop& loop = nest_.loops[i];
      const bool innermost = i + 1 == nest_.loops.size() || nest_.loops[i + 1].binding != loop.binding;
      if (loop.binding >= Binding::Rows && innermost && spans(operand, loop.role)) dims.push_back(loop.dim);
    }
    return dims;
  }

  void fill(Operand operand, const Stage& stage) {
    const ViewTraits& traits = shape_.of(operand);
    const Point tile = nest_.tile(stage.level);
    // Threads decode such an operand, into the accumulator's type.
    const bool decoded = shape_.gemm.view(operand).needs_decoding();
    const double bytes = real(footprint(traits, dims_, operand, tile, tiling_.halo, runs(operand))) *
                         (decoded ? 4 : traits.element_bytes);
    const bool once = stage.level == nest_.blocks_level;
    const double times = once ? blocks_per_unit_ : entries(stage.level);
    CopyWork& copies = once ? work_.resident : work_.copies;
    const double run = run_bytes(operand, tile);
    const bool along_pixels = traits.unit && dims_[*traits.unit].kind == Kind::Pixel;
    // A matrix instruction takes pixels that taps shift, and 8- and 32-bit operands, only with k innermost.
    const bool k_innermost = traits.unit && dims_[*traits.unit].role == Role::K;
    const bool transposes = decoded || !traits.unit || tile[*traits.unit] == 1 ||
                            (rows_ > 1 ? (along_pixels && !traits.windows.empty()) ||
                                             (!reads_across_k(rows_, traits.element_bytes) && !k_innermost) ||
                                             (!along_pixels && dims_[*traits.unit].kind != Kind::Channel &&
                                              dims_[*traits.unit].parts.empty())
                                       : false);
    const int aligned = transposes ? 0 : rows_ == 1 && along_pixels ? traits.row_bytes : traits.aligned_bytes;
    const int uniform = transposes ? 0 : rows_ == 1 && along_pixels ? traits.row_bytes : traits.vector_bytes;
    const bool walked = !shape_.gemm.view(operand).unfused.empty() && traits.rank <= 5 && !along_pixels &&
                        !dims_[traits.unit.value_or(0)].parts.size();
    const bool windows = shape_.formulation.windows && operand == Operand::A;
    copies.bytes +=
        times * bytes * std::max(1.0, (run + (aligned >= 16 ? 0 : kSector / 2)) < kSector ? 2 : 1.0);
    double room = bytes;
    if (target_.tile_copies && aligned >= 16 && (traits.affine || walked || windows) && traits.rank <= 5) {
      const double row = real(tile[*traits.unit] * traits.element_bytes);
      const double length = std::max(run, row);
      const double piece =
          rows_ == 1 ? length : std::min<double>(length, swizzled_row_bytes(static_cast<int64_t>(length)));
      if (rows_ > 1)
        room *=
            real(round_up(static_cast<int64_t>(length), swizzled_row_bytes(static_cast<int64_t>(length)))) /
            length;
      copies.tile_rows += times * bytes / std::min(piece, 128.0);
      copies.tile_boxes += times * std::ceil(length / piece);
    } else if (uniform >= 4) {
      if (along_pixels && !traits.windows.empty()) copies.ragged_messages += times * bytes / uniform / kWarp;
      copies.async_messages += times * bytes / uniform / kWarp * (traits.affine ? 1 : 1.5);
      by_threads_ = by_threads_ || !once;
    } else {
      const double messages = bytes / traits.element_bytes / kWarp;
      (along_pixels && traits.affine ? copies.transposed_messages : copies.plain_messages) +=
          times * messages * (traits.affine ? 1 : 1.5);
      copies.round_trips +=
          times * std::ceil(messages / (once ? real(warps_ * tiling_.teams) : kProducers / kWarp) / 32);
      by_threads_ = by_threads_ || !once;
    }
    if (!once) work_.refills += times;
    // Rows that are short, or off the cache's lines, cost requests and waste sectors.
    if (!once)
      copies.lines +=
          times * bytes / run *
          (std::ceil(run / 128) + (real(traits.pitch_bytes) < std::min(run, 128.0) &&
                                           run < real(shape_.extent(traits.unit) * traits.element_bytes)
                                       ? 0.7
                                       : 0));
    if (run < 128 && run < real(shape_.extent(traits.unit) * traits.element_bytes))
      work_.fragmented_bytes +=
          real(typical(shape_.gemm.view(operand).storage.span)) * (64 / std::max(run, 16.0));
    if (once || stage.depth != Stage::kDeepest) {
      fixed_room_ += room * (once ? 1 : stage.depth);
    } else {
      ring_room_ += room;
      ring_bytes_ += bytes;
      ring_traffic_ += times * bytes;
    }
  }

  // What one set of threads stages at a time: its instruction's tile, and the groups beside it.
  Point chunk() const {
    Point tile(nest_.rank, 1);
    for (const NestLoop& loop : nest_.loops) {
      if (loop.binding >= Binding::Rows || (loop.binding == Binding::Unroll &&
                                            (loop.role == Role::Batch || nest_.count(Binding::Columns) < 64)))
        tile[loop.dim] *= loop.count;
    }
    return tile;
  }

  void store() {
    const ViewTraits& traits = shape_.of(Operand::C);
    const Point tile = nest_.tile(nest_.sum_level);
    const double bytes = work_.results * traits.element_bytes;
    double run = run_bytes(Operand::C, tiling_.stage_result ? chunk() : tile);
    if (tiling_.stage_result && nest_.loops.size() > 1 &&
        traits.unit == nest_.loops[nest_.loops.size() - 2].dim) {
      // Long rows of columns leave in equal parts of at most 80, which need not be whole sectors.
      int64_t part = std::min<int64_t>(nest_.count(Binding::Columns), 80);
      while (part > 8 && nest_.count(Binding::Columns) % part != 0) part -= 8;
      if (part * traits.element_bytes % 32 != 0 && part < shape_.extents[*traits.unit])
        run = std::min(run, 24.0);
    }
    const bool phases_apart =
        std::any_of(nest_.loops.begin(), nest_.loops.begin() + nest_.walk_level,
                    [&](const NestLoop& loop) { return dims_[loop.dim].kind == Kind::Phase; });
    if (phases_apart && run < 128)
      work_.interleaved_bytes = real(typical(shape_.gemm.c.storage.span)) * (run < kSector ? 2 : 1);
    const bool to_result = tiling_.reduction != Reduction::Pieces;
    if (to_result && run < 64) {
      (run < 8 ? work_.split_words : run < kSector ? work_.split_sectors : work_.split_lines) = bytes / run;
    }
    if (tiling_.reduction == Reduction::Pieces || tiling_.reduction == Reduction::Atomic) {
      work_.store_messages = work_.results / kWarp / 2;
      work_.store_sectors = work_.results * 4 / kSector;
    } else if (tiling_.stage_result) {
      const bool engine = target_.tile_copies && traits.aligned_bytes >= 16 && traits.affine &&
                          shape_.dims(Kind::Phase).empty();
      if (engine) work_.store_rows = bytes / std::min(run, 128.0);
      work_.store_messages = engine ? 0 : bytes / traits.vector_bytes / kWarp;
      work_.store_sectors = bytes / std::min(run, kSector);
      fixed_room_ +=
          2 * real(members_ * tiling_.teams) * real(rows_) * std::min(64.0, sums_ * 2) * traits.element_bytes;
    } else {
      const double own = rows_ > 1 ? 2.0 * traits.element_bytes : run_bytes(Operand::C, thread_tile_);
      const double width = std::min<double>(own, traits.vector_bytes);
      work_.store_messages = bytes / width / kWarp;
      work_.store_sectors = bytes / std::min({run, kSector,
                                              rows_ > 1     ? 4 * width
                                              : own > width ? width
                                                            : kSector});
    }
    double slices = 1;
    for (const NestLoop& loop : nest_.loops)
      slices *= loop.binding == Binding::Threads && loop.role == Role::K ? real(loop.count) : 1;
    if (slices > 1) work_.slice_values = sums_ * (real(warps_) + slices);
  }

  // Unless residuals are staged, each thread reads its own elements, in pairs if a matrix instruction's
  // columns run along the rows, and waits for them a chunk at a time.
  void read_residuals() {
    for (const ViewTraits& traits : shape_.residuals) {
      const double bytes = work_.results * traits.element_bytes;
      work_.read_bytes += real(typical(shape_.gemm.c.storage.span)) * traits.element_bytes /
                          shape_.of(Operand::C).element_bytes;
      if (tiling_.input_slots != 0) {
        fixed_room_ += bytes * tiling_.input_slots;
        work_.staged_input_bytes += bytes;
        work_.input_waits += tiling_.input_slots == tiling_.teams ? 0.25 : 0;
        continue;
      }
      const bool paired = std::ranges::any_of(nest_.loops, [&](const NestLoop& loop) {
        return loop.binding == Binding::Columns && loop.dim == traits.unit;
      });
      work_.input_messages += work_.results / kWarp / (paired ? 2 : 1);
      work_.input_waits += std::ceil(sums_ / 32);
    }
  }

  std::optional<Rejection> resources() {
    const double budget =
        std::min(real(target_.shared_bytes), real(target_.shared_bytes_per_unit) / tiling_.occupancy - 1024) -
        512;
    const double depth = ring_room_ > 0 ? std::min(8.0, std::floor((budget - fixed_room_) / ring_room_)) : 2;
    if (depth < 2 || fixed_room_ > budget) return Rejection{"shared memory: the buffers do not fit"};
    // One slot is being read, and another waits for the multiply before it to end.
    const double ahead = depth - (rows_ == kGroupRows ? 1.5 : 1);
    if (ring_traffic_ > 0)
      work_.bytes_in_flight = ahead * ring_bytes_ * work_.copies.bytes / ring_traffic_ *
                              std::min(blocks_per_unit_, real(tiling_.occupancy));

    const int64_t consumers = warps_ * tiling_.teams;
    const int64_t producers = by_threads_ ? 4 : work_.refills > 0 ? 1 : 0;
    double available =
        std::min(255.0, 512.0 / real(ceil_div((consumers + producers) * tiling_.occupancy, 4)));
    if (rows_ == kGroupRows && real(nest_.count(Binding::Columns)) / 2 + kRegistersBesideSum > available)
      return Rejection{"registers: one instruction needs more than a thread starts with"};
    if (target_.group_multiply && producers > 0 && consumers % 4 == 0) {
      available = std::max(available, std::min(232.0, (512.0 / tiling_.occupancy - (by_threads_ ? 88 : 40)) /
                                                          real(consumers / 4)));
    }

    work_.registers =
        (sums_ * bytes(shape_.gemm.accumulator()) / 4 + promoted_ + (rows_ == kGroupRows ? 28 : 40)) /
        available;
    if (work_.registers > 1) return Rejection{"registers: the sums do not fit"};
    return std::nullopt;
  }

  const Shape& shape_;
  const std::vector<Dim>& dims_;
  const Tiling& tiling_;
  const Nest& nest_;
  const Target& target_;
  int64_t rows_;
  int64_t members_;
  int64_t warps_;
  Point thread_tile_;
  double sums_ = 1;      // registers that stay live
  double promoted_ = 0;  // more of them, for a long fp8 sum
  double share_ = 1;     // of a tile's steps that an item takes
  double taps_kept_ = 1;
  double streamed_tiles_ = 0;
  double blocks_per_unit_ = 1;
  double fixed_room_ = 0;  // shared bytes
  double ring_room_ = 0;   // per slot of the rings that take the rest
  double ring_bytes_ = 0;
  double ring_traffic_ = 0;
  bool by_threads_ = false;
  GpuWork work_;
};

}  // namespace

Result<GpuWork> count_gpu_work(const Shape& shape, const Tiling& tiling, const Nest& nest,
                               const Target& target) {
  return WorkCounter(shape, tiling, nest, target).count();
}

}  // namespace convjit

#include "model/cpu/traffic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "model/model.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

constexpr int64_t kWayBytes = 4096;      // addresses this far apart compete for a set
constexpr double kFollowedBytes = 2048;  // a prefetcher may follow shorter jumps

// A tile's windows may reach further than the tensor is long, and the rest is padding.
double stored_share(const ViewTraits& traits, const Point& tile) {
  double share = 1;
  for (const ViewTraits::Window& window : traits.windows) {
    int64_t reach = 1;
    int64_t apart = 1;
    for (size_t d = 0; d < tile.size(); d++) {
      reach += window.factors[d] * (tile[d] - 1);
      apart *= window.factors[d] != 0 ? tile[d] : 1;
    }
    share *= std::min(1.0, real(window.extent) / real(std::min(reach, apart)));
  }
  return share;
}

}  // namespace

Stretch contiguous_run(const ViewTraits& traits, const Point& tile) {
  // The dimensions join in any order, as soon as their step stays within the run or ends it.
  uint32_t left = 0;
  for (size_t d = 0; d < tile.size(); d++) left |= tile[d] != 1 && traits.strides[d] != 0 ? 1U << d : 0;
  int64_t run = 1;
  int64_t pitch = 0;
  for (uint32_t before = 0; std::exchange(before, left) != left;) {
    pitch = 0;
    for (uint32_t rest = left; rest != 0; rest &= rest - 1) {
      const int d = std::countr_zero(rest);
      const int64_t step = std::abs(traits.strides[d]);
      if (step <= run) {
        run += step * (tile[d] - 1);
        left &= ~(1U << d);
      } else if (pitch == 0 || step < pitch) {
        pitch = step;
      }
    }
  }
  return {run, pitch};
}

CoreTraffic::CoreTraffic(const Priced& priced, int factor_bytes, const core::Costs& costs)
    : Priced(priced),
      factor_bytes_(factor_bytes),
      costs_(costs),
      tiles_(nest_.body_level + 1),
      turns_(nest_.body_level + 1, 1),
      footprints_(nest_.body_level + 1) {
  Point part = shape_.extents;
  int64_t sharers = target_.units;
  for (int level = 0; level < nest_.walk_level && sharers > 1; level++) {
    const NestLoop& loop = nest_.loops[level];
    part[loop.dim] = std::min(part[loop.dim], ceil_div(loop.count, sharers) * loop.step);
    sharers = ceil_div(sharers, loop.count);
  }
  Point tile = nest_.tile(nest_.body_level);
  for (int level = nest_.body_level; level >= 0; level--) {
    if (level < nest_.body_level) tile[nest_.loops[level].dim] *= nest_.loops[level].count;
    tiles_[level] = tile;
    for (int d = 0; d < nest_.rank; d++) {
      const int64_t cut = tiles_[level][d] = std::min(tile[d], part[d]);
      turns_[level] *=
          cut < tile[d] ? real(shape_.extents[d]) / real(cut) : real(ceil_div(shape_.extents[d], cut));
    }
  }
  for (int level = 0; level <= nest_.body_level; level++) footprints_[level] = at_level(level);
}

double CoreTraffic::elements(Operand operand, const Point& tile) const {
  const std::vector<Dim>& dims = shape_.gemm.dims;
  const double apart = real(footprint(shape_.of(operand), dims, operand, tile, Overlaps::Shared));
  const auto fused =
      std::find_if(dims.begin(), dims.end(), [](const Dim& dim) { return !dim.parts.empty(); });
  if (operand != Operand::A || fused == dims.end() || shape_.of(operand).affine) return apart;

  // Fusion hides the windows. Taps add a few to a run of pixels, or further runs, or further rows.
  double taps = 1;
  double last_taps = 1;
  for (size_t d = 0; d < dims.size(); d++) {
    if (dims[d].kind == Kind::Tap) taps *= last_taps = real(tile[d]);
  }
  const int along = static_cast<int>(fused - dims.begin());
  const double pixels = real(tile[along]);
  const double step =
      std::max(1.0, real(shape_.of(operand).strides[along]) /
                        real(std::max<int64_t>(1, std::abs(shape_.of(operand).strides.back()))));
  const double density = std::min(taps, dims.back().kind == Kind::Tap ? step * step : 1);
  const double run = pixels + last_taps - 1;
  const double rows = taps / last_taps;
  const double touched = std::min(run * std::sqrt(density) * rows,
                                  run * density + (rows - 1) * real(typical(fused->parts.back().extent)));
  return apart * std::min(1.0, touched / (pixels * taps));
}

int64_t CoreTraffic::result_bytes(int level) const {
  return tile_elements(shape_.gemm.dims, Operand::C, nest_.tile(level)) * bytes(shape_.gemm.accumulator());
}

int64_t CoreTraffic::waiting_turns() const {
  int64_t turns = 1;
  for (int level = nest_.k_level; level < nest_.sum_level; level++) {
    const NestLoop& loop = nest_.loops[level];
    turns *= loop.role == Role::K ? loop.count : 1;
  }
  return turns;
}

CoreTraffic::Footprint CoreTraffic::in_tensor(Operand operand, const Point& tile) const {
  const ViewTraits& traits = shape_.of(operand);
  const double total = elements(operand, tile) * stored_share(traits, tile) * traits.element_bytes;
  const auto [run, pitch] = contiguous_run(traits, tile);
  const double run_bytes = real(run * traits.element_bytes);
  const double pitch_bytes = real(pitch * traits.element_bytes);
  const auto line = static_cast<int64_t>(kCacheLine) / traits.element_bytes;
  const double straddled = pitch % line == 0 && (run % line == 0 || line % run == 0) ? 0 : kCacheLine / 2;
  const double fetched = std::min(std::max(run_bytes + straddled, kCacheLine),
                                  pitch == 0 ? run_bytes + kCacheLine : pitch_bytes);
  const double period = pitch == 0 ? 0 : real(power_of_two_in(pitch * traits.element_bytes, kWayBytes));
  const double runs = total / run_bytes;
  const double jump = fetched >= pitch_bytes         ? 0
                      : pitch_bytes < kFollowedBytes ? costs_[core::kShortJumps]
                                                     : 1;
  return {runs * std::max(fetched, period), runs * fetched / kCacheLine, runs * jump};
}

CoreTraffic::Footprint CoreTraffic::at_level(int level) const {
  Footprint total;
  const auto add_dense = [&](double size, double times = 1) {
    total.room += size;
    total.lines += times * size / kCacheLine;
  };
  const auto add = [&](const Footprint& part, double times) {
    total.room += part.room;
    total.lines += times * part.lines;
    total.jumps += part.jumps;
  };
  const int sum_bytes = bytes(shape_.gemm.accumulator());
  for (const Operand operand : {Operand::A, Operand::B}) {
    const std::optional<Stage>& stage = tiling_.stage_of(operand);
    if (!stage || level <= stage->level) add(in_tensor(operand, tiles_[level]), 1);
    if (stage)
      add_dense(elements(operand, tiles_[std::max(level, stage->level)]) * factor_bytes_,
                level <= stage->level ? 2 : 1);
  }
  if (level > nest_.sum_level) return total;
  // Results are fetched and written back.
  const bool waits = nest_.sums_wait() && waiting_turns() > 1;
  if (waits) add_dense(elements(Operand::C, tiles_[std::max(level, nest_.k_level)]) * sum_bytes, 2);
  if (!waits || level <= nest_.k_level)
    add(in_tensor(Operand::C, tiles_[level]), 1 + costs_[core::kWrittenLines]);
  return total;
}

double CoreTraffic::lines(double capacity, double jump_lines) const {
  const auto fetched = [&](int level) {
    return turns_[level] * (footprints_[level].lines + jump_lines * footprints_[level].jumps);
  };
  // A footprint near the capacity is partly kept.
  const auto kept_share = [&](int level) {
    return std::clamp(2 - 1.5 * footprints_[level].room / capacity, 0.0, 1.0);
  };
  // Tensors that fit may still be there from an earlier kernel.
  double total = 0;
  double missing = 1 - kept_share(0) * (1 - std::min(1.0, costs_[core::kResidentShare]));
  for (int level = 0; level < nest_.body_level && missing > 0; level++) {
    const double kept = missing * kept_share(level + 1);
    total += kept * fetched(level);
    missing -= kept;
  }
  return total + missing * fetched(std::max(nest_.body_level - 1, 0));
}

}  // namespace convjit

#include "plan/result/result_sums.h"

#include <algorithm>
#include <map>

#include "plan/guard.h"

namespace convjit {
namespace {

constexpr int64_t kLongestCarry = 1024;  // tiles; a longer chain of additions in f32 would lose accuracy

class PartialSumsPlanner {
 public:
  explicit PartialSumsPlanner(const Frame& frame) : frame_(frame), sums_(frame.gemm.epilogue.sums.value()) {
    for (const Dim& dim : frame.gemm.dims) summed_.push_back(dim.role != Role::K && !sums_.keeps(dim));
  }

  PartialSums plan(const Schedule& schedule, const Position& position, std::span<const Group> pieces,
                   WorkspaceSlices& workspace) && {
    View view = guarded_result(frame_, sums_.view, Reach::Products);
    made_.mask = plan_access(domain(), position, pieces, frame_.target);
    std::erase_if(view.axes, [&](const Axis& axis) { return uses_summed(axis.index); });
    made_.plane = index_variable("plane", {0, sums_.planes() - 1});
    view.axes.push_back({made_.plane, sums_.planes(), sums_.elements, Bound::Ignored});
    slot_size_ = sums_.elements * sums_.planes();
    add_threads(view);
    const int64_t tiles = frame_.nest.turns(frame_.nest.walk_level, frame_.nest.sum_level);
    if (frame_.outline.carries_sums && evaluate(schedule.item.end * frame_.tiling.cluster * tiles <=
                                                schedule.walkers * kLongestCarry) != 0) {
      add_walkers(view, schedule);
    } else {
      add_tiles(view);
    }
    view.storage = workspace.allocate("partial_totals", sums_.view.storage.type, slots_ * slot_size_);
    made_.write = plan_access(view, position, find_keys(pieces), frame_.target);
    made_.finish = finish_map(view.storage);
    return std::move(made_);
  }

 private:
  // C's strides let a core find its masks as ranges of lanes.
  View domain() const {
    View view = guarded_result(frame_, frame_.gemm.c, Reach::Products);
    for (const Axis& axis : sums_.view.axes) {
      if (axis.is_checked()) view.axes.push_back({axis.index, axis.extent, 0});
    }
    return view;
  }

  bool uses_summed(const Expr& index) const {
    for (size_t d = 0; d < summed_.size(); d++) {
      if (summed_[d] && uses(index, frame_.gemm.dims[d].index)) return true;
    }
    return false;
  }

  void add_slot_digit(View& view, const Expr& digit, const Expr& count, Bound bound) {
    if (count != 1 || bound == Bound::Checked)
      view.axes.push_back({digit, count, slots_ * slot_size_, bound});
    slots_ = slots_ * count;
  }

  // `threads` lays out `number`, of which one unit is `distance` threads.
  void add_threads(View& view, const Layout& threads, const Expr& number, int64_t distance) {
    // Every lane must take part in an exchange, which the idle lanes of a last warp would not.
    const bool whole_warps =
        frame_.nest.count(Binding::Threads) * frame_.multiplier().threads % frame_.target.lanes == 0;
    for (const Mode& mode : threads.modes) {
      if (mode.dim == Mode::kNoDim || !summed_[mode.dim]) continue;
      const Expr digit = number / mode.stride % mode.size;
      const int in_warp = whole_warps ? slices_in_warp(mode.stride * distance, mode.size, frame_.target) : 1;
      for (int step = 1; step < in_warp; step *= 2)
        made_.lane_distances.push_back(static_cast<int>(mode.stride * distance) * step);
      made_.writes = made_.writes & equal(digit % in_warp, 0);
      add_slot_digit(view, digit / in_warp, mode.size / in_warp, Bound::Ignored);
    }
  }

  void add_threads(View& view) {
    if (frame_.matrix()) add_threads(view, frame_.over_dims(frame_.fragments.sum.threads), frame_.lane, 1);
    add_threads(view, frame_.nest.layout(Binding::Threads), frame_.member, frame_.multiplier().threads);
  }

  void add_tiles(View& view) {
    const Point tile = frame_.nest.tile(frame_.nest.body_level);
    const std::vector<Expr> origin = frame_.coordinates(0, frame_.nest.body_level);
    for (int d = 0; d < frame_.nest.rank; d++) {
      if (!summed_[d]) continue;
      add_slot_digit(view, origin[d] / tile[d], ceil_div(frame_.gemm.dims[d].extent, tile[d]),
                     overhangs(frame_, d) ? Bound::Checked : Bound::Ignored);
    }
  }

  void add_walkers(View& view, const Schedule& schedule) {
    made_.team = index_variable("team", {0, frame_.tiling.teams - 1});
    add_slot_digit(view, made_.team, frame_.tiling.teams, Bound::Ignored);
    add_slot_digit(view, schedule.walker * frame_.tiling.cluster + schedule.rank, schedule.walkers,
                   Bound::Ignored);
    for (int level = 0; level < frame_.nest.blocks_level; level++) {
      const Counter& loop = frame_.loops[level];
      if (summed_[frame_.nest.loops[level].dim])
        add_slot_digit(view, loop.variable, loop.end, Bound::Ignored);
    }
  }

  // Returns the distinct points of each key. All pieces have the same pattern of lanes.
  std::vector<Group> find_keys(std::span<const Group> pieces) {
    std::map<Group, int> numbers;
    std::vector<Group> keys;
    for (Group piece : pieces) {
      for (Point& point : piece) {
        for (size_t d = 0; d < point.size(); d++) point[d] = summed_[d] ? 0 : point[d];
      }
      const auto [entry, fresh] = numbers.try_emplace(piece, static_cast<int>(keys.size()));
      made_.key_of.push_back(entry->second);
      if (!fresh) continue;
      if (keys.empty()) order_lanes(piece);
      Group& key = keys.emplace_back();
      for (size_t i = 0; i < piece.size() / made_.repeats; i++) key.push_back(piece[made_.lane_order[i]]);
    }
    return keys;
  }

  void order_lanes(const Group& piece) {
    made_.repeats = static_cast<int>(std::ranges::count(piece, piece[0]));
    for (int row = 0; row < made_.repeats; row++) {
      for (int64_t lane = 0; lane < std::ssize(piece); lane++) {
        if (std::count(piece.begin(), piece.begin() + lane, piece[lane]) == row)
          made_.lane_order.push_back(lane);
      }
    }
  }

  Gemm finish_map(const Storage& partials) const {
    Gemm map{.name = "sum_" + sums_.view.storage.name,
             .epilogue = plain_epilogue(partials.type, partials.type)};
    const Expr totals = slot_size_ / sums_.run;
    const Expr total = add_dim(map.dims, "total", Role::M, Kind::Channel, totals);
    const Expr slot = add_dim(map.dims, "slot", Role::K, Kind::Piece, slots_);
    const Expr neighbour = add_dim_unless_one(map.dims, "run", Role::K, Kind::Channel, sums_.run);
    map.a = {partials,
             {{total, totals, sums_.run, Bound::Inside}, {slot, slots_, slot_size_, Bound::Inside}}};
    if (sums_.run > 1) map.a->axes.push_back({neighbour, sums_.run, 1, Bound::Inside});
    map.c = {sums_.view.storage, {{total, totals, 1, Bound::Inside}}};
    return map;
  }

  const Frame& frame_;
  const ResultSums& sums_;
  std::vector<bool> summed_;  // by dimension
  Expr slot_size_;
  Expr slots_ = 1;
  PartialSums made_;
};

}  // namespace

PartialSums plan_partial_sums(const Frame& frame, const Schedule& schedule, const Position& position,
                              std::span<const Group> pieces, WorkspaceSlices& workspace) {
  return PartialSumsPlanner(frame).plan(schedule, position, pieces, workspace);
}

}  // namespace convjit

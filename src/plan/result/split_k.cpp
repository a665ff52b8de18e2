#include "plan/result/split_k.h"

#include <algorithm>

#include "expr/sizes.h"
#include "plan/guard.h"
#include "support/arithmetic.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

constexpr int64_t kMaxCount = (int64_t{1} << 31) - 1;

// A count that follows from exact sizes, and that the code must not depend on.
Expr count_argument(std::string name, const Expr& count) {
  return derived_size(std::move(name), count,
                      {1, evaluate(count <= kMaxCount) != 0 ? kMaxCount : kUnbounded});
}

Expr product_of_ends(const Frame& frame, int outer, int inner) {
  Expr total = 1;
  for (int i = outer; i < inner; i++) total = total * frame.loops[i].end;
  return total;
}

// Slots hold a tile with its dimensions in C's order, so that the second kernel moves whole vectors. Taps go
// last, since threads hold runs of channels.
View slot_view(const Frame& frame, const Storage& storage, const Expr& slot,
               const std::vector<Expr>& indices) {
  const Point tile = frame.nest.tile(frame.nest.walk_level);
  std::vector<std::pair<int64_t, int>> order;
  for (int d = 0; d < frame.nest.rank; d++) {
    const int64_t stride = std::abs(stride_along(frame.gemm.c, frame.gemm.dims[d].index));
    const bool last = stride == 0 || frame.gemm.dims[d].kind == Kind::Tap;
    if (frame.gemm.dims[d].role != Role::K && tile[d] > 1)
      order.emplace_back(last ? kUnbounded / 2 + stride : stride, d);
  }
  std::sort(order.begin(), order.end());
  View view{.storage = storage};
  int64_t stride = 1;
  for (const auto& [unused, d] : order) {
    view.axes.push_back({indices[d], tile[d], stride, Bound::Inside});
    stride *= tile[d];
  }
  view.axes.push_back({slot, storage.span / (stride * bytes(storage.type)), stride, Bound::Inside});
  return view;
}

Gemm finish_map(const Frame& frame, const Storage& storage, const Slots& slots) {
  const Gemm& gemm = frame.gemm;
  const Point tile = frame.nest.tile(frame.nest.walk_level);
  const Dim number = make_dim("tile", Role::M, Kind::Piece, slots.tiles);
  const Dim piece = make_dim("piece", Role::K, Kind::Piece, slots.most_pieces);
  Gemm map{.name = "sum_" + gemm.c.storage.name,
           .dims = {number, piece},
           .c = guarded_result(frame, gemm.c, Reach::Tiles),
           .epilogue = gemm.epilogue,
           .structural_zeros = gemm.structural_zeros};
  for (Input& input : map.epilogue.inputs) input.view = guarded_input(frame, input.view, Reach::Tiles);
  for (Stored& other : map.epilogue.others) other.view = guarded_result(frame, other.view, Reach::Tiles);

  ExprMap<Expr> loop_values;
  Expr rest = slots.first_tile + number.index;
  for (int i = frame.nest.walk_level - 1; i >= 0; i--) {
    loop_values[frame.loops[i].variable] = rest % frame.loops[i].end;
    rest = rest / frame.loops[i].end;
  }
  const std::vector<Expr> origin = frame.coordinates(0, frame.nest.walk_level);
  std::vector<Expr> local(frame.nest.rank, 0);
  ExprMap<Expr> values;
  for (int d = 0; d < frame.nest.rank; d++) {
    if (gemm.dims[d].role != Role::K && tile[d] > 1) {
      map.dims.push_back(make_dim(gemm.dims[d].name, Role::M, gemm.dims[d].kind, tile[d]));
      local[d] = map.dims.back().index;
    }
    values[gemm.dims[d].index] = substitute(origin[d], loop_values) + local[d];
  }
  map.for_each_view([&](View& view) { view = substitute(std::move(view), values); });
  if (std::optional<ExactSum>& exact = map.epilogue.exact) exact = substitute(std::move(*exact), values);
  map.a = slot_view(frame, storage, slots.first(number.index) + piece.index, local);
  map.a->axes.push_back({piece.index + slots.most_pieces - slots.pieces(number.index), slots.most_pieces, 0});
  // Where nothing is stored, nothing is read: most of a block-diagonal tile, and a tile's overhang.
  for (const Axis& axis : map.c.axes) {
    if (axis.is_checked()) map.a->axes.push_back({axis.index, axis.extent, 0});
  }
  return map;
}

Slots cut_pieces(const Frame& frame, const Expr& tiles, const Expr& steps, const Expr& places,
                 Schedule& schedule) {
  const Expr wanted = frame.tiling.pieces != 0 ? frame.tiling.pieces : max(places / tiles, 1);
  const Expr length = count_argument("piece_steps", ceil_div(steps, wanted));
  const Expr pieces = ceil_div(steps, length);
  const Expr piece = schedule.item.variable / tiles;
  schedule.item.end = tiles * pieces;
  schedule.tile = schedule.item.variable % tiles;
  schedule.first_step = piece * length;
  schedule.end_step = min(piece * length + length, steps);
  schedule.most_steps = length;
  schedule.partial = boolean(true);
  Expr fixed = 0;
  for (int i = 0; i < frame.nest.blocks_level; i++)
    fixed = fixed * frame.loops[i].end + frame.loops[i].variable;
  return {.present = (fixed * tiles + schedule.tile) * pieces + piece,
          .tiles = schedule.fixed * tiles,
          .count = schedule.fixed * tiles * pieces,
          .most_pieces = pieces,
          .first = [=](const Expr& tile) { return tile * pieces; },
          .pieces = [=](const Expr&) { return pieces; }};
}

// Stream-K. Block w takes steps [w * share, (w + 1) * share) of the last tiles laid end to end, which touches
// at most two of them. Its part of tile t has slot w + t. With batches, all this happens once for each part
// of k.
Slots stream(const Expr& tiles, const Expr& all_steps, int batches, Schedule& schedule) {
  const Expr steps = ceil_div(all_steps, batches);
  const Expr& walker = schedule.walker;
  const Expr& item = schedule.item.variable;
  // A last wave that happens to be full is streamed all the same, so that one kernel serves every size.
  const Expr waves = (tiles - 1) / schedule.walkers;
  const Expr left = (tiles - 1) % schedule.walkers + 1;
  const Expr share = count_argument("share", ceil_div(left * steps, schedule.walkers));
  const Expr begin = walker * share;
  const Expr end = min(begin + share, left * steps);
  const Expr touched = select(begin < end, ceil_div(end, steps) - begin / steps, 0);
  const Expr part = max(item - waves, 0);
  const Expr batch = batches == 1 ? 0 : select(equal(touched, 2), part / 2, part);
  const Expr tile = begin / steps + (batches == 1 ? part : select(equal(touched, 2), part % 2, 0));
  schedule.partial = waves <= item;
  schedule.item.begin = 0;
  schedule.item.end = waves + touched * batches;
  schedule.stride = 1;
  schedule.tile = select(schedule.partial, waves * schedule.walkers + tile, item * schedule.walkers + walker);
  schedule.first_step = select(schedule.partial, batch * steps + max(begin - tile * steps, 0), 0);
  const Expr end_step = batch * steps + min(end - tile * steps, steps);
  schedule.end_step = select(schedule.partial, batches == 1 ? end_step : min(end_step, all_steps), all_steps);
  schedule.most_steps = select(0 < waves, all_steps, min(share, steps));
  return {.present = (walker + tile) * batches + batch,
          .tiles = count_argument("split_tiles", left),
          .count = (schedule.walkers + left) * batches,
          .most_pieces = (ceil_div(steps, share) + 1) * batches,
          .first_tile = waves * schedule.walkers,
          .first = [=](const Expr& t) { return (t * steps / share + t) * batches; },
          .pieces =
              [=](const Expr& t) {
                return max(ceil_div(t * steps + steps, share) - t * steps / share, 0) * batches;
              }};
}

// Turns a schedule of clusters into one of their blocks, whose ranks are the last digit of a tile's number.
Schedule with_ranks(Schedule schedule, int cluster) {
  if (cluster == 1) return schedule;
  const Expr rank = schedule.rank = index_variable("rank", {0, cluster - 1});
  schedule.tile = schedule.tile * cluster + rank;
  schedule.walkers = schedule.walkers * cluster;
  const Slots slots = schedule.slots;
  if (!slots.present.defined()) return schedule;
  schedule.slots = {
      .present = rank * slots.count + slots.present,
      .tiles = slots.tiles * cluster,
      .count = slots.count * cluster,
      .most_pieces = slots.most_pieces,
      .first_tile = slots.first_tile * cluster,
      .first = [=](const Expr& t) { return t % cluster * slots.count + slots.first(t / cluster); },
      .pieces = [=](const Expr& t) { return slots.pieces(t / cluster); }};
  return schedule;
}

Gemm zero_result(const Gemm& gemm) {
  Gemm map{.name = "zero_" + gemm.c.storage.name, .c = gemm.c, .epilogue = gemm.epilogue};
  for (Dim dim : gemm.dims) {
    if (std::exchange(dim.role, Role::M) != Role::K) map.dims.push_back(std::move(dim));
  }
  return map;
}

}  // namespace

Result<Schedule> plan_schedule(const Frame& frame) {
  const Nest& nest = frame.nest;
  const Reduction reduction = frame.tiling.reduction;
  const int cluster = frame.tiling.cluster;
  const Expr tiles = product_of_ends(frame, nest.blocks_level, nest.walk_level - (cluster > 1 ? 1 : 0));
  const bool walks = tiles != 1 || reduction != Reduction::Whole;
  Schedule schedule;
  schedule.fixed = product_of_ends(frame, 0, nest.blocks_level);
  schedule.walker = walks ? index_variable("walker", {.min = 0}) : 0;
  schedule.item = {index_variable("item", {.min = 0}), schedule.walker, tiles};
  schedule.tile = schedule.item.variable;
  const Expr places = max(int64_t{frame.target.units} * frame.tiling.occupancy / cluster / schedule.fixed, 1);
  const auto share_items = [&](const Expr& items) {
    if (walks) schedule.stride = schedule.walkers = count_argument("walkers", min(places, items));
  };
  if (evaluate(kMaxCount < schedule.fixed * cluster) != 0) return reject("there are too many blocks");
  if (reduction == Reduction::Whole) {
    share_items(tiles);
    return with_ranks(std::move(schedule), cluster);
  }

  const Expr steps = product_of_ends(frame, nest.k_level, nest.steps_level);
  schedule.cuts_steps = true;
  schedule.step = index_variable("step");
  if (reduction == Reduction::Stream) {
    if (evaluate(steps < frame.tiling.batches) != 0)
      return reject("{} steps do not make {} batches", present(steps), frame.tiling.batches);
    share_items(places);
    schedule.slots = stream(tiles, steps, frame.tiling.batches, schedule);
  } else {
    schedule.slots = cut_pieces(frame, tiles, steps, places, schedule);
    share_items(schedule.item.end);
  }
  if (reduction == Reduction::Atomic) schedule.partial = boolean(false);
  return with_ranks(std::move(schedule), cluster);
}

SplitK plan_split_k(const Frame& frame, const Slots& slots, WorkspaceSlices& workspace) {
  const Nest& nest = frame.nest;
  if (frame.tiling.reduction == Reduction::Whole) return {};
  if (frame.tiling.reduction == Reduction::Atomic) return {.start = zero_result(frame.gemm)};
  const int64_t elements = tile_elements(frame.gemm.dims, Operand::C, nest.tile(nest.walk_level));
  const Storage storage =
      workspace.allocate("partial_sums", frame.gemm.accumulator(), slots.count * elements);
  return {.slot = slot_view(frame, storage, slots.present, frame.position(0).variables),
          .finish = finish_map(frame, storage, slots)};
}

}  // namespace convjit

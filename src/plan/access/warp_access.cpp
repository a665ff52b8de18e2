#include "plan/access/warp_access.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"

namespace convjit {
namespace {

constexpr size_t kMostWords = 8;
// How far prefetches run ahead of the loads, at least and at most.
constexpr int64_t kStepsAhead = 3;
constexpr int64_t kMostStepsAhead = 32;

// The transfer as a block of one word for each lane, if the lanes' words are neighbours under one mask.
Transfer as_block(Transfer transfer, const Frame& frame, const Storage& storage, Way way) {
  const int word = transfer.lanes * bytes(storage.type);
  if (word != 2 && word != 4) return transfer;
  // Each warp of dpasw sends its own transfers.
  const int lanes = frame.target.lanes;
  const Expr lane = index_variable("lane", {0, lanes - 1});
  const int64_t last_warp = frame.lane->range.max / lanes;
  const Expr warp = last_warp == 0 ? 0 : index_variable("warp", {0, last_warp});
  const ExprMap<Expr> apart{{frame.lane, warp * lanes + lane}};
  const Expr offset = substitute(transfer.offset, apart);
  const Expr predicate = substitute(transfer.predicate, apart);
  if (coefficient(offset, lane) != word || uses(predicate, lane)) return transfer;
  const Expr start = offset - lane * word;
  const int alignment = way == Way::Load && storage.argument != Storage::kShared ? 4 : 16;
  if (storage.alignment < alignment || !is_multiple(start, alignment)) return transfer;
  const auto joined = [&](const Expr& e) {
    return last_warp == 0 ? e : substitute(e, {{warp, frame.lane / lanes}});
  };
  transfer.offset = joined(start);
  transfer.predicate = joined(predicate);
  transfer.kind = BlockTransfer{word};
  return transfer;
}

Access with_blocks(Access access, const Frame& frame, Way way) {
  std::vector<Transfer> parts;
  for (Transfer& transfer : access.transfers)
    parts.push_back(as_block(std::move(transfer), frame, access.storage, way));
  access.transfers.clear();
  std::vector<LaneSource> moved;
  for (size_t at = 0; at < parts.size();) {
    const Transfer& first = parts[at];
    const auto* block = std::get_if<BlockTransfer>(&first.kind);
    const auto follows = [&](size_t i) {
      const Transfer& next = parts[at + i];
      return next.kind.index() == first.kind.index() && next.lanes == first.lanes &&
             next.predicate == first.predicate &&
             next.offset == first.offset + static_cast<int64_t>(i) * frame.target.lanes * block->word_bytes;
    };
    size_t run = 1;
    while (block != nullptr && run < kMostWords && at + run < parts.size() && follows(run)) run++;
    run = std::bit_floor(run);
    for (size_t i = 0; i < run; i++)
      moved.push_back({static_cast<int>(access.transfers.size()), static_cast<int>(i) * first.lanes});
    access.transfers.emplace_back(first).lanes *= static_cast<int>(run);
    at += run;
  }
  for (std::vector<LaneSource>& group : access.groups) {
    for (LaneSource& place : group) {
      if (place.transfer != LaneSource::kNowhere)
        place = {moved[place.transfer].transfer, moved[place.transfer].lane + place.lane};
    }
  }
  return access;
}

}  // namespace

Access plan_warp_access(const Frame& frame, const View& view, const Position& position,
                        std::span<const Group> groups, Way way) {
  const bool together = frame.lane->op == Op::Variable && !view.needs_decoding() && !view.is_computed();
  if (together && frame.target.rectangle_messages && view.storage.argument != Storage::kShared) {
    if (std::optional<Access> access = plan_rectangles(frame, view, position, groups, way))
      return std::move(*access);
  }
  Access access = plan_access(view, position, groups, frame.target);
  return together && frame.target.block_messages ? with_blocks(std::move(access), frame, way) : access;
}

std::vector<Access> plan_prefetches(const Frame& frame, std::span<const Access> reads) {
  const Nest& nest = frame.nest;
  int level = nest.sum_level;
  // What is asked for too early has left the cache when its turn comes.
  while (level < nest.body_level &&
         (nest.loops[level].count == 1 || nest.turns(level + 1, nest.body_level) > kMostStepsAhead))
    level++;
  if (level == nest.body_level || frame.loops[level].variable->op != Op::Variable) return {};
  const Counter& loop = frame.loops[level];
  const int64_t distance =
      std::min(ceil_div(kStepsAhead, nest.turns(level + 1, nest.body_level)), loop.variable->range.max);
  const ExprMap<Expr> later{{loop.variable, loop.variable + distance}};
  std::vector<Access> prefetches;
  for (size_t r = 0; r < reads.size(); r++) {
    if (reads[r].transfers.empty() || !std::holds_alternative<RectangleTransfer>(reads[r].transfers[0].kind))
      continue;
    Expr turn = 0;
    int64_t peers = 1;
    for (size_t i = nest.body_level; i < nest.loops.size(); i++) {
      if (nest.loops[i].binding != Binding::Threads ||
          spans(frame.multiplier().operand(static_cast<int>(r)), nest.loops[i].role))
        continue;
      turn = turn + frame.loops[i].variable * peers;
      peers *= nest.loops[i].count;
    }
    Access& ahead = prefetches.emplace_back(Access{reads[r].storage, reads[r].transfers});
    for (Transfer& transfer : ahead.transfers) {
      transfer.predicate = equal(loop.variable % peers, turn) & (loop.variable + distance < loop.end);
      transfer.offset = substitute(transfer.offset, later);
      for (Expr& field : std::get<RectangleTransfer>(transfer.kind).surface) field = substitute(field, later);
    }
  }
  return prefetches;
}

}  // namespace convjit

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

// The message as a block of one word for each lane, if the lanes' words are neighbours under one mask.
Message as_block(Message message, const Plan& plan, const Storage& storage, Way way) {
  const int word = message.lanes * bytes(storage.type);
  if (word != 2 && word != 4) return message;
  // Where warps multiply in pairs, each sends its own messages.
  const int lanes = plan.target.lanes;
  const Expr lane = index_variable("lane", {0, lanes - 1});
  const int64_t last_warp = plan.lane->range.max / lanes;
  const Expr warp = last_warp == 0 ? 0 : index_variable("warp", {0, last_warp});
  const ExprMap<Expr> apart{{plan.lane, warp * lanes + lane}};
  const Expr offset = substitute(message.offset, apart);
  const Expr predicate = substitute(message.predicate, apart);
  if (coefficient(offset, lane) != word || uses(predicate, lane)) return message;
  const Expr start = offset - lane * word;
  const int alignment = way == Way::Load && storage.argument != Storage::kShared ? 4 : 16;
  if (storage.alignment < alignment || !is_multiple(start, alignment)) return message;
  const auto joined = [&](const Expr& e) {
    return last_warp == 0 ? e : substitute(e, {{warp, plan.lane / lanes}});
  };
  message.offset = joined(start);
  message.predicate = joined(predicate);
  message.word_bytes = word;
  return message;
}

Access with_blocks(Access access, const Plan& plan, Way way) {
  std::vector<Message> parts;
  for (Message& message : access.messages)
    parts.push_back(as_block(std::move(message), plan, access.storage, way));
  access.messages.clear();
  std::vector<Place> moved;
  for (size_t at = 0; at < parts.size();) {
    const Message& first = parts[at];
    const auto follows = [&](size_t i) {
      const Message& next = parts[at + i];
      return next.word_bytes == first.word_bytes && next.predicate == first.predicate &&
             next.offset == first.offset + static_cast<int64_t>(i) * plan.target.lanes * first.word_bytes;
    };
    size_t run = 1;
    while (first.word_bytes != 0 && run < kMostWords && at + run < parts.size() && follows(run)) run++;
    run = std::bit_floor(run);
    for (size_t i = 0; i < run; i++)
      moved.push_back({static_cast<int>(access.messages.size()), static_cast<int>(i) * first.lanes});
    access.messages.emplace_back(first).lanes *= static_cast<int>(run);
    at += run;
  }
  for (std::vector<Place>& group : access.groups) {
    for (Place& place : group) {
      if (place.message != Place::kNowhere)
        place = {moved[place.message].message, moved[place.message].lane + place.lane};
    }
  }
  return access;
}

}  // namespace

Access plan_warp_access(const Plan& plan, const View& view, const Position& position,
                        std::span<const Group> groups, Way way) {
  const bool together = plan.lane->op == Op::Variable && !view.needs_decoding();
  if (together && plan.target.rectangle_messages && view.storage.argument != Storage::kShared) {
    if (std::optional<Access> access = plan_rectangles(plan, view, position, groups, way))
      return std::move(*access);
  }
  Access access = plan_access(view, position, groups, plan.target);
  return together && plan.target.block_messages ? with_blocks(std::move(access), plan, way) : access;
}

std::vector<Access> plan_prefetches(const Plan& plan, std::span<const Access> reads,
                                    std::array<Operand, 2> operands) {
  const Nest& nest = plan.nest;
  int level = nest.sum_level;
  // What is asked for too early has left the cache when its turn comes.
  while (level < nest.body_level &&
         (nest.loops[level].count == 1 || nest.turns(level + 1, nest.body_level) > kMostStepsAhead))
    level++;
  if (level == nest.body_level || plan.loops[level].variable->op != Op::Variable) return {};
  const Counter& loop = plan.loops[level];
  const int64_t distance =
      std::min(ceil_div(kStepsAhead, nest.turns(level + 1, nest.body_level)), loop.variable->range.max);
  const ExprMap<Expr> later{{loop.variable, loop.variable + distance}};
  std::vector<Access> prefetches;
  for (size_t r = 0; r < reads.size(); r++) {
    if (reads[r].messages.empty() || !reads[r].messages[0].rectangle) continue;
    Expr turn = 0;
    int64_t peers = 1;
    for (size_t i = nest.body_level; i < nest.loops.size(); i++) {
      if (nest.loops[i].binding != Binding::Threads || spans(operands[r], nest.loops[i].role)) continue;
      turn = turn + plan.loops[i].variable * peers;
      peers *= nest.loops[i].count;
    }
    Access& ahead = prefetches.emplace_back(Access{reads[r].storage, reads[r].messages});
    for (Message& message : ahead.messages) {
      message.predicate = equal(loop.variable % peers, turn) & (loop.variable + distance < loop.end);
      message.offset = substitute(message.offset, later);
      for (Expr& field : message.surface) field = substitute(field, later);
    }
  }
  return prefetches;
}

}  // namespace convjit

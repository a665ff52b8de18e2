#include "plan/access/prefetch.h"

#include <algorithm>
#include <set>

#include "plan/access/warp_access.h"
#include "support/arithmetic.h"
#include "target/transfers.h"

namespace convjit {
namespace {

// How far prefetches run ahead of the loads, at least and at most. What is asked for too early has left the
// cache when its turn comes.
constexpr int64_t kStepsAhead = 3;
constexpr int64_t kMostStepsAhead = 32;
constexpr int64_t kMostFirstRounds = 2;  // in each of which every warp asks for one step
constexpr size_t kMostLineMessages = 8;  // of a step; more cost as much as they save
constexpr int kWord = 4;
constexpr int64_t kMostSharingTiles = 64;  // With more, the first one's wait no longer counts.
constexpr int64_t kMostLinesOfStep = 4;    // More would crowd out the loads.

// The messages that ask for what `read` takes, or none.
std::vector<Transfer> hints_for(const Frame& frame, const Access& read) {
  if (read.storage.argument == Storage::kShared || read.transfers.empty()) return {};
  if (std::holds_alternative<RectangleTransfer>(read.transfers[0].kind)) return read.transfers;
  if (!frame.target.line_prefetches || read.transfers.size() > kMostLineMessages) return {};
  std::vector<Transfer> hints;
  for (const Transfer& transfer : read.transfers) {
    const int size = transfer.lanes * bits(read.storage.type) / 8;
    if (size < kWord) return {};
    // The lanes spread over a block.
    const bool block = std::holds_alternative<BlockTransfer>(transfer.kind);
    hints.push_back({.offset = transfer.offset + (block ? frame.lane % frame.target.lanes * size : 0),
                     .predicate = transfer.predicate});
  }
  return hints;
}

// The warps that read the same part of an operand, and this one's number among them.
struct Peers {
  int64_t count = 1;
  Expr number = 0;
};

Peers peers_of(const Frame& frame, Operand operand) {
  Peers peers;
  for (size_t i = frame.nest.body_level; i < frame.nest.loops.size(); i++) {
    const NestLoop& loop = frame.nest.loops[i];
    if (loop.binding != Binding::Threads || spans(operand, loop.role)) continue;
    peers.number = peers.number + frame.loops[i].variable * peers.count;
    peers.count *= loop.count;
  }
  return peers;
}

Prefetch moved(const Access& read, std::vector<Transfer> hints, const ExprMap<Expr>& values, Expr due) {
  for (Transfer& hint : hints) substitute(hint, values);
  return {std::move(due), read.storage, std::move(hints)};
}

// The cache lines that a step reads, as evenly spaced runs of equal length.
struct Lines {
  int64_t count = 0;
  int64_t run = 1;
  int64_t pitch = 0;  // bytes from one run to the next

  Expr offset(const Expr& line) const { return line / run * pitch + line % run * kCoreLineBytes; }
};

// They count from the first transfer, and are none if the transfers follow no such pattern.
Lines lines_of(const Access& read) {
  std::set<int64_t> starts;
  for (const Transfer& transfer : read.transfers) {
    const std::optional<int64_t> distance = as_constant(transfer.offset - read.transfers[0].offset);
    if (!distance) return {};
    starts.insert(floor_div(*distance, kCoreLineBytes) * kCoreLineBytes);
  }
  Lines lines{.count = std::ssize(starts)};
  while (starts.contains(lines.run * kCoreLineBytes)) lines.run++;
  if (lines.run < lines.count) lines.pitch = *std::next(starts.begin(), lines.run);
  for (int64_t line = 0; line < lines.count; line++) {
    if (!starts.contains(evaluate(lines.offset(line)))) return {};
  }
  return lines;
}

bool moves_along_b(const Frame& frame, int level) {
  return frame.nest.loops[level].count > 1 && spans(Operand::B, frame.nest.loops[level].role);
}

// The values that the loops outside `level` have when B next changes.
ExprMap<Expr> next_panel(const Frame& frame, int level) {
  ExprMap<Expr> values;
  Expr carry = 1;
  while (level-- > 0) {
    const Counter& loop = frame.loops[level];
    if (!moves_along_b(frame, level) || loop.variable->op != Op::Variable) continue;
    const Expr wraps = loop.end <= loop.variable + carry;
    values[loop.variable] = select(wraps, 0, loop.variable + carry);
    carry = select(wraps, 1, 0);
  }
  return values;
}

}  // namespace

Prefetches plan_panel_prefetch(const Frame& frame, const Access& b) {
  if (!frame.target.is_cpu() || b.storage.argument == Storage::kShared || frame.tiling.hold_of(Operand::B))
    return {};
  int level = frame.nest.body_level;
  int64_t tiles = 1;
  Expr tile = 0;
  for (; level > 0 && (tiles == 1 || !moves_along_b(frame, level - 1)); level--) {
    if (spans(Operand::B, frame.nest.loops[level - 1].role)) continue;
    tile = tile + frame.loops[level - 1].variable * tiles;
    tiles *= frame.nest.loops[level - 1].count;
  }
  const ExprMap<Expr> next = next_panel(frame, level);
  const Lines lines = lines_of(b);
  const int64_t share = ceil_div(lines.count, tiles);
  if (next.empty() || share == 0 || tiles > kMostSharingTiles || share > kMostLinesOfStep) return {};
  const Expr start = substitute(b.transfers[0].offset, next);
  const Expr first = min(tile * share, lines.count - share);
  Prefetch ahead{boolean(true), b.storage};
  for (int64_t line = 0; line < share; line++) {
    const Expr offset = start + lines.offset(first + line);
    ahead.transfers.push_back({.offset = offset, .predicate = (0 <= offset) & (offset < b.storage.span)});
  }
  return {.later = {std::move(ahead)}};
}

Prefetches plan_prefetches(const Frame& frame, std::span<const Access> reads) {
  const Nest& nest = frame.nest;
  int level = nest.sum_level;
  while (level < nest.body_level &&
         (nest.loops[level].count == 1 || nest.turns(level + 1, nest.body_level) > kMostStepsAhead))
    level++;
  if (level == nest.body_level || frame.loops[level].variable->op != Op::Variable) return {};
  const Counter& loop = frame.loops[level];
  const int64_t inner = nest.turns(level + 1, nest.body_level);
  const int64_t distance = std::min(ceil_div(kStepsAhead, inner), loop.variable->range.max);
  Expr step = 0;  // It only has to differ from one step to the next.
  for (int i = level; i < nest.body_level; i++) step = step + frame.loops[i].variable;

  Prefetches made;
  for (size_t r = 0; r < reads.size(); r++) {
    const std::vector<Transfer> hints = hints_for(frame, reads[r]);
    if (hints.empty()) continue;
    const Peers peers = peers_of(frame, frame.multiplier().operand(static_cast<int>(r)));
    made.later.push_back(
        moved(reads[r], hints, {{loop.variable, loop.variable + distance}},
              equal(step % peers.count, peers.number) & (loop.variable + distance < loop.end)));
    // A piece of a split sum starts anywhere.
    if (frame.tiling.reduction != Reduction::Whole) continue;
    for (int64_t round = 0; round < std::min(kMostFirstRounds, ceil_div(distance * inner, peers.count));
         round++) {
      Expr rest = peers.number + round * peers.count;
      Expr due = rest < distance * inner;
      ExprMap<Expr> values;
      for (int i = nest.body_level - 1; i >= nest.sum_level; i--) {
        const Counter& counter = frame.loops[i];
        const Expr value = counter.begin + (i > level ? rest % nest.loops[i].count : i == level ? rest : 0);
        due = due & (value < counter.end);
        if (counter.variable->op == Op::Variable) values[counter.variable] = value;
        rest = rest / nest.loops[i].count;
      }
      made.first.push_back(moved(reads[r], hints, values, substitute(due, values)));
    }
  }
  return made;
}

}  // namespace convjit

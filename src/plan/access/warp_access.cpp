#include "plan/access/warp_access.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"

namespace convjit {
namespace {

constexpr size_t kMostWords = 8;

// The transfer as a block of one word for each lane, if the lanes' words are neighbours under one mask.
Transfer as_block(Transfer transfer, const Expr& lane, const Storage& storage, Use use) {
  const int word = transfer.lanes * bytes(storage.type);
  if ((word != 2 && word != 4) || coefficient(transfer.offset, lane) != word ||
      uses(transfer.predicate, lane))
    return transfer;
  const Expr start = transfer.offset - lane * word;
  const int alignment = use != Use::Store && storage.argument != Storage::kShared ? 4 : 16;
  if (storage.alignment < alignment || !is_multiple(start, alignment)) return transfer;
  transfer.offset = start;
  transfer.kind = BlockTransfer{word};
  return transfer;
}

Access with_blocks(Access access, const Expr& lane, Use use) {
  const int64_t lanes = lane->range.max + 1;
  std::vector<Transfer> parts;
  for (Transfer& transfer : access.transfers)
    parts.push_back(as_block(std::move(transfer), lane, access.storage, use));
  access.transfers.clear();
  std::vector<LaneSource> moved;
  for (size_t at = 0; at < parts.size();) {
    const Transfer& first = parts[at];
    const auto* block = std::get_if<BlockTransfer>(&first.kind);
    const auto follows = [&](size_t i) {
      const Transfer& next = parts[at + i];
      return next.kind.index() == first.kind.index() && next.lanes == first.lanes &&
             next.predicate == first.predicate &&
             next.offset == first.offset + static_cast<int64_t>(i) * lanes * block->word_bytes;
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

// The variable that tells the lanes of a warp apart, or nothing if they do not all take part alike.
Expr thread_number(const Frame& frame) {
  if (frame.matrix()) return frame.lane;
  const auto slices = [](const NestLoop& loop) {
    return loop.binding == Binding::Threads && loop.role == Role::K;
  };
  const bool whole_warps = frame.nest.count(Binding::Threads) == frame.outline.team_threads;
  return frame.gemm.b && whole_warps && std::ranges::none_of(frame.nest.loops, slices) ? frame.member
                                                                                       : Expr();
}

}  // namespace

void substitute(Transfer& transfer, const ExprMap<Expr>& values) {
  transfer.offset = substitute(transfer.offset, values);
  transfer.predicate = substitute(transfer.predicate, values);
  if (auto* rectangle = std::get_if<RectangleTransfer>(&transfer.kind)) {
    for (Expr& field : rectangle->surface) field = substitute(field, values);
  }
}

Access plan_warp_access(const Frame& frame, const View& view, const Position& position,
                        std::span<const Group> groups, Use use) {
  const Target& target = frame.target;
  const Expr thread = target.block_messages || target.rectangle_messages ? thread_number(frame) : Expr();
  if (!thread.defined() || view.needs_decoding() || view.is_computed())
    return plan_access(view, position, groups, target);

  const Expr lane = index_variable("lane", {0, target.lanes - 1});
  const Expr warp = index_variable("warp", {0, thread->range.max / target.lanes});
  Position apart = position;
  for (Expr& base : apart.base)
    base = substitute(base, {{thread, warp->range.max == 0 ? lane : warp * target.lanes + lane}});
  std::optional<Access> access;
  if (target.rectangle_messages && view.storage.argument != Storage::kShared)
    access = plan_rectangles(view, apart, lane, groups, use);
  if (!access) {
    access = plan_access(view, apart, groups, target);
    if (target.block_messages) access = with_blocks(std::move(*access), lane, use);
  }
  for (Transfer& transfer : access->transfers)
    substitute(transfer, {{lane, thread % target.lanes}, {warp, thread / target.lanes}});
  return std::move(*access);
}

}  // namespace convjit

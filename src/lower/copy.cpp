#include "lower/copy.h"

#include <algorithm>

#include "lower/transfers.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

// By input of the copy's formula, what a thread has read once for all its pieces.
using Steady = std::vector<std::optional<Reader>>;

std::vector<Expr> read_piece(Context& context, const ThreadCopy& copy, const Expr& active,
                             const Steady& steady = {}) {
  if (copy.asynchronous) {
    const Transfer& from = copy.from.transfers[0];
    const Address source = context.address(copy.from.storage, from.offset, Way::Load);
    context.b.when(active, [&] {
      context.b.call(instruction::AsyncCopy{source.pointer, from.lanes * bytes(copy.from.storage.type)},
                     {context.address(copy.to.storage, copy.to.transfers[0].offset, Way::Store).offset,
                      source.offset, context(from.predicate)});
    });
    return {};
  }
  Reader reader(context, copy.from, copy.to.storage.type, active);
  for (size_t i = 0; i < steady.size(); i++) {
    if (const std::optional<Reader>& loaded = steady[i]) reader.share_input(i, *loaded);
  }
  std::vector<Expr> groups;
  for (size_t g = 0; g < copy.from.groups.size(); g++) groups.push_back(reader.group(static_cast<int>(g)));
  return groups;
}

void write_piece(Context& context, const ThreadCopy& copy, const std::vector<Expr>& groups,
                 const Expr& active) {
  Writer writer(context, copy.to, active);
  for (size_t g = 0; g < groups.size(); g++) writer.group(static_cast<int>(g), groups[g]);
}

void copy_alone(Context& context, const ThreadCopy& copy, std::span<const Counter> pieces) {
  if (pieces.empty()) {
    write_piece(context, copy, read_piece(context, copy, boolean(true)), boolean(true));
    return;
  }
  context.b.loop(pieces[0].variable->name, 0, pieces[0].end, [&](const Expr& value) {
    context.bind(pieces[0].variable, value);
    copy_alone(context, copy, pieces.subspan(1));
  });
}

// Binds a thread's piece of a turn, and returns whether there is one.
Expr enter_piece(Context& context, const ThreadCopy& copy, const Crew& crew, const Expr& turn) {
  const Expr number = turn * crew.threads + crew.thread;
  Expr rest = number;
  for (auto piece = copy.pieces.rbegin(); piece != copy.pieces.rend(); ++piece) {
    context.bind(piece->variable, piece + 1 == copy.pieces.rend() ? rest : rest % piece->end);
    rest = rest / piece->end;
  }
  return number < copy.count();
}

// A thread's innermost counters are the same in every turn, where their product divides the threads. So it
// keeps to the same channels, and their scales and shifts need not be read again.
Steady read_steady_inputs(Context& context, const ThreadCopy& copy, const Crew& crew) {
  std::span<const Counter> moving = copy.pieces;
  for (int64_t threads = crew.threads; moving.size() > 1 && threads % evaluate(moving.back().end) == 0;) {
    threads /= evaluate(moving.back().end);
    moving = moving.first(moving.size() - 1);
  }
  const auto moves = [&](const Transfer& transfer) {
    return std::ranges::any_of(moving, [&](const Counter& piece) {
      return uses(transfer.offset, piece.variable) || uses(transfer.predicate, piece.variable);
    });
  };
  Steady steady(copy.from.inputs.size());
  for (size_t i = 0; i < steady.size(); i++) {
    const Access& input = copy.from.inputs[i];
    if (input.value.defined() || std::ranges::any_of(input.transfers, moves)) continue;
    Reader& reader =
        steady[i].emplace(context, input, input.variable->type.scalar, enter_piece(context, copy, crew, 0));
    for (int g = 0; g < std::ssize(input.groups); g++) reader.group(g);
  }
  return steady;
}

void copy_boxes(Context& context, const TmaCopy& copy, const Expr& slot, const Expr& signal) {
  const int map = context.tensor_map(copy, signal.defined() ? Way::Load : Way::Store);
  for (const TmaCopy::Box& box : copy.boxes) {
    std::vector<Expr> arguments{slot + box.offset};
    if (signal.defined()) arguments.push_back(signal);
    for (const Expr& coordinate : box.coordinates) arguments.push_back(context(coordinate));
    context.b.call(signal.defined() ? Instruction(instruction::TileLoad{map}) : instruction::TileStore{map},
                   std::move(arguments));
  }
}

}  // namespace

void copy_tiles(Context& context, const TmaCopy& copy, const Expr& slot, const Expr& signal) {
  const auto copy_from = [&](const auto& self, std::span<const TmaCopy> later) -> void {
    if (later.empty()) return copy_boxes(context, copy, slot, signal);
    context.b.when(
        context(later.back().reached), [&] { copy_boxes(context, later.back(), slot, signal); },
        [&] { self(self, later.first(later.size() - 1)); });
  };
  copy_from(copy_from, copy.later_segments);
}

void copy_by_threads(Context& context, const ThreadCopy& copy, const Crew& crew) {
  if (crew.threads == 1) {
    copy_alone(context, copy, copy.pieces);
    return;
  }
  const int64_t turns = ceil_div(copy.count(), crew.threads);
  const int64_t rounds = ceil_div(turns, copy.batch);
  const int64_t batch = ceil_div(turns, rounds);
  const Steady steady = read_steady_inputs(context, copy, crew);
  context.b.loop("round", 0, rounds, [&](const Expr& round) {
    const auto enter = [&](int64_t turn) { return enter_piece(context, copy, crew, round * batch + turn); };
    std::vector<std::vector<Expr>> values;
    for (int64_t turn = 0; turn < batch; turn++)
      values.push_back(read_piece(context, copy, enter(turn), steady));
    for (int64_t turn = 0; turn < batch; turn++) write_piece(context, copy, values[turn], enter(turn));
  });
}

Share fetch_share(Context& context, const ThreadCopy& copy, const Crew& crew) {
  Share share;
  for (int64_t turn = 0; turn * crew.threads < copy.count(); turn++)
    share.push_back(read_piece(context, copy, enter_piece(context, copy, crew, turn)));
  return share;
}

void store_share(Context& context, const ThreadCopy& copy, const Crew& crew, const Share& share) {
  for (int64_t turn = 0; turn < std::ssize(share); turn++)
    write_piece(context, copy, share[turn], enter_piece(context, copy, crew, turn));
}

}  // namespace convjit

#include "lower/copy.h"

#include <algorithm>
#include <map>

#include "lower/transfers.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

// A piece's inputs are loaded a round ahead if they have no more lanes than this, as a scale for each pixel
// has.
constexpr int kMostLanesAhead = 2;

// By input of the copy's formula, the values of its transfers if they have been loaded beforehand.
using Loaded = std::map<size_t, std::vector<Expr>>;

std::vector<Expr> read_piece(Context& context, const ThreadCopy& copy, const Expr& active,
                             const Loaded& loaded = {}) {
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
  for (const auto& [input, values] : loaded) reader.supply_input(input, values);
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

// The inputs of a copy's formula that are not loaded with their piece.
struct EarlyInputs {
  // A thread's innermost counters are the same in every turn, where their product divides the threads. So it
  // keeps to the same channels, and their scales and shifts need not be read again.
  std::vector<size_t> steady;
  std::vector<size_t> ahead;  // Each round loads those of the next, and so does not wait for global memory.
};

EarlyInputs early_inputs(const ThreadCopy& copy, const Crew& crew) {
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
  EarlyInputs early;
  for (size_t i = 0; i < copy.from.inputs.size(); i++) {
    const Access& input = copy.from.inputs[i];
    int lanes = 0;
    for (const Transfer& transfer : input.transfers) lanes += transfer.lanes;
    if (input.value.defined()) continue;
    if (std::ranges::none_of(input.transfers, moves)) {
      early.steady.push_back(i);
    } else if (lanes <= kMostLanesAhead && copy.from.storage.argument == Storage::kShared) {
      early.ahead.push_back(i);
    }
  }
  return early;
}

Loaded load_inputs(Context& context, const ThreadCopy& copy, std::span<const size_t> numbers,
                   const Expr& active) {
  Loaded loaded;
  for (const size_t number : numbers) {
    const Access& input = copy.from.inputs[number];
    loaded[number] = Reader(context, input, input.variable->type.scalar, active).load_all();
  }
  return loaded;
}

void copy_boxes(Context& context, const TmaCopy& copy, const Expr& slot, const Expr& signal, bool multicast) {
  const int map = context.tensor_map(copy, signal.defined() ? Way::Load : Way::Store);
  for (const TmaCopy::Box& box : copy.boxes) {
    std::vector<Expr> arguments{slot + box.offset};
    if (signal.defined()) arguments.push_back(signal);
    for (const Expr& coordinate : box.coordinates) arguments.push_back(context(coordinate));
    context.b.call(
        signal.defined() ? Instruction(instruction::TileLoad{map, multicast}) : instruction::TileStore{map},
        std::move(arguments));
  }
}

}  // namespace

void copy_tiles(Context& context, const TmaCopy& copy, const Expr& slot, const Expr& signal, bool multicast) {
  const auto copy_from = [&](const auto& self, std::span<const TmaCopy> later) -> void {
    if (later.empty()) return copy_boxes(context, copy, slot, signal, multicast);
    context.b.when(
        context(later.back().reached), [&] { copy_boxes(context, later.back(), slot, signal, multicast); },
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
  Builder& b = context.b;
  const auto enter = [&](const Expr& round, int64_t turn) {
    return enter_piece(context, copy, crew, round * batch + turn);
  };
  const EarlyInputs early = early_inputs(copy, crew);
  const Loaded steady = load_inputs(context, copy, early.steady, enter(0, 0));
  std::vector<Loaded> ahead;  // by turn
  for (int64_t turn = 0; turn < batch; turn++) {
    for (auto& [input, values] :
         ahead.emplace_back(load_inputs(context, copy, early.ahead, enter(0, turn)))) {
      for (Expr& value : values) value = b.mutable_variable("ahead", value);
    }
  }
  b.loop("round", 0, rounds, [&](const Expr& round) {
    std::vector<Loaded> next;
    for (int64_t turn = 0; turn < batch; turn++)
      next.push_back(load_inputs(context, copy, early.ahead, enter(round + 1, turn)));
    std::vector<std::vector<Expr>> values;
    for (int64_t turn = 0; turn < batch; turn++) {
      Loaded loaded = ahead[turn];
      loaded.insert(steady.begin(), steady.end());
      values.push_back(read_piece(context, copy, enter(round, turn), loaded));
    }
    for (int64_t turn = 0; turn < batch; turn++) write_piece(context, copy, values[turn], enter(round, turn));
    for (int64_t turn = 0; turn < batch; turn++) {
      for (const auto& [input, variables] : ahead[turn]) {
        for (size_t i = 0; i < variables.size(); i++) b.assign(variables[i], next[turn].at(input)[i]);
      }
    }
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

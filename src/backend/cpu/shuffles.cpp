#include "backend/cpu/shuffles.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

namespace convjit::cpu {
namespace {

using Lanes = std::vector<int64_t>;

// Vector instructions interleave within pieces of this size, and move such pieces whole.
constexpr int kSegmentBits = 128;
constexpr int kWordBits = 32;

struct Piece {
  Value value;
  Lanes holds;  // for each lane, its position in the operands laid end to end, or -1
};

int64_t position(std::span<const int64_t> lanes, int64_t wanted) {
  const auto found = std::ranges::find(lanes, wanted);
  return found == lanes.end() ? -1 : found - lanes.begin();
}

Lanes joined(const Piece& a, const Piece& b) {
  Lanes both = a.holds;
  both.insert(both.end(), b.holds.begin(), b.holds.end());
  return both;
}

Lanes picked(const Lanes& from, const Lanes& picks) {
  Lanes result;
  for (const int64_t pick : picks) result.push_back(pick < 0 ? -1 : from[pick]);
  return result;
}

Lanes positions(const Lanes& holds, std::span<const int64_t> wanted) {
  Lanes picks;
  for (const int64_t lane : wanted) picks.push_back(position(holds, lane));
  return picks;
}

// Alternating runs of `run` lanes of two vectors, from the lower or upper half of each span.
Lanes interleave(int lanes, int run, int span, int half) {
  Lanes picks;
  for (int i = 0; i < lanes; ++i) {
    const int within = i % span;
    picks.push_back(within / run % 2 * lanes + (i - within) + half * span / 2 + within / (2 * run) * run +
                    within % run);
  }
  return picks;
}

std::optional<Lanes> covering_interleave(const Lanes& both, std::span<const int64_t> wanted, int run,
                                         int segment) {
  const int lanes = static_cast<int>(both.size() / 2);
  if (!std::has_single_bit(both.size()) || 2 * run > lanes) return std::nullopt;
  for (const int half : {0, 1}) {
    const Lanes picks = interleave(lanes, run, std::min(lanes, std::max(segment, 2 * run)), half);
    const Lanes kept = picked(both, picks);
    const auto is_lost = [&](int64_t lane) { return position(both, lane) >= 0 && position(kept, lane) < 0; };
    if (std::ranges::none_of(wanted, is_lost)) return picks;
  }
  return std::nullopt;
}

void widen(Function& f, Piece& piece, int lanes) {
  Lanes picks(lanes, -1);
  std::iota(picks.begin(), picks.begin() + piece.value.lanes, 0);
  piece = {f.shuffle(piece.value, piece.value.with("undef"), picks), picked(piece.holds, picks)};
}

// The operands that supply a lane, in the order of their first use.
std::vector<Piece> used_pieces(const std::vector<Value>& operands, std::span<const int64_t> lanes) {
  std::vector<int64_t> starts = {0};
  for (const Value& operand : operands) starts.push_back(starts.back() + operand.lanes);
  std::vector<bool> used(operands.size());
  std::vector<Piece> pieces;
  for (const int64_t lane : lanes) {
    const auto operand = std::ranges::upper_bound(starts, lane) - starts.begin() - 1;
    if (used[operand]) continue;
    used[operand] = true;
    pieces.push_back({operands[operand], Lanes(operands[operand].lanes)});
    std::iota(pieces.back().holds.begin(), pieces.back().holds.end(), starts[operand]);
  }
  return pieces;
}

// Narrow lanes that move as whole words, as a dot product's do, have cheaper instructions that way.
std::optional<Value> shuffle_words(Function& f, const std::vector<Value>& operands,
                                   std::span<const int64_t> lanes, int element_bits) {
  const int count = static_cast<int>(lanes.size());
  const int per_word = element_bits >= 8 ? kWordBits / element_bits : 0;
  if (per_word < 2 || count % per_word != 0 || count == per_word) return std::nullopt;
  const Value shape{"", operands[0].element, count};
  if (std::equal(lanes.begin() + per_word, lanes.end(), lanes.begin())) {
    const Value word = print_shuffle(f, operands, lanes.first(per_word), element_bits);
    return f.bitcast(f.splat(f.bitcast(word, {"", "i32"}), count / per_word), shape);
  }
  Lanes picks;
  for (int i = 0; i < count; ++i) {
    if (i % per_word == 0) picks.push_back(lanes[i] / per_word);
    if (lanes[i] != picks.back() * per_word + i % per_word) return std::nullopt;
  }
  if (std::ranges::any_of(operands, [&](const Value& operand) { return operand.lanes % per_word != 0; }))
    return std::nullopt;
  std::vector<Value> words;
  for (const Value& operand : operands)
    words.push_back(f.bitcast(operand, {"", "i32", operand.lanes / per_word}));
  return f.bitcast(print_shuffle(f, words, picks, kWordBits), shape);
}

}  // namespace

Value print_shuffle(Function& f, const std::vector<Value>& operands, std::span<const int64_t> lanes,
                    int element_bits) {
  if (std::optional<Value> words = shuffle_words(f, operands, lanes, element_bits)) return std::move(*words);
  std::vector<Piece> pieces = used_pieces(operands, lanes);
  if (pieces.size() == 1) {
    return f.shuffle(pieces[0].value, pieces[0].value.with("undef"), positions(pieces[0].holds, lanes));
  }
  for (int run = 1; pieces.size() > 1; run *= 2) {
    std::vector<Piece> merged;
    for (size_t i = 0; i + 1 < pieces.size(); i += 2) {
      Piece& a = pieces[i];
      Piece& b = pieces[i + 1];
      const int width = std::max(a.value.lanes, b.value.lanes);
      widen(f, a, width);
      widen(f, b, width);
      const Lanes both = joined(a, b);
      const auto shared = pieces.size() > 2
                              ? covering_interleave(both, lanes, run, kSegmentBits / element_bits)
                              : std::nullopt;
      const Lanes picks = shared ? *shared : positions(both, lanes);
      merged.push_back({f.shuffle(a.value, b.value, picks), picked(both, picks)});
    }
    if (pieces.size() % 2 == 1) merged.push_back(std::move(pieces.back()));
    pieces = std::move(merged);
  }
  return pieces[0].value;
}

}  // namespace convjit::cpu

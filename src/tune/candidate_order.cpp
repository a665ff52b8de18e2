#include "tune/candidate_order.h"

#include <algorithm>
#include <limits>

namespace convjit {
namespace {

int loops_not_in(const Tiling& tiling, const Tiling& other) {
  const auto is_missing = [&](const Split& loop) {
    return std::ranges::find(other.loops, loop) == other.loops.end();
  };
  return static_cast<int>(std::ranges::count_if(tiling.loops, is_missing));
}

// The number of loops and settings in which two tilings differ. It is at least 1, since 0 marks what is
// taken.
int distance(const Tiling& a, const Tiling& b) {
  const Formulation& x = a.formulation;
  const Formulation& y = b.formulation;
  const auto depth = [](const Tiling& tiling, int operand) {
    return tiling.stage[operand] ? tiling.stage[operand]->depth : -1;
  };
  const bool same[] = {x.pack == y.pack,
                       x.repack == y.repack,
                       x.windows == y.windows,
                       x.expand == y.expand,
                       x.subsample == y.subsample,
                       x.weights == y.weights,
                       x.fusions == y.fusions,
                       x.decoding == y.decoding,
                       x.bias == y.bias,
                       x.winograd == y.winograd,
                       x.places == y.places,
                       a.transformers == b.transformers,
                       depth(a, 0) == depth(b, 0),
                       depth(a, 1) == depth(b, 1),
                       a.hold == b.hold,
                       a.stage_result == b.stage_result,
                       a.input_slots == b.input_slots,
                       a.reduction == b.reduction,
                       a.batches == b.batches,
                       a.teams == b.teams,
                       a.occupancy == b.occupancy,
                       a.copiers == b.copiers,
                       a.gathers == b.gathers,
                       a.cluster == b.cluster};
  return std::max(
      1, loops_not_in(a, b) + loops_not_in(b, a) + static_cast<int>(std::ranges::count(same, false)));
}

}  // namespace

CandidateOrder::CandidateOrder(const std::vector<Candidate>& ranked) {
  for (const Candidate& candidate : ranked) entries_.push_back({candidate, std::numeric_limits<int>::max()});
}

std::optional<CandidateOrder::Pick> CandidateOrder::next(const std::optional<Tiling>& fastest) {
  const int turn = turn_++;
  const auto cost = [&](const Entry& entry) -> double {
    if (turn < kTrustedRanks) return 0;
    if (fastest && turn % 2 == 0) return distance(entry.candidate.tiling, *fastest);
    return std::max(entry.candidate.predicted_us, 1e-3) / entry.isolation;
  };
  const Entry* best = nullptr;
  double best_cost = 0;
  for (const Entry& entry : entries_) {
    if (entry.isolation == 0) continue;
    const double entry_cost = cost(entry);
    if (best != nullptr && entry_cost >= best_cost) continue;
    best = &entry;
    best_cost = entry_cost;
  }
  if (best == nullptr) return std::nullopt;
  return take(best->candidate.tiling);
}

CandidateOrder::Pick CandidateOrder::take(const Tiling& tiling) {
  Pick pick{{tiling}};
  for (size_t rank = 0; rank < entries_.size(); ++rank) {
    Entry& entry = entries_[rank];
    if (entry.candidate.tiling == tiling) {
      pick = {entry.candidate, static_cast<int>(rank)};
      entry.isolation = 0;
    } else if (entry.isolation > 1) {
      entry.isolation = std::min(entry.isolation, distance(entry.candidate.tiling, tiling));
    }
  }
  return pick;
}

}  // namespace convjit

#include "runtime/picker.h"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <limits>

namespace convjit {
namespace {

// "m128n64,halo" has the terms halo, m128 and n64. A bare number is told apart by its position.
std::vector<std::string> terms_of(const std::string& tiling) {
  std::vector<std::string> terms;
  bool open = false;
  for (const unsigned char c : tiling) {
    const bool digit = std::isdigit(c) != 0;
    const bool letter = std::isalpha(c) != 0 || c == '_' || c == '=';
    if (open && letter && std::isdigit(terms.back().back()) != 0) open = false;
    if (!open && (digit || letter)) terms.push_back(digit ? format("{}#", terms.size()) : "");
    open = digit || letter;
    if (open) terms.back() += static_cast<char>(c);
  }
  std::sort(terms.begin(), terms.end());
  return terms;
}

// At least 1, since 0 marks what is taken.
int distance(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  std::vector<std::string_view> different;
  std::set_symmetric_difference(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(different));
  return std::max(1, static_cast<int>(different.size()));
}

}  // namespace

Picker::Picker(const std::vector<Candidate>& ranked) {
  for (const Candidate& candidate : ranked) {
    entries_.push_back({candidate, terms_of(candidate.tiling), std::numeric_limits<int>::max()});
  }
}

std::optional<Picker::Pick> Picker::next(const std::string& fastest) {
  const int turn = turn_++;
  const bool neighbour = !fastest.empty() && turn % 2 == 0;
  const Terms fastest_terms = terms_of(fastest);
  const auto cost = [&](const Entry& entry) -> double {
    if (turn < kTrustedRanks) return 0;
    if (neighbour) return distance(entry.terms, fastest_terms);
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

Picker::Pick Picker::take(const std::string& tiling) {
  const Terms terms = terms_of(tiling);
  Pick pick{{tiling}};
  for (size_t rank = 0; rank < entries_.size(); ++rank) {
    Entry& entry = entries_[rank];
    if (entry.candidate.tiling == tiling) {
      pick = {entry.candidate, static_cast<int>(rank)};
      entry.isolation = 0;
    } else if (entry.isolation > 1) {
      entry.isolation = std::min(entry.isolation, distance(entry.terms, terms));
    }
  }
  return pick;
}

}  // namespace convjit

#include "support/words.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "support/error.h"

namespace convjit {
namespace {

// clang-format off
constexpr std::pair<std::string_view, Scalar> kScalarSpellings[] = {
    {"f64", Scalar::F64}, {"fp64", Scalar::F64}, {"float64", Scalar::F64}, {"double", Scalar::F64},
    {"f32", Scalar::F32}, {"fp32", Scalar::F32}, {"float32", Scalar::F32}, {"float", Scalar::F32},
    {"f16", Scalar::F16}, {"fp16", Scalar::F16}, {"float16", Scalar::F16}, {"half", Scalar::F16},
    {"bf16", Scalar::BF16}, {"bfloat16", Scalar::BF16},
    {"f8_e4m3", Scalar::E4M3}, {"e4m3", Scalar::E4M3}, {"fp8_e4m3", Scalar::E4M3},
    {"float8_e4m3fn", Scalar::E4M3},
    {"f8_e5m2", Scalar::E5M2}, {"e5m2", Scalar::E5M2}, {"fp8_e5m2", Scalar::E5M2},
    {"float8_e5m2", Scalar::E5M2},
    {"f4_e2m1", Scalar::E2M1}, {"e2m1", Scalar::E2M1}, {"fp4", Scalar::E2M1}, {"fp4_e2m1", Scalar::E2M1},
    {"float4_e2m1fn", Scalar::E2M1},
    {"e8m0", Scalar::E8M0}, {"float8_e8m0fnu", Scalar::E8M0},
    {"s32", Scalar::S32}, {"i32", Scalar::S32}, {"int32", Scalar::S32},
    {"s8", Scalar::S8}, {"i8", Scalar::S8}, {"int8", Scalar::S8},
    {"u8", Scalar::U8}, {"uint8", Scalar::U8},
};
// clang-format on

// Levenshtein's.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 160;
  std::string quoted = "'";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool inside_character = (code & 0xC0) == 0x80;
    if (quoted.size() > kLongest + (inside_character ? 3 : 0)) return quoted + "...'";
    quoted += code < 0x20 || code == 0x7F ? format("\\x{:02x}", code) : std::string(1, letter);
  }
  return quoted + "'";
}

std::optional<int64_t> to_integer(std::string_view text) { return to_number<int64_t>(text); }

std::optional<double> to_real(std::string_view text) {
  const auto value = to_number<double>(text);
  return value && !std::isnan(*value) ? value : std::nullopt;
}

std::string suggestion(std::string_view word, std::span<const std::string_view> known) {
  const std::string lower = lower_case(word.substr(0, 64));
  const std::string_view stem =
      std::string_view(lower).substr(std::min(lower.find_first_not_of('-'), lower.size()));
  size_t best = std::max<size_t>(2, stem.size() / 3) + 1;
  std::string_view nearest;
  for (const std::string_view candidate : known) {
    size_t distance = edit_distance(lower, candidate);
    // People leave out a prefix or a suffix: --post-ops, gelu.
    if (stem.size() > 3 && candidate.find(stem) != std::string_view::npos)
      distance = std::min<size_t>(distance, 2);
    if (distance < best && distance < stem.size()) {
      best = distance;
      nearest = candidate;
    }
  }
  return nearest.empty() ? "" : format("; did you mean '{}'?", nearest);
}

size_t parse_choice(std::string_view what, std::string_view word, std::span<const std::string_view> known) {
  const auto found = std::find(known.begin(), known.end(), lower_case(word));
  if (found == known.end()) {
    fail_input("{} {} is not one of {}{}", what, quote(word), join(known, ", "), suggestion(word, known));
  }
  return found - known.begin();
}

std::optional<Scalar> to_scalar(std::string_view word) {
  std::string lower = lower_case(word);
  for (const std::string_view library : {"torch.", "numpy.", "np."}) {
    if (lower.starts_with(library)) lower.erase(0, library.size());
  }
  for (const auto& [spelling, type] : kScalarSpellings) {
    if (spelling == lower) return type;
  }
  return std::nullopt;
}

Scalar parse_scalar(std::string_view word) {
  if (const auto type = to_scalar(word)) return *type;
  if (lower_case(word) == "tf32") fail_input("tf32 is not a storage type; use f32 with the math mode tf32");
  for (const std::string_view known_to_onednn : {"s4", "u4", "f4_e3m0"}) {
    if (lower_case(word) == known_to_onednn) fail_not_offered("there is no kernel for the type {}", word);
  }
  std::vector<std::string_view> spellings;
  std::vector<std::string_view> names;
  for (const auto& [spelling, type] : kScalarSpellings) {
    spellings.push_back(spelling);
    if (spelling == name(type)) names.push_back(spelling);
  }
  fail_input("type {} is not one of {}{}", quote(word), join(names, ", "), suggestion(word, spellings));
}

}  // namespace convjit

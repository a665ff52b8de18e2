#include "layout/tag.h"

#include <algorithm>
#include <utility>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kSpatial = "dhw";
constexpr int kRest = -1;  // `x`: the dimensions after those named
constexpr int64_t kMaxBlock = 1 << 20;
constexpr size_t kMaxTagLength = 64;

constexpr std::pair<std::string_view, std::string_view> kWords[] = {
    {"channels_last", "axb"}, {"channels_last_3d", "axb"}, {"channels_first", "abx"}, {"contiguous", "abx"}};

struct Block {
  int dim = 0;
  int64_t size = 1;
};

struct Tag {
  std::vector<int> order;     // outermost first; may hold kRest
  std::vector<Block> blocks;  // outermost first
  int named = 0;              // how many dimensions have a letter
  int leading = 0;            // for the usual names, how many of them are not spatial
  bool has_rest() const { return std::ranges::count(order, kRest) > 0; }
};

[[noreturn]] void fail_tag(std::string_view text, const std::string& rule) {
  fail_input("layout tag {}: {}", quote(text), rule);
}

[[noreturn]] void fail_spelling(std::string_view text, const std::string& rule) {
  constexpr std::string_view kUsual[] = {"nhwc", "nchw",          "ndhwc",          "ncdhw",     "nwc",
                                         "ncw",  "ohwi",          "oihw",           "hwio",      "goihw",
                                         "any",  "channels_last", "channels_first", "contiguous"};
  fail_tag(text, rule + suggestion(text, kUsual));
}

bool holds(std::string_view text, char letter) { return text.find(letter) != std::string_view::npos; }

// The letters of the dimensions in logical order. Turns the spatial run of a usual name into `x`.
std::string choose_letters(std::string& outer, std::string_view blocks, Tag& tag) {
  if (outer.find_first_of("nogihw") == std::string::npos) return "abcdef";
  std::string letters = holds(outer, 'g') ? "goi" : holds(outer, 'o') || holds(outer, 'i') ? "oi" : "nc";
  tag.leading = static_cast<int>(letters.size());
  const std::string_view spatial = kSpatial.substr(holds(outer, 'd') ? 0 : holds(outer, 'h') ? 1 : 2);
  const size_t run = outer.find(spatial);
  if (run != std::string::npos && blocks.find_first_of(kSpatial) == std::string_view::npos) {
    outer.replace(run, spatial.size(), "x");
  } else if (!holds(outer, 'x')) {
    letters += spatial;
  }
  return letters;
}

Tag parse_tag(std::string_view text) {
  if (text.empty() || text.size() > kMaxTagLength)
    fail_tag(text, format("it must have 1 to {} letters", kMaxTagLength));
  std::string lower = lower_case(text);
  for (const auto& [word, meaning] : kWords) {
    if (lower == word) text = lower = meaning;
  }
  std::string outer = lower.substr(0, lower.find_first_of(kDigits));
  std::string_view rest = std::string_view(lower).substr(outer.size());
  // In a tag of mixed case, a capital is a claim that the dimension is blocked.
  if (std::ranges::any_of(text, [](char letter) { return letter >= 'a' && letter <= 'z'; })) {
    for (size_t i = 0; i < outer.size(); ++i) {
      if (text[i] != outer[i] && !holds(rest, outer[i])) {
        fail_spelling(text, format("the capital {} needs a block, as in aBcd16b", text[i]));
      }
    }
  }

  Tag tag;
  const std::string letters = choose_letters(outer, rest, tag);
  const auto dim_of = [&](char letter) {
    if (!holds(letters, letter)) {
      fail_spelling(text, format("{} names no dimension; tags look like nhwc, ohwi, axb or aBcd16b",
                                 quote({&letter, 1})));
    }
    return static_cast<int>(letters.find(letter));
  };
  for (const char letter : outer) {
    const int dim = letter == 'x' ? kRest : dim_of(letter);
    if (std::ranges::count(tag.order, dim) > 0) fail_spelling(text, format("{} occurs twice", letter));
    tag.order.push_back(dim);
    tag.named = std::max({tag.named, tag.leading, dim + 1});
  }
  for (int dim = 0; dim < tag.named; ++dim) {
    if (std::ranges::count(tag.order, dim) == 0) fail_spelling(text, format("{} is missing", letters[dim]));
  }
  while (!rest.empty()) {
    const size_t digits = rest.find_first_not_of(kDigits);
    const auto size = to_integer(rest.substr(0, digits));
    if (digits == std::string_view::npos || !size || *size < 1 || *size > kMaxBlock) {
      fail_tag(text, format("a block is a size from 1 to {} and then a letter", kMaxBlock));
    }
    const int dim = dim_of(rest[digits]);
    if (dim >= tag.named) fail_tag(text, format("the blocked dimension {} is not listed", rest[digits]));
    tag.blocks.push_back({dim, *size});
    rest.remove_prefix(digits + 1);
  }
  return tag;
}

}  // namespace

Layout tag_layout(std::string_view text, std::span<const int64_t> sizes) {
  const Tag tag = parse_tag(text);
  const int rank = static_cast<int>(sizes.size());
  const bool fits =
      tag.has_rest() ? (rank == 1 ? tag.named == 0 : tag.named >= 2 && tag.named <= rank) : tag.named == rank;
  if (!fits) fail_tag(text, format("it does not fit a tensor of {} dimensions", rank));

  Layout layout;
  std::vector<int64_t> steps(rank, 1);
  int64_t stride = 1;
  const auto add = [&](int dim, int64_t size) {
    layout.modes.push_back({.dim = dim, .size = size, .step = steps[dim], .stride = stride});
    if (__builtin_mul_overflow(stride, std::max<int64_t>(size, 1), &stride)) {
      fail_tag(text, format("sizes {} overflow 64 bits", join(sizes, "x")));
    }
    steps[dim] *= size;
  };
  for (auto block = tag.blocks.rbegin(); block != tag.blocks.rend(); ++block) add(block->dim, block->size);
  for (auto dim = tag.order.rbegin(); dim != tag.order.rend(); ++dim) {
    if (*dim != kRest) {
      add(*dim, ceil_div(sizes[*dim], steps[*dim]));
      continue;
    }
    for (int unnamed = rank - 1; unnamed >= tag.named; --unnamed) add(unnamed, sizes[unnamed]);
  }
  return layout;
}

std::optional<int> leading_dimensions(std::string_view text, int spatial) {
  const Tag tag = parse_tag(text);
  if (tag.leading > 0) return tag.leading;
  if (!tag.has_rest()) return tag.named - spatial;
  return std::nullopt;
}

std::optional<std::string> layout_tag(const Layout& layout, std::span<const int64_t> sizes,
                                      std::string_view letters) {
  const size_t rank = sizes.size();
  if (layout.modes.size() < rank || letters.size() < rank) return std::nullopt;
  const size_t blocks = layout.modes.size() - rank;
  std::string outer;
  std::string inner;
  std::vector<int64_t> steps(rank, 1);
  std::vector<bool> listed(rank);
  int64_t stride = 1;
  for (size_t i = 0; i < layout.modes.size(); ++i) {
    const Mode& mode = layout.modes[i];
    if (mode.dim < 0 || mode.dim >= static_cast<int>(rank) || listed[mode.dim]) return std::nullopt;
    if (mode.stride != stride || mode.step != steps[mode.dim]) return std::nullopt;
    const char letter = letters[mode.dim];
    if (i < blocks) {
      if (mode.size < 1) return std::nullopt;
      inner.insert(0, format("{}{}", mode.size, letter));
    } else {
      if (mode.size != ceil_div(sizes[mode.dim], mode.step)) return std::nullopt;
      outer.insert(0, 1, holds(inner, letter) ? static_cast<char>(letter - 'a' + 'A') : letter);
      listed[mode.dim] = true;
    }
    steps[mode.dim] *= mode.size;
    stride *= std::max<int64_t>(mode.size, 1);
  }
  return outer + inner;
}

std::optional<std::vector<int64_t>> layout_strides(const Layout& layout, int rank) {
  std::vector<int64_t> strides(rank, 0);
  std::vector<int64_t> covered(rank, 1);
  for (const Mode& mode : layout.modes) {
    if (mode.dim < 0 || mode.dim >= rank) continue;
    if (covered[mode.dim] == 1) {
      strides[mode.dim] = mode.stride;
    } else if (mode.size > 1 && mode.stride != strides[mode.dim] * covered[mode.dim]) {
      return std::nullopt;
    }
    covered[mode.dim] *= mode.size;
  }
  return strides;
}

}  // namespace convjit

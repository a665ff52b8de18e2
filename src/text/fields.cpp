#include "text/fields.h"

#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr std::string_view kMaskNames[] = {"common",    "host_scalar", "per_dim_0", "per_oc",
                                           "per_dim_1", "per_dim_01",  "per_ocic",  "per_dim_2",
                                           "per_dim_3", "per_tensor"};
constexpr int64_t kMasks[] = {0, 0, 1, 2, 2, 3, 3, 4, 8, kAllDimensions};

}  // namespace

Fields::Fields(std::string_view item, char separator) : item_(item), fields_(split(item, separator)) {}

double Fields::next_real(double otherwise) {
  const std::string_view field = next();
  if (field.empty()) return otherwise;
  const auto value = to_real(field);
  if (!value) fail_input("{} in {} is not a number", quote(field), quote(item_));
  return *value;
}

void Fields::finish(std::string_view form) const {
  if (position_ < fields_.size()) fail_input("{} has too many fields; the form is {}", quote(item_), form);
}

std::string join_fields(std::vector<std::string> fields, std::string_view separator) {
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return join(fields, separator);
}

std::vector<std::string_view> split_items(std::string_view text) {
  std::vector<std::string_view> items;
  if (text.empty()) return items;
  for (const std::string_view piece : split(text, '+')) {
    const bool exponent = !piece.empty() && piece.front() >= '0' && piece.front() <= '9' && !items.empty() &&
                          (items.back().ends_with('e') || items.back().ends_with('E'));
    if (exponent) {
      items.back() = {items.back().data(), items.back().size() + 1 + piece.size()};
    } else {
      items.push_back(piece);
    }
  }
  return items;
}

int64_t parse_mask(std::string_view word, int64_t otherwise) {
  if (word.empty()) return otherwise;
  const auto number = to_integer(word);
  return number && *number >= 0 ? *number : kMasks[parse_choice("mask", word, kMaskNames)];
}

std::vector<int64_t> masked_sizes(std::vector<int64_t> sizes, int64_t mask) {
  if (mask >= int64_t{1} << sizes.size())
    fail_input("mask {} names a dimension beyond the {} that there are", mask, sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) sizes[dim] = (mask >> dim & 1) != 0 ? sizes[dim] : 1;
  return sizes;
}

int mask_of(const std::vector<int64_t>& sizes) {
  int mask = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) mask |= (sizes[dim] != 1 ? 1 : 0) << dim;
  return mask;
}

std::vector<int64_t> parse_strides(std::string_view text) {
  std::vector<int64_t> strides;
  if (text.empty()) return strides;
  for (const std::string_view word : split(text, 'x')) {
    const auto stride = to_integer(word);
    if (!stride) fail_input("strides {} must be whole numbers joined by x, as in 64x1x8", quote(text));
    strides.push_back(*stride);
  }
  return strides;
}

}  // namespace convjit

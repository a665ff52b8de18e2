// The pieces that the values of options are made of: items between plus signs, and fields between colons.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace convjit {

// The fields of an item. One that is left out reads as empty.
class Fields {
 public:
  Fields(std::string_view item, char separator);

  std::string_view next() { return position_ < fields_.size() ? fields_[position_++] : std::string_view(); }
  double next_real(double otherwise);
  // Refuses any that are left, and names the `form` of an item.
  void finish(std::string_view form) const;

 private:
  std::string_view item_;
  std::vector<std::string_view> fields_;
  size_t position_ = 0;
};

// Leaves out the empty fields at the end.
std::string join_fields(std::vector<std::string> fields, std::string_view separator);

// Splits at each '+' but that of an exponent, as in 1e+30.
std::vector<std::string_view> split_items(std::string_view text);

constexpr int64_t kAllDimensions = -1;

// A number whose bit j says that a tensor varies along dimension j, or a name such as per_oc.
int64_t parse_mask(std::string_view word, int64_t otherwise);
// `sizes`, with 1 wherever the mask has no bit.
std::vector<int64_t> masked_sizes(std::vector<int64_t> sizes, int64_t mask);
int mask_of(const std::vector<int64_t>& sizes);

// "64x1x8", or nothing for empty text.
std::vector<int64_t> parse_strides(std::string_view text);

}  // namespace convjit

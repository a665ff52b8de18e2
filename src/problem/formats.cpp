#include "problem/formats.h"

#include <algorithm>

#include "layout/tag.h"
#include "problem/validate.h"
#include "problem/winograd.h"
#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr std::string_view kWinogradPrefix = "wino";

bool has_tag(const FormatSpec& spec) { return !spec.tag.empty() && lower_case(spec.tag) != "any"; }

void check_strides(std::span<const int64_t> strides, std::span<const int64_t> sizes) {
  if (strides.size() != sizes.size()) {
    fail_input("strides {} must be {}, one per dimension of {}", join(strides, "x"), sizes.size(),
               join(sizes, "x"));
  }
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (strides[dim] < 0 && sizes[dim] > 1) fail_input("strides {} must not be negative", join(strides, "x"));
    if (sizes[dim] > 1 && strides[dim] > kMaxElements / (sizes[dim] - 1)) {
      fail_input("strides {} on sizes {} span more than the limit of 2^46 elements", join(strides, "x"),
                 join(sizes, "x"));
    }
  }
}

TensorFormat make_format(const FormatSpec& spec, std::span<const int64_t> sizes) {
  if (has_tag(spec)) {
    if (!spec.strides.empty()) fail_input("it has both the tag {} and strides; give one", quote(spec.tag));
    return {spec.type, tag_layout(spec.tag, sizes)};
  }
  if (spec.strides.empty()) {
    const bool vector = sizes.size() == 1;
    return {spec.type, tag_layout(vector ? "a" : "axb", sizes), !vector};
  }
  check_strides(spec.strides, sizes);
  std::vector<int64_t> strides = spec.strides;
  // A dimension of one element may have any stride at all, and is never stepped along.
  for (int64_t& stride : strides) {
    if (stride < 0 || stride > kMaxElements) stride = 0;
  }
  return {spec.type, strided_layout(sizes, strides)};
}

// Turns a layout over [oc, ic/g, taps...] into one over [g, oc/g, ic/g, taps...].
Layout split_groups(Layout layout, int64_t groups) {
  std::vector<Mode>& modes = layout.modes;
  for (Mode& mode : modes) ++mode.dim;
  const auto outer =
      std::find_if(modes.rbegin(), modes.rend(), [](const Mode& mode) { return mode.dim == 1; });
  if (groups > 1 && std::ranges::count(modes, 1, &Mode::dim) > 1) {
    fail_input(
        "with {} groups, a tag that blocks the output channels needs a group dimension, as in gOIhw16i16o",
        groups);
  }
  outer->size /= groups;
  modes.insert(outer.base(), {.dim = 0, .size = groups, .step = 1, .stride = outer->stride * outer->size});
  return layout;
}

// The inverse of split_groups(), if `layout` is one of its results.
std::optional<Layout> join_groups(const Layout& layout, int64_t groups) {
  Layout joined;
  for (const Mode& mode : layout.modes) {
    if (mode.dim != 0) {
      joined.modes.push_back({mode.dim - 1, mode.size, mode.step, mode.stride});
    } else if (!joined.modes.empty() && joined.modes.back().dim == 0) {
      joined.modes.back().size *= mode.size;
    } else {
      return std::nullopt;
    }
  }
  if (groups > 1 && std::ranges::count(joined.modes, 0, &Mode::dim) > 1) return std::nullopt;
  return split_groups(joined, groups) == layout ? std::optional(joined) : std::nullopt;
}

FormatSpec make_spec(Scalar type, const Layout& layout, std::span<const int64_t> sizes,
                     std::string_view leading) {
  const size_t spatial = sizes.size() - leading.size();
  const std::string letters = std::string(leading) + std::string("dhw").substr(3 - spatial);
  if (auto tag = layout_tag(layout, sizes, letters)) return {.type = type, .tag = std::move(*tag)};
  if (auto strides = layout_strides(layout, static_cast<int>(sizes.size()))) {
    return {.type = type, .strides = std::move(*strides)};
  }
  // Blocks with gaps have no text form. This is for the reader of a message.
  return {.type = type, .tag = "[" + to_string(layout) + "]"};
}

}  // namespace

bool is_winograd_tag(std::string_view tag) { return tag.starts_with(kWinogradPrefix); }

TensorFormat winograd_format(const FormatSpec& spec, std::span<const int64_t> sizes) {
  const std::string_view rest = std::string_view(spec.tag).substr(kWinogradPrefix.size());
  if (rest.size() < 2 || !is_winograd_tile(rest[0] - '0') || rest[1] != ':')
    fail_input("layout tag {} must start with wino2: or wino4:", quote(spec.tag));
  const bool one_group = sizes.size() == 4 || (sizes.size() == 5 && sizes[0] == 1);
  if (!one_group || sizes.back() != kWinogradTaps || sizes[sizes.size() - 2] != kWinogradTaps ||
      spec.type != Scalar::F32) {
    fail_input("layout tag {} is for f32 filters of 3x3 in one group, not {} of sizes {}", quote(spec.tag),
               name(spec.type), join(sizes, "x"));
  }
  const int tile = rest[0] - '0';
  TensorFormat result = make_format({spec.type, std::string(rest.substr(2)), spec.strides},
                                    stored_sizes({.winograd = tile}, sizes));
  if (result.any) fail_input("layout tag {} must name a layout after its colon", quote(spec.tag));
  result.winograd = tile;
  return result;
}

std::vector<int64_t> merge_groups(std::span<const int64_t> sizes) {
  std::vector<int64_t> merged(sizes.begin() + 1, sizes.end());
  merged[0] *= sizes[0];
  return merged;
}

TensorFormat tensor_format(const FormatSpec& spec, std::span<const int64_t> sizes, std::string_view field) {
  return in_context([&] { return std::string(field); },
                    [&] {
                      TensorFormat result = make_format(spec, sizes);
                      if (has_tag(spec) && sizes.size() > 2 &&
                          leading_dimensions(spec.tag, static_cast<int>(sizes.size()) - 2) > 2) {
                        fail_input("layout tag {} has a group dimension, which only weights have",
                                   quote(spec.tag));
                      }
                      return result;
                    });
}

TensorFormat operand_format(const FormatSpec& spec, std::span<const int64_t> sizes,
                            std::span<const int64_t> dst_sizes, std::string_view field) {
  const auto fits = [](int64_t size, int64_t full) { return size == 1 || size == full; };
  if (!std::ranges::equal(sizes, dst_sizes, fits)) {
    fail_input("{}: each of its sizes {} must be 1 or that of dst, {}", field, join(sizes, "x"),
               join(dst_sizes, "x"));
  }
  TensorFormat result = tensor_format(spec, sizes, field);
  result.any = false;
  for (int dim = 0; dim < std::ssize(sizes); ++dim) {
    if (sizes[dim] != dst_sizes[dim] && result.layout.size(dim) != 1) {
      fail_not_offered("{}: layout tag {} blocks dimension {}, which is broadcast", field, quote(spec.tag),
                       dim);
    }
  }
  return result;
}

ShapedTensor shaped_tensor(const FormatSpec& spec, std::vector<int64_t> sizes, std::string_view field) {
  TensorFormat format = in_context([&] { return field; }, [&] { return make_format(spec, sizes); });
  format.any = false;
  return {std::move(format), std::move(sizes)};
}

TensorFormat weights_format(const FormatSpec& spec, std::span<const int64_t> sizes, bool group_dimension) {
  return in_context([] { return std::string("weights"); },
                    [&] {
                      if (is_winograd_tag(spec.tag)) return winograd_format(spec, sizes);
                      const int spatial = static_cast<int>(sizes.size()) - 3;
                      int leading = 2;
                      if (has_tag(spec)) {
                        leading = leading_dimensions(spec.tag, spatial).value_or(group_dimension ? 3 : 2);
                      } else if (!spec.strides.empty()) {
                        leading = static_cast<int>(spec.strides.size()) - spatial;
                      }
                      if (leading >= 3) return make_format(spec, sizes);
                      TensorFormat result = make_format(spec, merge_groups(sizes));
                      result.layout = split_groups(std::move(result.layout), sizes[0]);
                      return result;
                    });
}

FormatSpec activation_spec(const TensorFormat& format, std::span<const int64_t> sizes) {
  if (format.any) return {.type = format.type};
  return make_spec(format.type, format.layout, sizes, sizes.size() == 1 ? "a" : "nc");
}

FormatSpec shaped_spec(const ShapedTensor& tensor, Which beside) {
  return make_spec(tensor.format.type, tensor.format.layout, tensor.sizes, beside == kWeights ? "goi" : "nc");
}

FormatSpec weights_spec(const TensorFormat& format, std::span<const int64_t> sizes) {
  if (format.any) return {.type = format.type};
  if (format.winograd != 0) {
    FormatSpec spec = make_spec(format.type, format.layout, stored_sizes(format, sizes), "goi");
    spec.tag = convjit::format("{}{}:{}", kWinogradPrefix, format.winograd, spec.tag);
    return spec;
  }
  if (const auto joined = join_groups(format.layout, sizes[0])) {
    return make_spec(format.type, *joined, merge_groups(sizes), "oi");
  }
  return make_spec(format.type, format.layout, sizes, "goi");
}

}  // namespace convjit

#include "text/descriptor.h"

#include <algorithm>
#include <map>
#include <optional>

#include "problem/validate.h"
#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr std::string_view kKeys[] = {"g",  "mb", "ic", "oc", "id", "ih", "iw", "od", "oh", "ow", "kd",
                                      "kh", "kw", "sd", "sh", "sw", "dd", "dh", "dw", "pd", "ph", "pw"};
constexpr int64_t kMaxRepeats = 1'000'000'000;

class Entries {
 public:
  // Leaves the name, with its `n`, in `text`.
  explicit Entries(std::string_view& text) {
    constexpr std::string_view kNumber = "-0123456789";
    while (!text.empty() && text.front() != 'n') {
      if (text.front() == '_') fail_input("a '_' must follow a number");
      const std::string_view word = text.substr(0, text.find_first_of(kNumber));
      const std::string_view key = kKeys[parse_choice("key", word, kKeys)];
      text.remove_prefix(word.size());
      const std::string_view digits = text.substr(0, text.find_first_not_of(kNumber));
      const auto value = to_integer(digits);
      if (!value || *value > kMaxElements || *value < -kMaxElements) {
        fail_input("{} is followed by {}; it needs a whole number up to 2^46", key, quote(digits));
      }
      if (*value < 0 && key.front() != 'p') fail_input("{} is {}; only padding may be negative", key, *value);
      values_[key] = *value;
      text.remove_prefix(digits.size());
      if (text.starts_with('_')) text.remove_prefix(1);
    }
  }

  std::optional<int64_t> find(std::string_view key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

  int64_t require(std::string_view key) const {
    if (!find(key)) fail_input("{} is missing; a descriptor looks like mb8_ic64oc64_ih56kh3ph1", key);
    return *find(key);
  }

 private:
  std::map<std::string_view, int64_t> values_;
};

std::optional<SpatialAxis> resolve_axis(const Entries& entries, char letter, bool transposed) {
  const auto key = [&](char kind) { return std::string{kind, letter}; };
  const auto value = [&](char kind) { return entries.find(key(kind)).value_or(kind == 's' ? 1 : 0); };
  if (value('s') == 1 &&
      std::ranges::all_of(std::string_view("ikodp"), [&](char kind) { return value(kind) == 0; })) {
    return std::nullopt;
  }
  SpatialAxis axis{.input = entries.require(key('i')),
                   .output = value('o'),
                   .taps = entries.require(key('k')),
                   .stride = value('s'),
                   .dilation = value('d') + 1,
                   .pad = value('p')};
  // The products below are of unchecked values; a problem of this one axis checks them.
  Problem alone{.transposed = transposed, .axes = {axis}};
  alone.axes.resize(letter == 'd' ? 3 : letter == 'h' ? 2 : 1);
  alone.axes[0].output = std::max<int64_t>(axis.output, 1);
  validate_geometry(alone);

  const int64_t extent = (axis.taps - 1) * axis.dilation + 1;
  if (axis.output == 0) {
    // benchdnn's division rounds toward zero, so a window that overhangs by less than a stride still counts.
    const int64_t overhang = extent - axis.input - 2 * axis.pad;
    const bool counts = !transposed && overhang > 0 && overhang < axis.stride;
    axis.output = counts ? 1 : output_size(axis, axis.pad, transposed, letter);
  } else if (!entries.find(key('p'))) {
    const int64_t windows = transposed ? axis.input : axis.output;
    axis.pad = ((windows - 1) * axis.stride + extent - (transposed ? axis.output : axis.input)) / 2;
  }
  return axis;
}

std::vector<SpatialAxis> resolve_axes(const Entries& entries, bool transposed) {
  const auto d = resolve_axis(entries, 'd', transposed);
  const auto h = resolve_axis(entries, 'h', transposed);
  const auto w = resolve_axis(entries, 'w', transposed);
  if (d && h.has_value() != w.has_value()) fail_input("with a d axis, give both of h and w or neither");
  if (d) return {*d, h.value_or(*d), w.value_or(*d)};
  if (h) return {*h, w.value_or(*h)};
  if (!w) fail_input("it has no spatial axis; give iw and kw, ih and kh, or id and kd");
  return {*w};
}

void read_name(std::string_view name, Case& shape) {
  for (const std::string_view mark : {"\"", "'", "\u201C", "\u201D"}) {
    if (name.starts_with(mark)) name.remove_prefix(mark.size());
    if (name.ends_with(mark)) name.remove_suffix(mark.size());
  }
  if (const size_t star = name.rfind('*'); star != std::string_view::npos) {
    const auto repeats = to_integer(name.substr(star + 1));
    if (repeats && *repeats >= 1 && *repeats <= kMaxRepeats) {
      shape.repeats = *repeats;
      name = name.substr(0, star);
    }
  }
  shape.name = name;
}

}  // namespace

Descriptor parse_descriptor(std::string_view text, bool transposed) {
  const Entries entries(text);
  Descriptor descriptor{.group_dimension = entries.find("g").has_value()};
  descriptor.shape.problem = {.transposed = transposed,
                              .batch = entries.find("mb").value_or(2),
                              .groups = entries.find("g").value_or(1),
                              .in_channels = entries.require("ic"),
                              .out_channels = entries.require("oc"),
                              .axes = resolve_axes(entries, transposed)};
  validate_geometry(descriptor.shape.problem);
  if (!text.empty()) read_name(text.substr(1), descriptor.shape);
  return descriptor;
}

std::string descriptor_text(const Problem& problem) {
  std::string text = problem.groups == 1 ? "" : format("g{}", problem.groups);
  text += format("mb{}_ic{}oc{}", problem.batch, problem.in_channels, problem.out_channels);
  const std::vector<SpatialAxis>& axes = problem.axes;
  const bool uniform = std::ranges::all_of(axes, [&](const SpatialAxis& axis) { return axis == axes[0]; });
  for (size_t i = 0; i < axes.size() && (i == 0 || !uniform); ++i) {
    const char letter = axis_letter(i, axes.size());
    text += format("_i{0}{1}o{0}{2}k{0}{3}", letter, axes[i].input, axes[i].output, axes[i].taps);
    if (axes[i].stride != 1) text += format("s{}{}", letter, axes[i].stride);
    if (axes[i].dilation != 1) text += format("d{}{}", letter, axes[i].dilation - 1);
    text += format("p{}{}", letter, axes[i].pad);
  }
  return text;
}

}  // namespace convjit

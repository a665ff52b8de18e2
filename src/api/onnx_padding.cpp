#include "api/onnx_padding.h"

#include <algorithm>

#include "api/description.h"
#include "problem/validate.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

enum AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };
constexpr std::string_view kAutoPadNames[] = {"notset", "valid", "same_upper", "same_lower"};

// The padding on both sides together that makes axis `i` of the result `wanted` long; by default, SAME's.
int64_t total_padding(const Description& d, size_t i, std::optional<int64_t> wanted) {
  const size_t rank = d.stride.size();
  const SpatialAxis axis{.input = d.src.sizes[2 + i],
                         .taps = d.weights.sizes[d.weights.sizes.size() - rank + i],
                         .stride = d.stride[i],
                         .dilation = d.dilation[i]};
  // With this much padding some output always exists, so only sizes past the limits are refused.
  output_size(axis, d.transposed ? 0 : kMaxStep, d.transposed, axis_letter(i, rank));
  const int64_t extent = (axis.taps - 1) * axis.dilation + 1;
  if (!d.transposed) {
    return std::max<int64_t>((ceil_div(axis.input, axis.stride) - 1) * axis.stride + extent - axis.input, 0);
  }
  if (wanted && (*wanted < 1 || *wanted > kMaxElements)) {
    fail_input("output_shape[{}] is {}, but must be from 1 to {}", i, *wanted, kMaxElements);
  }
  return (axis.input - 1) * axis.stride + extent + std::clamp<int64_t>(d.output_padding[i], 0, kMaxStep) -
         wanted.value_or(axis.input * axis.stride);
}

}  // namespace

void set_onnx_padding(Description& d, std::string_view auto_pad, std::span<const int64_t> pads,
                      std::span<const int64_t> output_shape) {
  const size_t mode = auto_pad.empty() ? size_t{kNotSet} : parse_choice("auto_pad", auto_pad, kAutoPadNames);
  const size_t rank = d.stride.size();
  if (rank == 0 || d.src.sizes.size() != rank + 2 || d.weights.sizes.size() < rank + 2) {
    fail_input("src has rank {} and weights {}, but the padding follows from their 1 to 3 spatial sizes",
               d.src.sizes.size(), d.weights.sizes.size());
  }
  if (!output_shape.empty() && !d.transposed) fail_input("output_shape is only for transposed convolution");
  if (mode != kNotSet && std::ranges::any_of(pads, [](int64_t pad) { return pad != 0; })) {
    fail_input("pads is ({}), but auto_pad is {}; give one of them", join(pads, ", "), quote(auto_pad));
  }
  d.padding.assign(rank, 0);
  d.padding_end.assign(rank, 0);
  for (size_t i = 0; i < rank; ++i) {
    if (!output_shape.empty() || mode >= kSameUpper) {
      const int64_t total =
          total_padding(d, i, output_shape.empty() ? std::nullopt : std::optional(output_shape[i]));
      // A negative total lengthens the result. Its half rounds down too, as in ONNX's reference.
      const int64_t half = floor_div(total, 2);
      d.padding[i] = mode == kSameUpper ? half : total - half;
      d.padding_end[i] = total - d.padding[i];
    } else if (!pads.empty()) {
      d.padding[i] = pads[i];
      d.padding_end[i] = pads[rank + i];
    }
  }
  resolve_geometry(d);
}

}  // namespace convjit

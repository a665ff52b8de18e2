#include "problem/validate.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <initializer_list>

#include "layout/tag.h"
#include "problem/fusion.h"
#include "problem/winograd.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace convjit {
namespace {

using enum Scalar;
using Types = std::vector<Scalar>;

// Exact up to 2^53, and free of overflow, which is all that a comparison with a limit needs.
double product(std::span<const int64_t> sizes) {
  double result = 1;
  for (const int64_t size : sizes) result *= static_cast<double>(std::max<int64_t>(size, 1));
  return result;
}

void check_range(std::string_view field, int64_t value, int64_t least, int64_t most, char letter = 0) {
  if (value >= least && value <= most) return;
  fail_input("{}{} is {}; it must be from {} to {}", field, letter != 0 ? format(" along {}", letter) : "",
             value, least, most);
}

void check_axis_without_output(const SpatialAxis& axis, char letter) {
  check_range("the input size", axis.input, 1, kMaxElements, letter);
  if (axis.taps == 0) fail_input("the filter size along {} is 0; a filter must not be empty", letter);
  check_range("the filter size", axis.taps, 1, kMaxTaps, letter);
  check_range("the stride", axis.stride, 1, kMaxStep, letter);
  check_range("the dilation (1 is dense)", axis.dilation, 1, kMaxStep, letter);
  check_range("the padding", axis.pad, -kMaxStep, kMaxStep, letter);
  check_range("the upsampling", axis.upsample, 1, kMaxUpsampling, letter);
  if (axis.input % axis.upsample != 0) {
    fail_input("the input size along {} is {}; it counts upsampled pixels, and must be a multiple of {}",
               letter, axis.input, axis.upsample);
  }
}

void check_reach(const SpatialAxis& axis, int64_t windows, char letter) {
  if (product({{windows - 1, axis.stride}}) + product({{axis.taps - 1, axis.dilation}}) > kMaxElements) {
    fail_input("along {}, {} windows at stride {} with {} taps at dilation {} reach past the limit of 2^46",
               letter, windows, axis.stride, axis.taps, axis.dilation);
  }
}

void check_type(std::string_view field, Scalar type, const Types& allowed,
                const std::string& condition = "") {
  if (std::ranges::count(allowed, type) > 0) return;
  fail_not_offered("{} has type {}; {}it must be {}{}", field, name(type), condition,
                   allowed.size() > 1 ? "one of " : "",
                   join(allowed, ", ", [](Scalar one) { return name(one); }));
}

// The types that may be multiplied with `type`.
Types family(Scalar type) {
  if (type == E4M3 || type == E5M2) return {E4M3, E5M2};
  if (type == S8 || type == U8) return {S8, U8};
  return {type};
}

Types with(Types types, std::initializer_list<Scalar> more) {
  for (const Scalar type : more) {
    if (std::ranges::count(types, type) == 0) types.push_back(type);
  }
  return types;
}

void check_types(const Problem& problem) {
  struct Role {
    const char* field;
    Scalar type;
  };
  const Role src{"src", problem.src.type};
  const Role weights{"weights", problem.weights.type};
  const Role dst{"dst", problem.dst.type};
  const bool forward = problem.direction == Direction::Forward;
  const bool weight_gradient = problem.direction == Direction::BackwardWeights;
  const Role first = problem.direction == Direction::BackwardData ? weights : src;
  const Role second = forward ? weights : dst;
  const Role result = forward ? dst : weight_gradient ? weights : src;

  const Types floats{F64, F32, F16, BF16, E4M3, E5M2, E2M1};
  check_type(first.field, first.type, weight_gradient ? floats : with(floats, {S8, U8}),
             format("in {} ", name(problem.direction)));
  const std::string condition =
      format("in {} with {} {} ", name(problem.direction), name(first.type), first.field);
  const Types same = family(first.type);
  const bool fp8 = same.front() == E4M3;
  Types partners = same;
  if (fp8 && !forward) partners.push_back(F32);
  if (first.type == F32 && forward) partners = with(same, {F16, BF16});
  check_type(second.field, second.type, partners, condition);

  Types any_width = first.type == F64 ? same : with(same, {F32, F16, BF16});
  if (!is_float(first.type)) any_width.push_back(S32);
  Types results = any_width;
  if (problem.map) {
    results = with(any_width, {E4M3, E5M2, S8, U8});
  } else if (bits(first.type) == 16 || first.type == F32)
    results = forward ? with(same, {F32, S8, U8}) : with(same, {F32});
  check_type(result.field, result.type, results, condition);

  if (problem.bias) {
    if (problem.direction == Direction::BackwardData) fail_input("bias is given; backward data takes none");
    check_type("bias", problem.bias->type, any_width, condition);
  }
  const int64_t channels = problem.in_channels / problem.groups;
  if ((src.type == E2M1 || weights.type == E2M1) && channels % 2 != 0) {
    fail_not_offered("there are {} input channels per group; f4_e2m1 src or weights need an even number",
                     channels);
  }
}

void check_quantities(const Problem& problem) {
  const Attributes& attributes = problem.attributes;
  const auto check = [&](const char* field, const std::optional<Quantity>& quantity, bool zero_point) {
    if (!quantity) return;
    if (problem.direction != Direction::Forward) {
      fail_not_offered("{} is given in {}; only the forward direction takes one", field,
                       name(problem.direction));
    }
    if (zero_point && is_float(problem.src.type)) {
      fail_not_offered("{} is given with {} src; zero points need s8 or u8 inputs", field,
                       name(problem.src.type));
    }
    Types allowed = zero_point ? Types{S32, S8, U8} : Types{F32, F16, BF16, E8M0, E4M3, E5M2};
    if (problem.src.type == F64) allowed.push_back(F64);
    check_type(field, quantity->type, allowed);
  };
  check("src scale", attributes.src_scale, false);
  check("weights scale", attributes.weights_scale, false);
  check("dst scale", attributes.dst_scale, false);
  check("src zero point", attributes.src_zero_point, true);
  check("weights zero point", attributes.weights_zero_point, true);
  check("dst zero point", attributes.dst_zero_point, true);
  if (attributes.src_scale && attributes.src_scale->per_channel) {
    fail_not_offered("src scale is per channel; it must be one value, since it scales the finished sum");
  }
}

void check_post_op(const Problem& problem, const PostOp& post_op) {
  const PostOpKind kind = post_op.kind;
  if (problem.direction != Direction::Forward) {
    fail_not_offered("the direction is {}; only the forward direction takes post-ops",
                     name(problem.direction));
  }
  const bool needs_operand = kind == PostOpKind::Sum || kind >= PostOpKind::Add;
  if (post_op.operand.has_value() != needs_operand)
    fail_input("it {} operand", needs_operand ? "needs an" : "takes no");
  if (post_op.condition.has_value() != (kind == PostOpKind::Select)) {
    fail_input("it {} condition", post_op.condition ? "takes no" : "needs a");
  }
  const bool finite = std::isfinite(post_op.alpha) && std::isfinite(post_op.beta);
  if (kind == PostOpKind::Clip ? !(post_op.alpha <= post_op.beta) : !finite) {
    fail_input("its parameters are {} and {}; {}", post_op.alpha, post_op.beta,
               kind == PostOpKind::Clip ? "the first must not exceed the second" : "they must be finite");
  }
  if (kind == PostOpKind::SoftRelu && post_op.alpha == 0) {
    fail_input("alpha is 0; the result is divided by it, so give another, as in soft_relu:1");
  }
  if (post_op.operand) {
    Types allowed{F32, F16, BF16, E4M3, E5M2, E2M1, S32, S8, U8};
    if (problem.src.type == F64) allowed.push_back(F64);
    check_type("its operand", post_op.operand->type, allowed);
  }
  if (post_op.condition) check_type("its condition", post_op.condition->type, {S8, U8});
  if (kind != PostOpKind::Sum) return;

  const Scalar old = post_op.operand->type;
  if (bits(old) != bits(problem.dst.type)) {
    fail_not_offered("it reads dst as {}; that must be as wide as dst's {}", name(old),
                     name(problem.dst.type));
  }
  if (post_op.beta != 0 &&
      (is_float(old) || is_float(problem.src.type) || post_op.beta != std::rint(post_op.beta))) {
    fail_not_offered(
        "its zero point is {}; one other than 0 must be whole, with integer inputs and an integer dst",
        post_op.beta);
  }
}

void check_algorithm(const Problem& problem) {
  if (problem.weights.winograd != 0 && !allows_winograd(problem)) {
    fail_input(
        "the weights are transformed for Winograd; that needs the algorithm wino or auto, stride 1, no "
        "dilation, f32 inputs, a direction that reads the weights, and no formula, segment, padding mode or "
        "upsampling");
  }
  if (problem.attributes.algorithm != Algorithm::Winograd) return;
  if (!has_winograd_geometry(problem) || !is_float(problem.src.type) || bits(problem.src.type) < 16) {
    fail_not_offered(
        "the algorithm is Winograd; it needs a dense 3x3 filter at stride 1, one group and floats of 16 bits "
        "or more");
  }
}

}  // namespace

void validate_layout(const Argument& tensor) {
  const Layout& layout = tensor.format.layout;
  const int rank = static_cast<int>(tensor.sizes.size());
  double span = 1;
  for (const Mode& mode : layout.modes) {
    if (mode.dim < 0 || mode.dim >= rank || mode.size < 0 || (mode.stride < 0 && mode.size > 1)) {
      fail_input("its layout does not fit sizes {}", join(tensor.sizes, "x"));
    }
    if (mode.size > 1) span += static_cast<double>(mode.size - 1) * static_cast<double>(mode.stride);
  }
  if (span > kMaxElements) fail_input("it spans {:.3g} elements; the limit is 2^46", span);
  for (int dim = 0; dim < rank; ++dim) {
    if (std::ranges::count(layout.modes, dim, &Mode::dim) == 0 || layout.size(dim) < tensor.sizes[dim]) {
      fail_input("its layout does not cover dimension {} of sizes {}", dim, join(tensor.sizes, "x"));
    }
  }
  if (!tensor.written || tensor.elements() == 0) return;

  std::vector<Mode> modes = layout.modes;
  std::ranges::sort(modes, {}, &Mode::stride);
  int64_t covered = 1;
  for (const Mode& mode : modes) {
    if (mode.size == 1) continue;
    if (mode.stride < covered) {
      const auto strides = layout_strides(layout, rank);
      fail_input(
          "strides {} on sizes {} make it overlap itself; in a result, each stride must step over all "
          "that the smaller ones span",
          strides ? join(*strides, "x") : to_string(layout), join(tensor.sizes, "x"));
    }
    covered += (mode.size - 1) * mode.stride;
  }
}

void validate_geometry(const Problem& problem) {
  check_range("the number of spatial axes", std::ssize(problem.axes), 1, 3);
  check_range("the batch size", problem.batch, 0, kMaxElements);
  check_range("the number of groups", problem.groups, 1, kMaxElements);
  check_range("the number of input channels", problem.in_channels, 1, kMaxElements);
  check_range("the number of output channels", problem.out_channels, 1, kMaxElements);
  if (problem.in_channels % problem.groups != 0 || problem.out_channels % problem.groups != 0) {
    fail_input("there are {} groups; that must divide the {} input and the {} output channels",
               problem.groups, problem.in_channels, problem.out_channels);
  }
  std::vector<int64_t> taps;
  std::vector<int64_t> windows{problem.batch};
  for (size_t i = 0; i < problem.axes.size(); ++i) {
    const SpatialAxis& axis = problem.axes[i];
    const char letter = axis_letter(i, problem.axes.size());
    check_axis_without_output(axis, letter);
    check_range("the output size", axis.output, 1, kMaxElements, letter);
    taps.push_back(axis.taps);
    windows.push_back(problem.transposed ? axis.input : axis.output);
    check_reach(axis, windows.back(), letter);
  }
  if (product(taps) > kMaxTaps) fail_input("the filter is {}; the limit is 2^30 taps", join(taps, "x"));
  const auto check_elements = [](const char* field, const std::vector<int64_t>& sizes) {
    if (product(sizes) > kMaxElements) {
      fail_input("{} has sizes {}; the limit is 2^46 elements", field, join(sizes, "x"));
    }
  };
  check_elements("src", src_sizes(problem));
  std::vector<int64_t> padded{problem.batch, problem.in_channels};
  for (const SpatialAxis& axis : problem.axes) {
    const auto [before, after] = margins_of(problem, axis);
    padded.push_back(before + axis.input + after);
  }
  check_elements("the padded and upsampled src", padded);
  check_elements("weights", weights_sizes(problem));
  check_elements("dst", dst_sizes(problem));
  const double multiplications = product(weights_sizes(problem)) * product(windows);
  if (multiplications > kMaxMultiplications) {
    fail_input("the problem takes {:.3g} multiplications; the limit is 2^60", multiplications);
  }
}

void validate(const Problem& problem) {
  validate_geometry(problem);
  if (problem.alignment > kMaxAlignment ||
      !std::has_single_bit(static_cast<unsigned>(std::max(problem.alignment, 0)))) {
    fail_input("the alignment is {}; it must be a power of two from 1 to {} bytes", problem.alignment,
               kMaxAlignment);
  }
  check_types(problem);
  check_quantities(problem);
  validate_fusion(problem);
  check_algorithm(problem);
  const std::vector<PostOp>& post_ops = problem.attributes.post_ops;
  check_range("the number of post-ops", std::ssize(post_ops), 0, kMaxPostOps);
  for (size_t position = 0; position < post_ops.size(); ++position) {
    in_context([&] { return format("post-op {} ({})", position, name(post_ops[position].kind)); },
               [&] { check_post_op(problem, post_ops[position]); });
  }
  for (const Argument& tensor : list_arguments(problem)) {
    in_context([&] { return tensor.name; }, [&] { validate_layout(tensor); });
  }
}

int64_t output_size(const SpatialAxis& axis, int64_t pad_after, bool transposed, char letter) {
  check_axis_without_output(axis, letter);
  check_range("the padding", pad_after, -kMaxStep, kMaxStep, letter);
  check_reach(axis, transposed ? axis.input : 1, letter);
  const int64_t extent = (axis.taps - 1) * axis.dilation + 1;
  const int64_t padding = axis.pad + pad_after;
  const int64_t output = transposed ? (axis.input - 1) * axis.stride + extent - padding
                                    : floor_div(axis.input + padding - extent, axis.stride) + 1;
  if (output < 1) {
    fail_input("along {}, an input of {} with padding {} and {} and a filter that spans {} leave no output",
               letter, axis.input, axis.pad, pad_after, extent);
  }
  return output;
}

}  // namespace convjit

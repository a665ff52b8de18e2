#include "problem/fusion.h"

#include <algorithm>

#include "layout/tag.h"
#include "problem/arguments.h"
#include "problem/validate.h"
#include "support/error.h"

namespace convjit {
namespace {

using formula::Function;
using formula::Sizes;

std::vector<Sizes> value_sizes(const Problem& problem, Which which) {
  const Surroundings& around = problem.around[which];
  std::vector<Sizes> tensors;
  for (const ShapedTensor& tensor : around.tensors) tensors.push_back(tensor.sizes);
  const std::vector<Sizes> all = formula::term_sizes(around.formula, sizes_of(problem, which), tensors);
  std::vector<Sizes> sizes;
  for (const int value : around.formula.values) sizes.push_back(all[value]);
  return sizes;
}

const char* order_of(const TensorFormat& format) {
  const auto runs = [](const Mode& mode) { return mode.dim == 1 && mode.stride == 1 && mode.size > 1; };
  return std::ranges::any_of(format.layout.modes, runs) ? "axb" : "abx";
}

std::string formula_field(Which which) { return format("the formula of {}", name(which)); }

void check_type(const Problem& problem, std::string_view field, Scalar type) {
  const bool wide = accumulator_type(problem) == Scalar::F64;
  if (type == Scalar::E2M1 || type == Scalar::E8M0 || type == Scalar::S16 || (type == Scalar::F64 && !wide))
    fail_input("{} has type {}, which a formula of {} does not take", field, name(type),
               wide ? "f64" : "f32");
}

void check_formula(const Problem& problem, Which which) {
  const Surroundings& around = problem.around[which];
  const formula::Graph& graph = around.formula;
  if (around.tensors.size() > formula::kMaxTensors)
    fail_input("it has {} tensors; the limit is {}", around.tensors.size(), formula::kMaxTensors);
  std::vector<Sizes> sizes = value_sizes(problem, which);
  for (int i = 0; i < std::ssize(around.tensors); i++) {
    if (std::ranges::count(graph.terms, formula::Term{.function = Function::Tensor, .tensor = i}) == 0)
      fail_input("it has a tensor t{}, but does not use it", i);
    check_type(problem, format("t{}", i), around.tensors[i].format.type);
  }
  if (which != result_of(problem)) {
    const bool reduces = std::ranges::any_of(graph.terms, formula::is_reduction, &formula::Term::function);
    if (reduces || graph.values.size() > 1 || !around.results.empty())
      fail_input("{} is an input, so it has one value, no reduction and no results", name(which));
    return;
  }
  if (!graph.empty() && stores_result(problem)) sizes.erase(sizes.begin());
  ensure(std::ranges::equal(sizes, around.results, {}, {}, &ShapedTensor::sizes),
         "results follow their formula");
  for (size_t i = 0; i < around.results.size(); i++)
    check_type(problem, format("result {}", i), around.results[i].format.type);
}

void check_segments(const Problem& problem, Which which) {
  const Surroundings& around = problem.around[which];
  if (around.segments.empty()) return;
  const Sizes whole = sizes_of(problem, which);
  if (around.segments.size() > kMaxSegments)
    fail_input("there are {}; the limit is {}", around.segments.size(), kMaxSegments);
  if (around.axis < 0 || around.axis >= std::ssize(whole))
    fail_input("the axis is {}; it must be from 0 to {}", around.axis, whole.size() - 1);
  int64_t total = 0;
  for (const ShapedTensor& segment : around.segments) {
    Sizes expected = whole;
    if (segment.sizes.size() == whole.size())
      expected[around.axis] = std::max<int64_t>(segment.sizes[around.axis], 1);
    if (segment.sizes != expected) {
      fail_input(
          "one has sizes {}; only along axis {} may they differ from {}, and there they must be positive",
          join(segment.sizes, "x"), around.axis, join(whole, "x"));
    }
    if (segment.format.type != format_of(problem, which).type) {
      fail_input("one has type {}; it must be that of the whole, {}", name(segment.format.type),
                 name(format_of(problem, which).type));
    }
    total += segment.sizes[around.axis];
  }
  if (total != whole[around.axis])
    fail_input("they add up to {} along axis {}; the whole has {}", total, around.axis, whole[around.axis]);
}

void check_padding(const Problem& problem) {
  if (!remaps_src(problem)) return;
  if (problem.transposed && problem.padding_mode != PaddingMode::Zeros)
    fail_input("the padding mode is {}; a transposed convolution's padding only crops its result",
               name(problem.padding_mode));
  for (size_t i = 0; i < problem.axes.size(); i++) {
    const SpatialAxis& axis = problem.axes[i];
    const auto [before, after] = margins_of(problem, axis);
    const int64_t most = axis.input - (problem.padding_mode == PaddingMode::Reflect ? 1 : 0);
    if (problem.padding_mode != PaddingMode::Replicate && std::max(before, after) > most) {
      fail_input("along {}, the padding is {} and {}; in mode {} an input of {} allows at most {}",
                 axis_letter(i, problem.axes.size()), before, after, name(problem.padding_mode), axis.input,
                 most);
    }
  }
}

void check_map(const Problem& problem) {
  const bool plain = problem.direction == Direction::Forward && !problem.transposed && !problem.bias &&
                     problem.attributes == Attributes{.math = problem.attributes.math,
                                                      .algorithm = problem.attributes.algorithm,
                                                      .deterministic = problem.attributes.deterministic};
  if (!plain || !problem.around[kWeights].formula.empty())
    fail_input(
        "a map is forward and not transposed, and has no weights, bias, scales, zero points or post-ops");
  if (problem.in_channels != problem.groups || problem.out_channels != problem.groups ||
      std::ranges::any_of(problem.axes, [](const SpatialAxis& axis) { return axis.taps != 1; }))
    fail_input("a map has as many output as input channels, and one tap along each axis");
}

void check_types(const Problem& problem) {
  bool computes = problem.map || remaps_src(problem);
  for (const Which which : {kSrc, kWeights, kDst}) computes = computes || is_computed_input(problem, which);
  for (const Which which : {kSrc, kWeights, kDst}) {
    const Scalar type = format_of(problem, which).type;
    if (type == Scalar::E2M1) fail_input("{} has type f4_e2m1, which nothing can be fused with", name(which));
    if (computes && which != result_of(problem) && (!is_float(type) || bits(type) < 16)) {
      fail_input(
          "{} has type {}; maps, padding modes, upsampling, and formulas or segments on an input need inputs "
          "of f16, bf16, f32 or f64",
          name(which), name(type));
    }
  }
}

}  // namespace

bool upsamples(const Problem& problem) {
  return std::ranges::any_of(problem.axes, [](const SpatialAxis& axis) { return axis.upsample != 1; });
}

bool remaps_src(const Problem& problem) {
  return problem.padding_mode != PaddingMode::Zeros || upsamples(problem);
}

bool is_fused(const Problem& problem) {
  return problem.map || remaps_src(problem) || problem.around != decltype(problem.around){};
}

bool fuses_only_result(const Problem& problem) {
  const auto is_computed = [&](Which which) { return is_computed_input(problem, which); };
  return !problem.map && !remaps_src(problem) &&
         std::ranges::none_of(std::array{kSrc, kWeights, kDst}, is_computed) &&
         problem.around[result_of(problem)].segments.empty() && stores_result(problem);
}

bool is_computed_input(const Problem& problem, Which which) {
  const Surroundings& around = problem.around[which];
  return which != result_of(problem) &&
         (!around.formula.empty() || !around.segments.empty() || (which == kSrc && remaps_src(problem)));
}

bool stores_result(const Problem& problem) {
  const formula::Graph& graph = problem.around[result_of(problem)].formula;
  return graph.empty() || formula::dependences(graph)[graph.values[0]].on_element;
}

Margins margins_of(const Problem& problem, const SpatialAxis& axis) {
  if (problem.padding_mode == PaddingMode::Zeros) return {};
  const int64_t reach = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1 - axis.pad;
  return {std::max<int64_t>(axis.pad, 0), std::max<int64_t>(reach - axis.input, 0)};
}

void resolve_results(Problem& problem, std::span<const ResultSpec> specs) {
  const Which which = result_of(problem);
  Surroundings& around = problem.around[which];
  in_context([&] { return formula_field(which); },
             [&] {
               const std::vector<Sizes> sizes = value_sizes(problem, which);
               const size_t first = !sizes.empty() && stores_result(problem) ? 1 : 0;
               const size_t count = sizes.size() - first;
               if (count > formula::kMaxResults)
                 fail_input("it has {} further results; the limit is {}", count, formula::kMaxResults);
               if (specs.size() > count)
                 fail_input("it has {} further results, but {} are described", count, specs.size());
               const TensorFormat& main = format_of(problem, which);
               const Scalar real = accumulator_type(problem) == Scalar::F64 ? Scalar::F64 : Scalar::F32;
               const std::vector<formula::Dependence> made_of = formula::dependences(around.formula);
               around.results.clear();
               for (size_t i = 0; i < count; i++) {
                 const bool full = made_of[around.formula.values[first + i]].on_element;
                 ResultSpec spec = i < specs.size() ? specs[i] : ResultSpec{};
                 if (spec.tag.empty() && spec.strides.empty())
                   spec.tag = full && which != kWeights ? order_of(main) : "abx";
                 around.results.push_back(
                     shaped_tensor({spec.type.value_or(full ? main.type : real), spec.tag, spec.strides},
                                   sizes[first + i], format("result {}", i)));
               }
             });
}

void set_segments(Problem& problem, Which which, int axis, std::vector<ShapedTensor> segments) {
  if (segments.empty()) return;
  TensorFormat& whole = format_of(problem, which);
  const auto elements = [](const ShapedTensor& segment) { return segment.format.layout.size(); };
  whole = {whole.type, tag_layout(order_of(std::ranges::max_element(segments, {}, elements)->format),
                                  sizes_of(problem, which))};
  problem.around[which].axis = axis;
  problem.around[which].segments = std::move(segments);
}

void validate_fusion(const Problem& problem) {
  if (!is_fused(problem)) return;
  if (problem.map) check_map(problem);
  check_types(problem);
  check_padding(problem);
  for (const Which which : {kSrc, kWeights, kDst}) {
    in_context([&] { return formula_field(which); }, [&] { check_formula(problem, which); });
    in_context([&] { return format("the segments of {}", name(which)); },
               [&] { check_segments(problem, which); });
  }
  const Attributes& attributes = problem.attributes;
  const bool segmented = !problem.around[result_of(problem)].segments.empty();
  const bool accumulates = std::ranges::count(attributes.post_ops, PostOpKind::Sum, &PostOp::kind) > 0;
  if (!stores_result(problem) &&
      (segmented || accumulates || attributes.dst_scale || attributes.dst_zero_point)) {
    fail_input(
        "the first value of {} is a reduction, so {} is not stored, and has no segments, sum post-op, scale "
        "or zero point",
        formula_field(result_of(problem)), name(result_of(problem)));
  }
  if (segmented && accumulates) fail_input("dst has segments, which a sum post-op cannot read");
}

}  // namespace convjit

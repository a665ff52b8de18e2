#include "text/fusion_text.h"

#include "formula/text.h"
#include "problem/validate.h"
#include "support/error.h"
#include "support/words.h"
#include "text/fields.h"

namespace convjit {
namespace {

constexpr std::string_view kOptionPrefixes[] = {"src", "wei", "dst"};

// Reads each item, of which there may be `most`.
template <class Parse>
auto parse_items(std::string_view text, size_t most, std::string_view form, Parse parse) {
  std::vector<decltype(parse(std::declval<Fields&>()))> specs;
  const std::vector<std::string_view> items = split_items(text);
  if (items.size() > most) fail_input("there are {} items; the limit is {}", items.size(), most);
  for (const std::string_view item : items) {
    Fields fields(item, ':');
    specs.push_back(parse(fields));
    fields.finish(form);
  }
  return specs;
}

FormatSpec parse_layout(Fields& fields) {
  FormatSpec spec{.tag = std::string(fields.next())};
  spec.strides = parse_strides(fields.next());
  return spec;
}

int64_t parse_size(std::string_view word) {
  const int64_t size = to_integer(word).value_or(0);
  if (size < 1 || size > kMaxElements) fail_input("{} must be a whole number from 1 to 2^46", quote(word));
  return size;
}

std::string axis_letters(const Problem& problem) {
  return "nc" + std::string("dhw").substr(3 - problem.axes.size());
}

ShapedTensor resolve_tensor(const FusionSpec::Tensor& spec, const std::vector<int64_t>& whole,
                            std::string_view field) {
  std::vector<int64_t> sizes =
      in_context([&] { return field; }, [&] { return masked_sizes(whole, spec.mask); });
  if (spec.groups != 0) sizes[1] = spec.groups;
  return shaped_tensor(spec.format, std::move(sizes), field);
}

void apply_segments(const std::vector<FusionSpec::Segment>& specs, Which which, Problem& problem) {
  if (specs.empty()) return;
  const std::string letters = axis_letters(problem);
  const size_t axis = letters.find(specs[0].axis);
  const FormatSpec whole = activation_spec(format_of(problem, which), sizes_of(problem, which));
  std::vector<ShapedTensor> segments;
  for (const FusionSpec::Segment& spec : specs) {
    if (axis == std::string::npos || spec.axis != specs[0].axis)
      fail_input("the segments of {} must all lie along one of the axes {}", name(which), letters);
    std::vector<int64_t> sizes = sizes_of(problem, which);
    sizes[axis] = spec.size;
    const bool follows = spec.format.tag.empty() && spec.format.strides.empty();
    segments.push_back(shaped_tensor({whole.type, follows ? whole.tag : spec.format.tag, spec.format.strides},
                                     std::move(sizes),
                                     format("{} segment {}", name(which), segments.size())));
  }
  set_segments(problem, which, static_cast<int>(axis), std::move(segments));
}

// The fields of an item: `first`, and then TAG and STRIDES.
std::string item_text(const std::string& first, const ShapedTensor& tensor, Which which) {
  const FormatSpec spec = shaped_spec(tensor, which);
  return join_fields({first, spec.strides.empty() ? spec.tag : "", join(spec.strides, "x")}, ":");
}

}  // namespace

std::vector<FusionSpec::Tensor> parse_formula_tensors(std::string_view text) {
  return parse_items(text, formula::kMaxTensors, "TYPE[:MASK[/GROUPS][:TAG[:STRIDES]]]", [](Fields& fields) {
    const Scalar type = parse_scalar(fields.next());
    Fields shape(fields.next(), '/');
    FusionSpec::Tensor tensor{parse_layout(fields), parse_mask(shape.next(), 0)};
    if (const std::string_view groups = shape.next(); !groups.empty()) tensor.groups = parse_size(groups);
    shape.finish("MASK[/GROUPS]");
    tensor.format.type = type;
    return tensor;
  });
}

std::vector<FusionSpec::Segment> parse_segments(std::string_view text) {
  return parse_items(text, kMaxSegments, "AXISSIZE[:TAG[:STRIDES]]", [](Fields& fields) {
    const std::string_view first = fields.next();
    if (first.empty() || std::string_view("ncdhw").find(first[0]) == std::string_view::npos)
      fail_input("a segment starts with its axis and size, as in c64 or d2, and not with {}", quote(first));
    return FusionSpec::Segment{first[0], parse_size(first.substr(1)), parse_layout(fields)};
  });
}

std::vector<ResultSpec> parse_results(std::string_view text) {
  return parse_items(text, formula::kMaxResults, "TYPE[:TAG[:STRIDES]]", [](Fields& fields) {
    const std::string_view type = fields.next();
    FormatSpec layout = parse_layout(fields);
    return ResultSpec{type.empty() ? std::nullopt : std::optional(parse_scalar(type)), std::move(layout.tag),
                      std::move(layout.strides)};
  });
}

std::vector<int64_t> parse_upsampling(std::string_view text) {
  std::vector<int64_t> factors;
  if (text.empty()) return factors;
  for (const std::string_view word : split(text, 'x')) factors.push_back(parse_size(word));
  return factors;
}

void apply_fused_geometry(const FusionSpec& spec, Problem& problem) {
  problem.padding_mode = spec.padding_mode;
  problem.map = spec.map;
  if (spec.map) problem.groups = problem.in_channels;
  const std::vector<int64_t>& factors = spec.upsample;
  if (factors.size() > 1 && factors.size() != problem.axes.size())
    fail_input("the upsampling is {}; it needs one factor, or one for each of the {} axes",
               join(factors, "x"), problem.axes.size());
  for (size_t i = 0; !factors.empty() && i < problem.axes.size(); i++)
    problem.axes[i].upsample = factors[i % factors.size()];
}

void apply_fused_tensors(const FusionSpec& spec, Problem& problem) {
  for (const Which which : {kSrc, kWeights, kDst}) {
    Surroundings& around = problem.around[which];
    around.formula = spec.around[which].formula;
    for (const FusionSpec::Tensor& tensor : spec.around[which].tensors) {
      around.tensors.push_back(resolve_tensor(
          tensor, sizes_of(problem, which), format("{} formula's t{}", name(which), around.tensors.size())));
    }
    apply_segments(spec.around[which].segments, which, problem);
  }
  resolve_results(problem, spec.results);
}

std::string fusion_text(const Problem& problem) {
  std::string text = problem.map ? "--map " : "";
  if (problem.padding_mode != PaddingMode::Zeros)
    text += format("--padding-mode={} ", name(problem.padding_mode));
  if (upsamples(problem))
    text +=
        format("--upsample={} ",
               join(problem.axes, "x", [](const SpatialAxis& axis) { return format("{}", axis.upsample); }));
  for (const Which which : {kSrc, kWeights, kDst}) {
    const Surroundings& around = problem.around[which];
    const auto option = [&](std::string_view key, const std::vector<ShapedTensor>& tensors,
                            const auto& first) {
      if (tensors.empty()) return;
      text += format("--{}={} ", key, join(tensors, "+", [&](const ShapedTensor& one) {
                       return item_text(first(one), one, which);
                     }));
    };
    option(format("{}-segments", kOptionPrefixes[which]), around.segments, [&](const ShapedTensor& one) {
      return format("{}{}", axis_letters(problem)[around.axis], one.sizes[around.axis]);
    });
    if (!around.formula.empty())
      text += format("--{}-formula=\"{}\" ", kOptionPrefixes[which], to_string(around.formula));
    option(format("{}-tensors", kOptionPrefixes[which]), around.tensors, [&](const ShapedTensor& one) {
      const bool grouped = one.sizes[1] != 1 && one.sizes[1] != sizes_of(problem, which)[1];
      return format("{}:{}{}", name(one.format.type), mask_of(one.sizes),
                    grouped ? format("/{}", one.sizes[1]) : "");
    });
    option("results", around.results,
           [](const ShapedTensor& one) { return std::string(name(one.format.type)); });
  }
  return text;
}

}  // namespace convjit

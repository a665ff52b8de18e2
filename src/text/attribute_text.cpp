#include "text/attribute_text.h"

#include <algorithm>
#include <cmath>

#include "problem/arguments.h"
#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr std::string_view kTensorNames[] = {"src", "wei", "dst", "src0", "weights"};

// These are in the order of their argument:: indices.
constexpr std::optional<Quantity> Attributes::*kQuantities[] = {
    &Attributes::src_scale,      &Attributes::weights_scale,      &Attributes::dst_scale,
    &Attributes::src_zero_point, &Attributes::weights_zero_point, &Attributes::dst_zero_point};

int first_index(QuantityKind kind) {
  return kind == QuantityKind::Scale ? argument::kSrcScale : argument::kSrcZeroPoint;
}
Scalar default_type(QuantityKind kind) { return kind == QuantityKind::Scale ? Scalar::F32 : Scalar::S32; }

[[noreturn]] void refuse_fused_depthwise() {
  fail_not_offered("the fused depthwise post-op is not supported; run it as a convolution of its own");
}

QuantitySpec parse_quantity(QuantityKind kind, std::string_view item) {
  if (item.starts_with("attr_post_op_dw_")) refuse_fused_depthwise();
  Fields fields(item, ':');
  const int tensor = static_cast<int>(parse_choice("tensor", fields.next(), kTensorNames) % 3);
  const std::string_view mask_word = fields.next();
  const int64_t mask = parse_mask(mask_word, 0);
  // Output channels are the first dimension of weights, or the first two with groups.
  const bool per_channel =
      tensor == 1 ? mask == 1 || mask == 3 || lower_case(mask_word) == "per_oc" : mask == 2;
  if (mask != 0 && (!per_channel || lower_case(mask_word) == "per_ocic")) {
    fail_not_offered("the mask in {} must be common or per_oc", quote(item));
  }
  QuantitySpec spec{.index = first_index(kind) + tensor, .quantity = {default_type(kind), per_channel}};
  std::string_view field = fields.next();
  // In old versions, a star marked a value that is given at run time, and any mask had such a value.
  const bool starred = field.ends_with('*');
  spec.value = to_real(field.substr(0, field.size() - (starred ? 1 : 0)));
  if (spec.value) field = fields.next();
  if (starred && per_channel) spec.value.reset();
  if (!field.empty()) spec.quantity.type = parse_scalar(field);
  const std::string_view last = fields.next();
  if (!last.empty() && last != "host_scalar")
    fail_input("{} in {} is not understood", quote(last), quote(item));
  fields.finish("ARG:MASK[:VALUE][:TYPE]");
  if (!spec.value) return spec;

  if (per_channel) fail_input("{} gives a value; only the mask common takes one", quote(item));
  const double stored = decode(spec.quantity.type, encode(spec.quantity.type, *spec.value));
  if (!std::isfinite(stored) || (kind == QuantityKind::ZeroPoint ? stored != *spec.value : stored == 0)) {
    fail_input("the value in {} must be {} that {} holds", quote(item),
               kind == QuantityKind::Scale ? "a finite number other than 0" : "a whole number",
               name(spec.quantity.type));
  }
  return spec;
}

PostOpKind parse_post_op_kind(std::string_view word) {
  std::string lower = lower_case(word);
  for (const std::string_view prefix : {"eltwise_", "binary_"}) {
    if (lower.starts_with(prefix)) lower.erase(0, prefix.size());
  }
  // These twins differ only in a backward pass of their own.
  for (const std::string_view suffix : {"_use_dst_for_bwd", "_dst", "_v2"}) {
    if (lower.ends_with(suffix)) lower.erase(lower.size() - suffix.size());
  }
  if (lower == "srelu") return PostOpKind::SoftRelu;
  if (lower == "sigmoid") return PostOpKind::Logistic;
  if (lower == "dw" || lower.starts_with("dw_")) refuse_fused_depthwise();
  return static_cast<PostOpKind>(parse_choice("post-op", lower, kPostOpNames));
}

// The fields TAG and STRIDES.
void parse_operand_layout(Fields& fields, OperandSpec& operand) {
  operand.format.tag = fields.next();
  operand.format.strides = parse_strides(fields.next());
  if (!operand.format.strides.empty()) operand.format.tag = "any";
}

// The fields TYPE, MASK, TAG and STRIDES.
OperandSpec parse_operand(Fields& fields, std::string_view item) {
  const std::string_view type = fields.next();
  if (type.empty()) fail_input("{} needs the type of its operand, as in add:f32", quote(item));
  OperandSpec operand{.format = {.type = parse_scalar(type)}, .mask = parse_mask(fields.next(), 0)};
  parse_operand_layout(fields, operand);
  return operand;
}

// The fields MASK, TAG, STRIDES and TYPE, for an operand that seldom has another type than `type`.
OperandSpec parse_typed_operand(Fields& fields, Scalar type, int64_t mask) {
  OperandSpec operand{.format = {.type = type}, .mask = parse_mask(fields.next(), mask)};
  parse_operand_layout(fields, operand);
  if (const std::string_view other = fields.next(); !other.empty()) operand.format.type = parse_scalar(other);
  return operand;
}

// A function's third number is a factor on its result, which takes a second post-op.
std::vector<PostOpSpec> parse_post_op(std::string_view item) {
  Fields fields(item, ':');
  PostOpSpec spec{.kind = parse_post_op_kind(fields.next())};
  if (spec.kind == PostOpKind::Sum) {
    spec.alpha = fields.next_real(1);
    spec.beta = fields.next_real(0);
    const std::string_view type = fields.next();
    if (!type.empty() && type != "undef") spec.sum_type = parse_scalar(type);
    fields.finish("sum[:SCALE[:ZERO_POINT[:TYPE]]]");
  } else if (spec.kind == PostOpKind::Prelu) {
    spec.operand = parse_typed_operand(fields, Scalar::F32, 0);
    fields.finish("prelu[:MASK[:TAG[:STRIDES[:TYPE]]]]");
  } else if (spec.kind == PostOpKind::Select) {
    Fields operand(fields.next(), '.');
    Fields condition(fields.next(), '.');
    spec.operand = parse_operand(operand, item);
    spec.condition = parse_typed_operand(condition, Scalar::S8, kAllDimensions);
    for (const Fields* part : {&operand, &condition, &fields})
      part->finish("select:TYPE[.MASK[.TAG]][:MASK[.TAG]]");
  } else if (spec.kind >= PostOpKind::Add) {
    spec.operand = parse_operand(fields, item);
    fields.finish("NAME:TYPE[:MASK[:TAG[:STRIDES]]]");
  } else {
    spec.alpha = fields.next_real(0);
    spec.beta = fields.next_real(0);
    const double factor = fields.next_real(1);
    fields.finish("NAME[:ALPHA[:BETA[:FACTOR]]]");
    if (factor != 1) return {spec, {.kind = PostOpKind::Linear, .alpha = factor}};
  }
  return {spec};
}

TensorFormat resolve_operand(const OperandSpec& spec, const Problem& problem, const std::string& field) {
  const std::vector<int64_t> full = dst_sizes(problem);
  return operand_format(spec.format,
                        in_context([&] { return field; }, [&] { return masked_sizes(full, spec.mask); }),
                        full, field);
}

// MASK, TAG and STRIDES.
std::vector<std::string> operand_fields(const Problem& problem, const TensorFormat& operand) {
  const std::vector<int64_t> sizes = operand_sizes(problem, operand);
  FormatSpec spec = activation_spec(operand, sizes);
  if (spec.tag == "any" || operand.layout == tensor_format({}, sizes, "operand").layout) spec.tag.clear();
  return {format("{}", mask_of(sizes)), spec.tag, join(spec.strides, "x")};
}

std::string operand_text(const Problem& problem, const TensorFormat& operand, std::string_view separator) {
  return format("{}{}{}", name(operand.type), separator,
                join_fields(operand_fields(problem, operand), separator));
}

std::string typed_operand_text(const Problem& problem, const TensorFormat& operand, Scalar usual,
                               std::string_view separator) {
  std::vector<std::string> fields = operand_fields(problem, operand);
  if (operand.type != usual) fields.emplace_back(name(operand.type));
  return join_fields(fields, separator);
}

std::string post_op_text(const Problem& problem, const PostOp& post_op) {
  std::vector<std::string> fields{std::string(name(post_op.kind))};
  const bool sum = post_op.kind == PostOpKind::Sum;
  if (sum || !post_op.operand) {
    const bool typed = post_op.operand && post_op.operand->type != problem.dst.type;
    if (typed || post_op.beta != 0 || post_op.alpha != (sum ? 1 : 0))
      fields.push_back(format("{}", post_op.alpha));
    if (typed || post_op.beta != 0) fields.push_back(format("{}", post_op.beta));
    if (typed) fields.emplace_back(name(post_op.operand->type));
  } else if (post_op.kind == PostOpKind::Prelu) {
    fields.push_back(typed_operand_text(problem, *post_op.operand, Scalar::F32, ":"));
  } else {
    fields.push_back(operand_text(problem, *post_op.operand, post_op.condition ? "." : ":"));
    if (post_op.condition) fields.push_back(typed_operand_text(problem, *post_op.condition, Scalar::S8, "."));
  }
  return join(fields, ":");
}

}  // namespace

std::vector<QuantitySpec> parse_quantities(QuantityKind kind, std::string_view text) {
  std::vector<QuantitySpec> specs;
  for (const std::string_view item : split_items(text)) {
    const QuantitySpec spec = parse_quantity(kind, item);
    std::erase_if(specs, [&](const QuantitySpec& earlier) { return earlier.index == spec.index; });
    specs.push_back(spec);
  }
  return specs;
}

std::vector<QuantitySpec> parse_output_scale(std::string_view text) {
  const std::string_view mask = text.substr(0, text.find(':'));
  if (mask == "none") return {};
  return parse_quantities(QuantityKind::Scale, format("wei:{}", parse_mask(mask, 0) == 0 ? text : "per_oc"));
}

void apply_quantities(const std::vector<QuantitySpec>& specs, Case& target) {
  for (const QuantitySpec& spec : specs) {
    target.problem.attributes.*kQuantities[spec.index - argument::kSrcScale] = spec.quantity;
    if (spec.value) target.values[spec.index] = *spec.value;
  }
}

std::string quantities_text(QuantityKind kind, const Attributes& attributes, const GivenValues& values) {
  std::vector<std::string> items;
  for (int tensor = 0; tensor < 3; ++tensor) {
    const int index = first_index(kind) + tensor;
    const std::optional<Quantity>& quantity = attributes.*kQuantities[index - argument::kSrcScale];
    if (!quantity) continue;
    std::string item = format("{}:{}", kTensorNames[tensor], quantity->per_channel ? "per_oc" : "common");
    if (values.contains(index)) item += format(":{}", values.at(index));
    if (quantity->type != default_type(kind)) item += format(":{}", name(quantity->type));
    items.push_back(item);
  }
  return join(items, "+");
}

std::vector<PostOpSpec> parse_post_ops(std::string_view text) {
  // Old versions of benchdnn joined them by semicolons.
  const std::string joined = join(split(text, ';'), "+");
  const std::vector<std::string_view> items = split_items(joined);
  if (items.size() > kMaxPostOps)
    fail_input("there are {} post-ops; the limit is {}", items.size(), kMaxPostOps);
  std::vector<PostOpSpec> specs;
  for (const std::string_view item : items) std::ranges::move(parse_post_op(item), std::back_inserter(specs));
  if (specs.size() > kMaxPostOps)
    fail_not_offered("each factor takes a post-op, which makes {}; the limit is {}", specs.size(),
                     kMaxPostOps);
  return specs;
}

void apply_post_ops(const std::vector<PostOpSpec>& specs, Problem& problem) {
  std::vector<PostOp>& post_ops = problem.attributes.post_ops;
  for (const PostOpSpec& spec : specs) {
    const std::string field = format("post-op {} ({})", post_ops.size(), name(spec.kind));
    PostOp post_op{.kind = spec.kind, .alpha = spec.alpha, .beta = spec.beta};
    if (spec.kind == PostOpKind::Sum) {
      post_op.operand = problem.dst;
      post_op.operand->type = spec.sum_type.value_or(problem.dst.type);
    }
    if (spec.operand) post_op.operand = resolve_operand(*spec.operand, problem, field);
    if (spec.condition) post_op.condition = resolve_operand(*spec.condition, problem, field);
    post_ops.push_back(std::move(post_op));
  }
}

std::string post_ops_text(const Problem& problem) {
  return join(problem.attributes.post_ops, "+",
              [&](const PostOp& post_op) { return post_op_text(problem, post_op); });
}

}  // namespace convjit

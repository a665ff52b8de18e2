#include "api/c_structs.h"

#include <algorithm>
#include <climits>
#include <cstring>

namespace convjit {
namespace {

static_assert(CONVJIT_U8 == static_cast<int>(u8) && CONVJIT_OP_PRELU == static_cast<int>(PostOpKind::Prelu) &&
              CONVJIT_OP_ADD == static_cast<int>(PostOpKind::Add) &&
              CONVJIT_PAD_CIRCULAR == static_cast<int>(PaddingMode::Circular) &&
              CONVJIT_MATH_ANY == static_cast<int>(MathMode::Any) &&
              CONVJIT_ALGORITHM_AUTO == static_cast<int>(Algorithm::Auto) &&
              CONVJIT_BACKWARD_WEIGHTS == static_cast<int>(Direction::BackwardWeights));

// The size of each versioned struct when it was first published. A struct that grows keeps its number here.
template <class Struct>
constexpr size_t kFirstSize = 0;
template <>
constexpr size_t kFirstSize<convjit_description> = 512;
template <>
constexpr size_t kFirstSize<convjit_options> = 48;
template <>
constexpr size_t kFirstSize<convjit_arguments> = 120;
template <>
constexpr size_t kFirstSize<convjit_queue> = 32;
template <>
constexpr size_t kFirstSize<convjit_device_options> = 56;
// Past this, `struct_size` was most likely never set.
constexpr size_t kLargestStruct = 4096;

// An older caller's struct gains default fields. A newer caller's may not use the ones that it has gained.
template <class Struct>
Struct current_version(const Struct* given, const char* field) {
  static_assert(kFirstSize<Struct> > 0 && kFirstSize<Struct> <= sizeof(Struct));
  const size_t size = required(given, field).struct_size;
  if (size < kFirstSize<Struct> || size > kLargestStruct) {
    fail_input("{}->struct_size is {}, but must be the struct's sizeof", field, size);
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t i = sizeof(Struct); i < size; ++i) {
    if (bytes[i] != 0) fail_input("{} sets a field at byte {}, which needs a newer convjit", field, i);
  }
  Struct known{};
  std::memcpy(&known, given, std::min(size, sizeof known));
  return known;
}

template <class Enum>
Enum enumerator(int32_t value, Enum last, std::string_view field) {
  if (value < 0 || value > static_cast<int>(last)) {
    fail_input("{} is {}, but must be from 0 to {}", field, value, static_cast<int>(last));
  }
  return static_cast<Enum>(value);
}

std::optional<Quantization> from_c(convjit_quantization given, const std::string& field) {
  if (given.type == 0 && given.per_channel != 0) fail_input("{} is per channel, but has no type", field);
  if (given.type == 0) return std::nullopt;
  return Quantization{enumerator(given.type, u8, field + ".type"), given.per_channel != 0};
}

std::vector<FusedOp> post_ops_of(const convjit_description& given) {
  if (given.post_op_count > kMaxPostOps) {
    fail_input("post_op_count is {}, but the limit is {}", given.post_op_count, kMaxPostOps);
  }
  std::vector<FusedOp> chain;
  for (size_t i = 0; i < given.post_op_count; ++i) {
    const convjit_post_op& op = (&required(given.post_ops, "post_ops"))[i];
    const std::string field = format("post_ops[{}]", i);
    chain.push_back({enumerator(op.kind, PostOpKind::Prelu, field + ".kind"), op.alpha, op.beta,
                     tensor_from_c(op.operand, field + ".operand"),
                     tensor_from_c(op.condition, field + ".condition")});
  }
  return chain;
}

std::vector<Tensor> from_c(const convjit_tensor* given, size_t count, size_t most, const std::string& field) {
  if (count > most) fail_input("{} has {} tensors, but the limit is {}", field, count, most);
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < count; ++i)
    tensors.push_back(tensor_from_c((&required(given, field.c_str()))[i], format("{}[{}]", field, i)));
  return tensors;
}

Formula from_c(const convjit_formula& given, const std::string& field) {
  Formula made{text_of(given.text)};
  made.tensors = from_c(given.tensors, given.tensor_count, formula::kMaxTensors, field + ".tensors");
  made.results = from_c(given.results, given.result_count, formula::kMaxResults, field + ".results");
  return made;
}

Segments from_c(const convjit_segments& given, const std::string& field) {
  return {given.axis, from_c(given.tensors, given.count, kMaxSegments, field + ".tensors")};
}

}  // namespace

Tensor tensor_from_c(const convjit_tensor& given, const std::string& field) {
  if (given.rank < 0 || given.rank > std::ssize(given.sizes)) {
    fail_input("{}.rank is {}, but must be from 0 to {}", field, given.rank, std::size(given.sizes));
  }
  Tensor tensor{enumerator(given.type, u8, field + ".type"),
                {given.sizes, given.sizes + given.rank},
                text_of(given.tag)};
  if (given.strides != nullptr) {
    if (given.rank == 0) fail_input("{} has strides, so it needs its rank and sizes too", field);
    tensor.strides.assign(given.strides, given.strides + given.rank);
  }
  return tensor;
}

void to_c(const Tensor& tensor, convjit_tensor* result) {
  if (result == nullptr) return;
  *result = {.type = static_cast<int32_t>(tensor.type),
             .rank = static_cast<int32_t>(tensor.sizes.size()),
             .tag = tensor.tag.empty() ? nullptr : tensor.tag.c_str(),
             .strides = tensor.strides.empty() ? nullptr : tensor.strides.data()};
  std::ranges::copy(tensor.sizes, result->sizes);
}

Description description_of(const convjit_description* pointer) {
  const convjit_description given = current_version(pointer, "description");
  const auto per_axis = [&](const int64_t(&values)[3], int64_t for_zero) {
    std::vector<int64_t> list(values, values + (std::clamp(given.src.rank, 2, 5) - 2));
    std::ranges::replace(list, 0, for_zero);
    return list;
  };
  if (given.src.rank == 0 || (given.weights.rank == 0 && given.map == 0))
    fail_input("{}.rank is 0, but must be the number of its sizes", given.src.rank == 0 ? "src" : "weights");
  Description d{.direction = enumerator(given.direction, Direction::BackwardWeights, "direction"),
                .transposed = given.transposed != 0,
                .src = tensor_from_c(given.src, "src"),
                .weights = tensor_from_c(given.weights, "weights"),
                .dst = tensor_from_c(given.dst, "dst"),
                .stride = per_axis(given.stride, 1),
                .padding = per_axis(given.padding_begin, 0),
                .padding_end = per_axis(given.padding_end, 0),
                .dilation = per_axis(given.dilation, 1),
                .output_padding = per_axis(given.output_padding, 0),
                .groups = given.groups != 0 ? given.groups : 1,
                .src_scale = from_c(given.src_scale, "src_scale"),
                .weights_scale = from_c(given.weights_scale, "weights_scale"),
                .dst_scale = from_c(given.dst_scale, "dst_scale"),
                .src_zero_point = from_c(given.src_zero_point, "src_zero_point"),
                .weights_zero_point = from_c(given.weights_zero_point, "weights_zero_point"),
                .dst_zero_point = from_c(given.dst_zero_point, "dst_zero_point"),
                .post_ops = post_ops_of(given),
                .math = enumerator(given.math, MathMode::Any, "math"),
                .algorithm = enumerator(given.algorithm, Algorithm::Auto, "algorithm"),
                .deterministic = given.allow_atomics == 0};
  if (given.bias.type != 0 || given.bias.rank != 0) d.bias = tensor_from_c(given.bias, "bias");
  if (given.alignment != 0) d.alignment = given.alignment;
  d.src_formula = from_c(given.src_formula, "src_formula");
  d.weights_formula = from_c(given.weights_formula, "weights_formula");
  d.dst_formula = from_c(given.dst_formula, "dst_formula");
  d.src_segments = from_c(given.src_segments, "src_segments");
  d.dst_segments = from_c(given.dst_segments, "dst_segments");
  d.upsample = per_axis(given.upsample, 1);
  d.padding_mode = enumerator(given.padding_mode, PaddingMode::Circular, "padding_mode");
  d.map = given.map != 0;
  return d;
}

Options options_of(const convjit_options* pointer) {
  if (pointer == nullptr) return {};
  const convjit_options given = current_version(pointer, "options");
  Options options{.exact_sizes = given.exact_sizes != 0,
                  .structural_zeros = given.no_structural_zeros == 0,
                  .tiling = text_of(given.tiling),
                  .builtin_table = given.no_builtin_table == 0};
  if (given.limit_workspace != 0 || given.workspace_limit != 0)
    options.workspace_limit = given.workspace_limit;
  if (given.table != nullptr) options.table = TuningTable::load(given.table);
  return options;
}

Arguments arguments_of(const convjit_arguments* pointer, SegmentAddresses& segments) {
  const convjit_arguments given = current_version(pointer, "arguments");
  if (given.operand_count > 0) required(given.operands, "operands");
  if (given.result_count > 0) required(given.results, "results");
  if (given.segment_count > segments.size())
    fail_input("segment_count is {}, but the limit is {}", given.segment_count, segments.size());
  for (size_t i = 0; i < given.segment_count; ++i)
    segments[i] = const_cast<void*>((&required(given.segments, "segments"))[i]);
  // One struct serves every direction, so C cannot say which addresses are const.
  return {.src = const_cast<void*>(given.src),
          .weights = const_cast<void*>(given.weights),
          .bias = const_cast<void*>(given.bias),
          .dst = const_cast<void*>(given.dst),
          .workspace = {given.workspace, given.workspace_bytes},
          .src_scale = given.src_scale,
          .weights_scale = given.weights_scale,
          .dst_scale = given.dst_scale,
          .src_zero_point = given.src_zero_point,
          .weights_zero_point = given.weights_zero_point,
          .dst_zero_point = given.dst_zero_point,
          .operands = {given.operands, given.operand_count},
          .results = {given.results, given.result_count},
          .segments = std::span(segments).first(given.segment_count)};
}

Device device_of(const convjit_device_options* pointer) {
  const convjit_device_options given = current_version(pointer, "options");
  if (given.opencl_queue != nullptr && given.name != nullptr)
    fail_input("options has both a name and an opencl_queue; give one");
  Device device = given.opencl_queue != nullptr
                      ? Device::from_opencl_queue(given.opencl_queue, text_of(given.target))
                      : Device(text_of(given.name), text_of(given.target));
  if (given.threads != 0)
    device = device.with_threads(static_cast<int>(std::clamp<int64_t>(given.threads, INT_MIN, INT_MAX)));
  if (given.kernels == nullptr && given.kernels_bytes == 0)
    return given.kernels_path != nullptr ? device.with_kernels(given.kernels_path) : device;
  if (given.kernels_path != nullptr) fail_input("options has both kernels and a kernels_path; give one");
  const auto* bytes = &required(static_cast<const std::byte*>(given.kernels), "kernels");
  return device.with_kernels(std::span(bytes, given.kernels_bytes));
}

SizeRange range_of(const convjit_size_range& given, const Tensor& src) {
  SizeRange range;
  for (size_t dim = 0; dim < std::min(src.sizes.size(), std::size(given.most)); dim++) {
    const bool fixed = given.least[dim] == 0 && given.most[dim] == 0;
    range.least.push_back(fixed ? src.sizes[dim] : given.least[dim]);
    range.most.push_back(fixed ? src.sizes[dim] : given.most[dim]);
    range.step.push_back(given.step[dim] != 0 ? given.step[dim] : 1);
  }
  return range;
}

convjit_queue queue_of(const convjit_queue* pointer) {
  return pointer != nullptr ? current_version(pointer, "queue") : convjit_queue{};
}

}  // namespace convjit

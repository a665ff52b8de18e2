// The C interface: structs to the C++ interface's values, and exceptions to status codes.
#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "api/onnx_padding.h"
#include "convjit/convjit.h"
#include "convjit/convjit.hpp"
#include "problem/problem.h"
#include "support/error.h"

// NOLINTBEGIN(readability-identifier-naming): the names are the C header's.
struct convjit_device {
  convjit::Device value;
};
struct convjit_convolution {
  convjit::Convolution value;
};
struct convjit_reorder {
  convjit::Reorder value;
};
// NOLINTEND(readability-identifier-naming)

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
// Past this, `struct_size` was most likely never set.
constexpr size_t kLargestStruct = 4096;

thread_local std::string last_error;

template <class Work>
convjit_status guarded(Work work) noexcept {
  const auto failed = [](convjit_status status, const char* text) {
    try {
      last_error = text;
    } catch (const std::bad_alloc&) {
      last_error.clear();
    }
    return status;
  };
  try {
    work();
    return CONVJIT_OK;
  } catch (const Error& error) {
    constexpr convjit_status kByKind[] = {CONVJIT_BAD_INPUT, CONVJIT_DEVICE_ERROR, CONVJIT_INTERNAL_ERROR};
    return failed(kByKind[static_cast<int>(error.kind())], error.what());
  } catch (const std::bad_alloc&) {
    return failed(CONVJIT_DEVICE_ERROR, "the host is out of memory");
  } catch (const std::exception& error) {
    return failed(CONVJIT_INTERNAL_ERROR, error.what());
  }
}

template <class T>
T& required(T* pointer, const char* field) {
  if (pointer == nullptr) fail_input("{} is null", field);
  return *pointer;
}

std::string text_of(const char* text) { return text != nullptr ? text : ""; }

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

Tensor from_c(const convjit_tensor& given, const std::string& field) {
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
                     from_c(op.operand, field + ".operand"), from_c(op.condition, field + ".condition")});
  }
  return chain;
}

std::vector<Tensor> from_c(const convjit_tensor* given, size_t count, size_t most, const std::string& field) {
  if (count > most) fail_input("{} has {} tensors, but the limit is {}", field, count, most);
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < count; ++i)
    tensors.push_back(from_c((&required(given, field.c_str()))[i], format("{}[{}]", field, i)));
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
                .src = from_c(given.src, "src"),
                .weights = from_c(given.weights, "weights"),
                .dst = from_c(given.dst, "dst"),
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
  if (given.bias.type != 0 || given.bias.rank != 0) d.bias = from_c(given.bias, "bias");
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

using SegmentAddresses = std::array<TensorAddress, size_t{2} * kMaxSegments>;

// The result refers to `segments`, since a run does not allocate.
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

template <class Operation, class... Addresses>
void run_on(const convjit_queue* pointer, const Operation& operation, const Addresses&... addresses) {
  const convjit_queue queue = pointer != nullptr ? current_version(pointer, "queue") : convjit_queue{};
  if (queue.parallel_for == nullptr) return operation.run(addresses..., queue.stream);
  if (queue.stream != nullptr) fail_input("queue has both a stream and a parallel_for; give one");
  operation.run(addresses..., ThreadPool{queue.parallel_for, queue.pool});
}

// The handle is null unless the call succeeds, so that it can always be destroyed.
template <class Handle, class Make>
convjit_status create(Handle** handle, const char* field, Make make) {
  return guarded([&] {
    required(handle, field) = nullptr;
    *handle = new Handle{make()};
  });
}

}  // namespace
}  // namespace convjit

using namespace convjit;  // NOLINT(google-build-using-namespace): C functions cannot be inside it

const char* convjit_last_error() { return last_error.c_str(); }

convjit_status convjit_set_log_callback(void (*callback)(void* user, const char* line), void* user) {
  return guarded([&] {
    if (callback == nullptr) return set_log_handler(nullptr);
    set_log_handler([=](std::string_view line) { callback(user, std::string(line).c_str()); });
  });
}

convjit_status convjit_set_cache_directory(const char* path) {
  return guarded([&] { set_cache_directory(text_of(path)); });
}

convjit_status convjit_device_create(const char* name, const char* target, convjit_device** device) {
  return create(device, "device", [&] { return Device(text_of(name), text_of(target)); });
}

void convjit_device_destroy(convjit_device* device) { delete device; }

convjit_status convjit_tensor_bytes(const convjit_tensor* tensor, size_t* bytes) {
  return guarded(
      [&] { required(bytes, "bytes") = from_c(required(tensor, "tensor"), "tensor").byte_size(); });
}

convjit_status convjit_onnx_padding(convjit_description* description, const char* auto_pad,
                                    const int64_t* pads, const int64_t* output_shape) {
  return guarded([&] {
    Description d = description_of(description);
    const size_t rank = d.stride.size();
    set_onnx_padding(d, text_of(auto_pad), {pads, pads != nullptr ? 2 * rank : 0},
                     {output_shape, output_shape != nullptr ? rank : 0});
    std::ranges::copy(d.padding, description->padding_begin);
    std::ranges::copy(d.padding_end, description->padding_end);
  });
}

convjit_status convjit_convolution_create(const convjit_device* device,
                                          const convjit_description* description,
                                          const convjit_options* options, convjit_convolution** convolution) {
  return create(convolution, "convolution", [&] {
    return Convolution(required(device, "device").value, description_of(description), options_of(options));
  });
}

void convjit_convolution_destroy(convjit_convolution* convolution) { delete convolution; }

convjit_status convjit_convolution_query(const convjit_convolution* convolution, convjit_tensor* src,
                                         convjit_tensor* weights, convjit_tensor* dst,
                                         size_t* workspace_bytes) {
  return guarded([&] {
    const Convolution& value = required(convolution, "convolution").value;
    to_c(value.src(), src);
    to_c(value.weights(), weights);
    to_c(value.dst(), dst);
    if (workspace_bytes != nullptr) *workspace_bytes = value.workspace_bytes();
  });
}

convjit_status convjit_convolution_result(const convjit_convolution* convolution, size_t index,
                                          convjit_tensor* result) {
  return guarded([&] {
    const std::vector<Tensor>& results = required(convolution, "convolution").value.results();
    if (index >= results.size())
      fail_input("index is {}, but there are {} further results", index, results.size());
    to_c(results[index], &required(result, "result"));
  });
}

convjit_status convjit_convolution_run(const convjit_convolution* convolution,
                                       const convjit_arguments* arguments, const convjit_queue* queue) {
  return guarded([&] {
    SegmentAddresses segments;
    run_on(queue, required(convolution, "convolution").value, arguments_of(arguments, segments));
  });
}

convjit_status convjit_reorder_create(const convjit_device* device, const convjit_tensor* from,
                                      const convjit_tensor* to, int32_t alignment,
                                      convjit_reorder** reorder) {
  return create(reorder, "reorder", [&] {
    return Reorder(required(device, "device").value, from_c(required(from, "from"), "from"),
                   from_c(required(to, "to"), "to"), alignment != 0 ? alignment : Description().alignment);
  });
}

void convjit_reorder_destroy(convjit_reorder* reorder) { delete reorder; }

convjit_status convjit_reorder_run(const convjit_reorder* reorder, const void* from, void* to,
                                   const convjit_queue* queue) {
  return guarded([&] { run_on(queue, required(reorder, "reorder").value, from, to); });
}

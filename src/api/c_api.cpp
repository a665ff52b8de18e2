// The C interface: the C++ interface behind handles, with status codes for its exceptions.
#include <algorithm>
#include <new>

#include "api/c_structs.h"
#include "api/onnx_padding.h"

// NOLINTBEGIN(readability-identifier-naming): the names are the C header's.
struct convjit_device {
  convjit::Device value;
  std::string name = value.name(), chip = value.chip(), target = value.target();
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

template <class Operation, class... Addresses>
void run_on(const convjit_queue* pointer, const Operation& operation, const Addresses&... addresses) {
  const convjit_queue queue = queue_of(pointer);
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

const char* convjit_version() { return CONVJIT_VERSION; }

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

convjit_status convjit_device_open(const convjit_device_options* options, convjit_device** device) {
  return create(device, "device", [&] { return device_of(options); });
}

void convjit_device_destroy(convjit_device* device) { delete device; }

convjit_status convjit_device_query(const convjit_device* device, const char** name, const char** chip,
                                    const char** target) {
  return guarded([&] {
    const convjit_device& known = required(device, "device");
    if (name != nullptr) *name = known.name.c_str();
    if (chip != nullptr) *chip = known.chip.c_str();
    if (target != nullptr) *target = known.target.c_str();
  });
}

convjit_status convjit_tensor_bytes(const convjit_tensor* tensor, size_t* bytes) {
  return guarded(
      [&] { required(bytes, "bytes") = tensor_from_c(required(tensor, "tensor"), "tensor").byte_size(); });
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

convjit_status convjit_convolution_resized(const convjit_convolution* convolution, const int64_t* src_sizes,
                                           convjit_convolution** resized) {
  return create(resized, "resized", [&] {
    const Convolution& value = required(convolution, "convolution").value;
    const int64_t* sizes = &required(src_sizes, "src_sizes");
    return value.resized({sizes, sizes + value.src().sizes.size()});
  });
}

convjit_status convjit_convolution_prepare(const convjit_convolution* convolution,
                                           const convjit_size_range* range, size_t* largest_workspace) {
  return guarded([&] {
    const Convolution& value = required(convolution, "convolution").value;
    const size_t bytes = value.prepare(range_of(required(range, "range"), value.src()));
    if (largest_workspace != nullptr) *largest_workspace = bytes;
  });
}

void convjit_convolution_destroy(convjit_convolution* convolution) { delete convolution; }

convjit_status convjit_convolution_explain(const convjit_convolution* convolution, const char** text) {
  return guarded([&] {
    thread_local std::string latest;
    const Convolution& value = required(convolution, "convolution").value;
    required(text, "text") = (latest = value.text() + "\n" + value.explain()).c_str();
  });
}

convjit_status convjit_tune(const convjit_device* device, const convjit_description* description,
                            const convjit_size_range* range, const convjit_options* options, double seconds,
                            const char* table) {
  return guarded([&] {
    const Device& on = required(device, "device").value;
    const Description layer = description_of(description);
    const Options how = options_of(options);
    const std::string path = &required(table, "table");
    TuningTable().save(path);  // so that it fails now, and not after the measurements
    const TuningBudget budget{.seconds = seconds};
    (range != nullptr ? tune(on, layer, range_of(*range, layer.src), how, budget)
                      : tune(on, layer, how, budget))
        .save(path);
  });
}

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
    return Reorder(required(device, "device").value, tensor_from_c(required(from, "from"), "from"),
                   tensor_from_c(required(to, "to"), "to"),
                   alignment != 0 ? alignment : Description().alignment);
  });
}

void convjit_reorder_destroy(convjit_reorder* reorder) { delete reorder; }

convjit_status convjit_reorder_run(const convjit_reorder* reorder, const void* from, void* to,
                                   const convjit_queue* queue) {
  return guarded([&] { run_on(queue, required(reorder, "reorder").value, from, to); });
}

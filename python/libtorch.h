// The PyTorch that this process has loaded. Its functions are found by name when they are first needed, so
// the module is built against no version of PyTorch and loads without it.
//
// Tensors and kernels go through the stable C interface. That has no way to reach the kernel that another has
// replaced, or to read a setting, so those few are C++ functions. Their mangled names spell out their
// parameters: a release that changes one no longer has the name.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace convjit::pytorch {

// An at::Tensor, which is one counted pointer. The C interface's handles point to such objects.
struct AtTensor {
  void* impl = nullptr;
  // A destructor makes the compiler return it through memory, as it does the real class.
  ~AtTensor() {}
};
using Handle = const AtTensor*;

// A c10::IntArrayRef.
struct Integers {
  const int64_t* data = nullptr;
  size_t size = 0;

  Integers() = default;
  Integers(const int64_t* start, size_t count) : data(start), size(count) {}
  Integers(const std::vector<int64_t>& values) : data(values.data()), size(values.size()) {}
  std::span<const int64_t> span() const { return {data, size}; }
};

using Mask = std::array<bool, 3>;
using Value = uint64_t;  // an argument or a result on a kernel's stack
using BoxedKernel = void(Value* stack, uint64_t arguments, uint64_t results);
using OwnForward = AtTensor(const AtTensor& input, const AtTensor& weight,
                            const std::optional<AtTensor>& bias, Integers stride, Integers padding,
                            Integers dilation, bool transposed, Integers output_padding, int64_t groups);
using OwnBackward = std::tuple<AtTensor, AtTensor, AtTensor>(
    const AtTensor& gradient, const AtTensor& input, const AtTensor& weight,
    std::optional<Integers> bias_sizes, Integers stride, Integers padding, Integers dilation, bool transposed,
    Integers output_padding, int64_t groups, Mask wanted);

// The C functions return 0 on success.
struct Library {
  int32_t (*dimensions)(Handle, int64_t*);
  int32_t (*sizes)(Handle, int64_t**);
  int32_t (*strides)(Handle, int64_t**);
  int32_t (*type)(Handle, int32_t*);
  int32_t (*device_type)(Handle, int32_t*);
  int32_t (*device_index)(Handle, int32_t*);
  int32_t (*data)(Handle, void**);
  int32_t (*data_to_read)(Handle, void**);  // leaves a copy-on-write tensor shared
  int32_t (*empty_strided)(int64_t rank, const int64_t* sizes, const int64_t* strides, int32_t type,
                           int32_t device_type, int32_t device_index, AtTensor**);
  int32_t (*undefined)(AtTensor**);
  int32_t (*copy)(Handle to, Handle from, int32_t non_blocking);
  int32_t (*zero)(Handle);
  int32_t (*destroy)(Handle);
  int32_t (*current_stream)(int32_t device_index, void**);  // null without CUDA
  int32_t cuda, uint8, float32;

  int (*thread_count)();
  void* (*context)();
  bool (*cudnn_enabled)(void* context);
  bool (*mkldnn_enabled)(void* context);
  void* const& (*jit_trace)();  // a shared pointer, null unless tracing; absent without TorchScript
  // GOMP_parallel of PyTorch's OpenMP, if that is not the one that convjit uses.
  void (*other_openmp)(void (*work)(void*), void* shared, unsigned threads, unsigned flags);

  // What a kernel in C++ needs. The C interface has it from PyTorch 2.10 on.
  bool takes_kernels;
  int32_t (*open_library)(const char* space, const char* key, const char* file, uint32_t line, void**);
  int32_t (*add_kernel)(void* library, const char* name, BoxedKernel*, uint64_t version);
  int32_t (*is_defined)(Handle, bool*);
  int32_t (*list_size)(void*, size_t*);
  int32_t (*list_item)(void*, size_t, Value*);
  int32_t (*destroy_list)(void*);
  int32_t (*destroy_value)(Value*);  // null before 2.13, where `delete` serves
  OwnForward* own_forward;
  OwnBackward *own_backward, *own_cuda_backward;
};

// Throws a convjit::Error if PyTorch is not loaded, or lacks a function that every version should have.
const Library& library();

// Owns a handle, which may be null.
class OwnedTensor {
 public:
  explicit OwnedTensor(AtTensor* handle = nullptr) : handle_(handle) {}
  OwnedTensor(OwnedTensor&& other) noexcept : handle_(other.release()) {}
  OwnedTensor& operator=(OwnedTensor&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~OwnedTensor() {
    if (handle_ != nullptr) library().destroy(handle_);
  }

  // Takes over the reference that a C++ function of PyTorch's has returned. By default, an undefined tensor.
  static OwnedTensor adopt(const AtTensor& returned = {});

  Handle get() const { return handle_; }
  AtTensor* release() { return std::exchange(handle_, nullptr); }

 private:
  AtTensor* handle_;
};

// What a call needs to know of a tensor. It is valid for as long as the tensor is.
struct TensorFacts {
  Handle handle = nullptr;
  std::span<const int64_t> sizes = {}, strides = {};
  int32_t type = 0, device_type = 0, device_index = 0;
  void* data = nullptr;
};

// Nothing for a tensor that has no storage.
std::optional<TensorFacts> describe(Handle tensor);
// Nothing for an empty one either.
std::optional<TensorFacts> facts_of(Handle tensor);

}  // namespace convjit::pytorch

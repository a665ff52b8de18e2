#include "libtorch.h"

#include <dlfcn.h>

#include <string>

#include "convjit/error.hpp"

// The compiler calls this for `#pragma omp parallel`, and LLVM's and Intel's OpenMP have it too.
extern "C" void GOMP_parallel(void (*)(void*), void*, unsigned, unsigned);

namespace convjit::pytorch {
namespace {

// Searches a library that is already loaded, and those that it needs.
class Symbols {
 public:
  explicit Symbols(const char* name) : name_(name), handle_(dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {}

  template <class Function>
  bool find(Function*& function, const std::string& symbol) const {
    function = handle_ == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle_, symbol.c_str()));
    return function != nullptr;
  }

  template <class Function>
  void require(Function*& function, const std::string& symbol) const {
    if (!find(function, symbol))
      throw Error(Error::Kind::Device,
                  name_ + " is not loaded or lacks " + symbol + "; PyTorch 2.6 or newer is needed");
  }

  int32_t constant(const std::string& symbol) const {
    int32_t (*function)() = nullptr;
    require(function, symbol);
    return function();
  }

 private:
  std::string name_;
  void* handle_;
};

void find_tensor_functions(Library& found, const Symbols& cpu) {
  cpu.require(found.dimensions, "aoti_torch_get_dim");
  cpu.require(found.sizes, "aoti_torch_get_sizes");
  cpu.require(found.strides, "aoti_torch_get_strides");
  cpu.require(found.type, "aoti_torch_get_dtype");
  cpu.require(found.device_type, "aoti_torch_get_device_type");
  cpu.require(found.device_index, "aoti_torch_get_device_index");
  cpu.require(found.data, "aoti_torch_get_data_ptr");
  if (!cpu.find(found.data_to_read, "torch_get_const_data_ptr")) found.data_to_read = found.data;
  cpu.require(found.empty_strided, "aoti_torch_empty_strided");
  cpu.require(found.undefined, "aoti_torch_new_uninitialized_tensor");
  cpu.require(found.copy, "aoti_torch_copy_");
  cpu.require(found.zero, "aoti_torch_zero_");
  cpu.require(found.destroy, "aoti_torch_delete_tensor_object");
  found.cuda = cpu.constant("aoti_torch_device_type_cuda");
  found.uint8 = cpu.constant("aoti_torch_dtype_uint8");
  found.float32 = cpu.constant("aoti_torch_dtype_float32");
}

void find_settings(Library& found, const Symbols& cpu) {
  cpu.require(found.thread_count, "_ZN2at15get_num_threadsEv");
  cpu.require(found.context, "_ZN2at13globalContextEv");
  cpu.require(found.cudnn_enabled, "_ZNK2at7Context16userEnabledCuDNNEv");
  cpu.require(found.mkldnn_enabled, "_ZNK2at7Context17userEnabledMkldnnEv");
  cpu.find(found.jit_trace, "_ZN5torch3jit6tracer15getTracingStateEv");
  cpu.find(found.other_openmp, "GOMP_parallel");
  if (found.other_openmp == &GOMP_parallel) found.other_openmp = nullptr;
}

bool find_kernel_functions(Library& found, const Symbols& cpu, const Symbols& cuda) {
  const std::string any_device = "_ZN2at25compositeexplicitautograd";
  const std::string forward = "11convolutionERKNS_6TensorES3_RKSt8optionalIS1_EN3c108ArrayRefIlEESA_SA_bSA_l";
  const std::string backward =
      "20convolution_backwardERKNS_6TensorES3_S3_N3c1016OptionalArrayRefIlEENS4_8ArrayRefIlEES8_S8_bS8_l"
      "St5arrayIbLm3EE";
  cpu.find(found.destroy_value, "torch_delete_stable_ivalue");
  return cpu.find(found.open_library, "aoti_torch_library_init_impl") &&
         cpu.find(found.add_kernel, "torch_library_impl") &&
         cpu.find(found.is_defined, "aoti_torch_is_defined") &&
         cpu.find(found.list_size, "torch_list_size") && cpu.find(found.list_item, "torch_list_get_item") &&
         cpu.find(found.destroy_list, "torch_delete_list") &&
         cpu.find(found.own_forward, any_device + forward) &&
         cpu.find(found.own_backward, any_device + backward) &&
         (found.current_stream == nullptr || cuda.find(found.own_cuda_backward, "_ZN2at4cuda" + backward));
}

Library find_library() {
  const Symbols cpu("libtorch_cpu.so"), cuda("libtorch_cuda.so");
  Library found{};
  find_tensor_functions(found, cpu);
  find_settings(found, cpu);
  cuda.find(found.current_stream, "aoti_torch_get_current_cuda_stream");
  found.takes_kernels = find_kernel_functions(found, cpu, cuda);
  return found;
}

}  // namespace

const Library& library() {
  static const Library found = find_library();
  return found;
}

OwnedTensor OwnedTensor::adopt(const AtTensor& returned) {
  AtTensor* handle = nullptr;
  if (library().undefined(&handle) != 0) throw std::bad_alloc();
  // An undefined tensor holds no reference that would need releasing.
  if (returned.impl != nullptr) handle->impl = returned.impl;
  return OwnedTensor(handle);
}

std::optional<TensorFacts> describe(Handle tensor) {
  const Library& torch = library();
  TensorFacts facts{.handle = tensor};
  int64_t rank = 0, *sizes = nullptr, *strides = nullptr;
  if (torch.dimensions(tensor, &rank) != 0 || torch.sizes(tensor, &sizes) != 0 ||
      torch.strides(tensor, &strides) != 0 || torch.type(tensor, &facts.type) != 0 ||
      torch.device_type(tensor, &facts.device_type) != 0 ||
      torch.device_index(tensor, &facts.device_index) != 0 || torch.data_to_read(tensor, &facts.data) != 0) {
    return {};
  }
  facts.sizes = {sizes, static_cast<size_t>(rank)};
  facts.strides = {strides, static_cast<size_t>(rank)};
  return facts;
}

std::optional<TensorFacts> facts_of(Handle tensor) {
  const std::optional<TensorFacts> facts = describe(tensor);
  return facts && facts->data != nullptr ? facts : std::nullopt;
}

}  // namespace convjit::pytorch

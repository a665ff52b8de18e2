#include "torch_kernels.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "convjit/error.hpp"
#include "torch_plans.h"
#include "torch_python.h"

namespace convjit::pytorch {
namespace {

using Sizes = std::vector<int64_t>;

// The release whose encoding of a stack is used here: 2.10.
constexpr uint64_t kInterfaceVersion = uint64_t{2} << 56 | uint64_t{10} << 48;

// A kernel owns what is on its stack, so each of these frees the value that it reads.

OwnedTensor take_tensor(Value value) { return OwnedTensor(std::bit_cast<AtTensor*>(value)); }

bool take_flag(Value value) { return (value & 0xff) != 0; }

std::optional<Value> take_optional(Value value) {
  auto* const held = std::bit_cast<Value*>(value);
  if (held == nullptr) return {};
  const Value inner = *held;
  if (library().destroy_value != nullptr) {
    library().destroy_value(held);
  } else {
    delete held;
  }
  return inner;
}

Sizes take_list(Value value) {
  auto* const list = std::bit_cast<void*>(value);
  size_t size = 0;
  library().list_size(list, &size);
  Sizes items(size);
  for (size_t i = 0; i < size; ++i) {
    Value item = 0;
    library().list_item(list, i, &item);
    items[i] = static_cast<int64_t>(item);
  }
  library().destroy_list(list);
  return items;
}

Geometry take_geometry(const Value* values) {
  return {take_list(values[0]), take_list(values[1]), take_list(values[2]),
          take_flag(values[3]), take_list(values[4]), static_cast<int64_t>(values[5])};
}

Value give(OwnedTensor tensor) {
  return std::bit_cast<Value>((tensor.get() != nullptr ? std::move(tensor) : OwnedTensor::adopt()).release());
}

void forward_on_stack(Value* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  const OwnedTensor input = take_tensor(stack[0]), weight = take_tensor(stack[1]);
  const OwnedTensor bias = take_tensor(take_optional(stack[2]).value_or(0));
  bool has_bias = false;
  if (bias.get() != nullptr) library().is_defined(bias.get(), &has_bias);
  const Call call{input.get(), weight.get(), has_bias ? bias.get() : nullptr, take_geometry(stack + 3)};
  if (auto results = serve(call)) {
    stack[0] = give(std::move((*results)[0]));
    return;
  }
  const Geometry& g = call.geometry;
  stack[0] = give(OwnedTensor::adopt(
      library().own_forward(*call.input, *call.weight, has_bias ? std::optional(*call.third) : std::nullopt,
                            g.stride, g.padding, g.dilation, g.transposed, g.output_padding, g.groups)));
}

template <OwnBackward* Library::*own>
void backward_on_stack(Value* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  const OwnedTensor gradient = take_tensor(stack[0]), input = take_tensor(stack[1]),
                    weight = take_tensor(stack[2]);
  const std::optional<Value> bias_list = take_optional(stack[3]);
  const Sizes bias_sizes = bias_list ? take_list(*bias_list) : Sizes(), flags = take_list(stack[10]);
  const Mask wanted{take_flag(flags.at(0)), take_flag(flags.at(1)), take_flag(flags.at(2))};
  const Call call{input.get(), weight.get(), gradient.get(), take_geometry(stack + 4), wanted};
  std::optional<Results> results = serve(call);
  if (!results) {
    const Geometry& g = call.geometry;
    const auto [of_input, of_weight, of_bias] =
        (library().*own)(*call.third, *call.input, *call.weight,
                         bias_list ? std::optional<Integers>(bias_sizes) : std::nullopt, g.stride, g.padding,
                         g.dilation, g.transposed, g.output_padding, g.groups, wanted);
    results = {OwnedTensor::adopt(of_input), OwnedTensor::adopt(of_weight), OwnedTensor::adopt(of_bias)};
  }
  for (size_t i = 0; i < results->size(); ++i) stack[i] = give(std::move((*results)[i]));
}

// For the rest of the process: a kernel cannot safely be taken away from under another thread.
bool register_stack_kernels(const char* key) {
  const Library& torch = library();
  if (!torch.takes_kernels) return false;
  BoxedKernel* const backward = std::string_view(key) == "CUDA"
                                    ? backward_on_stack<&Library::own_cuda_backward>
                                    : backward_on_stack<&Library::own_backward>;
  static std::vector<void*>* const libraries = new std::vector<void*>;
  void*& opened = libraries->emplace_back();
  if (torch.open_library("aten", key, "convjit", 0, &opened) != 0 ||
      torch.add_kernel(opened, "convolution", forward_on_stack, kInterfaceVersion) != 0 ||
      torch.add_kernel(opened, "convolution_backward", backward, kInterfaceVersion) != 0) {
    throw Error(Error::Kind::Device, "PyTorch refused convjit's kernels");
  }
  return true;
}

// `own` is PyTorch's kernel, which takes the same arguments.
nb::object kernel_on_objects(nb::handle own, bool backward, const nb::args& arguments) {
  const size_t first = backward ? 1 : 0, rest = first + 3;
  const AtTensor input = borrow_tensor(arguments[first]), weight = borrow_tensor(arguments[first + 1]);
  const AtTensor third = borrow_tensor(arguments[backward ? 0 : 2]);
  const auto list = [&](size_t i) { return nb::cast<Sizes>(arguments[rest + i]); };
  const Call call{&input, &weight, third.impl != nullptr ? &third : nullptr,
                  Geometry{list(0), list(1), list(2), nb::cast<bool>(arguments[rest + 3]), list(4),
                           nb::cast<int64_t>(arguments[rest + 5])},
                  backward ? std::optional(nb::cast<Mask>(arguments[rest + 6])) : std::nullopt};
  const std::optional<Results> results = [&] {
    const nb::gil_scoped_release unlocked;
    return serve(call);
  }();
  if (!results) return own(*arguments);
  const auto result = [&](size_t i) { return to_python((*results)[i].get()); };
  return backward ? nb::make_tuple(result(0), result(1), result(2)) : result(0);
}

}  // namespace

void bind_kernels(nb::module_& module) {
  module.def("set_hooks",
             [](nb::object plan, nb::object order_of_results, nb::object allows_tf32, nb::object running_node,
                nb::object wrap_tensor, nb::object unwrap_tensor, nb::object set_frame_hook) {
               library();  // so that an unfit PyTorch is reported before any kernel is replaced
               python_hooks = {plan.release(),          order_of_results.release(), allows_tf32.release(),
                               running_node.release(),  wrap_tensor.release(),      unwrap_tensor.release(),
                               set_frame_hook.release()};
             });
  module.def("kernel", kernel_on_objects);
  module.def("register_stack_kernels", register_stack_kernels);
}

}  // namespace convjit::pytorch

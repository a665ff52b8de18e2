// convjit._native: the C++ interface over raw addresses, and DLPack. It is private to the package.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <omp.h>

#include "convjit/convjit.hpp"
#include "launch.h"
#include "torch_choice.h"
#include "torch_fused.h"
#include "torch_kernels.h"
#include "torch_plans.h"

namespace nb = nanobind;

namespace convjit {
namespace {

using Sizes = std::vector<int64_t>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void* pointer(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct NamedType {
  const char* name;  // as NumPy, PyTorch and JAX spell it
  Type type;
  nb::dlpack::dtype dlpack;
};
constexpr NamedType kTypes[] = {{"float64", f64, {2, 64, 1}},
                                {"float32", f32, {2, 32, 1}},
                                {"float16", f16, {2, 16, 1}},
                                {"bfloat16", bf16, {4, 16, 1}},
                                {"float8_e4m3fn", f8_e4m3, {10, 8, 1}},
                                {"float8_e5m2", f8_e5m2, {12, 8, 1}},
                                {"float8_e8m0fnu", e8m0, {14, 8, 1}},
                                {"int32", s32, {0, 32, 1}},
                                {"int8", s8, {0, 8, 1}},
                                {"uint8", u8, {1, 8, 1}}};

// Another library's array, kept alive for as long as this is.
struct View {
  nb::ndarray<nb::ro> array;
  uintptr_t address = 0;
  Tensor tensor;  // its type is `automatic` if convjit has no such type
};

// A ValueError completes a sentence that starts with the array's name.
View view_of(nb::handle capsule, bool writable) {
  // A producer may answer with another version than it was asked for. Each starts with its major number.
  constexpr const char* kVersioned = "dltensor_versioned";
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), kVersioned) != 0;
  if (versioned && *static_cast<const uint32_t*>(PyCapsule_GetPointer(capsule.ptr(), kVersioned)) != 1)
    throw nb::value_error("has a version of DLPack that is not 1.x");
  if (!versioned && PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0)
    throw nb::value_error("gave no unused DLPack capsule");
  View view;
  if (nb::ndarray<> result; writable && nb::try_cast(capsule, result, false)) {
    view.array = nb::ndarray<nb::ro>(result);
  } else if (!nb::try_cast(capsule, view.array, false)) {
    throw nb::value_error("gave a malformed DLPack capsule");
  } else if (writable) {
    throw nb::value_error("is read-only, but the result is written to it");
  }
  const auto& array = view.array;
  view.address = reinterpret_cast<uintptr_t>(array.data());
  for (const NamedType& known : kTypes) {
    if (known.dlpack == array.dtype()) view.tensor.type = known.type;
  }
  for (size_t i = 0; i < array.ndim(); ++i) {
    view.tensor.sizes.push_back(static_cast<int64_t>(array.shape(i)));
    view.tensor.strides.push_back(array.stride(i));
  }
  return view;
}

struct DeviceMemory {
  Device device;
  std::shared_ptr<void> held;
  size_t bytes = 0;
};

// Dense memory of convjit's own, as a DLPack array.
nb::ndarray<nb::array_api> allocate(const Device& device, Type type, const std::vector<size_t>& sizes,
                                    std::array<int, 2> dlpack_device) {
  using Memory = std::shared_ptr<void>;
  auto* memory = new Memory(device.allocate(Tensor{type, {sizes.begin(), sizes.end()}}.byte_size()));
  const nb::capsule owner(memory, [](void* held) noexcept { delete static_cast<Memory*>(held); });
  nb::dlpack::dtype dlpack_type;
  for (const NamedType& known : kTypes) {
    if (known.type == type) dlpack_type = known.dlpack;
  }
  return {memory->get(), sizes.size(), sizes.data(),     owner,
          nullptr,       dlpack_type,  dlpack_device[0], dlpack_device[1]};
}

using Addresses = std::vector<uintptr_t>;

template <class Pointer>
std::vector<Pointer> pointers(const Addresses& addresses) {
  std::vector<Pointer> all;
  all.reserve(addresses.size());
  for (const uintptr_t address : addresses) all.push_back(pointer(address));
  return all;
}

// `quantities` is empty, or holds the scales and then the zero points of src, weights and dst.
void run(const Convolution& convolution, uintptr_t stream, uintptr_t workspace, uintptr_t src,
         uintptr_t weights, uintptr_t bias, uintptr_t dst, const Addresses& quantities,
         const Addresses& operands, const Addresses& results, const Addresses& segments,
         bool on_torch_threads) {
  const auto quantity = [&](size_t i) { return i < quantities.size() ? pointer(quantities[i]) : nullptr; };
  const auto operand_pointers = pointers<const void*>(operands);
  const auto result_pointers = pointers<void*>(results);
  const auto segment_pointers = pointers<TensorAddress>(segments);
  const Arguments arguments{pointer(src),       pointer(weights), pointer(bias), pointer(dst),
                            pointer(workspace), quantity(0),      quantity(1),   quantity(2),
                            quantity(3),        quantity(4),      quantity(5),   operand_pointers,
                            result_pointers,    segment_pointers};
  if (on_torch_threads) {
    launch_on_torch_threads(convolution, arguments);
  } else {
    launch(convolution, arguments, pointer(stream));
  }
}

void translate_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* name = error.kind() == Error::Kind::Input ? "InputError" : "Error";
    PyErr_SetString(nb::module_::import_("convjit._errors").attr(name).ptr(), error.what());
  }
}

void bind_enums(nb::module_& m) {
  nb::enum_<Type> types(m, "Type");
  types.value("automatic", automatic);
  for (const NamedType& known : kTypes) types.value(known.name, known.type);
  nb::enum_<Direction>(m, "Direction")
      .value("forward", Direction::Forward)
      .value("backward_data", Direction::BackwardData)
      .value("backward_weights", Direction::BackwardWeights);
  nb::enum_<MathMode>(m, "MathMode")
      .value("strict", MathMode::Strict)
      .value("tf32", MathMode::Tf32)
      .value("bf16", MathMode::Bf16)
      .value("f16", MathMode::F16);
  nb::enum_<Algorithm>(m, "Algorithm")
      .value("direct", Algorithm::Direct)
      .value("winograd", Algorithm::Winograd)
      .value("auto", Algorithm::Auto);
  nb::enum_<PaddingMode>(m, "PaddingMode")
      .value("zeros", PaddingMode::Zeros)
      .value("reflect", PaddingMode::Reflect)
      .value("replicate", PaddingMode::Replicate)
      .value("circular", PaddingMode::Circular);
  using enum PostOpKind;
  constexpr std::pair<const char*, PostOpKind> kPostOps[] = {
      {"relu", Relu},   {"elu", Elu},   {"clip", Clip},    {"tanh", Tanh},          {"sigmoid", Logistic},
      {"swish", Swish}, {"mish", Mish}, {"gelu", GeluErf}, {"gelu_tanh", GeluTanh}, {"hardswish", HardSwish},
      {"add", Add},     {"mul", Mul},   {"prelu", Prelu}};
  nb::enum_<PostOpKind> kinds(m, "PostOpKind");
  for (const auto& [name, kind] : kPostOps) kinds.value(name, kind);
}

void bind_description(nb::module_& m) {
  nb::class_<Tensor>(m, "Tensor")
      .def(
          "__init__",
          [](Tensor* self, Type type, const Sizes& sizes, const Sizes& strides, const std::string& tag) {
            new (self) Tensor{type, sizes, tag, strides};
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg() = "")
      .def_ro("type", &Tensor::type)
      .def_ro("tag", &Tensor::tag)
      .def_prop_ro("byte_size", &Tensor::byte_size)
      .def_ro("sizes", &Tensor::sizes)
      .def_ro("strides", &Tensor::strides);
  nb::class_<Quantization>(m, "Quantization").def(nb::init<Type, bool>());
  nb::class_<FusedOp>(m, "FusedOp").def(nb::init<PostOpKind, double, double, Tensor>());
  nb::class_<Formula>(m, "Formula").def(nb::init<std::string, std::vector<Tensor>, std::vector<Tensor>>());
  nb::class_<Segments>(m, "Segments").def(nb::init<int, std::vector<Tensor>>());
  nb::class_<Description>(m, "Description")
      .def(nb::init<>())
      .def_rw("direction", &Description::direction)
      .def_rw("transposed", &Description::transposed)
      .def_rw("src", &Description::src)
      .def_rw("weights", &Description::weights)
      .def_rw("bias", &Description::bias)
      .def_rw("dst", &Description::dst)
      .def_rw("stride", &Description::stride)
      .def_rw("padding", &Description::padding)
      .def_rw("padding_end", &Description::padding_end)
      .def_rw("dilation", &Description::dilation)
      .def_rw("output_padding", &Description::output_padding)
      .def_rw("groups", &Description::groups)
      .def_rw("src_scale", &Description::src_scale)
      .def_rw("weights_scale", &Description::weights_scale)
      .def_rw("dst_scale", &Description::dst_scale)
      .def_rw("src_zero_point", &Description::src_zero_point)
      .def_rw("weights_zero_point", &Description::weights_zero_point)
      .def_rw("dst_zero_point", &Description::dst_zero_point)
      .def_rw("post_ops", &Description::post_ops)
      .def_rw("math", &Description::math)
      .def_rw("algorithm", &Description::algorithm)
      .def_rw("alignment", &Description::alignment)
      .def_rw("src_formula", &Description::src_formula)
      .def_rw("dst_formula", &Description::dst_formula)
      .def_rw("src_segments", &Description::src_segments)
      .def_rw("dst_segments", &Description::dst_segments)
      .def_rw("upsample", &Description::upsample)
      .def_rw("padding_mode", &Description::padding_mode)
      .def_rw("map", &Description::map);
}

void bind_operations(nb::module_& m) {
  nb::class_<View>(m, "View")
      .def("__init__",
           [](View* self, nb::handle capsule, bool writable) { new (self) View(view_of(capsule, writable)); })
      .def_ro("address", &View::address)
      .def_ro("tensor", &View::tensor);
  nb::class_<DeviceMemory>(m, "DeviceMemory")
      .def_prop_ro("address",
                   [](const DeviceMemory& memory) { return reinterpret_cast<uintptr_t>(memory.held.get()); })
      .def(
          "copy_to",
          [](const DeviceMemory& memory, uintptr_t address) {
            memory.device.download(pointer(address), memory.held.get(), memory.bytes);
          },
          WithoutGil());
  nb::class_<Device>(m, "Device")
      .def(nb::init<std::string>(), WithoutGil())
      .def_prop_ro("name", &Device::name)
      .def("with_kernels",
           [](const Device& device, const nb::bytes& file) {
             return device.with_kernels(std::as_bytes(std::span(file.c_str(), file.size())));
           })
      .def("with_kernels", nb::overload_cast<const std::string&>(&Device::with_kernels, nb::const_))
      .def("allocate", allocate)
      .def(
          "copy_of",  // host memory; without an address, of nothing
          [](const Device& device, uintptr_t address, size_t bytes) {
            DeviceMemory memory{device, device.allocate(bytes), bytes};
            if (address != 0) device.upload(memory.held.get(), pointer(address), bytes);
            return memory;
          },
          WithoutGil())
      .def(
          "wait",  // for the default stream, as a copy does
          [](const Device& device, uintptr_t address) {
            char byte = 0;
            device.download(&byte, pointer(address), 1);
          },
          WithoutGil());
  nb::class_<TuningTable>(m, "TuningTable")
      .def(nb::init<>())
      .def_static("load", &TuningTable::load)
      .def("save", &TuningTable::save)
      .def("merge", &TuningTable::merge);
  nb::class_<Convolution>(m, "Convolution")
      .def("__init__",
           [](Convolution* self, const Device& device, const Description& description, TuningTable table,
              bool exact_sizes) {
             const nb::gil_scoped_release unlocked;
             new (self)
                 Convolution(device, description, {.exact_sizes = exact_sizes, .table = std::move(table)});
           })
      .def_prop_ro("workspace_bytes", &Convolution::workspace_bytes)
      .def_prop_ro("weights", &Convolution::weights)
      .def("resized", &Convolution::resized, WithoutGil())
      .def("prepare", &Convolution::prepare, WithoutGil())
      .def("run", run, WithoutGil());
  m.def(
      "reorder",
      [](const Device& device, const Tensor& from, const Tensor& to, uintptr_t source, uintptr_t result) {
        Reorder(device, from, to, /*alignment=*/1).run(pointer(source), pointer(result));
      },
      WithoutGil());
  nb::class_<SizeRange>(m, "SizeRange").def(nb::init<Sizes, Sizes>());
  m.def(
      "tune",
      [](const Device& device, const Description& description, const std::optional<SizeRange>& range,
         double seconds) {
        const nb::gil_scoped_release unlocked;
        const TuningBudget budget{.seconds = seconds};
        return range ? tune(device, description, *range, {}, budget) : tune(device, description, {}, budget);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace
}  // namespace convjit

NB_MODULE(_native, m) {
  // Caches hold plans until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(convjit::translate_error);
  m.attr("version") = CONVJIT_VERSION;
  convjit::bind_enums(m);
  convjit::bind_description(m);
  convjit::bind_operations(m);
  m.def("pinned_count", convjit::pinned_count);
  m.def("set_thread_count", omp_set_num_threads);
  convjit::pytorch::bind_choice(m);
  convjit::pytorch::bind_plans(m);
  convjit::pytorch::bind_kernels(m);
  convjit::pytorch::bind_fused(m);
}

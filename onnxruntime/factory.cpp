// The two functions that ONNX Runtime looks for in a plugin, and the factory that they hand out.
#include <span>

#include "provider.h"

namespace convjit::onnx {
namespace {

OrtStatus* offer_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                         OrtEpDevice** offered, size_t most, size_t* offered_count) noexcept {
  *offered_count = 0;
  for (const OrtHardwareDevice* device : std::span(devices, count)) {
    if (most == 0 || Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
    *offered_count = 1;
    return Ort::GetEpApi().CreateEpDevice(factory, device, nullptr, nullptr, offered);
  }
  return nullptr;
}

OrtEpFactory* make_factory() {
  auto* factory = new OrtEpFactory{.ort_version_supported = ORT_API_VERSION};
  factory->GetName = factory->GetVendor = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory->GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory->GetVersion = [](const OrtEpFactory*) noexcept { return convjit_version(); };
  factory->GetSupportedDevices = offer_devices;
  factory->CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
                         size_t, const OrtSessionOptions* options, const OrtLogger* logger,
                         OrtEp** made) noexcept {
    return status_of([&] { *made = create_provider(Ort::ConstSessionOptions(options), logger); });
  };
  factory->ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { destroy_provider(provider); };
  // Tensors are in the runtime's own memory.
  factory->CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                                OrtAllocator** made) noexcept -> OrtStatus* {
    *made = nullptr;
    return nullptr;
  };
  factory->ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory->CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept -> OrtStatus* {
    *made = nullptr;
    return nullptr;
  };
  factory->IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace convjit::onnx

// NOLINTBEGIN(readability-identifier-naming): the runtime names these.
extern "C" __attribute__((visibility("default"))) OrtStatus* CreateEpFactories(const char* /*name*/,
                                                                               const OrtApiBase* base,
                                                                               const OrtLogger* /*logger*/,
                                                                               OrtEpFactory** factories,
                                                                               size_t most, size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "convjit's provider was built for a newer ONNX Runtime");
  Ort::InitApi(api);
  return convjit::onnx::status_of([&] {
    for (*count = 0; *count < std::min<size_t>(most, 1); ++*count)
      factories[*count] = convjit::onnx::make_factory();
  });
}

extern "C" __attribute__((visibility("default"))) OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)

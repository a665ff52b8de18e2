// The execution provider of one session. Each region becomes one fused node.
#pragma once

#include "runtime.h"

namespace convjit::onnx {

constexpr const char* kProviderName = "convjit";

// Release it with `destroy_provider`. A bad option throws.
OrtEp* create_provider(const Ort::ConstSessionOptions& options, const OrtLogger* logger);
void destroy_provider(OrtEp* provider);

// No exception may reach the runtime.
OrtStatus* status_of(const std::function<void()>& work) noexcept;

}  // namespace convjit::onnx

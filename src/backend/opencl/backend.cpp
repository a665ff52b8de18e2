#include "backend/opencl/backend.h"

#include <algorithm>
#include <random>

#include "backend/opencl/launch.h"

namespace convjit::opencl {
namespace {

// PoCL builds in a folder that is named after the source and the options, without a lock, and makes the
// binary from what lies there. Two builds of one source would leave it with empty files, on which PoCL
// aborts.
std::string option_for_own_folder(const DeviceInfo& device) {
  if (device.driver.find("PoCL") == std::string::npos) return "";
  std::random_device random;
  return format(" -DCONVJIT_BUILD_{}_{}", random(), random());
}

class OpenClBackend final : public Backend {
 public:
  OpenClBackend(Session session, Target target)
      : session_(std::make_shared<const Session>(std::move(session))), target_(std::move(target)) {}

  const Target& target() const override { return target_; }
  std::string chip() const override { return session_->device.chip; }
  std::string compiler() const override { return format("{} for {}", session_->device.driver, chip()); }
  std::string print(const Kernel& kernel) const override { return print_opencl(kernel, target_); }

  Binary compile(const std::string& source) const override {
    const auto names = [&](std::string_view word) { return source.find(word) != std::string::npos; };
    if (names("cl_khr_fp64") && !session_->device.has("cl_khr_fp64"))
      fail_device("{} has no f64 arithmetic", chip());
    // Some drivers print warnings on the process's standard error.
    std::string options = "-w" + option_for_own_folder(session_->device);
    if (session_->device.exact_division) options += " -cl-fp32-correctly-rounded-divide-sqrt";
    if (target_.small_registers != 0 && names(kLargeRegistersOption))
      options += format(" {}", kLargeRegistersOption);
    return compile_source(*session_, source, options);
  }

  std::shared_ptr<const Module> load(const Binary& binary, const Kernel& kernel) const override {
    return load_module(session_, binary, kernel);
  }

  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                     Cells cells) const override {
    return bind_kernel(std::move(module), call, cells);
  }

  std::shared_ptr<void> allocate(size_t bytes) const override {
    const std::string action = format("allocate {} bytes on {}", bytes, chip());
    const api::Handle buffer = create(action.c_str(), cl().clCreateBuffer, session_->context, api::kReadWrite,
                                      std::max<size_t>(bytes, 1), nullptr);
    return session_->addresses->enter(own(buffer, cl().clReleaseMemObject), bytes);
  }

  std::shared_ptr<void> adopt(api::Handle buffer) const {
    if (buffer == nullptr ||
        ask<api::Handle>(cl().clGetMemObjectInfo, buffer, api::kBufferContext) != session_->context) {
      fail_input("the buffer does not belong to this device's OpenCL context");
    }
    check(cl().clRetainMemObject(buffer), "retain a buffer");
    return session_->addresses->enter(own(buffer, cl().clReleaseMemObject),
                                      ask<size_t>(cl().clGetMemObjectInfo, buffer, api::kBufferBytes));
  }

  void upload(void* device, const void* host, size_t bytes) const override {
    if (bytes == 0) return;
    const AddressSpace::Place to = locate(device, bytes);
    finish(
        cl().clEnqueueWriteBuffer(session_->queue, to.buffer, 1, to.offset, bytes, host, 0, nullptr, nullptr),
        "copy to the device");
  }

  void download(void* host, const void* device, size_t bytes) const override {
    if (bytes == 0) return;
    const AddressSpace::Place from = locate(device, bytes);
    finish(cl().clEnqueueReadBuffer(session_->queue, from.buffer, 1, from.offset, bytes, host, 0, nullptr,
                                    nullptr),
           "copy from the device");
  }

  void copy(void* to, const void* from, size_t bytes) const override {
    if (bytes == 0) return;
    const AddressSpace::Place source = locate(from, bytes);
    const AddressSpace::Place goal = locate(to, bytes);
    finish(cl().clEnqueueCopyBuffer(session_->queue, source.buffer, goal.buffer, source.offset, goal.offset,
                                    bytes, 0, nullptr, nullptr),
           "copy on the device");
  }

  void synchronize(const Queue& queue) const override {
    check(cl().clFinish(session_->queue_of(queue)), "finish the device's work");
  }

  std::vector<double> time(const std::function<void(const Queue&)>& work, int repeats) const override {
    return time_kernels(*session_, work, repeats);
  }

 private:
  AddressSpace::Place locate(const void* address, size_t bytes) const {
    const std::optional<AddressSpace::Place> place = session_->addresses->find(address);
    if (!place || place->bytes < bytes)
      fail_input("a copy of {} bytes does not lie inside a buffer of this OpenCL device", bytes);
    return *place;
  }

  void finish(api::Status status, const char* action) const {
    check(status, action);
    check(cl().clFinish(session_->queue), action);
  }

  std::shared_ptr<const Session> session_;
  Target target_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(int ordinal, std::string_view target) {
  const Result<std::vector<DeviceInfo>> devices = list_devices();
  if (!devices) fail(Error::Kind::Device, devices.rejection().reason);
  if (ordinal < 0 || ordinal >= std::ssize(*devices)) {
    fail_device("there is no device opencl:{}; the last is opencl:{}", ordinal, devices->size() - 1);
  }
  Session session{(*devices)[ordinal]};
  Target chosen = target_for(session.device, target);
  session.context_reference = own(create("create an OpenCL context", cl().clCreateContext, nullptr, 1U,
                                         &session.device.handle, nullptr, nullptr),
                                  cl().clReleaseContext);
  session.context = session.context_reference.get();
  session.queue = create("create an OpenCL queue", cl().clCreateCommandQueue, session.context,
                         session.device.handle, api::Flags{0});
  session.queue_reference = own(session.queue, cl().clReleaseCommandQueue);
  return std::make_shared<OpenClBackend>(std::move(session), std::move(chosen));
}

std::shared_ptr<const Backend> adopt_queue(void* queue, std::string_view target) {
  const auto get = cl().clGetCommandQueueInfo;
  const auto device = queue != nullptr ? ask<api::Handle>(get, queue, api::kQueueDevice) : nullptr;
  if (device == nullptr) fail_input("the handle is not an OpenCL queue");
  Session session{inspect(device), ask<api::Handle>(get, queue, api::kQueueContext)};
  session.queue = session.queue_of({.stream = queue});
  if (session.device.shared_virtual_memory) session.pass_pointer = cl().clSetKernelArgSVMPointer;
  // Intel's function takes both kinds of pointer.
  if (session.device.has("cl_intel_unified_shared_memory")) {
    session.pass_pointer =
        reinterpret_cast<decltype(session.pass_pointer)>(cl().clGetExtensionFunctionAddressForPlatform(
            ask<api::Handle>(cl().clGetDeviceInfo, device, api::kPlatform), "clSetKernelArgMemPointerINTEL"));
  }
  Target chosen = target_for(session.device, target);
  check(cl().clRetainCommandQueue(queue), "retain a queue");
  session.queue_reference = own(queue, cl().clReleaseCommandQueue);
  check(cl().clRetainContext(session.context), "retain a context");
  session.context_reference = own(session.context, cl().clReleaseContext);
  return std::make_shared<OpenClBackend>(std::move(session), std::move(chosen));
}

std::shared_ptr<void> adopt_buffer(const Backend& backend, void* buffer) {
  const auto* own_kind = dynamic_cast<const OpenClBackend*>(&backend);
  if (own_kind == nullptr)
    fail_input("{} is not an OpenCL device, and takes no OpenCL buffer", backend.chip());
  return own_kind->adopt(buffer);
}

}  // namespace convjit::opencl

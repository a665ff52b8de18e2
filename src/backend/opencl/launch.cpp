#include "backend/opencl/launch.h"

#include <algorithm>
#include <mutex>

#include "backend/opencl/text.h"

namespace convjit::opencl {
namespace {

void build(const Session& session, const Owned& program, const std::string& options, const char* action) {
  const api::Handle device = session.device.handle;
  const api::Status status =
      cl().clBuildProgram(program.get(), 1, &device, options.c_str(), nullptr, nullptr);
  if (status == api::kSuccess) return;
  fail_device("cannot {} for {}: {}\n{}", action, session.device.chip, describe(status),
              ask_text(cl().clGetProgramBuildInfo, program.get(), device, api::kBuildLog));
}

// Only Intel's drivers answer.
int spilled_bytes(const Session& session, const Owned& program) {
  api::Handle handle = nullptr;
  if (cl().clCreateKernelsInProgram(program.get(), 1, &handle, nullptr) != api::kSuccess || handle == nullptr)
    return 0;
  const Owned kernel = own(handle, cl().clReleaseKernel);
  return static_cast<int>(
      ask<uint64_t>(cl().clGetKernelWorkGroupInfo, handle, session.device.handle, api::kSpilledBytes));
}

struct OpenClModule final : Module {
  std::shared_ptr<const Session> session;
  Owned program;
  Owned kernel;
  mutable std::mutex arguments;  // belong to the kernel object until it is enqueued
};

class OpenClLaunch final : public Launch {
 public:
  OpenClLaunch(std::shared_ptr<const OpenClModule> module, const KernelCall& call, Cells cells)
      : module_(std::move(module)),
        threads_(call.threads),
        items_(threads_ * std::max<int64_t>(cells[call.blocks], 0)),
        index_bytes_(call.index_bits / 8) {
    if (items_ == 0) return;
    for (const KernelCall::Pointer& pointer : call.pointers)
      pointers_.push_back({pointer.name, pointer.argument, cells[pointer.offset], cells[pointer.span]});
    for (const Cell parameter : call.parameters) parameters_.push_back(cells[parameter]);
  }

  void run(std::span<void* const> arguments, const Queue& queue) const override {
    if (items_ == 0) return;
    const api::Loader& api = cl();
    const api::Handle kernel = module_->kernel.get();
    const std::lock_guard lock(module_->arguments);
    uint32_t next = 0;
    const auto pass = [&](const void* value, size_t bytes) {
      check(api.clSetKernelArg(kernel, next++, bytes, value), "pass an argument to a kernel");
    };
    for (const BoundPointer& pointer : pointers_) {
      ensure(static_cast<size_t>(pointer.argument) < arguments.size(), "a run has too few addresses");
      const char* const address = static_cast<char*>(arguments[pointer.argument]) + pointer.offset;
      const std::optional<AddressSpace::Place> place = locate(pointer, address);
      if (place) {
        pass(static_cast<const void*>(&place->buffer), sizeof(api::Handle));
      } else {
        check(module_->session->pass_pointer(kernel, next++, address), "pass a pointer to a kernel");
      }
      const uint64_t offset = place ? place->offset : 0;
      pass(&offset, sizeof(offset));
    }
    for (const int64_t& value : parameters_) pass(&value, index_bytes_);  // the low bytes come first
    Timeline& timeline = *module_->session->timeline;
    const bool timed = queue.stream != nullptr && queue.stream == timeline.queue;
    api::Handle event = nullptr;
    check(api.clEnqueueNDRangeKernel(module_->session->queue_of(queue), kernel, 1, nullptr, &items_,
                                     &threads_, 0, nullptr, timed ? &event : nullptr),
          "launch a kernel");
    if (timed) timeline.events.push_back(own(event, api.clReleaseEvent));
  }

 private:
  struct BoundPointer {
    std::string name;
    int argument = 0;
    int64_t offset = 0;
    int64_t span = 0;
  };

  // Returns nothing for a pointer to unified or shared virtual memory.
  std::optional<AddressSpace::Place> locate(const BoundPointer& pointer, const void* address) const {
    if (pointer.span == 0) return AddressSpace::Place{};
    const Session& session = *module_->session;
    const std::optional<AddressSpace::Place> place = session.addresses->find(address);
    if (!place && session.pass_pointer == nullptr)
      fail_input("the address of {} is not in this OpenCL device's memory", pointer.name);
    if (place && place->bytes < static_cast<uint64_t>(pointer.span)) {
      fail_input("{} takes {} bytes, and its buffer has {} left", pointer.name, pointer.span, place->bytes);
    }
    return place;
  }

  std::shared_ptr<const OpenClModule> module_;
  size_t threads_;
  size_t items_;
  size_t index_bytes_;
  std::vector<BoundPointer> pointers_;
  std::vector<int64_t> parameters_;
};

}  // namespace

api::Handle Session::queue_of(const Queue& wanted) const {
  const api::Handle chosen = wanted.stream != nullptr ? wanted.stream : queue;
  if ((ask<api::Flags>(cl().clGetCommandQueueInfo, chosen, api::kQueueProperties) & api::kOutOfOrder) != 0) {
    fail_input("the OpenCL queue is out of order, and a convolution's kernels must run in order");
  }
  return chosen;
}

std::vector<double> time_kernels(const Session& session, const std::function<void(const Queue&)>& work,
                                 int repeats) {
  Timeline& timeline = *session.timeline;
  const std::lock_guard lock(timeline.mutex);
  if (!timeline.owner) {
    timeline.owner = own(create("create a queue for timing", cl().clCreateCommandQueue, session.context,
                                session.device.handle, api::Flags{api::kProfiling}),
                         cl().clReleaseCommandQueue);
    timeline.queue = timeline.owner.get();
  }
  check(cl().clFinish(session.queue), "finish the device's work");
  std::vector<double> samples;
  for (int i = -1; i < repeats; i++) {
    timeline.events.clear();
    work({.stream = timeline.queue});
    check(cl().clFinish(timeline.queue), "finish the device's work");
    uint64_t nanoseconds = 0;
    for (const Owned& event : timeline.events) {
      const auto get = cl().clGetEventProfilingInfo;
      nanoseconds +=
          ask<uint64_t>(get, event.get(), api::kEnded) - ask<uint64_t>(get, event.get(), api::kStarted);
    }
    if (i >= 0) samples.push_back(static_cast<double>(nanoseconds) / 1e3);
  }
  return samples;
}

Binary compile_source(const Session& session, const std::string& source, const std::string& options) {
  const char* text = source.c_str();
  const Owned program =
      own(create("create a program", cl().clCreateProgramWithSource, session.context, 1U, &text, nullptr),
          cl().clReleaseProgram);
  build(session, program, options, "compile a kernel");
  // The lists have an entry for each device of the context.
  const auto get = cl().clGetProgramInfo;
  const std::vector<api::Handle> devices = ask_list<api::Handle>(get, program.get(), api::kProgramDevices);
  const std::vector<size_t> sizes = ask_list<size_t>(get, program.get(), api::kBinarySizes);
  const size_t ours = std::ranges::find(devices, session.device.handle) - devices.begin();
  if (ours >= sizes.size() || sizes[ours] == 0)
    fail_device("the driver of {} gives no binary for a kernel", session.device.chip);
  Binary binary{.bytes = std::string(sizes[ours], '\0'), .spilled_bytes = spilled_bytes(session, program)};
  std::vector<char*> places(sizes.size());
  places[ours] = binary.bytes.data();
  check(get(program.get(), api::kBinaries, places.size() * sizeof(char*), static_cast<void*>(places.data()),
            nullptr),
        "read a kernel's binary");
  return binary;
}

std::shared_ptr<const Module> load_module(std::shared_ptr<const Session> session, const Binary& binary,
                                          const Kernel& kernel) {
  const size_t size = binary.bytes.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.bytes.c_str());
  auto module = std::make_shared<OpenClModule>();
  module->program = own(create("load a kernel", cl().clCreateProgramWithBinary, session->context, 1U,
                               &session->device.handle, &size, &bytes, nullptr),
                        cl().clReleaseProgram);
  build(*session, module->program, "", "load a kernel");
  module->kernel = own(create("find a kernel in its binary", cl().clCreateKernel, module->program.get(),
                              entry_name(kernel).c_str()),
                       cl().clReleaseKernel);
  // It may be below the device's, and a failure now gives another plan a turn.
  const auto most = ask<size_t>(cl().clGetKernelWorkGroupInfo, module->kernel.get(), session->device.handle,
                                api::kKernelThreads);
  if (most != 0 && most < static_cast<size_t>(kernel.threads))
    fail_device("{} runs this kernel with at most {} items in a group, not {}", session->device.chip, most,
                kernel.threads);
  module->session = std::move(session);
  return module;
}

std::unique_ptr<const Launch> bind_kernel(std::shared_ptr<const Module> module, const KernelCall& call,
                                          Cells cells) {
  auto loaded = std::dynamic_pointer_cast<const OpenClModule>(std::move(module));
  ensure(loaded != nullptr, "the module is not this back end's");
  return std::make_unique<OpenClLaunch>(std::move(loaded), call, cells);
}

}  // namespace convjit::opencl

// Device, and the settings of the whole process.
#include <map>
#include <mutex>

#include "api/handles.h"
#include "backend/cpu/threads.h"
#include "compile/disk_cache.h"
#include "compile/exported.h"
#include "support/fork.h"
#include "support/log.h"
#include "support/words.h"

namespace convjit {
namespace {

// Devices stay open, so that their kernels are found again and no driver is called at exit.
struct OpenDevices {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const detail::DeviceState>> by_request, by_identity;
};

constexpr int kMostThreads = 1 << 14;

std::shared_ptr<const detail::DeviceState> open_once(std::string_view name, std::string_view target,
                                                     int threads) {
  const ForkGuard guard;
  static OpenDevices* const devices = new OpenDevices;
  const std::lock_guard lock(devices->mutex);
  const std::string request = format("{}\n{}\n{}", name, target, threads);
  if (!devices->by_request.contains(request)) {
    const OpenDevice opened = open_device(name, target, threads);
    const Target& chosen = opened.backend->target();
    auto& state = devices->by_identity[format("{} {} {}", opened.name, chosen.name, chosen.units)];
    if (!state) state = std::make_shared<detail::DeviceState>(opened);
    devices->by_request[request] = state;
  }
  return devices->by_request[request];
}

// With another target, or for the number of threads that `state` now asks for.
std::shared_ptr<const detail::DeviceState> reopened(detail::DeviceState state, std::string_view target) {
  const auto opened =
      open_once(state.device.name, target, state.threads > 0 ? state.threads : cpu::host_threads());
  state.device = opened->device;
  state.cache = opened->cache;
  return std::make_shared<const detail::DeviceState>(std::move(state));
}

}  // namespace

Device::Device(std::string_view name, std::string_view target)
    : state_(open_once(name, target, cpu::host_threads())) {}

bool detail::Access::is_stale(const Device& device) {
  const DeviceState& state = *device.state_;
  return state.device.name == "cpu" && state.threads == 0 &&
         state.device.backend->target().units != cpu::host_threads();
}

Device detail::Access::as_it_is_now(const Device& device) {
  return is_stale(device) ? Device(reopened(*device.state_, device.target())) : device;
}

Device Device::with_threads(int threads) const {
  if (threads < 1 || threads > kMostThreads)
    fail_input("threads is {}, but must be from 1 to {}", threads, kMostThreads);
  if (name() != "cpu") return *this;
  detail::DeviceState state = *state_;
  state.threads = threads;
  return Device(reopened(std::move(state), target()));
}

Device detail::Access::with_kernels(const Device& device, std::shared_ptr<const Exported> kernels) {
  const std::string& target = kernels->file().target;
  // A device in the caller's OpenCL context cannot be opened again.
  const bool reopens = target != device.target() && device.name() != "opencl";
  DeviceState state =
      *in_context([&] { return format("{} holds kernels for {}", kernels->origin(), quote(target)); },
                  [&] { return reopens ? reopened(*device.state_, target) : device.state_; });
  kernels->check_device(state.device);
  state.kernels = std::move(kernels);
  return Device(std::make_shared<const DeviceState>(std::move(state)));
}

Device Device::with_kernels(const std::string& path) const {
  return detail::Access::with_kernels(*this, Exported::load(path));
}

Device Device::with_kernels(std::span<const std::byte> file) const {
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  return detail::Access::with_kernels(*this, std::make_shared<const Exported>(bytes, "the file of kernels"));
}

Device Device::from_opencl_queue(void* queue, std::string_view target) {
  const ForkGuard guard;
  return Device(std::make_shared<const detail::DeviceState>(open_opencl_queue(queue, target)));
}

std::shared_ptr<void> Device::from_opencl_buffer(void* buffer) const {
  return adopt_opencl_buffer(state_->device, buffer);
}

std::vector<std::string> Device::list() {
  const ForkGuard guard;
  return find_devices().names;
}

std::string Device::name() const { return state_->device.name; }
std::string Device::chip() const { return state_->cache->backend().chip(); }
std::string Device::target() const { return state_->cache->backend().target().name; }

std::shared_ptr<void> Device::allocate(size_t bytes) const {
  return state_->cache->backend().allocate(bytes);
}

void Device::upload(void* to_device, const void* from_host, size_t bytes) const {
  if (bytes == 0) return;
  if (to_device == nullptr || from_host == nullptr)
    fail_input("upload of {} bytes has a null address", bytes);
  state_->cache->backend().upload(to_device, from_host, bytes);
}

void Device::download(void* to_host, const void* from_device, size_t bytes) const {
  if (bytes == 0) return;
  if (to_host == nullptr || from_device == nullptr)
    fail_input("download of {} bytes has a null address", bytes);
  state_->cache->backend().download(to_host, from_device, bytes);
}

void v1::set_cache_directory(const std::string& path) {
  const ForkGuard guard;
  DiskCache::override_root(path);
}

void v1::set_log_handler(std::function<void(std::string_view)> handler) {
  const ForkGuard guard;
  redirect_log(std::move(handler));
}

}  // namespace convjit

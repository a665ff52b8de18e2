// Device, and the settings of the whole process.
#include <map>
#include <mutex>

#include "api/handles.h"
#include "backend/cpu/threads.h"
#include "compile/disk_cache.h"
#include "support/fork.h"
#include "support/log.h"

namespace convjit {
namespace {

// Devices stay open, so that their kernels are found again and no driver is called at exit.
struct OpenDevices {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const detail::DeviceState>> by_request, by_identity;
};

}  // namespace

Device::Device(std::string_view name, std::string_view target) {
  const ForkGuard guard;
  static OpenDevices* const devices = new OpenDevices;
  const std::lock_guard lock(devices->mutex);
  const std::string request = format("{}\n{}\n{}", name, target, cpu::host_threads());
  if (!devices->by_request.contains(request)) {
    const OpenDevice opened = open_device(name, target);
    const Target& chosen = opened.backend->target();
    auto& state = devices->by_identity[format("{} {} {}", opened.name, chosen.name, chosen.units)];
    if (!state) state = std::make_shared<detail::DeviceState>(opened);
    devices->by_request[request] = state;
  }
  state_ = devices->by_request[request];
}

Device detail::Access::as_it_is_now(const Device& device) {
  const OpenDevice& opened = device.state_->device;
  const Target& target = opened.backend->target();
  return opened.name == "cpu" && target.units != cpu::host_threads() ? Device("cpu", target.name) : device;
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
std::string Device::chip() const { return state_->cache.backend().chip(); }
std::string Device::target() const { return state_->cache.backend().target().name; }

std::shared_ptr<void> Device::allocate(size_t bytes) const { return state_->cache.backend().allocate(bytes); }

void Device::upload(void* to_device, const void* from_host, size_t bytes) const {
  if (bytes == 0) return;
  if (to_device == nullptr || from_host == nullptr)
    fail_input("upload of {} bytes has a null address", bytes);
  state_->cache.backend().upload(to_device, from_host, bytes);
}

void Device::download(void* to_host, const void* from_device, size_t bytes) const {
  if (bytes == 0) return;
  if (to_host == nullptr || from_device == nullptr)
    fail_input("download of {} bytes has a null address", bytes);
  state_->cache.backend().download(to_host, from_device, bytes);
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

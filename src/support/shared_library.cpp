#include "support/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <filesystem>
#include <vector>

namespace convjit {

Result<SharedLibrary> SharedLibrary::open(std::span<const std::string> names) {
  std::vector<std::string> reasons;
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(name, handle);
    const char* error = dlerror();
    std::string reason = error ? error : "unknown reason";
    if (std::ranges::find(reasons, reason) == reasons.end()) reasons.push_back(std::move(reason));
  }
  return reject("cannot load {} ({})", join(names, " or "), join(reasons, "; "));
}

std::string SharedLibrary::path() const {
  link_map* loaded = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) return name_;
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(loaded->l_name, error);
  return error ? loaded->l_name : real.string();
}

void SharedLibrary::close() const { dlclose(handle_); }

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

void* SharedLibrary::require(const char* symbol) const {
  void* address = find(symbol);
  if (!address) fail_device("{} lacks the function {}; it may be too old", name_, symbol);
  return address;
}

}  // namespace convjit

// The ICD loader, opened on first use, and the habits of OpenCL's interface.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/opencl/api.h"
#include "support/error.h"

namespace convjit::opencl {

// The loader, or why there is none. The first answer stands, except in a forked child.
Result<const api::Loader*> find_loader();
// Returns the loader, or throws a device error.
const api::Loader& cl();
// Whether this process was forked after the loader started. Its handles are then useless, even to free.
bool is_forked();

std::string describe(api::Status status);
// A failure is a device error: "cannot <action>: <status>", and what to do where that is known.
void check(api::Status status, const char* action);

// For functions that return an object, and their status through the last argument.
template <class Create, class... Arguments>
api::Handle create(const char* action, Create make, Arguments... arguments) {
  api::Status status = api::kSuccess;
  const api::Handle handle = make(arguments..., &status);
  check(status, action);
  return handle;
}

using Owned = std::shared_ptr<void>;
Owned own(api::Handle handle, api::Status (*release)(api::Handle));

// The answer of a clGet...Info function, or nothing if it has none.
template <class T, class Get, class... Arguments>
std::vector<T> ask_list(Get get, Arguments... arguments) {
  size_t bytes = 0;
  if (get(arguments..., 0, nullptr, &bytes) != api::kSuccess) return {};
  std::vector<T> values(bytes / sizeof(T));
  if (get(arguments..., values.size() * sizeof(T), values.data(), nullptr) != api::kSuccess) return {};
  return values;
}

// Returns a property of fixed size, or zero. It allocates nothing.
template <class T, class Get, class... Arguments>
T ask(Get get, Arguments... arguments) {
  T value{};
  return get(arguments..., sizeof(T), &value, nullptr) == api::kSuccess ? value : T{};
}

template <class Get, class... Arguments>
std::string ask_text(Get get, Arguments... arguments) {
  const std::vector<char> letters = ask_list<char>(get, arguments...);
  return letters.empty() ? "" : std::string(letters.begin(), letters.end() - 1);
}

}  // namespace convjit::opencl

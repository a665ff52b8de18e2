// Failures. Errors are thrown; a candidate that the search merely cannot use is a returned Rejection.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "convjit/error.hpp"
#include "support/text.h"

namespace convjit {

[[noreturn]] void fail(Error::Kind kind, const std::string& message);

template <class... Args>
[[noreturn]] void fail_input(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  fail(Error::Kind::Input, convjit::format(pattern, arguments...));
}

// The input error of a request that is well formed, but for something that convjit lacks. A batch skips such
// a case and goes on, whereas a mistake in typing stops it.
struct NotOffered : Error {
  explicit NotOffered(const std::string& message) : Error(Kind::Input, message) {}
};

template <class... Args>
[[noreturn]] void fail_not_offered(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw NotOffered(convjit::format(pattern, arguments...));
}

template <class... Args>
[[noreturn]] void fail_device(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  fail(Error::Kind::Device, convjit::format(pattern, arguments...));
}

template <class... Args>
[[noreturn]] void fail_internal(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  fail(Error::Kind::Internal, convjit::format(pattern, arguments...));
}

// An invariant, checked in release builds too.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(Error::Kind::Internal, invariant);
}

// Runs `work`, and puts `place()` before the message of an input error that it throws. Nested calls
// give the place from the outside in: "layers.txt:3: '--stag=nhcx': src: ...".
template <class Place, class Work>
decltype(auto) in_context(Place place, Work work) {
  try {
    return work();
  } catch (const NotOffered& error) {
    fail_not_offered("{}: {}", place(), error.what());
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Input) throw;
    fail_input("{}: {}", place(), error.what());
  }
}

struct Rejection {
  std::string reason;
  std::string_view topic = "the loop structure";  // under which `explain` counts it

  Rejection about(std::string_view subject) && { return {std::move(reason), subject}; }
};

template <class... Args>
Rejection reject(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return {convjit::format(pattern, arguments...)};
}

// A value, or the reason why there is none.
template <class T>
class Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Rejection rejection) : rejection_(std::move(rejection)) {}

  explicit operator bool() const { return value_.has_value(); }
  T& operator*() { return value_.value(); }
  const T& operator*() const { return value_.value(); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Rejection& rejection() const { return rejection_; }

 private:
  std::optional<T> value_;
  Rejection rejection_;
};

}  // namespace convjit

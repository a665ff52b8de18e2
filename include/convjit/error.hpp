// The one exception type that convjit throws.
#pragma once

#include <stdexcept>
#include <string>

#define CONVJIT_API __attribute__((visibility("default")))

namespace convjit {

class CONVJIT_API Error : public std::runtime_error {
 public:
  enum class Kind {
    Input,     // the message names the field, its value and the rule
    Device,    // a driver, a compiler or a device is missing or failed
    Internal,  // a fault in convjit; the message carries a line that reproduces it
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace convjit

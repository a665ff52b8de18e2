// Asserts on the message of an input error.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <string_view>

#include "convjit/error.hpp"

namespace convjit {

inline testing::AssertionResult refuses(const std::function<void()>& work, std::string_view part) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::Input && std::string(error.what()).find(part) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "expected an input error with \"" << part << "\", got: " << error.what();
  }
  return testing::AssertionFailure() << "expected an input error with \"" << part << "\", got none";
}

}  // namespace convjit

// The OpenCL device that tests run on.
#pragma once

#include <gtest/gtest.h>

#include "backend/opencl/backend.h"

namespace convjit::opencl_test {

// The first device, with the plain target. Without one the test is skipped.
class OnOpenCl : public testing::Test {
 protected:
  void SetUp() override {
    const auto devices = opencl::list_devices();
    if (!devices) GTEST_SKIP() << devices.rejection().reason;
    device_ = opencl::make_backend(0, "opencl");
  }

  std::shared_ptr<const Backend> device_;
};

}  // namespace convjit::opencl_test

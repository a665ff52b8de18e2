// The C interface in a caller's OpenCL context.
#include <convjit/convjit.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <vector>

#if __has_include(<CL/cl.h>)
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

namespace {

void* loader() {
  static void* const handle = dlopen("libOpenCL.so.1", RTLD_LAZY);
  return handle;
}

#define CALL(name) reinterpret_cast<decltype(&(name))>(dlsym(loader(), #name))

TEST(CInterfaceOnOpenCl, TakesTheCallersQueueAndPointers) {
  cl_platform_id platform = nullptr;
  cl_device_id chip = nullptr;
  if (loader() == nullptr || CALL(clGetPlatformIDs)(1, &platform, nullptr) != CL_SUCCESS ||
      CALL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, 1, &chip, nullptr) != CL_SUCCESS)
    GTEST_SKIP() << "there is no OpenCL device";
  cl_context context = CALL(clCreateContext)(nullptr, 1, &chip, nullptr, nullptr, nullptr);
  cl_command_queue queue = CALL(clCreateCommandQueueWithProperties)(context, chip, nullptr, nullptr);
  float host[12] = {1, 2, 3, 4, 1, 10};
  auto* shared = static_cast<float*>(CALL(clSVMAlloc)(context, CL_MEM_READ_WRITE, sizeof host, 0));
  if (shared == nullptr) GTEST_SKIP() << "the device has no shared virtual memory";
  const auto copy = [&](void* to, const void* from) {
    return CALL(clEnqueueSVMMemcpy)(queue, CL_TRUE, to, from, sizeof host, 0, nullptr, nullptr);
  };

  convjit_device_options options{.struct_size = sizeof options, .name = "cpu", .opencl_queue = queue};
  convjit_device* device = nullptr;
  EXPECT_EQ(convjit_device_open(&options, &device), CONVJIT_BAD_INPUT);
  options.name = nullptr;
  ASSERT_EQ(convjit_device_open(&options, &device), CONVJIT_OK) << convjit_last_error();
  const convjit_description layer{.struct_size = sizeof layer,
                                  .src = {CONVJIT_F32, 3, {1, 1, 4}},
                                  .weights = {CONVJIT_F32, 3, {1, 1, 2}}};
  const convjit_options no_workspace{.struct_size = sizeof no_workspace, .limit_workspace = 1};
  convjit_convolution* conv = nullptr;
  ASSERT_EQ(convjit_convolution_create(device, &layer, &no_workspace, &conv), CONVJIT_OK)
      << convjit_last_error();

  const convjit_arguments arguments{
      .struct_size = sizeof arguments, .src = shared, .weights = shared + 4, .dst = shared + 8};
  const convjit_queue on{.struct_size = sizeof on, .stream = queue};
  ASSERT_EQ(copy(shared, host), CL_SUCCESS);
  ASSERT_EQ(convjit_convolution_run(conv, &arguments, &on), CONVJIT_OK) << convjit_last_error();
  ASSERT_EQ(copy(host, shared), CL_SUCCESS);
  EXPECT_THAT(std::vector(host + 8, host + 12), testing::ElementsAre(21, 32, 43, 0));

  convjit_convolution_destroy(conv);
  convjit_device_destroy(device);
  CALL(clSVMFree)(context, shared);
  CALL(clReleaseCommandQueue)(queue);
  CALL(clReleaseContext)(context);
}

}  // namespace

#else

TEST(CInterfaceOnOpenCl, TakesTheCallersQueueAndPointers) { GTEST_SKIP() << "no CL/cl.h is installed"; }

#endif

// The part of OpenCL that convjit uses, so that building needs no headers of it. A test compares every line
// with CL/cl.h and CL/cl_ext.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace convjit::opencl::api {

using Status = int32_t;
using Flags = uint64_t;
// A platform, device, context, queue, buffer, program, kernel or event.
using Handle = void*;
using ContextCallback = void (*)(const char*, const void*, size_t, void*);
using BuildCallback = void (*)(Handle, void*);

// X(our name, the official name, value)
#define CONVJIT_OPENCL_CONSTANTS(X)                           \
  X(kSuccess, CL_SUCCESS, 0)                                  \
  X(kGpu, CL_DEVICE_TYPE_GPU, 4)                              \
  X(kAllTypes, CL_DEVICE_TYPE_ALL, 0xFFFFFFFF)                \
  X(kType, CL_DEVICE_TYPE, 0x1000)                            \
  X(kUnits, CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)              \
  X(kMaxThreads, CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)       \
  X(kFloatFeatures, CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)       \
  X(kExactDivision, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) \
  X(kLocalBytes, CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)            \
  X(kName, CL_DEVICE_NAME, 0x102B)                            \
  X(kDriverVersion, CL_DRIVER_VERSION, 0x102D)                \
  X(kVersion, CL_DEVICE_VERSION, 0x102F)                      \
  X(kExtensions, CL_DEVICE_EXTENSIONS, 0x1030)                \
  X(kSharedVirtualMemory, CL_DEVICE_SVM_CAPABILITIES, 0x1053) \
  X(kSubGroupSizes, CL_DEVICE_SUB_GROUP_SIZES_INTEL, 0x4108)  \
  X(kGeneration, CL_DEVICE_IP_VERSION_INTEL, 0x4250)          \
  X(kClock, CL_DEVICE_MAX_CLOCK_FREQUENCY, 0x100C)            \
  X(kSharesHostMemory, CL_DEVICE_HOST_UNIFIED_MEMORY, 0x1035) \
  X(kPlatform, CL_DEVICE_PLATFORM, 0x1031)                    \
  X(kProfiling, CL_QUEUE_PROFILING_ENABLE, 2)                 \
  X(kStarted, CL_PROFILING_COMMAND_START, 0x1282)             \
  X(kEnded, CL_PROFILING_COMMAND_END, 0x1283)                 \
  X(kQueueContext, CL_QUEUE_CONTEXT, 0x1090)                  \
  X(kQueueDevice, CL_QUEUE_DEVICE, 0x1091)                    \
  X(kQueueProperties, CL_QUEUE_PROPERTIES, 0x1093)            \
  X(kOutOfOrder, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)   \
  X(kReadWrite, CL_MEM_READ_WRITE, 1)                         \
  X(kBufferBytes, CL_MEM_SIZE, 0x1102)                        \
  X(kBufferContext, CL_MEM_CONTEXT, 0x1106)                   \
  X(kProgramDevices, CL_PROGRAM_DEVICES, 0x1163)              \
  X(kBinarySizes, CL_PROGRAM_BINARY_SIZES, 0x1165)            \
  X(kBinaries, CL_PROGRAM_BINARIES, 0x1166)                   \
  X(kKernelThreads, CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)        \
  X(kSpilledBytes, CL_KERNEL_SPILL_MEM_SIZE_INTEL, 0x4109)    \
  X(kBuildLog, CL_PROGRAM_BUILD_LOG, 0x1183)

#define CONVJIT_DEFINE(name, official, value) constexpr int64_t name = value;
CONVJIT_OPENCL_CONSTANTS(CONVJIT_DEFINE)
#undef CONVJIT_DEFINE

// The failures that users may meet: X(the official name, value)
#define CONVJIT_OPENCL_FAILURES(X)        \
  X(CL_DEVICE_NOT_AVAILABLE, -2)          \
  X(CL_COMPILER_NOT_AVAILABLE, -3)        \
  X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) \
  X(CL_OUT_OF_RESOURCES, -5)              \
  X(CL_OUT_OF_HOST_MEMORY, -6)            \
  X(CL_BUILD_PROGRAM_FAILURE, -11)        \
  X(CL_INVALID_VALUE, -30)                \
  X(CL_INVALID_CONTEXT, -34)              \
  X(CL_INVALID_COMMAND_QUEUE, -36)        \
  X(CL_INVALID_MEM_OBJECT, -38)           \
  X(CL_INVALID_BINARY, -42)               \
  X(CL_INVALID_BUILD_OPTIONS, -43)        \
  X(CL_INVALID_ARG_VALUE, -50)            \
  X(CL_INVALID_WORK_GROUP_SIZE, -54)      \
  X(CL_INVALID_BUFFER_SIZE, -61)

// OpenCL 1.2: X(result, name, parameters...)
#define CONVJIT_OPENCL_FUNCTIONS(X)                                                                        \
  X(Status, clGetPlatformIDs, uint32_t, Handle*, uint32_t*)                                                \
  X(Status, clGetDeviceIDs, Handle, Flags, uint32_t, Handle*, uint32_t*)                                   \
  X(Status, clGetDeviceInfo, Handle, uint32_t, size_t, void*, size_t*)                                     \
  X(Handle, clCreateContext, const intptr_t*, uint32_t, const Handle*, ContextCallback, void*, Status*)    \
  X(Handle, clCreateCommandQueue, Handle, Handle, Flags, Status*)                                          \
  X(Status, clGetCommandQueueInfo, Handle, uint32_t, size_t, void*, size_t*)                               \
  X(Status, clRetainCommandQueue, Handle)                                                                  \
  X(Status, clReleaseCommandQueue, Handle)                                                                 \
  X(Status, clRetainContext, Handle)                                                                       \
  X(Status, clReleaseContext, Handle)                                                                      \
  X(Status, clGetEventProfilingInfo, Handle, uint32_t, size_t, void*, size_t*)                             \
  X(Status, clReleaseEvent, Handle)                                                                        \
  X(void*, clGetExtensionFunctionAddressForPlatform, Handle, const char*)                                  \
  X(Status, clFinish, Handle)                                                                              \
  X(Handle, clCreateBuffer, Handle, Flags, size_t, void*, Status*)                                         \
  X(Status, clGetMemObjectInfo, Handle, uint32_t, size_t, void*, size_t*)                                  \
  X(Status, clRetainMemObject, Handle)                                                                     \
  X(Status, clReleaseMemObject, Handle)                                                                    \
  X(Status, clEnqueueReadBuffer, Handle, Handle, uint32_t, size_t, size_t, void*, uint32_t, const Handle*, \
    Handle*)                                                                                               \
  X(Status, clEnqueueWriteBuffer, Handle, Handle, uint32_t, size_t, size_t, const void*, uint32_t,         \
    const Handle*, Handle*)                                                                                \
  X(Status, clEnqueueCopyBuffer, Handle, Handle, Handle, size_t, size_t, size_t, uint32_t, const Handle*,  \
    Handle*)                                                                                               \
  X(Handle, clCreateProgramWithSource, Handle, uint32_t, const char**, const size_t*, Status*)             \
  X(Handle, clCreateProgramWithBinary, Handle, uint32_t, const Handle*, const size_t*,                     \
    const unsigned char**, Status*, Status*)                                                               \
  X(Status, clBuildProgram, Handle, uint32_t, const Handle*, const char*, BuildCallback, void*)            \
  X(Status, clGetProgramInfo, Handle, uint32_t, size_t, void*, size_t*)                                    \
  X(Status, clGetProgramBuildInfo, Handle, Handle, uint32_t, size_t, void*, size_t*)                       \
  X(Status, clReleaseProgram, Handle)                                                                      \
  X(Handle, clCreateKernel, Handle, const char*, Status*)                                                  \
  X(Status, clCreateKernelsInProgram, Handle, uint32_t, Handle*, uint32_t*)                                \
  X(Status, clGetKernelWorkGroupInfo, Handle, Handle, uint32_t, size_t, void*, size_t*)                    \
  X(Status, clReleaseKernel, Handle)                                                                       \
  X(Status, clSetKernelArg, Handle, uint32_t, size_t, const void*)                                         \
  X(Status, clEnqueueNDRangeKernel, Handle, Handle, uint32_t, const size_t*, const size_t*, const size_t*, \
    uint32_t, const Handle*, Handle*)

// OpenCL 2.0, which a loader may lack.
#define CONVJIT_OPENCL_LATER_FUNCTIONS(X) X(Status, clSetKernelArgSVMPointer, Handle, uint32_t, const void*)

struct Loader {
#define CONVJIT_DECLARE(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  CONVJIT_OPENCL_FUNCTIONS(CONVJIT_DECLARE)
  CONVJIT_OPENCL_LATER_FUNCTIONS(CONVJIT_DECLARE)
#undef CONVJIT_DECLARE
};

}  // namespace convjit::opencl::api

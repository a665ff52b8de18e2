// The part of the CUDA driver's interface that convjit uses, so that building needs no toolkit. A test
// compares every line with cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace convjit::cuda::api {

using Status = int;
using Address = unsigned long long;
// A context, library, kernel, stream, event or graph.
using Handle = void*;

// X(our name, the name in cuda.h, value)
#define CONVJIT_CUDA_CONSTANTS(X)                                                      \
  X(kSuccess, CUDA_SUCCESS, 0)                                                         \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                         \
  X(kNotInitialized, CUDA_ERROR_NOT_INITIALIZED, 3)                                    \
  X(kStub, CUDA_ERROR_STUB_LIBRARY, 34)                                                \
  X(kUnavailable, CUDA_ERROR_DEVICE_UNAVAILABLE, 46)                                   \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                                              \
  X(kInvalidImage, CUDA_ERROR_INVALID_IMAGE, 200)                                      \
  X(kInvalidPtx, CUDA_ERROR_INVALID_PTX, 218)                                          \
  X(kNoCompiler, CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221)                               \
  X(kNewerPtx, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                \
  X(kInvalidHandle, CUDA_ERROR_INVALID_HANDLE, 400)                                    \
  X(kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                  \
  X(kDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)                           \
  X(kNoCompatibility, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804)                  \
  X(kClock, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13)                                        \
  X(kMemoryClock, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                           \
  X(kMemoryBus, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)                       \
  X(kUnits, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                              \
  X(kCacheBytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                \
  X(kThreadsPerUnit, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)           \
  X(kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                \
  X(kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                \
  X(kSharedBytesPerUnit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81) \
  X(kSharedBytesPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)   \
  X(kStaticSharedBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                        \
  X(kDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)           \
  X(kDependentLaunch, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)        \
  X(kNonBlockingStream, CU_STREAM_NON_BLOCKING, 1)                                     \
  X(kCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                       \
  X(kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                \
  X(kMap8Bits, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                       \
  X(kMap16Bits, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                     \
  X(kMap32Bits, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                     \
  X(kMap64Bits, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                     \
  X(kMapTf32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11)                                    \
  X(kNoInterleave, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                   \
  X(kNoSwizzle, CU_TENSOR_MAP_SWIZZLE_NONE, 0)                                         \
  X(kSwizzle32, CU_TENSOR_MAP_SWIZZLE_32B, 1)                                          \
  X(kSwizzle64, CU_TENSOR_MAP_SWIZZLE_64B, 2)                                          \
  X(kSwizzle128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                        \
  X(kFetch128Bytes, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                             \
  X(kFillWithZeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

#define CONVJIT_DEFINE(name, official, value) constexpr int name = value;
CONVJIT_CUDA_CONSTANTS(CONVJIT_DEFINE)
#undef CONVJIT_DEFINE

struct alignas(128) EncodedMap {  // CUtensorMap
  uint64_t words[16];
};

struct LaunchAttribute {  // CUlaunchAttribute
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {  // CUlaunchConfig
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// X(name, the suffix of the exported symbol, parameters). Enumerations are ints, and all return Status.
#define CONVJIT_CUDA_FUNCTIONS(X)                                                                     \
  X(cuInit, "", unsigned)                                                                             \
  X(cuDriverGetVersion, "", int*)                                                                     \
  X(cuGetErrorName, "", Status, const char**)                                                         \
  X(cuGetErrorString, "", Status, const char**)                                                       \
  X(cuDeviceGetCount, "", int*)                                                                       \
  X(cuDeviceGet, "", int*, int)                                                                       \
  X(cuDeviceGetName, "", char*, int, int)                                                             \
  X(cuDeviceTotalMem, "_v2", size_t*, int)                                                            \
  X(cuDeviceGetAttribute, "", int*, int, int)                                                         \
  X(cuDevicePrimaryCtxRetain, "", Handle*, int)                                                       \
  X(cuCtxGetCurrent, "", Handle*)                                                                     \
  X(cuCtxGetDevice, "", int*)                                                                         \
  X(cuCtxPushCurrent, "_v2", Handle)                                                                  \
  X(cuCtxPopCurrent, "_v2", Handle*)                                                                  \
  X(cuLibraryLoadData, "", Handle*, const void*, int*, void**, unsigned, int*, void**, unsigned)      \
  X(cuLibraryUnload, "", Handle)                                                                      \
  X(cuLibraryGetKernel, "", Handle*, Handle, const char*)                                             \
  X(cuKernelGetFunction, "", Handle*, Handle)                                                         \
  X(cuFuncGetAttribute, "", int*, int, Handle)                                                        \
  X(cuKernelSetAttribute, "", int, int, Handle, int)                                                  \
  X(cuLaunchKernelEx, "", const LaunchConfig*, Handle, void**, void**)                                \
  X(cuMemAlloc, "_v2", Address*, size_t)                                                              \
  X(cuMemFree, "_v2", Address)                                                                        \
  X(cuMemGetInfo, "_v2", size_t*, size_t*)                                                            \
  X(cuMemcpyHtoD, "_v2", Address, const void*, size_t)                                                \
  X(cuMemcpyDtoH, "_v2", void*, Address, size_t)                                                      \
  X(cuMemcpyDtoD, "_v2", Address, Address, size_t)                                                    \
  X(cuStreamCreate, "", Handle*, unsigned)                                                            \
  X(cuStreamDestroy, "_v2", Handle)                                                                   \
  X(cuStreamSynchronize, "", Handle)                                                                  \
  X(cuStreamBeginCapture, "_v2", Handle, int)                                                         \
  X(cuStreamEndCapture, "", Handle, Handle*)                                                          \
  X(cuThreadExchangeStreamCaptureMode, "", int*)                                                      \
  X(cuGraphInstantiateWithFlags, "", Handle*, Handle, unsigned long long)                             \
  X(cuGraphLaunch, "", Handle, Handle)                                                                \
  X(cuGraphDestroy, "", Handle)                                                                       \
  X(cuGraphExecDestroy, "", Handle)                                                                   \
  X(cuEventCreate, "", Handle*, unsigned)                                                             \
  X(cuEventRecord, "", Handle, Handle)                                                                \
  X(cuEventSynchronize, "", Handle)                                                                   \
  X(cuEventElapsedTime, "", float*, Handle, Handle)                                                   \
  X(cuEventDestroy, "_v2", Handle)                                                                    \
  X(cuTensorMapEncodeTiled, "", EncodedMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*,  \
    const uint32_t*, const uint32_t*, int, int, int, int)                                             \
  X(cuTensorMapEncodeIm2col, "", EncodedMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, \
    const int*, const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int)                  \
  X(cuTensorMapReplaceAddress, "", EncodedMap*, void*)

}  // namespace convjit::cuda::api

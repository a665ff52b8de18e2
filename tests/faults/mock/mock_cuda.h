// A stand-in for libcuda.so.1 and the driver's PTX compiler. It runs no kernel, but refuses calls that break
// the driver's rules, and records what it was asked.
//
//   MOCK_CUDA_VERSION=12020      the version, 13000 by default
//   MOCK_PTX_VERSION=12000       the compiler's version, the driver's by default
//   MOCK_CUDA_CHIPS=90,86        each GPU's compute capability, 90 by default
//   MOCK_CUDA_FAIL=cuInit=100    a function that fails, and its status
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace convjit::mock {

constexpr size_t kMemoryBytes = size_t{64} << 20;

struct Launched {
  int device = 0;
  void* context = nullptr;
  void* stream = nullptr;
  bool dependent = false;
  std::vector<uintptr_t> addresses;  // in its tensor maps and its array of pointers
  std::string ptx;
};

struct Record {
  int pushed_contexts = 0;  // these count what has not been undone yet
  int libraries = 0;
  int other_handles = 0;
  size_t allocated_bytes = 0;
  int compilations = 0;
  bool capturing = false;  // a test sets it. Loading, allocating and freeing then need the relaxed mode
  std::vector<Launched> launches;
};

}  // namespace convjit::mock

extern "C" convjit::mock::Record* mock_cuda_record();

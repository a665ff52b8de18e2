// How the host calls a compiled kernel.
#pragma once

#include <cstdint>

namespace convjit::cpu {

constexpr const char* kEntryName = "convjit_entry";

// A masked-off load reads from this many bytes of zeros instead, and needs no branch.
constexpr int64_t kZeroBytes = int64_t{1} << 20;

// Runs blocks [first, end), where first < end. `pointers` and `sizes` follow Kernel::pointers and
// Kernel::parameters.
using Entry = void (*)(void* const* pointers, const int64_t* sizes, int64_t first, int64_t end, void* scratch,
                       const void* zeros);

}  // namespace convjit::cpu

// Size buckets. Tilings are chosen for a size's typical value, which its whole bucket shares, so that a
// layer needs few kernels however its sizes vary.
#pragma once

#include <cstdint>

namespace convjit {

enum class SizeKind : uint8_t {
  Count,   // a batch or a stride: 1, 2, 3, 4, 6, 8, 12, 16, 24...
  Side,    // of an image, where a tile's fit matters: exact up to 64, then 80, 96, 112, 128, 160...
  Length,  // of a signal, which takes any value: exact up to 16, then up to 48, 256, 1024, 4096...
};

struct Bucket {
  int64_t typical = 1;
  int64_t multiple = 1;  // the power of two that kernels may rely on
};

// `granule` is the largest multiple that could widen a vector.
Bucket bucket_of(int64_t value, SizeKind kind, int64_t granule);

}  // namespace convjit

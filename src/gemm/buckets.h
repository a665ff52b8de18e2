// Size buckets. Tilings are chosen for a size's typical value, which its whole bucket shares, so that a
// layer needs few kernels however its sizes vary.
//
// A signal's length has buckets of its own: see SizeKind::Length. So has each side of a square image that is
// small or round, such as 7, 56 or 384: networks have those on every call, and tiles are fitted to them. All
// other images share a few buckets, whatever their shape:
//
//   a side         2   3-4   5-8   9-15  |  all longer sides together, by their geometric mean:
//                                        |  under 32   under 64   under 128   under 384   more
//   is typically   2    4     7     13   |     23         43          85         213      683
//
// Those typical values suit no tile, so the search finds tiles that waste little at any size.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <vector>

#include "problem/sizing.h"

namespace convjit {

enum class SizeKind : uint8_t {
  Count,   // a batch or a stride: 1, 2, 3, 4, 6, 8, 12, 16, 24...
  Side,    // of a square image: exact up to 64, then 80, 96, 112, 128, 160...
  Length,  // of a signal, which takes any value: exact up to 16, then up to 48, 256, 1024, 4096...
};

struct Bucket {
  int64_t typical = 1;
  int64_t multiple = 1;  // the power of two that kernels may rely on
  auto operator<=>(const Bucket&) const = default;
};

// `granule` is the largest multiple that could widen a vector.
Bucket bucket_of(int64_t value, SizeKind kind, int64_t granule);

// The elements in 16 bytes: the widest vector of a GPU's thread, and the unit of its copies' rows.
inline int64_t row_elements(Scalar type) { return 128 / bits(type); }

struct Buckets {
  Bucket batch;
  std::array<Bucket, 3> src, dst;  // by spatial axis; src's are of its sizes as it is stored
  auto operator<=>(const Buckets&) const = default;
};

// What kernels may know of their sizes.
struct SizeRule {
  bool exact = false;  // They are constants.
  // Lengths, and the images that share a bucket, are divided by whether their rows are whole vectors.
  bool aligned_widths = true;
};

// Here and below, `sizes` stand in for the layer's own.
Buckets buckets_of(const Problem& layer, const LayerSizes& sizes, const SizeRule& rule = {});

// All that formulations read from sizes other than through size variables. So a layer of dense tensors, with
// no blocks along the batch or the pixels, has one signature (gemm/signature.h) throughout a class.
struct SizeClass {
  Buckets without_multiples, with_multiples;
  std::array<std::array<int64_t, 5>, 3> axes{};
  auto operator<=>(const SizeClass&) const = default;
};

SizeClass size_class(const Problem& layer, const LayerSizes& sizes);

// For each set of buckets that the range meets, the sizes of src that lie nearest to the typical ones.
std::vector<std::vector<int64_t>> bucket_examples(const Problem& layer, const Sizing& sizing,
                                                  const SizeRange& range);

}  // namespace convjit

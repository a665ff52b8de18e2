#include "backend/cuda/tensor_maps.h"

#include <algorithm>

#include "backend/cuda/driver.h"

namespace convjit::cuda {
namespace {

// Drivers up to CUDA 13.1 set a bit that is wrong for small tensors. CUTLASS clears it in the same cases.
constexpr int kLastFaultyDriver = 13010;
constexpr uint64_t kSmallTensorBytes = uint64_t{128} << 10;
constexpr uint64_t kFaultyBit = uint64_t{1} << 21;

// Any aligned address serves until the real one replaces it.
constexpr uintptr_t kPlaceholder = uintptr_t{1} << 32;

template <class T>
std::vector<T> values_of(const std::vector<Cell>& sizes, Cells cells) {
  std::vector<T> values;
  values.reserve(sizes.size() + 1);
  for (const Cell size : sizes) values.push_back(static_cast<T>(cells[size]));
  return values;
}

int element_type(int bytes) {
  switch (bytes) {
    case 1: return api::kMap8Bits;
    case 2: return api::kMap16Bits;
    case 4: return api::kMap32Bits;
    case 8: return api::kMap64Bits;
    default: fail_internal("a tensor map cannot have elements of {} bytes", bytes);
  }
}

int swizzle_mode(int bytes) {
  switch (bytes) {
    case 0: return api::kNoSwizzle;
    case 32: return api::kSwizzle32;
    case 64: return api::kSwizzle64;
    case 128: return api::kSwizzle128;
    default: fail_internal("a tensor map cannot swizzle {} bytes", bytes);
  }
}

}  // namespace

BoundTensorMap::BoundTensorMap(const TensorMapOf<Cell>& map, Cells cells) : pointer_(map.pointer) {
  const auto extents = values_of<uint64_t>(map.extents, cells);
  const auto strides = values_of<uint64_t>(map.strides, cells);
  const auto rank = static_cast<uint32_t>(extents.size());
  // The driver refuses such a tensor, from which a kernel has nothing to copy.
  is_empty_ = std::ranges::find(extents, 0) != extents.end();
  if (is_empty_) return;

  uint64_t span = map.element_bytes;
  for (size_t i = 0; i < rank; i++) span += (extents[i] - 1) * strides[i];
  needs_workaround_ = driver().version <= kLastFaultyDriver && span < kSmallTensorBytes;

  const std::vector<uint32_t> steps(map.steps.begin(), map.steps.end());
  const int type = map.rounds_to_tf32 ? api::kMapTf32 : element_type(map.element_bytes);
  const int swizzle = swizzle_mode(map.swizzle_bytes);
  void* const address = reinterpret_cast<void*>(kPlaceholder);  // NOLINT(performance-no-int-to-ptr)
  // The driver takes no stride for the innermost dimension.
  const uint64_t* const outer_strides = strides.data() + 1;
  api::Status status = api::kSuccess;
  if (map.im2col) {
    // Corners are innermost first, like the extents, whatever cuda.h says.
    const auto lower = values_of<int>(map.im2col->lower, cells);
    const auto upper = values_of<int>(map.im2col->upper, cells);
    status = driver().cuTensorMapEncodeIm2col(&encoded_, type, rank, address, extents.data(), outer_strides,
                                              lower.data(), upper.data(), map.box[0], map.im2col->pixels,
                                              steps.data(), api::kNoInterleave, swizzle, api::kFetch128Bytes,
                                              api::kFillWithZeros);
  } else {
    // The driver's box counts the elements that the steps skip, too.
    std::vector<uint32_t> box(rank);
    for (size_t i = 0; i < rank; i++) box[i] = map.box[i] * map.steps[i];
    status = driver().cuTensorMapEncodeTiled(&encoded_, type, rank, address, extents.data(), outer_strides,
                                             box.data(), steps.data(), api::kNoInterleave, swizzle,
                                             api::kFetch128Bytes, api::kFillWithZeros);
  }
  if (status != api::kSuccess) {
    fail_internal(
        "the driver refuses tensor map {} (extents {}, strides {}, box {}, steps {}, swizzle {}): {}",
        map.name, join(extents, "x"), join(strides, "x"), join(map.box, "x"), join(steps, "x"),
        map.swizzle_bytes, describe(status));
  }
}

void BoundTensorMap::place_at(void* address, api::EncodedMap& result) const {
  result = encoded_;
  if (is_empty_) return;
  check(driver().cuTensorMapReplaceAddress(&result, address), "point a tensor map at a tensor");
  if (needs_workaround_) result.words[1] &= ~kFaultyBit;
}

}  // namespace convjit::cuda

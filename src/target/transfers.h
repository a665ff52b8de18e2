// The units in which memory moves, and the limits of the instructions that move whole tiles.
#pragma once

#include <algorithm>
#include <cstdint>

namespace convjit {

constexpr int kSectorBytes = 32;  // the least that a GPU's memory reads or writes

constexpr int kCoreLineBytes = 64;  // of a CPU's caches
constexpr int kChunkBytes = 16;     // a GPU thread's widest access, and the unit that a swizzle moves

constexpr int kBankRowBytes = 128;  // that the banks of shared memory serve at once; also the widest swizzle

// A swizzle's pattern repeats after 8 rows. 0 without one.
constexpr int swizzle_period(int row_bytes) { return 8 * row_bytes; }

// TMA, the engine that copies whole tiles, as CUDA's tensor maps limit it.
namespace tma_limits {
constexpr int kAlignment = 16;         // bytes, of a tensor's address and strides, and of a box's rows
constexpr int kSharedAlignment = 128;  // bytes, of a box in shared memory
constexpr int kMaxRank = 5;
constexpr int kMaxMaps = 16;  // of a kernel, whose parameters hold them
constexpr int kMaxBox = 256;  // elements along one axis
constexpr int kMaxStep = 8;
constexpr int kMaxPixels = 1024;  // of an im2col load
constexpr int64_t kMaxExtent = (int64_t{1} << 31) - kMaxPixels;
constexpr int64_t kMaxStride = int64_t{1} << 40;

constexpr int box_alignment(int swizzle_bytes) {
  return std::max(kSharedAlignment, swizzle_period(swizzle_bytes));
}
}  // namespace tma_limits

// 2D block messages: see instruction::Rectangle.
namespace rectangle_limits {
constexpr int kLanes = 16;
constexpr int kMostRows = 32;
constexpr int kMostRowBytes = 64;
constexpr int kAlignment = 16;        // bytes, of the address and the pitch
constexpr int kBaseAlignment = 64;    // bytes; a surface that starts so needs no room to the left of its rows
constexpr int64_t kLeastPitch = 128;  // bytes, at any address
constexpr int64_t kPitchLimit = 1 << 24;
}  // namespace rectangle_limits

}  // namespace convjit

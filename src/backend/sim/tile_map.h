// A tensor map with its sizes evaluated: the rules of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col,
// and the order in which cp.async.bulk.tensor visits a tensor.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "target/tensor_map.h"

namespace convjit::sim {

// Address bits 7 and up are XORed into bits 4 and up. Tile copies and group multiplies both do this to
// the final shared address.
constexpr int64_t swizzled(int64_t address, int swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ ((address >> 7 & (swizzle_bytes / 16 - 1)) << 4);
}

// One run of the innermost dimension. Rows follow one another in shared memory.
struct TileRow {
  int64_t offset = 0;  // where the row would start in the tensor
  int first = 0;       // its bytes from `first` to below `end` are inside the tensor
  int end = 0;
};

class TileMap {
 public:
  // Faults if the driver would refuse the map. `base` is the tensor's address.
  TileMap(const TensorMap& map, uintptr_t base);

  int pointer() const { return map_->pointer; }
  int rank() const { return static_cast<int>(extents_.size()); }
  bool rounds_to_tf32() const { return map_->rounds_to_tf32; }
  int row_bytes() const { return map_->box[0] * map_->element_bytes; }
  int swizzle_bytes() const { return map_->swizzle_bytes; }
  // The boundary that a tile starts on in shared memory.
  int alignment() const { return swizzle_bytes() == 0 ? 128 : 8 * swizzle_bytes(); }

  // `operands` are the coordinates and, for an im2col load, the tap offsets.
  std::vector<TileRow> rows(std::span<const int64_t> operands) const;

 private:
  void check_tensor(uintptr_t base) const;
  void check_box() const;
  void check_im2col() const;
  void check_range(const char* field, int64_t value, int64_t low, int64_t high) const;
  TileRow row_at(std::span<const int64_t> point) const;
  std::vector<TileRow> box_rows(std::span<const int64_t> start) const;
  std::vector<TileRow> pixel_rows(std::span<const int64_t> start, std::span<const int64_t> taps) const;
  int corner_bits() const;

  const TensorMap* map_;
  std::vector<int64_t> extents_;
  std::vector<int64_t> strides_;
  std::vector<int64_t> lower_;
  std::vector<int64_t> upper_;
};

}  // namespace convjit::sim

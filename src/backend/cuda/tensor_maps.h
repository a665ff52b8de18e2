// Tensor maps in the driver's encoding.
#pragma once

#include "backend/cuda/driver_api.h"
#include "expr/tape.h"
#include "target/tensor_map.h"

namespace convjit::cuda {

// A map with its sizes evaluated and no address yet. A context must be current for both calls.
class BoundTensorMap {
 public:
  BoundTensorMap(const TensorMapOf<Cell>& map, Cells cells);

  int pointer() const { return pointer_; }
  void place_at(void* address, api::EncodedMap& result) const;

 private:
  api::EncodedMap encoded_{};
  int pointer_;
  bool is_empty_ = false;
  bool needs_workaround_ = false;
};

}  // namespace convjit::cuda

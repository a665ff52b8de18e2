// Loads and stores, each with the cheapest code that keeps inactive lanes away from memory.
//
//   mask              load                                      store
//   predicate         from the address or from zeros            under a branch
//   constant lanes    of a narrower vector                      of a narrower vector
//   variable lanes    a masked instruction, if the chip has one; else a branch between the whole vector
//                     and a loop over the active lanes
#pragma once

#include <functional>

#include "backend/cpu/architecture.h"
#include "backend/cpu/values.h"
#include "ir/statement.h"

namespace convjit::cpu {

class Accesses {
 public:
  Accesses(Function& function, Values& values, const Architecture& architecture, std::vector<Value> pointers)
      : f_(function), values_(values), architecture_(architecture), pointers_(std::move(pointers)) {}

  // The depth of the innermost loop's body, or 0 outside all loops.
  int loop_depth = 0;

  Value load(const Load& load);
  void store(const Store& store);
  // Into L2. It needs no mask, since it never faults.
  void prefetch(const Address& address);

 private:
  struct Offset;
  struct Lanes;

  // The same value over what the innermost loop does not change, or else undefined.
  Expr outside_loop(const Expr& e) const;
  void add_terms(const Expr& e, int64_t factor, Offset& offset) const;
  Value pointer(const Address& address, const Expr& predicate = boolean(true), int bytes = 0);
  Value lane_mask(const Lanes& active, int lanes, int element_bytes);
  bool has_masked_access(int element_bytes) const;
  Value branch(const Value& condition, const std::function<Value()>& then,
               const std::function<Value()>& otherwise);
  void for_each_lane(const Lanes& active, int element_bytes, const std::function<void(const Value&)>& body);
  Value read(const Value& shape, const Value& from);
  Value write(const Value& value, const Value& to);
  Value store_lanes(const Store& store, const Value& value, const Lanes& active);

  Function& f_;
  Values& values_;
  const Architecture& architecture_;
  std::vector<Value> pointers_;
};

}  // namespace convjit::cpu

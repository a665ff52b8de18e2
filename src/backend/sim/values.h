// Turns expressions into the bytecode's operations, and gives every value its registers.
#pragma once

#include <functional>
#include <span>

#include "backend/sim/bytecode.h"

namespace convjit::sim {

class Values {
 public:
  // `on_read` is told of each mutable variable that an expression reads.
  Values(Bytecode& code, int index_bits, std::function<void(const Expr&)> on_read);

  // Valid until the registers are released.
  Slot compute(const Expr& e);
  // These compute a value in the form that it has in memory, and turn that form back.
  Slot compute_packed(const Expr& e);
  void unpack(Slot from, Slot to);

  Slot lasting(int bytes, bool uniform) { return allocate(bytes, uniform, true); }
  Slot passing(int bytes, bool uniform) { return allocate(bytes, uniform, false); }
  // Passing registers are a stack.
  int top() const { return top_; }
  void release(int top);

  void copy(Slot from, Slot to);
  void poison(Slot slot, Scalar scalar);
  void bind(const Expr& variable, Slot slot) { variables_[variable.get()] = slot; }
  Slot slot_of(const Expr& variable) const { return variables_.at(variable.get()); }
  Slot index_constant(int64_t value) { return compute(Expr(value)); }

  static bool lasts(Slot slot) { return slot.offset < 0; }
  static int bytes_in_registers(ValueType type) { return bytes(type.scalar) * type.lanes; }

 private:
  Slot allocate(int bytes, bool uniform, bool lasting);
  Slot result_for(ValueType type, std::span<const Slot> operands);
  void emit(const Operation& operation);
  void copy_part(Slot from, int from_offset, Slot to, int to_offset, int bytes);
  int threads(Slot slot) const { return slot.uniform() ? 1 : code_.lanes; }
  Slot spread_like(Slot slot, Slot model);
  Slot pack(Slot slot, Scalar scalar);

  Slot translate(const Expr& e);
  Slot constant(const Node& node);
  Slot sum(const Node& node, std::span<const Slot> terms);
  Slot shuffle(ValueType type, std::span<const Slot> vectors, std::span<const int64_t> lanes);
  Slot bitcast(const Node& node, Slot operand);
  Slot elementwise(const Node& node, std::vector<Slot> operands);

  Bytecode& code_;
  int64_t limit_;
  std::function<void(const Expr&)> on_read_;
  int top_ = 0;
  std::unordered_map<const Node*, Slot> variables_;
  ExprMap<Slot> lasting_values_;
  std::unordered_map<const Node*, Slot> passing_values_;
  std::unordered_map<int, Slot> spread_;  // lasting uniform values, by offset, with a copy per thread
};

}  // namespace convjit::sim

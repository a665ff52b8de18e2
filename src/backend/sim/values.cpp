#include "backend/sim/values.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/arithmetic.h"
#include "support/error.h"

namespace convjit::sim {

Values::Values(Bytecode& code, int index_bits, std::function<void(const Expr&)> on_read)
    : code_(code), limit_(index_limit(index_bits)), on_read_(std::move(on_read)) {}

Slot Values::allocate(int bytes, bool uniform, bool lasting) {
  Slot slot{.bytes = bytes, .stride = uniform || code_.lanes == 1 ? 0 : bytes};
  const int size = static_cast<int>(round_up(int64_t{bytes} * threads(slot), 16));
  if (lasting) {
    code_.lasting_bytes += size;
    slot.offset = -code_.lasting_bytes;
  } else {
    slot.offset = std::exchange(top_, top_ + size);
    code_.passing_bytes = std::max(code_.passing_bytes, top_);
  }
  return slot;
}

Slot Values::result_for(ValueType type, std::span<const Slot> operands) {
  return allocate(bytes_in_registers(type), std::ranges::all_of(operands, &Slot::uniform),
                  std::ranges::all_of(operands, lasts));
}

void Values::release(int top) {
  top_ = top;
  if (!passing_values_.empty()) passing_values_ = {};
}

void Values::emit(const Operation& operation) {
  ensure(operation.compute != nullptr, "the simulator has no such operation");
  if (operation.out < 0) {
    code_.prologue.push_back(operation);
  } else {
    code_.steps.push_back({.operation = operation});
  }
}

void Values::copy_part(Slot from, int from_offset, Slot to, int to_offset, int bytes) {
  const bool contiguous = from.stride == bytes && to.stride == bytes;
  const int piece = contiguous ? bytes * code_.lanes : bytes;
  emit({.compute = strided_copy(piece),
        .out = to.offset + to_offset,
        .a = from.offset + from_offset,
        .b = piece,
        .count = contiguous ? 1 : threads(to),
        .x = from.stride,
        .y = to.stride});
}

void Values::copy(Slot from, Slot to) { copy_part(from, 0, to, 0, to.bytes); }

void Values::poison(Slot slot, Scalar scalar) {
  const int64_t pattern = scalar == Scalar::Bool    ? kUnknown
                          : scalar == Scalar::Index ? 0x7bad'7bad'7bad'7bad
                                                    : -1;
  emit({.compute = fill,
        .out = slot.offset,
        .b = bytes(scalar),
        .count = slot.bytes / bytes(scalar) * threads(slot),
        .x = pattern});
}

Slot Values::spread_like(Slot slot, Slot model) {
  if (model.uniform() || !slot.uniform()) return slot;
  if (lasts(slot) && spread_.contains(slot.offset)) return spread_[slot.offset];
  const Slot spread = allocate(slot.bytes, false, lasts(slot));
  copy(slot, spread);
  if (lasts(slot)) spread_[slot.offset] = spread;
  return spread;
}

Slot Values::pack(Slot slot, Scalar scalar) {
  if (scalar != Scalar::E2M1) return slot;
  const Slot packed = allocate(slot.bytes / 2, slot.uniform(), lasts(slot));
  emit({.compute = pack_nibbles,
        .out = packed.offset,
        .a = slot.offset,
        .count = packed.bytes * threads(packed)});
  return packed;
}

void Values::unpack(Slot from, Slot to) {
  emit({.compute = unpack_nibbles, .out = to.offset, .a = from.offset, .count = from.bytes * threads(from)});
}

Slot Values::compute_packed(const Expr& e) { return pack(compute(e), e->type.scalar); }

Slot Values::compute(const Expr& e) {
  if (variables_.contains(e.get()) && e->variability != Variability::Mutable) return slot_of(e);
  if (const auto known = passing_values_.find(e.get()); known != passing_values_.end()) return known->second;
  if (const auto known = lasting_values_.find(e); known != lasting_values_.end()) return known->second;
  const Slot slot = translate(e);
  return (lasts(slot) ? lasting_values_[e] : passing_values_[e.get()]) = slot;
}

Slot Values::translate(const Expr& e) {
  if (e->op == Op::Constant) return constant(*e.get());
  if (e->op == Op::Variable) {
    if (e->variability == Variability::Mutable) {
      on_read_(e);
      return slot_of(e);
    }
    code_.sizes.push_back(e);
    return index_constant(evaluate(e));
  }
  std::vector<Slot> operands;
  for (const Expr& operand : e->operands) operands.push_back(compute(operand));
  switch (e->op) {
    case Op::Sum: return sum(*e.get(), operands);
    case Op::Shuffle: return shuffle(e->type, operands, e->integers);
    case Op::Bitcast: return bitcast(*e.get(), operands[0]);
    default: return elementwise(*e.get(), std::move(operands));
  }
}

Slot Values::constant(const Node& node) {
  const Scalar scalar = node.type.scalar;
  const Slot slot = lasting(bytes_in_registers(node.type), true);
  int64_t pattern = is_float(scalar) ? static_cast<int64_t>(encode(scalar, node.real)) : node.integer;
  if (scalar == Scalar::Bool) pattern = pattern != 0 ? kTrue : kFalse;
  emit({.compute = fill, .out = slot.offset, .b = bytes(scalar), .count = node.type.lanes, .x = pattern});
  return slot;
}

Slot Values::sum(const Node& node, std::span<const Slot> terms) {
  // The cheap terms come first: those computed once per launch, and those shared by the lanes.
  const auto cost = [](Slot slot) { return (lasts(slot) ? 0 : 2) + (slot.uniform() ? 0 : 1); };
  Slot total = index_constant(node.integer);
  for (int level = 0; level < 4; ++level) {
    for (size_t i = 0; i < terms.size(); ++i) {
      if (cost(terms[i]) != level) continue;
      const Slot out = result_for(node.type, std::array{total, terms[i]});
      const Slot a = spread_like(total, out);
      const Slot b = spread_like(terms[i], out);
      emit({.compute = scale_add,
            .out = out.offset,
            .a = a.offset,
            .b = b.offset,
            .count = threads(out),
            .x = node.integers[i]});
      total = out;
    }
  }
  return total;
}

Slot Values::shuffle(ValueType type, std::span<const Slot> vectors, std::span<const int64_t> lanes) {
  const int size = bytes(type.scalar);
  const Slot out = result_for(type, vectors);
  const bool repeats = out.uniform() && std::ranges::count(lanes, lanes[0]) == type.lanes;
  for (int lane = 0; lane < type.lanes;) {
    int offset = static_cast<int>(lanes[lane]) * size;
    auto source = vectors.begin();
    for (; offset >= source->bytes; ++source) offset -= source->bytes;
    if (repeats) {
      emit({.compute = strided_copy(size),
            .out = out.offset,
            .a = source->offset + offset,
            .b = size,
            .count = type.lanes,
            .y = size});
      break;
    }
    int run = 1;
    while (lane + run < type.lanes && lanes[lane + run] == lanes[lane] + run &&
           offset + run * size < source->bytes)
      ++run;
    copy_part(*source, offset, out, lane * size, run * size);
    lane += run;
  }
  return out;
}

Slot Values::bitcast(const Node& node, Slot operand) {
  const Scalar from = node.operands[0]->type.scalar;
  ensure(from != Scalar::Bool && node.type.scalar != Scalar::Bool, "a Bool has no bits to cast");
  const Slot packed = pack(operand, from);
  if (node.type.scalar != Scalar::E2M1) return packed;
  const Slot out = result_for(node.type, std::array{packed});
  unpack(packed, out);
  return out;
}

Slot Values::elementwise(const Node& node, std::vector<Slot> operands) {
  const Scalar scalar = node.operands.back()->type.scalar;
  if (node.operands[0]->type.lanes != node.type.lanes) {  // a Select with one condition for all lanes
    operands[0] = shuffle({Scalar::Bool, node.type.lanes}, std::array{operands[0]},
                          std::vector<int64_t>(node.type.lanes));
  }
  const Slot out = result_for(node.type, operands);
  for (Slot& operand : operands) operand = spread_like(operand, out);
  operands.resize(3);
  const bool converts = node.op == Op::Cast;
  emit({.compute = converts ? conversion(scalar, node.type.scalar) : sim::elementwise(node.op, scalar),
        .out = out.offset,
        .a = operands[0].offset,
        .b = operands[1].offset,
        .c = operands[2].offset,
        .count = node.type.lanes * threads(out),
        .x = converts ? static_cast<int64_t>(scalar) : limit_,
        .y = static_cast<int64_t>(node.type.scalar)});
  return out;
}

}  // namespace convjit::sim

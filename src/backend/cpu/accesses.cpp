#include "backend/cpu/accesses.h"

#include <bit>
#include <numeric>

#include "backend/cpu/entry.h"
#include "support/text.h"

namespace convjit::cpu {
namespace {

Value i32(int value) { return {std::to_string(value), "i32"}; }

std::vector<int64_t> counting(int64_t first, int64_t count) {
  std::vector<int64_t> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return lanes;
}

}  // namespace

// An offset, split by whether its terms change in the innermost loop.
struct Accesses::Offset {
  Expr invariant = 0;
  Expr varying = 0;
  int64_t constant = 0;
};

// The active lanes, with both bounds inside the vector.
struct Accesses::Lanes {
  Lanes(const Mask& mask, int count)
      : first(mask.first.defined() ? min(max(mask.first, 0), count) : 0),
        end(mask.end.defined() ? min(max(mask.end, 0), count) : count),
        whole((mask.first.defined() ? mask.first <= 0 : boolean(true)) &
              (mask.end.defined() ? count <= mask.end : boolean(true))) {}

  bool is_constant() const { return as_constant(first) && as_constant(end); }

  Expr first;
  Expr end;
  Expr whole;
};

// The passes leave some invariants in a loop to spare registers. A pointer that absorbs them needs none.
Expr Accesses::outside_loop(const Expr& e) const {
  if (loop_depth == 0 || e->variability == Variability::Mutable) return {};
  ExprMap<Expr> definitions;
  bool invariant = true;
  for_each_variable(e, [&](const Expr& variable) {
    const Values::Binding& binding = values_.binding(variable);
    if (!invariant || binding.depth < loop_depth || definitions.contains(variable)) return;
    const Expr definition = binding.definition.defined() ? outside_loop(binding.definition) : Expr();
    invariant = definition.defined();
    definitions[variable] = definition;
  });
  return !invariant ? Expr() : definitions.empty() ? e : substitute(e, definitions);
}

void Accesses::add_terms(const Expr& e, int64_t factor, Offset& offset) const {
  if (e->op == Op::Sum || e->op == Op::Constant) {
    offset.constant += factor * e->integer;
    for (size_t i = 0; i < e->operands.size(); ++i)
      add_terms(e->operands[i], factor * e->integers[i], offset);
  } else if (const Expr invariant = outside_loop(e); invariant.defined()) {
    offset.invariant = offset.invariant + invariant * factor;
  } else if (loop_depth > 0 && e->op == Op::Variable && values_.binding(e).definition.defined() &&
             values_.binding(e).definition->op == Op::Sum) {
    add_terms(values_.binding(e).definition, factor, offset);
  } else {
    offset.varying = offset.varying + e * factor;
  }
}

// Where `predicate` fails, the result points at `bytes` zeros.
Value Accesses::pointer(const Address& address, const Expr& predicate, int bytes) {
  const Value zeros{"%zeros", "ptr"};
  Value result = address.pointer == Address::kShared ? Value{"%scratch", "ptr"} : pointers_[address.pointer];
  Offset offset;
  // The parts of a narrow offset may wrap where their sum does not.
  if (f_.shape({}).element == "i64") {
    add_terms(address.offset, 1, offset);
  } else {
    offset.varying = address.offset;
  }

  // The choice is made as soon as what is still to be added stays inside the zeros, from their middle. So it
  // may leave the loop, or at least serve neighbouring loads.
  bool chosen = is_true(predicate);
  const auto choose_before = [&](const Expr& rest, const Expr& test) {
    if (chosen || rest->range.min < -kZeroBytes / 2 || rest->range.max > kZeroBytes / 2 - bytes) return;
    const Value middle = f_.advance(zeros, values_.print(kZeroBytes / 2));
    result = f_.select(values_.print(test), result, middle);
    chosen = true;
  };
  if (loop_depth > 0) {
    const int depth = f_.depth();
    f_.write_at(loop_depth - 1);
    result = f_.advance(result, values_.print(offset.invariant));
    if (const Expr test = outside_loop(predicate); test.defined())
      choose_before(offset.varying + offset.constant, test);
    f_.write_at(depth);
  }
  result = f_.advance(result, values_.print(offset.varying));
  choose_before(offset.constant, predicate);
  result = f_.advance(result, values_.print(offset.constant));
  choose_before(0, predicate);
  return result;
}

void Accesses::prefetch(const Address& address) {
  f_.line(f_.call("void", "prefetch.p0",
                  {pointer(address), /*write=*/i32(0), /*locality=*/i32(2), /*data=*/i32(1)}));
}

bool Accesses::has_masked_access(int element_bytes) const {
  return architecture_.masked_element_bytes > 0 && element_bytes >= architecture_.masked_element_bytes;
}

Value Accesses::lane_mask(const Lanes& active, int lanes, int element_bytes) {
  // AVX2 keeps a mask in lanes as wide as the elements.
  const std::string element = format("i{}", lanes < 128 ? 8 * element_bytes : 32);
  const Value numbers = integers(element, counting(0, lanes));
  const auto bound = [&](const Expr& e) {
    const Value index = values_.print(e);
    return f_.splat(f_.convert(element == "i64" ? "sext" : "trunc", index, element), lanes);
  };
  const Value below = f_.compare("icmp slt", numbers, bound(active.end));
  if (as_constant(active.first) == 0) return below;
  return f_.binary("and", below, f_.compare("icmp sge", numbers, bound(active.first)));
}

// Either side returns a value, or neither does.
Value Accesses::branch(const Value& condition, const std::function<Value()>& then,
                       const std::function<Value()>& otherwise) {
  const std::string labels[] = {f_.fresh("active"), f_.fresh("masked")};
  const std::string join = f_.fresh("accessed");
  f_.line(format("br {}, label %{}, label %{}, !prof !0", condition.typed(), labels[0],
                 otherwise ? labels[1] : join));
  Value result;
  std::string incoming;
  for (int side = 0; side < (otherwise ? 2 : 1); ++side) {
    f_.start_block(labels[side]);
    f_.open(labels[side]);
    result = side == 0 ? then() : otherwise();
    f_.line("br label %" + join);
    incoming += format("{}[{}, %{}]", side == 0 ? "" : ", ", result.text, f_.label());
    f_.append(f_.close());
  }
  f_.start_block(join);
  return result.text.empty() ? result : f_.effect(result, format("phi {} {}", result.type(), incoming));
}

// `body` gets the lane's offset in bytes, and may not branch.
void Accesses::for_each_lane(const Lanes& active, int element_bytes,
                             const std::function<void(const Value&)>& body) {
  const Value first = values_.print(active.first * element_bytes);
  const Value end = values_.print(active.end * element_bytes);
  const std::string loop = f_.fresh("lane");
  const std::string done = loop + ".done";
  const Value offset = first.with("%" + loop + ".offset");
  const Value next = first.with("%" + loop + ".next");
  f_.line(format("br {}, label %{}, label %{}", f_.compare("icmp slt", first, end).typed(), loop, done));
  const std::string before = f_.label();
  f_.start_block(loop);
  f_.open(loop);
  f_.line(format("{} = phi {} [{}, %{}], [{}, %{}]", offset.text, offset.type(), first.text, before,
                 next.text, loop));
  body(offset);
  f_.line(format("{} = add {}, {}", next.text, offset.typed(), element_bytes));
  f_.line(format("br {}, label %{}, label %{}", f_.compare("icmp slt", next, end).typed(), loop, done));
  f_.append(f_.close());
  f_.start_block(done);
}

Value Accesses::read(const Value& shape, const Value& from) {
  return f_.effect(shape, format("load {}, {}, align 1", shape.type(), from.typed()));
}

Value Accesses::write(const Value& value, const Value& to) {
  f_.line(format("store {}, {}, align 1", value.typed(), to.typed()));
  return {};
}

Value Accesses::load(const Load& load) {
  const ValueType type = load.variable->type;
  const int element_bytes = bytes(type.scalar);
  const Value zero = f_.shape(type).with("zeroinitializer");
  const Lanes active(load.mask, type.lanes);
  // LLVM would put an odd number of narrow lanes together one by one.
  const auto lanes = static_cast<int>(std::bit_ceil<unsigned>(type.lanes));
  const bool odd = lanes != type.lanes && element_bytes < 4 && has_masked_access(element_bytes);
  if (type.lanes == 1 || (is_true(active.whole) && !odd)) {
    return read(zero, pointer(load.address, load.mask.predicate & active.whole, type.lanes * element_bytes));
  }

  const Value from = pointer(load.address, load.mask.predicate, type.lanes * element_bytes);
  if (has_masked_access(element_bytes)) {
    const Value mask = lane_mask(active, lanes, element_bytes);
    const Value none{zero.text, zero.element, lanes};
    const Value all = f_.effect(
        none, f_.call(none.type(), "masked.load." + mangled(none) + ".p0", {from, i32(1), mask, none}));
    return f_.shuffle(all, all.with("undef"), counting(0, type.lanes));
  }
  if (active.is_constant()) {
    const int64_t first = *as_constant(active.first);
    const int64_t count = *as_constant(active.end) - first;
    if (count <= 0) return zero;
    const Value part = read(f_.shape({type.scalar, static_cast<int>(count)}),
                            f_.advance(from, values_.print(first * element_bytes)));
    std::vector<int64_t> lanes(type.lanes, count);
    std::iota(lanes.begin() + first, lanes.begin() + first + count, 0);
    return f_.shuffle(part, part.with("zeroinitializer"), lanes);
  }
  return branch(
      values_.print(active.whole), [&] { return read(zero, from); },
      [&] {
        const Value slot = f_.stack_slot(type.lanes * element_bytes);
        write(zero, slot);
        for_each_lane(active, element_bytes, [&](const Value& offset) {
          const Value element = read(f_.shape({type.scalar}), f_.advance(from, offset));
          write(element, f_.advance(slot, offset));
        });
        return read(zero, slot);
      });
}

Value Accesses::store_lanes(const Store& store, const Value& value, const Lanes& active) {
  const ValueType type = store.value->type;
  const int element_bytes = bytes(type.scalar);
  const Value to = pointer(store.address);
  const auto one_by_one = [&] {
    const Value slot = f_.stack_slot(type.lanes * element_bytes);
    write(value, slot);
    for_each_lane(active, element_bytes, [&](const Value& offset) {
      const Value element = read(f_.shape({type.scalar}), f_.advance(slot, offset));
      const Value at = f_.advance(to, offset);
      if (store.atomic_add) {
        f_.effect(element, format("atomicrmw {} {}, {} monotonic", is_float(type.scalar) ? "fadd" : "add",
                                  at.typed(), element.typed()));
      } else {
        write(element, at);
      }
    });
    return Value{};
  };
  const auto masked = [&] {
    if (!has_masked_access(element_bytes)) return one_by_one();
    const Value mask = lane_mask(active, type.lanes, element_bytes);
    f_.line(f_.call("void", "masked.store." + mangled(value) + ".p0", {value, to, i32(1), mask}));
    return Value{};
  };

  if (store.atomic_add) return one_by_one();
  if (is_true(active.whole)) return write(value, to);
  if (type.lanes == 1)
    return branch(
        values_.print(active.whole), [&] { return write(value, to); }, nullptr);
  if (architecture_.fast_masked_stores) return masked();
  if (!active.is_constant())
    return branch(
        values_.print(active.whole), [&] { return write(value, to); }, masked);
  const int64_t first = *as_constant(active.first);
  const int64_t count = *as_constant(active.end) - first;
  if (count <= 0) return {};
  const Value part = f_.shuffle(value, value.with("undef"), counting(first, count));
  return write(part, f_.advance(to, values_.print(first * element_bytes)));
}

void Accesses::store(const Store& store) {
  const Lanes active(store.mask, store.value->type.lanes);
  const Value value = values_.print(store.value);
  if (is_true(store.mask.predicate)) {
    store_lanes(store, value, active);
  } else {
    branch(
        values_.print(store.mask.predicate), [&] { return store_lanes(store, value, active); }, nullptr);
  }
}

}  // namespace convjit::cpu

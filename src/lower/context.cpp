#include "lower/context.h"

#include <algorithm>

namespace convjit {

void Context::bind(const Expr& variable, const Expr& value) {
  if (variable->op == Op::Variable) values_[variable] = value;
}

void Context::bind_digits(std::span<const Counter> counters, Expr number) {
  size_t outermost = 0;
  while (outermost < counters.size() && counters[outermost].end == 1) outermost++;
  for (size_t i = counters.size(); i-- > outermost;) {
    const Counter& counter = counters[i];
    if (counter.variable->op != Op::Variable) continue;
    // The variable carries the counter's range, which the quotient would not.
    bind(counter.variable, bounded(counter.variable->name, i == outermost ? number : number % counter.end,
                                   counter.variable->range));
    number = number / counter.end;
  }
}

void Context::enter_slot(size_t buffer, const Expr& slot) {
  bind(plan.buffers[buffer].slot,
       slot * plan.buffers[buffer].slot_bytes + plan.resources.buffers[buffer].offset);
}

Expr Context::bounded(std::string name, const Expr& value, Range range, Variability variability) {
  Expr variable = index_variable(std::move(name), range, 1, variability);
  b.add({Let{variable, value}});
  return variable;
}

int Context::pointer(const Storage& storage, Way way) {
  std::vector<Pointer>& pointers = kernel_.pointers;
  auto found = std::find_if(pointers.begin(), pointers.end(), [&](const Pointer& pointer) {
    return pointer.argument == storage.argument && pointer.offset == storage.start;
  });
  if (found == pointers.end())
    found = pointers.insert(found, {storage.name, storage.argument, storage.start, storage.span});
  found->written = found->written || way == Way::Store;
  return static_cast<int>(found - pointers.begin());
}

int Context::tensor_map(const TmaCopy& copy, Way way) {
  const auto number = std::find(copies_.begin(), copies_.end(), &copy) - copies_.begin();
  if (number == std::ssize(copies_)) {
    copies_.push_back(&copy);
    kernel_.tensor_maps.push_back(copy.map);
    kernel_.tensor_maps.back().pointer = pointer(copy.storage, way);
  }
  return static_cast<int>(number);
}

Address Context::address(const Storage& storage, const Expr& offset, Way way) {
  if (storage.argument == Storage::kShared)
    return {Address::kShared, (*this)(storage.start) + (*this)(offset)};
  return {pointer(storage, way), (*this)(offset)};
}

void Crew::synchronize(Context& context) const {
  if (threads > (context.plan.target.has_warps ? context.plan.target.lanes : 1)) {
    context.b.call(instruction::Barrier{threads}, {barrier});
  } else if (threads > 1) {
    context.b.call(instruction::WarpBarrier{});
  }
}

}  // namespace convjit

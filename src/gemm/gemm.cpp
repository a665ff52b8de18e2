#include "gemm/gemm.h"

#include <algorithm>
#include <utility>

#include "support/text.h"

namespace convjit {

Dim make_dim(std::string name, Role role, Kind kind, Expr extent) {
  // Tiles overhang the extent, so the variable has no upper bound.
  Expr index = index_variable(name, {.min = 0});
  return {std::move(name), role, kind, std::move(extent), std::move(index)};
}

Expr add_dim(std::vector<Dim>& dims, std::string name, Role role, Kind kind, Expr extent) {
  return dims.emplace_back(make_dim(std::move(name), role, kind, std::move(extent))).index;
}

Expr add_dim_unless_one(std::vector<Dim>& dims, std::string name, Role role, Kind kind, Expr extent) {
  return extent == 1 ? 0 : add_dim(dims, std::move(name), role, kind, std::move(extent));
}

void Axis::substitute(const ExprMap<Expr>& values) {
  index = convjit::substitute(index, values);
  if (position.defined()) position = convjit::substitute(position, values);
}

Expr View::offset() const {
  Expr total = 0;
  for (const Axis& axis : axes) total = total + axis.index * axis.stride;
  return total;
}

Expr View::in_bounds() const {
  Expr all = boolean(true);
  for (const Axis& axis : axes) {
    if (axis.is_checked()) all = all & within(axis.index, axis.extent);
  }
  return all;
}

bool View::uses(const Dim& dim) const {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return convjit::uses(axis.index, dim.index); });
}

bool View::is_ragged() const { return std::ranges::count(axes, Bound::Ragged, &Axis::bound) != 0; }

Scalar View::value_type() const { return is_computed() ? value->type.scalar : held_type(storage.type); }

const Axis* View::segment_axis(int number) const {
  const std::vector<Axis>& own = inputs[number].view.axes;
  const auto is_shifted = [&](const Axis& axis) {
    return std::ranges::count(axes, axis.index, &Axis::index) == 0;
  };
  return std::ranges::count_if(own, is_shifted) == 1 ? &*std::ranges::find_if(own, is_shifted) : nullptr;
}

View with_segments_summed(View view) {
  if (view.segments == 0) return view;
  Expr total;
  for (const Input& segment : std::span(view.inputs).first(std::exchange(view.segments, 0))) {
    const Expr part = cast(view.element->type.scalar, segment.variable);
    total = total.defined() ? total + part : part;
  }
  view.value = substitute(view.value, {{std::exchange(view.element, {}), total}});
  return view;
}

View with_segments_stored(View view) {
  if (view.segments == 0) return view;
  view.inputs.erase(view.inputs.begin(), view.inputs.begin() + std::exchange(view.segments, 0));
  const Expr sum = std::exchange(view.element, variable(view.storage.name, {view.storage.type}));
  view.value = substitute(view.value, {{sum, cast(sum->type.scalar, view.element)}});
  return view;
}

void View::for_each(const std::function<void(View&)>& change) {
  change(*this);
  for (Input& input : inputs) input.view.for_each(change);
}

Expr add_input(std::vector<Input>& inputs, View view) {
  Expr element = variable(view.storage.name, {view.value_type()});
  inputs.push_back({element, std::move(view)});
  return element;
}

View substitute(View view, const ExprMap<Expr>& values) {
  view.for_each([&](View& one) {
    for (std::vector<Axis>* axes : {&one.axes, &one.unfused}) {
      for (Axis& axis : *axes) axis.substitute(values);
    }
  });
  return view;
}

int ResultSums::planes() const {
  return static_cast<int>(std::ssize(entries) + std::ranges::count(entries, true, &Entry::moments));
}

bool ResultSums::keeps(const Dim& dim) const {
  return std::ranges::any_of(
      view.axes, [&](const Axis& axis) { return axis.stride != 0 && uses(axis.index, dim.index); });
}

ExactSum substitute(ExactSum sum, const ExprMap<Expr>& values) {
  sum.a = substitute(std::move(sum.a), values);
  sum.b = substitute(std::move(sum.b), values);
  return sum;
}

Epilogue plain_epilogue(Scalar accumulator, Scalar result) {
  const Expr sum = variable("sum", {held_type(accumulator)});
  // Rounding an F64 on its way to fp4 would round it twice.
  const bool stays = result == Scalar::E2M1 && accumulator == Scalar::F64;
  return {.sum = sum, .value = stays ? sum : cast(held_type(result), sum)};
}

const View& Gemm::view(Operand operand) const {
  return operand == Operand::A ? a.value() : operand == Operand::B ? b.value() : c;
}

std::optional<int> Gemm::find(std::string_view dim) const {
  for (size_t i = 0; i < dims.size(); i++) {
    if (dims[i].name == dim) return static_cast<int>(i);
  }
  return std::nullopt;
}

std::vector<Stored> Gemm::stores() const {
  std::vector<Stored> all = epilogue.others;
  if (epilogue.value.defined()) all.insert(all.begin(), {epilogue.value, c});
  return all;
}

void Gemm::for_each_view(const std::function<void(View&)>& change) {
  if (a) a->for_each(change);
  if (b) b->for_each(change);
  change(c);
  if (b_sums) change(*b_sums);
  for (Input& input : epilogue.inputs) input.view.for_each(change);
  for (Stored& other : epilogue.others) change(other.view);
  if (epilogue.sums) change(epilogue.sums->view);
}

void change_formulas(Gemm& gemm, const std::function<Expr(const Expr&)>& change) {
  const auto replace = [&](Expr& value) { value = value.defined() ? change(value) : value; };
  const auto replace_own = [&](View& view) { replace(view.value); };
  Epilogue& epilogue = gemm.epilogue;
  gemm.for_each_view(replace_own);
  replace(epilogue.value);
  for (Stored& other : epilogue.others) replace(other.value);
  for (size_t i = 0; epilogue.sums && i < epilogue.sums->entries.size(); i++)
    replace(epilogue.sums->entries[i].value);
  if (!epilogue.exact) return;
  epilogue.exact->a.for_each(replace_own);
  epilogue.exact->b.for_each(replace_own);
}

std::string to_string(const View& view) {
  const std::string axes = join(view.axes, ", ", [](const Axis& axis) {
    return to_string(axis.index) + (axis.is_checked() ? " in " + to_string(axis.extent) : "");
  });
  const std::string inputs =
      join(view.inputs, ", ", [](const Input& input) { return input.view.storage.name; });
  return format("{} {}[{}]{}{}", name(view.storage.type), view.storage.name, axes,
                !view.is_computed() ? ""
                : inputs.empty()    ? " through a formula"
                                    : " through a formula of ",
                inputs);
}

std::string to_string(const Gemm& gemm) {
  std::string text = gemm.name + ":";
  for (const Role role : {Role::Batch, Role::M, Role::N, Role::K}) {
    std::vector<std::string> dims;
    for (const Dim& dim : gemm.dims) {
      if (dim.role == role && dim.extent != 1)
        dims.push_back(format("{} {}", dim.name, evaluate(dim.extent)));
    }
    if (!dims.empty()) text += format(" {} = ({})", "bmnk"[static_cast<int>(role)], join(dims, ", "));
  }
  if (gemm.a) text += "\n  A = " + to_string(*gemm.a);
  if (gemm.b) text += "\n  B = " + to_string(*gemm.b);
  for (const Transform& transform : gemm.transforms)
    text += format("\n  a constant matrix turns {} into {}", transform.from, transform.to);
  for (const Stored& stored : gemm.stores()) text += "\n  C = " + to_string(stored.view);
  if (gemm.epilogue.sums)
    text += format("\n  {} sums into {}", gemm.epilogue.sums->planes(), to_string(gemm.epilogue.sums->view));
  return text + "\n";
}

}  // namespace convjit

#include "gemm/gemm.h"

#include <algorithm>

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

View zero_point_view(const View& view) {
  View result{.storage = view.zero_point.value()};
  for (const Axis& axis : view.axes) {
    if (axis.picks_zero_point || axis.is_checked())
      result.axes.push_back({axis.index, axis.extent, axis.picks_zero_point ? 1 : 0, axis.bound});
  }
  return result;
}

View substitute(View view, const ExprMap<Expr>& values) {
  for (Axis& axis : view.axes) axis.index = substitute(axis.index, values);
  for (Axis& axis : view.unfused) axis.index = substitute(axis.index, values);
  return view;
}

ExactSum substitute(ExactSum sum, const ExprMap<Expr>& values) {
  return {std::move(sum.dims), substitute(std::move(sum.a), values), substitute(std::move(sum.b), values)};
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

void Gemm::for_each_view(const std::function<void(View&)>& change) {
  if (a) change(*a);
  if (b) change(*b);
  change(c);
  if (b_sums) change(*b_sums);
  for (Epilogue::Input& input : epilogue.inputs) change(input.view);
}

std::string to_string(const View& view) {
  return format("{} {}[{}]{}", name(view.storage.type), view.storage.name,
                join(view.axes, ", ",
                     [](const Axis& axis) {
                       return to_string(axis.index) +
                              (axis.is_checked() ? " in " + to_string(axis.extent) : "");
                     }),
                view.zero_point ? " - " + view.zero_point->name : "");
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
  return text + "\n  C = " + to_string(gemm.c) + "\n";
}

}  // namespace convjit

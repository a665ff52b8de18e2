#include "gemm/bounds.h"

#include <algorithm>

namespace convjit {
namespace {

Bounds sum_bounds(const Expr& index, std::span<const Dim> dims) {
  std::vector<Expr> lows;
  std::vector<Expr> highs;
  for (size_t i = 0; i < index->operands.size(); i++) {
    Bounds term = bounds_over(index->operands[i], dims);
    if (index->integers[i] < 0) std::swap(term.min, term.max);
    lows.push_back(std::move(term.min));
    highs.push_back(std::move(term.max));
  }
  return {sum(index->integer, index->integers, lows), sum(index->integer, index->integers, highs)};
}

}  // namespace

Bounds bounds_over(const Expr& index, std::span<const Dim> dims) {
  if (index->variability == Variability::Size) return {index, index};
  if (index->op == Op::Sum) return sum_bounds(index, dims);
  if (const auto dim = std::ranges::find(dims, index, &Dim::index); dim != dims.end())
    return {0, dim->extent - 1};
  constexpr Op kMonotonic[] = {Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max};
  if (std::ranges::count(kMonotonic, index->op) == 0) return {index->range.min, index->range.max};
  const Bounds a = bounds_over(index->operands[0], dims);
  const Bounds b = bounds_over(index->operands[1], dims);
  switch (index->op) {
    case Op::Div: return {max(a.min, 0) / max(b.max, 1), max(a.max, 0) / max(b.min, 1)};
    case Op::Mod: return {0, min(max(a.max, 0), b.max - index->multiple)};
    case Op::Min: return {min(a.min, b.min), min(a.max, b.max)};
    case Op::Max: return {max(a.min, b.min), max(a.max, b.max)};
    default: break;
  }
  const Expr corners[] = {a.min * b.min, a.min * b.max, a.max * b.min, a.max * b.max};
  return {min(min(corners[0], corners[1]), min(corners[2], corners[3])),
          max(max(corners[0], corners[1]), max(corners[2], corners[3]))};
}

Range range_over(const Expr& index, std::span<const Dim> dims) {
  const Bounds bounds = bounds_over(index, dims);
  return {evaluate(bounds.min), evaluate(bounds.max)};
}

bool stays_inside(const Expr& index, const Expr& extent, std::span<const Dim> dims) {
  if (std::ranges::any_of(dims, [&](const Dim& dim) { return dim.index == index && dim.extent == extent; }))
    return true;
  const Bounds bounds = bounds_over(index, dims);
  return evaluate(0 <= bounds.min) != 0 && evaluate(bounds.max < extent) != 0;
}

}  // namespace convjit

// The maps that finish a result's formula after the epilogue.
#include <algorithm>

#include "expr/functions.h"
#include "gemm/maps.h"
#include "gemm/results.h"
#include "gemm/terms.h"

namespace convjit {
namespace {

using formula::Function;

bool is_empty(const formula::Sizes& sizes) { return std::ranges::count(sizes, 0) > 0; }

}  // namespace

// The host splits the count, which may not fit a kernel's indices.
Expr Results::count_of(int reduction, Scalar type) const {
  constexpr int64_t kSplit = int64_t{1} << 24;
  const formula::Term& own = term(reduction);
  const std::vector<Expr> sizes = extents_.of(sizes_[own.operands[0]]);
  Expr count = 1;
  for (int axis = 0; axis < std::ssize(sizes); axis++) {
    if (own.reduces(axis))
      count = count * (axis == 1 && own.groups != 0 ? sizes[axis] / own.groups : sizes[axis]);
  }
  const auto real = [&](const Expr& index) {
    return cast(type, as_constant(index) ? index : cast(Scalar::S32, index));
  };
  return fma(real(count / kSplit), constant({type}, kSplit), real(count % kSplit));
}

Expr Results::reduced(int number, Site& site) const {
  const Total& total = totals_.at(number);
  Expr sum = site.read(total.sum);
  if (term(number).function == Function::Sum) return sum;
  const Expr count = count_of(number, sum->type.scalar);
  Expr mean = sum / count;
  if (!total.squares) return mean;
  const Expr variance = site.read(*total.squares) / count - mean * mean;
  const Expr zero = functions::number(variance, 0);
  return select(variance < zero, zero, variance);
}

Expr Results::supply_later(int number, Site& site) const {
  if (known_.contains(number)) return site.read(known_.at(number));
  if (term(number).function == Function::Tensor) return site.read(tensors_[term(number).tensor]);
  return formula::is_reduction(term(number).function) ? reduced(number, site) : Expr();
}

// A is the reduction's operand or, if `centred`, the square of its distance from its mean.
void Results::add_reduction_map(int number, const ShapedSymbols& total, bool centred,
                                std::vector<Gemm>& maps) const {
  const formula::Term& own = term(number);
  const formula::Sizes& sizes = sizes_[own.operands[0]];
  if (is_empty(total.sizes)) return;
  if (is_empty(sizes)) return maps.push_back(zero_map(total.tensor));
  Gemm map{.name = "reduce_" + total.tensor.storage.name, .epilogue = plain_epilogue(real_, real_)};
  const std::vector<Expr> extents = extents_.of(sizes);
  std::vector<Expr> indices;
  std::vector<Expr> kept;
  for (int axis = 0; axis < std::ssize(sizes); axis++) {
    const int64_t groups = axis == 1 ? std::max<int64_t>(own.groups, 1) : 1;
    const Expr group = add_dim_unless_one(map.dims, "g", Role::M, Kind::Group, groups);
    const Expr index = add_dim(map.dims, {static_cast<char>('a' + axis)},
                               own.reduces(axis) ? Role::K : Role::M, Kind::Channel, extents[axis] / groups);
    indices.push_back(group * (extents[axis] / groups) + index);
    kept.push_back(own.reduces(axis) ? group : index);
  }
  if (std::ranges::count(map.dims, Role::M, &Dim::role) == 0)
    kept[0] = add_dim(map.dims, "g", Role::M, Kind::Group, 1);
  Site site{map.dims, indices, sizes};
  Expr value = TermValues(formula_, own_.storage.name, real_,
                          [&](int at) { return supply_later(at, site); })(own.operands[0]);
  if (centred) {
    const Expr sum = site.read(totals_.at(number).for_mean.value());
    const Expr distance = value - cast(real_, sum / count_of(number, sum->type.scalar));
    value = distance * distance;
  }
  // A loads nothing itself. It lies like the largest of its inputs, which the tiling should follow.
  View& a = map.a.emplace(View{.storage = {.name = "formula", .argument = argument::kSrc, .type = real_}});
  if (site.full) a = {site.full->storage, site.full->axes};
  for (Axis& axis : a.axes) axis.bound = axis.is_checked() ? Bound::Ignored : axis.bound;
  a.value = value;
  a.inputs = std::move(site.inputs);
  map.c = make_view(total.tensor, kept, map.dims);
  maps.push_back(std::move(map));
}

Gemm Results::output_map(std::span<const size_t> outputs) const {
  const ShapedSymbols& first = outputs_[outputs[0]];
  EmptyMap space = empty_map("finish_" + first.tensor.storage.name, first.tensor.sizes);
  Gemm& map = space.gemm;
  const std::vector<Expr>& indices = space.indices;
  map.epilogue = plain_epilogue(real_, real_);
  Site site{map.dims, indices, first.sizes};
  TermValues values(formula_, own_.storage.name, real_, [&](int at) { return supply_later(at, site); });
  std::vector<Stored> stores;
  for (const size_t i : outputs)
    store(i, cast(outputs_[i].tensor.storage.type, values(formula_.outputs[i].term)), site, own_, stores);
  set_stores(map, std::move(stores), make_view(first.tensor, indices, map.dims),
             outputs[0] > 0 || segments_.empty());
  map.epilogue.inputs = std::move(site.inputs);
  return std::move(map);
}

std::vector<Gemm> Results::later_maps() const {
  std::vector<Gemm> maps;
  const auto zero_padding = [&](const SymbolicTensor& tensor) {
    if (tensor.storage.span != 0) std::ranges::move(zero_padding_maps(tensor), std::back_inserter(maps));
  };
  for (const ShapedSymbols& output : outputs_) zero_padding(output.tensor);
  for (const Segment& segment : segments_) zero_padding(segment.tensor);
  for (const auto& [number, total] : totals_) {
    if (is_early_sum(number)) continue;
    if (total.for_mean && !total.shares_mean) add_reduction_map(number, *total.for_mean, false, maps);
    add_reduction_map(number, total.sum, total.for_mean.has_value(), maps);
  }
  std::map<formula::Sizes, std::vector<size_t>> by_shape;
  for (size_t i = 0; i < outputs_.size(); i++) {
    if (!is_early(i) && !is_empty(outputs_[i].sizes)) by_shape[outputs_[i].sizes].push_back(i);
  }
  for (const auto& [sizes, outputs] : by_shape) maps.push_back(output_map(outputs));
  return maps;
}

}  // namespace convjit

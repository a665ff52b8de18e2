#include "gemm/fuse.h"

namespace convjit {
namespace {

// Gives `dim` an axis of its own, if the axes that it shares need no checks. x[w*2 + kw] becomes
// x[w*2, kw], whose rows overlap.
void extract(View& view, const Dim& dim, const std::vector<Dim>& dims) {
  for (size_t i = 0; i < view.axes.size(); i++) {
    Axis& axis = view.axes[i];
    const std::optional<int64_t> factor = coefficient(axis.index, dim.index);
    if (axis.bound != Bound::Inside || !factor || *factor <= 0 || axis.stride == 0) continue;
    const Axis own{dim.index, dim.extent, axis.stride * *factor, Bound::Inside};
    axis.index = axis.index - dim.index * *factor;
    if (axis.index == 0) {
      axis = own;
      continue;
    }
    // Each is tested alone where tiles overhang, so together they must not reach past the tensor.
    axis.extent = axis.extent - (dim.extent - 1) * *factor;
    view.axes.insert(view.axes.begin() + static_cast<ptrdiff_t>(i), own);
    // What remains may be a single dimension too, which then takes its factor into the stride.
    const Expr rest = view.axes[++i].index;
    for (const Dim& other : dims) {
      if (rest->op == Op::Sum && rest->integer == 0 && rest->operands == std::vector{other.index})
        extract(view, other, dims);
    }
  }
}

Axis* sole_axis(View& view, const Dim& dim) {
  Axis* found = nullptr;
  for (Axis& axis : view.axes) {
    if (!uses(axis.index, dim.index)) continue;
    if (found != nullptr || axis.index != dim.index || axis.bound != Bound::Inside) return nullptr;
    found = &axis;
  }
  return found;
}

// Rewrites `view` over `fused` with a single axis, if it is dense across the pair.
bool merge(View& view, const Dim& outer, const Dim& inner, const Dim& fused, const std::vector<Dim>& dims) {
  View merged{.axes = view.axes};
  extract(merged, outer, dims);
  extract(merged, inner, dims);
  const Axis* high = sole_axis(merged, outer);
  Axis* low = sole_axis(merged, inner);
  if (high == nullptr || low == nullptr || high->stride != low->stride * inner.extent) return false;
  *low = {fused.index, fused.extent, low->stride, Bound::Inside};
  merged.axes.erase(merged.axes.begin() + (high - merged.axes.data()));
  view.axes = std::move(merged.axes);
  return true;
}

Dim fused_dim(const std::string& name, const Dim& outer, const Dim& inner) {
  Dim fused = make_dim(name, inner.role, inner.kind, outer.extent * inner.extent);
  for (const Dim* dim : {&outer, &inner}) {
    if (dim->parts.empty()) fused.parts.push_back(*dim);
    fused.parts.insert(fused.parts.end(), dim->parts.begin(), dim->parts.end());
  }
  return fused;
}

void fuse_pair(Gemm& gemm, int outer_at, int inner_at, const std::string& name) {
  const Dim outer = gemm.dims[outer_at];
  const Dim inner = gemm.dims[inner_at];
  const Dim fused = fused_dim(name, outer, inner);
  ExprMap<Expr> digits{{outer.index, fused.index / inner.extent}, {inner.index, fused.index % inner.extent}};
  if (outer.extent == 1) digits = {{outer.index, 0}, {inner.index, fused.index}};
  if (std::optional<ResultSums>& sums = gemm.epilogue.sums; sums && outer.extent != 1 && inner.extent != 1)
    sums->crosses = sums->crosses || sums->keeps(outer) != sums->keeps(inner);
  gemm.for_each_view([&](View& view) {
    if (merge(view, outer, inner, fused, gemm.dims)) return;
    for (Axis& axis : view.axes) axis.substitute(digits);
  });
  if (std::optional<ExactSum>& exact = gemm.epilogue.exact; exact && fused.role != Role::K)
    exact = substitute(std::move(*exact), digits);
  gemm.dims[inner_at] = fused;
  gemm.dims.erase(gemm.dims.begin() + outer_at);
}

}  // namespace

Result<Gemm> fuse(Gemm gemm, const Fusion& fusion) {
  if (fusion.parts.size() < 2 || gemm.find(fusion.name)) {
    return reject("fusion '{}' needs a new name and at least two dimensions", fusion.name);
  }
  std::string inner_name = fusion.parts.back();
  for (size_t i = fusion.parts.size() - 1; i-- > 0; inner_name = fusion.name) {
    const std::optional<int> outer = gemm.find(fusion.parts[i]);
    const std::optional<int> inner = gemm.find(inner_name);
    if (!outer || !inner)
      return reject("there is no dimension '{}' to fuse", outer ? inner_name : fusion.parts[i]);
    if (*outer == *inner || gemm.dims[*outer].role != gemm.dims[*inner].role) {
      return reject("'{}' and '{}' cannot be fused: they must be distinct and of one role", fusion.parts[i],
                    inner_name);
    }
    if (inner_name != fusion.name) {
      const bool pixels = gemm.dims[*inner].kind == Kind::Pixel;
      gemm.for_each_view([&](View& view) { view.unfused = pixels ? view.axes : std::vector<Axis>{}; });
    }
    fuse_pair(gemm, *outer, *inner, fusion.name);
  }
  return gemm;
}

Gemm fuse_dense(Gemm gemm) {
  if (!gemm.transforms.empty()) return gemm;
  const int count = static_cast<int>(gemm.dims.size());
  for (int inner = count - 1; inner >= 0; inner--) {
    for (int outer = 0; outer < count; outer++) {
      const Dim& high = gemm.dims[outer];
      const Dim& low = gemm.dims[inner];
      if (outer == inner || high.role != low.role || high.extent == 1 || low.extent == 1) continue;
      bool dense = true;
      gemm.for_each_view([&](View& view) {
        if (!dense || (!view.uses(high) && !view.uses(low))) return;
        const Axis* upper = sole_axis(view, high);
        const Axis* lower = sole_axis(view, low);
        dense = upper != nullptr && lower != nullptr && upper->stride == lower->stride * low.extent;
      });
      if (!dense) continue;
      fuse_pair(gemm, outer, inner, high.name + low.name);
      return fuse_dense(std::move(gemm));
    }
  }
  return gemm;
}

}  // namespace convjit

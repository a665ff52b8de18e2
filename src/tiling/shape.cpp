#include "tiling/shape.h"

#include <algorithm>

#include "expr/functions.h"

namespace convjit {
namespace {

template <class Value>
std::vector<int> dims_with(const Gemm& gemm, Value Dim::*field, Value value) {
  std::vector<int> found;
  found.reserve(gemm.dims.size());
  for (int d = 0; d < std::ssize(gemm.dims); d++) {
    if (gemm.dims[d].*field == value) found.push_back(d);
  }
  return found;
}

}  // namespace

std::vector<int> Shape::dims(Role role) const { return dims_with(gemm, &Dim::role, role); }
std::vector<int> Shape::dims(Kind kind) const { return dims_with(gemm, &Dim::kind, kind); }

std::optional<int> Shape::find(Role role, Kind kind) const {
  for (int d = static_cast<int>(gemm.dims.size()) - 1; d >= 0; d--) {
    if (gemm.dims[d].role == role && gemm.dims[d].kind == kind) return d;
  }
  return std::nullopt;
}

int Shape::channels(Role role) const {
  for (const int dim : dims(role)) {
    if (std::ranges::count(gemm.dims[dim].parts, Kind::Channel, &Dim::kind) != 0) return dim;
  }
  return find(role, Kind::Channel).value();
}

std::optional<int> Shape::tap_of(int pixel) const {
  for (const ViewTraits::Window& window : of(Operand::A).windows) {
    for (const int tap : dims(Kind::Tap)) {
      if (window.factors[pixel] != 0 && window.factors[tap] != 0) return tap;
    }
  }
  return std::nullopt;
}

Gemm with_functions_of(Gemm gemm, const Target& target) {
  if (!target.quick_functions) change_formulas(gemm, functions::without_quick_functions);
  return gemm;
}

Shape make_shape(Gemm gemm, const Target& target) {
  Shape shape{.gemm = with_functions_of(std::move(gemm), target)};
  for (const Dim& dim : shape.gemm.dims) shape.extents.push_back(typical(dim.extent));
  if (shape.gemm.a) shape.traits[0] = view_traits(*shape.gemm.a, shape.gemm.dims, target.vector_bytes);
  if (shape.gemm.b) shape.traits[1] = view_traits(*shape.gemm.b, shape.gemm.dims, target.vector_bytes);
  shape.traits[2] = view_traits(shape.gemm.c, shape.gemm.dims, target.vector_bytes);
  // A depthwise layer's dimensions of one channel would hide that its rows are aligned.
  ExprMap<Expr> single;
  for (const Dim& dim : shape.gemm.dims) {
    if (dim.extent == 1) single[dim.index] = 0;
  }
  const Epilogue& epilogue = shape.gemm.epilogue;
  for (const Input& input : epilogue.inputs) {
    if (is_residual(shape.gemm, input.view))
      shape.residuals.push_back(
          view_traits(substitute(input.view, single), shape.gemm.dims, target.vector_bytes));
  }
  std::vector<Expr> values;
  if (epilogue.value.defined()) values.push_back(epilogue.value);
  for (const Stored& other : epilogue.others) {
    shape.others.push_back(view_traits(other.view, shape.gemm.dims, target.vector_bytes));
    values.push_back(other.value);
  }
  for (size_t i = 0; epilogue.sums && i < epilogue.sums->entries.size(); i++)
    values.push_back(epilogue.sums->entries[i].value);
  shape.result_operations = count_operations(values);
  return shape;
}

std::shared_ptr<const Shape> make_shape(const Problem& problem, const Formulation& formulation,
                                        const Target& target, bool exact_sizes) {
  Result<Steps> steps = formulate(problem, formulation, size_rule(target, exact_sizes));
  if (!steps || !steps->main) return nullptr;
  auto shape = std::make_shared<Shape>(make_shape(std::move(*steps->main), target));
  shape->formulation = formulation;
  for (Gemm& map : concat(std::move(steps->before), steps->after))
    shape->maps.push_back(make_shape(fuse_dense(std::move(map)), target));
  shape->workspace_bytes = typical(steps->workspace.bytes());
  return shape;
}

}  // namespace convjit

#include "gemm/site.h"

#include <algorithm>

#include "support/text.h"

namespace convjit {

std::vector<Expr> Extents::of(const formula::Sizes& term) const {
  std::vector<Expr> sizes;
  for (size_t axis = 0; axis < term.size(); axis++)
    sizes.push_back(term[axis] == numbers[axis] ? variables[axis] : term[axis]);
  return sizes;
}

ShapedSymbols make_shaped(const FormulaTensor& tensor, const Extents& extents, int alignment) {
  return {make_tensor(tensor.name, tensor.argument, tensor.format, extents.of(tensor.sizes), alignment),
          tensor.sizes};
}

View Site::view(const ShapedSymbols& from) const {
  std::vector<Expr> own = indices;
  for (size_t axis = 0; axis < own.size(); axis++) {
    if (from.sizes[axis] == sizes[axis] && (sizes[axis] != 1 || from.tensor.read)) continue;
    own[axis] = from.sizes[axis] == 1 ? Expr() : indices[axis] / (sizes[axis] / from.sizes[axis]);
  }
  return make_view(from.tensor, own, dims);
}

Expr Site::read(const ShapedSymbols& from) {
  Expr element = add_input(inputs, view(from));
  if (!full && from.sizes == sizes) full = inputs.back().view;
  return element;
}

View Segment::view(std::vector<Expr> indices, std::span<const Dim> dims) const {
  indices[axis] = indices[axis] - start;
  return make_view(tensor, indices, dims);
}

std::vector<Segment> make_segments(const Problem& problem, Which which, const Extents& extents) {
  const Surroundings& around = problem.around[which];
  const auto length = [&](const ShapedTensor& segment) { return segment.sizes[around.axis]; };
  // The longest follows the whole's size. The others, such as a history, are compiled in.
  const auto longest = std::ranges::max_element(around.segments, {}, length);
  std::vector<Segment> segments;
  Expr start = 0;
  for (const ShapedTensor& segment : around.segments) {
    std::vector<Expr> sizes = extents.variables;
    const int64_t others = extents.numbers[around.axis] - length(segment);
    sizes[around.axis] =
        &segment == &*longest && length(segment) > 1 ? sizes[around.axis] - others : length(segment);
    const auto number = static_cast<int>(segments.size());
    segments.push_back({make_tensor(format("{}{}", name(which), number), argument::segment(which, number),
                                    segment.format, sizes, problem.alignment),
                        start, around.axis});
    start = start + sizes[around.axis];
  }
  return segments;
}

}  // namespace convjit

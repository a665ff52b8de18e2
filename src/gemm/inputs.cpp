#include "gemm/inputs.h"

#include <algorithm>
#include <memory>

#include "gemm/site.h"
#include "gemm/terms.h"

namespace convjit {
namespace {

class ComputedInput {
 public:
  ComputedInput(const Problem& problem, Which which, SymbolicTensor stored, std::span<const Remap> remaps)
      : stored_(std::move(stored)),
        extents_{sizes_of(problem, which), stored_.sizes},
        remaps_(remaps.begin(), remaps.end()),
        segments_(make_segments(problem, which, extents_)),
        formula_(complete_formula(problem, which)),
        real_(stored_.storage.type == Scalar::F64 ? Scalar::F64 : Scalar::F32) {
    for (const FormulaTensor& tensor : formula_.tensors)
      tensors_.push_back(make_shaped(tensor, extents_, problem.alignment));
  }

  View view(std::span<const Expr> seen, std::span<const Dim> dims) const {
    Site site{dims, {seen.begin(), seen.end()}, extents_.numbers};
    for (size_t i = 0; i < remaps_.size(); i++)
      site.indices[kFirstPixel + i] = remaps_[i].pixel_at(seen[kFirstPixel + i]);
    View view = make_view(stored_, site.indices, dims);
    for (size_t i = 0; i < remaps_.size(); i++) mark_remapped(view, site, i, seen[kFirstPixel + i]);
    if (!segments_.empty() || formula_.graph.terms.size() > 1) compute(view, std::move(site));
    return view;
  }

 private:
  void mark_remapped(View& view, const Site& site, size_t axis, const Expr& position) const {
    const Remap& remap = remaps_[axis];
    if (remap.is_identity()) return;
    for (Axis& own : view.axes) {
      if (own.index == site.indices[kFirstPixel + axis] && own.index->op != Op::Constant)
        own.position = position;
    }
    const bool has_margins = remap.margins.before + remap.margins.after > 0;
    if (has_margins && !stays_inside(position, remap.seen_size(), site.dims))
      view.axes.push_back({position, remap.seen_size(), 0});
  }

  Expr element(View& view, Site& site) const {
    std::vector<Input> parts;
    for (const Segment& segment : segments_) add_input(parts, segment.view(site.indices, site.dims));
    site.inputs.insert(site.inputs.begin(), parts.begin(), parts.end());
    view.segments = static_cast<int>(parts.size());
    return view.element = variable(view.storage.name, {parts.empty() ? view.storage.type : real_});
  }

  void compute(View& view, Site site) const {
    TermValues values(formula_, stored_.storage.name, real_, [&](int number) {
      const formula::Term& term = formula_.graph.terms[number];
      if (term.function == formula::Function::Tensor) return site.read(tensors_[term.tensor]);
      return term.function == formula::Function::Element ? element(view, site) : Expr();
    });
    view.value = cast(view.storage.type, values(formula_.outputs[0].term));
    view.inputs = std::move(site.inputs);
  }

  SymbolicTensor stored_;
  Extents extents_;
  std::vector<Remap> remaps_;
  std::vector<Segment> segments_;
  CompleteFormula formula_;
  Scalar real_;
  std::vector<ShapedSymbols> tensors_;
};

}  // namespace

SymbolicTensor input_tensor(const Problem& problem, Which which, const std::vector<Expr>& sizes,
                            std::span<const Remap> remaps) {
  SymbolicTensor tensor = problem_tensor(problem, which, sizes);
  const Surroundings& around = problem.around[which];
  if (which != kSrc) remaps = {};
  if (around.formula.empty() && around.segments.empty() && std::ranges::all_of(remaps, &Remap::is_identity))
    return tensor;
  tensor.read = std::bind_front(&ComputedInput::view,
                                std::make_shared<const ComputedInput>(problem, which, tensor, remaps));
  for (size_t i = 0; i < remaps.size(); i++) tensor.sizes[kFirstPixel + i] = remaps[i].seen_size();
  return tensor;
}

}  // namespace convjit

// Decides where each part of a result's formula is computed, and builds the epilogue.
#include "gemm/results.h"

#include <algorithm>

#include "expr/functions.h"
#include "gemm/terms.h"
#include "problem/arguments.h"
#include "problem/fusion.h"
#include "support/text.h"

namespace convjit {
namespace {

using formula::Function;

// An epilogue that only converts, for a result of this type.
Epilogue converting_epilogue(const Problem& problem, Scalar result) {
  Epilogue epilogue = plain_epilogue(accumulator_type(problem), result);
  if (!sums_outgrow_32_bits(problem)) return epilogue;
  const Expr upper = epilogue.upper = variable("upper", {Scalar::F32});
  const Expr limit = functions::number(upper, 0x1p31);
  // The cast saturates by itself. The low bits are never negative, so they must not be added after it has.
  const Expr fits = (upper < limit) & (functions::number(upper, -0x1p31) <= upper);
  const Expr saturated = cast(Scalar::S32, upper) + select(fits, epilogue.sum, constant({Scalar::S32}, 0));
  epilogue.value = cast(result, is_float(result) ? upper + cast(Scalar::F32, epilogue.sum) : saturated);
  return epilogue;
}

}  // namespace

Results::Results(const Problem& problem, SymbolicTensor own, Reductions reductions,
                 WorkspaceSlices& workspace, std::optional<SymbolicTensor> source)
    : problem_(problem),
      own_(std::move(own)),
      extents_{sizes_of(problem, result_of(problem)), own_.sizes},
      formula_(complete_formula(problem, result_of(problem))),
      made_of_(formula::dependences(formula_.graph)),
      sizes_(formula_.term_sizes(extents_.numbers)),
      real_(accumulator_type(problem) == Scalar::F64 ? Scalar::F64 : Scalar::F32),
      stores_own_(stores_result(problem)),
      segments_(make_segments(problem, result_of(problem), extents_)) {
  for (const FormulaTensor& tensor : formula_.tensors)
    tensors_.push_back(make_shaped(tensor, extents_, problem.alignment));
  for (size_t i = 0; i < formula_.outputs.size(); i++) {
    const CompleteFormula::Output& output = formula_.outputs[i];
    const bool is_own = i == 0 && stores_own_;
    outputs_.push_back(is_own ? ShapedSymbols{own_, extents_.numbers}
                              : make_shaped(output.tensor, extents_, problem.alignment));
    if (is_early(i) && output.stored >= 0 && (!is_own || segments_.empty()))
      known_.emplace(output.stored, outputs_[i]);
  }
  if (reductions == Reductions::InEpilogue) place_early_sums(workspace);
  for (int number = 0; number < std::ssize(formula_.graph.terms); number++) {
    if (formula::is_reduction(term(number).function) && !is_early_sum(number))
      place_totals(number, workspace);
  }
  copies_element_ = !source && needs_element();
  if (source) known_.emplace(formula_.element, ShapedSymbols{std::move(*source), extents_.numbers});
  if (copies_element_) known_.emplace(formula_.element, allocate("sums", real_, extents_.numbers, workspace));
}

// It has the result's order of dimensions, so that a map reads and writes along the same one.
ShapedSymbols Results::allocate(std::string name, Scalar type, const formula::Sizes& sizes,
                                WorkspaceSlices& workspace) const {
  std::vector<int> order;
  for (const SymbolicTensor::Digit& digit : own_.digits) {
    if (std::ranges::count(order, digit.dim) == 0) order.push_back(digit.dim);
  }
  return {workspace.allocate(std::move(name), type, extents_.of(sizes), order), sizes};
}

void Results::place_early_sums(WorkspaceSlices& workspace) {
  EarlySums sums;
  for (int number = 0; number < std::ssize(formula_.graph.terms); number++) {
    const formula::Term& one = term(number);
    if (!formula::is_reduction(one.function) || !made_of_[one.operands[0]].is_pointwise()) continue;
    // A variance from raw moments needs a type that is wider than its values.
    if (one.function == Function::Var && real_ == Scalar::F64) continue;
    if (!sums.terms.empty() &&
        (one.axes != term(sums.terms[0]).axes || one.groups != term(sums.terms[0]).groups))
      continue;
    sums.terms.push_back(number);
  }
  if (sums.terms.empty()) return;
  // A sum, a mean and a variance of one value share its plane.
  for (const int number : sums.terms)
    sums.operands[term(number).operands[0]] |= term(number).function == Function::Var;
  int planes = 0;
  for (const auto& [operand, moments] : sums.operands) planes += moments ? 2 : 1;
  const formula::Sizes& sizes = sizes_[sums.terms[0]];
  const Scalar type = planes > std::ssize(sums.operands) ? Scalar::F64 : real_;
  const auto dense = [&](const formula::Sizes& of) {
    return ShapedSymbols{
        WorkspaceSlices().allocate("", type, extents_.of(of), channels_last_order(std::ssize(of))), of};
  };
  ShapedSymbols plane = dense(sizes);
  const Expr plane_bytes = plane.tensor.storage.span;
  const Storage all = workspace.allocate("totals", type, plane_bytes / bytes(type) * planes);
  plane.tensor.storage = {.name = all.name,
                          .argument = all.argument,
                          .type = type,
                          .start = all.start,
                          .span = plane_bytes,
                          .alignment = bytes(type)};
  const auto next_plane = [&] {
    ShapedSymbols taken = plane;
    plane.tensor.storage.start = plane.tensor.storage.start + plane_bytes;
    return taken;
  };
  for (const auto& [operand, moments] : sums.operands) {
    Total total{next_plane()};
    if (moments) total.squares = next_plane();
    for (const int number : sums.terms) {
      if (term(number).operands[0] == operand)
        totals_.emplace(number, term(number).function == Function::Var ? total : Total{total.sum});
    }
  }
  formula::Sizes kept = sizes;
  if (term(sums.terms[0]).groups > 1) kept[1] = extents_.numbers[1];
  sums.run = kept[1] / sizes[1];
  sums.kept = dense(kept);
  sums.kept.tensor.storage = all;
  sums_ = std::move(sums);
}

void Results::place_totals(int number, WorkspaceSlices& workspace) {
  const formula::Term& own = term(number);
  Total total{allocate(format("total{}", number), real_, sizes_[number], workspace)};
  for (const auto& [earlier, other] : totals_) {
    const formula::Term& one = term(earlier);
    if (own.function != Function::Var || one.function == Function::Var || one.operands != own.operands ||
        one.axes != own.axes || one.groups != own.groups)
      continue;
    total.for_mean = other.sum;
    total.shares_mean = true;
  }
  if (own.function == Function::Var && !total.for_mean)
    total.for_mean = allocate(format("mean{}", number), real_, sizes_[number], workspace);
  totals_.emplace(number, std::move(total));
}

bool Results::needs_element() const {
  std::vector<bool> needed(formula_.graph.terms.size());
  for (size_t i = 0; i < outputs_.size(); i++) {
    if (!is_early(i)) needed[formula_.outputs[i].term] = true;
  }
  for (const auto& [number, total] : totals_) needed[number] = true;
  for (int number = static_cast<int>(needed.size()) - 1; number > formula_.element; number--) {
    if (!needed[number] || known_.contains(number) || is_early_sum(number)) continue;
    for (const int operand : term(number).inputs()) needed[operand] = true;
  }
  return needed[formula_.element];
}

bool Results::has_epilogue() const {
  for (size_t i = 0; i < outputs_.size(); i++) {
    if (is_early(i)) return true;
  }
  return copies_element_ || sums_;
}

void Results::store(size_t output, const Expr& value, const Site& site, const SymbolicTensor& own,
                    std::vector<Stored>& stores) const {
  if (output > 0 || !stores_own_) {
    stores.push_back({value, make_view(outputs_[output].tensor, site.indices, site.dims)});
    return;
  }
  if (segments_.empty()) stores.push_back({value, make_view(own, site.indices, site.dims)});
  for (const Segment& segment : segments_) stores.push_back({value, segment.view(site.indices, site.dims)});
}

void Results::set_stores(Gemm& gemm, std::vector<Stored> stores, View domain, bool first_is_whole) const {
  gemm.c = first_is_whole ? stores[0].view : std::move(domain);
  gemm.epilogue.value = first_is_whole ? stores[0].value : Expr();
  gemm.epilogue.others.assign(stores.begin() + (first_is_whole ? 1 : 0), stores.end());
}

void Results::attach(Gemm& gemm, std::span<const Expr> indices, const SymbolicTensor& own) const {
  Epilogue& epilogue = gemm.epilogue = converting_epilogue(problem_, own_.storage.type);
  Site site{gemm.dims, {indices.begin(), indices.end()}, extents_.numbers};
  TermValues values(formula_, own_.storage.name, real_, [&](int number) {
    if (term(number).function == Function::Tensor) return site.read(tensors_[term(number).tensor]);
    if (number != 0) return Expr();
    return epilogue.upper.defined() ? epilogue.upper + cast(real_, epilogue.sum) : epilogue.sum;
  });
  std::vector<Stored> stores;
  if (copies_element_)
    stores.push_back(
        {values(formula_.element), make_view(known_.at(formula_.element).tensor, indices, gemm.dims)});
  const size_t copies = stores.size();
  for (size_t i = 0; i < outputs_.size(); i++) {
    if (!is_early(i)) continue;
    const Scalar type = outputs_[i].tensor.storage.type;
    // A sum that nothing changes keeps all its bits.
    const bool converts = formula_.outputs[i].term == 0 && type == own_.storage.type;
    store(i, converts ? epilogue.value : cast(held_type(type), values(formula_.outputs[i].term)), site, own,
          stores);
  }
  // The tiling follows C, so the result's own tensor goes first if it can.
  if (writes_own()) std::swap(stores[0], stores[copies]);
  const bool starts_with_segment = copies == 0 && !segments_.empty() && is_early(0);
  const bool first_is_whole = !stores.empty() && !starts_with_segment;
  set_stores(gemm, std::move(stores), first_is_whole ? View() : make_view(own_, indices, gemm.dims),
             first_is_whole);
  if (sums_) {
    ResultSums& sums =
        epilogue.sums.emplace(ResultSums{.view = site.view(sums_->kept), .elements = 1, .run = sums_->run});
    for (const auto& [operand, moments] : sums_->operands) sums.entries.push_back({values(operand), moments});
    // The packed groups of a weight gradient share an element among several values of a dimension.
    for (const Axis& axis : sums.view.axes) {
      for (const Dim& dim : gemm.dims) sums.crosses = sums.crosses || !coefficient(axis.index, dim.index);
    }
    for (size_t axis = 0; axis < indices.size(); axis++) {
      sums.elements = sums.elements * sums_->kept.tensor.sizes[axis];
      if (sums_->kept.sizes[axis] == 1 && !stays_inside(indices[axis], own_.sizes[axis], gemm.dims))
        sums.view.axes.push_back({indices[axis], own_.sizes[axis], 0});
    }
  }
  epilogue.inputs = std::move(site.inputs);
}

}  // namespace convjit

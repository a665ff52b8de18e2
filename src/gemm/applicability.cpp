#include "gemm/applicability.h"

#include "gemm/directions.h"
#include "gemm/subsample.h"
#include "gemm/upsampling.h"
#include "problem/fusion.h"

namespace convjit {
namespace {

std::optional<Rejection> check_bias(const Problem& problem, const Formulation& formulation) {
  if (!has_bias_gradient(problem)) return reject("there is no bias gradient");
  if (problem.transposed || formulation.places.fold)
    return reject("taps slide over a transposed dst, so its bias gradient is a map");
  if (formulation.band != 0 || formulation.cross || formulation.decoding.splits())
    return reject("dst is read more than once or out of order, so its bias gradient is a map");
  if (problem.bias->type == Scalar::E2M1) return reject("an fp4 bias gradient is a map");
  if (problem.dst.type == Scalar::F32 && formulation.decoding.convert.value_or(Scalar::F32) != Scalar::F32)
    return reject("the bias gradient is summed from dst before it is rounded");
  return std::nullopt;
}

// These change the dimensions or the order of the copies, and so go with little else.
std::optional<Rejection> check_rearrangements(const Problem& problem, const Formulation& formulation) {
  const bool splits = formulation.decoding.splits();
  if (formulation.band == 0 && !formulation.cross && !splits) return std::nullopt;
  if ((formulation.band != 0) + formulation.cross + splits > 1 || formulation.pack != 1 ||
      formulation.windows || formulation.expand || !is_float(problem.src.type))
    return reject(
        "band, cross and split need floats, and go neither together nor with pack, windows or expand");
  const Places& places = formulation.places;
  if (formulation.band != 0 &&
      (bits(problem.src.type) < 16 || formulation.decoding.convert ||
       formulation.repack != Formulation().repack || places.fold || places.inlined != Places().inlined))
    return reject("a band makes its own copies, of 16 bits or more");
  return std::nullopt;
}

}  // namespace

bool has_bias_gradient(const Problem& problem) {
  return problem.bias && problem.direction == Direction::BackwardWeights;
}

bool can_inline(const Problem& problem, Which which, bool fold) {
  const Surroundings& around = problem.around[which];
  if (fold && which == kWeights) return false;
  if (which == kSrc && remaps_src(problem) && !fold) return true;
  return which != result_of(problem) && (!around.formula.empty() || !around.segments.empty());
}

std::optional<Rejection> check_applies(const Problem& problem, const Formulation& formulation) {
  if (formulation.places.fold && !can_fold_upsampling(problem))
    return reject("only upsampling before a dense filter at stride 1, with zeros for padding, can be folded");
  if (formulation.places.partials && problem.batch == 0) return reject("there is nothing to sum");
  for (const Which which : {kSrc, kWeights, kDst}) {
    if (formulation.places.inlined[which] && !can_inline(problem, which, formulation.places.fold))
      return reject("{} has nothing to inline", name(which));
  }
  if (formulation.pack < 1 || formulation.pack > problem.groups) {
    return reject("pack={} is not between 1 and the {} groups", formulation.pack, problem.groups);
  }
  if (formulation.windows && !formulation.repack[0]) return reject("windows need repack=a");
  if (formulation.subsample) {
    if (!can_subsample(problem))
      return reject(
          "subsample needs floats, an unpadded axis of one tap with a stride, and zeros for the results that "
          "it skips");
    if (!formulation.repack[static_cast<int>(subsampled_operand(problem))] || formulation.windows ||
        formulation.cross || formulation.decoding.splits())
      return reject("subsample needs {} repacked, and goes with neither windows, cross nor split",
                    name(wide_of(problem)));
  }
  if (formulation.band != 0 && formulation.places.partials) return reject("a band leaves no partial sums");
  if (std::optional<Rejection> rejection = check_rearrangements(problem, formulation)) return rejection;
  return formulation.bias ? check_bias(problem, formulation) : std::nullopt;
}

}  // namespace convjit

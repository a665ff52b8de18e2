#include "search/ranking.h"

#include <algorithm>
#include <tuple>

#include "search/model.h"
#include "search/model_systolic.h"
#include "target/matrix.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

// Tilings that share a formulation and a way of working. The model errs alike on all of a family, so each
// keeps its own best, and a tuner or a failed plan finds something different to try.
using Kin = std::tuple<size_t, bool, Reduction>;

bool faster(const Ranked& a, const Ranked& b) { return a.us < b.us; }

struct Shortlist {
  std::vector<Ranked> best;

  void offer(Ranked ranked, size_t keep) {
    const auto [first, last] = std::equal_range(best.begin(), best.end(), ranked, faster);
    if (last - best.begin() >= static_cast<ptrdiff_t>(keep) ||
        std::any_of(first, last, [&](const Ranked& r) { return r.tiling == ranked.tiling; }))
      return;
    best.insert(last, std::move(ranked));
    best.resize(std::min(keep, best.size()));
  }
};

Result<Estimate> estimate(const Shape& shape, const Tiling& tiling, const Target& target) {
  const Result<Nest> nest = resolve(shape.gemm, tiling);
  if (!nest) return nest.rejection();
  if (target.systolic_multiply && nest->count(Binding::Rows) == kSystolicRows)
    return estimate_systolic(shape, tiling, *nest, target);
  return target.lanes == 1 ? estimate_for_cores(shape, tiling, *nest, target)
                           : estimate_for_gpu(shape, tiling, *nest, target);
}

Result<Estimate> check(const Shape& shape, const Tiling& tiling, const Target& target,
                       const SearchOptions& options) {
  if (shape.gemm.structural_zeros && !options.structural_zeros)
    return Rejection{"structural zeros: the options exclude them"};
  Result<Estimate> result = estimate(shape, tiling, target);
  if (result && shape.workspace_bytes + result->workspace_bytes > options.workspace_limit)
    return Rejection{"workspace: it needs more than the limit"};
  return result;
}

}  // namespace

double tensor_bytes(const Gemm& gemm) {
  int64_t total = evaluate(gemm.c.storage.span);
  if (gemm.a) total += evaluate(gemm.a->storage.span);
  if (gemm.b) total += evaluate(gemm.b->storage.span);
  return static_cast<double>(total);
}

Ranking rank(const Problem& problem, const Target& target, const SearchOptions& options, size_t keep) {
  Ranking ranking;
  const std::shared_ptr<const Shape> plain = make_shape(problem, {}, target, options.exact_sizes);
  if (!plain) return {.best = {{}}};
  std::map<Kin, Shortlist> families;
  std::vector<std::shared_ptr<const Shape>> shapes;
  const auto consider = [&](const std::shared_ptr<const Shape>& shape, Tiling tiling) {
    ranking.proposed++;
    const Result<Estimate> result = check(*shape, tiling, target, options);
    if (!result) {
      ranking.rejections[result.rejection().reason]++;
      return;
    }
    if (shapes.empty() || shapes.back() != shape) shapes.push_back(shape);
    const Kin family{shapes.size(), tiling.stage[0].has_value(), tiling.reduction};
    families[family].offer({std::move(tiling), result->us}, keep);
  };
  for (const Decoding& decoding : zero_point_decodings(problem)) {
    if (!families.empty()) break;
    const auto shape = decoding == Decoding{}
                           ? plain
                           : make_shape(problem, {.decoding = decoding}, target, options.exact_sizes);
    propose({problem, target, options.exact_sizes, shape, consider});
  }
  for (auto& [family, shortlist] : families)
    std::move(shortlist.best.begin(), shortlist.best.end(), std::back_inserter(ranking.best));
  std::stable_sort(ranking.best.begin(), ranking.best.end(), faster);
  for (Tiling& tiling : direct_tilings(*plain, target)) {
    const Result<Estimate> result = estimate(*plain, tiling, target);
    ranking.best.push_back({std::move(tiling), result ? result->us : 0});
  }
  return ranking;
}

double predict_us(const Problem& problem, const Target& target, const SearchOptions& options,
                  const Tiling& tiling) {
  const std::shared_ptr<const Shape> shape =
      make_shape(problem, tiling.formulation, target, options.exact_sizes);
  const Result<Estimate> result = shape ? estimate(*shape, tiling, target) : Estimate{};
  return result ? result->us : 0;
}

}  // namespace convjit

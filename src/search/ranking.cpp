#include "search/ranking.h"

#include <algorithm>

#include "search/model.h"

namespace convjit {
namespace {

Result<Estimate> estimate(const Shape& shape, const Tiling& tiling, const Target& target) {
  const Result<Nest> nest = resolve(shape.gemm, tiling);
  if (!nest) return nest.rejection();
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
  const auto trim = [&] {
    std::stable_sort(ranking.best.begin(), ranking.best.end(),
                     [](const Ranked& a, const Ranked& b) { return a.us < b.us; });
    const auto same = [](const Ranked& a, const Ranked& b) { return a.us == b.us && a.tiling == b.tiling; };
    ranking.best.erase(std::unique(ranking.best.begin(), ranking.best.end(), same), ranking.best.end());
    ranking.best.resize(std::min(keep, ranking.best.size()));
  };
  double threshold = 1e300;
  propose({problem, target, options.exact_sizes, plain,
           [&](const std::shared_ptr<const Shape>& shape, Tiling tiling) {
             ranking.proposed++;
             const Result<Estimate> result = check(*shape, tiling, target, options);
             if (!result) ranking.rejections[result.rejection().reason]++;
             if (!result || result->us >= threshold) return;
             ranking.best.push_back({std::move(tiling), result->us});
             if (ranking.best.size() < 2 * keep) return;
             trim();
             if (ranking.best.size() == keep) threshold = ranking.best.back().us;
           }});
  trim();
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

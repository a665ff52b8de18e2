#include "search/ranking.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "model/model.h"
#include "outline/copies.h"
#include "search/explore.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

// Tilings that share a formulation and a way of working. The model errs alike on all of a family, so each
// keeps its own best, and a tuner or a failed plan finds something different to try.
using Kin = std::tuple<size_t, bool, Reduction, int, bool>;

// So many tilings are kept of each family.
constexpr size_t kKeptToChoose = 3;
constexpr size_t kKeptToTune = 48;

struct Shortlist {
  std::vector<Candidate> best;

  void offer(const Tiling& tiling, double us, size_t keep) {
    const auto [first, last] = std::ranges::equal_range(best, us, {}, &Candidate::predicted_us);
    if (last - best.begin() >= static_cast<ptrdiff_t>(keep) ||
        std::any_of(first, last, [&](const Candidate& r) { return r.tiling == tiling; }))
      return;
    // Assigning over the slowest reuses its memory.
    const ptrdiff_t place = last - best.begin();
    if (best.size() < keep) best.emplace_back();
    best.back().tiling = tiling;
    best.back().predicted_us = us;
    std::rotate(best.begin() + place, best.end() - 1, best.end());
  }
};

double predict_us(const Shape& shape, const Tiling& tiling, const Target& target) {
  const Result<Nest> nest = resolve(shape.gemm, tiling);
  if (!nest) return 0;
  const Result<Estimate> result = estimate(shape, tiling, *nest, target);
  return result ? result->us : 0;
}

bool has_planar_halo(const Shape& shape, const Tiling& tiling) {
  const ViewTraits& a = shape.of(Operand::A);
  return a.unit && shape.gemm.dims[*a.unit].kind == Kind::Pixel && !a.windows.empty() &&
         std::ranges::count(tiling.loops, Binding::Rows, &Split::binding) > 0;
}

class Ranker {
 public:
  Ranker(const Target& target, const SearchOptions& options, Effort effort)
      : target_(target), options_(options), effort_(effort) {}

  bool empty() const { return families_.empty(); }

  void consider(const std::shared_ptr<const Shape>& shape, const Tiling& tiling) {
    ranking_.proposed++;
    // Neighbouring proposals often differ in their schedule alone.
    if (shape != resolved_shape_ || tiling.loops != resolved_loops_) {
      nest_ = resolve(shape->gemm, tiling);
      resolved_shape_ = shape;
      resolved_loops_ = tiling.loops;
    }
    const Result<Estimate> result = check(*shape, tiling);
    if (!result) {
      ranking_.rejections[result.rejection().topic]++;
      return;
    }
    best_us_ = std::min(best_us_, result->us);
    point_us_ = std::min(point_us_, result->us);
    const size_t number = std::ranges::find(shapes_, shape) - shapes_.begin();
    if (number == shapes_.size()) shapes_.push_back(shape);
    families_[{number, tiling.stage[0].has_value(), tiling.reduction, tiling.cluster, tiling.gathers}].offer(
        tiling, result->us, effort_ == Effort::Quick ? kKeptToChoose : kKeptToTune);
  }

  // Copies that must transpose, or that TMA cannot align, might have warps of their own. Wherever TMA could
  // copy an operand that has a formula, warps might apply that afterwards.
  void consider_with_helpers(const std::shared_ptr<const Shape>& shape, const Tiling& tiling) {
    consider(shape, tiling);
    const Gemm& gemm = shape->gemm;
    if (target_.tma && (tiling.gathers || has_planar_halo(*shape, tiling))) {
      Tiling copied = tiling;
      for (const int warps : kCopierWarps) {
        copied.copiers = warps;
        consider(shape, copied);
      }
    }
    if (!target_.tma || (!gemm.a->is_computed() && !gemm.b->is_computed())) return;
    Tiling transformed = tiling;
    for (const int warps : kTransformerWarps) {
      transformed.transformers = warps;
      transformed.stage = tiling.stage;
      consider(shape, transformed);
      // A third slot lets a halo's copy go on while the one before it is transformed.
      if (std::optional<Stage>& halo = transformed.stage[0]; halo && halo->depth++ == 2)
        consider(shape, transformed);
    }
  }

  void explore(std::span<const Grid> grids) {
    const Probe probe = [&](const Grid& grid, std::span<const int> point) {
      point_us_ = kNever;
      grid.propose(point);
      return point_us_;
    };
    effort_ == Effort::Quick ? visit_promising(grids, probe, best_us_) : visit_all(grids, probe);
  }

  // Any tiling of a weight gradient may also sum the bias gradient, so schemes need not know of it.
  void fuse_bias(const Problem& problem) {
    std::shared_ptr<const Shape> shape;
    for (const auto& [family, shortlist] : std::map(families_)) {
      Formulation fused = shapes_[std::get<0>(family)]->formulation;
      fused.bias = true;
      if (!shape || shape->formulation != fused)
        shape = make_shape(problem, fused, target_, options_.exact_sizes);
      for (Candidate candidate : shortlist.best) {
        candidate.tiling.formulation = fused;
        if (shape) consider(shape, candidate.tiling);
      }
    }
  }

  // They gain a few percent on some layers and lose as much on others, which only a tuner can tell apart.
  void form_clusters() {
    constexpr double kBehind = 1.2;  // Clusters seldom gain more.
    for (const auto& [family, shortlist] : std::map(families_)) {
      const std::shared_ptr<const Shape> shape = shapes_[std::get<0>(family)];
      for (const Candidate& candidate : shortlist.best) {
        if (candidate.predicted_us > kBehind * best_us_) break;
        for (const Tiling& tiling : clustered_tilings(*shape, candidate.tiling, target_))
          consider(shape, tiling);
      }
    }
  }

  Ranking finish() && {
    for (auto& [family, shortlist] : families_)
      std::ranges::move(shortlist.best, std::back_inserter(ranking_.best));
    std::ranges::stable_sort(ranking_.best, {}, &Candidate::predicted_us);
    return std::move(ranking_);
  }

 private:
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  Result<Estimate> check(const Shape& shape, const Tiling& tiling) const {
    if (shape.gemm.structural_zeros && !options_.structural_zeros)
      return Rejection{"the options exclude them", "structural zeros"};
    if (!nest_) return nest_.rejection();
    Result<Estimate> result = estimate(shape, tiling, *nest_, target_);
    if (result && shape.workspace_bytes + result->workspace_bytes > options_.workspace_limit)
      return Rejection{"it needs more than the limit", "workspace"};
    return result;
  }

  const Target& target_;
  const SearchOptions& options_;
  Effort effort_;
  Ranking ranking_;
  std::map<Kin, Shortlist> families_;
  std::vector<std::shared_ptr<const Shape>> shapes_;
  double best_us_ = kNever;
  double point_us_ = kNever;  // of the grid's point at hand
  std::shared_ptr<const Shape> resolved_shape_;
  std::vector<Split> resolved_loops_;
  Result<Nest> nest_ = Rejection{};
};

}  // namespace

Ranking rank(const Problem& problem, const Target& target, const SearchOptions& options, Effort effort,
             std::string_view packed_as) {
  const std::shared_ptr<const Shape> plain =
      make_shape(problem, {.winograd = problem.weights.winograd}, target, options.exact_sizes);
  if (!plain) return {.best = {{}}};
  Ranker ranker(target, options, effort);
  for (const Decoding& decoding : zero_point_decodings(problem)) {
    if (!ranker.empty()) break;
    for (const Places& places : possible_places(problem)) {
      const Formulation formulation{.decoding = decoding, .places = places};
      const auto shape = formulation == Formulation{}
                             ? plain
                             : make_shape(problem, formulation, target, options.exact_sizes);
      if (!shape) continue;
      propose({problem, target, options.exact_sizes, shape,
               std::bind_front(&Ranker::consider_with_helpers, &ranker),
               std::bind_front(&Ranker::explore, &ranker), packed_as, effort == Effort::Thorough});
    }
  }
  if (problem.bias && problem.direction == Direction::BackwardWeights) ranker.fuse_bias(problem);
  if (effort == Effort::Thorough) ranker.form_clusters();
  Ranking ranking = std::move(ranker).finish();
  if (problem.attributes.algorithm == Algorithm::Winograd) {
    std::ranges::stable_partition(
        ranking.best, [](const Candidate& candidate) { return candidate.tiling.formulation.winograd != 0; });
  }
  const auto add_direct = [&](const Shape& shape) {
    for (const Tiling& tiling : direct_tilings(shape, target))
      ranking.best.push_back({tiling, predict_us(shape, tiling, target)});
  };
  add_direct(*plain);
  if (const Places places = places_without_copies(problem); places != Places{})
    add_direct(*make_shape(problem, {.places = places}, target, options.exact_sizes));
  return ranking;
}

double predict_us(const Problem& problem, const Target& target, const SearchOptions& options,
                  const Tiling& tiling) {
  const std::shared_ptr<const Shape> shape =
      make_shape(problem, tiling.formulation, target, options.exact_sizes);
  return shape ? predict_us(*shape, tiling, target) : 0;
}

}  // namespace convjit

#include "outline/legality.h"

#include <algorithm>

#include "outline/copies.h"

namespace convjit {
namespace {

constexpr int64_t kMaxUnrolled = 4096;
constexpr int64_t kMaxLanes = 256;
constexpr int64_t kMaxUnrolledLanes = int64_t{1} << 18;
constexpr int kMaxTeams = 4;
constexpr int kMaxDepth = 32;
constexpr int kMaxInputSlots = 8;
constexpr int kMaxBarrierGroups = 8;

// Each method returns the first rule of its kind that the tiling breaks.
struct Rules {
  const Gemm& gemm;
  const Tiling& tiling;
  const Nest& nest;
  const Multiplier& multiplier;
  const Target& target;

  bool slices_k() const {
    return std::ranges::any_of(nest.loops, [](const NestLoop& loop) {
      return loop.binding == Binding::Threads && loop.role == Role::K && loop.count > 1;
    });
  }

  std::optional<Rejection> threads() const {
    if (tiling.teams > kMaxTeams ||
        nest.count(Binding::Threads) * multiplier.threads * tiling.teams > target.max_threads)
      return reject("a block has at most {} threads, in at most {} teams", target.max_threads, kMaxTeams);
    if (tiling.teams > 1 && (!target.signals || nest.sum_level != nest.walk_level))
      return reject("teams take turns at the tiles of a walk, with no loop between it and the sum");
    if (tiling.teams > 1 && gemm.b_sums) return reject("teams cannot sum the bias gradient");
    return std::nullopt;
  }

  // Whether the operand may be read at `level`, with all that the loops inside it will need.
  std::optional<Rejection> reading_at(Operand operand, int level) const {
    const bool cut = tiling.reduction != Reduction::Whole && level > nest.k_level && level < nest.steps_level;
    if (level > nest.body_level || (level != nest.blocks_level && level < nest.walk_level) || cut)
      return reject(
          "an operand can be read inside the blocks, inside the walk, or inside a loop that 'sum' does not "
          "cut");
    for (int i = level; i < nest.body_level; i++) {
      if (spans(operand, nest.loops[i].role) && nest.loops[i].varies)
        return reject("a buffer cannot hold all of {}, whose size varies", gemm.dims[nest.loops[i].dim].name);
    }
    return std::nullopt;
  }

  std::optional<Rejection> reading(Operand operand) const {
    const std::optional<Stage>& stage = tiling.stage_of(operand);
    const std::optional<int> hold = tiling.hold_of(operand);
    if (multiplier.reads_shared() && (!stage || hold))
      return reject("{} needs both operands staged, and neither held", multiplier.matrix->name);
    if (multiplier.matrix && !stage && gemm.view(operand).is_computed())
      return reject("a matrix instruction needs an operand with a formula staged");
    if (!stage && gemm.view(operand).widened) return reject("an operand is widened only as it is staged");
    if (hold) {
      if (std::optional<Rejection> rejection = reading_at(operand, *hold)) return rejection;
      for (int i = *hold; i < nest.body_level; i++) {
        if (spans(operand, nest.loops[i].role) && nest.loops[i].count > 1)
          return reject("a held operand changes in a loop inside it");
      }
      if (stage && stage->level > *hold) return reject("an operand is held before it is staged");
    }
    if (stage && stage->depth > kMaxDepth) return reject("a ring has at most {} slots", kMaxDepth);
    return stage ? reading_at(operand, stage->level) : std::nullopt;
  }

  std::optional<Rejection> operands() const {
    const std::optional<Rejection> rejection = gemm.a ? reading(Operand::A) : std::nullopt;
    return rejection || !gemm.b ? rejection : reading(Operand::B);
  }

  std::optional<Rejection> split_k() const {
    const Reduction reduction = tiling.reduction;
    if (tiling.batches != 1 && reduction != Reduction::Stream) return reject("batches need sum=stream");
    if (reduction == Reduction::Whole) return std::nullopt;
    if (gemm.epilogue.upper.defined()) return reject("an integer sum that may outgrow 32 bits is not split");
    if (nest.k_level != nest.walk_level || nest.steps_level == nest.k_level)
      return reject("a split sum needs k loops with no count, right inside the walk");
    if (reduction == Reduction::Stream && nest.blocks_level != 0)
      return reject("streaming needs a walk with no blocks loop outside it");
    // The last batch is shorter, and an item with no step there would never store its waiting sums.
    if (tiling.batches > 1 && nest.sums_wait()) return reject("batches need the k loops innermost");
    const bool plain = gemm.epilogue.value == gemm.epilogue.sum && gemm.epilogue.others.empty() &&
                       !gemm.c.needs_decoding() &&
                       (!gemm.b_sums || gemm.b_sums->storage.type == gemm.accumulator());
    if (reduction == Reduction::Atomic && !plain)
      return reject("atomic sums need a result of the accumulator's type, and no epilogue");
    return std::nullopt;
  }

  // A kernel whose sums all go to the workspace has no results of its own.
  std::optional<Rejection> results() const {
    if (tiling.reduction == Reduction::Pieces) return std::nullopt;
    if (tiling.stage_result) {
      if (!multiplier.matrix || tiling.reduction == Reduction::Atomic)
        return reject("only a matrix instruction's plain results are staged");
      if (gemm.c.needs_decoding()) return reject("an fp4 result is not staged");
      if (multiplier.matrix->warps > 1 && nest.count(Binding::Threads) * tiling.teams > kMaxBarrierGroups)
        return reject("there are too few barriers");
    }
    if (tiling.input_slots == 0) return std::nullopt;
    if (!target.tma || tiling.reduction != Reduction::Whole || nest.sum_level == nest.blocks_level)
      return reject("a residual is staged only by TMA, for whole sums, in a walk");
    if (slices_k()) return reject("a residual is not staged for threads that slice k");
    // An mbarrier tells only the parity of its phase. A team that waited at another team's slot could mistake
    // the phase before last for its own.
    if (tiling.input_slots % tiling.teams != 0 || tiling.input_slots > kMaxInputSlots)
      return reject("a residual's ring has at most {} slots, as many for each team", kMaxInputSlots);
    return std::nullopt;
  }

  std::optional<Rejection> partial_sums() const {
    const std::optional<ResultSums>& sums = gemm.epilogue.sums;
    if (!sums) return std::nullopt;
    if (tiling.reduction != Reduction::Whole || slices_k())
      return reject("partials need each sum over k whole in one thread");
    if (sums->crosses)
      return reject("partials cannot tell apart the kept and the summed parts of a dimension");
    if (sums->view.storage.type != gemm.accumulator() && sums->view.storage.type == Scalar::F64 &&
        !target.doubles)
      return reject("the partials of a variance need f64");
    return std::nullopt;
  }

  std::optional<Rejection> transformers() const {
    if (tiling.transformers == 0) return std::nullopt;
    if (!target.tma || std::ranges::count(kTransformerWarps, tiling.transformers) == 0)
      return reject("2 or 6 warps can transform what TMA has copied");
    const bool any =
        gemm.b && (is_transformed(gemm, tiling, Operand::A) || is_transformed(gemm, tiling, Operand::B));
    if (!any) return reject("no operand has a formula that could be applied in its buffer");
    return std::nullopt;
  }

  std::optional<Rejection> copiers() const {
    if (tiling.copiers == 0 || (target.tma && std::ranges::count(kCopierWarps, tiling.copiers) > 0))
      return std::nullopt;
    return reject("3 or 7 warps can copy beside one that starts TMA");
  }

  std::optional<Rejection> cluster() const {
    if (tiling.cluster == 1) return std::nullopt;
    if (!target.clusters) return reject("{} has no clusters", target.name);
    if (tiling.cluster != kClusterBlocks || nest.walk_level == nest.blocks_level ||
        tiling.loops[nest.walk_level - 1].count != tiling.cluster)
      return reject("a cluster has {} blocks, and the walk must end in a loop of as many turns",
                    kClusterBlocks);
    if (!gemm.b || (!is_multicast(tiling, nest, Operand::A) && !is_multicast(tiling, nest, Operand::B)))
      return reject("the blocks of a cluster have no ring in common");
    return std::nullopt;
  }

  // The two warps of dpasw must run in lockstep on a fused pair of execution units. Intel's compiler turns
  // that fusion off for a kernel with a multiply inside any loop or branch that differs between blocks.
  std::optional<Rejection> dpasw() const {
    if (!multiplier.matrix || multiplier.matrix->opcode != MatrixOpcode::Dpasw) return std::nullopt;
    if (tiling.stage_result) return reject("the warps of dpasw have no barrier to stage results with");
    if (nest.walk_level != nest.blocks_level || tiling.reduction != Reduction::Whole)
      return reject("dpasw needs the same loops in every block: no walk and no split sum");
    return std::nullopt;
  }
};

}  // namespace

std::optional<Rejection> check_code_size(const Nest& nest) {
  const int64_t products = nest.count(Binding::Unroll);
  const int64_t lanes = nest.count(Binding::Columns) * (nest.has_matrix() ? 1 : nest.count(Binding::Depth));
  if (products <= kMaxUnrolled && lanes <= kMaxLanes && products * lanes <= kMaxUnrolledLanes)
    return std::nullopt;
  return reject("at most {} products of {} lanes can be unrolled, and {} lanes in all", kMaxUnrolled,
                kMaxLanes, kMaxUnrolledLanes);
}

std::optional<Rejection> check_structure(const Gemm& gemm, const Tiling& tiling, const Nest& nest,
                                         const Multiplier& multiplier, const Target& target) {
  const Rules rules{gemm, tiling, nest, multiplier, target};
  for (const auto kind :
       {&Rules::threads, &Rules::operands, &Rules::split_k, &Rules::results, &Rules::partial_sums,
        &Rules::transformers, &Rules::copiers, &Rules::cluster, &Rules::dpasw}) {
    if (std::optional<Rejection> rejection = (rules.*kind)()) return rejection;
  }
  return std::nullopt;
}

}  // namespace convjit

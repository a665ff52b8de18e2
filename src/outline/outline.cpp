#include "outline/outline.h"

#include <algorithm>
#include <bit>

#include "outline/legality.h"
#include "outline/registers.h"
#include "support/arithmetic.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

// The sums of a block's slices meet in rounds, so that they take about this much shared memory at most.
constexpr int64_t kRoundBytes = 16 * 1024;
// Reductions are carried in at most so many registers, and so many together with the accumulators.
constexpr int kMostCarried = 32;
constexpr int kMostWithCarried = 200;

bool all_have_role(const Nest& nest, Binding binding, Role role) {
  return std::ranges::all_of(nest.loops, [&](const NestLoop& loop) {
    return loop.binding != binding || loop.count == 1 || loop.role == role;
  });
}

Result<Multiplier> vector_multiplier(const Gemm& gemm, const Nest& nest, const Target& target) {
  if (gemm.a && gemm.a->widened) return reject("only a matrix instruction's operands are widened");
  const int64_t depth = nest.count(Binding::Depth);
  const auto sums_columns = [](const NestLoop& loop) {
    return loop.binding == Binding::Columns && loop.count > 1 && loop.role == Role::K;
  };
  if (std::ranges::any_of(nest.loops, sums_columns))
    return reject("the lanes that are summed over are 'depth', not 'columns'");
  if (!all_have_role(nest, Binding::Depth, Role::K) || !std::has_single_bit<uint64_t>(depth))
    return reject("a vector's depth must be a power of two of k");
  const std::optional<Dot> dot = dot_product(gemm, target, nest);
  const int word = dot ? dot->depth() : 1;
  if (!target.is_cpu() && depth != word)
    return reject("on a GPU, a vector's depth must be that of a dot product");
  return Multiplier{
      .dot = dot,
      .sum_type = {gemm.accumulator(), static_cast<int>(nest.count(Binding::Columns) * depth / word)}};
}

// A tiling gives the instruction's shape, and the target's first of that shape and those types is taken.
Result<Multiplier> matrix_multiplier(const Gemm& gemm, const Nest& nest, const Target& target) {
  if (!gemm.a || !gemm.b) return reject("a map has no matrix instruction");
  if (!suits_matrices(*gemm.a) || !suits_matrices(*gemm.b))
    return reject("a matrix instruction needs fp4 converted, and zero points corrected for");
  const bool swapped = nest.innermost(Binding::Rows)->role == Role::N;
  if (!all_have_role(nest, Binding::Rows, swapped ? Role::N : Role::M) ||
      !all_have_role(nest, Binding::Columns, swapped ? Role::M : Role::N) ||
      !all_have_role(nest, Binding::Depth, Role::K)) {
    return reject("rows and columns must be m and n, in either order, and depth must be k");
  }
  const Scalar left = (swapped ? gemm.b : gemm.a)->matrix_type();
  const Scalar right = (swapped ? gemm.a : gemm.b)->matrix_type();
  if (left == Scalar::F32 && !gemm.may_round) return reject("the math mode does not allow tf32");
  const int64_t rows = nest.count(Binding::Rows);
  const int64_t columns = nest.count(Binding::Columns);
  const auto matrix = std::ranges::find_if(target.matrices, [&](const MatrixInstruction& one) {
    return one.has_rows(rows, left) && one.has_columns(columns, left) && one.multiplies(left, right);
  });
  if (matrix == target.matrices.end()) {
    return reject("{} has no instruction of {} rows and {} columns for {} by {}", target.name, rows, columns,
                  name(left), name(right));
  }
  if (const int depth = matrix->depth_bytes / bytes(left); nest.count(Binding::Depth) != depth)
    return reject("{} is {} deep, not {}", matrix->name, depth, nest.count(Binding::Depth));
  const int threads = matrix->warps * target.lanes;
  MatrixInstruction form = *matrix;
  form.rows = static_cast<int>(rows);
  return Multiplier{.matrix = form,
                    .left = swapped ? Operand::B : Operand::A,
                    .threads = threads,
                    .sum_type = {gemm.accumulator(), static_cast<int>(rows * columns / threads)}};
}

Result<Multiplier> choose_multiplier(const Gemm& gemm, const Tiling& tiling, const Nest& nest,
                                     const Target& target) {
  Result<Multiplier> multiplier =
      nest.has_matrix() ? matrix_multiplier(gemm, nest, target) : vector_multiplier(gemm, nest, target);
  if (!multiplier) return Rejection(multiplier.rejection()).about("the instruction");
  if (tiling.gathers) {
    if (!multiplier->reads_shared()) return reject("only wgmma has a choice to gather its left operand");
    multiplier->matrix->left = Space::Registers;
  }
  for (const NestLoop& loop : nest.loops)
    multiplier->sums *=
        loop.binding == Binding::Unroll && loop.role != Role::K ? static_cast<int>(loop.count) : 1;
  multiplier->accumulates =
      gemm.transforms.empty() && (gemm.b || std::ranges::count(gemm.dims, Role::K, &Dim::role) > 0);
  return multiplier;
}

Slices count_slices(const Nest& nest, const Multiplier& multiplier, const Target& target) {
  Slices slices{.peers = multiplier.threads};
  int64_t distance = multiplier.threads;
  for (auto loop = nest.loops.rbegin(); loop != nest.loops.rend(); ++loop) {
    if (loop->binding != Binding::Threads) continue;
    const auto count = static_cast<int>(loop->count);
    if (loop->role == Role::K) slices.count *= count / slices_in_warp(distance, count, target);
    if (loop->role != Role::K) slices.peers *= count;
    distance *= count;
  }
  const int64_t one_sum = multiplier.sum_bytes() * slices.count * slices.peers;
  slices.sums_per_round = static_cast<int>(std::clamp<int64_t>(kRoundBytes / one_sum, 1, multiplier.sums));
  return slices;
}

// The bytes of the sums that wait between the turns of k loops which stand outside other loops.
Result<int64_t> count_waiting_sums(const Gemm& gemm, const Nest& nest, const Multiplier& multiplier,
                                   const Target& target) {
  if (!nest.sums_wait()) return 0;
  if (!target.is_cpu()) return reject("only a CPU can have other loops inside a k loop");
  int64_t total = multiplier.sums * multiplier.sum_bytes();
  for (int level = nest.k_level; level < nest.sum_level; level++) {
    const NestLoop& loop = nest.loops[level];
    if (loop.role == Role::K) continue;
    if (loop.varies)
      return reject("a buffer cannot hold all of {}, whose size varies", gemm.dims[loop.dim].name);
    if (loop.count > target.shared_bytes / total)
      return reject("the waiting sums exceed shared memory").about("shared memory");
    total *= loop.count;
  }
  return total;
}

// The registers in which a thread would carry its part of the results' reductions through a walk. It is 0 if
// the walk moves on to other reductions, or if they are too many.
int carried_registers(const Gemm& gemm, const Nest& nest, const Multiplier& multiplier,
                      const Target& target) {
  const std::optional<ResultSums>& sums = gemm.epilogue.sums;
  if (!sums || nest.walk_level == nest.blocks_level || target.is_cpu()) return 0;
  const auto is_kept = [&](int dim) { return gemm.dims[dim].role != Role::K && sums->keeps(gemm.dims[dim]); };
  for (int level = nest.blocks_level; level < nest.body_level; level++) {
    if (is_kept(nest.loops[level].dim)) return 0;
  }
  const int64_t kept = values_in_thread(nest, multiplier, is_kept);
  const int registers = registers_for(sums->view.storage.type, kept * sums->planes(), target);
  const int beside = accumulator_registers(multiplier, multiplier.sums, target);
  return registers <= kMostCarried && registers + beside <= kMostWithCarried ? registers : 0;
}

}  // namespace

Result<Outline> make_outline(const Gemm& gemm, const Tiling& tiling, const Nest& nest, const Target& target) {
  if (std::optional<Rejection> rejection = check_code_size(nest)) return *rejection;
  const Result<Multiplier> multiplier = choose_multiplier(gemm, tiling, nest, target);
  if (!multiplier) return multiplier.rejection();
  if (std::optional<Rejection> rejection = check_structure(gemm, tiling, nest, *multiplier, target))
    return *rejection;
  const Slices slices = count_slices(nest, *multiplier, target);
  if (slices.count > 1 && tiling.teams > 1) return reject("teams cannot slice k");
  const Result<int64_t> waiting = count_waiting_sums(gemm, nest, *multiplier, target);
  if (!waiting) return waiting.rejection();
  const int64_t exchanged =
      multiplier->sum_bytes() * (slices.count - 1) * slices.peers * slices.sums_per_round;
  const int carried = carried_registers(gemm, nest, *multiplier, target);
  return Outline{
      .multiplier = *multiplier,
      .team_threads =
          static_cast<int>(round_up(nest.count(Binding::Threads) * multiplier->threads, target.lanes)),
      .slices = slices,
      .carries_sums = carried > 0,
      .demand = {.sums = {.waiting = *waiting, .slices = exchanged},
                 .sum_registers = multiplier->accumulates
                                      ? accumulator_registers(*multiplier, multiplier->sums, target)
                                      : 0,
                 .held_registers = carried + gathered_registers(*multiplier)}};
}

int64_t values_in_thread(const Nest& nest, const Multiplier& multiplier,
                         const std::function<bool(int dim)>& counted) {
  int64_t unrolled = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  for (const NestLoop& loop : nest.loops) {
    if (loop.binding <= Binding::Threads || loop.role == Role::K || !counted(loop.dim)) continue;
    (loop.binding == Binding::Unroll ? unrolled
     : loop.binding == Binding::Rows ? rows
                                     : columns) *= loop.count;
  }
  if (!multiplier.matrix) return unrolled * columns;
  return unrolled * ceil_div(rows, kLanesOfColumn * multiplier.matrix->warps) *
         ceil_div(columns, kLanesOfRow);
}

int slices_in_warp(int64_t distance, int64_t count, const Target& target) {
  if (!target.has_warps || !std::has_single_bit<uint64_t>(distance) || distance >= target.lanes) return 1;
  return static_cast<int>(power_of_two_in(count, target.lanes / distance));
}

}  // namespace convjit

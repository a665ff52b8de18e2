#include "compile/random_draws.h"

#include <rapidcheck.h>

#include <algorithm>
#include <numeric>

#include "problem/fusion.h"
#include "problem/winograd.h"
#include "schemes/schemes.h"
#include "search/search.h"
#include "text/batch.h"
#include "tiling/shape.h"

namespace convjit {
namespace {

template <class T>
void shuffle(std::vector<T>& items) {
  for (int64_t i = 0; i + 1 < std::ssize(items); i++)
    std::swap(items[i], items[between(i, std::ssize(items) - 1)]);
}

// The steps are longer than the tensors, and the padding brings one window onto them.
std::string draw_long_axis(char letter, bool transposed) {
  const std::vector<int64_t> steps = {9, 17, 40, 257};
  const int64_t taps = between(1, 3), narrow = between(1, 2), wide = between(1, 7);
  const int64_t stride = pick(steps), dilation = pick<int64_t>({1, 1, 2, 3, pick(steps)});
  const int64_t pad =
      between(0, narrow - 1) * stride + between(0, taps - 1) * dilation - between(0, wide - 1);
  return format("_i{0}{1}o{0}{2}k{0}{3}s{0}{4}d{0}{5}p{0}{6}", letter, transposed ? narrow : wide,
                transposed ? wide : narrow, taps, stride, dilation - 1, pad);
}

std::string draw_axis(char letter, int rank, bool transposed, bool winograd) {
  if (!winograd && one_in(16)) return draw_long_axis(letter, transposed);
  const int64_t taps = winograd ? 3 : pick<int64_t>({1, 1, 2, 3, 3, 3, rank == 3 ? 2 : 5});
  const int64_t stride = winograd ? 1 : pick<int64_t>({1, 1, 1, 2, 2, 3});
  const int64_t dilation = winograd ? 1 : pick<int64_t>({1, 1, 1, 1, 2, 3});
  const int64_t narrow = rank == 1   ? pick<int64_t>({1, 5, 16, 33, 64, 150})
                         : rank == 2 ? pick<int64_t>({1, 3, 7, 8, 12, 16})
                                     : between(1, 5);
  const int64_t span = (taps - 1) * dilation + 1;
  const int64_t pad = pick<int64_t>({0, span / 2, span / 2, between(-1, span)});
  const int64_t after = one_in(3) ? between(1 - stride, span) : pad;
  const int64_t reach = (narrow - 1) * stride + span - pad;
  const int64_t wide = std::max<int64_t>(1, reach - after);
  return format("_i{0}{1}o{0}{2}k{0}{3}s{0}{4}d{0}{5}p{0}{6}", letter, transposed ? narrow : wide,
                transposed ? wide : narrow, taps, stride, dilation - 1, pad);
}

// Any order of the dimensions, with gaps; an input may repeat along one.
void scramble(TensorFormat& tensor, const std::vector<int64_t>& sizes, bool input) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  shuffle(order);
  std::vector<int64_t> strides(sizes.size());
  int64_t stride = pick<int64_t>({1, 1, 1, 2});
  for (const int dim : order) {
    strides[dim] = input && one_in(12) ? 0 : stride;
    stride = stride * std::max<int64_t>(sizes[dim], 1) + pick<int64_t>({0, 0, 1, 8});
  }
  tensor = {.type = tensor.type, .layout = strided_layout(sizes, strides)};
}

std::string draw_post_ops(const std::string& direction) {
  if (direction != "fwd" && direction != "FWD_B") return "";
  return pick<std::string>({"", "", " --attr-post-ops=relu", " --attr-post-ops=sum:0.5+add:f32:per_oc",
                            " --attr-post-ops=mul:f32:per_tensor+clip:-3:9",
                            " --attr-post-ops=add:bf16:per_tensor:axb+relu"});
}

std::string draw_types(const std::string& direction) {
  std::vector<std::string> types{"bf16", "bf16", "bf16", "f16", "f32", "f32 --attr-fpmath=tf32", "f64"};
  if (direction == "bwd_d") types.emplace_back("f32:bf16:bf16");
  if (direction == "bwd_w" || direction == "BWD_WB") types.emplace_back("bf16:f32:bf16");
  if (direction != "fwd" && direction != "FWD_B") return pick(types);
  types.insert(types.end(), {"f16:f16:f32", "f8_e4m3:f8_e5m2:bf16", "s8:s8:s32",
                             "u8:s8:f32 --attr-scales=src:common:0.5+wei:per_oc",
                             "u8:s8:u8 --attr-zero-points=src:common:2+dst:common:1",
                             "s8:s8:s32 --attr-zero-points=src:per_oc+wei:per_oc"});
  return pick(types) + draw_post_ops(direction);
}

void change(Tiling& tiling) {
  Split& loop = tiling.loops[between(0, std::ssize(tiling.loops) - 1)];
  std::optional<Stage>& stage = tiling.stage[between(0, 1)];
  switch (between(0, 8)) {
    case 0:
      loop.count =
          loop.count == Split::kRest ? loop.count : pick<int64_t>({2, 3, loop.count * 2, loop.count + 8});
      break;
    case 1:
      tiling.reduction =
          pick<Reduction>({Reduction::Whole, Reduction::Pieces, Reduction::Stream, Reduction::Atomic});
      break;
    case 2: tiling.teams = static_cast<int>(between(1, 3)); break;
    case 3: tiling.stage_result = !tiling.stage_result; break;
    case 4: tiling.overlaps = tiling.overlaps == Overlaps::Shared ? Overlaps::Apart : Overlaps::Shared; break;
    case 5:
      stage = Stage{static_cast<int>(between(0, std::ssize(tiling.loops))), static_cast<int>(between(0, 3))};
      break;
    case 6: loop.binding = loop.binding == Binding::Unroll ? Binding::Threads : loop.binding; break;
    case 7: tiling.pieces = static_cast<int>(between(0, 5)); break;
    default:
      // A pipeline without producers has one depth for both operands.
      if (tiling.stage[0] && tiling.stage[1] && one_in(2)) {
        tiling.stage[0]->depth = tiling.stage[1]->depth = static_cast<int>(between(0, 3));
        break;
      }
      stage = stage ? std::optional(Stage{stage->level, static_cast<int>(between(0, 3))}) : stage;
      break;
  }
}

// Vector loops in any order, with operands read at any level.
Tiling from_nothing(const Problem& problem, const Target& target, const SearchOptions& options) {
  Formulation formulation = allows_winograd(problem)
                                ? Formulation{.winograd = pick<int>({2, 4})}
                                : Formulation{.repack = {one_in(5), one_in(5), one_in(5)}};
  if (is_fused(problem) && formulation.winograd == 0)
    formulation.places = one_in(4) ? places_without_copies(problem) : pick(possible_places(problem));
  // These suit only some problems, and the others have no shape.
  const Formulation rearranged =
      pick<Formulation>({{.band = pick<int>({2, 3, 8})},
                         {.cross = true},
                         {.flat = true},
                         {.repack = {true, false, true}, .subsample = true},
                         {.decoding = {.convert = Scalar::BF16, .by = Decoding::By::Split}}});
  if (one_in(2) && make_shape(problem, rearranged, target, options.exact_sizes)) formulation = rearranged;
  const std::shared_ptr<const Shape> shape = make_shape(problem, formulation, target, options.exact_sizes);
  if (!shape) return {};
  std::vector<int> outputs =
      concat(concat(shape->dims(Role::Batch), shape->dims(Role::M)), shape->dims(Role::N));
  std::vector<int> sums = shape->dims(Role::K);
  const std::vector<int> all = concat(outputs, sums);
  Draft draft(*shape);
  draft.add(Binding::Columns, pick(outputs), pick<int64_t>({1, 2, 3, 4, 8}));
  for (int i = 0; i < 5; i++) {
    const bool threads = !target.is_cpu() && i > 1;
    draft.add(threads ? Binding::Threads : Binding::Unroll, pick(all),
              threads ? pick<int64_t>({1, 2, 3, 4, 8}) : between(1, i < 2 ? 4 : 2));
  }
  const auto maybe_stage = [&] {
    if (one_in(3))
      draft.stage(one_in(2) ? Operand::A : Operand::B,
                  !target.is_cpu() ? static_cast<int>(between(0, 2)) : 1);
  };
  maybe_stage();
  draft.add(Binding::Loop, pick(sums), between(1, 3));
  maybe_stage();
  shuffle(sums);
  shuffle(outputs);
  draft.rest(Binding::Loop, sums);
  if (one_in(3)) draft.rest(Binding::Loop, {outputs[0]});
  maybe_stage();
  draft.rest(Binding::Walk, {outputs.begin(), outputs.begin() + between(0, std::ssize(outputs))});
  Tiling tiling = draft.rest(Binding::Blocks, outputs).finish();
  if (one_in(3))
    tiling.reduction = pick<Reduction>({Reduction::Pieces, Reduction::Stream, Reduction::Atomic});
  return tiling;
}

}  // namespace

Problem draw_problem() {
  const bool transposed = one_in(5);
  const auto direction = pick<std::string>({"fwd", "FWD_B", "bwd_d", "bwd_d", "bwd_w", "BWD_WB"});
  const bool winograd = one_in(12);
  const int rank = winograd ? 2 : pick<int>({1, 2, 2, 2, 3});
  const int64_t groups = winograd ? 1 : pick<int64_t>({1, 1, 1, 1, 2, 5, 16});
  const std::vector<int64_t> widths = groups == 1
                                          ? std::vector<int64_t>{1, 3, 8, 16, 17, 24, 32, 48, 64, 72, 130}
                                          : std::vector<int64_t>{1, 1, 2, 4, 8, groups < 16 ? 24 : 1};
  const int64_t inputs = pick(widths);
  const int64_t outputs = one_in(2) ? inputs : pick(widths);
  const std::vector<std::string> tags{"axb", "axb", "axb", "abx", "abx", "aBx8b", "ABx8a16b"};
  const std::string tag = pick(tags);
  std::string text = format(
      "{} --dir={} --dt={} --stag={} --dtag={} --wtag={} --alignment={} --attr-deterministic={} "
      "{}mb{}ic{}oc{}",
      transposed ? "--deconv" : "", direction,
      winograd ? "f32 --alg=auto" + draw_post_ops(direction) : draw_types(direction), tag,
      one_in(6) ? pick(tags) : tag,
      pick<std::string>({"any", "abx", groups > 1 ? "abxc" : "axb", groups > 1 ? "aBCx4c8b" : "ABx4b8a"}),
      pick<int>({16, 16, 16, 256, 8, 1}), !one_in(4), groups > 1 ? format("g{}", groups) : "",
      pick<int>({1, 2, 2, 3, rank == 1 ? 9 : 5, one_in(8) ? 0 : 1}), inputs * groups, outputs * groups);
  for (int axis = 3 - rank; axis < 3; axis++) text += draw_axis("dhw"[axis], rank, transposed, winograd);
  Problem problem = parse_case(text).problem;
  if (one_in(8)) scramble(problem.src, src_sizes(problem), problem.direction != Direction::BackwardData);
  if (one_in(8))
    scramble(problem.weights, weights_sizes(problem), problem.direction != Direction::BackwardWeights);
  if (one_in(8) && problem.attributes.post_ops.empty())
    scramble(problem.dst, dst_sizes(problem), problem.direction != Direction::Forward);
  return problem;
}

SearchOptions draw_options() {
  SearchOptions options{.exact_sizes = one_in(5), .structural_zeros = !one_in(6)};
  if (one_in(6)) options.workspace_limit = pick<int64_t>({0, 20000});
  return options;
}

std::string draw_tiling(const Problem& problem, const Target& target, const SearchOptions& options) {
  const bool proposed = !one_in(allows_winograd(problem) ? 2 : 4);
  Tiling tiling = proposed ? pick(rank_candidates(problem, target, options)).tiling
                           : from_nothing(problem, target, options);
  for (int64_t i = tiling.loops.empty() || !proposed ? 0 : between(-1, 2); i > 0; i--) change(tiling);
  if (problem.bias && problem.direction == Direction::BackwardWeights) tiling.formulation.bias = !one_in(4);
  tiling.batches = tiling.reduction == Reduction::Stream ? pick<int>({1, 2, 3, 5}) : 1;
  const auto shape = make_shape(problem, tiling.formulation, target, options.exact_sizes);
  if (shape && tiling.cluster == 1 && one_in(3)) {
    if (const std::vector<Tiling> clustered = clustered_tilings(*shape, tiling, target); !clustered.empty())
      tiling = pick(clustered);
  }
  if (target.tma && one_in(6)) tiling.copiers = pick<int>({0, 3, 7});
  if (target.find(MatrixOpcode::Wgmma) != nullptr && one_in(5)) tiling.gathers = !tiling.gathers;
  return to_string(tiling);
}

}  // namespace convjit

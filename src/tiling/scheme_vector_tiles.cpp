// Tilings for cores: a register tile, inside loops that are blocked for the caches, inside blocks that the
// threads share. Sizes of chunks are offered at a few scales, and the model picks among them.
#include <algorithm>
#include <map>

#include "support/arithmetic.h"
#include "tiling/number_types.h"
#include "tiling/register_tiles.h"
#include "tiling/schemes.h"

namespace convjit {
namespace {

constexpr int64_t kAll = 1 << 16;

// Loops of at most `turns` in all over `dims`, which are outermost first and filled from the last.
Draft with_chunk(Draft draft, const std::vector<int>& dims, int64_t turns) {
  for (auto dim = dims.rbegin(); dim != dims.rend() && turns > 1; ++dim) {
    const int64_t count = even_tiles(draft.left(*dim), 1, turns, 1)[0];
    draft.add(Binding::Loop, *dim, count);
    turns = draft.left(*dim) == 1 ? turns / count : 1;
  }
  return draft;
}

std::vector<Draft> with_chunks(const Draft& draft, const std::vector<int>& dims,
                               const std::vector<int64_t>& scales) {
  std::vector<Draft> drafts;
  for (const int64_t turns : scales) {
    Draft next = with_chunk(draft, dims, turns);
    const auto same = [&](const Draft& known) { return known.tile() == next.tile(); };
    if (std::none_of(drafts.begin(), drafts.end(), same)) drafts.push_back(std::move(next));
  }
  return drafts;
}

int64_t turns_left(const Draft& draft, const std::vector<int>& dims) {
  int64_t turns = 1;
  for (const int dim : dims) turns *= draft.left(dim);
  return turns;
}

class Blocking {
 public:
  Blocking(const Proposals& proposals, std::shared_ptr<const Shape> shape, const RegisterTile& tile)
      : proposals_(proposals), owner_(std::move(shape)), shape_(*owner_), tile_(tile) {
    channels_ = concat(shape_.dims(Role::Batch), {shape_.find(Role::N, Kind::Channel).value()});
    if (!tile.depth.empty()) dot_ = dot_product(shape_.gemm, proposals.target, tile.depth[0].count);
  }

  // The result is pixels. Either a panel of B meets a chunk of them, or one tile of them meets many panels.
  void propose_for_pixels() const {
    const std::vector<int> pixels = shape_.dims(Role::M);
    const std::vector<int> phases = shape_.dims(Kind::Phase);
    const int summed = shape_.find(Role::K, Kind::Channel).value();
    for (const auto& [stage_a, stage_b] : stagings()) {
      for (const int64_t summed_turns : summed_chunks(summed)) {
        Draft sum = tile_.draft(shape_);
        summed_turns == kAll ? sum.rest(Binding::Loop, {summed})
                             : sum.add(Binding::Loop, summed, summed_turns);
        sum.rest(Binding::Loop, shape_.dims(Kind::Tap));
        const std::vector<int64_t> pixel_scales = {12, 48, 256, share(sum, pixels)};
        const std::vector<int64_t> channel_scales = {1, 8, share(sum, channels_), kAll};
        for (Draft& chunk : with_chunks(sum, pixels, pixel_scales)) {
          chunk.rest(Binding::Loop, phases);
          if (stage_b) chunk.stage(Operand::B, 1);
          for (Draft& block :
               with_chunks(chunk, channels_,
                           stage_a || summed_turns != kAll ? channel_scales : std::vector<int64_t>{1})) {
            if (stage_a) block.stage(Operand::A, 1);
            add_blocks(block.rest(Binding::Loop, {summed}), pixels);
          }
        }
        if (summed_turns != kAll || turns_left(sum, channels_) == 1) continue;
        for (Draft& panels : with_chunks(sum, channels_, {8, share(sum, channels_), kAll})) {
          // A tile of A that is a vector of pixels is packed once, for all the panels.
          const bool panel_of_a = stage_a && along_pixels();
          if (panel_of_a) panels.stage(Operand::A, 1);
          panels.rest(Binding::Loop, phases);
          for (Draft& block : with_chunks(panels, pixels,
                                          stage_a || stage_b ? pixel_scales : std::vector<int64_t>{12, 48})) {
            if (stage_a && !panel_of_a) block.stage(Operand::A, 1);
            if (stage_b) block.stage(Operand::B, 1);
            add_blocks(block, pixels);
          }
        }
      }
    }
  }

  // The result is weights. A chunk of pixels is multiplied into a block of them while it is in the cache.
  void propose_for_weights() const {
    const std::vector<int> pixels = shape_.dims(Role::K);
    const std::vector<int> rows = {shape_.find(Role::M, Kind::Channel).value()};
    for (const Draft& sum : with_chunks(tile_.draft(shape_), pixels, {64, 128, 256, 1024})) {
      Draft taps = Draft(sum).rest(Binding::Loop, shape_.dims(Kind::Tap));
      for (const Draft& panel : with_chunks(taps, rows, {12, 48, share(taps, rows)})) {
        for (const Draft& block : with_chunks(panel, channels_, {4, 16, share(panel, channels_)})) {
          for (const auto& [stage_a, stage_b] : stagings()) {
            Draft draft = block;
            if (stage_a) draft.stage(Operand::A, 1);
            if (stage_b) draft.stage(Operand::B, 1);
            draft.rest(Binding::Loop, pixels);
            const std::vector<int> outer = concat(channels_, rows);
            const int64_t blocks = turns_left(draft, outer);
            if (blocks < 4 * proposals_.target.units && blocks % proposals_.target.units != 0) {
              Tiling pieces = Draft(draft).rest(Binding::Walk, outer).finish();
              pieces.reduction = Reduction::Pieces;
              proposals_.add(owner_, std::move(pieces));
            }
            proposals_.add(owner_, draft.rest(Binding::Blocks, outer).finish());
          }
        }
      }
    }
  }

 private:
  int64_t share(const Draft& draft, const std::vector<int>& dims) const {
    return std::min(kAll, ceil_div(turns_left(draft, dims), proposals_.target.units));
  }

  bool along_pixels() const {
    return !tile_.columns.empty() && shape_.gemm.dims[tile_.columns[0].dim].kind == Kind::Pixel;
  }

  void add_blocks(const Draft& draft, const std::vector<int>& pixels) const {
    proposals_.add(owner_, Draft(draft).rest(Binding::Blocks, concat(pixels, channels_)).finish());
    if (shape_.dims(Kind::Pixel).size() == 3) {
      // A few rows at every depth, where whole planes would leave the cache before their next tap.
      std::vector<int> rows_first = pixels;
      std::swap(rows_first[pixels.size() - 3], rows_first[pixels.size() - 2]);
      proposals_.add(owner_, Draft(draft).rest(Binding::Blocks, concat(rows_first, channels_)).finish());
    }
    if (turns_left(draft, pixels) > 1 && turns_left(draft, channels_) > 1)
      proposals_.add(owner_, Draft(draft).rest(Binding::Blocks, concat(channels_, pixels)).finish());
  }

  // All the summed channels at once, and if a panel of B then overflows the cache, a part of them.
  std::vector<int64_t> summed_chunks(int summed) const {
    const Draft draft = tile_.draft(shape_);
    int64_t panel = bytes(dot_ ? dot_->a : shape_.gemm.accumulator());
    for (const int dim : channels_) panel *= draft.covered(dim);
    for (const int dim : shape_.dims(Role::K)) panel *= shape_.extents[dim];
    const int64_t parts =
        std::min(draft.left(summed) / 2, ceil_div(4 * panel, proposals_.target.cache_bytes));
    if (parts <= 2) return {kAll};
    return {kAll, std::min(kAll - 1, ceil_div(draft.left(summed), parts))};
  }

  // Whether the operand's elements lie as the tile reads them: lanes side by side, or else channels.
  bool is_convenient(Operand operand) const {
    const ViewTraits& traits = shape_.of(operand);
    const Scalar factor = !dot_                   ? shape_.gemm.accumulator()
                          : operand == Operand::A ? dot_->a
                                                  : dot_->instruction.b;
    if (shape_.gemm.view(operand).storage.type != factor) return false;
    if (dot_ && operand == Operand::A && shape_.extents[tile_.depth[0].dim] % dot_->depth() != 0)
      return false;
    if (dot_ && operand == Operand::B && !tile_.columns.empty()) return !shape_.formulation.weights.empty();
    for (const Factor& lanes : concat(tile_.depth, tile_.columns)) {
      const Dim& dim = shape_.gemm.dims[lanes.dim];
      if (lanes.count == 1 || !spans(operand, dim.role)) continue;
      return dim.kind != Kind::Pixel &&
             (traits.strides[lanes.dim] == 1 ||
              (dim.kind == Kind::Group && traits.strides[lanes.dim] < lanes.count * 8));
    }
    return operand == Operand::B || !traits.unit || shape_.gemm.dims[*traits.unit].kind != Kind::Pixel;
  }

  // A few groups of a wide tensor fall into few cache sets, which matters if many taps read them.
  bool is_reread_by_taps() const {
    constexpr int64_t kManyTaps = 16;
    int64_t taps = 1;
    for (const int dim : shape_.dims(Kind::Tap)) taps *= shape_.extents[dim];
    return taps >= kManyTaps && channels_.size() > 1;
  }

  std::vector<std::pair<bool, bool>> stagings() const {
    const bool for_weights = !shape_.find(Role::M, Kind::Pixel);
    const bool chosen_layout = !shape_.formulation.weights.empty();
    const bool may_a =
        shape_.of(Operand::A).affine && (for_weights || !is_convenient(Operand::A) || is_reread_by_taps());
    // Weights in the tile's own layout are only worth a copy that turns them into floats.
    const bool may_b =
        for_weights || !chosen_layout || (!is_convenient(Operand::B) && is_float(shape_.gemm.accumulator()));
    std::vector<std::pair<bool, bool>> choices = {{false, false}};
    if (may_b) choices.emplace_back(false, true);
    if (may_a && (chosen_layout || is_convenient(Operand::B))) choices.emplace_back(true, false);
    if (may_a && may_b) choices.emplace_back(true, true);
    return choices;
  }

  const Proposals& proposals_;
  std::shared_ptr<const Shape> owner_;
  const Shape& shape_;
  const RegisterTile& tile_;
  std::vector<int> channels_;  // groups, then n's channels
  std::optional<Dot> dot_;
};

// Pixels as they are and fused, from the tensor or from a channels-last copy of it.
std::vector<Formulation> formulations(const Shape& plain) {
  const auto along_pixels = [&](Operand operand) {
    const std::optional<int> unit = plain.of(operand).unit;
    return unit && plain.gemm.dims[*unit].kind != Kind::Channel && plain.gemm.dims[*unit].kind != Kind::Group;
  };
  const bool for_weights = !plain.find(Role::M, Kind::Pixel);
  std::vector<int> pixels = plain.dims(Kind::Pixel);
  if (!along_pixels(Operand::A) && !along_pixels(for_weights ? Operand::B : Operand::C))
    pixels = concat(plain.dims(Kind::Sample), pixels);
  std::vector<Formulation> all = {{}};
  if (pixels.size() > 1) all.push_back(with_fusion({}, plain, "p", pixels));
  if (along_pixels(Operand::A) && !for_weights) {
    for (Formulation formulation : std::vector(all)) {
      formulation.repack[0] = true;
      all.push_back(std::move(formulation));
    }
  }
  return all;
}

}  // namespace

void propose_vector_tiles(const Proposals& proposals) {
  const bool for_weights = !proposals.plain->find(Role::M, Kind::Pixel);
  for (Formulation formulation : formulations(*proposals.plain)) {
    const std::shared_ptr<const Shape> shape = proposals.shape(formulation);
    // The innermost loop would have to divide.
    if (!shape || (for_weights && !formulation.fusions.empty() &&
                   !(shape->of(Operand::A).affine && shape->of(Operand::B).affine)))
      continue;
    std::map<std::string, std::shared_ptr<const Shape>> by_layout = {{"", shape}};
    for (const RegisterTile& tile : register_tiles(*shape, proposals.target)) {
      if (proposals.problem.weights.any)
        formulation.weights = weights_tag(*shape, tile, static_cast<int>(proposals.problem.axes.size()));
      std::shared_ptr<const Shape>& laid_out = by_layout[formulation.weights];
      if (!laid_out) laid_out = proposals.shape(formulation);
      const Blocking blocking(proposals, laid_out, tile);
      for_weights ? blocking.propose_for_weights() : blocking.propose_for_pixels();
    }
  }
}

}  // namespace convjit

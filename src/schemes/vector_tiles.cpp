// Tilings for cores: a register tile, inside loops that are blocked for the caches, inside blocks that the
// threads share. Sizes of chunks are offered at a few scales, and the model picks among them.
#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "schemes/register_tiles.h"
#include "schemes/schemes.h"
#include "support/arithmetic.h"
#include "target/transfers.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

constexpr int64_t kAll = 1 << 16;
constexpr int64_t kShare = 0;                // as much as falls to one thread
constexpr int64_t kMostGroupChannels = 8;    // Groups of fewer can be gathered into a vector where they lie.
constexpr int64_t kEvenBlocksPerThread = 4;  // With fewer, an uneven share is worth a split sum.
constexpr int64_t kPanelsInCache = 4;
constexpr int64_t kTilesThatPayForCopy = 16;

// Chunks are counted in turns of the register tile.
constexpr std::array<int64_t, 5> kPixelChunks = {4, 12, 48, 256, kShare};
constexpr std::array<int64_t, 4> kChannelChunks = {1, 8, kShare, kAll};
constexpr std::array<int64_t, 4> kSummedPixelChunks = {64, 128, 256, 1024};
constexpr std::array<int64_t, 4> kRowChunks = {1, 12, 48, kShare};
constexpr std::array<int64_t, 4> kPanelChunks = {1, 4, 16, kShare};

// Either a panel of B meets a chunk of pixels, whole or a part of k at a time, or one tile of pixels meets
// many panels.
enum Nesting : uint8_t { kPanelOutside, kPartsOfPanel, kPanelsInside, kNestings };
// Of the blocks. The last has a few rows at every depth, where whole planes would leave the cache before
// their next tap.
enum Order : uint8_t { kPixelsFirst, kChannelsFirst, kRowsFirst, kOrders };

// Which operands are packed into scratch memory.
struct Staging {
  bool a = false;
  bool b = false;
};

int64_t turns_left(const Draft& draft, const std::vector<int>& dims) {
  int64_t turns = 1;
  for (const int dim : dims) turns *= draft.left(dim);
  return turns;
}

class Blocking {
 public:
  Blocking(const Proposals& proposals, std::shared_ptr<const Shape> shape, const RegisterTile& tile)
      : proposals_(proposals),
        owner_(std::move(shape)),
        shape_(*owner_),
        tile_(tile),
        draft_(tile.draft(shape_)) {
    channels_ = concat(shape_.dims(Role::Batch), {shape_.find(Role::N, Kind::Channel).value()});
    phases_ = shape_.dims(Kind::Phase);
    if (tile.has_phases(shape_)) channels_ = concat(channels_, std::exchange(phases_, {}));
    if (!tile.depth.empty()) dot_ = dot_product(shape_.gemm, proposals.target, tile.depth[0].count);
    stagings_ = stagings();
  }

  // The extents of the choices that propose() takes.
  std::vector<size_t> choices() const {
    if (is_weight_gradient())
      return {kSummedPixelChunks.size(), kRowChunks.size(), kPanelChunks.size(), stagings_.size()};
    return {kNestings, kPixelChunks.size(), kChannelChunks.size(),
            shape_.dims(Kind::Pixel).size() == 3 ? kOrders : kRowsFirst};
  }

  void propose(std::span<const int> choice) const {
    if (is_weight_gradient()) return propose_for_weights(choice);
    // Which copies pay depends too much on the tile to be a choice of its own.
    for (const Staging staging : stagings_) propose_for_pixels(staging, choice);
  }

 private:
  bool is_weight_gradient() const { return shape_.is_weight_gradient(); }

  // Adds loops of at most `turns` in all over `dims`, which are outermost first and filled from the last.
  void add_chunk(Draft& draft, const std::vector<int>& dims, int64_t turns) const {
    if (turns == kShare) turns = std::min(kAll, ceil_div(turns_left(draft, dims), proposals_.target.units));
    for (auto dim = dims.rbegin(); dim != dims.rend() && turns > 1; ++dim) {
      const int64_t count = ceil_div(draft.left(*dim), ceil_div(draft.left(*dim), turns));
      draft.add(Binding::Loop, *dim, count);
      turns = draft.left(*dim) == 1 ? turns / count : 1;
    }
  }

  void propose_for_pixels(Staging staging, std::span<const int> choice) const {
    const auto [stage_a, stage_b] = staging;
    const int64_t pixel_chunk = kPixelChunks[choice[1]];
    const int64_t channel_chunk = kChannelChunks[choice[2]];
    std::vector<int> pixels = shape_.dims(Role::M);
    const int summed = shape_.find(Role::K, Kind::Channel).value();
    const int64_t part = choice[0] == kPartsOfPanel ? summed_part(summed) : kAll;
    Draft draft = draft_;
    part == kAll ? draft.rest(Binding::Loop, {summed}) : draft.add(Binding::Loop, summed, part);
    draft.rest(Binding::Loop, shape_.dims(Kind::Tap));
    if (choice[0] == kPanelsInside && turns_left(draft, channels_) > 1) {
      add_chunk(draft, channels_, channel_chunk == 1 ? 2 : channel_chunk);
      // A tile of A that is a vector of pixels is packed once, for all the panels. A few are packed together.
      const bool panel_of_a = stage_a && along_pixels() && pixel_chunk != kPixelChunks[0];
      if (panel_of_a) draft.stage(Operand::A, 1);
      add_chunk(draft.rest(Binding::Loop, phases_), pixels, pixel_chunk);
      if (stage_a && !panel_of_a) draft.stage(Operand::A, 1);
      if (stage_b) draft.stage(Operand::B, 1);
    } else {
      add_chunk(draft, pixels, pixel_chunk);
      draft.rest(Binding::Loop, phases_);
      if (stage_b) draft.stage(Operand::B, 1);
      add_chunk(draft, channels_, channel_chunk);
      if (stage_a) draft.stage(Operand::A, 1);
      draft.rest(Binding::Loop, {summed});
    }
    if (choice[3] == kRowsFirst) std::swap(pixels[pixels.size() - 3], pixels[pixels.size() - 2]);
    const bool channels_first = choice[3] == kChannelsFirst && turns_left(draft, pixels) > 1;
    draft.rest(Binding::Blocks, channels_first ? concat(channels_, pixels) : concat(pixels, channels_));
    proposals_.add(owner_, draft.finish());
  }

  // A chunk of pixels is multiplied into a block of the weights while it is in the cache.
  void propose_for_weights(std::span<const int> choice) const {
    const auto [stage_a, stage_b] = stagings_[choice[3] % stagings_.size()];
    const std::vector<int> pixels = shape_.dims(Role::K);
    const std::vector<int> rows = {shape_.find(Role::M, Kind::Channel).value()};
    Draft draft = draft_;
    add_chunk(draft, pixels, kSummedPixelChunks[choice[0]]);
    add_chunk(draft.rest(Binding::Loop, shape_.dims(Kind::Tap)), rows, kRowChunks[choice[1]]);
    add_chunk(draft, channels_, kPanelChunks[choice[2]]);
    if (stage_a) draft.stage(Operand::A, 1);
    if (stage_b) draft.stage(Operand::B, 1);
    draft.rest(Binding::Loop, pixels);
    const std::vector<int> outer = concat(channels_, rows);
    const int64_t blocks = turns_left(draft, outer);
    if (blocks < kEvenBlocksPerThread * proposals_.target.units && blocks % proposals_.target.units != 0) {
      Tiling pieces = Draft(draft).rest(Binding::Walk, outer).finish();
      pieces.reduction = Reduction::Pieces;
      proposals_.add(owner_, pieces);
    }
    proposals_.add(owner_, draft.rest(Binding::Blocks, outer).finish());
  }

  bool along_pixels() const {
    return !tile_.columns.empty() && shape_.gemm.dims[tile_.columns[0].dim].kind == Kind::Pixel;
  }

  // If a panel of B overflows the cache, the turns of a part of the summed channels.
  int64_t summed_part(int summed) const {
    const Draft& draft = draft_;
    int64_t panel = bytes(factor_type(shape_.gemm, dot_, Operand::A));
    for (const int dim : channels_) panel *= draft.covered(dim);
    for (const int dim : shape_.dims(Role::K)) panel *= shape_.extents[dim];
    const int64_t parts =
        std::min(draft.left(summed) / 2, ceil_div(kPanelsInCache * panel, proposals_.target.cache_bytes));
    return parts <= 2 ? kAll : std::min(kAll - 1, ceil_div(draft.left(summed), parts));
  }

  // Whether the operand's elements lie as the tile reads them: lanes side by side, or else channels.
  bool is_convenient(Operand operand) const {
    const ViewTraits& traits = shape_.of(operand);
    if (shape_.gemm.view(operand).storage.type != factor_type(shape_.gemm, dot_, operand)) return false;
    if (dot_ && operand == Operand::A && shape_.extents[tile_.depth[0].dim] % dot_->depth() != 0)
      return false;
    if (dot_ && operand == Operand::B && !tile_.columns.empty()) return !shape_.formulation.weights.empty();
    for (const Factor& lanes : concat(tile_.depth, tile_.columns)) {
      const Dim& dim = shape_.gemm.dims[lanes.dim];
      if (lanes.count == 1 || !spans(operand, dim.role)) continue;
      return dim.kind != Kind::Pixel &&
             (traits.strides[lanes.dim] == 1 ||
              (dim.kind == Kind::Group && traits.strides[lanes.dim] < lanes.count * kMostGroupChannels));
    }
    return operand == Operand::B || !traits.unit || shape_.gemm.dims[*traits.unit].kind != Kind::Pixel;
  }

  // A few groups of a wide tensor fall into few cache sets, which matters if many taps read them.
  bool is_reread_by_taps() const {
    constexpr int64_t kManyTaps = 9;
    int64_t taps = 1;
    for (const int dim : shape_.dims(Kind::Tap)) taps *= shape_.extents[dim];
    return taps >= kManyTaps && channels_.size() > 1;
  }

  // If the tile takes one tap of a plain filter, each weight lies in a cache line of its own. Once a panel's
  // lines overflow L1, every broadcast misses it, and a copy soon pays.
  bool weights_thrash() const {
    const std::optional<int> tap = shape_.find(Role::K, Kind::Tap);
    if (!along_pixels() || !tap || std::abs(shape_.of(Operand::B).strides[*tap]) != 1 ||
        draft_.covered(*tap) > 1)
      return false;
    int64_t taps = 1;
    for (const int dim : shape_.dims(Kind::Tap)) taps *= shape_.extents[dim];
    int64_t size = std::min<int64_t>(kCoreLineBytes, taps * shape_.of(Operand::B).element_bytes);
    size *= shape_.extents[shape_.find(Role::K, Kind::Channel).value()];
    for (const int dim : channels_) size *= draft_.covered(dim);
    return 2 * size > proposals_.target.near_cache_bytes &&
           turns_left(draft_, shape_.dims(Role::M)) >= kTilesThatPayForCopy;
  }

  std::vector<Staging> stagings() const {
    const bool chosen_layout = !shape_.formulation.weights.empty();
    const bool may_a = shape_.of(Operand::A).affine &&
                       (is_weight_gradient() || !is_convenient(Operand::A) || is_reread_by_taps());
    // Weights in the tile's own layout are only worth a copy that turns them into floats.
    const bool may_b = is_weight_gradient() || !chosen_layout ||
                       (!is_convenient(Operand::B) && is_float(shape_.gemm.accumulator()));
    std::vector<Staging> choices(1);
    if (may_b) choices.push_back({.b = true});
    if (may_a && (chosen_layout || is_convenient(Operand::B))) choices.push_back({.a = true});
    if (may_a && may_b) choices.push_back({.a = true, .b = true});
    if (may_b && !is_weight_gradient() && weights_thrash())
      std::erase_if(choices, [](Staging one) { return !one.b; });
    return choices;
  }

  const Proposals& proposals_;
  std::shared_ptr<const Shape> owner_;
  const Shape& shape_;
  const RegisterTile& tile_;
  Draft draft_;                // of the tile alone
  std::vector<int> channels_;  // groups, then n's channels, and its phases if they fill the lanes
  std::vector<int> phases_;    // otherwise
  std::optional<Dot> dot_;
  std::vector<Staging> stagings_;
};

// The blockings of a formulation's tiles, each prepared when it is first asked for.
class Blockings {
 public:
  Blockings(const Proposals& proposals, std::shared_ptr<const Shape> shape)
      : proposals_(proposals),
        shape_(std::move(shape)),
        families_(register_tiles(*shape_, proposals.target)) {
    const auto streams = [&](const RegisterTile& tile) { return tag_of(tile) == proposals.packed_as; };
    for (std::vector<RegisterTile>& family : families_) {
      if (!proposals.packed_as.empty() && std::ranges::any_of(family, streams))
        std::erase_if(family, std::not_fn(streams));
    }
  }

  // The grids refer to this object.
  void add_grids(std::vector<Grid>& grids) {
    for (const std::vector<RegisterTile>& family : families_) {
      grids.push_back(
          {concat({family.size()}, of(family[family.size() / 2]).choices()),
           [this, &family](std::span<const int> point) { of(family[point[0]]).propose(point.subspan(1)); }});
    }
  }

 private:
  std::string tag_of(const RegisterTile& tile) const {
    return weights_tag(*shape_, tile, static_cast<int>(proposals_.problem.axes.size()));
  }

  const Blocking& of(const RegisterTile& tile) {
    if (const auto found = blockings_.find(&tile); found != blockings_.end()) return found->second;
    Formulation formulation = shape_->formulation;
    if (std::string tag = tag_of(tile); proposals_.lays_out_weights() || tag == proposals_.packed_as)
      formulation.weights = std::move(tag);
    std::shared_ptr<const Shape>& laid_out = by_layout_[formulation.weights];
    if (!laid_out) laid_out = formulation.weights.empty() ? shape_ : proposals_.shape(formulation);
    return blockings_.try_emplace(&tile, proposals_, laid_out, tile).first->second;
  }

  const Proposals& proposals_;
  std::shared_ptr<const Shape> shape_;
  std::vector<std::vector<RegisterTile>> families_;
  std::map<std::string, std::shared_ptr<const Shape>> by_layout_;
  std::map<const RegisterTile*, Blocking> blockings_;
};

// Pixels as they are and fused, from the tensor or from a channels-last copy of it, or else as channels.
std::vector<Formulation> formulations(const Shape& plain) {
  const auto along_pixels = [&](Operand operand) {
    const std::optional<int> unit = plain.of(operand).unit;
    return unit && plain.gemm.dims[*unit].kind != Kind::Channel && plain.gemm.dims[*unit].kind != Kind::Group;
  };
  const bool is_weight_gradient = plain.is_weight_gradient();
  std::vector<int> pixels = plain.dims(Kind::Pixel);
  if (!along_pixels(Operand::A) && !along_pixels(is_weight_gradient ? Operand::B : Operand::C))
    pixels = concat(plain.dims(Kind::Sample), pixels);
  std::vector<Formulation> all = {{}};
  if (pixels.size() > 1) all.push_back(with_fusion({}, plain, "p", pixels));
  if (along_pixels(Operand::A) && !is_weight_gradient) {
    for (Formulation formulation : std::vector(all)) {
      formulation.repack[0] = true;
      all.push_back(std::move(formulation));
    }
  }
  all.push_back({.flat = true});
  return all;
}

}  // namespace

void propose_vector_tiles(const Proposals& proposals) {
  const bool is_weight_gradient = proposals.plain->is_weight_gradient();
  std::deque<Blockings> all;
  std::vector<Grid> grids;
  for (const Formulation& formulation : formulations(*proposals.plain)) {
    const std::shared_ptr<const Shape> shape = proposals.shape(formulation);
    // The innermost loop would have to divide.
    if (!shape || (is_weight_gradient && !formulation.fusions.empty() &&
                   !(shape->of(Operand::A).affine && shape->of(Operand::B).affine)))
      continue;
    all.emplace_back(proposals, shape).add_grids(grids);
  }
  proposals.explore(grids);
}

}  // namespace convjit

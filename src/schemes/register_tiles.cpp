#include "schemes/register_tiles.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

constexpr int64_t kMostUnrolledTaps = 32;
constexpr int64_t kMostUnrolledChannels = 4;
constexpr int64_t kMostVectors = 4;
constexpr int64_t kMostRows = 12;  // each may need a scalar register for its address
constexpr int64_t kMostWindowRows = 14;
// Tiles that compute this much less of use than the best of their family are not worth modelling.
constexpr double kWorthKeeping = 0.8;

class Enumeration {
 public:
  Enumeration(const Shape& shape, const Target& target)
      : shape_(shape),
        lanes_(target.vector_bytes / bytes(shape.gemm.accumulator())),
        all_registers_(target.registers),
        group_(shape.find(Role::Batch, Kind::Group)),
        channel_(shape.find(Role::N, Kind::Channel).value()),
        pixel_(shape.find(Role::M, Kind::Pixel)),
        row_(pixel_ ? *pixel_ : shape.find(Role::M, Kind::Channel).value()),
        summed_(pixel_ ? shape.find(Role::K, Kind::Channel).value()
                       : shape.find(Role::K, Kind::Pixel).value()),
        dot_(pixel_ ? dot_product(shape.gemm, target) : std::nullopt) {}

  std::vector<std::vector<RegisterTile>> run() && {
    const int64_t channels = shape_.extents[channel_];
    const bool narrow = 2 * channels <= lanes_;
    const auto add_with_dots = [&](RegisterTile lanes, int across) {
      const bool whole_words = dot_ && shape_.extents[summed_] % dot_->depth() == 0;
      if (!whole_words || dot_->slots >= dot_->depth()) add_family(lanes, across, row_);
      if (!dot_ || (across == group_ && !whole_words)) return;
      lanes.depth = {{summed_, dot_->depth()}};
      add_family(lanes, across, row_);
    };
    if (channels > 1 || !group_) add_with_dots({.columns = {vector_of(channel_)}}, channel_);
    if (group_ && narrow) {
      add_with_dots({.columns = {{channel_, channels},
                                 {*group_, std::min(lanes_ / channels, shape_.extents[*group_])}}},
                    *group_);
    }
    const ViewTraits& a = shape_.of(Operand::A);
    const bool along_rows = a.unit == row_ || shape_.of(Operand::C).unit == row_;
    if (a.affine && shape_.extents[row_] > 1 && (along_rows || channels < lanes_)) {
      // With one channel, the rows of the tile are rows of the image.
      const std::vector<int> rows = shape_.dims(Role::M);
      const bool image = channels == 1 && pixel_ && rows.size() > 1;
      add_family({.columns = {vector_of(row_)}}, row_, image ? rows[rows.size() - 2] : channel_);
    }
    if (a.unit == summed_ && shape_.extents[summed_] >= lanes_ && (channels < lanes_ || !pixel_)) {
      const int64_t most = std::min<int64_t>(lanes_ * (dot_ ? dot_->depth() : 1),
                                             std::bit_floor<uint64_t>(shape_.extents[summed_]));
      add_family({.depth = {{summed_, most}}}, channel_, row_);
    }
    return std::move(families_);
  }

 private:
  Factor vector_of(int dim) const { return {dim, power_of_two_tile(shape_.extents[dim], lanes_)}; }

  // Tiles of some vectors along `across` by some rows along `down`.
  void add_family(const RegisterTile& lanes, int across, int down) {
    std::vector<std::pair<double, RegisterTile>> family;
    const bool dots = dot_ && !lanes.depth.empty();
    flips_ = dots && dot_->flips();
    // Products of short pairs pass through registers of their own, and a flip needs its constant.
    registers_ = all_registers_ - (flips_ ? 1 : dots && dot_->a == Scalar::S16 ? 2 : 0);
    summed_steps_ = lanes.draft(shape_).left(summed_);
    const int64_t all_vectors = lanes.draft(shape_).left(across);
    for (int64_t vectors = 1; vectors <= std::min(all_vectors, kMostVectors); vectors++) {
      for (const std::vector<Factor>& taps : tap_choices(down)) {
        int64_t tap_count = 1;
        for (const Factor& tap : taps) tap_count *= tap.count;
        // With their taps unrolled, so are the phases, and the planner drops the products that do not exist.
        const std::vector<Factor> phases =
            pixel_ && !taps.empty() ? phases_of(taps[0].dim) : std::vector<Factor>{};
        const int64_t phase_count = phases.empty() ? 1 : phases[0].count;
        // Taps that are results belong to A, whose vectors they may be.
        const int64_t most = !pixel_ && across == row_
                                 ? most_rows(false, vectors * tap_count, 1, 1)
                                 : most_rows(across == group_, vectors, phase_count, tap_count);
        for (const int64_t rows : even_tiles(shape_.extents[down], 1, most, across == group_ ? 5 : 3)) {
          const std::vector<Factor> window = concat<Factor>(concat({{down, rows}}, phases), taps);
          RegisterTile tile = lanes;
          // Groups share no operand, so each is finished before the next is begun.
          tile.unroll =
              across == group_ ? concat(window, {{across, vectors}}) : concat({{across, vectors}}, window);
          const double merit = efficiency(tile, across == group_, vectors * phase_count, rows, tap_count);
          for (RegisterTile& unrolled :
               with_unrolled_sum(tile, across, rows, rows * vectors * phase_count, tap_count))
            family.emplace_back(merit, std::move(unrolled));
        }
      }
    }
    double best = 0;
    for (const auto& [merit, tile] : family) best = std::max(best, merit);
    std::vector<RegisterTile> kept;
    for (auto& [merit, tile] : family) {
      if (merit >= kWorthKeeping * best) kept.push_back(std::move(tile));
    }
    if (!kept.empty()) families_.push_back(std::move(kept));
  }

  // Where taps are summed, unrolling those that slide along the rows lets them share loads. Where they are
  // results, they are more rows.
  std::vector<std::vector<Factor>> tap_choices(int down) const {
    std::vector<std::vector<Factor>> choices = {{}};
    if (pixel_) {
      const std::optional<int> tap = shape_.tap_of(down);
      const bool few_channels = shape_.extents[channel_] <= 2 * lanes_ || summed_steps_ <= lanes_;
      if (tap && shape_.extents[*tap] <= kMostUnrolledTaps && few_channels)
        choices.push_back({{*tap, shape_.extents[*tap]}});
      return choices;
    }
    const std::vector<int> taps = shape_.dims(Kind::Tap);
    if (taps.empty()) return choices;
    for (const int64_t count : even_tiles(shape_.extents[taps.back()], 1, registers_ - 3, 2)) {
      if (count > 1) choices.push_back({{taps.back(), count}});
    }
    if (taps.size() > 1 && shape_.extents[row_] < kMostUnrolledChannels) {
      const int outer = taps[taps.size() - 2];
      choices.push_back({{taps.back(), shape_.extents[taps.back()]}, {outer, shape_.extents[outer]}});
    }
    return choices;
  }

  std::vector<Factor> phases_of(int tap) const {
    for (const ViewTraits::Window& window : shape_.of(Operand::B).windows) {
      for (const int phase : shape_.dims(Kind::Phase)) {
        if (window.factors[tap] != 0 && window.factors[phase] != 0) return {{phase, shape_.extents[phase]}};
      }
    }
    return {};
  }

  // Beside the sums, registers hold one operand's values and a single value of the other.
  int64_t most_rows(bool groups, int64_t vectors, int64_t phases, int64_t taps) const {
    const int64_t shared = (groups ? 1 : vectors) * phases;
    vectors *= phases;
    if (!pixel_)
      return std::max((registers_ - 1 - shared) / (vectors * taps),
                      (registers_ - 1) / ((vectors + 1) * taps));
    // A window's taps are live together, but no more of them than there are rows.
    const int64_t most =
        std::max((registers_ - 1 - shared * taps) / vectors, (registers_ - 1) / (vectors + shared));
    return std::min(most - (flips_ ? 1 : 0), taps > 1 ? kMostWindowRows : kMostRows);
  }

  // The share of the multipliers' time that is of use, if only they and the loads counted.
  double efficiency(const RegisterTile& tile, bool groups, int64_t vectors, int64_t rows,
                    int64_t taps) const {
    constexpr double kSumsInFlight = 8;
    const Draft draft = tile.draft(shape_);
    double useful = 1;
    for (int dim = 0; dim < std::ssize(shape_.extents); dim++)
      useful *= static_cast<double>(shape_.extents[dim]) /
                static_cast<double>(draft.left(dim) * draft.covered(dim));
    const int64_t row_loads = pixel_ ? rows + taps - 1 : rows * taps;
    const int64_t loads = (groups ? vectors : 1) * row_loads + vectors * (pixel_ ? taps : 1);
    const auto products = static_cast<double>(vectors * rows * taps);
    const double sums = pixel_ ? static_cast<double>(vectors * rows) : products;
    return useful * std::min(1.0, sums / kSumsInFlight) * products /
           (products + 0.5 * static_cast<double>(loads));
  }

  // The pixels that a row of results reads.
  int64_t window(int64_t rows, int64_t taps) const {
    for (const ViewTraits::Window& window : shape_.of(Operand::A).windows) {
      if (window.factors[row_] != 0) return (rows - 1) * std::min(taps, window.factors[row_]) + taps;
    }
    return rows * taps;
  }

  std::vector<RegisterTile> with_unrolled_sum(RegisterTile tile, int across, int64_t rows, int64_t sums,
                                              int64_t taps) const {
    if (!pixel_) return {tile};
    std::vector<RegisterTile> variants;
    const int64_t channels = summed_steps_;
    if (across == group_ && channels > 1 && taps == 1 && sums + channels + 2 <= registers_) {
      // One vector holds every channel of a pixel's groups.
      variants.push_back(tile);
      variants[0].unroll.insert(variants[0].unroll.begin(), {summed_, channels});
    }
    // Shuffles across 16 bytes keep their patterns in registers too.
    const int64_t patterns = channels > kMostUnrolledChannels ? channels : 0;
    if (across == group_ && channels > 1 && taps > 1 &&
        sums + window(rows, taps) + taps + patterns + 1 <= registers_) {
      // Likewise, if those vectors stay in registers while the channels take their turns.
      variants.push_back(tile);
      variants.back().unroll.insert(variants.back().unroll.end() - 1, {summed_, channels});
    }
    if (const std::optional<int> tap = shape_.tap_of(row_); tap && across == row_ && channels == 1) {
      if (shape_.extents[*tap] * taps <= kMostUnrolledTaps)
        tile.unroll.push_back({*tap, shape_.extents[*tap]});
    }
    const int64_t steps = tile.draft(shape_).left(summed_);
    const bool whole_vectors = tile.depth.empty() || shape_.extents[summed_] % tile.depth[0].count == 0;
    int64_t count = taps == 1 && across != group_ && whole_vectors ? kMostUnrolledChannels : 1;
    while (steps % count != 0) count--;
    tile.unroll.push_back({summed_, count});
    variants.push_back(std::move(tile));
    return variants;
  }

  const Shape& shape_;
  int64_t lanes_;
  int64_t all_registers_;
  std::optional<int> group_;
  int channel_;
  std::optional<int> pixel_;  // none where the result is the weights
  int row_;
  int summed_;
  std::optional<Dot> dot_;
  std::vector<std::vector<RegisterTile>> families_;
  // Of the family being added:
  int64_t registers_ = 0;
  int64_t summed_steps_ = 0;
  bool flips_ = false;
};

}  // namespace

Draft RegisterTile::draft(const Shape& shape) const {
  Draft draft(shape);
  draft.add(Binding::Depth, depth).add(Binding::Columns, columns).add(Binding::Unroll, unroll);
  return draft;
}

std::vector<std::vector<RegisterTile>> register_tiles(const Shape& shape, const Target& target) {
  return Enumeration(shape, target).run();
}

std::string weights_tag(const Shape& shape, const RegisterTile& tile, int spatial_rank) {
  const Draft draft = tile.draft(shape);
  const int channel = shape.find(Role::N, Kind::Channel).value();
  const bool output_channels = shape.gemm.dims[channel].name == "oc";
  const char letter = output_channels ? 'b' : 'c';
  const char other = output_channels ? 'c' : 'b';
  const std::string taps = std::string("def").substr(0, spatial_rank);
  const auto in_lanes = [&](int dim) {
    return std::any_of(tile.columns.begin(), tile.columns.end(),
                       [&](const Factor& f) { return f.dim == dim && f.count > 1; });
  };
  const auto capital = [](char c) { return static_cast<char>(c - 'a' + 'A'); };
  const std::optional<int> group = shape.find(Role::Batch, Kind::Group);
  const int64_t block = draft.covered(channel);
  const bool words = !tile.depth.empty() && !tile.columns.empty();
  const char summed = words ? capital(other) : other;
  const std::string word = words ? format("{}{}", tile.depth[0].count, other) : "";
  if (group && in_lanes(*group)) {
    return format("A{}{}{}{}a{}{}", block > 1 ? capital(letter) : letter, taps, summed, draft.covered(*group),
                  block > 1 ? format("{}{}", block, letter) : "", word);
  }
  if (words && in_lanes(channel))
    return format("a{}{}{}{}{}{}", capital(letter), taps, summed, block, letter, word);
  const bool other_in_lanes = !tile.depth.empty() || (!in_lanes(channel) && shape.sums_pixels());
  if (block == 1 || other_in_lanes) return format("a{}{}{}", letter, taps, other);
  return format("a{}{}{}{}{}", capital(letter), taps, other, block, letter);
}

}  // namespace convjit

#include "schemes/register_tiles.h"

#include <algorithm>
#include <bit>

#include "outline/registers.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

constexpr int64_t kMostUnrolledTaps = 32;
constexpr int64_t kMostUnrolledChannels = 4;
constexpr int64_t kMostVectors = 4;
constexpr int64_t kFewestPhases = 5;   // that are worth a vector of their own
constexpr int64_t kFewestSamples = 8;  // that fill a tile
constexpr int64_t kMostRows = 12;      // each may need a scalar register for its address
constexpr int64_t kMostWindowRows = 14;
// Tiles that compute this much less of use than the best of their family are not worth modelling.
constexpr double kWorthKeeping = 0.8;

// What a tile's vectors follow one another along. Groups share no operand.
enum class Along : uint8_t { Channels, Groups };

class Enumeration {
 public:
  Enumeration(const Shape& shape, const Target& target)
      : shape_(shape),
        lanes_(target.vector_bytes / bytes(shape.gemm.accumulator())),
        target_(target),
        group_(shape.find(Role::Batch, Kind::Group)),
        channel_(shape.find(Role::N, Kind::Channel).value()),
        is_weight_gradient_(shape.is_weight_gradient()),
        row_(shape.find(Role::M, is_weight_gradient_ ? Kind::Channel : Kind::Pixel).value()),
        summed_(shape.find(Role::K, is_weight_gradient_ ? Kind::Pixel : Kind::Channel).value()),
        dot_(!is_weight_gradient_ ? dot_product(shape.gemm, target) : std::nullopt) {}

  std::vector<std::vector<RegisterTile>> run() && {
    const int64_t channels = shape_.extents[channel_];
    const bool narrow = 2 * channels <= lanes_;
    const auto add_with_dots = [&](RegisterTile lanes, int across) {
      const bool whole_words = dot_ && shape_.extents[summed_] % dot_->depth() == 0;
      if (!whole_words || dot_->slots >= dot_->depth()) {
        add_family(lanes, across, row_);
        add_sample_family(lanes, across);
      }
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
      const bool image = channels == 1 && !is_weight_gradient_ && rows.size() > 1;
      add_family({.columns = {vector_of(row_)}}, row_, image ? rows[rows.size() - 2] : channel_);
      // A few phases are interleaved on their way to a result whose pixels are contiguous.
      const std::optional<int> unit = shape_.of(Operand::C).unit;
      if (is_phase(unit) && channels > 1) add_family({.columns = {vector_of(row_)}}, *unit, channel_);
    }
    // Too few pixels do not pay for transposing the weights.
    int64_t pixels = 1;
    for (const int dim : shape_.dims(Role::M)) pixels *= shape_.extents[dim];
    const bool few_pixels = pixels < lanes_ && shape_.of(Operand::B).unit == summed_;
    if (a.unit == summed_ && shape_.extents[summed_] >= lanes_ &&
        (channels < lanes_ || is_weight_gradient_ || few_pixels)) {
      const int64_t most = std::min<int64_t>(lanes_ * (dot_ ? dot_->depth() : 1),
                                             std::bit_floor<uint64_t>(shape_.extents[summed_]));
      add_family({.depth = {{summed_, most}}}, channel_, row_);
    }
    add_phase_families();
    add_whole_rows();
    return std::move(families_);
  }

 private:
  bool is_phase(std::optional<int> dim) const { return dim && shape_.gemm.dims[*dim].kind == Kind::Phase; }

  // A tile of one pixel in several samples skips every tap in the padding. It gives up the loads that a
  // window shares, which groups depend on.
  void add_sample_family(const RegisterTile& lanes, int across) {
    const std::optional<int> samples = shape_.find(Role::M, Kind::Sample);
    const std::optional<int> tap = shape_.tap_of(row_);
    if (!tap || shape_.extent(samples) < kFewestSamples) return;
    for (const ViewTraits::Window& window : shape_.of(Operand::A).windows) {
      const auto reach = [&](int dim) { return window.factors[dim] * (shape_.extents[dim] - 1); };
      const int64_t padded = reach(row_) + reach(*tap) + 1;
      if (window.factors[row_] != 0 &&
          padded >= (across == group_ ? 4 * window.extent : 3 * window.extent / 2))
        add_family(lanes, across, samples.value());
    }
  }

  // Where the weights' taps and the result's pixels are contiguous, so are the phases of a large stride.
  void add_phase_families() {
    const std::optional<int> phase = shape_.of(Operand::B).unit;
    if (!is_phase(phase) || shape_.extents[*phase] < kFewestPhases) return;
    const std::vector<int> rows = shape_.dims(Role::M);
    const auto down = std::find_if(rows.rbegin(), rows.rend(), [&](int d) { return shape_.extents[d] > 1; });
    for (const int across : {*phase, channel_}) {
      if (across == *phase || shape_.extents[across] > 1)
        add_family({.columns = {vector_of(*phase)}}, across, down == rows.rend() ? row_ : *down);
    }
  }

  // If a tile has all the pixels and taps of a row of known length, the planner drops its products with the
  // padding: 2 of 21 in a row of 7.
  void add_whole_rows() {
    const std::optional<int> tap = shape_.tap_of(row_);
    const int64_t pixels = shape_.extents[row_];
    if (is_weight_gradient_ || dot_ || !tap || !as_constant(shape_.gemm.dims[row_].extent) ||
        shape_.extents[*tap] > kMostUnrolledTaps || shape_.extents[channel_] < lanes_ ||
        !shape_.dims(Kind::Phase).empty())
      return;
    registers_ = tile_registers(std::nullopt, target_);
    const int64_t taps = shape_.extents[*tap];
    std::vector<RegisterTile> family;
    for (int64_t vectors = 1; vectors <= std::min(shape_.extents[channel_] / lanes_, kMostVectors);
         vectors++) {
      if (pixels <= most_rows(Along::Channels, vectors, 1, taps))
        family.push_back({.columns = {vector_of(channel_)},
                          .unroll = {{channel_, vectors}, {row_, pixels}, {*tap, taps}}});
    }
    if (!family.empty()) families_.push_back(std::move(family));
  }

  Factor vector_of(int dim) const { return {dim, power_of_two_tile(shape_.extents[dim], lanes_)}; }

  // Tiles of some vectors along `across` by some rows along `down`.
  void add_family(const RegisterTile& lanes, int across, int down) {
    std::vector<std::pair<double, RegisterTile>> family;
    const Along along = across == group_ ? Along::Groups : Along::Channels;
    const bool dots = dot_ && !lanes.depth.empty();
    flips_ = dots && dot_->flips();
    registers_ = tile_registers(dots ? dot_ : std::nullopt, target_);
    summed_steps_ = lanes.draft(shape_).left(summed_);
    const int64_t all_vectors = lanes.draft(shape_).left(across);
    for (int64_t vectors = 1; vectors <= std::min(all_vectors, kMostVectors); vectors++) {
      for (const std::vector<Factor>& taps : tap_choices(down)) {
        if (!taps.empty() && (lanes.has_phases(shape_) || is_phase(across))) continue;
        int64_t tap_count = 1;
        for (const Factor& tap : taps) tap_count *= tap.count;
        // With their taps unrolled, so are the phases, and the planner drops the products that do not exist.
        const std::vector<Factor> phases =
            !is_weight_gradient_ && !taps.empty() ? phases_of(taps[0].dim) : std::vector<Factor>{};
        const int64_t phase_count = phases.empty() ? 1 : phases[0].count;
        // Taps that are results belong to A, whose vectors they may be.
        const int64_t most = is_weight_gradient_ && across == row_
                                 ? most_rows(Along::Channels, vectors * tap_count, 1, 1)
                                 : most_rows(along, vectors, phase_count, tap_count);
        for (const int64_t rows : even_tiles(shape_.extents[down], 1, most, across == group_ ? 5 : 3)) {
          const std::vector<Factor> window = concat<Factor>(concat({{down, rows}}, phases), taps);
          RegisterTile tile = lanes;
          // Groups share no operand, so each is finished before the next is begun.
          tile.unroll =
              across == group_ ? concat(window, {{across, vectors}}) : concat({{across, vectors}}, window);
          const double merit = efficiency(tile, along, vectors * phase_count, rows, tap_count);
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
    if (!is_weight_gradient_) {
      const std::optional<int> tap = shape_.tap_of(down);
      const bool few_channels = shape_.extents[channel_] <= 2 * lanes_ || summed_steps_ <= lanes_;
      if (tap && shape_.extents[*tap] <= kMostUnrolledTaps && few_channels)
        choices.push_back({{*tap, shape_.extents[*tap]}});
      return choices;
    }
    const std::vector<int> taps = shape_.dims(Kind::Tap);
    if (taps.empty()) return choices;
    for (const int64_t count : even_tiles(shape_.extents[taps.back()], 1, registers_ - 2, 2)) {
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

  // Beside the sums, registers hold the values of either operand.
  int64_t most_rows(Along along, int64_t vectors, int64_t phases, int64_t taps) const {
    const int64_t shared = (along == Along::Groups ? 1 : vectors) * phases;
    vectors *= phases;
    if (is_weight_gradient_)
      return std::max((registers_ - shared) / (vectors * taps), registers_ / ((vectors + 1) * taps));
    // A window's taps are live together, but no more of them than there are rows.
    const int64_t most = std::max((registers_ - shared * taps) / vectors, registers_ / (vectors + shared));
    return std::min(most - (flips_ ? 1 : 0), taps > 1 ? kMostWindowRows : kMostRows);
  }

  // The share of the multipliers' time that is of use, if only they and the loads counted.
  double efficiency(const RegisterTile& tile, Along along, int64_t vectors, int64_t rows,
                    int64_t taps) const {
    constexpr double kSumsInFlight = 8;
    const Draft draft = tile.draft(shape_);
    double useful = 1;
    for (int dim = 0; dim < std::ssize(shape_.extents); dim++)
      useful *= static_cast<double>(shape_.extents[dim]) /
                static_cast<double>(draft.left(dim) * draft.covered(dim));
    const int64_t row_loads = !is_weight_gradient_ ? rows + taps - 1 : rows * taps;
    const int64_t loads =
        (along == Along::Groups ? vectors : 1) * row_loads + vectors * (!is_weight_gradient_ ? taps : 1);
    const auto products = static_cast<double>(vectors * rows * taps);
    const double sums = !is_weight_gradient_ ? static_cast<double>(vectors * rows) : products;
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
    if (is_weight_gradient_) return {tile};
    std::vector<RegisterTile> variants;
    const int64_t channels = summed_steps_;
    if (across == group_ && channels > 1 && taps == 1 && sums + channels + 1 <= registers_) {
      // One vector holds every channel of a pixel's groups.
      variants.push_back(tile);
      variants[0].unroll.insert(variants[0].unroll.begin(), {summed_, channels});
    }
    // Shuffles across 16 bytes keep their patterns in registers too.
    const int64_t patterns = channels > kMostUnrolledChannels ? channels : 0;
    if (across == group_ && channels > 1 && taps > 1 &&
        sums + window(rows, taps) + taps + patterns <= registers_) {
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
  const Target& target_;
  std::optional<int> group_;
  int channel_;
  bool is_weight_gradient_;
  int row_;
  int summed_;
  std::optional<Dot> dot_;
  std::vector<std::vector<RegisterTile>> families_;
  // These describe the family that is being added.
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

bool RegisterTile::has_phases(const Shape& shape) const {
  return !columns.empty() && shape.gemm.dims[columns[0].dim].kind == Kind::Phase;
}

std::vector<std::vector<RegisterTile>> register_tiles(const Shape& shape, const Target& target) {
  return Enumeration(shape, target).run();
}

std::string weights_tag(const Shape& shape, const RegisterTile& tile, int spatial_rank) {
  const Draft draft = tile.draft(shape);
  const int channel = shape.find(Role::N, Kind::Channel).value();
  const bool output_channels = shape.is_output_channel(channel);
  const char letter = output_channels ? 'b' : 'c';
  const char other = output_channels ? 'c' : 'b';
  const std::string taps = std::string("def").substr(0, spatial_rank);
  if (tile.has_phases(shape)) return format("a{}{}{}", letter, other, taps);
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
  const bool other_in_lanes = !tile.depth.empty() || (!in_lanes(channel) && shape.is_weight_gradient());
  if (block == 1 || other_in_lanes) return format("a{}{}{}", letter, taps, other);
  return format("a{}{}{}{}{}", capital(letter), taps, other, block, letter);
}

}  // namespace convjit

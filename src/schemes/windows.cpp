// Tilings in which a thread has a few neighbouring results and unrolls their taps, so that each loaded
// element serves several of them.
#include <algorithm>

#include "outline/estimate.h"
#include "outline/registers.h"
#include "schemes/schemes.h"
#include "target/transfers.h"

namespace convjit {
namespace {

constexpr int64_t kMostChannelPairs = 16;  // per group; with more, a matrix multiply is the better fit
constexpr int64_t kMostProducts = 1600;    // unrolled, counting lanes
constexpr int64_t kMostSums = 100;
constexpr int64_t kMessageSums = 56;  // of a thread whose warp reads with block messages
constexpr int64_t kMostHeld = 100;
constexpr int64_t kMostTaps = 32;  // unrolled along one axis

constexpr int64_t kMostPhases = 4;        // unrolled along one axis
constexpr int64_t kOddTile = 7;           // Sides that halve from 224 end in multiples of it.
constexpr int64_t kWeightsInFlight = 16;  // where a thread does not hold them all
constexpr int64_t kMostDirectPixels = 8;  // of a thread that sums over them straight from memory
// These shape a block.
constexpr int64_t kSmallBlock = 128;  // threads
constexpr int64_t kMostGroupBytes = 160;
constexpr int64_t kPixelsBesideGroups = 28;
constexpr int64_t kThreadsAlongRow = 64;
constexpr int64_t kThreadsAlongLongFilter = 8;
constexpr int64_t kEnoughThreads = 1024;  // resident on a multiprocessor

// How a thread gets its input, and its weights.
struct Reading {
  bool staged = false;
  bool holds = false;
};

class WindowScheme {
 public:
  WindowScheme(const Proposals& proposals, std::shared_ptr<const Shape> shape)
      : proposals_(proposals),
        handle_(std::move(shape)),
        shape_(*handle_),
        pixels_(shape_.dims(Kind::Pixel)),
        group_(shape_.find(Role::Batch, Kind::Group)) {
    w_ = pixels_.back();
    if (pixels_.size() > 1) h_ = pixels_[pixels_.size() - 2];
    is_weight_gradient_ = shape_.is_weight_gradient();
    along_groups_ = group_ && std::abs(shape_.of(Operand::A).strides[*group_]) <
                                  std::abs(shape_.of(Operand::A).strides[w_]);
  }

  void propose() {
    const int64_t widest = kChunkBytes / shape_.of(Operand::A).element_bytes;
    std::vector<int64_t> vectors;
    for (int64_t vector = along_groups_ ? std::min<int64_t>(2, widest) : 1;
         vector <= (along_groups_ ? widest : 1); vector *= 2) {
      if (vector <= 2 || shape_.extent(group_) % vector == 0) vectors.push_back(vector);
    }
    if (const int64_t vector = message_vector(); vector != 0) vectors = {vector};
    std::vector<int64_t> wides = counts(
        w_, along_groups_ ? std::vector<int64_t>{2, 4, kOddTile, 8, 2 * kOddTile, 16}
                          : std::vector<int64_t>{1, 2, 4, shape_.extents[w_] == kOddTile ? kOddTile : 8});
    std::vector<int64_t> talls = h_ ? counts(*h_, {1, 2, 4, kOddTile}) : std::vector<int64_t>{1};
    // A message takes as long to set up as many products, so only large tiles repay it.
    if (message_vector() != 0 && h_ && shape_.dims(Kind::Phase).empty()) {
      const int64_t taps = shape_.extent(shape_.tap_of(w_)) * shape_.extent(shape_.tap_of(*h_));
      const auto keep_largest = [&](std::vector<int64_t>& choices, int64_t beside) {
        while (choices.size() > 1 &&
               choices.back() * beside * vectors[0] > std::min(kMessageSums, kMostProducts / taps))
          choices.pop_back();
        choices.erase(choices.begin(), choices.end() - 1);
      };
      std::erase(wides, 16);
      keep_largest(wides, std::min<int64_t>(talls.back(), 4));
      keep_largest(talls, wides[0]);
    }
    const Grid grid{{vectors.size(), wides.size(), talls.size()}, [&](std::span<const int> point) {
                      thread_tile(vectors[point[0]], wides[point[1]], talls[point[2]]);
                    }};
    proposals_.explore({&grid, 1});
  }

 private:
  // The groups of a thread with which a warp reads them in one message and under one mask, or 0 if it cannot.
  int64_t message_vector() const {
    const Target& target = proposals_.target;
    const ViewTraits& traits = shape_.of(Operand::A);
    if (!target.block_messages || !along_groups_ || is_weight_gradient_ || traits.strides[*group_] != 1 ||
        shape_.gemm.a->is_computed() || shape_.gemm.a->storage.alignment < kChunkBytes)
      return 0;
    // A rectangle takes many rows whatever their width, and its halves of words need no unpacking.
    for (const int word : target.rectangle_messages ? std::array{2, 4} : std::array{4, 2}) {
      const int64_t vector = word / traits.element_bytes;
      if (vector > 0 && shape_.extents[*group_] % (vector * target.lanes) == 0) return vector;
    }
    return 0;
  }

  // Sevens only where they divide, so that lengths that vary share their kernels.
  std::vector<int64_t> counts(int dim, std::vector<int64_t> choices) const {
    const int64_t extent = shape_.extents[dim];
    std::erase_if(choices, [&](int64_t count) {
      return count >= 2 * extent || (count % kOddTile == 0 && (extent % count != 0 || !h_));
    });
    return choices.empty() ? std::vector<int64_t>{1} : choices;
  }

  int64_t product(const Draft& draft, const std::function<bool(Role)>& counted) const {
    int64_t total = 1;
    for (int d = 0; d < std::ssize(shape_.extents); d++)
      total *= counted(shape_.gemm.dims[d].role) ? draft.covered(d) : 1;
    return total;
  }

  void thread_tile(int64_t vector, int64_t wide, int64_t tall) {
    pixels_per_thread_ = wide * tall;
    Draft draft(shape_);
    draft.add(Binding::Columns, group_, vector);
    for (const int channel : shape_.dims(Kind::Channel))
      draft.add(Binding::Unroll, channel, shape_.extents[channel]);
    for (const int phase : shape_.dims(Kind::Phase))
      draft.add(Binding::Unroll, phase, shape_.extents[phase] <= kMostPhases ? shape_.extents[phase] : 1);
    draft.add(along_groups_ || is_weight_gradient_ ? Binding::Unroll : Binding::Columns, w_, wide)
        .add(Binding::Unroll, h_, tall);
    const auto products = [&] { return product(draft, [](Role) { return true; }); };
    const auto sums = [&] { return product(draft, [](Role role) { return role != Role::K; }); };
    const std::vector<int> taps = shape_.dims(Kind::Tap);
    for (auto tap = taps.rbegin(); tap != taps.rend(); ++tap) {
      const int64_t count = even_tiles(shape_.extents[*tap], 1, kMostTaps, 1)[0];
      const bool fits =
          products() * count <= kMostProducts && (!is_weight_gradient_ || sums() * count <= kMostSums);
      if (!fits && (tap == taps.rbegin() || (tall > 2 && !is_weight_gradient_))) return;
      if (!fits) break;
      draft.add(Binding::Unroll, *tap, count);
    }
    if (sums() > kMostSums) return;
    const int64_t weights = product(draft, [](Role role) { return role != Role::M; });
    const bool all_taps =
        std::all_of(taps.begin(), taps.end(), [&](int tap) { return draft.left(tap) == 1; });
    const bool holds = !is_weight_gradient_ && all_taps && weights <= kMostHeld;
    const int64_t values = sums() + (holds ? weights : kWeightsInFlight);
    loaded_words_ = 0;
    for (const Operand operand : {Operand::A, Operand::B}) {
      if (operand == Operand::B && !is_weight_gradient_) break;
      const ViewTraits& traits = shape_.of(operand);
      loaded_words_ += footprint(traits, shape_.gemm.dims, operand, draft.tile(), Overlaps::Shared) *
                       traits.element_bytes / std::min<int64_t>(4, vector * traits.element_bytes);
    }
    for (const int64_t threads : {kSmallBlock, 2 * kSmallBlock}) {
      if (along_groups_) {
        const int64_t unit =
            message_vector() != 0
                ? proposals_.target.lanes
                : std::max<int64_t>(1, kChunkBytes / shape_.of(Operand::A).element_bytes / vector);
        const int64_t most =
            std::max<int64_t>(unit, kMostGroupBytes / shape_.of(Operand::A).element_bytes / vector);
        for (const int64_t across : even_tiles(draft.left(*group_), unit, most, 2)) {
          block_tile(Draft(draft).add(Binding::Threads, group_, across), threads / across, threads, holds,
                     values);
        }
      } else {
        block_tile(draft, threads, threads, holds, values);
      }
    }
  }

  void block_tile(Draft draft, int64_t room, int64_t threads, bool holds, int64_t values) {
    const auto spread = [&](std::optional<int> dim, int64_t most) {
      if (!dim || std::min(most, room) < 1) return;
      most = std::min(most, room);
      const int64_t left = draft.left(*dim);
      const int64_t count = h_ || dim != w_ ? even_tiles(left, 1, most, 1)[0] : power_of_two_tile(left, most);
      draft.add(Binding::Threads, dim, count);
      room /= count;
    };
    if (is_weight_gradient_) {
      for (const int tap : shape_.dims(Kind::Tap))
        spread(tap, draft.left(tap) <= room ? room : kThreadsAlongLongFilter);
    }
    spread(w_, !h_             ? room
               : along_groups_ ? std::max<int64_t>(1, kPixelsBesideGroups / draft.covered(w_))
                               : kThreadsAlongRow);
    spread(h_, room);
    if (pixels_.size() > 2) spread(pixels_[0], room);
    if (!along_groups_) spread(group_, room);
    for (const int sample : shape_.dims(Kind::Sample)) spread(sample, room);
    for (const bool staged : {false, true}) {
      if (staged && message_vector() != 0) break;
      const int registers = wanted_registers_with_loads(values, staged ? 0 : loaded_words_);
      const auto most = static_cast<int>(std::clamp<int64_t>(
          resident_blocks(threads, registers, proposals_.target), 1, kEnoughThreads / threads));
      // A loop that sums over many pixels straight from memory waits for its loads a few at a time.
      if (!staged && is_weight_gradient_ && proposals_.target.signals &&
          pixels_per_thread_ > kMostDirectPixels)
        continue;
      finish(draft, {staged, holds}, staged ? std::min(most, threads == kSmallBlock ? 3 : 2) : most);
      if (staged && most > 1) finish(draft, {staged, holds}, threads == kSmallBlock ? 2 : 1);
    }
  }

  void finish(Draft draft, Reading reading, int occupancy) {
    const auto [staged, holds] = reading;
    const std::vector<int> taps = shape_.dims(Kind::Tap);
    const std::vector<int> places = concat(shape_.dims(Kind::Sample), pixels_);
    const std::vector<int> weights =
        concat(concat(shape_.dims(Role::Batch), shape_.dims(Kind::Phase)), shape_.dims(Kind::Channel));
    if (is_weight_gradient_) {
      if (staged) draft.stage(Operand::A).stage(Operand::B);
      draft.rest(Binding::Loop, places).rest(Binding::Walk, concat(weights, taps));
    } else {
      draft.rest(Binding::Loop, taps);
      if (staged) draft.stage(Operand::A);
      // Where groups are far apart in memory there are many of them, and each block sees its own weights only
      // once.
      if (along_groups_ || !group_) {
        draft.rest(Binding::Walk, places);
        holds ? draft.hold(Operand::B) : draft.stage(Operand::B, 1);
        draft.rest(Binding::Blocks, weights);
      } else {
        draft.rest(staged ? Binding::Walk : Binding::Blocks,
                   concat(concat(shape_.dims(Kind::Sample), weights), pixels_));
      }
    }
    Tiling tiling = draft.finish();
    tiling.occupancy = occupancy;
    proposals_.add(handle_, tiling);
    if (!is_weight_gradient_) {
      if (!staged || !can_stage_residuals(shape_, proposals_.target)) return;
      for (tiling.input_slots = 1; tiling.input_slots <= 2; tiling.input_slots++)
        proposals_.add(handle_, tiling);
      return;
    }
    tiling.reduction = Reduction::Pieces;
    proposals_.add(handle_, tiling);
  }

  const Proposals& proposals_;
  std::shared_ptr<const Shape> handle_;
  const Shape& shape_;
  std::vector<int> pixels_;
  std::optional<int> group_;
  int w_ = 0;
  std::optional<int> h_;
  bool is_weight_gradient_ = false;
  bool along_groups_ = false;
  // These describe the tile at hand.
  int64_t pixels_per_thread_ = 1;
  int64_t loaded_words_ = 0;
};

}  // namespace

void propose_windows(const Proposals& proposals) {
  int64_t pairs = 1;
  for (const int channel : proposals.plain->dims(Kind::Channel)) pairs *= proposals.plain->extents[channel];
  if (pairs <= kMostChannelPairs) WindowScheme(proposals, proposals.plain).propose();
}

}  // namespace convjit

#include "outline/resources.h"

#include <algorithm>
#include <utility>

#include "outline/copies.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

constexpr int kDeepestRing = 8;                          // slots, where the tiling leaves their number open
constexpr int64_t kDriverSharedBytes = 1024;             // The driver keeps this much for each block.
constexpr int64_t kSpareBytes = 2 * kDriverSharedBytes;  // That, and room for what lies after the buffers.
// The assembler fits each wgmma, and this many registers beside its sum, into those that a thread starts
// with, whatever it gains later.
constexpr int kRegistersBesideSum = 26;
// A third slot lengthens the start and the end of a tile, which only a long sum repays.
constexpr int64_t kStepsForThreeSlots = 8;
// A lagged fill may take this many registers if the tiling leaves the slots open, and if it asks for several.
constexpr int kComfortableFetch = 32;
constexpr int kMostFetch = 128;

class Allocator {
 public:
  Allocator(const Outline& outline, const Tiling& tiling, const Nest& nest, const Target& target)
      : outline_(outline), demand_(outline.demand), tiling_(tiling), nest_(nest), target_(target) {
    for (const BufferDemand& buffer : demand_.buffers) {
      step_bytes_ += buffer.slot_bytes;
      fetch_registers_ += buffer.fetch_registers;
    }
  }

  Result<Resources> run() && {
    const Result<int> lagged = lagged_slots();
    if (!lagged) return lagged.rejection();
    if (*lagged > 1) {
      made_.buffers.assign(demand_.buffers.size(), {LaggedFill{}, *lagged});
    } else if (std::optional<Rejection> rejection = form_rings()) {
      return *rejection;
    }
    if (std::optional<Rejection> rejection = assign_roles()) return std::move(*rejection).about("registers");
    if (std::optional<Rejection> rejection = share_memory())
      return std::move(*rejection).about("shared memory");
    return std::move(made_);
  }

 private:
  int64_t shared_budget(int64_t reserved) const {
    if (target_.is_cpu())
      return std::min(target_.scratch_bytes(),
                      target_.shared_bytes + demand_.sums.totals + demand_.bias_sums.totals);
    return std::min(target_.shared_bytes, target_.shared_bytes_per_unit / tiling_.occupancy - reserved);
  }

  // The multiply runs late, so it may depend on nothing that changes from step to step but the slot.
  bool can_lag() const {
    const std::vector<BufferDemand>& buffers = demand_.buffers;
    return buffers.size() == 2 && !tiling_.hold[0] && !tiling_.hold[1] &&
           buffers[0].level == buffers[1].level && buffers[0].level > nest_.sum_level && demand_.even_steps;
  }

  // The slots of a lagged fill, or 1 if there is to be none.
  Result<int> lagged_slots() const {
    if (target_.signals || target_.is_cpu()) return 1;
    int asked = Stage::kDeepest;
    for (const BufferDemand& buffer : demand_.buffers) {
      if (buffer.asked_depth > 1 && buffer.level != nest_.blocks_level) asked = buffer.asked_depth;
    }
    const int most = target_.split_barriers ? 3 : 2;
    const auto agrees = [&](const BufferDemand& buffer) {
      return buffer.asked_depth == asked || buffer.asked_depth == Stage::kDeepest;
    };
    const bool allowed = asked <= most && std::ranges::all_of(demand_.buffers, agrees) && can_lag() &&
                         fetch_registers_ <= (asked != Stage::kDeepest ? kMostFetch : kComfortableFetch);
    if (asked != Stage::kDeepest && !allowed) {
      return reject(
          "without producers, a pipeline has {} slots of both operands alike, inside the same k loop, and a "
          "step must fit the registers",
          most == 2 ? "two" : "two or three");
    }
    if (asked != Stage::kDeepest) return asked;
    if (!allowed || outline_.slices.count > 1 || tiling_.stage_result) return 1;
    // A loop over a size counts as long, so that the code does not depend on it.
    int64_t steps = 1;
    for (int level = nest_.sum_level; level < demand_.buffers[0].level; level++) {
      const NestLoop& loop = nest_.loops[level];
      steps = std::min(steps * (loop.varies ? kStepsForThreeSlots : loop.count), kStepsForThreeSlots);
    }
    return static_cast<int>(std::min<int64_t>((shared_budget(0) - kSpareBytes) / step_bytes_,
                                              steps < kStepsForThreeSlots ? 2 : most));
  }

  std::optional<Rejection> form_rings() {
    made_.buffers.reserve(demand_.buffers.size());
    for (const BufferDemand& buffer : demand_.buffers) {
      const bool once = buffer.level == nest_.blocks_level;
      const int depth =
          once || (buffer.asked_depth == Stage::kDeepest && !target_.signals) ? 1 : buffer.asked_depth;
      if (buffer.transformed && !buffer.by_tma)
        return reject("TMA cannot copy an operand that is to be transformed");
      if (buffer.multicast && !buffer.by_tma) return reject("only TMA can copy for all blocks of a cluster");
      if (depth == 1 && !buffer.by_tma) {
        if (tiling_.teams > 1 && !once) return reject("teams need producers to fill their buffers");
        made_.buffers.push_back({OwnFill{}});
        continue;
      }
      if (!target_.signals) return reject("{} has no producer threads", target_.name);
      auto ring = std::ranges::find_if(made_.rings, [&](const Ring& other) {
        return other.level == buffer.level && other.depth == depth &&
               other.for_epilogue == buffer.for_epilogue;
      });
      if (ring == made_.rings.end())
        ring = made_.rings.insert(ring, {buffer.level, depth, once, buffer.for_epilogue});
      made_.buffers.push_back({RingFill{static_cast<int>(ring - made_.rings.begin())}, depth});
      producers_copy_ = producers_copy_ || !buffer.by_tma;
      ring->by_threads = ring->by_threads || !buffer.by_tma;
      ring->multicast = ring->multicast || buffer.multicast;
      if (buffer.transformed) ring->landed = 0;
    }
    if (producers_copy_ && tiling_.transformers != 0)
      return reject("producers cannot both copy and transform");
    if (!producers_copy_ && tiling_.copiers != 0) return reject("TMA leaves nothing for copiers to do");
    return std::nullopt;
  }

  std::optional<Rejection> assign_roles() {
    // One thread starts a TMA copy, so each such ring gets a warp of its own and runs ahead freely.
    Threads& threads = made_.threads;
    const int sets = producers_copy_ ? 1 : static_cast<int>(made_.rings.size());
    const int per_set = producers_copy_ ? kWarpGroupThreads : target_.lanes;
    threads = {.per_team = outline_.team_threads,
               .teams = tiling_.teams,
               .producers = sets * per_set,
               .per_producer = per_set};
    for (int i = 0; i < std::ssize(made_.rings); i++) made_.rings[i].producer = i % sets;
    if (tiling_.transformers != 0) {
      // What is transformed must be asked for earliest, so those rings have a warp to themselves.
      for (Ring& ring : made_.rings) ring.producer = ring.landed ? 0 : 1;
      threads.transformers = tiling_.transformers * target_.lanes;
      threads.producers = 2 * target_.lanes + threads.transformers;
    }
    if (tiling_.copiers != 0) {
      for (Ring& ring : made_.rings) ring.producer = ring.by_threads ? 0 : 1;
      threads.per_producer = tiling_.copiers * target_.lanes;
      threads.producers = threads.per_producer + target_.lanes;
    }
    const int producer_groups = static_cast<int>(ceil_div(threads.producers, kWarpGroupThreads));

    const Multiplier& multiplier = outline_.multiplier;
    const int occupancy = tiling_.occupancy;
    auto& [values, needed, available, large_file] = made_.registers;
    values = demand_.sum_registers + demand_.held_registers + (made_.lags() ? fetch_registers_ : 0);
    needed = needed_registers(values, multiplier, target_);
    available = starting_registers(threads.total(), occupancy, target_);
    const Producing producing = tiling_.copiers != 0                          ? Producing::Transposes
                                : producers_copy_ || threads.transformers > 0 ? Producing::Copies
                                                                              : Producing::StartsTma;
    const std::optional<Trade> trade =
        sets == 0 ? std::nullopt
                  : offer_trade(threads.consumers(), producer_groups, producing, needed, occupancy, target_);
    if (trade && trade->consumer > available &&
        std::exchange(available, trade->consumer) < comfortable_registers(needed)) {
      threads.producers = producer_groups * kWarpGroupThreads;
      threads.trade = trade;
    }
    large_file = target_.small_registers != 0 &&
                 std::min(available, comfortable_registers(needed)) > target_.small_registers;

    if (threads.total() > target_.max_threads ||
        (!target_.is_cpu() && int64_t{threads.total()} * occupancy > target_.threads_per_unit))
      return reject("{} blocks of {} threads do not fit", occupancy, threads.total());
    const int at_start = starting_registers(threads.total(), occupancy, target_);
    if (multiplier.is_asynchronous() && multiplier.sum_type.lanes + kRegistersBesideSum > at_start)
      return reject("one multiply does not fit the {} registers that a thread starts with", at_start);
    threads.in_flight = registers_in_flight(threads.trade ? threads.trade->producer : at_start);
    if (needed > available)
      return reject("it needs about {} registers a thread, and has {}", needed, available);
    return std::nullopt;
  }

  // The slots of open depth that fit beside the other buffers.
  int open_depth(int64_t budget) const {
    int64_t fixed = demand_.staging_bytes * kStagingSlots * nest_.count(Binding::Threads) * tiling_.teams;
    int64_t open = 0;
    for (const BufferDemand& buffer : demand_.buffers) {
      const int depth = buffer.level == nest_.blocks_level ? 1 : buffer.asked_depth;
      (depth == Stage::kDeepest ? open : fixed) += buffer.slot_bytes * std::max(depth, 1);
    }
    return open == 0 ? kDeepestRing
                     : static_cast<int>(std::clamp<int64_t>((budget - fixed) / open, 1, kDeepestRing));
  }

  // Gives everything in shared memory its offset, with `open` slots where the depth is open. Returns the
  // total.
  int64_t lay_out(int open) {
    int64_t top = 0;
    const auto take = [&](int64_t bytes, int64_t alignment) {
      const int64_t at = round_up(top, alignment);
      if (bytes > 0) top = at + bytes;
      return at;
    };
    const auto take_slots = [&](int64_t slot_bytes, int64_t slots) {
      return take(slot_bytes * slots, power_of_two_in(slot_bytes, swizzle_period(kBankRowBytes)));
    };
    const auto take_sums = [&](const SumsMemory& bytes) {
      return SumsMemory{take(bytes.waiting, target_.vector_bytes), take(bytes.totals, target_.vector_bytes),
                        take(bytes.slices, kChunkBytes)};
    };
    const auto slots = [&](int depth) { return depth == Stage::kDeepest ? open : depth; };
    for (size_t i = 0; i < made_.buffers.size(); i++)
      made_.buffers[i].offset = take_slots(demand_.buffers[i].slot_bytes, slots(made_.buffers[i].depth));
    made_.staging_offset =
        take_slots(demand_.staging_bytes, kStagingSlots * nest_.count(Binding::Threads) * tiling_.teams);
    made_.sums = take_sums(demand_.sums);
    made_.bias_sums = take_sums(demand_.bias_sums);
    for (Ring& ring : made_.rings) {
      ring.signals = take(int64_t{2} * kSignalBytes * slots(ring.depth), kSignalBytes);
      if (ring.landed) ring.landed = take(int64_t{kSignalBytes} * slots(ring.depth), kSignalBytes);
    }
    if (tiling_.teams > 1)
      made_.threads.turn_signals = take(int64_t{kSignalBytes} * tiling_.teams, kSignalBytes);
    return top;
  }

  std::optional<Rejection> share_memory() {
    const int64_t budget = shared_budget(kDriverSharedBytes);
    made_.open_depth = open_depth(budget);
    int open = std::max(made_.open_depth, 2);
    while ((made_.shared_bytes = lay_out(open)) > budget && open > 2) made_.open_depth = --open;
    if (made_.shared_bytes > budget)
      return reject("it needs {} bytes of shared memory, and has {}", made_.shared_bytes, budget);
    for (Placement& buffer : made_.buffers)
      buffer.depth = buffer.depth == Stage::kDeepest ? open : buffer.depth;
    for (Ring& ring : made_.rings) ring.depth = ring.depth == Stage::kDeepest ? open : ring.depth;
    return std::nullopt;
  }

  const Outline& outline_;
  const Demand& demand_;
  const Tiling& tiling_;
  const Nest& nest_;
  const Target& target_;
  int64_t step_bytes_ = 0;
  int fetch_registers_ = 0;
  bool producers_copy_ = false;
  Resources made_;
};

}  // namespace

Result<Resources> allocate(const Outline& outline, const Tiling& tiling, const Nest& nest,
                           const Target& target) {
  return Allocator(outline, tiling, nest, target).run();
}

int64_t blocks_in_shared(int64_t buffer_bytes, const Target& target) {
  const int64_t bytes = buffer_bytes == 0 ? 1 : buffer_bytes + kSpareBytes;
  return bytes > target.shared_bytes ? 0 : target.shared_bytes_per_unit / bytes;
}

}  // namespace convjit

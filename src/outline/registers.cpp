#include "outline/registers.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace convjit {
namespace {

constexpr int kSchedulers = 4;  // Each has its own warps and its own part of a multiprocessor's registers.
constexpr int kGranule = 8;

constexpr int kScalars = 24;         // addresses and counters, where they share a file with values
constexpr int kBesideWgmma = 28;     // the same, as many as the compiler likes
constexpr int kBesideOperands = 40;  // the same, and operands in flight
constexpr int kWordsInFlight = 24;   // the part of those that loads can take
constexpr int kComfort = 48;

// After a trade, producers keep this many a thread.
constexpr int kCopyingProducer = 88;  // if they copy by threads
constexpr int kTransformer = 64;      // if two warp groups of them transform
constexpr int kTmaProducer = 40;      // if they only start TMA
constexpr int kLeanProducer = 32;     // the same, if consumers cannot spare more
constexpr int kUsualProducer = 48;    // before it is known which
constexpr int kMostAfterTrade = 232;

// Intel's compiler was seen not to spill up to these, and it needs the rest for addresses and to load ahead.
constexpr int64_t kLargeFileValues = 192;
constexpr int64_t kSmallFileValues = 104;
constexpr int64_t kSmallFileSums = 64;  // Half are sure to fit, and a crowded kernel has room for half.
constexpr int64_t kSurfaces = 32;

}  // namespace

int registers_for(Scalar type, int64_t elements, const Target& target) {
  return static_cast<int>(ceil_div(elements * bytes(type), target.register_bytes));
}

int accumulator_registers(const Multiplier& multiplier, int64_t count, const Target& target) {
  return static_cast<int>(count) *
         registers_for(multiplier.sum_type.scalar, multiplier.sum_type.lanes, target);
}

int gathered_fragments(const Multiplier& multiplier) {
  constexpr int kLongEnough = 32;  // the sums of a thread, with 64 columns
  constexpr int kMost = 4;
  return std::min(kMost, static_cast<int>(ceil_div(kLongEnough, multiplier.sum_type.lanes)));
}

int gathered_registers(const Multiplier& multiplier) {
  constexpr int kBatches = 3;
  constexpr int kFragment = 4;
  return multiplier.gathers() ? kBatches * kFragment * gathered_fragments(multiplier) : 0;
}

int needed_registers(int values, const Multiplier& multiplier, const Target& target) {
  const int operands = multiplier.reads_shared() ? 0 : accumulator_registers(multiplier, 2, target);
  return values + operands + (target.is_cpu() ? 0 : kScalars);
}

int wanted_registers(int values, const Multiplier& multiplier) {
  return values + (multiplier.reads_shared() ? kBesideWgmma : kBesideOperands);
}

int wanted_registers_with_loads(int64_t values, int64_t loaded_words) {
  return static_cast<int>(values + kBesideOperands + std::max<int64_t>(0, loaded_words - kWordsInFlight));
}

int starting_registers(int threads, int occupancy, const Target& target) {
  if (target.is_cpu()) return target.registers;
  const int64_t warps = round_up(int64_t{threads} / target.lanes * occupancy, kSchedulers);
  const auto share =
      static_cast<int>(target.registers_per_unit / (warps * target.lanes) / kGranule * kGranule);
  const bool small = share < target.registers && target.small_registers != 0;
  return std::min(share, small ? target.small_registers : target.registers);
}

int64_t resident_blocks(int64_t threads, int64_t registers, const Target& target) {
  const int64_t taken = target.small_registers == 0           ? registers
                        : registers <= target.small_registers ? target.small_registers
                                                              : target.registers;
  return target.registers_per_unit / (std::min<int64_t>(taken, target.registers) * threads);
}

bool suits_two_blocks(int64_t consumers, int64_t sums, const Target& target) {
  return 2 * (consumers * (sums + kBesideOperands) + int64_t{kWarpGroupThreads} * kUsualProducer) <=
         target.registers_per_unit;
}

std::optional<Trade> offer_trade(int consumers, int producer_groups, Producing producing, int needed,
                                 int occupancy, const Target& target) {
  if (!target.trades_registers || consumers % kWarpGroupThreads != 0) return std::nullopt;
  const int groups = consumers / kWarpGroupThreads;
  const int each = starting_registers(consumers + producer_groups * kWarpGroupThreads, occupancy, target);
  const bool tight = groups > 2 || needed > kMostAfterTrade - kGranule;
  const int copying = producer_groups > 1 ? kTransformer : kCopyingProducer;
  int producer = producing != Producing::StartsTma ? copying : tight ? kLeanProducer : kTmaProducer;
  if (producer > each) return std::nullopt;
  const int all = each * (groups + producer_groups);
  if (producing == Producing::Transposes) {
    const int spare = (all - groups * comfortable_registers(needed)) / producer_groups;
    producer = std::clamp(spare / kGranule * kGranule, producer, each);
  }
  const int left = all - producer * producer_groups;
  return Trade{producer, std::min(kMostAfterTrade, left / groups / kGranule * kGranule)};
}

int registers_in_flight(int registers) {
  return std::clamp(registers - kBesideOperands, kRegistersInFlight, 3 * kRegistersInFlight);
}

double fitted_register_share(int consumers, int producers, int occupancy, const Target& target) {
  constexpr int kWarp = 32;
  constexpr double kPerThread = 255;
  constexpr double kPerLane = 512;  // of a scheduler
  const int64_t warps = ceil_div(consumers, kWarp) + ceil_div(producers, kWarp);
  const double share =
      std::min(kPerThread, kPerLane / static_cast<double>(ceil_div(warps * occupancy, kSchedulers)));
  if (!target.trades_registers || producers == 0 || consumers % kWarpGroupThreads != 0) return share;
  const double left =
      kPerLane / occupancy - (producers == kWarpGroupThreads ? kCopyingProducer : kTmaProducer);
  return std::max(share, std::min<double>(kMostAfterTrade, left * kWarpGroupThreads / consumers));
}

int comfortable_registers(int needed) { return std::min(needed + kComfort, kMostAfterTrade); }

DpasRegisters DpasRegisters::of(const MatrixInstruction& matrix, int64_t rows, int64_t columns, int64_t depth,
                                const Target& target) {
  const int64_t right = matrix.depth_bytes / target.register_bytes;
  return {.sums = rows * columns * matrix.rows,
          .operands = depth * (rows * matrix.rows * right / target.lanes + columns * right)};
}

bool DpasRegisters::fit_large_file() const {
  return sums + operands + (many_surfaces ? kSurfaces : 0) <= kLargeFileValues;
}

bool DpasRegisters::surely_fit_small_file() const { return sums <= kSmallFileSums / (pipelined ? 4 : 2); }

bool DpasRegisters::may_fit_small_file() const {
  const bool crowded = pipelined || many_surfaces || rearranges;
  return sums <= kSmallFileSums / (crowded ? 2 : 1) && sums + operands <= kSmallFileValues;
}

int64_t tile_registers(const std::optional<Dot>& dot, const Target& target) {
  // One takes the values of the other operand in turn. A flip needs its constant, and products of short pairs
  // pass through two registers of their own.
  return target.registers - 1 - (!dot ? 0 : dot->flips() ? 1 : dot->a == Scalar::S16 ? 2 : 0);
}

}  // namespace convjit

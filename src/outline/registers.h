// Counts a thread's registers. A kernel keeps values alive: its sums, and the operands that it holds or
// fetches ahead. The compiler needs more beside those, for addresses, counters and operands in flight.
#pragma once

#include "outline/outline.h"

namespace convjit {

constexpr int kWarpGroupThreads = 128;  // the four warps that issue wgmma, or trade registers, together

constexpr int kRegistersInFlight = 32;  // A copying thread fills this many with loads before it stores any.

int registers_for(Scalar type, int64_t elements, const Target& target);
int accumulator_registers(const Multiplier& multiplier, int64_t count, const Target& target);

// wgmma from registers: how many fragments are gathered together, so that a batch of multiplies outlasts the
// loads of the next. One batch is loaded while another runs and a third ends.
int gathered_fragments(const Multiplier& multiplier);
int gathered_registers(const Multiplier& multiplier);

// A kernel that cannot have this many is refused.
int needed_registers(int values, const Multiplier& multiplier, const Target& target);

// A GPU's compiler tends to spill with fewer than this, so models and schemes avoid such kernels.
int wanted_registers(int values, const Multiplier& multiplier);

// What a vector kernel wants if it loads this many words in a step. The compiler starts most loads early.
int wanted_registers_with_loads(int64_t values, int64_t loaded_words);

// The registers that a thread starts with, when `occupancy` blocks of `threads` are resident.
int starting_registers(int threads, int occupancy, const Target& target);

// How many blocks of `threads` can be resident, if each thread has that many registers.
int64_t resident_blocks(int64_t threads, int64_t registers, const Target& target);

// Whether two blocks of so many consumers are likely to fit without spills, whoever fills their buffers.
bool suits_two_blocks(int64_t consumers, int64_t sums, const Target& target);

// The registers of each role after producers have given theirs to consumers (setmaxnreg).
struct Trade {
  int producer = 0;
  int consumer = 0;
};

// What producers do, from the work that needs the fewest registers.
enum class Producing : uint8_t { StartsTma, Copies, Transposes };

// Returns nothing if no trade is possible. Only whole warp groups trade, so the producers must grow to one.
std::optional<Trade> offer_trade(int consumers, int producer_groups, Producing producing, int needed,
                                 int occupancy, const Target& target);

// How many of its registers a producer can fill with vectors that it transposes.
int registers_in_flight(int registers);

// A consumer's share of an H100's registers, with any trade and before it is rounded to whole granules. The
// GPU model's costs were fitted against this measure and on no other chip, so it serves for every GPU.
double fitted_register_share(int consumers, int producers, int occupancy, const Target& target);

// The number with which the compiler can also start loads early. A trade, or Xe's large register file, is
// worth its cost only below it.
int comfortable_registers(int needed);

// On Xe a thread has either all registers or half, and Intel's compiler needs many for dpas kernels.
struct DpasRegisters {
  int64_t sums = 0;
  int64_t operands = 0;
  bool pipelined = false;      // A thread also holds its share of a step.
  bool many_surfaces = false;  // 2D block messages do not merge, and each takes registers for its surface.
  bool rearranges = false;     // Operands are transposed or packed as they are read.

  // `rows` by `columns` instructions are unrolled, each `depth` times.
  static DpasRegisters of(const MatrixInstruction& matrix, int64_t rows, int64_t columns, int64_t depth,
                          const Target& target);
  bool fit_large_file() const;
  bool surely_fit_small_file() const;
  bool may_fit_small_file() const;
};

// The vector registers of a CPU that a tile can fill with sums and with operands that it reuses.
int64_t tile_registers(const std::optional<Dot>& dot, const Target& target);

}  // namespace convjit

#include "backend/cuda/rates.h"

#include <algorithm>
#include <cmath>

namespace convjit::cuda {
namespace {

// Multiply-adds of a multiprocessor in a cycle, with sums in f32, from NVIDIA's specifications. Each row also
// serves the capabilities up to the next.
struct Generation {
  int capability = 0;
  double vector = 0;
  double matrix = 0;
  double mma_sync = 1;  // the share of `matrix` that this instruction reaches
  double clock = 1;     // the share of the highest clock that the chip keeps under load
};

constexpr Generation kGenerations[] = {{80, 64, 1024},
                                       {86, 128, 512},
                                       {87, 128, 1024},
                                       {89, 128, 512},
                                       {90, 128, 2048, 0.6, 0.886},
                                       {100, 128, 4096, 0.25, 0.886},
                                       {120, 128, 512}};
constexpr double kSustainedBandwidth = 0.895;

// Chips of one kind then get the same plans.
double to_nearest(double value, double step) { return std::round(value / step) * step; }

}  // namespace

Target with_rates(Target target, const Chip& chip) {
  const Generation& own =
      std::ranges::upper_bound(kGenerations, chip.capability, {}, &Generation::capability)[-1];
  target.fma_per_cycle = own.vector;
  // Consumer cards add in f32 at half the rate.
  target.matrix_fma_per_cycle = own.matrix / (chip.name.find("GeForce") != std::string_view::npos ? 2 : 1);
  for (MatrixInstruction& matrix : target.matrices)
    matrix.rate = matrix.opcode == MatrixOpcode::MmaSync ? own.mma_sync : 1;
  if (chip.kilohertz > 0) target.cycles_per_us = to_nearest(chip.kilohertz / 1e3 * own.clock, 15);
  // Data moves twice in each cycle.
  const double peak = 2 * (chip.memory_kilohertz / 1e3) * chip.memory_bus_bits / 8;
  if (peak > 0) target.memory_bytes_per_us = to_nearest(peak * kSustainedBandwidth, 1e4);
  return target;
}

}  // namespace convjit::cuda

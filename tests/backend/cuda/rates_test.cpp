// The model's rates for a chip, beside the peaks that NVIDIA publishes for it.
#include "backend/cuda/rates.h"

#include <gtest/gtest.h>

namespace convjit::cuda {
namespace {

TEST(Rates, GiveThePublishedPeaks) {
  struct Card {
    Chip chip;
    int units = 0;
    double teraflops = 0;  // dense f16, with sums in f32
    double gigabytes = 0;
  };
  for (const Card& card : {Card{{"NVIDIA A100-SXM4-80GB", 80, 1410000, 1593000, 5120}, 108, 312, 2039},
                           Card{{"NVIDIA GeForce RTX 3090", 86, 1695000, 9751000, 384}, 82, 71, 936},
                           Card{{"NVIDIA A40", 86, 1740000, 7251000, 384}, 84, 149.7, 696},
                           Card{{"NVIDIA GeForce RTX 4090", 89, 2520000, 10501000, 384}, 128, 165.2, 1008}}) {
    const Target target = with_rates(find_target("sm_80"), card.chip);
    EXPECT_NEAR(2 * card.units * target.matrix_fma_per_cycle * target.cycles_per_us / 1e6, card.teraflops, 1)
        << card.chip.name;
    EXPECT_NEAR(target.memory_bytes_per_us / 1e3 / card.gigabytes, 0.9, 0.02) << card.chip.name;
  }
}

TEST(Rates, StayTheTargetsWhereTheDriverGivesNone) {
  const Target nominal = find_target("sm_80");
  const Target target = with_rates(nominal, {.name = "Orin", .capability = 87});
  EXPECT_EQ(target.cycles_per_us, nominal.cycles_per_us);
  EXPECT_EQ(target.memory_bytes_per_us, nominal.memory_bytes_per_us);
}

}  // namespace
}  // namespace convjit::cuda

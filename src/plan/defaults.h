// Sizes that the planner picks where a tiling leaves them open. The GPU model reads them too, since it prices
// tilings without planning them.
#pragma once

#include <cstdint>

namespace convjit {

constexpr int kDeepestRing = 8;  // slots, of a ring whose depth the tiling does not give

constexpr int kRegistersInFlight = 32;  // that a copying thread fills with loads before it stores any

// Results that leave through shared memory do so in chunks of about this many columns, which take turns in
// the slots.
constexpr int64_t kChunkColumns = 64;
constexpr int64_t kMostChunkColumns = 80;
constexpr int kStagingSlots = 2;

// Where groups of warps can trade registers, producers keep this many a thread and consumers get the rest.
constexpr int kCopyingProducerRegisters = 88;  // if they copy by threads
constexpr int kProducerRegisters = 40;         // if they only start tile copies
constexpr int kLeanProducerRegisters = 32;     // the same, if consumers cannot spare more
constexpr int kMostConsumerRegisters = 232;

}  // namespace convjit

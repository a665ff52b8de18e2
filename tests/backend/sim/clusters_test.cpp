// The rules between the blocks of a cluster, and between kernels that run at the same time.
#include "backend/sim/harness.h"

namespace convjit::sim_test {
namespace {

enum class Flaw : uint8_t { None, OwnBarrierOnly, NoMulticast, NoWaitForReaders, EarlyExit };

constexpr int kFull = 128;
constexpr int kEmpty = 136;
constexpr int kRounds = 2;

// Block 0 copies eight floats to both blocks, twice through one slot, and each block stores the first.
Rig shared_ring(Flaw flaw) {
  Rig r(32, 256, 2);
  r.kernel.cluster = 2;
  const int map = r.map(r.input(Scalar::F32, 16), {16}, {}, {8});
  const int out = r.output(Scalar::F32, 4);
  r.init_signal(kFull, 1);
  r.init_signal(kEmpty, 2);
  flaw == Flaw::OwnBarrierOnly ? r.barrier() : r.call(ClusterBarrier{});
  r.by_thread(0, [&] {
    for (int round = 0; round < kRounds; round++) {
      r.call(SignalArriveExpect{}, {kFull, 32});
      r.when(equal(r.block, 0), [&] {
        r.call(TileLoad{map, flaw != Flaw::NoMulticast}, {0, kFull, 8 * round});
      });
      r.call(SignalWait{}, {kFull, round});
      r.store(r.load("x", kF32, shared(0)), {out, r.block * 8 + 4 * round});
      r.call(ProxyFence{});
      r.call(ClusterArrive{}, {kEmpty, 0});
      if (flaw != (round == 0 ? Flaw::NoWaitForReaders : Flaw::EarlyExit))
        r.when(equal(r.block, 0), [&] { r.call(SignalWait{}, {kEmpty, round}); });
    }
  });
  return r;
}

TEST(SimClusters, AMulticastReachesBothBlocks) {
  Rig rig = shared_ring(Flaw::None);
  rig.set(0, 0, 5);
  rig.set(0, 8, 7);
  expect_report(rig, {});
  for (int i = 0; i < 4; i++) EXPECT_EQ(rig.at(1, i), i % 2 == 0 ? 5 : 7);
}

TEST(SimClusters, EachMissingStepIsReported) {
  const std::pair<Flaw, std::vector<std::string>> cases[] = {
      {Flaw::OwnBarrierOnly,
       {"no signal has been initialised", "no synchronisation after its initialisation"}},
      {Flaw::NoMulticast, {"deadlock"}},
      {Flaw::NoWaitForReaders, {"race", "in flight"}},
      {Flaw::EarlyExit, {"early exit"}}};
  for (const auto& [flaw, phrases] : cases) {
    Rig rig = shared_ring(flaw);
    expect_report(rig, phrases);
  }
}

TEST(SimClusters, AnIndependentKernelMayWaitLastButMustWait) {
  for (const bool waits : {true, false}) {
    Rig rig(32);
    rig.kernel.starts_early = rig.kernel.independent = true;
    rig.call(AllowNext{});
    rig.store(f32(1), {rig.output(Scalar::F32, 32), rig.thread * 4});
    if (waits) rig.call(WaitForPrevious{});
    expect_report(rig, waits ? std::vector<std::string>{} : std::vector<std::string>{"early end"});
  }
}

}  // namespace
}  // namespace convjit::sim_test

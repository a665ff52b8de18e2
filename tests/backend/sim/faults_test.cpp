// Small kernels that break one rule each, beside their nearest neighbours that keep it.
#include "backend/sim/harness.h"

namespace convjit::sim_test {
namespace {

using enum Scalar;

constexpr int kIn = 0;
constexpr int kOut = 1;
constexpr int kSignal = 4088;

// A kernel of one warp group, 4096 shared bytes and two tensors of 1024 floats.
void expect(const std::vector<std::string>& phrases, const std::function<void(Rig&)>& body) {
  Rig rig(128, 4096);
  rig.input(F32, 1024);
  rig.output(F32, 1024);
  body(rig);
  expect_report(rig, phrases);
}

void write_own(Rig& r) { r.store(f32(1), shared(r.thread * 4)); }
void read_other(Rig& r, int distance) { r.load("x", kF32, shared((r.thread ^ distance) * 4)); }

TEST(SimFaults, AReportNamesTheStatementAndTheThread) {
  Rig rig(64);
  const int in = rig.input(F32, 40);
  rig.load("x", kF32, {in, rig.thread * 4});
  EXPECT_EQ(rig.run(),
            "internal error: sim: out of range: 4 bytes at 160 of in0, which has 160\n"
            "  in kernel test, block 0, thread 40, line 4: x: f32 = load in0[thread*4]");
}

TEST(SimFaults, RangeAlignmentAndPermission) {
  expect({"out of range"}, [](Rig& r) { r.load("x", kF32, {kIn, r.thread * 4 - 4}); });
  expect({}, [](Rig& r) { r.load("x", kF32, {kIn, r.thread * 4 - 4}, {0 < r.thread}); });
  expect({"out of range"}, [](Rig& r) { r.store(f32(0), shared(r.thread * 32 + 32)); });
  expect({"misaligned"}, [](Rig& r) { r.load("x", {F32, 4}, {kIn, r.thread * 8}); });
  expect({"misaligned"}, [](Rig& r) { r.store(f32(0), shared(r.thread * 8 + 2)); });
  expect({"misaligned"}, [](Rig& r) { r.call(LoadMatrices{1}, {8}, variable("x", kF32)); });
  expect({"read-only"}, [](Rig& r) { r.store(f32(0), {kIn, r.thread * 4}); });
}

TEST(SimFaults, TheTargetsLimits) {
  expect({"unavailable"}, [](Rig& r) { r.load("x", {F32, 8}, {kIn, 0}); });
  expect({"unavailable"}, [](Rig& r) { r.load("x", {F32, 4}, {kIn, 0}, {.end = 2}); });
  expect({"unavailable: sm_80"}, [](Rig& r) {
    r.target = find_target("sm_80");
    r.call(WgmmaFence{});
  });
  expect({"limit"}, [](Rig& r) { r.kernel.shared_bytes = 1 << 18; });
  expect({"registers: 256 cannot be raised"}, [](Rig& r) { r.call(SetRegisters{200, true}); });
}

TEST(SimFaults, SharedRacesFollowHappensBefore) {
  expect({"unwritten"}, [](Rig& r) { read_other(r, 0); });
  expect({"unwritten: shared byte 2 "}, [](Rig& r) {
    r.store(constant({F16}, 0), shared(r.thread * 4));
    r.by_thread(0, [&] { read_other(r, 0); });
  });
  expect({"race"}, [](Rig& r) { r.store(f32(1), shared(r.thread / 2 * 4)); });
  expect({"race"}, [](Rig& r) { write_own(r), read_other(r, 1); });
  expect({}, [](Rig& r) { write_own(r), r.call(WarpBarrier{}), read_other(r, 1); });
  expect({"race", "unwritten"}, [](Rig& r) { write_own(r), r.call(WarpBarrier{}), read_other(r, 32); });
  expect({}, [](Rig& r) { write_own(r), r.barrier(), read_other(r, 32), r.barrier(), write_own(r); });
  expect({"race"}, [](Rig& r) { write_own(r), r.barrier(), read_other(r, 32), write_own(r); });
  expect({}, [](Rig& r) { write_own(r), r.barrier(), read_other(r, 0), write_own(r); });
}

TEST(SimFaults, AnArrivalCoversOnlyTheLanesThatItsThreadHasMet) {
  for (const bool meets : {false, true}) {
    expect(meets ? std::vector<std::string>{} : std::vector<std::string>{"race"}, [&](Rig& r) {
      r.init_signal(kSignal, 4);
      r.barrier();
      write_own(r);
      if (meets) r.call(WarpBarrier{});
      r.when(equal(r.thread % 32, 0), [&] { r.call(SignalArrive{}, {kSignal}); });
      r.call(SignalWait{}, {kSignal, 0});
      read_other(r, 64);
    });
  }
}

// The same kernel, with sub-groups of 8.
void expect_on_xe(const std::vector<std::string>& phrases, const std::function<void(Rig&)>& body) {
  expect(phrases, [&](Rig& r) {
    r.target = find_target("xe-hpg");
    body(r);
  });
}

TEST(SimFaults, ASplitBarrierOrdersOnlyWhatLiesOutsideIt) {
  const auto arrive = [](Rig& r) { r.call(SplitBarrier{}); };
  const auto wait = [](Rig& r) { r.call(SplitBarrier{.wait = true}); };
  expect_on_xe({}, [&](Rig& r) { write_own(r), arrive(r), wait(r), read_other(r, 8); });
  expect_on_xe({"race", "unwritten"}, [&](Rig& r) { write_own(r), arrive(r), read_other(r, 8), wait(r); });
  expect_on_xe({"race", "unwritten"}, [&](Rig& r) { arrive(r), write_own(r), wait(r), read_other(r, 8); });
  expect_on_xe({"in turn"}, [&](Rig& r) { arrive(r), arrive(r); });
  expect_on_xe({"in turn"}, wait);
  expect_on_xe({"between the halves"}, [&](Rig& r) { arrive(r), r.barrier(), wait(r); });
  expect_on_xe({"in flight at exit"}, arrive);
  expect_on_xe({"deadlock"}, [&](Rig& r) { r.when(r.thread < 64, [&] { arrive(r), wait(r); }); });
  expect({"unavailable"}, [&](Rig& r) { arrive(r), wait(r); });
}

TEST(SimFaults, BothWarpsOfAPairMustMultiply) {
  const auto multiply = [](Rig& r) {
    r.call(Dpas{.paired = true}, {constant({BF16, 8}, 1), constant({BF16, 16}, 1)},
           r.mutable_variable("sum", constant({F32, 8}, 0)));
  };
  expect_on_xe({}, [&](Rig& r) { r.when(r.thread < 16, [&] { multiply(r); }); });
  expect_on_xe({"the other warp of its pair"}, [&](Rig& r) { r.when(r.thread < 24, [&] { multiply(r); }); });
  expect_on_xe({"different multiplies"}, [&](Rig& r) {
    r.when(
        r.thread < 8, [&] { multiply(r); }, [&] { multiply(r); });
  });
}

TEST(SimFaults, AsyncCopies) {
  const auto copy = [](Rig& r) { r.call(AsyncCopy{kIn, 4}, {r.thread * 4, r.thread * 4, boolean(true)}); };
  expect({"in flight: shared"}, [&](Rig& r) { copy(r), r.barrier(), read_other(r, 0); });
  expect({"in flight: shared"}, [&](Rig& r) { copy(r), write_own(r); });
  expect({}, [&](Rig& r) { copy(r), r.call(AsyncCopyWait{}), read_other(r, 0); });
  expect({"in flight: shared"}, [&](Rig& r) { copy(r), r.call(AsyncCopyWait{}), read_other(r, 1); });
  expect({"in flight at exit"}, copy);
  expect({}, [](Rig& r) {
    r.call(AsyncCopy{kIn, 4}, {r.thread * 4, -1, boolean(false)});
    r.call(AsyncCopyWait{});
  });
}

void multiply(Rig& r, const Expr& sums, const Expr& start = 0) {
  const MatrixInShared layout{.leading_bytes = 128, .stride_bytes = 0};
  r.call(Wgmma{F32, F32, 8, layout, layout}, {start, 0, boolean(true)}, sums);
  r.call(WgmmaCommit{});
}

Expr fenced_sums(Rig& r) {
  Expr sums = r.mutable_variable("sums", constant({F32, 4}, 0));
  r.call(WgmmaFence{});
  return sums;
}

TEST(SimFaults, AProxyFenceCountsAnywhereAfterTheWrite) {
  enum Place { BeforeLanding, BeforeBarrier, AfterBarrier };
  for (const Place place : {BeforeLanding, BeforeBarrier, AfterBarrier}) {
    expect(
        place == BeforeLanding ? std::vector<std::string>{"missing proxy fence"} : std::vector<std::string>{},
        [&](Rig& r) {
          r.call(AsyncCopy{kIn, 4}, {r.thread * 4, r.thread * 4, boolean(true)});
          if (place == BeforeLanding) r.call(ProxyFence{});
          r.call(AsyncCopyWait{});
          if (place == BeforeBarrier) r.call(ProxyFence{});
          r.barrier();
          if (place == AfterBarrier) r.call(ProxyFence{});
          multiply(r, fenced_sums(r));
          r.call(WgmmaWait{0});
        });
  }
}

TEST(SimFaults, ALeftOperandInRegistersNeedsTheFenceAndTheWait) {
  enum Place { BeforeFence, AfterFence, InFlight, AfterWait };
  const std::vector<std::string> faults[] = {{}, {"missing multiply fence"}, {"in flight: a register"}, {}};
  for (const Place place : {BeforeFence, AfterFence, InFlight, AfterWait}) {
    expect(faults[place], [&](Rig& r) {
      const Expr left = r.mutable_variable("left", constant({F32, 4}, 1));
      const auto write_at = [&](Place here) {
        if (here == place) r.assign(left, constant({F32, 4}, 2));
      };
      write_at(BeforeFence);
      const Expr sums = fenced_sums(r);
      write_at(AfterFence);
      r.call(Wgmma{F32, F32, 8, std::nullopt, {.leading_bytes = 128, .stride_bytes = 0}},
             {left, 0, boolean(true)}, sums);
      r.call(WgmmaCommit{});
      write_at(InFlight);
      r.call(WgmmaWait{0});
      write_at(AfterWait);
    });
  }
}

TEST(SimFaults, Multiplies) {
  expect({"in flight at exit"}, [](Rig& r) { multiply(r, fenced_sums(r)); });
  expect({"still in use"}, [](Rig& r) { multiply(r, fenced_sums(r)), r.barrier(), write_own(r); });
  expect({"out of range"}, [](Rig& r) { multiply(r, fenced_sums(r), 250); });
  expect({"divergent"}, [](Rig& r) { multiply(r, fenced_sums(r), r.thread / 32); });
  expect({"missing multiply fence: a register"}, [](Rig& r) {
    const Expr sums = fenced_sums(r);
    r.assign(sums, sums + sums);
    multiply(r, sums);
  });
}

TEST(SimFaults, CollectivesNeedTheirWholeScope) {
  expect({"divergent"}, [](Rig& r) { r.when(r.thread < 48, [&] { r.barrier(); }); });
  expect({"divergent"}, [](Rig& r) {
    r.by_thread(1, [&] { r.call(ReadLane{}, {r.thread, 0}, index_variable("x")); });
  });
  expect({"divergent"}, [](Rig& r) { r.when(r.thread < 96, [&] { r.call(WgmmaFence{}); }); });
  expect({"divergent"}, [](Rig& r) {
    r.when(
        r.thread < 96, [&] { r.call(WgmmaFence{}); }, [&] { r.call(WgmmaCommit{}); });
  });
  expect({"barrier 0, which has 96 of 128 threads"},
         [](Rig& r) { r.when(r.thread < 96, [&] { r.barrier(); }); });
  expect({"not whole warps"}, [](Rig& r) { r.call(Barrier{48}, {0}); });
}

TEST(SimFaults, BlocksMustNotShareWrittenBytes) {
  const auto two_blocks = [](const Expr& step, bool atomic) {
    return [=](Rig& r) {
      r.kernel.blocks = 2;
      r.add(
          {Store{.value = f32(1), .address = {kOut, (r.block * step + r.thread) * 4}, .atomic_add = atomic}});
    };
  };
  expect({"race: byte 508 of out1"}, two_blocks(127, false));
  expect({}, two_blocks(127, true));
  expect({}, two_blocks(128, false));
  expect({"race: byte"}, [&](Rig& r) { two_blocks(128, false)(r), r.load("x", kF32, {kOut, 0}); });
}

TEST(SimFaults, OnlyUsedIndicesMustFit) {
  const auto large = [](Rig& r) { return r.mutable_variable("large", r.thread * (1 << 26)); };
  expect({"overflow"}, [&](Rig& r) { r.load("x", kF32, {kIn, large(r) / (1 << 24)}); });
  expect({}, [&](Rig& r) { r.load("x", kF32, {kIn, large(r) / (1 << 24)}, {r.thread < 32}); });
  expect({}, [&](Rig& r) {
    r.kernel.index_bits = 64;
    r.load("x", kF32, {kIn, large(r) / (1 << 24)});
  });
  expect({"overflow"}, [&](Rig& r) { r.load("x", kF32, {kIn, 0}, {within(large(r), 9)}); });
  expect({}, [&](Rig& r) { r.load("x", kF32, {kIn, 0}, {within(large(r), 9) & (r.thread < 32)}); });
  expect({"unspecified"}, [](Rig& r) {
    r.load("x", kF32, {kIn, r.mutable_variable("y", r.thread - 1) % 3 * 4});
  });
}

TEST(SimFaults, Signals) {
  expect({"unwritten: no signal"}, [](Rig& r) { r.call(SignalArrive{}, {kSignal}); });
  expect({"misaligned"}, [](Rig& r) { r.init_signal(4, 1); });
  expect({"data has overwritten"}, [](Rig& r) {
    r.init_signal(0, 128), r.barrier(), write_own(r), r.barrier();
    r.call(SignalArrive{}, {0});
  });
}

// Loads a box of 8 x 4 floats from a 32 x 32 tensor, once `change` has edited the map and the operands.
void expect_tile(const std::vector<std::string>& phrases,
                 const std::function<void(TensorMap&, std::vector<Expr>&)>& change) {
  expect(phrases, [&](Rig& r) {
    std::vector<Expr> operands = {0, kSignal, 0, 0};
    const int map = r.map(kIn, {32, 32}, {32}, {8, 4});
    change(r.kernel.tensor_maps[map], operands);
    r.init_signal(kSignal, 1);
    r.by_thread(0, [&] {
      r.call(SignalArriveExpect{}, {kSignal, 128});
      r.call(TileLoad{map}, operands);
      r.call(SignalWait{}, {kSignal, 0});
    });
  });
}

TEST(SimFaults, ATileCopyNeedsAFenceAfterOrdinaryReads) {
  for (const bool fenced : {false, true}) {
    expect(fenced ? std::vector<std::string>{}
                  : std::vector<std::string>{"missing proxy fence", "after an ordinary read"},
           [&](Rig& r) {
             r.init_signal(kSignal, 1);
             const int map = r.map(kIn, {32}, {}, {8});
             r.by_thread(0, [&] {
               for (const int phase : {0, 1}) {
                 r.call(SignalArriveExpect{}, {kSignal, 32});
                 r.call(TileLoad{map}, {0, kSignal, 0});
                 r.call(SignalWait{}, {kSignal, phase});
                 r.load("x", {Scalar::F32}, {Address::kShared, 0});
                 if (fenced) r.call(ProxyFence{});
               }
             });
           });
  }
}

TEST(SimFaults, TensorMapRules) {
  using Operands = std::vector<Expr>;
  expect_tile({}, [](TensorMap&, Operands&) {});
  expect_tile({"stride 120 is not"}, [](TensorMap& m, Operands&) { m.strides[1] = 120; });
  expect_tile({"an extent is 0"}, [](TensorMap& m, Operands&) { m.extents[1] = 0; });
  expect_tile({"a step is 9"}, [](TensorMap& m, Operands&) { m.steps[1] = 9; });
  expect_tile({"its step is 264"}, [](TensorMap& m, Operands&) { m.steps[1] = 8, m.box[1] = 33; });
  expect_tile({"a row of 24 bytes"}, [](TensorMap& m, Operands&) { m.box[0] = 6; });
  expect_tile({"swizzled row is 64"}, [](TensorMap& m, Operands&) { m.swizzle_bytes = 32, m.box[0] = 16; });
  expect_tile({"128-byte boundary"}, [](TensorMap&, Operands& o) { o[0] = 64; });
  expect_tile({"256-byte boundary"}, [](TensorMap& m, Operands& o) { m.swizzle_bytes = 32, o[0] = 128; });
  expect_tile({"innermost coordinate 2"}, [](TensorMap&, Operands& o) { o[2] = 2; });
  expect_tile({"out of range"}, [](TensorMap& m, Operands& o) { m.extents[1] = 40, o[3] = 30; });
  const auto im2col = [](int lower, int x, int tap) {
    return [=](TensorMap& m, Operands& o) {
      m = {.name = "pixels",
           .pointer = kIn,
           .element_bytes = 4,
           .extents = {8, 4, 4, 8},
           .strides = {4, 32, 128, 512},
           .box = {8},
           .steps = {1, 1, 1, 1},
           .im2col = Im2col{4, {lower, 0}, {0, 0}}};
      o = {0, kSignal, 0, x, 0, 0, tap, 0};
    };
  };
  expect_tile({}, im2col(-128, -128, 255));
  expect_tile({"a lower corner is -129"}, im2col(-129, 0, 0));
  expect_tile({"nothing lies between"}, im2col(4, 0, 0));
  expect_tile({"the first pixel is -2"}, im2col(-1, -2, 0));
  expect_tile({"a tap offset is 256"}, im2col(0, 0, 256));
  expect({"base address"}, [](Rig& r) {
    r.kernel.pointers[kIn].offset = 4;
    r.map(kIn, {32}, {}, {8});
  });
  expect({"8 bytes past the end of a row"}, [](Rig& r) {
    r.call(TileStore{r.map(kOut, {30}, {}, {8})}, {0, 28});
  });
  expect({"negative coordinate"}, [](Rig& r) { r.call(TileStore{r.map(kOut, {32}, {}, {8})}, {0, -4}); });
  expect({"in flight at exit: nothing has waited for a tile load"}, [](Rig& r) {
    r.init_signal(kSignal, 1);
    r.by_thread(0, [&] { r.call(TileLoad{r.map(kIn, {32}, {}, {8})}, {0, kSignal, 0}); });
  });
}

}  // namespace
}  // namespace convjit::sim_test

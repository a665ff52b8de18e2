// Whole kernels against plain loops, and the same kernels with one fault planted.
#include <numeric>

#include "backend/sim/harness.h"
#include "ir/passes.h"
#include "layout/layout.h"

namespace convjit::sim_test {
namespace {

using enum Scalar;

enum class Flaw {
  None,
  NoBarrierAfterInit,
  NoWaitForFull,
  NoWaitForEmpty,
  WrongParity,
  TooManyBytes,
  TooFewBytes,
  EarlyRelease,
  NoRelease,
  NoMultiplyFence,
  NoFinalMultiplyWait,
  NoProxyFence,
  NoBarrierBeforeStore,
  NoStoreWait,
  NoFinalStoreWait,
  TooManyRegisters,
  NoWaitForPrevious,
  EarlyAllowNext,
};

// A persistent GEMM of 128 x 64 tiles: one producer fills a ring by TMA, and two consumer groups multiply
// and write through stmatrix and TMA. `load_a` brings A's rows for one step of 64.
class RingGemm {
 public:
  using LoadA = std::function<void(const Expr& stage, const Expr& signal, const Expr& row, const Expr& step)>;
  static constexpr int kStages = 3;
  static constexpr int kStageBytes = (128 + 64) * 128;
  static constexpr int kStaging = kStages * kStageBytes;
  static constexpr int kSignals = kStaging + 2 * 8192;

  RingGemm(int m, int n, int k, Flaw flaw = Flaw::None)
      : rig(384, kSignals + 16 * kStages, 2),
        m_(m),
        n_(n),
        k_(k),
        flaw_(flaw),
        b_(rig.input(BF16, int64_t{n} * k)),
        c_(rig.output(BF16, int64_t{m} * n)),
        b_map_(rig.map(b_, {k, n}, {k}, {64, 64}, 128)),
        c_map_(rig.map(c_, {n, m}, {n}, {64, 64}, 128)),
        columns_((n + 63) / 64),
        steps_((k + 63) / 64),
        tiles_(ceil_div(size_variable("m", m, {1, 1 << 20}), 128) * columns_) {}

  void build(const LoadA& load_a) {
    rig.kernel.starts_early = true;
    for (int slot = 0; slot < kStages; ++slot) {
      rig.init_signal(kSignals + 16 * slot, 1);
      rig.init_signal(kSignals + 16 * slot + 8, 2);
    }
    if (flaw_ != Flaw::NoBarrierAfterInit) rig.barrier();
    rig.when(
        rig.thread < 128, [&] { produce(load_a); }, [&] { consume(); });
  }

  void expect_product(const std::function<double(int row, int k)>& a) const {
    std::vector<double> b(static_cast<size_t>(n_) * k_);
    for (size_t i = 0; i < b.size(); ++i) b[i] = rig.at(b_, static_cast<int64_t>(i));
    std::vector<double> row(k_);
    for (int i = 0; i < m_; ++i) {
      for (int k = 0; k < k_; ++k) row[k] = a(i, k);
      for (int j = 0; j < n_; ++j) {
        const double sum =
            std::inner_product(row.data(), row.data() + k_, &b[static_cast<size_t>(j) * k_], 0.0);
        ASSERT_EQ(rig.at(c_, i * n_ + j), decode(BF16, encode(BF16, sum))) << i << ", " << j;
      }
    }
  }

  Rig rig;

 private:
  static Expr full(const Expr& turn) { return turn % kStages * 16 + kSignals; }
  static Expr empty(const Expr& turn) { return full(turn) + 8; }
  static Expr stage(const Expr& turn) { return turn % kStages * kStageBytes; }
  static Expr parity(const Expr& turn) { return turn / kStages % 2; }

  void unless(Flaw flaw, const Instruction& instruction, std::vector<Expr> arguments = {}) {
    if (flaw_ != flaw) rig.call(instruction, std::move(arguments));
  }

  void produce(const LoadA& load_a) {
    rig.call(SetRegisters{40, false});
    rig.by_thread(0, [&] {
      rig.call(TensorMapPrefetch{b_map_});
      if (flaw_ == Flaw::EarlyAllowNext) rig.call(AllowNext{});
      unless(Flaw::NoWaitForPrevious, WaitForPrevious{});
      const Expr turn = rig.mutable_variable("turn", 0);
      const int bytes =
          flaw_ == Flaw::TooFewBytes ? 128 * 128 : kStageBytes + (flaw_ == Flaw::TooManyBytes ? 16 : 0);
      const auto tile_body = [&](const Expr& tile) {
        rig.loop("step", 0, steps_, [&](const Expr& step) {
          unless(Flaw::NoWaitForEmpty, SignalWait{},
                 {empty(turn), parity(turn) ^ (flaw_ == Flaw::WrongParity ? 0 : 1)});
          rig.call(SignalArriveExpect{}, {full(turn), bytes});
          load_a(stage(turn), full(turn), tile / columns_ * 128, step);
          rig.call(TileLoad{b_map_}, {stage(turn) + 128 * 128, full(turn), step * 64, tile % columns_ * 64});
          rig.assign(turn, turn + 1);
        });
      };
      rig.loop("tile", rig.block, tiles_, tile_body, 2);
    });
  }

  void consume() {
    rig.call(SetRegisters{flaw_ == Flaw::TooManyRegisters ? 240 : 232, true});
    const Expr group = rig.let("group", rig.thread / 128 - 1);
    const Expr leader = rig.let("leader", equal(rig.thread % 128, 0));
    const Expr turn = rig.mutable_variable("turn", 0);
    const Expr sums = variable("sums", {F32, 32}, Variability::Mutable);
    rig.add({Let{sums}});
    const auto release = [&](const Expr& when) {
      rig.when(leader & when, [&] { unless(Flaw::NoRelease, SignalArrive{}, {empty(turn - 1)}); });
    };
    const MatrixInShared layout{.swizzle_bytes = 128, .stride_bytes = 1024};
    const auto tile_body = [&](const Expr& tile) {
      rig.loop("step", 0, steps_, [&](const Expr& step) {
        unless(Flaw::NoWaitForFull, SignalWait{}, {full(turn), parity(turn)});
        unless(Flaw::NoMultiplyFence, WgmmaFence{});
        for (int k = 0; k < 4; ++k) {
          const Expr start = stage(turn) / 16 + 2 * k;
          rig.call(Wgmma{BF16, BF16, 64, layout, layout}, {start + group * 512, start + 1024, 0 < step + k},
                   sums);
        }
        rig.call(WgmmaCommit{});
        rig.call(WgmmaWait{flaw_ == Flaw::EarlyRelease ? 2 : 1});
        release(0 < step);
        rig.assign(turn, turn + 1);
      });
      unless(Flaw::NoFinalMultiplyWait, WgmmaWait{0});
      if (flaw_ != Flaw::NoFinalMultiplyWait) release(boolean(true));
      write_tile(tile, group, leader, sums);
    };
    rig.loop("tile", rig.block, tiles_, tile_body, 2);
    rig.call(AllowNext{});
    rig.when(leader, [&] { unless(Flaw::NoFinalStoreWait, TileStoreWait{0}); });
  }

  void write_tile(const Expr& tile, const Expr& group, const Expr& leader, const Expr& sums) {
    const Expr staging = group * 8192 + kStaging;
    const Expr lane = rig.thread % 32;
    const Expr row = rig.thread / 32 % 4 * 16 + lane % 16;
    rig.when(leader, [&] { unless(Flaw::NoStoreWait, TileStoreWait{0}); });
    rig.call(Barrier{128}, {group + 1});
    for (int j = 0; j < 4; ++j) {
      rig.call(StoreMatrices{4}, {staging + swizzle(row * 128 + (lane / 16 + 2 * j) * 16, 128),
                                  cast(BF16, slice(sums, 8 * j, 8))});
    }
    unless(Flaw::NoProxyFence, ProxyFence{});
    unless(Flaw::NoBarrierBeforeStore, Barrier{128}, {group + 1});
    rig.when(leader, [&] {
      rig.call(TileStore{c_map_}, {staging, tile % columns_ * 64, tile / columns_ * 128 + group * 64});
      rig.call(TileStoreCommit{});
    });
  }

  int m_;
  int n_;
  int k_;
  Flaw flaw_;
  int b_;
  int c_;
  int b_map_;
  int c_map_;
  int columns_;
  int steps_;
  Expr tiles_;
};

// Returns A's pointer.
int build_tiled(RingGemm& gemm, int m, int k) {
  const int a = gemm.rig.input(BF16, int64_t{m} * k);
  const int map = gemm.rig.map(a, {k, m}, {k}, {64, 128}, 128);
  gemm.build([&](const Expr& stage, const Expr& signal, const Expr& row, const Expr& step) {
    gemm.rig.call(TileLoad{map}, {stage, signal, step * 64, row});
  });
  return a;
}

TEST(SimKernels, RingGemmWithRaggedEdgesBeforeAndAfterThePasses) {
  constexpr int kRows = 150;
  constexpr int kDepth = 264;
  for (const bool optimised : {false, true}) {
    RingGemm gemm(kRows, 72, kDepth);
    const int a = build_tiled(gemm, kRows, kDepth);
    if (optimised) gemm.rig.kernel = optimise(gemm.rig.finish());
    expect_report(gemm.rig, {});
    gemm.expect_product([&](int row, int k) { return gemm.rig.at(a, row * kDepth + k); });
  }
}

TEST(SimKernels, EveryPlantedFlawOfTheRingIsReported) {
  const std::vector<std::pair<Flaw, std::vector<std::string>>> cases = {
      {Flaw::NoBarrierAfterInit, {"race: the signal", "unwritten: no signal"}},
      {Flaw::NoWaitForFull, {"in flight: shared", "still in use", "early access"}},
      {Flaw::NoWaitForEmpty, {"more than its 1 arrivals"}},
      {Flaw::WrongParity, {"deadlock"}},
      {Flaw::TooManyBytes, {"lacks 0 of 1 arrivals and 16 bytes"}},
      {Flaw::TooFewBytes, {"bytes were not announced", "and -8192 bytes"}},
      {Flaw::EarlyRelease, {"still in use"}},
      {Flaw::NoRelease, {"deadlock"}},
      {Flaw::NoMultiplyFence, {"missing multiply fence"}},
      {Flaw::NoFinalMultiplyWait, {"in flight: a register"}},
      {Flaw::NoProxyFence, {"missing proxy fence"}},
      {Flaw::NoBarrierBeforeStore, {"race: shared", "unwritten: shared"}},
      {Flaw::NoStoreWait, {"still in use"}},
      {Flaw::NoFinalStoreWait, {"in flight at exit: nothing has waited for a tile store"}},
      {Flaw::TooManyRegisters, {"waits for registers"}},
      {Flaw::NoWaitForPrevious, {"early access"}},
      {Flaw::EarlyAllowNext, {"early start"}},
  };
  for (const auto& [flaw, phrases] : cases) {
    SCOPED_TRACE(static_cast<int>(flaw));
    RingGemm gemm(256, 128, 320, flaw);
    build_tiled(gemm, 256, 320);
    expect_report(gemm.rig, phrases);
  }
}

// Tiles cross rows and images, and the last one runs past the batch.
TEST(SimKernels, Im2colConvolutionWithStrideDilationAndUnevenPadding) {
  constexpr int kImages = 5, kHeight = 9, kWidth = 14, kChannels = 40, kTop = 2, kLeft = 1, kBottom = 2,
                kRight = 0;
  constexpr int kStrideW = 2, kDilationH = 2;
  constexpr int kOutH = kHeight + kTop + kBottom - 2 * kDilationH;
  constexpr int kOutW = (kWidth + kLeft + kRight - 3) / kStrideW + 1;
  RingGemm gemm(kImages * kOutH * kOutW, 16, 9 * 64);
  Rig& rig = gemm.rig;
  const int src = rig.input(BF16, kImages * kHeight * kWidth * kChannels);
  const int map = rig.map(src, {kChannels, kWidth, kHeight, kImages},
                          {kChannels, kWidth * kChannels, kHeight * kWidth * kChannels}, {64}, 128);
  rig.kernel.tensor_maps[map].steps[1] = kStrideW;
  rig.kernel.tensor_maps[map].im2col = Im2col{128, {-kLeft, -kTop}, {kRight - 2, kBottom - 2 * kDilationH}};
  gemm.build([&](const Expr& stage, const Expr& signal, const Expr& row, const Expr& tap) {
    rig.call(TileLoad{map}, {stage, signal, 0, row % kOutW * kStrideW - kLeft, row / kOutW % kOutH - kTop,
                             row / (kOutW * kOutH), tap % 3, tap / 3 * kDilationH});
  });
  expect_report(rig, {});
  rig.kernel = optimise(rig.kernel);
  expect_report(rig, {});
  gemm.expect_product([&](int row, int k) {
    const int x = row % kOutW * kStrideW - kLeft + k / 64 % 3;
    const int y = row / kOutW % kOutH - kTop + k / 64 / 3 * kDilationH;
    if (x < 0 || x >= kWidth || y < 0 || y >= kHeight || k % 64 >= kChannels) return 0.0;
    return rig.at(src, ((row / (kOutW * kOutH) * kHeight + y) * kWidth + x) * kChannels + k % 64);
  });
}

}  // namespace
}  // namespace convjit::sim_test

// The matrix instructions and tile copies in each of their forms, against plain loops.
#include <cmath>

#include "backend/sim/harness.h"

namespace convjit::sim_test {
namespace {

using enum Scalar;

// Writes accumulators in the order that both matrix instructions hold them.
void store_sums(Rig& rig, int out, const Expr& sums) {
  const int columns = 2 * sums->type.lanes;
  for (int i = 0; i < sums->type.lanes; i += 2) {
    const Expr row = rig.thread / 32 * 16 + rig.thread % 32 / 4 + i / 2 % 2 * 8;
    rig.store(slice(sums, i, 2), {out, (row * columns + rig.thread % 4 * 2 + i / 4 * 8) * 4});
  }
}

// A matrix of `rows` by 128 bytes, which TMA brings in boxes as wide as the swizzle.
struct Operand {
  Operand(Rig& rig, Scalar type, int rows, bool k_major, int swizzle)
      : rows(rows),
        depth(128 / bytes(type)),
        width(std::max(swizzle, 16)),
        pointer(rig.input(type, int64_t{rows} * depth)),
        layout{.k_major = k_major, .swizzle_bytes = swizzle, .stride_bytes = 8 * width} {
    const int inner = width / bytes(type);
    const int along = k_major ? depth : rows;
    const int across = k_major ? rows : depth;
    map = rig.map(pointer, {inner, across, along / inner}, {along, inner}, {inner, across, along / inner},
                  swizzle);
    layout.leading_bytes = across * width;
    if (!k_major && swizzle == 0) std::swap(layout.leading_bytes, layout.stride_bytes);
  }

  int start(int step) const {
    return layout.k_major ? 32 * step / width * rows * width + 32 * step % width : 16 * step * width;
  }
  double at(const Rig& rig, int row, int k) const {
    return rig.at(pointer, layout.k_major ? row * depth + k : k * rows + row);
  }

  int rows;
  int depth;
  int width;
  int pointer;
  MatrixInShared layout;
  int map = 0;
};

void check_group_multiply(Scalar a_type, Scalar b_type, bool a_k_major, bool b_k_major, int swizzle) {
  SCOPED_TRACE(format("{} {} {} {} {}", name(a_type), name(b_type), a_k_major, b_k_major, swizzle));
  constexpr int kColumns = 128;
  constexpr int kSignal = (64 + kColumns) * 128;
  Rig rig(128, kSignal + 8);
  const Operand a(rig, a_type, 64, a_k_major, swizzle);
  const Operand b(rig, b_type, kColumns, b_k_major, swizzle);
  const Scalar product = is_float(a_type) ? F32 : S32;
  const int out = rig.output(product, 64 * kColumns);
  rig.init_signal(kSignal, 1);
  rig.barrier();
  rig.by_thread(0, [&] {
    rig.call(SignalArriveExpect{}, {kSignal, kSignal});
    rig.call(TileLoad{a.map}, {0, kSignal, 0, 0, 0});
    rig.call(TileLoad{b.map}, {8192, kSignal, 0, 0, 0});
  });
  const Expr sums = rig.mutable_variable("sums", constant({product, kColumns / 2}, 5));
  rig.call(SignalWait{}, {kSignal, 0});
  rig.call(WgmmaFence{});
  for (int step = 0; step < 4; ++step) {
    rig.call(Wgmma{a_type, b_type, kColumns, a.layout, b.layout},
             {a.start(step) / 16, 512 + b.start(step) / 16, boolean(true)}, sums);
  }
  rig.call(WgmmaCommit{});
  rig.call(WgmmaWait{0});
  store_sums(rig, out, sums);
  ASSERT_EQ(rig.run(), "");
  for (int i = 0; i < 64 * kColumns; i += 7) {
    double sum = 5;
    for (int k = 0; k < a.depth; ++k) sum += a.at(rig, i / kColumns, k) * b.at(rig, i % kColumns, k);
    ASSERT_EQ(rig.at(out, i), sum) << i;
  }
}

const std::pair<Scalar, Scalar> kInputs[] = {{BF16, BF16}, {F16, F16}, {F32, F32}, {E4M3, E5M2}, {U8, S8}};

TEST(SimInstructions, GroupMultiplyInEveryLayoutAndType) {
  for (const int swizzle : {0, 32, 64, 128}) {
    check_group_multiply(F16, F16, true, false, swizzle);
    check_group_multiply(BF16, BF16, false, true, swizzle);
    for (const auto& [a, b] : kInputs) check_group_multiply(a, b, true, true, swizzle);
  }
}

// A tap is a shifted start into one patch of 10 x 6 pixels, whose rows are the descriptor's stride apart.
TEST(SimInstructions, DescriptorsMayStartInsideASwizzledPatch) {
  constexpr int kPatch = 8192;
  constexpr int kSignal = kPatch + 60 * 128;
  Rig rig(128, kSignal + 8);
  const Operand weights(rig, BF16, 64, true, 128);
  const int image = rig.input(BF16, 4 * 8 * 64);
  const int out = rig.output(F32, 64 * 32);
  rig.init_signal(kSignal, 1);
  rig.barrier();
  rig.by_thread(0, [&] {
    rig.call(SignalArriveExpect{}, {kSignal, kSignal});
    rig.call(TileLoad{weights.map}, {0, kSignal, 0, 0, 0});
    rig.call(TileLoad{rig.map(image, {64, 8, 4}, {64, 512}, {64, 10, 6}, 128)}, {kPatch, kSignal, 0, -1, -1});
  });
  const Expr sums = rig.mutable_variable("sums", constant({F32, 16}, 0));
  rig.call(SignalWait{}, {kSignal, 0});
  rig.call(WgmmaFence{});
  rig.loop("tap", 0, 9, [&](const Expr& tap) {
    rig.call(Wgmma{BF16, BF16, 32, weights.layout, {.swizzle_bytes = 128, .stride_bytes = 1280}},
             {tap % 4 * 2, (tap / 3 * 10 + tap % 3) * 8 + kPatch / 16 + 2, boolean(true)}, sums);
  });
  rig.call(WgmmaCommit{});
  rig.call(WgmmaWait{0});
  store_sums(rig, out, sums);
  ASSERT_EQ(rig.run(), "");
  for (int i = 0; i < 64 * 32; ++i) {
    double sum = 0;
    for (int tap = 0; tap < 9; ++tap) {
      const int x = i % 8 + tap % 3 - 1;
      const int y = i / 8 % 4 + tap / 3 - 1;
      if (x < 0 || x >= 8 || y < 0 || y >= 4) continue;
      for (int k = 0; k < 16; ++k)
        sum += weights.at(rig, i / 32, tap % 4 * 16 + k) * rig.at(image, (y * 8 + x) * 64 + 16 + k);
    }
    ASSERT_EQ(rig.at(out, i), sum) << i;
  }
}

// Only 8 of A's rows are written; B has one element that tf32 cuts short.
TEST(SimInstructions, OverhangingRowsBecomeNaNAndTf32Truncates) {
  Rig rig(128, 4096);
  const int out = rig.output(F32, 64 * 8);
  rig.when(rig.thread < 64, [&] {
    rig.store(f32(1), shared(rig.thread * 4));
    rig.store(select(equal(rig.thread, 0), f32(1 + 0x1.fp-11), f32(1)), shared(rig.thread * 4 + 2048));
  });
  rig.barrier();
  rig.call(ProxyFence{});
  const Expr sums = rig.mutable_variable("sums", constant({F32, 4}, 0));
  const MatrixInShared layout{.leading_bytes = 128, .stride_bytes = 256};
  rig.call(WgmmaFence{});
  rig.call(Wgmma{F32, F32, 8, layout, layout}, {0, 128, boolean(false)}, sums);
  rig.call(WgmmaCommit{});
  rig.call(WgmmaWait{0});
  store_sums(rig, out, sums);
  ASSERT_EQ(rig.run(), "");
  for (int i = 0; i < 64; ++i) EXPECT_EQ(rig.at(out, i), 8);
  for (int i = 64; i < 64 * 8; ++i) EXPECT_TRUE(std::isnan(rig.at(out, i)));
}

// 64 x 8 by 128 bytes deep, of which the last 16 are zero-filled. A transposed B has k as its rows.
void check_warp_multiply(Scalar a_type, Scalar b_type, bool transposed, bool through_signal) {
  SCOPED_TRACE(format("{} {} {} {}", name(a_type), name(b_type), transposed, through_signal));
  constexpr int kSignal = 72 * 128;
  const int depth = 128 / bytes(a_type);
  Rig rig(128, kSignal + 8, 1, "sm_80");
  const int a = rig.input(a_type, int64_t{64} * depth);
  const int b = rig.input(b_type, int64_t{8} * depth);
  const Scalar product = is_float(a_type) ? F32 : S32;
  const int out = rig.output(product, 64 * 8);
  rig.init_signal(kSignal, 128);
  rig.barrier();
  rig.loop(
      "piece", rig.thread, 512,
      [&](const Expr& piece) {
        rig.call(AsyncCopy{a, 16}, {piece * 16, piece * 16, piece % 8 < 7});
      },
      128);
  rig.call(AsyncCopy{b, 8}, {rig.thread * 8 + 8192, rig.thread * 8, boolean(true)});
  if (through_signal) {
    rig.call(SignalAfterCopies{}, {kSignal});
    rig.call(SignalWait{}, {kSignal, 0});
  } else {
    rig.call(AsyncCopyWait{});
    rig.barrier();
  }
  const Expr sums = rig.mutable_variable("sums", constant({product, 4}, 0));
  const Expr lane = rig.thread % 32;
  rig.loop("step", 0, 4, [&](const Expr& step) {
    const Expr left = variable("left", {a_type, 16 / bytes(a_type)});
    const Expr right = variable("right", {b_type, 8 / bytes(b_type)});
    rig.call(LoadMatrices{4}, {(rig.thread / 32 * 16 + lane % 16) * 128 + step * 32 + lane / 16 * 16}, left);
    rig.call(LoadMatrices{2, transposed},
             {8192 + (transposed ? (step * 16 + lane) * 16 : lane % 8 * 128 + step * 32 + lane / 8 * 16)},
             right);
    rig.call(MmaSync{a_type, b_type}, {left, right}, sums);
  });
  store_sums(rig, out, sums);
  expect_report(rig, {});
  for (int i = 0; i < 64 * 8; ++i) {
    double sum = 0;
    for (int k = 0; k < depth / 8 * 7; ++k)
      sum += rig.at(a, i / 8 * depth + k) * rig.at(b, transposed ? k * 8 + i % 8 : i % 8 * depth + k);
    ASSERT_EQ(rig.at(out, i), sum) << i;
  }
}

TEST(SimInstructions, MmaSyncFedByAsyncCopies) {
  for (const auto& [a, b] : kInputs) {
    if (bits(a) > 8 || !is_float(a)) check_warp_multiply(a, b, false, false);
  }
  check_warp_multiply(BF16, BF16, true, true);
}

TEST(SimInstructions, TileCopiesStepFillAndClip) {
  Rig rig(32, 1024);
  const int in = rig.input(F32, 10 * 8);
  const int out = rig.output(F32, 8 * 12);
  const int from = rig.map(in, {7, 10}, {8}, {12, 5});
  const int to = rig.map(out, {8, 4}, {12}, {12, 5});
  rig.kernel.tensor_maps[from].steps[1] = 3;
  rig.by_thread(0, [&] {
    rig.call(SignalInit{}, {512, 1});
    rig.call(SignalArriveExpect{}, {512, 12 * 5 * 4});
    rig.call(TileLoad{from}, {0, 512, -4, -2});
    rig.call(SignalWait{}, {512, 0});
    rig.call(TileStore{to}, {0, 0, 0});
    rig.call(TileStoreCommit{});
    rig.call(TileStoreWait{0});
  });
  ASSERT_EQ(rig.run(), "");
  for (int y = 0; y < 8; ++y) {
    for (int x = 0; x < 12; ++x) {
      const double loaded = x < 4 || x > 10 || y < 1 || y > 3 ? 0 : rig.at(in, (3 * y - 2) * 8 + x - 4);
      EXPECT_EQ(rig.at(out, y * 12 + x), x < 8 && y < 4 ? loaded : Rig::kUntouched) << x << ", " << y;
    }
  }
}

TEST(SimInstructions, TransposedStoreMatricesWritesColumns) {
  Rig rig(32, 128);
  const int in = rig.input(F16, 64);
  const int out = rig.output(F16, 64);
  rig.call(StoreMatrices{1, true}, {rig.thread * 16, rig.load("pair", {F16, 2}, {in, rig.thread * 4})});
  rig.call(WarpBarrier{});
  rig.store(rig.load("pair", {F16, 2}, shared(rig.thread * 4)), {out, rig.thread * 4});
  ASSERT_EQ(rig.run(), "");
  for (int i = 0; i < 64; ++i) EXPECT_EQ(rig.at(out, i), rig.at(in, i % 8 * 8 + i / 8));
}

}  // namespace
}  // namespace convjit::sim_test

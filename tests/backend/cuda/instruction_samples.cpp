#include "backend/cuda/samples.h"

namespace convjit::cuda_test {
namespace {

using enum Scalar;
using namespace instruction;
using sim_test::shared;

// All threads copy a new input to shared memory.
void fill_shared(Sample& s, Scalar type, int start, int size) {
  const int in = s.input(type, size / bytes(type));
  const auto copy = [&](const Expr& i) {
    s.store(s.load("x", {S32, 4}, {in, i * 16}), shared(i * 16 + start));
  };
  s.loop("i", s.thread, size / 16, copy, s.kernel.threads);
}

Sample lanes_and_barriers(int index_bits) {
  Sample s(64, 256, 1, "sm_80");
  s.kernel.index_bits = index_bits;
  const int in = s.input(F64, 64);
  const Expr x = s.load("x", {F64}, {in, s.thread * 8});
  for (const Expr& value : {x, cast(F32, x), cast(S32, x), s.thread * 5, Expr(7)}) {
    const Expr other = variable("other", value->type);
    s.call(ReadLane{}, {value, (s.thread * 7 + 1) % 32}, other);
    s.keep(other);
  }
  s.store(cast(S32, s.thread), shared(s.thread * 4));
  s.call(WarpBarrier{});
  s.keep(s.load("neighbour", {S32}, shared((s.thread ^ 1) * 4)));
  s.when(
      s.thread < 32, [&] { s.call(Barrier{64}, {3}); },
      [&] {
        s.call(Barrier{64}, {3});
        s.keep(s.load("first_warp", {S32}, shared((s.thread - 32) * 4)));
      });
  return s;
}

Sample async_copies(const std::string& target) {
  constexpr int kSignal = 4096;
  Sample s(64, kSignal + 16, 1, target);
  const int in = s.input(S32, 256);
  s.init_signal(kSignal, 64);
  s.init_signal(kSignal + 8, 64);
  s.barrier();
  s.call(AsyncCopy{in, 16}, {s.thread * 16, s.thread * 16, s.thread % 5 < 3});
  s.call(SignalAfterCopies{}, {kSignal});
  s.call(SignalWait{}, {kSignal, 0});
  s.keep(s.load("wide", {S32, 4}, shared((63 - s.thread) * 16)));
  s.call(AsyncCopy{in, 8}, {s.thread * 8 + 1024, s.thread * 16 + 8, boolean(true)});
  s.call(AsyncCopy{in, 4}, {s.thread * 4 + 1536, s.thread * 4 - 40, 10 <= s.thread});
  s.call(AsyncCopyWait{});
  s.call(SignalArrive{}, {kSignal + 8});
  s.call(SignalWait{}, {kSignal + 8, 0});
  s.keep(s.load("narrow", {S32}, shared((63 - s.thread) * 12 + 1024)));
  return s;
}

Sample matrix_moves() {
  Sample s(32, 1024);
  fill_shared(s, S16, 0, 512);
  for (const int count : {1, 2, 4}) {
    for (const bool transposed : {false, true}) {
      s.barrier();
      const Expr fragment = variable("fragment", {S16, 2 * count});
      s.call(LoadMatrices{count, transposed}, {s.thread * 5 % 32 * 16}, fragment);
      s.keep(fragment);
      s.call(StoreMatrices{count, !transposed}, {s.thread * 16 + 512, fragment});
      s.barrier();
      s.keep(s.load("stored", fragment->type, shared(s.thread * 4 * count + 512)));
    }
  }
  return s;
}

Scalar product_of(Scalar operand) { return is_float(operand) ? F32 : S32; }

Sample warp_multiply(Scalar a, Scalar b) {
  Sample s(64, 0, 1, is_float(a) && bits(a) == 8 ? "sm_90a" : "sm_80");
  const Expr left = s.load("a", {a, 16 / bytes(a)}, {s.input(a, 1024 / bytes(a)), s.thread * 16});
  const Expr right = s.load("b", {b, 8 / bytes(b)}, {s.input(b, 512 / bytes(b)), s.thread * 8});
  const Expr sums = s.mutable_variable("sums", constant({product_of(a), 4}, 3));
  s.call(MmaSync{a, b}, {left, right}, sums);
  s.keep(sums);
  return s;
}

// Shared memory is full of numbers, so that any descriptor reads something.
Sample group_multiply(Scalar a, Scalar b) {
  constexpr int kRegion = 16384;
  Sample s(256, 2 * kRegion);
  fill_shared(s, a, 0, kRegion);
  fill_shared(s, b, kRegion, kRegion);
  s.call(ProxyFence{});
  s.barrier();
  for (const int swizzle : {0, 32, 64, 128}) {
    const bool may_transpose = bits(a) == 16;
    const MatrixInShared a_layout{!may_transpose || swizzle % 64 == 0, swizzle, 2048, 1024};
    const MatrixInShared b_layout{!may_transpose || swizzle < 64, swizzle, 1024, 1280};
    const int columns = swizzle == 0 ? 24 : 64;
    const Expr sums = s.mutable_variable("sums", constant({product_of(a), columns / 2}, 5));
    const Expr left = s.mutable_variable("left", s.load("left", {a, 16 / bytes(a)}, shared(s.thread * 16)));
    s.call(WgmmaFence{});
    for (int k = 0; k < 2; k++) {
      s.call(Wgmma{a, b, columns, a_layout, b_layout},
             {s.thread / 128 * 64 + 16 * k, kRegion / 16 + 8 * k, boolean(k > 0 || swizzle == 32)}, sums);
    }
    s.call(Wgmma{a, b, columns, std::nullopt, b_layout}, {left, kRegion / 16, boolean(true)}, sums);
    s.call(WgmmaCommit{});
    s.call(WgmmaWait{0});
    s.keep(sums);
  }
  return s;
}

// Loads one box of `size` bytes that overhangs its tensor, and shows the shared memory.
void show_tile(Sample& s, int map, int size, std::vector<Expr> coordinates) {
  s.by_thread(0, [&] {
    s.call(SignalInit{}, {size, 1});
    s.call(ProxyFence{});
    s.call(TensorMapPrefetch{map});
    s.call(SignalArriveExpect{}, {size, size});
    coordinates.insert(coordinates.begin(), {0, size});
    s.call(TileLoad{map}, coordinates);
  });
  s.barrier();
  s.call(SignalWait{}, {size, 0});
  const int out = s.output(S32, size / 4);
  const auto copy = [&](const Expr& i) { s.store(s.load("x", {S32}, shared(i * 4)), {out, i * 4}); };
  s.loop("i", s.thread, size / 4, copy, s.kernel.threads);
}

int counting_input(Sample& s, Scalar type, int count) {
  const int pointer = s.input(type, count);
  for (int i = 0; i < count; i++) s.set(pointer, i, i % (bytes(type) == 1 ? 251 : 32749) + 1);
  return pointer;
}

Sample tiled_copy(Scalar type, int swizzle, int rows) {
  const int inner = std::max(swizzle, 16) / bytes(type);
  const int pitch = 3 * inner;
  const int size = inner * bytes(type) * 8 * 2;
  Sample s(32, size + 8);
  const Expr extent = size_variable("rows", rows, {1, 1 << 20});
  const int from = s.map(counting_input(s, type, pitch * rows * 2), {2 * inner - 1, extent, 2},
                         {pitch, pitch * rows}, {inner, 8, 2}, swizzle);
  s.kernel.tensor_maps[from].steps[1] = 3;
  show_tile(s, from, size, {inner, extent - 13, 0});
  const int to =
      s.map(s.output(type, pitch * 6 * 2), {2 * inner, 6, 2}, {pitch, pitch * 6}, {inner, 8, 2}, swizzle);
  s.by_thread(0, [&] {
    s.call(TileStore{to}, {0, inner, 1, 0});
    s.call(TileStoreCommit{});
    s.call(TileStoreWait{0});
  });
  return s;
}

// Every spatial dimension has its own extent, corners, step and tap, so that a wrong order shows.
Sample im2col_copy(int spatial) {
  constexpr int kPixels = 64;
  Sample s(32, kPixels * 32 + 8);
  std::vector<Expr> extents{12};
  std::vector<int> strides{16};
  Im2col walk{kPixels};
  std::vector<Expr> coordinates{0};
  for (int i = 0; i < spatial; i++) {
    extents.emplace_back(7 - 2 * i);
    strides.push_back(strides.back() * (7 - 2 * i));
    walk.lower.push_back(size_variable("lower", i - 2, {-8, 8}));
    walk.upper.emplace_back(-i);
    coordinates.push_back(walk.lower.back());
  }
  extents.emplace_back(3);
  coordinates.emplace_back(1);
  for (int i = 0; i < spatial; i++) coordinates.emplace_back((i + 1) % 3);
  const int map = s.map(counting_input(s, S16, strides.back() * 3), extents, strides, {16}, 32);
  s.kernel.tensor_maps[map].steps[1] = 2;
  s.kernel.tensor_maps[map].im2col = walk;
  show_tile(s, map, kPixels * 32, coordinates);
  return s;
}

// The widest accumulators, in flight across the turns of a loop; they fit only if registers are traded.
Sample specialised_warps() {
  Sample s(384, 49152);
  s.kernel.starts_early = true;
  s.call(WaitForPrevious{});
  fill_shared(s, BF16, 0, 49152);
  s.call(ProxyFence{});
  s.barrier();
  const MatrixInShared layout{.swizzle_bytes = 128, .stride_bytes = 1024};
  const auto consume = [&] {
    s.call(SetRegisters{232, true});
    std::vector<Expr> sums;
    for (int i = 0; i < 2; i++) {
      sums.push_back(variable("sums", {F32, 96}, Variability::Mutable));
      s.add({Let{sums.back()}});
    }
    s.loop("step", 0, size_variable("steps", 3, {1, 4}), [&](const Expr& step) {
      s.call(WgmmaFence{});
      for (int i = 0; i < 4; i++) {
        const Expr start = step * 64 + i / 2 * 2;
        s.call(Wgmma{BF16, BF16, 192, layout, layout},
               {start + (s.thread / 128 + i % 2) * 64, start + 1024, 0 < step + i / 2}, sums[i % 2]);
      }
      s.call(WgmmaCommit{});
      s.call(WgmmaWait{1});
    });
    s.call(WgmmaWait{0});
    s.call(AllowNext{});
    for (const Expr& accumulator : sums) s.keep(cast(BF16, accumulator));
  };
  s.when(
      s.thread < 128,
      [&] {
        s.call(SetRegisters{40, false});
      },
      consume);
  return s;
}

}  // namespace

std::vector<Recipe> instruction_recipes() {
  std::vector<Recipe> recipes{{"matrix_moves", matrix_moves},
                              {"specialised_warps", specialised_warps},
                              {"tiled_copy_8_bits", [] { return tiled_copy(U8, 0, 14); }},
                              {"tiled_copy_16_bits", [] { return tiled_copy(S16, 128, 9); }},
                              {"tiled_copy_32_bits", [] { return tiled_copy(S32, 64, 500); }},
                              {"tiled_copy_64_bits", [] { return tiled_copy(F64, 32, 20); }}};
  for (const int index_bits : {32, 64}) {
    recipes.push_back({format("lanes_{}", index_bits), [=] { return lanes_and_barriers(index_bits); }});
  }
  for (const std::string target : {"sm_90a", "sm_80"}) {
    recipes.push_back({"async_copies_" + target, [=] { return async_copies(target); }});
  }
  for (const int spatial : {1, 2, 3}) {
    recipes.push_back({format("im2col_{}d", spatial), [=] { return im2col_copy(spatial); }});
  }
  for (const auto& types :
       {std::pair(BF16, BF16), {F16, F16}, {F32, F32}, {E4M3, E5M2}, {S8, S8}, {U8, S8}}) {
    const std::string suffix = format("_multiply_{}_{}", name(types.first), name(types.second));
    if (types.first != E4M3)
      recipes.push_back({"warp" + suffix, [=] { return warp_multiply(types.first, types.second); }});
    recipes.push_back({"group" + suffix, [=] { return group_multiply(types.first, types.second); }});
  }
  return recipes;
}

}  // namespace convjit::cuda_test

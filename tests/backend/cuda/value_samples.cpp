#include <cmath>
#include <random>

#include "backend/cuda/samples.h"
#include "support/arithmetic.h"

namespace convjit::cuda_test {

using enum Scalar;

void Sample::keep(const Expr& value) {
  if (value->type.scalar == Bool) return keep(cast(U8, value));
  if (value->type.scalar == Index) {
    keep(cast(S32, value));
    if (kernel.index_bits == 64) keep(cast(S32, value >> 32));
    return;
  }
  const int lanes = value->type.lanes;
  const int size = bytes(value->type.scalar);
  const int out = output(value->type.scalar, evaluate(kernel.blocks) * kernel.threads * lanes);
  const int width = static_cast<int>(power_of_two_in(lanes, 16 / size));
  for (int first = 0; first < lanes; first += width) {
    store(slice(value, first, width), {out, ((block * kernel.threads + thread) * lanes + first) * size});
  }
}

namespace {

constexpr int kThreads = 128;

Expr load_own(Sample& s, int pointer, ValueType type) {
  return s.load("x", type, {pointer, (s.block * kThreads + s.thread) * (type.lanes * bytes(type.scalar))});
}

// Small numbers at and beside the ties of every narrow type, the limits of the integers, and the extremes.
double awkward_number(std::mt19937_64& random) {
  constexpr double kSpecial[] = {0,      INFINITY, NAN,   448,      464,        57344,
                                 61440,  65504,    65520, 127.5,    255.5,      32767.5,
                                 0x1p31, 0x1p63,   1e300, 0x1p-127, 0x1.8p-127, 0x1p-134};
  const double sign = random() % 2 == 0 ? 1 : -1;
  if (random() % 8 == 0) return sign * kSpecial[random() % std::size(kSpecial)];
  const int digits = 1 + static_cast<int>(random() % 13);
  const double tie = static_cast<double>(random() % (1U << digits) | 1);
  const double beside[] = {0, 0, 0x1p-22, -0x1p-22, 0x1p-29, -0x1p-29, 0x1p-45, -0x1p-45};
  return sign * std::ldexp(tie * (1 + beside[random() % 8]), static_cast<int>(random() % 60) - 27 - digits);
}

// Types of one byte get every bit pattern.
Expr awkward_vector(Sample& s, Scalar scalar, int lanes, uint64_t seed) {
  const int64_t count = evaluate(s.kernel.blocks) * kThreads * lanes;
  const int pointer = s.input(bytes(scalar) == 1 ? U8 : scalar, count);
  std::mt19937_64 random(seed);
  for (int64_t i = 0; i < count; i++) {
    s.set(pointer, i,
          bytes(scalar) == 1 ? static_cast<double>((i + i / 256 + seed) % 256) : awkward_number(random));
  }
  return load_own(s, pointer, {scalar, lanes});
}

constexpr Scalar kTypes[] = {F64, F32, F16, BF16, E4M3, E5M2, E8M0, S32, S16, S8, U8};

Sample casts(Scalar from, const std::string& target) {
  Sample s(kThreads, 0, 8, target);
  const Expr x = awkward_vector(s, from, from == F64 ? 2 : 4, 1);
  for (const Scalar to : kTypes) {
    if (to == from) continue;
    s.keep(cast(to, x));
    s.keep(cast(to, slice(x, 1, 1)));
  }
  s.keep(cast(Bool, x));
  return s;
}

Sample arithmetic(Scalar scalar) {
  Sample s(kThreads, 0, 4, "sm_80");
  const Expr a = awkward_vector(s, scalar, 2, 1);
  const Expr b = awkward_vector(s, scalar, 2, 2);
  const Expr c = awkward_vector(s, scalar, 2, 3);
  const Expr one = constant(a->type, 1);
  // Min and Max are unspecified for NaN, and for zeros of unlike sign.
  const Expr x = select(equal(a, a), a, one);
  const Expr y = select(equal(b, b) & !equal(b, constant(a->type, 0)), b, one);
  for (const Expr& e : {a + b, a - b, a * b, a * b + c, fma(a, b, c), min(x, y), max(x, y), a < b, a <= b,
                        equal(a, b), select(a < b, a < c, b < c), (a < b) | (b < c), (a < b) ^ (b < c),
                        cast(F32, a < c), select(slice(a < b, 0, 1), a, c)}) {
    s.keep(e);
  }
  if (scalar == S32) {
    const Expr distance = b & constant(a->type, 31);
    for (const Expr& e : {a & b, a | b, a ^ b, a << distance, a >> distance}) s.keep(e);
  } else {
    for (const Expr& e : {a / b, apply(Op::Abs, {a}), apply(Op::Sqrt, {a}), apply(Op::Round, {a})}) s.keep(e);
  }
  return s;
}

Sample indices(int index_bits) {
  Sample s(kThreads, 0, 3, "sm_80");
  s.kernel.index_bits = index_bits;
  const Expr big = index_bits == 64 ? int64_t{1} << 40 : 1 << 22;
  const Expr n =
      (s.block * kThreads + s.thread) * size_variable("step", evaluate(big) + 12345, {1, kUnbounded});
  const Expr width = size_variable("width", 56, {1, 1 << 20});
  const Expr unit = size_variable("unit", 1, {1, 1 << 20});
  const Expr signed_value = s.thread * 3 - width * 2 - s.block;
  for (const Expr& e : {n / width,
                        n % width,
                        n / unit,
                        n / (width * width + 1),
                        n / 7,
                        n % 7,
                        n / 64,
                        n % 64,
                        n / (s.thread + 1),
                        n % (s.thread + 1),
                        signed_value * s.block,
                        min(signed_value, 5),
                        max(signed_value, s.block),
                        n & s.thread,
                        n | 5,
                        n ^ s.thread,
                        s.thread << s.block,
                        n >> s.block,
                        within(signed_value, width),
                        signed_value < s.block,
                        signed_value <= 0,
                        equal(signed_value, 2),
                        select(width < 60, n, 7),
                        select(s.thread < 9, 3, signed_value),
                        cast(Index, cast(S32, signed_value)),
                        cast(Index, cast(F32, signed_value) * sim_test::f32(0.25)),
                        cast(F32, n),
                        cast(BF16, n),
                        cast(F64, n),
                        cast(S8, signed_value * s.thread)}) {
    s.keep(e);
  }
  return s;
}

Sample shuffles(Scalar scalar) {
  Sample s(kThreads, 0, 1, "sm_80");
  const int lanes = 16 / bytes(scalar);
  const Expr a = awkward_vector(s, scalar, lanes, 1);
  const Expr b = awkward_vector(s, scalar, lanes, 2);
  const Expr c = awkward_vector(s, scalar, 1, 3);
  std::mt19937 random(4);
  for (const int count : {1, 2, 3, 4, 7, 16}) {
    std::vector<int64_t> picked(count);
    for (int64_t& lane : picked) lane = static_cast<int64_t>(random() % (2 * lanes + 2));
    s.keep(shuffle({a, c, constant({scalar}, 3), b}, picked));
  }
  s.keep(select(cast(Bool, a), b, broadcast(c, lanes)));
  for (const Scalar other : {U8, S16, S32}) s.keep(bitcast(other, a));
  s.keep(bitcast(U8, shuffle({bitcast(F64, a)}, {1, 0})));

  const Expr turning = s.mutable_variable("turning", a);
  const Expr before = s.let("before", turning);
  std::vector<int64_t> rotated(lanes);
  for (int i = 0; i < lanes; i++) rotated[i] = (i + lanes / 2) % lanes;
  s.assign(turning, shuffle({turning}, rotated));
  s.keep(turning);
  s.keep(before);
  return s;
}

Sample statements(int index_bits) {
  Sample s(kThreads, 16 * kThreads, 2, "sm_80");
  s.kernel.index_bits = index_bits;
  const int in = s.input(S32, 4 * kThreads);
  const Expr count = size_variable("count", 5, {0, 100});
  for (const int size : {1, 2, 4, 8, 16}) {
    const Expr inside = within(s.thread - 3, count * 20);
    const Expr x = s.load("x", {U8, size}, {in, s.thread * 16 - 48}, {inside});
    s.store(x, sim_test::shared(s.thread * 16));
    s.barrier();
    s.keep(s.load("y", {U8, size}, sim_test::shared((kThreads - 1 - s.thread) * 16), {s.thread % 3 < 2}));
    s.barrier();
  }
  s.store(sim_test::f32(2), {s.output(F32, 2 * kThreads), (s.block * kThreads + s.thread) * 4},
          {s.thread < count});

  s.comment("Loops of differing lengths, some empty; the bound is read once");
  const Expr total = s.mutable_variable("total", 0);
  const Expr limit = s.mutable_variable("limit", s.thread % 7);
  const Expr odd = s.mutable_variable("odd", boolean(false));
  s.loop("i", 1, limit, [&](const Expr& i) {
    s.assign(limit, limit - 1);
    s.assign(odd, !odd);
    const auto add = [&](const Expr& j) {
      s.when(
          odd, [&] { s.assign(total, total + i * j); }, [&] { s.assign(total, total - limit); });
    };
    s.loop("j", s.block, count, add, 2);
  });
  s.keep(total);
  for (const Scalar scalar : {F32, F64, S32}) {
    const Expr pair = cast(scalar, s.load("pair", {S32, 2}, {in, s.thread * 8}));
    s.add({Store{pair, {s.output(scalar, 8), s.thread % 4 * 2 * bytes(scalar)}, {s.thread < 100}, true}});
  }
  return s;
}

}  // namespace

std::vector<Recipe> value_recipes() {
  std::vector<Recipe> recipes;
  for (const std::string target : {"sm_90a", "sm_80"}) {
    for (const Scalar from : kTypes) {
      recipes.push_back({format("casts_{}_{}", name(from), target), [=] { return casts(from, target); }});
    }
  }
  for (const Scalar scalar : {F32, F64, S32}) {
    recipes.push_back({format("arithmetic_{}", name(scalar)), [=] { return arithmetic(scalar); }});
  }
  for (const Scalar scalar : {U8, S16, S32}) {
    recipes.push_back({format("shuffles_{}", name(scalar)), [=] { return shuffles(scalar); }});
  }
  for (const int index_bits : {32, 64}) {
    recipes.push_back({format("indices_{}", index_bits), [=] { return indices(index_bits); }});
    recipes.push_back({format("statements_{}", index_bits), [=] { return statements(index_bits); }});
  }
  return recipes;
}

}  // namespace convjit::cuda_test

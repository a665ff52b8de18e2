// Operations and control flow, on a warp of lanes and on one thread with wide vectors.
#include <cmath>

#include "backend/sim/harness.h"

namespace convjit::sim_test {
namespace {

using enum Scalar;

// Computes f(a, b) for every pair of `samples`, two to a thread, and compares the bits.
void check(Scalar from, Scalar to, const std::vector<double>& samples,
           const std::function<Expr(const Expr&, const Expr&)>& f,
           const std::function<double(double, double)>& wanted) {
  const int count = static_cast<int>(samples.size());
  for (const char* target : {"sm_80", "avx512"}) {
    const int threads = find_target(target).is_cpu() ? 1 : 40;
    Rig rig(threads, 0, 1, target);
    const int a = rig.input(from, int64_t{count} * count * 2);
    const int b = rig.input(from, int64_t{count} * count * 2);
    const int out = rig.output(to, int64_t{count} * count * 2);
    for (int i = 0; i < count * count * 2; ++i) {
      rig.set(a, i, samples[i % count]);
      rig.set(b, i, samples[i / count % count]);
    }
    rig.loop(
        "i", rig.thread, count * count,
        [&](const Expr& i) {
          const Expr x = rig.load("x", {from, 2}, {a, i * bytes(from, 2)});
          rig.store(f(x, rig.load("y", {from, 2}, {b, i * bytes(from, 2)})), {out, i * bytes(to, 2)});
        },
        threads);
    ASSERT_EQ(rig.run(), "");
    for (int i = 0; i < count * count * 2; ++i) {
      const double expected = decode(to, encode(to, wanted(rig.at(a, i), rig.at(b, i))));
      ASSERT_TRUE(rig.at(out, i) == expected || (std::isnan(expected) && std::isnan(rig.at(out, i))))
          << name(from) << " to " << name(to) << " of " << rig.at(a, i) << ", " << rig.at(b, i) << " is "
          << rig.at(out, i) << ", not " << expected;
    }
  }
}

std::function<Expr(const Expr&, const Expr&)> binary(Op op) {
  return [op](const Expr& a, const Expr& b) { return cast(a->type.scalar, apply(op, {a, b})); };
}

TEST(SimValues, FloatArithmetic) {
  const std::vector<double> samples = {0, -1.5, 2.5, 1 + 0x1p-12, 3e20, -7};
  using D = double;
  for (const Scalar type : {F32, F64}) {
    const std::pair<Op, D (*)(D, D)> operations[] = {{Op::Add, [](D a, D b) { return a + b; }},
                                                     {Op::Sub, [](D a, D b) { return a - b; }},
                                                     {Op::Mul, [](D a, D b) { return a * b; }},
                                                     {Op::Div, [](D a, D b) { return a / b; }},
                                                     {Op::Min, [](D a, D b) { return std::min(a, b); }},
                                                     {Op::Max, [](D a, D b) { return std::max(a, b); }},
                                                     {Op::Less, [](D a, D b) -> D { return a < b; }},
                                                     {Op::LessEqual, [](D a, D b) -> D { return a <= b; }},
                                                     {Op::Equal, [](D a, D b) -> D { return a == b; }}};
    for (const auto& [op, wanted] : operations) check(type, type, samples, binary(op), wanted);
    check(
        type, type, samples, [](auto a, auto b) { return fma(a, b, constant(a->type, -1)); },
        [](D a, D b) { return std::fma(a, b, -1); });
    check(
        type, type, samples, [](auto a, auto) { return apply(Op::Sqrt, {apply(Op::Abs, {a})}); },
        [](D a, D) { return std::sqrt(std::abs(a)); });
    check(
        type, type, samples, [](auto a, auto) { return apply(Op::Round, {a}); },
        [](D a, D) { return std::nearbyint(a); });
    check(
        type, type, samples, [](auto a, auto b) { return select((!(a < b)) | equal(a, b), b, a); },
        [](D a, D b) { return std::min(a, b); });
  }
}

TEST(SimValues, IntegerArithmeticWraps) {
  using U = uint32_t;
  const std::pair<Op, U (*)(U, U)> operations[] = {
      {Op::Add, [](U a, U b) { return a + b; }},
      {Op::Sub, [](U a, U b) { return a - b; }},
      {Op::Mul, [](U a, U b) { return a * b; }},
      {Op::And, [](U a, U b) { return a & b; }},
      {Op::Or, [](U a, U b) { return a | b; }},
      {Op::Xor, [](U a, U b) { return a ^ b; }},
      {Op::ShiftLeft, [](U a, U b) { return b < 32 ? a << b : 0; }},
      {Op::ShiftRight, [](U a, U b) { return b < 32 ? a >> b : 0; }},
      {Op::Less, [](U a, U b) -> U { return static_cast<int>(a) < static_cast<int>(b); }}};
  for (const auto& operation : operations) {
    check(S32, S32, {0, 3, -5, 31, 2147483647}, binary(operation.first), [&](double a, double b) {
      return static_cast<int>(operation.second(static_cast<int>(a), static_cast<int>(b)));
    });
  }
}

TEST(SimValues, EveryCastRoundsLikeEncode) {
  const std::vector<double> samples = {0, 1, -2.5, 1 + 0x1p-8, 1 + 0x3p-8, 300, -1e9, 0x1p-20, INFINITY, NAN};
  const Scalar types[] = {F64, F32, F16, BF16, E4M3, E5M2, E2M1, S32, S16, S8, U8};
  for (const Scalar from : types) {
    for (const Scalar to : types)
      check(
          from, to, samples, [&](auto a, auto) { return cast(to, a); }, [](double a, double) { return a; });
  }
}

TEST(SimValues, IndexArithmetic) {
  Rig rig(32);
  const int out = rig.output(S32, 32 * 9);
  const Expr x = rig.mutable_variable("x", rig.thread * 1000003 + 5);
  const Expr y = rig.mutable_variable("y", rig.thread + size_variable("size", 1, {1, 100}));
  const Expr results[] = {x / y,
                          x % y,
                          apply(Op::MulHigh, {x, y + int64_t{0xf000'0000}}),
                          min(x, y * 9) - max(x, y) * 2,
                          ((x & y) | 64) ^ (y << 3),
                          (0 - x) >> (y % 8 + 1),
                          select(within(y - 5, 9), x, y),
                          cast(Index, cast(S32, 0 - x)) + 1,
                          cast(Index, cast(F64, x) * constant({F64}, 2))};
  for (int i = 0; i < 9; ++i) rig.store(cast(S32, results[i]), {out, (rig.thread * 9 + i) * 4});
  ASSERT_EQ(rig.run(), "");
  for (int64_t t = 0; t < 32; ++t) {
    const int64_t a = t * 1000003 + 5;
    const int64_t b = t + 1;
    const int64_t wanted[] = {a / b,
                              a % b,
                              a * (b + 0xf000'0000) >> 32,
                              std::min(a, b * 9) - a * 2,
                              ((a & b) | 64) ^ (b << 3),
                              static_cast<uint32_t>(-a) >> (b % 8 + 1),
                              b >= 5 && b < 14 ? a : b,
                              1 - a,
                              2 * a};
    for (int i = 0; i < 9; ++i)
      EXPECT_EQ(rig.at(out, t * 9 + i), wanted[i]) << "thread " << t << ", result " << i;
  }
}

TEST(SimValues, ShufflesAndBitcasts) {
  Rig rig(32);
  const int in = rig.input(U8, 32 * 4);
  const int out = rig.output(U8, 32 * 8);
  const Expr four = rig.load("four", {U8, 4}, {in, rig.thread * 4});
  const Expr halves = bitcast(S16, four);
  const Expr nibbles = bitcast(U8, shuffle({bitcast(E2M1, four)}, {1, 0}));
  rig.store(
      shuffle({bitcast(U8, slice(halves, 1, 1)), constant({U8}, 9), nibbles, four}, {0, 1, 2, 3, 7, 4, 4, 5}),
      {out, rig.thread * 8});
  ASSERT_EQ(rig.run(), "");
  for (int t = 0; t < 32; ++t) {
    const auto byte = [&](int i) { return rig.at(in, 4 * t + i); };
    const double wanted[] = {byte(2), byte(3), 9, byte(0) * 16, byte(3), byte(0), byte(0), byte(1)};
    for (int i = 0; i < 8; ++i) EXPECT_EQ(rig.at(out, 8 * t + i), wanted[i]);
  }
}

TEST(SimValues, LanesDivergeAndMeetAgain) {
  Rig rig(64, 0, 3);
  const int out = rig.output(F32, 64);
  const Expr total = rig.mutable_variable("total", 0);
  const Expr bound = rig.mutable_variable("bound", rig.thread % 7);
  rig.loop("i", 0, bound, [&](const Expr& i) {
    rig.assign(bound, 0);
    rig.when(
        equal((i + rig.thread) % 2, 0), [&] { rig.assign(total, total + i); },
        [&] { rig.assign(total, total + 100); });
  });
  rig.call(ReadLane{}, {total, (rig.thread % 32) ^ 1}, total);
  rig.add({Store{.value = cast(F32, total), .address = {out, rig.thread * 4}, .atomic_add = true}});
  ASSERT_EQ(rig.run(), "");
  for (int t = 0; t < 64; ++t) {
    int wanted = 0;
    for (int i = 0; i < t % 7; ++i) wanted += (i + t) % 2 == 0 ? i : 100;
    EXPECT_EQ(rig.at(out, t ^ 1), Rig::kUntouched + 3 * wanted);
  }
}

TEST(SimValues, LaneMasksKeepWideVectorsInsideTheirTensors) {
  Rig rig(1, 64, 2, "avx512");
  const int in = rig.input(F32, 21);
  const int out = rig.output(F32, 23);
  const Expr first = rig.block * 16 - 1;
  rig.store(rig.load("row", {F32, 16}, {in, first * 4}, {.first = 0 - first, .end = 21 - first}), shared(0));
  rig.store(rig.load("kept", {F32, 16}, shared(0)), {out, rig.block * 64}, {.end = 23 - rig.block * 16});
  ASSERT_EQ(rig.run(), "");
  for (int i = 0; i < 23; ++i) EXPECT_EQ(rig.at(out, i), i == 0 || i == 22 ? 0 : rig.at(in, i - 1));
}

TEST(SimValues, ParametersStandForSizes) {
  Rig rig(32);
  const int out = rig.output(S32, 1);
  const Expr twice = index_variable("twice", {0, 100}, 2);
  rig.kernel.parameters = {{twice, size_variable("size", 21, {0, 50}) * 2}};
  rig.by_thread(3, [&] { rig.store(cast(S32, twice), {out, 0}); });
  ASSERT_EQ(rig.run(), "");
  EXPECT_EQ(rig.at(out, 0), 42);
  rig.kernel.parameters[0].value = 43;
  expect_report(rig, {"broken promise: twice is 43"});
}

}  // namespace
}  // namespace convjit::sim_test

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "backend/cpu/harness.h"
#include "support/text.h"

namespace convjit::testing {
namespace {

constexpr Scalar kTypes[] = {Scalar::F64,  Scalar::F32, Scalar::F16, Scalar::BF16, Scalar::E4M3, Scalar::E5M2,
                             Scalar::E8M0, Scalar::S32, Scalar::S16, Scalar::S8,   Scalar::U8};

// Every pattern of a narrow type. For a wide one: the values of the narrow types, the ties between them and
// their neighbours, which is where a second rounding shows.
std::vector<uint64_t> cast_inputs(Scalar type) {
  std::vector<uint64_t> patterns;
  if (bits(type) <= 16) {
    for (uint64_t pattern = 0; pattern < (1U << bits(type)); ++pattern) patterns.push_back(pattern);
    return patterns;
  }
  const auto add_around = [&](double value) {
    const uint64_t pattern = encode(type, value);
    for (const uint64_t near : {pattern - 1, pattern, pattern + 1}) {
      patterns.push_back(near & (~uint64_t{0} >> (64 - bits(type))));
    }
  };
  for (const Scalar narrow :
       {Scalar::F16, Scalar::BF16, Scalar::E4M3, Scalar::E5M2, Scalar::S16, Scalar::S8}) {
    for (uint64_t pattern = 1; pattern < (1U << bits(narrow)); pattern += bits(narrow) == 16 ? 31 : 1) {
      add_around(decode(narrow, pattern));
      add_around((decode(narrow, pattern - 1) + decode(narrow, pattern)) / 2);
    }
  }
  for (const double value :
       {0.0, 254.5, 255.5, 32767.5, 65520.0, 0x1p31, 0x1p31 - 0.5, 0x1.ffp127, 1e300, HUGE_VAL}) {
    add_around(value);
    add_around(-value);
  }
  return patterns;
}

class Casts : public ::testing::TestWithParam<Scalar> {};

TEST_P(Casts, RoundAndSaturateLikeTheHost) {
  const Scalar from = GetParam();
  std::vector<Scalar> targets(std::begin(kTypes), std::end(kTypes));
  std::erase(targets, Scalar::E8M0);
  // A block converts one vector of each length.
  constexpr int kLengths[] = {1, 3, 16};
  constexpr int kPerBlock = 20;
  std::vector<uint64_t> patterns = cast_inputs(from);
  patterns.resize((patterns.size() / kPerBlock + 1) * kPerBlock);
  const auto count = static_cast<int64_t>(patterns.size());
  std::vector<char> in(count * bytes(from));
  for (int64_t i = 0; i < count; ++i) std::memcpy(&in[i * bytes(from)], &patterns[i], bytes(from));

  const Kernel kernel = make_kernel(count / kPerBlock, [&](Builder& b, const Expr& block) {
    Expr first = block * kPerBlock;
    for (const int lanes : kLengths) {
      const Expr x = b.load("x", {from, lanes}, {1, first * bytes(from)});
      for (int64_t t = 0; t < std::ssize(targets); ++t) {
        b.store(cast(targets[t], x), {0, first * bytes(targets[t]) + t * count * 8});
      }
      first = first + lanes;
    }
  });
  on_every_target(kernel, [&](const Launch& launch) {
    std::vector<char> out(targets.size() * count * 8);
    run(launch, out.data(), in.data());
    for (size_t t = 0; t < targets.size(); ++t) {
      const Scalar to = targets[t];
      for (int64_t i = 0; i < count; ++i) {
        uint64_t got = 0;
        std::memcpy(&got, &out[t * count * 8 + i * bytes(to)], bytes(to));
        const uint64_t expected = to == from ? patterns[i] : encode(to, decode(from, patterns[i]));
        if (got == expected || (std::isnan(decode(to, got)) && std::isnan(decode(to, expected)))) continue;
        FAIL() << format("{:#x} to {} gave {:#x}, not {:#x}", patterns[i], name(to), got, expected);
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(From, Casts, ::testing::ValuesIn(kTypes),
                         [](const auto& tested) { return std::string(name(tested.param)); });

template <class T>
struct Case {
  const char* name;
  std::function<Expr(const Expr&, const Expr&)> build;
  std::function<T(T, T)> expect;
};

template <class T>
void check_cases(Scalar scalar, int lanes, const std::vector<T>& values, const std::vector<Case<T>>& cases,
                 int index_bits = 64) {
  std::vector<T> xs;
  std::vector<T> ys;
  for (const T x : values) {
    for (const T y : values) {
      xs.insert(xs.end(), lanes, x);
      ys.insert(ys.end(), lanes, y);
    }
  }
  const int64_t size = std::ssize(xs) * sizeof(T);
  const Scalar stored = scalar == Scalar::Index ? Scalar::S32 : scalar;
  Kernel kernel = make_kernel(std::ssize(xs) / lanes, [&](Builder& b, const Expr& block) {
    const Expr offset = block * (lanes * bytes(stored));
    const Expr x = cast(scalar, b.load("x", {stored, lanes}, {1, offset}));
    const Expr y = cast(scalar, b.load("y", {stored, lanes}, {2, offset}));
    for (int64_t c = 0; c < std::ssize(cases); ++c)
      b.store(cast(stored, cases[c].build(x, y)), {0, offset + c * size});
  });
  kernel.index_bits = index_bits;
  on_every_target(kernel, [&](const Launch& launch) {
    std::vector<T> out(cases.size() * xs.size());
    run(launch, out.data(), xs.data(), ys.data());
    for (size_t i = 0; i < out.size(); ++i) {
      const Case<T>& tested = cases[i / xs.size()];
      const T x = xs[i % xs.size()];
      const T y = ys[i % xs.size()];
      const T expected = tested.expect(x, y);
      if (std::isnan(expected) && std::isnan(out[i])) continue;
      ASSERT_EQ(out[i], expected) << tested.name << " of " << x << " and " << y;
    }
  });
}

template <class T>
std::vector<Case<T>> common_cases() {
  const auto like = [](const Expr& x, double value) { return constant(x->type, value); };
  const auto flag = [=](const Expr& x, const Expr& holds) { return select(holds, like(x, 7), like(x, -1)); };
  return {
      {"add", [](auto x, auto y) { return x + y; }, [](T x, T y) { return x + y; }},
      {"sub", [](auto x, auto y) { return x - y; }, [](T x, T y) { return x - y; }},
      {"mul", [](auto x, auto y) { return x * y; }, [](T x, T y) { return x * y; }},
      {"min", [](auto x, auto y) { return min(x, y); }, [](T x, T y) { return std::min(x, y); }},
      {"max", [](auto x, auto y) { return max(x, y); }, [](T x, T y) { return std::max(x, y); }},
      {"less", [=](auto x, auto y) { return flag(x, x < y); }, [](T x, T y) { return x < y ? 7 : -1; }},
      {"at most", [=](auto x, auto y) { return flag(x, x <= y); }, [](T x, T y) { return x <= y ? 7 : -1; }},
      {"differ", [=](auto x, auto y) { return flag(x, !equal(x, y)); },
       [](T x, T y) { return x != y ? 7 : -1; }},
      {"logic", [=](auto x, auto y) { return flag(x, ((x < y) & (like(x, 0) < x)) | equal(y, like(x, 3))); },
       [](T x, T y) { return (x < y && 0 < x) || y == 3 ? 7 : -1; }},
  };
}

template <class T>
void check_floats(Scalar scalar) {
  std::vector<Case<T>> cases = common_cases<T>();
  cases.insert(
      cases.end(),
      {{"div", [](auto x, auto y) { return x / y; }, [](T x, T y) { return x / y; }},
       {"fma", [](auto x, auto y) { return fma(x, x, y); }, [](T x, T y) { return std::fma(x, x, y); }},
       {"unfused", [](auto x, auto y) { return x * x + y; },
        [](T x, T y) {
          const volatile T product = x * x;
          return product + y;
        }},
       {"abs", [](auto x, auto) { return apply(Op::Abs, {x}); }, [](T x, T) { return std::abs(x); }},
       {"sqrt", [](auto x, auto) { return apply(Op::Sqrt, {x}); }, [](T x, T) { return std::sqrt(x); }},
       {"round", [](auto x, auto) { return apply(Op::Round, {x}); },
        [](T x, T) { return std::nearbyint(x); }},
       {"tenth", [](auto x, auto) { return x * constant(x->type, 0.1); },
        [](T x, T) { return x * T(0.1); }}});
  const T above_one = 1 + std::numeric_limits<T>::epsilon();
  for (const int lanes : {1, 11}) {
    check_cases<T>(scalar, lanes, {0, 3, -2.5, 3.5, above_one, -above_one * above_one, T(1e30)}, cases);
  }
}

TEST(Operations, F32) { check_floats<float>(Scalar::F32); }
TEST(Operations, F64) { check_floats<double>(Scalar::F64); }

std::vector<Case<int>> integer_cases() {
  std::vector<Case<int>> cases = common_cases<int>();
  const auto small = [](const Expr& y) { return y & constant(y->type, 7); };
  cases.insert(
      cases.end(),
      {{"and", [](auto x, auto y) { return x & y; }, [](int x, int y) { return x & y; }},
       {"or", [](auto x, auto y) { return x | y; }, [](int x, int y) { return x | y; }},
       {"xor", [](auto x, auto y) { return x ^ y; }, [](int x, int y) { return x ^ y; }},
       {"left", [=](auto x, auto y) { return x << small(y); }, [](int x, int y) { return x << (y & 7); }}});
  return cases;
}

TEST(Operations, S32) {
  std::vector<Case<int>> cases = integer_cases();
  cases.push_back(
      {"fma", [](auto x, auto y) { return fma(x, y, x); }, [](int x, int y) { return x * y + x; }});
  cases.push_back({"right", [](auto x, auto) { return x >> constant(x->type, 3); },
                   [](int x, int) { return static_cast<unsigned>(x) >> 3; }});
  for (const int lanes : {1, 11}) check_cases<int>(Scalar::S32, lanes, {0, 3, -5, 1000, -40000}, cases);
}

TEST(Operations, Index) {
  std::vector<Case<int>> cases = integer_cases();
  cases.insert(cases.end(), {{"sum", [](auto x, auto y) { return x * 3 - y * 5 + 2; },
                              [](int x, int y) { return x * 3 - y * 5 + 2; }},
                             {"div", [](auto x, auto y) { return max(x, 0) / max(y, 1); },
                              [](int x, int y) { return std::max(x, 0) / std::max(y, 1); }},
                             {"mod", [](auto x, auto) { return max(x, 0) % 7; },
                              [](int x, int) { return std::max(x, 0) % 7; }},
                             {"guarded div", [](auto x, auto y) { return select(0 < y, max(x, 0) / y, 0); },
                              [](int x, int y) { return y > 0 ? std::max(x, 0) / y : 0; }},
                             {"within", [](auto x, auto y) { return select(within(x, max(y, 0)), 1, 0); },
                              [](int x, int y) { return 0 <= x && x < y; }}});
  check_cases<int>(Scalar::Index, 1, {0, 3, -5, 1000, -40000}, cases);
  cases.push_back(
      {"high",
       [](auto x, auto y) {
         return apply(Op::MulHigh, {x, y});
       },
       [](int x, int y) { return uint64_t{static_cast<unsigned>(x)} * static_cast<unsigned>(y) >> 32; }});
  check_cases<int>(Scalar::Index, 1, {0, 3, -5, 1000, -40000}, cases, 32);
}

TEST(Operations, BitcastPutsTheLowestBitsInLaneZero) {
  const Kernel kernel = make_kernel(1, [](Builder& b, const Expr&) {
    const Expr halves = bitcast(Scalar::S16, b.load("x", {Scalar::S32, 2}, {1, 0}));
    b.store(cast(Scalar::S32, halves), {0, 0});
    b.store(bitcast(Scalar::S32, constant({Scalar::BF16, 2}, 1)), {0, 16});
  });
  on_every_target(kernel, [](const Launch& launch) {
    const int in[] = {0x00020001, 0x00040003};
    std::vector<int> out(5);
    run(launch, out.data(), in);
    EXPECT_EQ(out, (std::vector{1, 2, 3, 4, 0x3F803F80}));
  });
}

// The shuffles of `lengths`-long pieces of 0, 1, 2, ... give their own lane numbers.
Kernel shuffle_kernel(Scalar scalar, const std::vector<int>& lengths,
                      const std::vector<std::vector<int64_t>>& shuffles) {
  Kernel kernel = make_kernel(1, [&](Builder& b, const Expr&) {
    std::vector<Expr> operands;
    int64_t offset = 0;
    for (const int lanes : lengths) {
      operands.push_back(b.load("x", {scalar, lanes}, {1, offset}));
      offset += int64_t{lanes} * bytes(scalar);
    }
    offset = 0;
    for (const std::vector<int64_t>& lanes : shuffles) {
      b.store(shuffle(operands, lanes), {0, offset});
      offset += std::ssize(lanes) * bytes(scalar);
    }
  });
  on_every_target(kernel, [&](const Launch& launch) {
    const auto pack = [&](std::vector<char>& all, int64_t value) {
      const uint64_t pattern = encode(scalar, static_cast<double>(value));
      all.insert(all.end(), reinterpret_cast<const char*>(&pattern),
                 reinterpret_cast<const char*>(&pattern) + bytes(scalar));
    };
    std::vector<char> in;
    std::vector<char> expected;
    for (int i = 0; i < 256; ++i) pack(in, i);
    for (const std::vector<int64_t>& lanes : shuffles) {
      for (const int64_t lane : lanes) pack(expected, lane);
    }
    std::vector<char> out(expected.size());
    run(launch, out.data(), in.data());
    EXPECT_EQ(out, expected);
  });
  return kernel;
}

TEST(Shuffles, OfRandomLanes) {
  std::mt19937 random(1);
  std::vector<std::vector<int64_t>> shuffles;
  for (const int lanes : {1, 2, 3, 4, 5, 8, 8, 13, 16}) {
    shuffles.emplace_back(lanes);
    for (int64_t& lane : shuffles.back()) lane = static_cast<int64_t>(random() % 32);
  }
  shuffle_kernel(Scalar::F32, {8, 1, 3, 1, 16, 3}, shuffles);
  shuffle_kernel(Scalar::BF16, {4, 4, 4, 4, 8, 8}, shuffles);
  shuffle_kernel(Scalar::U8, std::vector(32, 1), shuffles);
}

TEST(Shuffles, TheRowsOfATransposeShareTheirSteps) {
  for (const auto& [scalar, size] :
       {std::pair{Scalar::F32, 4}, {Scalar::F32, 8}, {Scalar::F32, 16}, {Scalar::F16, 8}}) {
    std::vector<std::vector<int64_t>> rows(size);
    for (int i = 0; i < size * size; ++i) rows[i % size].push_back(i);
    const std::string text =
        print_llvm(shuffle_kernel(scalar, std::vector(size, size), rows), find_target("avx2"));
    int count = 0;
    for (const std::string_view line : split(text, '\n'))
      count += line.find("shufflevector") != line.npos ? 1 : 0;
    EXPECT_EQ(count, size * std::countr_zero(static_cast<unsigned>(size)));
  }
}

}  // namespace
}  // namespace convjit::testing

#include "support/scalar.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "support/elements.h"
#include "support/input_error.h"
#include "support/parallel.h"
#include "support/words.h"

namespace convjit {
namespace {

using enum Scalar;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double rounded(Scalar type, double value) { return decode(type, encode(type, value)); }

struct FloatFormat {
  Scalar type;
  int mantissa_bits;
  int bias;
  uint64_t largest_pattern;
  double largest;
};

constexpr FloatFormat kFormats[] = {{F16, 10, 15, 0x7BFF, 65504},
                                    {BF16, 7, 127, 0x7F7F, 0x1.FEp127},
                                    {E4M3, 3, 7, 0x7E, 448},
                                    {E5M2, 2, 15, 0x7B, 57344},
                                    {E2M1, 1, 1, 0x7, 6}};

TEST(Scalar, EveryFiniteValueFollowsItsDefinition) {
  for (const auto& [type, mantissa_bits, bias, largest_pattern, largest] : kFormats) {
    const uint64_t sign = uint64_t{1} << (bits(type) - 1);
    for (uint64_t pattern = 0; pattern <= largest_pattern; ++pattern) {
      const int exponent = static_cast<int>(pattern >> mantissa_bits);
      const double fraction = std::ldexp(pattern % (1 << mantissa_bits), -mantissa_bits);
      const double value =
          exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
      ASSERT_EQ(decode(type, pattern), value) << name(type) << " " << pattern;
      ASSERT_EQ(decode(type, pattern | sign), -value);
      ASSERT_EQ(encode(type, value), pattern);
      ASSERT_EQ(encode(type, -value), pattern | sign);
    }
    EXPECT_EQ(decode(type, largest_pattern), largest);
  }
}

TEST(Scalar, EveryTieGoesToEvenAndNothingRoundsTwice) {
  for (const FloatFormat& format : kFormats) {
    for (uint64_t below = 0; below < format.largest_pattern; ++below) {
      const double tie = (decode(format.type, below) + decode(format.type, below + 1)) / 2;
      ASSERT_EQ(encode(format.type, tie), below + below % 2) << name(format.type) << " " << tie;
      ASSERT_EQ(encode(format.type, std::nextafter(tie, 0.0)), below);
      ASSERT_EQ(encode(format.type, std::nextafter(tie, kInfinity)), below + 1);
      ASSERT_EQ(rounded(format.type, -tie), -rounded(format.type, tie));
    }
    EXPECT_EQ(encode(format.type, 1e-310), 0);
  }
}

TEST(Scalar, NarrowFloatsSaturateAndOthersOverflow) {
  for (const double huge : {1e6, 1e300, kInfinity}) {
    EXPECT_EQ(rounded(E4M3, huge), 448);
    EXPECT_EQ(rounded(E5M2, -huge), -57344);
    EXPECT_EQ(rounded(E2M1, huge), 6);
    EXPECT_EQ(rounded(F16, -huge), -kInfinity);
  }
  EXPECT_EQ(rounded(E4M3, 465), 448);
  EXPECT_EQ(rounded(F16, 65519.9), 65504);
  EXPECT_EQ(rounded(F16, 65520), kInfinity);
  EXPECT_EQ(rounded(BF16, 0x1.FFp127), kInfinity);
  EXPECT_EQ(decode(E5M2, 0xFC), -kInfinity);
}

TEST(Scalar, NanStaysNanWhereItCan) {
  for (const Scalar type : {F64, F32, F16, BF16, E4M3, E5M2, E8M0})
    EXPECT_TRUE(std::isnan(rounded(type, kNan)));
  for (const uint64_t pattern : {0x7D, 0x7E, 0x7F, 0xFF}) EXPECT_TRUE(std::isnan(decode(E5M2, pattern)));
  EXPECT_TRUE(std::isnan(decode(E4M3, 0xFF)));
  EXPECT_EQ(rounded(E2M1, kNan), 6);
  EXPECT_EQ(rounded(E2M1, -kNan), -6);
  for (const Scalar type : {S32, S8, U8}) EXPECT_EQ(encode(type, kNan), 0);
}

TEST(Scalar, IntegersRoundToEvenAndClamp) {
  for (int value = -300; value <= 300; ++value) {
    const int even = value + (value & 1);
    EXPECT_EQ(rounded(S8, value), std::clamp(value, -128, 127));
    EXPECT_EQ(rounded(S8, value + 0.5), std::clamp(even, -128, 127));
    EXPECT_EQ(rounded(U8, value + 0.5), std::clamp(even, 0, 255));
  }
  EXPECT_EQ(encode(S8, -1), 0xFF);
  EXPECT_EQ(rounded(S32, kInfinity), 2147483647);
  EXPECT_EQ(rounded(S32, -1e10), -2147483648.0);
}

TEST(Scalar, E8M0HoldsPowersOfTwo) {
  for (int pattern = 0; pattern < 255; ++pattern) {
    EXPECT_EQ(decode(E8M0, pattern), std::ldexp(1, pattern - 127));
    EXPECT_EQ(encode(E8M0, std::ldexp(1.4, pattern - 127)), pattern);
  }
  EXPECT_EQ(rounded(E8M0, 1.6), 2);
  EXPECT_EQ(encode(E8M0, 0), 0);
}

TEST(Elements, Fp4PacksTheFirstElementLow) {
  uint8_t data[2] = {0, 0xA0};
  store_element(E2M1, data, 0, 1);
  store_element(E2M1, data, 1, -6);
  store_element(E2M1, data, 2, 0.5);
  EXPECT_EQ(data[0], 0xF2);
  EXPECT_EQ(data[1], 0xA1);
  EXPECT_EQ(bytes(E2M1, 3), 2);
}

TEST(Elements, BulkLoadsFollowTheStride) {
  for (const Scalar type : {F64, F32, F16, BF16, E4M3, E5M2, E2M1, S32, S8, U8}) {
    uint8_t data[41] = {};
    for (int i = 0; i < 5; ++i) store_element(type, data + 1, i, i);
    double values[2];
    load_elements(type, data + 1, 1, 3, 2, values);
    EXPECT_EQ(values[0], 1) << name(type);
    EXPECT_EQ(values[1], 4) << name(type);
  }
}

TEST(Words, TypesHaveTheirUsualSpellings) {
  EXPECT_EQ(parse_scalar("Float16"), F16);
  EXPECT_EQ(parse_scalar("torch.bfloat16"), BF16);
  EXPECT_EQ(parse_scalar("uint8"), U8);
  EXPECT_TRUE(refuses([] { parse_scalar("bflot16"); }, "did you mean 'bfloat16'"));
  EXPECT_TRUE(refuses([] { parse_scalar("tf32"); }, "math mode"));
}

TEST(Words, QuotedTextCannotDriveATerminal) {
  EXPECT_EQ(quote("a\x1b[2J"), "'a\\x1b[2J'");
  EXPECT_LT(quote(std::string(100'000, 'x')).size(), 200);
}

TEST(Parallel, VisitsEachItemOnceAndPassesErrorsOn) {
  std::vector<int> visits(1001);
  parallel_pieces(1001, 7, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  EXPECT_EQ(visits, std::vector<int>(1001, 1));
  EXPECT_TRUE(refuses([] { parallel_pieces(9, 1, [](int64_t, int64_t) { parse_scalar("f7"); }); }, "f7"));
}

}  // namespace
}  // namespace convjit

#include "expr/expr.h"

#include <gtest/gtest.h>

#include "draws.h"

namespace convjit {
namespace {

// An expression beside the value that plain arithmetic gives it.
struct Valued {
  Expr expr;
  int64_t value = 0;
};

Valued draw(const std::vector<Valued>& leaves, int depth) {
  if (depth == 0) {
    const int64_t number = between(-4, 20);
    return between(0, 2) == 0 ? Valued{number, number} : leaves[between(0, std::ssize(leaves) - 1)];
  }
  const Valued a = draw(leaves, depth - 1);
  const Valued b = draw(leaves, static_cast<int>(between(0, depth - 1)));
  const int64_t factor = *rc::gen::element<int64_t>(2, 3, 4, 8, 12, 16);
  const bool divisible = a.value >= 0 && b.expr->range.min > 0;
  switch (between(0, 11)) {
    case 0: return {a.expr - b.expr, a.value - b.value};
    case 1: return {a.expr * b.expr, a.value * b.value};
    case 2: return a.value >= 0 ? Valued{a.expr / factor, a.value / factor} : a;
    case 3: return a.value >= 0 ? Valued{a.expr % factor, a.value % factor} : a;
    case 4: return divisible ? Valued{a.expr / b.expr, a.value / b.value} : a;
    case 5: return divisible ? Valued{a.expr % b.expr, a.value % b.value} : a;
    case 6: return {min(a.expr, b.expr), std::min(a.value, b.value)};
    case 7: return {a.expr ^ b.expr, a.value ^ b.value};
    case 8: return {select(a.expr < b.expr, a.expr, factor), a.value < b.value ? a.value : factor};
    case 9:
      return {select(within(a.expr, factor), b.expr, 1), a.value >= 0 && a.value < factor ? b.value : 1};
    default: return {a.expr * factor + b.expr, a.value * factor + b.value};
  }
}

std::vector<Valued> draw_leaves(std::initializer_list<const char*> names) {
  std::vector<Valued> leaves;
  for (const char* name : names) {
    const int64_t multiple = *rc::gen::element<int64_t>(1, 1, 2, 8);
    const int64_t low = between(-1, 2);
    const int64_t high = low + between(1, 9);
    const int64_t value = between(low, high) * multiple;
    leaves.push_back({size_variable(name, value, {low * multiple, high * multiple}, multiple), value});
  }
  return leaves;
}

TEST(Expr, SimplifyingKeepsValuesRangesAndMultiples) {
  const auto property = [] {
    for (int round = 0; round < 30; round++) {
      const Valued drawn = draw(draw_leaves({"a", "b", "c"}), 3);
      RC_LOG() << to_string(drawn.expr) << "\n";
      RC_ASSERT(evaluate(drawn.expr) == drawn.value);
      RC_ASSERT(drawn.expr->range.min <= drawn.value && drawn.value <= drawn.expr->range.max);
      RC_ASSERT((drawn.expr->multiple == 0 ? drawn.value == 0 : drawn.value % drawn.expr->multiple == 0));
      RC_ASSERT(evaluate(rebuild(drawn.expr, drawn.expr->operands)) == drawn.value);
    }
  };
  EXPECT_TRUE(check_draws(property, 100));
}

TEST(Expr, ShortcutsAgreeWithSubtracting) {
  const auto property = [] {
    const std::vector<Valued> leaves = draw_leaves({"a", "a", "b"});
    for (int round = 0; round < 30; round++) {
      const Expr x = draw(leaves, static_cast<int>(between(0, 2))).expr;
      const Expr y = draw(leaves, static_cast<int>(between(0, 2))).expr;
      const int64_t shift = between(-2, 2);
      RC_LOG() << to_string(x) << " and " << to_string(y) << "\n";
      RC_ASSERT(differ_by_constant(x + y, y + shift + x));
      RC_ASSERT(differ_by_constant(x, y) == as_constant(x - y).has_value());
      RC_ASSERT((x == shift) == (as_constant(x - shift) == 0));
    }
  };
  EXPECT_TRUE(check_draws(property, 100));
  EXPECT_FALSE(Expr() == 0);
  EXPECT_FALSE(constant({Scalar::S32}, 0) == 0);
}

TEST(Expr, KeepsAVectorInsideOneImage) {
  const Expr pixels = size_variable("pixels", 196, {.min = 4}, 4);
  const Expr first = index_variable("piece", {.min = 0}) * 4;
  EXPECT_EQ((first + 3) / pixels, first / pixels);
  EXPECT_EQ((first + 3) % pixels, first % pixels + 3);
  EXPECT_TRUE(is_true((first + 3) % pixels < pixels));
  EXPECT_NE((first + 4) / pixels, first / pixels);
  EXPECT_FALSE(is_true(first % pixels + 4 < pixels));
}

TEST(Expr, TakesIndicesApartAgain) {
  const Expr row = index_variable("row", {.min = 0});
  const Expr lane = index_variable("lane", {0, 31});
  EXPECT_EQ(to_string((row * 32 + lane) / 32), "row");
  EXPECT_EQ(to_string((row * 32 + lane) % 32), "lane");
  EXPECT_EQ(to_string((row * 64 + 8) % 16), "8");
  EXPECT_EQ(to_string((row * 32 + lane) / 64), "row / 2");
  EXPECT_EQ(to_string((row + 3) - row), "3");
  EXPECT_TRUE(is_true(within(lane, 32)));
  EXPECT_TRUE(is_false(within(lane + 32, 32)));
  EXPECT_EQ(coefficient(row * 6 + lane % 3, row), 6);
  EXPECT_EQ(coefficient(row * 6 + lane % 3, lane), std::nullopt);
}

TEST(Expr, NeighboursShareTheirBoundsTest) {
  const Expr piece = index_variable("piece", {.min = 0});
  const Expr width = size_variable("width", 24, {1, 1000}, 8);
  EXPECT_TRUE(within(piece * 8 + 7, width) == within(piece * 8, width));
  EXPECT_FALSE(within(piece * 8 - 1, width) == within(piece * 8, width));
}

TEST(Expr, VariablesOfOneNameDiffer) {
  EXPECT_FALSE(index_variable("x") == index_variable("x"));
  EXPECT_FALSE(as_constant(index_variable("x") - index_variable("x")));
}

TEST(Expr, ShufflesLookThroughShuffles) {
  const Expr vector = variable("v", {Scalar::F32, 4});
  EXPECT_TRUE(shuffle({slice(vector, 0, 2), slice(vector, 2, 2)}, {0, 1, 2, 3}) == vector);
  EXPECT_EQ(to_string(slice(shuffle({vector}, {3, 2, 1, 0}), 0, 1)), "shuffle<3>(v)");
}

}  // namespace
}  // namespace convjit

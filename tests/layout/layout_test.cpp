#include "layout/layout.h"

#include <gtest/gtest.h>

#include <set>

namespace convjit {
namespace {

Layout blocked() { return Layout().append(1, 4).append(2, 3).append(1, 2).append(0, 2); }

TEST(Layout, OffsetAndPointAreInverses) {
  const Layout layout = blocked();
  EXPECT_EQ(layout.offset(Point{1, 5, 2}), 24 + 12 + 2 * 4 + 1);
  EXPECT_EQ(layout.span(), 48);
  for (int64_t linear = 0; linear < layout.size(); linear++) {
    EXPECT_EQ(layout.offset(layout.point(linear, 3)), linear);
    const std::vector<Expr> point = layout.point(size_variable("i", linear, {0, 47}), 3);
    EXPECT_EQ(evaluate(layout.offset(point)), linear);
  }
}

TEST(Layout, ComposingIsApplyingOneAfterTheOther) {
  const Layout inner = Layout().append(0, 2, 1).append(1, 3, 1).append(0, 6, 8);
  const std::vector<Layout> outer{Layout().append(0, 16).append(1, 3), Layout().append(2, 3)};
  const Layout both = compose(inner, outer).value();
  for (int64_t linear = 0; linear < inner.size(); linear++) {
    const Point middle = inner.point(linear, 2);
    Point expected = outer[0].point(middle[0], 3);
    expected[2] = outer[1].point(middle[1], 3)[2];
    EXPECT_EQ(both.point(linear, 3), expected);
  }
}

TEST(Layout, DigitsThatStraddleDoNotCompose) {
  const std::vector<Layout> outer{Layout().append(0, 12).append(1, 2)};
  EXPECT_FALSE(compose(Layout().append(0, 3, 8), outer));
}

TEST(Layout, ASwizzledColumnCoversAllBanks) {
  for (const int row_bytes : {32, 64, 128}) {
    std::set<int64_t> banks;
    for (int64_t row = 0; row < 8; row++) {
      const Expr address = size_variable("row", row, {0, 7}) * row_bytes + 2048;
      const int64_t plain = evaluate(address);
      EXPECT_EQ(evaluate(swizzle(address, row_bytes)), plain ^ ((plain >> 7 & (row_bytes / 16 - 1)) << 4));
      banks.insert(evaluate(swizzle(address, row_bytes)) % 128);
    }
    EXPECT_EQ(banks.size(), 8U);
  }
}

}  // namespace
}  // namespace convjit

#include "layout/tag.h"

#include <gtest/gtest.h>

#include <array>

#include "layout/runs.h"
#include "support/input_error.h"

namespace convjit {
namespace {

const Point kSizes{35, 19, 2, 3};

TEST(Tag, BlockedOffsetsFollowTheirFormulas) {
  const Layout one = tag_layout("aBcd16b", kSizes);
  const Layout two = tag_layout("ABcd32a32b", kSizes);
  const Layout three = tag_layout("ABcd8b16a2b", kSizes);
  for (int64_t i = 0; i < 35 * 19 * 6; ++i) {
    const Point point{i / 114, i / 6 % 19, i / 3 % 2, i % 3};
    const auto [a, b, c, d] = std::array{point[0], point[1], point[2], point[3]};
    ASSERT_EQ(one.offset(point), (((a * 2 + b / 16) * 2 + c) * 3 + d) * 16 + b % 16);
    ASSERT_EQ(two.offset(point), (((a / 32 + b / 32) * 2 + c) * 3 + d) * 1024 + a % 32 * 32 + b % 32);
    ASSERT_EQ(three.offset(point),
              (((a / 16 * 2 + b / 16) * 2 + c) * 3 + d) * 256 + b % 16 / 2 * 32 + a % 16 * 2 + b % 2);
  }
}

TEST(Tag, NamesMeanTheirLetters) {
  // clang-format off
  const std::tuple<const char*, const char*, int> names[] = {
      {"nchw", "abcd", 4}, {"NHWC", "acdb", 4}, {"nwc", "acb", 3}, {"ndhwc", "acdeb", 5}, {"nhwc", "acdeb", 5},
      {"chwn", "bcda", 4}, {"nChw16c", "aBcd16b", 4}, {"NCHW16C", "aBcd16b", 4}, {"nCdhw32c", "aBcde32b", 5},
      {"NChw32n32c", "ABcd32a32b", 4}, {"nhcw", "acbd", 4}, {"channels_last", "acdb", 4}, {"abx", "abc", 3},
      {"axb", "acdeb", 5}, {"aBx16b", "aBcd16b", 4}, {"x", "a", 1}, {"ohwi", "acdb", 4}, {"hwio", "cdba", 4},
      {"xba", "cdba", 4}, {"ihwo", "bcda", 4}, {"iohw", "bacd", 4}, {"OIhw16i16o", "ABcd16b16a", 4},
      {"goihw", "abcde", 5}, {"gohwi", "abdec", 5}, {"abxc", "abdec", 5}, {"hwigo", "decab", 5},
      {"xcab", "decab", 5}, {"Goihw16g", "Abcde16a", 5}, {"gOIhw16i16o", "aBCde16c16b", 5}};
  // clang-format on
  for (const auto& [name, letters, rank] : names) {
    Point sizes{3, 20, 5, 1, 7};
    sizes.resize(rank);
    EXPECT_EQ(layout_tag(tag_layout(name, sizes), sizes), letters) << name;
  }
}

TEST(Tag, MalformedOnesSayWhy) {
  const std::pair<const char*, const char*> tags[] = {
      {"abc", "4 dimensions"},  {"abbd", "b occurs twice"},
      {"abd", "c is missing"},  {"aBcd", "needs a block"},
      {"abcd16", "a block is"}, {"aBcd0b", "a block is"},
      {"nhwq", "'q' names no"}, {"abx16e", "is not listed"},
      {"x", "4 dimensions"},    {"ABCD999999a999999b999999c999999d", "overflow"}};
  for (const auto& entry : tags) EXPECT_TRUE(refuses([&] { tag_layout(entry.first, kSizes); }, entry.second));
}

TEST(Tag, GapsHaveStridesAndBlocksHaveATag) {
  const Point strides{500, 1, 100, 20};
  const Layout gaps = strided_layout(kSizes, strides);
  EXPECT_EQ(layout_tag(gaps, kSizes), std::nullopt);
  EXPECT_EQ(layout_strides(gaps, 4), strides);
  EXPECT_EQ(layout_strides(tag_layout("aBcd16b", kSizes), 4), std::nullopt);
  EXPECT_EQ(layout_tag(tag_layout("aBcd16b", kSizes), kSizes, "nchw"), "nChw16c");
}

TEST(Runs, VisitEverySlotOnceAndTellElementsFromPadding) {
  for (const char* tag : {"nchw", "nhwc", "ABcd8b16a2b"}) {
    const Layout layout = tag_layout(tag, kSizes);
    const Runs runs(layout, kSizes);
    std::vector<int> visits(layout.span());
    int64_t elements = 0;
    runs.visit(0, runs.count(), [&](const convjit::Run& run) {
      for (int64_t i = 0; i < run.along.size; ++i) ++visits[run.offset + i * run.along.stride];
      elements += run.filled;
      if (run.filled == 0) return;
      EXPECT_EQ(layout.offset(std::span(run.start).first(4)), run.offset);
      EXPECT_EQ(runs.position_near(run.offset), run.start);
    });
    EXPECT_EQ(visits, std::vector<int>(layout.span(), 1)) << tag;
    EXPECT_EQ(elements, 35 * 19 * 6) << tag;
    EXPECT_EQ(runs.dense(), elements == layout.span()) << tag;
  }
}

}  // namespace
}  // namespace convjit

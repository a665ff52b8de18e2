#include "search/table.h"

#include <gmock/gmock.h>

#include "search/search.h"
#include "support/input_error.h"
#include "support/text.h"
#include "text/batch.h"

namespace convjit {
namespace {

using ::testing::ElementsAre;

Problem layer(int batch, std::string_view options = "") {
  return parse_case(format("{} mb{}_ic8oc8_ih10kh3", options, batch)).problem;
}

std::vector<std::string> tilings(const std::vector<const TableEntry*>& entries) {
  std::vector<std::string> texts;
  for (const TableEntry* entry : entries) texts.push_back(entry->tiling);
  return texts;
}

TEST(Table, FindsTheNearestBatchByRatio) {
  Table table;
  for (int batch : {1, 8, 128}) table.add("chip", "avx2", layer(batch), 1, format("at{}", batch));
  EXPECT_THAT(tilings(table.find("chip", "avx2", layer(40))), ElementsAre("at128", "at8", "at1"));
  EXPECT_THAT(tilings(table.find("chip", "avx2", layer(4), 2)), ElementsAre("at8"));
  EXPECT_THAT(tilings(table.find("chip", "avx2", layer(0), 1)), ElementsAre());
  EXPECT_EQ(table.find("", "avx2", layer(8)).size(), 3);
  EXPECT_TRUE(table.find("other", "avx2", layer(8)).empty());
  EXPECT_TRUE(table.find("chip", "avx512", layer(8)).empty());
  EXPECT_TRUE(table.find("chip", "avx2", layer(8, "--dt=bf16")).empty());
}

TEST(Table, ServesTypesThatTakeTheSameInstructions) {
  Table table;
  table.add("chip", "avx2", layer(8, "--dir=BWD_WB --dt=bf16"), 1, "gradient");
  table.add("chip", "avx2", layer(8, "--dt=bf16"), 1, "forward");
  for (const char* types : {"f16", "bf16:f32:bf16", "f16:f32:f16 --bia-dt=f32"}) {
    const Problem problem = layer(8, format("--dir=BWD_WB --dt={}", types));
    EXPECT_THAT(tilings(table.find("chip", "avx2", problem)), ElementsAre("gradient")) << types;
  }
  EXPECT_THAT(tilings(table.find("chip", "avx2", layer(8, "--dt=f16"))), ElementsAre("forward"));
  EXPECT_TRUE(table.find("chip", "avx2", layer(8, "--dir=BWD_WB --dt=f32")).empty());
}

TEST(Table, ServesALayerHoweverItsSizesOfOneAreWritten) {
  const auto parsed = [](std::string_view weights, std::string_view sizes) {
    return parse_case(format("--stag=axb --dtag=axb --wtag={} mb2ic8oc8_{}", weights, sizes)).problem;
  };
  Table table;
  table.add("chip", "avx2", parsed("axb", "iw20kw3"), 1, "row");
  table.add("chip", "avx2", parsed("axb", "ih10kh1"), 1, "points");
  const auto found = [&](const Problem& problem) { return tilings(table.find("chip", "avx2", problem)); };
  EXPECT_THAT(found(parsed("axb", "ih1kh1_iw20kw3")), ElementsAre("row"));
  EXPECT_THAT(found(parsed("abx", "ih10kh1")), ElementsAre("points"));
  EXPECT_THAT(found(parsed("abx", "iw20kw3")), ElementsAre());
  EXPECT_THAT(found(parsed("axb", "ih2kh1_iw20kw3")), ElementsAre());
}

TEST(Table, MergingKeepsTheFasterInEitherOrder) {
  Table a, b;
  a.add("chip", "avx2", layer(1), 5, "slow");
  a.add("chip", "avx2", layer(2), 1, "only");
  b.add("chip", "avx2", layer(1), 3, "fast");
  const Table joined = Table::parse(a.text() + b.text(), "joined");
  Table reversed = b;
  reversed.merge(a);
  a.merge(b);
  EXPECT_THAT(tilings(a.find("chip", "avx2", layer(1))), ElementsAre("fast", "only"));
  EXPECT_EQ(reversed.text(), a.text());
  EXPECT_EQ(joined.text(), a.text());
}

TEST(Table, ReadsFilesAsPeopleSaveThem) {
  Table table;
  table.add("a | chip", "avx2", layer(2, "--dt=f16"), 1.5, "x|y z");
  EXPECT_EQ(Table::parse(table.text(), "t").text(), table.text());
  const std::string untidy =
      "\xEF\xBB\xBF"
      "convjit-table\t1\r\n\r\n  # note\r\na \t chip\t|avx2|\t--dt=float16\tic8oc8ih10kh3 | 1.5 |x|y z ";
  std::string tidy = table.text();
  tidy.insert(tidy.find("a   chip"), "\n# note\n");
  EXPECT_EQ(Table::parse(untidy, "t").text(), tidy);
}

void expect_every_entry_plans(const Table& table) {
  const std::string text = table.text();
  size_t planned = 0;
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> fields = split(line, '|');
    if (fields.size() != 5 || line.starts_with('#')) continue;
    // Every target was tuned on an H100.
    Target target = find_target(split(fields[1], ' ').at(1));
    target.shared_bytes = find_target("sm_90a").shared_bytes;
    target.shared_bytes_per_unit = find_target("sm_90a").shared_bytes_per_unit;
    const Result<Choice> choice =
        plan_entry(parse_case(fields[2]).problem, target, {}, parse_tiling(fields[4].substr(1)));
    EXPECT_TRUE(choice) << line << "\n" << choice.rejection().reason;
    planned++;
  }
  EXPECT_EQ(planned, table.size());
}

TEST(Table, EveryBuiltinEntryPlans) { expect_every_entry_plans(Table::builtin()); }

TEST(Table, EveryReleasedEntryPlans) {
  expect_every_entry_plans(Table::load(CONVJIT_SOURCE_DIR "/tests/released/builtin_table.txt"));
}

TEST(Table, ErrorsNameTheFileAndTheLine) {
  const std::pair<std::string, std::string> cases[] = {
      {"hello", "t:1: a tuning table starts with"},
      {"convjit-table 2", "t:1: the table has version '2'"},
      {"convjit-table 1\n\nchip | avx2 | ic1oc1iw1kw1", "t:3: an entry has the fields"},
      {"convjit-table 1\nchip | avx2 | ic1oc1iw1kw1 | fast | x", "t:2: the time 'fast'"},
      {"convjit-table 1\nchip | avx2 | ic1oc1iw1kw1 | 1 |", "t:2: the tiling is missing"},
      {"convjit-table 1\nchip | avx2 | --batch=t | 1 | x", "t:2: "}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(refuses([&] { Table::parse(bad.first, "t"); }, bad.second));
  }
}

}  // namespace
}  // namespace convjit

#include "cli/csv.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdio>

#include "support/text.h"

namespace convjit {
namespace {

TEST(Csv, NamesStayText) {
  for (const std::string name : {"=1+1", "+a", "-a", " @a", "1.10", "3-1", "1e5", "12:30"}) {
    EXPECT_EQ(csv_name(name), "'" + name);
  }
  for (const std::string name : {"", "e1", "a=b", "conv-1", "層"}) EXPECT_EQ(csv_name(name), name);
  EXPECT_EQ(csv_name("=a,b"), "\"'=a,b\"");
  EXPECT_EQ(csv_options("--dt=f32 ic1"), " --dt=f32 ic1");
}

TEST(Csv, CellsReadBack) {
  const std::vector<std::string> cells = {"plain", "", "a,b", "a;b", "\"", "say \"\", twice", ""};
  EXPECT_EQ(split_csv(join(cells, ",", csv_cell)), cells);
  EXPECT_THAT(split_csv(R"("",a,"b")"), testing::ElementsAre("", "a", "b"));
}

TEST(Csv, OnlyAFinishedFileReplacesAnEarlierOne) {
  const std::string path = format("{}convjit-{}.csv", testing::TempDir(), ::getpid());
  CsvFile(path, "a,b").add("1,2");
  EXPECT_EQ(read_file(path, 100), "a,b\n1,2\n");
  CsvFile(path, "a,b").add("3,4");
  EXPECT_EQ(read_file(path, 100), "a,b\n1,2\n");
  CsvFile finished(path, "a,b");
  finished.add("5,6");
  finished.finish();
  EXPECT_EQ(read_file(path, 100), "a,b\n5,6\n");
  std::remove(path.c_str());
}

}  // namespace
}  // namespace convjit

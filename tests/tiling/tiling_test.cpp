#include "tiling/tiling.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "text/batch.h"
#include "tiling/nest.h"

namespace convjit {
namespace {

using testing::HasSubstr;

TEST(Tiling, BadTextNamesItsItem) {
  for (const char* item : {"rows=oc0", "rows=oc-1", "rows=OC8", "rows=oc99999999999999999999", "stage=d",
                           "sum=some", "teams=x", "fuse=n+h", "tile=8", "fast", ""}) {
    try {
      parse_tiling(std::string("walk=n/") + item);
      ADD_FAILURE() << item << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::Input);
      EXPECT_THAT(error.what(), HasSubstr(format("'{}'", item)));
    }
  }
}

TEST(Nest, CountsWhatIsLeftAndRejectsWhatIsMissing) {
  const Gemm gemm = formulate(parse_case("mb2ic16oc40_iw30kw3pw1").problem, {}, {})->main.value();
  const Result<Nest> nest =
      resolve(gemm, parse_tiling("blocks=oc/walk=n,w/loop=ic,kw3/unroll=w4/columns=oc16"));
  ASSERT_TRUE(nest) << nest.rejection().reason;
  EXPECT_EQ(nest->turns(0, nest->walk_level), 3 * 2 * 8);
  EXPECT_EQ(nest->steps_level, 4);
  EXPECT_EQ(nest->body_level, 5);
  const auto reason = [&](const char* text) { return resolve(gemm, parse_tiling(text)).rejection().reason; };
  EXPECT_THAT(reason("walk=n,oc/loop=ic,kw/unroll=w32"), HasSubstr("w needs a loop with no count"));
  EXPECT_THAT(reason("walk=n,w,oc,ic/loop=kw"), HasSubstr("ic is summed over"));
  EXPECT_THAT(reason("walk=n,w,oc,h/loop=ic,kw"), HasSubstr("no dimension 'h'"));
}

}  // namespace
}  // namespace convjit

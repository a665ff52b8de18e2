#include <gtest/gtest.h>

#include "layout/tag.h"
#include "problem/arguments.h"
#include "problem/validate.h"
#include "support/input_error.h"
#include "text/batch.h"

namespace convjit {
namespace {

using Axes = std::vector<SpatialAxis>;

Problem parse(const std::string& text) { return parse_case(text).problem; }

TEST(Descriptor, DeducesWhatIsLeftOut) {
  // Input, output, taps, stride, dilation, padding.
  const std::pair<const char*, Axes> cases[] = {
      {"ic3ih9oc4kh3", Axes(2, {9, 7, 3, 1, 1, 0})},
      {"mb4_ic3oc4_ih9oh9kh5", Axes(2, {9, 9, 5, 1, 1, 2})},
      {"ic3oc4iw20kw5sw3pw2", Axes(1, {20, 7, 5, 3, 1, 2})},
      {"ic3oc4ih16oh8kh3sh2", Axes(2, {16, 8, 3, 2, 1, 0})},
      {"ic3oc4id7kd3dd1pd2", Axes(3, {7, 7, 3, 1, 2, 2})},
      {"ic3oc4ih8iw8kh3kw3sh2", {{8, 3, 3, 2, 1, 0}, {8, 6, 3, 1, 1, 0}}},
      {"ic3oc4iw14ow4kw2sw3", Axes(1, {14, 4, 2, 3, 1, -1})},
      {"ic3oc4iw14kw3pw-2", Axes(1, {14, 8, 3, 1, 1, -2})},
      {"ic3oc4iw2kw3sw2", Axes(1, {2, 1, 3, 2, 1, 0})},
      {"ic3oc4iw5iw9ow0kw3", Axes(1, {9, 7, 3, 1, 1, 0})},
      {"--deconv ic3oc4ih6kh4sh2ph1", Axes(2, {6, 12, 4, 2, 1, 1})},
      {"--deconv ic3oc4iw6ow11kw3sw2", Axes(1, {6, 11, 3, 2, 1, 1})}};
  for (const auto& [text, axes] : cases) EXPECT_EQ(parse(text).axes, axes) << text;
  EXPECT_EQ(parse("ic3oc4iw9kw1").batch, 2);
}

TEST(Descriptor, NamesCarryARepeatCount) {
  const Case named = parse_case("ic1oc1iw1kw1_n\"第1層 #2 a*b*3\"");
  EXPECT_EQ(named.name, "第1層 #2 a*b");
  EXPECT_EQ(named.repeats, 3);
  EXPECT_EQ(parse_case("ic1oc1iw1kw1nplain*x").name, "plain*x");
}

TEST(Problem, BadOnesNameTheFieldAndTheRule) {
  const std::pair<std::string, const char*> descriptors[] = {
      {"_ic3oc4iw9kw1", "'_' must follow"},
      {"ic3__oc4iw9kw1", "'_' must follow"},
      {"ic3iw9kw1", "oc is missing"},
      {"ic3oc4ih8kh3sw2", "iw is missing"},
      {"ic3oc4id8kd1ih8kh1", "both of h and w"},
      {"ic3oc4", "no spatial axis"},
      {"ic3oc4iw9kx1", "key 'kx'"},
      {"ic-3oc4iw9kw1", "only padding may be negative"},
      {"ic3oc4iw99999999999999999999kw1", "whole number"},
      {"ic3oc4iw9kw0", "must not be empty"},
      {"ic3oc4ih9kh1sh0", "stride along h is 0"},
      {"ic3oc4iw2kw5", "leave no output"},
      {"g2ic3oc4iw9kw1", "must divide the 3 input"},
      {"ic3oc4iw9ow9kw2dw2147483648", "dilation"},
      {"mb4000000000ic4000000000oc1iw9kw1", "src has sizes"},
      {"mb8000000ic8000000oc8000000iw1kw1", "multiplications"},
      {"--dt=f4_e2m1 ic3oc4iw9kw1", "even number"}};
  for (const auto& entry : descriptors) EXPECT_TRUE(refuses([&] { parse(entry.first); }, entry.second));

  const std::pair<std::string, const char*> options[] = {
      {"--strides=::36x4x1", "dst: strides 36x4x1 on sizes 2x4x9 make it overlap"},
      {"--dir=bwd_d --strides=0x9x1::", "src: strides 0x9x1"},
      {"--strides=36x1::", "one per dimension"},
      {"--strides=-36x9x1::", "negative"},
      {"--strides=36x9x9000000000000000000::", "limit"},
      {"--stag=ncw --strides=36x9x1::", "both"},
      {"--stag=goiw", "src: layout tag"},
      {"--dt=f16:bf16:f32", "weights has type bf16"},
      {"--dt=f16:f16:bf16", "dst has type bf16"},
      {"--dt=f64:f64:f32", "dst has type f32"},
      {"--dir=bwd_w --dt=s8", "src has type s8"},
      {"--dir=fwd --bia-dt=s32", "bias has type s32"},
      {"--dir=bwd_d --attr-post-ops=relu", "only the forward"},
      {"--dir=bwd_w --attr-scales=src:common:2", "only the forward"},
      {"--attr-zero-points=src:common:1", "need s8 or u8"},
      {"--attr-zero-points=src:common:1.5", "whole number"},
      {"--attr-scales=src:per_oc", "must be one value"},
      {"--attr-scales=dst:common:0", "other than 0"},
      {"--attr-scales=dst:per_dim_2", "common or per_oc"},
      {"--attr-post-ops=relu+clip:2:1", "post-op 1 (clip)"},
      {"--attr-post-ops=sum:1:0:f16", "as wide as"},
      {"--attr-post-ops=sum:1:2", "zero point"},
      {"--attr-post-ops=add", "type of its operand"},
      {"--attr-post-ops=add:f32:8", "beyond"},
      {"--attr-post-ops=add:f32:common:aBx16b", "broadcast"},
      {"--attr-post-ops=soft_relu", "alpha is 0"},
      {"--attr-post-ops=relu:x", "not a number"},
      {"--attr-post-ops=rleu", "did you mean 'relu'"},
      {"--attr-rounding-mode=dst:stochastic", "stochastic rounding is not supported"},
      {"--alg=wino", "3x3"},
      {"--alignment=24", "power of two"}};
  for (const auto& entry : options)
    EXPECT_TRUE(refuses([&] { parse(entry.first + " ic4oc4iw9kw1"); }, entry.second));
}

TEST(Problem, WeightsAlwaysHaveAGroupDimension) {
  const auto strides = [](const std::string& text) { return *layout_strides(parse(text).weights.layout, 4); };
  const std::string grouped = " g2ic6oc10iw9kw7";
  EXPECT_EQ(strides("--wtag=oiw" + grouped), Point({105, 21, 7, 1}));
  EXPECT_EQ(strides("--wtag=goiw" + grouped), Point({105, 21, 7, 1}));
  EXPECT_EQ(strides("--wtag=wio" + grouped), Point({5, 1, 10, 30}));
  EXPECT_EQ(strides("--strides=:30x1x4:" + grouped), Point({150, 30, 1, 4}));
  EXPECT_EQ(strides(grouped), Point({105, 21, 1, 3}));
  // `x` counts the group dimension when the descriptor has a g.
  EXPECT_EQ(strides("--wtag=axb g1ic3oc5iw9kw7"), Point({105, 1, 35, 5}));
  EXPECT_EQ(strides("--wtag=axb ic3oc5iw9kw7"), Point({105, 21, 1, 3}));
  EXPECT_TRUE(refuses([&] { parse("--wtag=Oiw4o" + grouped); }, "needs a group dimension"));
}

TEST(Problem, TextReadsBackAsAnEqualProblem) {
  const std::string shapes =
      " ic4oc6ih9kh3ph1 g2mb0ic4oc8iw5kw2sw3dw1pw-1 g4mb1ic4oc4_id1kd1_ih5kh1_iw6ow9kw2pw3";
  const std::string batches[] = {
      "--dir=FWD_B,fwd,bwd_d,bwd_w,BWD_WB --dt=f64,f16,f32 --stag=any,nchw,nChw8c --dtag=nhwc,ABx2a4b "
      "--wtag=any,oihw,hwio,axb,Goihw4g,gOIhw2i4o2i",
      "--deconv --dir=fwd,bwd_w --bia-dt=,bf16 --dt=bf16 --alignment=1,256 --attr-deterministic=false "
      "--attr-fpmath=tf32:true --alg=auto",
      "--dt=u8:s8:s8 --attr-scales=src:common:0.1:f16+wei:per_oc:e8m0+dst:2 "
      "--attr-zero-points=src:per_dim_1:u8+wei:common:-3:s8+dst:host_scalar "
      "--attr-post-ops=sum,sum:1:0:u8+sum:0.3:2,clip:-inf:1e+30+eltwise_relu_use_dst_for_bwd:0.1+linear:0:1,"
      "add:f16:per_oc+mul:s8:per_tensor:abx+ge:f32:5,prelu:3+prelu:2:::bf16,select:f32.2+select:s8:1.abx.."
      "u8"};
  std::vector<Case> cases = parse_cases(
      "--strides=100x0x3:7x1x2x1:50x7x1:3,:9x1x2: --attr-post-ops=add:f32:7::70x1x10 g2ic2oc2iw7kw1 "
      "--reset --wtag=OIw4i4o ic5oc5iw3kw1");
  for (const std::string& batch : batches) {
    for (const Case& one : parse_cases(batch + shapes)) cases.push_back(one);
  }
  ASSERT_GT(cases.size(), 1600);
  for (const Case& one : cases) {
    const std::string text = to_string(one.problem, one.values);
    ASSERT_TRUE(parse_case(text) == one) << text;
  }
  EXPECT_EQ(to_string(parse("--dir=fwd --dt=bfloat16 --stag=NHWC --dtag=abx mb8ic64oc32ih56kh3ph1n\"x\"")),
            "--dir=FWD_D --dt=bf16 --stag=nhwc --dtag=nchw mb8_ic64oc32_ih56oh56kh3ph1");
}

TEST(Problem, CountsWorkAndTraffic) {
  const std::string layer = " --dt=f16 g2mb3ic8oc6ih10kh1sh2";
  EXPECT_EQ(count_flops(parse(layer)), 2 * 3 * 25 * 6 * 4);
  EXPECT_EQ(count_bytes(parse("--dir=fwd" + layer)), 2 * (3 * 8 * 25 + 24 + 3 * 6 * 25));
  EXPECT_EQ(count_bytes(parse("--dir=bwd_d" + layer)), 2 * (3 * 8 * 100 + 24 + 3 * 6 * 25));
  EXPECT_EQ(count_flops(parse("--deconv mb1ic2oc3iw5kw4sw2")), 2 * 2 * 3 * 5 * 4);
}

TEST(Problem, ListsItsArguments) {
  std::string seen;
  for (const Argument& tensor :
       list_arguments(parse("--attr-scales=wei:per_oc --attr-post-ops=sum+add:f4_e2m1:2 ic1oc5iw3kw1"))) {
    seen += tensor.name + (tensor.read ? " r" : " ") + (tensor.written ? "w" : "") +
            std::to_string(tensor.bytes()) + ",";
  }
  EXPECT_EQ(seen, "src r24,weights r20,bias r20,dst rw120,weights scale r20,post-op 1's operand r3,");
}

}  // namespace
}  // namespace convjit

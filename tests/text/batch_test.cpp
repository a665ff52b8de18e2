#include "text/batch.h"

#include <gtest/gtest.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "support/input_error.h"
#include "support/text.h"

namespace convjit {
namespace {

std::vector<std::string> texts(const std::vector<Case>& cases) {
  std::vector<std::string> lines;
  for (const Case& one : cases) lines.push_back(to_string(one.problem));
  return lines;
}

std::string repeated(const std::string& text, int count) {
  return join(std::vector<std::string>(count, text), "");
}

class BatchFiles : public testing::Test {
 protected:
  void SetUp() override {
    directory_ = testing::TempDir() + "convjit-XXXXXX";
    ASSERT_NE(mkdtemp(directory_.data()), nullptr);
  }
  void TearDown() override { std::filesystem::remove_all(directory_); }

  std::string write(const std::string& name, const std::string& text) const {
    std::ofstream(directory_ + "/" + name, std::ios::binary) << text;
    return "--batch=" + directory_ + "/" + name;
  }
  static std::vector<Case> read(const std::vector<std::string>& words) { return read_cases(words); }

 private:
  std::string directory_;
};

TEST(Batch, ListsMultiplyWithTheBatchSizeInnermost) {
  const auto cases = parse_cases("--mb=1,0 --dt=f16, \\\n f32 --dir=bwd_d,fwd_i mb5ic1oc1iw1kw1");
  const auto summary = [](const Case& one) {
    return format("{}:{}:{}", name(one.problem.direction), name(one.problem.src.type), one.problem.batch);
  };
  EXPECT_EQ(join(cases, " ", summary),
            "bwd_d:f16:1 bwd_d:f16:5 bwd_d:f32:1 bwd_d:f32:5 fwd:f16:1 fwd:f16:5 fwd:f32:1 fwd:f32:5");
}

TEST(Batch, EmptyValuesAndResetRestoreDefaults) {
  const Case plain = parse_case("ic1oc1iw1kw1");
  EXPECT_TRUE(plain.problem.bias && plain.problem.src.any && plain.problem.attributes.deterministic);
  EXPECT_EQ(parse_case("--dt=f16 --dir=fwd --dt= --dir= ic1oc1\\\niw1kw1"), plain);
  EXPECT_EQ(parse_case("--dt=f16 --match=z --attr-post-ops=relu --reset ic1oc1iw1kw1 # --mb=3 x"), plain);
  EXPECT_EQ(parse_cases("--attr-post-ops=,relu ic1oc1iw1kw1").front(), plain);
  EXPECT_TRUE(parse_case("--deconv --reset ic1oc1iw1kw1").problem.transposed);
}

TEST(Batch, MatchSeesOptionsAndNames) {
  const std::string shapes = " ic1oc1iw1kw1n\"stem\" ic2oc1iw1kw1n\"head*2\"";
  EXPECT_EQ(parse_case("--match=.*ea.*" + shapes).name, "head");
  EXPECT_EQ(parse_cases("--dt=f16,f32 --match=dt=f16" + shapes).size(), 2);
  EXPECT_TRUE(refuses([] { parse_cases("--match=[a"); }, "regular expression"));
  EXPECT_TRUE(refuses([] { parse_cases(R"(--match=\(a*\)*\1)"); }, "back-references"));
  EXPECT_TRUE(refuses([] { parse_cases(R"(--match=a\{9999\}\{9999\})"); }, "at most"));
}

TEST_F(BatchFiles, OptionsPassIntoAndOutOfIncludes) {
  write("inner", "ic2oc1iw1kw1 --dir=bwd_d");
  EXPECT_EQ(read({"--dt", "f16", write("outer", "--mb=3 --batch=inner"), "ic3oc1iw1kw1"}),
            parse_cases("--dt=f16 --mb=3 ic2oc1iw1kw1 --dir=bwd_d ic3oc1iw1kw1"));
}

TEST_F(BatchFiles, ReadTheSameHoweverTheyWereSaved) {
  const auto clean = parse_cases("--dt=f16,f32\nic1oc1iw1kw1n\"é 😀\"\n");
  for (const char* text :
       {"\xEF\xBB\xBF--dt=f16,\\\r\n\tf32\r\n\r\n# note\r\nic1oc1iw1kw1n\"é 😀\"",
        "# note\r--dt=\"Half,float32\"\ric1oc1iw1kw1n\"é 😀\"\r", "--DT=f16,f32\u00A0ic1oc1iw1kw1n\"é 😀\""}) {
    EXPECT_EQ(read({write("saved", text)}), clean) << text;
  }
  for (const int first : {0, 8}) {
    std::string wide;
    for (const char16_t unit : std::u16string_view(u"\uFEFF--dt=f16,f32\r\nic1oc1iw1kw1n\"é 😀\"\r\n")) {
      wide += {static_cast<char>(unit >> first), static_cast<char>(unit >> (8 - first))};
    }
    EXPECT_EQ(read({write("wide", wide)}), clean);
  }
}

TEST_F(BatchFiles, Utf16IsReadAcrossBuffersUntilItBreaks) {
  const auto saved = [&](const std::u16string& text) {
    return write("wide", std::string(reinterpret_cast<const char*>(text.data()), 2 * text.size()));
  };
  // One of the two puts the halves of a character on both sides of each boundary.
  for (std::u16string text : {u"\uFEFF#", u"\uFEFF##"}) {
    for (int i = 0; i < 50'000; i++) text += u"😀";
    EXPECT_EQ(read({saved(text + u"\n\uFEFFic1oc1iw1kw1")}), parse_cases("ic1oc1iw1kw1"));
  }
  const std::u16string broken = u"\uFEFFic1oc1iw1kw1\n#" + std::u16string(1, 0xD800) + u" \n";
  EXPECT_TRUE(refuses([&] { read({saved(broken)}); }, "wide:2: the file is in UTF-16"));
}

TEST_F(BatchFiles, ErrorsGiveFileLineTokenAndASuggestion) {
  write("inner", "\r\n# note\r\nic1oc1iw1kw1 --atr-post-ops=relu");
  EXPECT_TRUE(refuses([&] { read({write("outer", "--batch=inner")}); },
                      "/inner:3: '--atr-post-ops=relu': unknown option; did you mean '--attr-post-ops'?"));
  EXPECT_TRUE(refuses([&] { read({write("outer", "\n--batch=absent")}); },
                      "/outer:2: '--batch=absent': cannot open"));
  EXPECT_TRUE(refuses([&] { read({write("outer", "").substr(8)}); }, "put --batch= before it"));
  EXPECT_TRUE(refuses([&] { read({"--batch=" + testing::TempDir()}); }, "cannot read"));
  EXPECT_TRUE(refuses([&] { read({"ic1oc1iw1kw1", "--dt=f16"}); }, "'--dt=f16' has no effect"));
  EXPECT_TRUE(refuses([&] { read({"--dt", "--mb=1"}); }, "a value is missing"));
}

TEST_F(BatchFiles, LimitsAreEnforced) {
  EXPECT_TRUE(refuses([&] { read({write("self", "--batch=./self")}); }, "includes itself"));
  for (int i = 0; i < 40; ++i) write(format("deep{}", i), format("--batch=deep{}", i + 1));
  EXPECT_TRUE(refuses([&] { read({write("top", "--batch=deep0")}); }, "nest deeper"));
  write("leaf", "");
  write("branch", repeated("--batch=leaf ", 200));
  EXPECT_TRUE(refuses([&] { read({write("top", repeated("--batch=branch ", 200))}); }, "10000 includes"));
  const std::string list = repeated(",", 999);
  EXPECT_TRUE(
      refuses([&] { parse_cases("--mb=" + list + " --dt=" + list + " ic1oc1iw1kw1"); }, "500000 cases"));
  EXPECT_TRUE(refuses([&] { parse_cases("--attr-post-ops=relu" + repeated("+relu", 32)); }, "limit is 32"));
  EXPECT_TRUE(refuses([&] { parse_cases(repeated("ic1\\\n", 9999)); }, "longer than"));
  EXPECT_TRUE(refuses([&] { read({write("line", std::string(17 << 20, '\0'))}); }, "a line is longer"));
}

TEST(Log, OneDnnExecutionsAreReplayedOnceWithTheirCounts) {
  const std::string quantised =
      ",gpu:0,convolution,jit:ir,forward_inference,src:u8::blocked:acdb::f0 "
      "wei:s8:ap:blocked:ABcd32a32b::f8:zpm1 "
      "bia:s32::blocked:a::f0 dst:s8::blocked:abcd:999x99x9x1:f0,attr-scratchpad:user "
      "attr-scales:src0:0:f32:host_scalar"
      "+wei:1:f32 attr-post-ops:sum:0.5+eltwise_clip_v2:0:3e+38+binary_add:f32:2 ,alg:convolution_direct,"
      "mb6_ic4oc8_ih9oh5kh3sh2dh0ph1_iw9ow9kw1sw1dw0pw0,0.03\n";
  const auto cases = parse_cases(
      "Epoch 1 --of 3\n"
      "onednn_verbose,v1,primitive,info,template:operation,engine,primitive,implementation\n"
      "onednn_verbose,v1,primitive,create:cache_miss" +
      quantised + "onednn_verbose,v1,primitive,exec" + quantised +
      "onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,src:f32::blocked:ab::f0,,,2x2,0.1\n"
      "[rank 0] onednn_verbose,v1,1700000000.1,primitive,exec" +
      quantised +
      "dnnl_verbose,exec,cpu,deconvolution,any,backward_weights,src_f32::blocked:aBc8b:f0 "
      "wei_f32::blocked:abcd:f0 "
      "bia_undef::undef::f0 "
      "dst_f32::blocked:abc:f0,,alg:deconvolution_direct,g2mb1_ic4oc4_iw5ow9kw1sw2dw0pw0,1\n");
  EXPECT_EQ(texts(cases),
            texts(parse_cases(
                "--dir=fwd --dt=u8:s8:s8 --bia-dt=s32 --stag=nhwc --strides=::999x99x9x1 "
                "--attr-scales=src:common+wei:per_oc --attr-post-ops=sum:0.5+clip:0:3e38+add:f32:per_oc "
                "mb6ic4oc8ih9kh3sh2ph1iw9kw1 --reset --deconv --dir=bwd_w --stag=nCw8c --wtag=goiw "
                "--dtag=ncw g2mb1ic4oc4iw5kw1sw2")));
  ASSERT_EQ(cases.size(), 2);
  EXPECT_EQ(cases[0].repeats, 2);
  EXPECT_EQ(cases[1].repeats, 1);
  EXPECT_TRUE(refuses([&] { parse_cases("\nonednn_verbose,exec" + quantised.substr(0, 70)); },
                      "line 2: the log line is cut"));
  EXPECT_TRUE(
      refuses([&] { parse_cases("onednn_verbose,v1,info,oneDNN v3"); }, "without an executed convolution"));
}

TEST_F(BatchFiles, OwnLogsKeepTheirTilingAndTakeTheBatchSize) {
  const std::string line = "convjit: plan --deconv --dt=f16 mb1_ic1oc1_iw1ow1kw1pw0 --tiling=m64,n8\n";
  const std::string log = write("log", "loss 0.3\n" + line + "convjit: compiled x\n" + line);
  const auto cases = read({"--mb=4", log, "ic1oc1iw1kw1"});
  EXPECT_EQ(texts(cases),
            texts(parse_cases("--mb=4 --deconv --dt=f16 ic1oc1iw1kw1 --conv --dt=f32 ic1oc1iw1kw1")));
  EXPECT_EQ(cases.at(0).tiling, "m64,n8");
  EXPECT_EQ(cases.at(0).repeats, 2);
  EXPECT_TRUE(
      refuses([&] { read({write("log", "convjit: plan --batch=log ic1oc1iw1kw1")}); }, "may not include"));
}

// A line of oneDNN's log about a small 1D layer.
std::string executed(const std::string& attributes, const std::string& type = "f32", int batch = 1) {
  return format(
      "onednn_verbose,exec,cpu,convolution,jit,forward_inference,src_{0}::blocked:acb:f0 "
      "wei_{0}:a:blocked:abc:f0 "
      "dst_{0}::blocked:acb:f0,{1},alg:convolution_direct,mb{2}_ic2oc2_iw3ow3kw1sw1dw0pw0,0.1\n",
      type, attributes, batch);
}

TEST(Log, AttributesOfOlderVersionsAreTranslated) {
  const std::array<const char*, 3> rows[] = {
      {"f32", "scratchpad_mode:user;", ""},
      {"f32", "post_ops:'sum:2;eltwise_gelu;';", "--attr-post-ops=sum:2+gelu_tanh"},
      {"s8", "oscale:0:0.5;zero_points:'src:0:*_dst:0:3';post_ops:'eltwise_relu;';",
       "--attr-scales=wei:common --attr-zero-points=src:common+dst:common:3 --attr-post-ops=relu"},
      {"s8", "attr-oscale:2 attr-zero-points:src:0:* ",
       "--attr-scales=wei:per_oc --attr-zero-points=src:common"},
      {"f32", "attr-fpmath_mode:fpmath_mode_bf16 ", "--attr-fpmath=bf16"},
      {"f32", "attr-post-ops:eltwise_relu:0:0:2+eltwise_bounded_relu:6+eltwise_linear:1e+30:2",
       "--attr-post-ops=relu+linear:2+clip:0:6+linear:1e30:2"},
      {"f32", "attr-post-ops:eltwise_hardswish+eltwise_soft_relu+eltwise_logsigmoid+eltwise_soft_relu:3",
       "--attr-post-ops=hardswish:0.166667:0.5+soft_relu:1+soft_relu:-1+soft_relu:3"},
  };
  for (const auto& [type, logged, options] : rows) {
    EXPECT_EQ(parse_case(executed(logged, type)),
              parse_case(format("--dir=fwd --dt={} --stag=nwc --dtag=nwc {} mb1ic2oc2iw3kw1", type, options)))
        << logged;
  }
}

TEST_F(BatchFiles, LogLinesThatGiveOneCaseAddUp) {
  const std::string log = write("log", executed("") + "\r 50%|██  | 1/2" + executed("attr-scratchpad:user") +
                                           "\x1b[36m(worker 3)\x1b[0m " + executed("", "f32", 5));
  const auto counts = [](const std::vector<Case>& cases) {
    return join(cases, " ", [](const Case& one) { return format("{}", one.repeats); });
  };
  EXPECT_EQ(counts(read({log})), "2 1");
  EXPECT_EQ(counts(read({"--mb=8", log})), "3");
  EXPECT_EQ(parse_case("convjit: plan ic1oc1iw1kw1 --tiling=loop=w\x1b[0m [repeated 2x]").tiling, "loop=w");
}

TEST(Log, LinesThatCannotBeReplayedAreLeftOutWithAWarning) {
  std::string warning;
  const Warn warn = [&](const std::string& text, int64_t) { warning += text; };
  const std::string fused = executed("attr-post-ops:dw:k3s1p1");
  const auto cases = parse_cases(fused + executed("") + fused + executed("").substr(0, 90), warn);
  EXPECT_EQ(cases, parse_cases(executed("")));
  for (const char* part : {"left out 3 ", "line 1: 'mb1_ic2oc2_iw3ow3kw1sw1dw0pw0': the fused depthwise",
                           "line 4: the log line is cut short"})
    EXPECT_NE(warning.find(part), std::string::npos) << warning;
  EXPECT_TRUE(refuses([&] { parse_cases(fused, warn); }, "depthwise post-op is not supported"));
  const std::string many = format("convjit: plan --mb={0} --dt={0} ic1oc1iw1kw1", repeated(",", 999));
  EXPECT_TRUE(refuses([&] { parse_cases(executed("") + many, warn); }, "500000 cases"));
}

TEST(Batch, TheBenchmarkSuitesAreValid) {
  for (const auto& suite : std::filesystem::directory_iterator(CONVJIT_SOURCE_DIR "/bench/suites")) {
    const std::vector<std::string> words{"--batch=" + suite.path().string()};
    EXPECT_FALSE(read_cases(words).empty()) << suite.path();
  }
}

}  // namespace
}  // namespace convjit

// Problems as people paste them: benchdnn's dialects, whole commands, and MIOpen's lines.
#include <gtest/gtest.h>

#include "support/input_error.h"
#include "support/text.h"
#include "text/batch.h"

namespace convjit {
namespace {

const std::string kLayer = " mb1ic8oc8ih6kh3";

struct Heard {
  explicit Heard(const std::string& batch)
      : cases(parse_cases(batch, [&](const std::string& warning, int64_t count) {
          text += warning;
          skipped += count;
        })) {}
  std::string text;
  int64_t skipped = 0;
  std::vector<Case> cases;
};

TEST(Benchdnn, OldAndUnusualSpellingsMeanTheirUsualOnes) {
  const std::pair<const char*, const char*> rows[] = {
      {"--engine=gpu --mode=P -v5 --allow-enum-tags-only=0 --perf-template=%prb%,%-time%", ""},
      {"--cfg=u8s8u8,bf16bf16f32,f32_wino,F16", "--dt=u8:s8:u8,bf16:bf16:f32,f32,f16"},
      {"--attr-post-ops='','sum:0.5;relu'", "--attr-post-ops=,sum:0.5+relu"},
      {R"(--attr-post-ops="'sum;relu'" --dt='f16')", "--attr-post-ops=sum+relu --dt=f16"},
      {"--attr-post-ops=relu:0:0:2.6+tanh:0:0:1", "--attr-post-ops=relu+linear:2.6+tanh"},
      {"--attr-oscale=per_oc:2.25*,common:2,none", "--attr-scales=wei:per_oc,wei:common:2,"},
      {"--attr-scales=src:common:0.5*+wei:per_oc:2*", "--attr-scales=src:common:0.5+wei:per_oc"}};
  for (const auto& [written, usual] : rows)
    EXPECT_EQ(parse_cases(written + kLayer), parse_cases(usual + kLayer)) << written;
  EXPECT_EQ(parse_case("--wtag=xcab ic8oc4iw6kw3"), parse_case("--wtag=cab ic8oc4iw6kw3"));
  EXPECT_EQ(parse_case("--wtag=xcab" + kLayer), parse_case("--wtag=dcab" + kLayer));
}

TEST(Benchdnn, CasesThatAreNotOfferedAreSkippedWithTheirReasons) {
  const Heard heard("--attr-post-ops=,relu+dw:k3s1p1 --dt=f32,s32,s4" + kLayer +
                    "\n--reset --dir=bwd_d,fwd --attr-post-ops=relu" + kLayer + kLayer +
                    "\n--attr-rounding-mode=dst:stochastic" + kLayer + "\n--reset --alg=wino ic8oc8ih6kh1");
  EXPECT_EQ(heard.cases, parse_cases(kLayer + " --dir=fwd --attr-post-ops=relu" + kLayer + kLayer));
  EXPECT_EQ(heard.skipped, 10);
  EXPECT_EQ(
      Heard("--attr-scales=,attr_post_op_dw_wei:per_oc --attr-post-ops=,add:f32:0:aBx16b" + kLayer).skipped,
      3);
  for (const char* part : {"skipped 10 ", "depthwise post-op", "src has type s32", "the type s4",
                           "2 like line 2: 'mb1ic8oc8ih6kh3': post-op 0", "stochastic", "Winograd"}) {
    EXPECT_NE(heard.text.find(part), std::string::npos) << part << " is not in " << heard.text;
  }
}

TEST(Benchdnn, AMistakeOrNothingToRunIsStillAnError) {
  const std::pair<const char*, const char*> rows[] = {
      {"--dt=f32,f23", "'f23' is not one of"},          {"--cfg=u8s8", "one type or SRC:WEI:DST"},
      {"--attr-post-ops=,rleu", "did you mean 'relu'"}, {"--attr-post-ops=,relu:0:0:1:1", "too many fields"},
      {"--engin=cpu", "did you mean '--engine'"},       {"--dt=s32", "src has type s32"}};
  for (const auto& row : rows) EXPECT_TRUE(refuses([&] { Heard{row.first + kLayer}; }, row.second));
}

TEST(Pasted, ACommandIsReadWithoutItsPromptAndItsPipe) {
  const auto expected = parse_cases("--dt=f16 --attr-post-ops=sum+relu" + kLayer);
  const std::string arguments = " --conv --dt=f16 --attr-post-ops='sum;relu'" + kLayer;
  for (const std::string program :
       {"benchdnn", "$ ./tests/benchdnn/benchdnn",
        "me@host:~/benchdnn$ OMP_NUM_THREADS=4 numactl -C 0-3 ./benchdnn", "benchdnn git:(main) ./benchdnn",
        R"(PS C:\oneDNN> .\benchdnn.exe)", "cd build && A=1 \\\n  ./benchdnn \\\n",
        "0:FAILED (errors:1 total:9) __REPRO:", "to reproduce: build/convjit check"}) {
    for (const char* end : {"", " 2>&1 | tee log", " > out.txt", " # it's slow"})
      EXPECT_EQ(parse_cases(program + arguments + end), expected) << program << end;
  }
  EXPECT_EQ(read_cases(std::vector<std::string>{"$ ./benchdnn" + arguments}), expected);
  EXPECT_EQ(read_cases(std::vector<std::string>{"--dt", "f16", "$", "./benchdnn", "--attr-post-ops=sum;relu",
                                                kLayer.substr(1)}),
            expected);
}

TEST(Pasted, EveryCommandOfALineIsRead) {
  const auto expected = parse_cases("--dt=f16" + kLayer + " --dt=f32 ic1oc1iw1kw1");
  for (const char* between :
       {";", " ;", " &&", " ||", " &", " > a.txt;", " | grep benchdnn log && time", ""}) {
    const std::string line = "$ ./benchdnn --dt=f16" + kLayer + between + " ./benchdnn ic1oc1iw1kw1";
    EXPECT_EQ(parse_cases(line), expected) << between;
    EXPECT_EQ(read_cases(std::vector{line}), expected) << between;
  }
  EXPECT_EQ(parse_cases("for i in 1 2; do ./benchdnn" + kLayer + "; done"), parse_cases(kLayer));
}

TEST(Pasted, ACommandsOptionsEndWithItAndItsOutputIsLeftOut) {
  const Heard heard("--mb=3\n$ ./benchdnn --deconv --dt=f16" + kLayer +
                    "\ntests:1 passed:1\n\ntotal: 0.1s\nic1oc1iw1kw1\n# ./benchdnn ic2oc2iw1kw1\n");
  EXPECT_EQ(heard.cases, parse_cases("--mb=3 --deconv --dt=f16" + kLayer + " --conv --dt=f32 ic1oc1iw1kw1"));
  EXPECT_TRUE(heard.text.starts_with("line 3: ")) << heard.text;
  EXPECT_TRUE(refuses([] { parse_cases("benchdnn" + kLayer + "\n\nmbb1ic1oc1iw1kw1"); }, "line 3: 'mbb1"));
  EXPECT_TRUE(refuses([] { parse_cases("\n./benchdnn --dtt=f16" + kLayer); }, "line 2: '--dtt=f16'"));
}

TEST(Pasted, AProgramsNameElsewhereIsJustText) {
  EXPECT_EQ(parse_case("--match benchdnn" + kLayer + "n\"from benchdnn today\"").name, "from benchdnn today");
  EXPECT_EQ(read_cases(std::vector<std::string>{"ic1oc1iw1kw1nfrom benchdnn today"}).at(0).name,
            "from benchdnn today");
}

TEST(Pasted, ConvjitsOwnCommandKeepsItsTilingButNotItsDevice) {
  const std::vector<std::string_view> own{"--device", "--tiling"};
  std::string warning;
  const auto cases =
      read_cases(std::vector<std::string>{"convjit check --device=cuda" + kLayer + " --tiling='a=b c'"}, own,
                 [&](const std::string& text, int64_t) { warning = text; });
  EXPECT_EQ(cases.at(0).tiling, "a=b c");
  EXPECT_TRUE(warning.starts_with("'--device=cuda' is left out")) << warning;
}

TEST(MiOpen, FlagsBecomeOptionsAndADescriptor) {
  const std::pair<const char*, const char*> rows[] = {
      {"convfp16 -n 2 -c 8 -H 9 -W 11 -k 6 -y 3 -x 2 -p 1 -q 0 -u 2 -v 1 -l 1 -j 3 -m conv -g 2 -F 1 -t 1",
       "--dir=fwd --dt=f16 --stag=nchw --wtag=oihw --dtag=nchw g2mb2ic8oc6_ih9kh3ph1sh2_iw11kw2dw2"},
      {"conv", "--dir=fwd,bwd_d,bwd_w --stag=nchw --wtag=oihw --dtag=nchw mb100ic3oc32ih32kh3"},
      {"convbfp16 -n 1 -c 4 --in_d 5 -H 6 -W 7 -k 2 --fil_d 1 -y 3 -x 3 --pad_d 0 -p 1 -q 1 -# 2 "
       "--spatial_dim 3 "
       "--in_layout NDHWC --fil_layout NDHWC --out_layout=NDHWC -F 6 -b 1",
       "--dir=bwd_d,bwd_w --dt=bf16 --bia-dt=bf16 --stag=nhwc --wtag=ohwi --dtag=nhwc "
       "mb1ic4oc2_id5kd1sd2_ih6kh3ph1_iw7kw3pw1"},
      {"conv -n 1 -c 4 -k 6 -H 5 -W 5 -u 2 -v 2 -p 1 -q 1 -Y 1 -X 1 -m trans -F 1",
       "--deconv --dir=fwd --stag=nchw --wtag=iohw --dtag=nchw mb1ic4oc6ih5oh10kh3sh2ph1"},
      {"convint8 -n 1 -H 7 -W 7 -u 2 -v 2 -z same -F 1",
       "--dir=fwd --dt=s8:s8:s32 --stag=nchw --wtag=oihw --dtag=nchw mb1ic3oc32ih7kh3sh2ph1"}};
  const auto text_of = [](const Case& one) { return to_string(one.problem); };
  for (const auto& [flags, options] : rows) {
    EXPECT_EQ(join(parse_cases(format("./bin/MIOpenDriver {}", flags)), "\n", text_of),
              join(parse_cases(options), "\n", text_of));
  }
  const std::pair<const char*, const char*> refused[] = {{"conv --batchsze 2", "did you mean 'batchsize'"},
                                                         {"conv -n", "'-n' has no value"},
                                                         {"conv -H x", "--in_h is 'x'"},
                                                         {"conv -H 2", "leave no output"},
                                                         {"bnorm -n 2", "the operation 'bnorm'"},
                                                         {"conv -Z 1", "has no counterpart"}};
  for (const auto& row : refused)
    EXPECT_TRUE(refuses([&] { parse_cases(format("MIOpenDriver {}", row.first)); }, row.second));
}

TEST(MiOpen, ALogCountsItsCallsAndABatchTakesItsLines) {
  const std::string command = "./bin/MIOpenDriver conv -n 2 -F 1\n";
  const std::string logged = "MIOpen(HIP): Command [LogCmdConvolution] " + command;
  const auto cases =
      parse_cases("Epoch 1\nMIOpen(HIP): Info [AmdRocmMetadataVersionDetect] ROCm\n" + logged +
                  "MIOpen(HIP): Command [LogCmdBNorm] ./bin/MIOpenDriver bnorm -n 2\n[rank0]: " + logged);
  ASSERT_EQ(cases.size(), 1);
  EXPECT_EQ(cases[0].problem, parse_case(command).problem);
  EXPECT_EQ(cases[0].repeats, 2);
  EXPECT_EQ(parse_cases("# pasted\n" + kLayer + "\n" + logged + kLayer).size(), 3);
}

TEST(Foreign, FilesOfOtherKindsAreNamed) {
  const std::pair<const char*, const char*> rows[] = {
      {"mkldnn_verbose,info,Intel MKL-DNN v0.21\nmkldnn_verbose,exec,convolution,jit:avx2,forward_training,"
       "fsrc:nchw fwei:Ohwi8o fbia:x fdst:nChw8c,alg:convolution_direct,mb1_ic3oc8_ih9oh7kh3sh1dh0ph0,0.1",
       "MKL-DNN 0.x"},
      {"\nI! CuDNN (v90100) function cudnnCreate() called:", "a log of cuDNN"},
      {"\x1f\x8b\x08", "gzip"},
      {"convjit-table 1\n", "give it to --table"}};
  for (const auto& row : rows) EXPECT_TRUE(refuses([&] { Heard{row.first}; }, row.second));
}

}  // namespace
}  // namespace convjit

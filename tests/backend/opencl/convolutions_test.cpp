// Whole convolutions for the OpenCL targets: in the simulator, on the device at hand, and through Intel's
// offline compiler.
#include <gmock/gmock.h>

#include <cstdio>
#include <fstream>
#include <sstream>

#include "backend/opencl/device.h"
#include "backend/sim/backend.h"
#include "lower/lower.h"
#include "problem/batch.h"
#include "runtime/check.h"
#include "search/search.h"

namespace convjit::opencl_test {
namespace {

using testing::HasSubstr;

const std::string kLast = "--stag=nhwc --wtag=ohwi --dtag=nhwc ";
const std::string kFirst = "--stag=nchw --wtag=oihw --dtag=nchw ";
const std::string kDirections[] = {"--dir=FWD_B ", "--dir=BWD_D ", "--dir=BWD_WB "};

Problem parse(const std::string& line) {
  const std::vector<std::string_view> words = split(line, ' ');
  return read_cases(std::vector<std::string>(words.begin(), words.end())).at(0).problem;
}

std::string prelude(const Target& target, const Kernel& kernel) {
  std::ostringstream text;
  text << std::ifstream(CONVJIT_SOURCE_DIR "/tests/backend/opencl/xe_prelude.cl").rdbuf();
  return format("#define LANES {}\n#define THREADS {}\n{}", target.lanes, kernel.threads, text.str());
}

// Returns the kernels' text. A device that lacks the target runs it behind the prelude.
std::string expect_right(const Backend& device, const Target& target, const Choice& choice) {
  const Program program = lower(*choice.sequence);
  std::vector<std::unique_ptr<const Launch>> launches;
  std::string sources;
  for (const Kernel& kernel : program.kernels) {
    const std::string source = opencl::print_opencl(kernel, target);
    const Binary binary = device.compile(
        device.target().name == target.name ? device.print(kernel) : prelude(target, kernel) + source);
    launches.push_back(device.bind(device.load(binary, kernel), kernel));
    sources += source;
  }
  const RunConvolution run = [&](std::span<void* const> arguments) {
    for (const auto& launch : launches) launch->run(arguments, {});
  };
  SCOPED_TRACE(format("--target={} --tiling='{}' {}", target.name, choice.candidate.tiling,
                      to_string(choice.problem)));
  EXPECT_NO_THROW(
      EXPECT_EQ(check_convolution(device, choice.problem, choice.workspace_bytes, run).failure, ""));
  return sources;
}

// Tails, padding, strides and dilation along the rows, which the bounds check must cover, for each type and
// form.
TEST(OpenClRectangles, AreRightInTheSimulator) {
  const Target target = find_target("xe-hpc");
  const auto simulator = make_sim_backend(target);
  for (const char* line : {"--dir=FWD_B --dt=bf16 mb2ic64oc80ih3kh3ph1iw13kw3pw1",
                           "--dir=FWD_B --dt=f16:f16:f32 mb1ic96oc64ih2kh1iw45kw3sw2dw4pw9",
                           "--dir=FWD_D --dt=u8:s8:s32 mb1ic128oc32ih3kh2iw35kw2pw-1",
                           "--dir=FWD_D --dt=bf16 --alignment=64 --attr-post-ops=sum mb1ic64oc64ih9kh1",
                           "--dir=BWD_D --dt=bf16 mb2ic64oc64ih3kh3ph1iw21kw3pw1",
                           "--dir=BWD_D --dt=bf16 mb1ic64oc96ih4kh3sh2ph1iw37kw3sw2pw1",
                           "--deconv --dir=FWD_D --dt=s8:s8:f32 --wtag=ihwo mb1ic128oc64ih2kh1iw11kw3pw1"}) {
    const Problem problem = parse(kLast + line);
    int checked = 0;
    for (const Candidate& candidate : rank_candidates(problem, target, {})) {
      if (checked == 4 || candidate.tiling.find("stage") != std::string::npos ||
          candidate.tiling.find("rows") == std::string::npos)
        continue;
      const Result<Choice> choice = plan_candidate(problem, target, {}, candidate.tiling);
      if (!choice) continue;
      EXPECT_THAT(expect_right(*simulator, target, *choice), HasSubstr("2d_block_read"));
      checked++;
    }
    EXPECT_GT(checked, 0) << line;
  }
}

// Every tap lies in the padding: provably with exact sizes, and else only as it turns out.
TEST(OpenClPipeline, MayHaveNoStep) {
  const Target target = find_target("xe-lp");
  const Problem problem = parse(kLast + "--dir=FWD_B --dt=f32 mb2ic8oc8iw1ow1kw2dw2pw1");
  const std::string tiling = "walk=n,w/loop=ic,kw/stage=a2,b2/unroll=ic4/threads=oc8";
  for (const bool exact : {false, true}) {
    SearchOptions options{.tiling = tiling};
    options.exact_sizes = exact;
    expect_right(*make_sim_backend(target), target, choose(problem, target, options));
  }
}

TEST_F(OnOpenCl, PlainPipelineIsRight) {
  const Problem problem = parse(kLast + "--dir=FWD_B --dt=f32 mb3ic6oc10ih5kh3ph1");
  const std::string tiling =
      "fuse=p:n+h+w/walk=p/loop=ic,kh,kw/stage=a2,b2/loop=ic2/threads=ic2,p8,oc3/columns=oc4";
  const std::string sources =
      expect_right(*device_, device_->target(), choose(problem, device_->target(), {.tiling = tiling}));
  EXPECT_THAT(sources, testing::Not(HasSubstr("sub_group")));
}

struct Emulation {
  std::string name;
  std::string target;
  std::string problem;
  std::string tiling;
  std::vector<std::string> built_ins;  // that the text must call
};

void PrintTo(const Emulation& emulation, std::ostream* out) { *out << emulation.name; }

class BehindThePrelude : public OnOpenCl, public testing::WithParamInterface<Emulation> {};

TEST_P(BehindThePrelude, XeTextIsRight) {
  const Target target = find_target(GetParam().target);
  const Choice choice = choose(parse(GetParam().problem), target, {.tiling = GetParam().tiling});
  expect_right(*make_sim_backend(target), target, choice);
  const std::string sources = expect_right(*device_, target, choice);
  for (const std::string& name : GetParam().built_ins) EXPECT_THAT(sources, HasSubstr(name));
}

const Emulation kEmulations[] = {
    {"pipeline",
     "xe-hpg",
     kLast + "--dir=FWD_D --dt=bf16:bf16:f32 mb2ic24oc16ih3kh2",
     "fuse=p:n+h+w/walk=p/loop=ic,kh,kw/stage=a2,b2/threads=p2/unroll=oc2/rows=p8/columns=oc8/depth=ic16",
     {"bf16_bf16_matrix_mad_k16", "block_read8", "block_write2"}},
    {"integers",
     "xe-hpc",
     kFirst + "--dir=FWD_D --dt=u8:s8:s32 mb2ic40oc20ih3kh1",
     "fuse=p:n+h+w/walk=p,oc/loop=ic/stage=a2,b2/threads=p2/rows=p8/columns=oc16/depth=ic32",
     {"u8_i8_matrix_mad_k32", "block_read_us8"}},
    {"tf32",
     "xe2",
     kLast + "--dir=BWD_W --dt=f32 --attr-fpmath=tf32 mb2ic12oc20ih5kh1",
     "fuse=p:n+h+w/walk=ic,oc/loop=p/stage=a2,b2/threads=ic2/rows=ic8/columns=oc16/depth=p8",
     {"tf32_tf32_matrix_mad_k8"}},
    {"transposed",
     "xe-hpc",
     kLast + "--dir=FWD_D --dt=f16 mb2ic64oc64ih1kh1iw21kw3sw2pw1",
     "walk=n,h,w,oc/loop=ic,kw/threads=oc2/unroll=w2/rows=w8/columns=oc16/depth=ic16",
     {"read_16b_16r16x1c", "read_transpose_32b_16r8x1c", "write_16b_8r16x1c", "prefetch_16b_16r16x1c"}},
    {"packed",
     "xe2",
     kLast + "--dir=BWD_D --dt=bf16 mb2ic64oc64ih1kh1iw6kw3pw1",
     "walk=n,h,w,ic/loop=oc,kw/unroll=ic2/rows=w8/columns=ic16/depth=oc16",
     {"read_transform_16b_16r16x2c"}},
    {"shuffles",
     "xe-lp",
     kLast + "--dir=FWD_D --dt=f32 mb2ic32oc2ih2kh1",
     "blocks=n,h,w/loop=ic/threads=oc2,ic16",
     {"intel_sub_group_shuffle"}},
};

INSTANTIATE_TEST_SUITE_P(Xe, BehindThePrelude, testing::ValuesIn(kEmulations),
                         [](const auto& info) { return info.param.name; });

std::string output_of(const std::string& command) {
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen((command + " 2>&1").c_str(), "r"), pclose);
  std::string text;
  for (int letter = 0; pipe && (letter = std::fgetc(pipe.get())) != EOF;) text += static_cast<char>(letter);
  return text;
}

// The target, Intel's name for a chip of it, and the direction.
class IntelCompiler
    : public testing::TestWithParam<std::tuple<std::pair<std::string, std::string>, std::string>> {};

// Its exit status proves little: it drops built-ins that a chip lacks, and leaves unknown ones as calls.
TEST_P(IntelCompiler, EmitsThePlannedInstructions) {
  if (output_of("command -v ocloc").empty())
    GTEST_SKIP() << "ocloc, of the package intel-opencl-icd, is not installed";
  const auto& [names, direction] = GetParam();
  Target target = find_target(names.first);
  target.rectangle_messages = false;  // Debian 12's compiler predates them
  const Choice choice = choose(parse(direction + kLast + "--dt=bf16 mb8ic128oc128ih28kh3ph1"), target, {});
  std::string listings;
  for (const Kernel& kernel : lower(*choice.sequence).kernels) {
    const std::string path = format("{}convjit_{}.cl", testing::TempDir(), getpid());
    std::ofstream(path) << opencl::print_opencl(kernel, target);
    const std::string listing =
        output_of(format("'{}/scripts/xe_listing' {} '{}'", CONVJIT_SOURCE_DIR, names.second, path));
    std::remove(path.c_str());
    ASSERT_THAT(listing, HasSubstr(format("numGRF={}", kernel.large_registers ? 256 : 128)))
        << listing.substr(0, 2000);
    listings += listing;
  }
  const auto has = [&](const char* word) { return listings.find(word) != std::string::npos; };
  EXPECT_FALSE(has("calla") || has("undefined symbol"));
  EXPECT_FALSE(has(".spill size"));
  EXPECT_EQ(has("dpas.8x8"), target.systolic_multiply);
  EXPECT_TRUE(has("barrier"));
}

INSTANTIATE_TEST_SUITE_P(Xe, IntelCompiler,
                         testing::Combine(testing::Values(std::pair("xe-lp", "tgllp"),
                                                          std::pair("xe-hpg", "dg2"),
                                                          std::pair("xe-hpc", "pvc")),
                                          testing::ValuesIn(kDirections)));

}  // namespace
}  // namespace convjit::opencl_test

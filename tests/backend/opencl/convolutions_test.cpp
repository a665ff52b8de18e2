// Whole convolutions for the OpenCL targets: on the device at hand, and through Intel's offline compiler.
#include "backend/opencl/convolutions.h"

#include <cstdio>

#include "backend/opencl/device.h"

namespace convjit::opencl_test {
namespace {

using testing::HasSubstr;

const std::string kFirst = "--stag=nchw --wtag=oihw --dtag=nchw ";
const std::string kDirections[] = {"--dir=FWD_B ", "--dir=BWD_D ", "--dir=BWD_WB "};

TEST_F(OnOpenCl, PlainPipelineIsRight) {
  const Problem problem = parse(kLast + "--dir=FWD_B --dt=f32 mb3ic6oc10ih5kh3ph1");
  const std::string tiling =
      "fuse=p:n+h+w/walk=p/loop=ic,kh,kw/stage=a2,b2/loop=ic2/threads=ic2,p8,oc3/columns=oc4";
  const std::string sources =
      expect_right(*device_, device_->target(), choose(problem, device_->target(), {.tiling = tiling}));
  EXPECT_THAT(sources, testing::Not(HasSubstr("sub_group")));
}

TEST_F(OnOpenCl, OnlySomeTilesOfAWalkHaveABiasGradient) {
  const Problem problem =
      parse(kLast + "--dir=BWD_WB --dt=bf16 g2mb2ic2oc4_id1kd3sd3pd1_ih10kh2sh3dh2_iw5kw3pw1");
  const std::string tiling = "bias/blocks=oc,kw/walk=kh,kd/loop=w,n2/threads=h2,h4/unroll=g2";
  expect_right(*device_, device_->target(),
               choose(problem, device_->target(), {.tiling = tiling, .exact_sizes = true}));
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
    {"pairs",
     "xe-hpg",
     kLast + "--dir=FWD_D --dt=bf16:bf16:f32 mb2ic64oc16iw5kw1",
     "fuse=p:n+w/blocks=p/loop=ic/stage=a3,b3/rows=p8/columns=oc16/depth=ic16",
     {"bf16_bf16_split_matrix_mad_k16", "block_read4", "barrier_signal"}},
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
    {"reshaped",
     "xe-hpc",
     kLast + "--dir=BWD_D --dt=bf16 mb1ic32oc64iw11kw1",
     "walk=w,ic/loop=oc/rows=w8/columns=ic16/depth=oc16/unroll=oc2",
     {"read_32b_8r16x1c", "read_transform_16b_16r16x1c"}},
    {"gradient",
     "xe2",
     kLast + "--dir=BWD_W --dt=bf16:f32:bf16 mb2ic64oc64iw19kw1",
     "walk=oc,ic/loop=n,w/unroll=oc2/rows=oc8/columns=ic16/depth=w16",
     {"read_transpose_32b_16r8x1c", "read_transform_16b_16r16x1c"}},
    {"few_rows",
     "xe3",
     kLast + "--dir=FWD_D --dt=f32 --attr-fpmath=tf32 --wtag=hwio mb1ic32oc32iw3kw1",
     "walk=w,oc/loop=ic/unroll=ic2/rows=w4/columns=oc16/depth=ic8",
     {"read_32b_4r8x2c", "read_32b_16r16x1c", "write_32b_4r16x1c"}},
    {"one_row",
     "xe-hpg",
     kLast + "--dir=FWD_D --dt=s8:s8:s32 mb1ic64oc8iw1kw1",
     "walk=w/loop=ic/rows=w1/columns=oc8/depth=ic32",
     {"matrix_mad_k32(as_int(", "lsc_prefetch"}},
    {"atomics",
     "xe-hpg",
     kLast + "--dir=BWD_W --dt=bf16:f32:bf16 --attr-deterministic=false mb20ic8oc8iw3kw1",
     "walk=oc/loop=n,w/stage=a2,b2/rows=oc8/columns=ic8/depth=n16/sum=atomic2",
     {"atomic_add_global_f32", "bitselect"}},
    {"depthwise",
     "xe-hpc",
     kLast + "--dir=FWD_D --dt=bf16 --wtag=goihw g64mb1ic64oc64iw9kw3pw1",
     "blocks=g/hold=b/walk=w/threads=g16/unroll=kw3,w7",
     {"read_16b_16r16x1c", "write_16b_4r16x1c", "convert_bfloat16"}},
    {"dot_products",
     "xe-lp",
     kLast + "--dir=FWD_D --dt=u8:s8:s32 mb2ic14oc9ih5kh3ph1",
     "fuse=p:n+h+w/walk=p,oc/loop=ic,kh,kw/stage=a,b/unroll=ic4/threads=p8/unroll=p2/threads=oc2/columns=oc4/"
     "depth=ic4",
     {"dot_u8_s8"}},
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
  std::string sources;
  std::string listings;
  for (const Kernel& kernel : lower(*choice.sequence).kernels) {
    const std::string path = format("{}convjit_{}.cl", testing::TempDir(), getpid());
    const std::string source = opencl::print_opencl(kernel, target);
    std::ofstream(path) << source;
    sources += source;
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
  // A weight gradient splits its sum, which pairs cannot.
  const bool paired = target.find(MatrixOpcode::Dpasw) != nullptr && direction != kDirections[2];
  EXPECT_EQ(has("dpasw.8x8"), paired);
  EXPECT_EQ(has("dpas.8x8"), !target.matrices.empty() && !paired);
  EXPECT_FALSE(paired && has("are not fused"));
  EXPECT_TRUE(has("signal barrier") && has("sync.bar"));
  EXPECT_TRUE(!target.matrices.empty() || has(" mad "));
  // Block messages are transposed ones, of a whole fragment.
  const bool reads_blocks = sources.find("block_read") != std::string::npos;
  EXPECT_EQ(reads_blocks, !target.matrices.empty());
  EXPECT_TRUE(!reads_blocks || has("load.slm.d32x32t") || has("load.slm.d32x64t"));
}

INSTANTIATE_TEST_SUITE_P(Xe, IntelCompiler,
                         testing::Combine(testing::Values(std::pair("xe-lp", "tgllp"),
                                                          std::pair("xe-hpg", "acm-g10"),
                                                          std::pair("xe-hpc", "pvc")),
                                          testing::ValuesIn(kDirections)));

}  // namespace
}  // namespace convjit::opencl_test

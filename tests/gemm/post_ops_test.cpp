#include <cmath>
#include <limits>

#include "gemm/machines.h"
#include "reference/post_op_definitions.h"
#include "support/text.h"

namespace convjit::gemm_test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class PostOps : public OnEachMachine {};

// Dense where activations bend, at every binary order of magnitude, and the special values.
std::vector<double> arguments_of(Scalar type) {
  std::vector<double> values{0, kInfinity, -kInfinity, std::nan("")};
  for (int i = -400; i <= 400; i++) values.insert(values.end(), {i * 0.0271, i * 0.263, i * 1.87, i * 0.5});
  const int reach = type == Scalar::F64 ? 1074 : 149;
  for (int exponent = -reach; exponent < reach; exponent++)
    values.insert(values.end(), {std::ldexp(1.37, exponent), std::ldexp(-1.93, exponent)});
  for (double& value : values) value = decode(type, encode(type, value));
  return values;
}

// Far tighter than the checker, and over the whole range of the type.
TEST_P(PostOps, FunctionsAreAccurateEverywhere) {
  // The error in units of 2^-24 or 2^-53 of the result, and of 1 where a formula cancels.
  struct Function {
    const char* text;
    double relative;
    double absolute = 0;
  };
  const Function functions[] = {
      {"exp", 6},           {"log", 6},           {"tanh", 12},          {"elu:0.75", 12},
      {"logistic", 10},     {"swish:2", 12},      {"soft_relu:0.5", 16}, {"mish", 16},
      {"gelu_erf", 12, 4},  {"gelu_tanh", 12, 8}, {"sqrt", 1},           {"round", 0},
      {"pow:1:3", 3},       {"pow:1:-2", 4},      {"pow:1:0.5", 2},      {"pow:1:0", 0},
      {"pow:1:1.75", 3000}, {"pow:1:-19", 3000},  {"clip:-1:2", 0},      {"relu:0.5", 0}};
  for (const Scalar type : {Scalar::F32, Scalar::F64}) {
    const std::vector<double> inputs = arguments_of(type);
    const Bytes src = encode_all(type, inputs);
    const double unit = type == Scalar::F64 ? 0x1p-53 : 0x1p-24;
    const double tiny = type == Scalar::F64 ? 0x1p-1010 : 0x1p-115;
    for (const Function& function : functions) {
      const Problem problem =
          parse_case(format("--dir=fwd --dt={} --wtag=oiw --attr-post-ops={} mb1ic1oc1iw{}kw1", name(type),
                            function.text, inputs.size()))
              .problem;
      const Bytes dst =
          run(compile(problem).executable,
              {{argument::kSrc, src}, {argument::kWeights, encode_all(type, {1})}, {argument::kDst, src}});
      const PostOp& op = problem.attributes.post_ops[0];
      for (int64_t i = 0; i < std::ssize(inputs); i++) {
        const double exact = defined_post_op(op.kind, op.alpha, op.beta, inputs[i], 0);
        const double wanted = decode(type, encode(type, exact));
        const double found = load_element(type, dst.data(), i);
        const bool close = std::isfinite(wanted)
                               ? std::abs(found - exact) <=
                                     unit * (function.relative * std::abs(exact) + function.absolute) + tiny
                               : found == wanted || (std::isnan(found) && std::isnan(wanted));
        if (close) continue;
        ADD_FAILURE() << format("{} {} of {} is {}, not {}", name(type), function.text, inputs[i], found,
                                exact);
        break;
      }
    }
  }
}

TEST_P(PostOps, OperandsBroadcastAlongAnyDimensions) {
  for (int mask = 0; mask < 16; mask++)
    expect_right(
        format("--dt=bf16 --attr-post-ops=add:f32:{0}+mul:s8:{0}:nchw mb2ic16oc24ih5iw6kh3kw3ph1pw1", mask));
  expect_right("--dt=f16 --attr-post-ops=add:f16:per_tensor:nChw16c+prelu:per_oc g2mb2ic16oc24ih5kh3ph1");
}

TEST_P(PostOps, TheLongestChainIsBuilt) {
  expect_right("--attr-post-ops=" +
               join(std::vector<std::string>(kMaxPostOps / 4, "mish+add:f32:per_oc+gelu_erf+sum:0.5"), "+") +
               " mb1ic4oc4iw9kw3");
}

// Whether the result goes straight to dst, through a copy, or through partial sums.
TEST_P(PostOps, SumReadsWhatDstHeldBefore) {
  for (const std::string tiling : {"blocks=n,oc,w/loop=ic,kw", "repack=c/blocks=n,oc,w/loop=ic,kw",
                                   "walk=n,oc,w/loop=ic,kw/sum=pieces3"}) {
    expect_right("--dtag=ncw --attr-post-ops=sum:0.5+relu+sum:2 mb2ic6oc5iw7kw3pw1", {.tiling = tiling});
  }
  expect_right("--dt=s8:s8:s8 --attr-post-ops=sum:1:3:u8 mb2ic32oc16ih5kh1");
}

// The simulator reports a tile that reads the next group's channels, which another tile writes.
TEST_P(PostOps, SumReadsOnlyItsOwnTile) {
  expect_right("--dt=bf16 --stag=nchw --dtag=nchw --attr-post-ops=sum g3mb1ic192oc9ih10oh3kh3sh3");
}

CONVJIT_ON_EACH_MACHINE(PostOps);

}  // namespace
}  // namespace convjit::gemm_test

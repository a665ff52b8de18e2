#include "reference/reference.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "reference/naive.h"
#include "reference/oracle.h"
#include "reference/post_op_definitions.h"
#include "support/text.h"
#include "text/batch.h"

namespace convjit {
namespace {

// The tensors of a problem, filled with whole numbers from 1 to 4.
struct Tensors {
  explicit Tensors(const Problem& problem) : problem(problem), pointers(argument::kCount) {
    std::mt19937 random(1);
    for (const Argument& tensor : list_arguments(problem)) {
      pointers[tensor.index] = storage.emplace_back(tensor.bytes()).data();
      for (int64_t i = 0; i < tensor.format.layout.span(); ++i) {
        store_element(tensor.format.type, pointers[tensor.index], i, static_cast<double>(random() % 4 + 1));
      }
    }
  }

  void set(int index, const std::vector<double>& values) {
    for (const Argument& tensor : list_arguments(problem)) {
      if (tensor.index != index) continue;
      for (int i = 0; i < std::ssize(values); ++i)
        store_element(tensor.format.type, pointers[index], i, values[i]);
    }
  }

  Problem problem;
  std::vector<std::vector<uint8_t>> storage;
  std::vector<void*> pointers;
};

TEST(Reference, AgreesWithScatteringEveryProduct) {
  const std::string shapes =
      " ic9oc2iw7kw3pw1 g2ic4oc6_ih5kh2sh2_iw4kw3pw1 mb1ic2oc2iw11ow5kw5sw4dw5pw7 mb1ic2oc1iw9ow4kw2sw3pw-2"
      " mb1ic2oc2_id3kd2_ih2oh5kh1ph2_iw3kw2sw3dw1 mb0ic2oc2iw3kw1 mb1ic2oc2iw300kw2 ";
  const std::string both = shapes + "--deconv" + shapes + "--conv ";
  const auto cases =
      parse_cases("--dir=fwd,bwd_d,bwd_w --dt=f32,bf16,f64" + both +
                  "--dt=f16 --stag=nChw4c --wtag=gOIhw2i4o --dtag=chwn" + both +
                  "--reset --dir=fwd --dt=u8:s8:s32 --attr-zero-points=src:per_oc+wei:per_oc,src:common:u8" +
                  both + "--reset --dir=fwd,bwd_w --dt=f4_e2m1 --strides=0x7x1::90x1x9 ic4oc3iw7kw3");
  for (const Case& one : cases) {
    const Problem& problem = one.problem;
    const Tensors tensors(problem);
    const std::vector<double> sums = naive_sums<double>(problem, tensors.pointers);
    const auto arguments = list_arguments(problem);
    const Argument& result = *std::ranges::find(arguments, result_argument(problem), &Argument::index);
    for (const double expected_terms : {0.0, 1e9}) {
      const reference::Convolution oracle(problem, tensors.pointers, expected_terms);
      for_each_point(result.sizes, [&](const Point& point) {
        Coordinates position{};
        std::ranges::copy(point, position.begin());
        const reference::Sum sum = oracle.sum(result.index, position);
        ASSERT_EQ(sum.value, sums[result.format.layout.offset(point)]) << to_string(problem);
        ASSERT_LE(sum.terms, reference::longest_sum(problem)) << to_string(problem);
      });
    }
  }
}

TEST(Reference, WorkedExamples) {
  Tensors forward(parse_case("mb1ic1oc1iw3kw2pw1").problem);
  forward.set(argument::kSrc, {1, 2, 3});
  forward.set(argument::kWeights, {10, -1});
  forward.set(argument::kBias, {0.5});
  const reference::Oracle oracle(forward.problem, forward.pointers);
  EXPECT_EQ(oracle.value(argument::kDst, {0, 0, 0}), -0.5);
  EXPECT_EQ(oracle.value(argument::kDst, {0, 0, 3}), 30.5);
  const reference::Sum sum = oracle.sum({0, 0, 2});
  EXPECT_EQ(std::tuple(sum.value, sum.magnitude, sum.terms), std::tuple(17.0, 23.0, 2));

  Tensors backward(parse_case("--dir=BWD_WB --dtag=ncw mb2ic1oc2iw2kw1").problem);
  backward.set(argument::kDst, {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_EQ(reference::Oracle(backward.problem, backward.pointers).value(argument::kBias, {1}),
            3 + 4 + 7 + 8);
}

TEST(Reference, AppliesAttributesInOrder) {
  Tensors tensors(parse_case("--dt=u8:s8:s8 --attr-scales=src:common+wei:per_oc+dst:per_oc "
                             "--attr-zero-points=src:common+dst:common "
                             "--attr-post-ops=sum:2:1:u8+sub:f16:4+select:f32:2 mb1ic1oc2iw1ow2kw1pw0")
                      .problem);
  tensors.set(argument::kSrc, {7});
  tensors.set(argument::kSrcZeroPoint, {3});
  tensors.set(argument::kWeights, {1, -5});
  tensors.set(argument::kSrcScale, {0.5});
  tensors.set(argument::kWeightsScale, {1, 3});
  tensors.set(argument::kBias, {0, 100});
  tensors.set(argument::kDst, {0, -1, 0, 4});
  tensors.set(argument::post_op_operand(1), {8, 9});
  tensors.set(argument::post_op_operand(2), {42});
  tensors.set(argument::post_op_condition(2), {0, 1});
  tensors.set(argument::kDstScale, {2, 4});
  tensors.set(argument::kDstZeroPoint, {-6});
  const reference::Oracle oracle(tensors.problem, tensors.pointers);
  EXPECT_EQ(oracle.value(argument::kDst, {0, 1, 0}),
            ((7 - 3) * -5 * 0.5 * 3 + 100 + 2 * (255 - 1) - 8) / 4 - 6);
  // Padding adds nothing, whatever the zero point.
  EXPECT_EQ(oracle.value(argument::kDst, {0, 1, 1}), (100 + 2 * (4 - 1) - 9) / 4.0 - 6);
  EXPECT_EQ(oracle.value(argument::kDst, {0, 0, 0}), 42 / 2 - 6);
}

TEST(Reference, PostOpFormulas) {
  using enum PostOpKind;
  // At x = -1.5 and x = 2.5, with alpha = 0.25, beta = 2 and y = 2.5.
  // clang-format off
  const std::tuple<PostOpKind, double, double> values[] = {
      {Sum, -1.375, 2.625}, {Relu, -0.375, 2.5}, {Elu, -0.1942175, 2.5}, {Linear, 1.625, 2.625}, {Clip, 0.25, 2},
      {Abs, 1.5, 2.5}, {Square, 2.25, 6.25}, {Exp, 0.2231302, 12.182494}, {Tanh, -0.9051483, 0.9866143},
      {Logistic, 0.1824255, 0.9241418}, {Swish, -0.6110001, 1.6283872}, {SoftRelu, 2.0924931, 4.2148027},
      {Mish, -0.2980997, 2.4713923}, {GeluErf, -0.1002108, 2.4844758}, {GeluTanh, -0.1004284, 2.4849157},
      {HardSigmoid, 1, 1}, {HardSwish, -1.5, 2.5}, {Pow, 0.5625, 1.5625}, {Round, -2, 2}, {Add, 1, 5}, {Sub, -4, 0},
      {Mul, -3.75, 6.25}, {Div, -0.6, 1}, {Min, -1.5, 2.5}, {Max, 2.5, 2.5}, {Ge, 0, 1}, {Gt, 0, 0}, {Le, 1, 1},
      {Lt, 1, 0}, {Eq, 0, 1}, {Ne, 1, 0}, {Prelu, -3.75, 2.5}};
  // clang-format on
  for (const auto& [kind, negative, positive] : values) {
    EXPECT_NEAR(defined_post_op(kind, 0.25, 2, -1.5, 2.5), negative, 1e-6) << name(kind);
    EXPECT_NEAR(defined_post_op(kind, 0.25, 2, 2.5, 2.5), positive, 1e-6) << name(kind);
  }
  EXPECT_EQ(defined_post_op(HardSwish, 0.25, 0.5, -1, 0), -0.25);
  EXPECT_EQ(defined_post_op(Sqrt, 0, 0, 6.25, 0), 2.5);
  EXPECT_NEAR(defined_post_op(Log, 0, 0, 2.5, 0), 0.9162907, 1e-6);
  EXPECT_EQ(defined_post_op(SoftRelu, 1, 0, 1000, 0), 1000);
}

reference::Range range_after(const std::string& post_ops, double sum, double error) {
  const Tensors tensors(parse_case("--dir=fwd --attr-post-ops=" + post_ops + " ic1oc1iw1kw1").problem);
  const auto element = [&](const Coordinates&) { return reference::Range{sum - error, sum + error}; };
  return reference::Evaluator(tensors.problem, kDst, tensors.pointers, reference::Precision::Single, element)
      .output(0, {});
}

TEST(Reference, BinaryPostOpsAreAsDefined) {
  for (int index = static_cast<int>(PostOpKind::Add); index < static_cast<int>(PostOpKind::Select); ++index) {
    const auto kind = static_cast<PostOpKind>(index);
    Tensors tensors(
        parse_case(format("--dir=fwd --attr-post-ops={}:f32 mb1ic1oc1iw3kw1", name(kind))).problem);
    const std::vector<double> inputs{-1.5, 2.5, 4};
    tensors.set(argument::kSrc, inputs);
    tensors.set(argument::kWeights, {1});
    tensors.set(argument::post_op_operand(0), {2.5});
    const reference::Oracle oracle(tensors.problem, tensors.pointers);
    for (int i = 0; i < 3; i++)
      EXPECT_EQ(oracle.value(argument::kDst, {0, 0, i}), defined_post_op(kind, 0, 0, inputs[i], 2.5))
          << name(kind);
  }
}

TEST(Reference, FusedProblemsByHand) {
  const auto results = [](const std::string& options, int result, int count) {
    Tensors tensors(parse_case(options + " mb1ic1oc1_iw6kw3pw1").problem);
    tensors.set(
        result == argument::kSrc ? argument::kDst : argument::kSrc,
        result == argument::kSrc ? std::vector<double>{1, 0, 0, 0, 0, 2} : std::vector<double>{1, 2, 3});
    tensors.set(argument::kWeights, {100, 10, 1});
    const reference::Oracle oracle(tensors.problem, tensors.pointers);
    std::vector<double> values;
    for (int i = 0; i < count; i++) values.push_back(oracle.value(result, {0, 0, i}));
    return values;
  };
  using Values = std::vector<double>;
  EXPECT_EQ(results("--dir=fwd --upsample=2 --src-formula=x+1", argument::kDst, 6),
            (Values{22, 223, 233, 334, 344, 440}));
  EXPECT_EQ(results("--dir=fwd --upsample=2 --padding-mode=circular", argument::kDst, 2), (Values{311, 112}));
  EXPECT_EQ(results("--dir=bwd_d --upsample=2 --padding-mode=circular", argument::kSrc, 3),
            (Values{13, 0, 320}));
  EXPECT_EQ(results("--dir=fwd --upsample=2 --dst-formula=x,sum(x,2)", argument::result(0), 1),
            Values{11 + 112 + 122 + 223 + 233 + 330});
}

TEST(Reference, RangesAreTightWhereNothingRounds) {
  const auto ends = [](const reference::Range& range) { return std::pair(range.low, range.high); };
  EXPECT_EQ(ends(range_after("linear:2:1+relu:0.5", -4, 0)), std::pair(-3.5, -3.5));
  EXPECT_EQ(ends(range_after("relu", -4, 0.1)), std::pair(0.0, 0.0));
  EXPECT_EQ(ends(range_after("round", 2.4, 0.001)), std::pair(2.0, 2.0));
  EXPECT_EQ(ends(range_after("round", 2.5, 0.001)), std::pair(2.0, 3.0));
  EXPECT_EQ(ends(range_after("abs", 0.5, 1)), std::pair(0.0, 1.5));
  EXPECT_TRUE(range_after("sqrt", 0, 0.1).may_be_nan);
  EXPECT_FALSE(range_after("sqrt", 1, 0.1).may_be_nan);
}

TEST(Reference, RangesHoldEveryValueBetweenTheirEnds) {
  for (int index = 1; index < static_cast<int>(PostOpKind::Add); ++index) {
    const auto kind = static_cast<PostOpKind>(index);
    for (double centre = -3; centre < 3; centre += 0.25) {
      const reference::Range range = range_after(std::string(name(kind)) + ":1.5:2", centre, 0.3);
      for (double x = centre - 0.29; x < centre + 0.3; x += 0.02) {
        const double value = defined_post_op(kind, 1.5, 2, x, 0);
        ASSERT_TRUE(std::isnan(value) ? range.may_be_nan : range.low <= value && value <= range.high)
            << name(kind) << x;
      }
    }
  }
}

}  // namespace
}  // namespace convjit

// oneDNN and convjit run the same random problems on the same data, and both must pass the checker. That
// tests the reference against an implementation that shares nothing with it. tests/peer/run builds this.
#include <dnnl.hpp>

#include "gemm/machines.h"
#include "gemm/random_problems.h"
#include "layout/tag.h"
#include "problem/arguments.h"

namespace convjit::gemm_test {
namespace {

using dnnl::memory;

memory::data_type peer_type(Scalar type) {
  using Type = memory::data_type;
  const std::map<Scalar, Type> types{
      {Scalar::F32, Type::f32}, {Scalar::S32, Type::s32}, {Scalar::S8, Type::s8}, {Scalar::U8, Type::u8}};
  return types.at(type);
}

dnnl::algorithm peer_algorithm(PostOpKind kind) {
  using enum dnnl::algorithm;
  // In the order of PostOpKind, from Relu to Select.
  constexpr dnnl::algorithm kAlgorithms[] = {
      eltwise_relu,      eltwise_elu,         eltwise_linear,    eltwise_clip, eltwise_abs,
      eltwise_square,    eltwise_sqrt,        eltwise_exp,       eltwise_log,  eltwise_tanh,
      eltwise_logistic,  eltwise_swish,       eltwise_soft_relu, eltwise_mish, eltwise_gelu_erf,
      eltwise_gelu_tanh, eltwise_hardsigmoid, eltwise_hardswish, eltwise_pow,  eltwise_round,
      binary_add,        binary_sub,          binary_mul,        binary_div,   binary_min,
      binary_max,        binary_ge,           binary_gt,         binary_le,    binary_lt,
      binary_eq,         binary_ne,           binary_select};
  return kAlgorithms[static_cast<int>(kind) - static_cast<int>(PostOpKind::Relu)];
}

// A forward problem as a primitive of oneDNN that works on convjit's arguments.
class Peer {
 public:
  explicit Peer(const Problem& problem) : problem_(problem) {
    for (const Argument& tensor : list_arguments(problem)) {
      // oneDNN wants no group dimension where there is one group.
      const int first = tensor.index == argument::kWeights && problem.groups == 1 ? 1 : 0;
      const std::vector<int64_t> strides =
          layout_strides(tensor.format.layout, static_cast<int>(tensor.sizes.size())).value();
      forms_[tensor.index] = {memory::dims(tensor.sizes.begin() + first, tensor.sizes.end()),
                              peer_type(tensor.format.type),
                              memory::dims(strides.begin() + first, strides.end())};
    }
    add_quantities();
    add_post_ops();
    dnnl::primitive_desc description = describe();
    if (!description) return;
    // The last implementation is the plainest. Without VNNI, the fast ones saturate pairs of int8 products.
    while (description.next_impl()) {
    }
    primitive_ = dnnl::primitive(description);
    implementation = description.impl_info_str();
  }

  void operator()(std::span<void* const> arguments) const {
    std::unordered_map<int, memory> tensors;
    for (const auto& [index, key] : keys_) {
      if (arguments[index] != nullptr) tensors[key] = memory(forms_.at(index), engine_, arguments[index]);
    }
    dnnl::stream stream(engine_);
    primitive_.execute(stream, tensors);
    stream.wait();
  }

  std::string implementation;  // empty if oneDNN has none

 private:
  void add_quantities() {
    const Attributes& given = problem_.attributes;
    const auto add = [&](int index, const std::optional<Quantity>& quantity, int kind, int tensor) {
      if (!quantity) return;
      const int channels = tensor != DNNL_ARG_WEIGHTS ? 2 : problem_.groups > 1 ? 3 : 1;
      const int mask = quantity->per_channel ? channels : 0;
      kind == DNNL_ARG_ATTR_SCALES ? attributes_.set_scales_mask(tensor, mask)
                                   : attributes_.set_zero_points_mask(tensor, mask);
      keys_[index] = kind | tensor;
    };
    add(argument::kSrcScale, given.src_scale, DNNL_ARG_ATTR_SCALES, DNNL_ARG_SRC);
    add(argument::kWeightsScale, given.weights_scale, DNNL_ARG_ATTR_SCALES, DNNL_ARG_WEIGHTS);
    add(argument::kDstScale, given.dst_scale, DNNL_ARG_ATTR_SCALES, DNNL_ARG_DST);
    add(argument::kSrcZeroPoint, given.src_zero_point, DNNL_ARG_ATTR_ZERO_POINTS, DNNL_ARG_SRC);
    add(argument::kWeightsZeroPoint, given.weights_zero_point, DNNL_ARG_ATTR_ZERO_POINTS, DNNL_ARG_WEIGHTS);
    add(argument::kDstZeroPoint, given.dst_zero_point, DNNL_ARG_ATTR_ZERO_POINTS, DNNL_ARG_DST);
  }

  void add_post_ops() {
    dnnl::post_ops chain;
    for (const PostOp& op : problem_.attributes.post_ops) {
      const int position = chain.len();
      const int operand = argument::post_op_operand(position);
      const int condition = argument::post_op_condition(position);
      const int base = DNNL_ARG_ATTR_MULTIPLE_POST_OP(position);
      const auto alpha = static_cast<float>(op.alpha);
      keys_[operand] = base | (op.kind == PostOpKind::Prelu ? DNNL_ARG_WEIGHTS : DNNL_ARG_SRC_1);
      keys_[condition] = base | DNNL_ARG_SRC_2;
      if (op.kind == PostOpKind::Sum) {
        chain.append_sum(alpha, static_cast<int32_t>(op.beta));
      } else if (op.kind == PostOpKind::Prelu) {
        chain.append_prelu(2);
      } else if (op.condition) {
        chain.append_binary(peer_algorithm(op.kind), forms_.at(operand), forms_.at(condition));
      } else if (op.operand) {
        chain.append_binary(peer_algorithm(op.kind), forms_.at(operand));
      } else {
        chain.append_eltwise(peer_algorithm(op.kind), alpha, static_cast<float>(op.beta));
      }
    }
    attributes_.set_post_ops(chain);
  }

  dnnl::primitive_desc describe() {
    memory::dims strides;
    memory::dims gaps;
    memory::dims before;
    memory::dims after;
    for (const SpatialAxis& axis : problem_.axes) {
      const auto [narrow, wide] =
          problem_.transposed ? std::pair(axis.input, axis.output) : std::pair(axis.output, axis.input);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.pad);
      after.push_back((narrow - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1 - wide - axis.pad);
    }
    const auto make = [&]<class Primitive>(dnnl::algorithm algorithm) -> dnnl::primitive_desc {
      return typename Primitive::primitive_desc(engine_, dnnl::prop_kind::forward_inference, algorithm,
                                                forms_[argument::kSrc], forms_[argument::kWeights],
                                                forms_[argument::kBias], forms_[argument::kDst], strides,
                                                gaps, before, after, attributes_, true);
    };
    return problem_.transposed
               ? make.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
               : make.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
  }

  const Problem& problem_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::map<int, memory::desc> forms_;  // by argument::
  std::map<int, int> keys_{{argument::kSrc, DNNL_ARG_SRC},
                           {argument::kWeights, DNNL_ARG_WEIGHTS},
                           {argument::kBias, DNNL_ARG_BIAS},
                           {argument::kDst, DNNL_ARG_DST}};
  dnnl::primitive_attr attributes_;
  dnnl::primitive primitive_;
};

std::string post_ops(RandomProblems& random, bool integer_dst) {
  std::vector<std::string> chain;
  if (random.below(3) == 0) chain.emplace_back(integer_dst ? "sum:0.5:3" : "sum:0.5");
  for (int64_t count = random.below(3); count > 0; count--) {
    const std::string operand = random.one_of({":f32:", ":s8:"});
    const std::string binary =
        random.one_of({"add", "sub", "mul", "min", "max", "ge", "gt", "le", "lt", "eq", "ne"});
    chain.push_back(random.below(3) == 0 ? binary + operand + std::to_string(random.below(8))
                                         : random.one_of({"relu:0.25",
                                                          "elu:0.5",
                                                          "linear:2:1",
                                                          "clip:-3:9",
                                                          "square",
                                                          "abs+sqrt",
                                                          "clip:-9:9+exp",
                                                          "abs+log",
                                                          "tanh",
                                                          "logistic",
                                                          "swish:1",
                                                          "soft_relu:1",
                                                          "mish",
                                                          "gelu_erf",
                                                          "gelu_tanh",
                                                          "hardsigmoid:0.2:0.5",
                                                          "hardswish:0.2:0.5",
                                                          "pow:2:3",
                                                          "round",
                                                          "div:f32:per_oc",
                                                          "prelu:per_oc",
                                                          "select:f32:per_tensor"}));
  }
  return " --attr-post-ops=" + join(chain, "+");
}

class OneDnn : public OnEachMachine {
 protected:
  void expect_agreement(const std::function<std::string(RandomProblems&)>& options) const {
    constexpr int kProblems = 150;
    RandomProblems random(GTEST_FLAG_GET(random_seed));
    int compared = 0;
    for (int i = 0; i < kProblems; i++) {
      std::string text = "--stag=axb --dtag=axb --wtag=abx " + options(random);
      const Case layer = parse_case(text += random.descriptor(random.below(4) == 0));
      const Peer peer(layer.problem);
      if (peer.implementation.empty()) continue;
      compared++;
      EXPECT_EQ(check_convolution(backend(), layer.problem, 0, std::cref(peer)).failure, "")
          << peer.implementation << ": " << text;
      EXPECT_TRUE(is_right(layer));
    }
    RecordProperty("compared", compared);
    EXPECT_GT(compared, kProblems * 2 / 3);
  }
};

TEST_P(OneDnn, AgreesOnInt8) {
  expect_agreement([](RandomProblems& random) {
    const std::string dst = random.one_of({"s8", "u8", "s32", "f32"});
    std::string text = format("--dt={}:s8:{}", random.one_of({"s8", "u8"}), dst);
    text += random.some_of("scales",
                           {"src:common", random.one_of({"wei:common", "wei:per_oc"}), "dst:common"}, 3);
    text += random.some_of(
        "zero-points",
        {random.one_of({"src:common", "src:per_oc"}), random.one_of({"dst:common", "dst:per_oc"})}, 2);
    return text + post_ops(random, dst != "f32");
  });
}

TEST_P(OneDnn, AgreesOnPostOps) {
  expect_agreement([](RandomProblems& random) { return "--dt=f32" + post_ops(random, false); });
}

INSTANTIATE_TEST_SUITE_P(On, OneDnn, testing::Values("cpu"));

}  // namespace
}  // namespace convjit::gemm_test

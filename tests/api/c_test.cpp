// The C interface, through the shared library. tests/python/test_onnx.py runs ONNX's cases through it too.
#include <convjit/convjit.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CInterface : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(convjit_device_create("cpu", nullptr, &device), CONVJIT_OK); }
  void TearDown() override {
    convjit_convolution_destroy(conv);
    convjit_device_destroy(device);
  }

  void create() {
    const convjit_options options{.struct_size = sizeof options, .limit_workspace = 1};
    ASSERT_EQ(convjit_convolution_create(device, &layer, &options, &conv), CONVJIT_OK)
        << convjit_last_error();
  }

  std::string refusal(const convjit_description& description) {
    EXPECT_EQ(convjit_convolution_create(device, &description, nullptr, &conv), CONVJIT_BAD_INPUT);
    EXPECT_EQ(conv, nullptr);
    return convjit_last_error();
  }

  std::array<int64_t, 2> onnx_padding(const char* auto_pad, const int64_t* output_shape = nullptr) {
    EXPECT_EQ(convjit_onnx_padding(&layer, auto_pad, nullptr, output_shape), CONVJIT_OK)
        << convjit_last_error();
    return {layer.padding_begin[0], layer.padding_end[0]};
  }

  convjit_device* device = nullptr;
  convjit_convolution* conv = nullptr;
  convjit_description layer{.struct_size = sizeof layer,
                            .src = {CONVJIT_F32, 3, {1, 1, 4}},
                            .weights = {CONVJIT_F32, 3, {1, 1, 2}},
                            .alignment = 4};
  std::array<float, 4> x{1, 2, 3, 4};
  std::array<float, 2> w{1, 10};
  std::array<float, 3> y{};
  convjit_arguments arguments{
      .struct_size = sizeof arguments, .src = x.data(), .weights = w.data(), .dst = y.data()};
};

TEST_F(CInterface, NamesItsVersionAndDevice) {
  EXPECT_THAT(convjit_version(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
  const char *name = nullptr, *target = nullptr;
  ASSERT_EQ(convjit_device_query(device, &name, nullptr, &target), CONVJIT_OK);
  EXPECT_STREQ(name, "cpu");
  EXPECT_THAT(std::string(target), testing::AnyOf("avx2", "avx512", "neon"));
}

TEST_F(CInterface, PlansForTheThreadsOfTheCallersPool) {
  convjit_device_destroy(device);
  convjit_device_options options{.struct_size = sizeof options, .name = "cpu", .threads = -1};
  EXPECT_EQ(convjit_device_open(&options, &device), CONVJIT_BAD_INPUT);
  options.threads = 7;
  ASSERT_EQ(convjit_device_open(&options, &device), CONVJIT_OK);
  constexpr int64_t kLength = 1 << 20;
  layer.src.sizes[2] = kLength;
  create();
  std::vector<float> signal(kLength, 1), result(kLength - 1);
  arguments.src = signal.data();
  arguments.dst = result.data();
  int64_t tasks = 0;
  const auto in_turn = [](void* pool, int64_t count, void (*task)(void*, int64_t), void* closure) {
    *static_cast<int64_t*>(pool) = count;
    for (int64_t i = 0; i < count; i++) task(closure, i);
  };
  const convjit_queue queue{.struct_size = sizeof queue, .parallel_for = in_turn, .pool = &tasks};
  ASSERT_EQ(convjit_convolution_run(conv, &arguments, &queue), CONVJIT_OK);
  EXPECT_EQ(tasks, 7);
  EXPECT_EQ(std::ranges::count(result, 11), kLength - 1);
}

TEST_F(CInterface, ResizesAndExplains) {
  create();
  const int64_t sizes[] = {1, 1, 3};
  convjit_convolution* shorter = nullptr;
  ASSERT_EQ(convjit_convolution_resized(conv, sizes, &shorter), CONVJIT_OK);
  EXPECT_EQ(convjit_convolution_run(shorter, &arguments, nullptr), CONVJIT_OK);
  EXPECT_THAT(y, ElementsAre(21, 32, 0));
  const char* text = nullptr;
  EXPECT_EQ(convjit_convolution_explain(shorter, &text), CONVJIT_OK);
  EXPECT_THAT(text, testing::AllOf(HasSubstr("iw3ow2kw2"), HasSubstr("tiling chosen by the model")));
  convjit_convolution_destroy(shorter);
}

TEST_F(CInterface, TunesARangeIntoATable) {
  const std::string path = testing::TempDir() + "/convjit-c-table-" + std::to_string(getpid());
  const convjit_size_range range{.least = {0, 0, 301}, .most = {0, 0, 2001}, .step = {0, 0, 100}};
  ASSERT_EQ(convjit_tune(device, &layer, &range, nullptr, 0.2, path.c_str()), CONVJIT_OK)
      << convjit_last_error();
  const convjit_options options{.struct_size = sizeof options, .table = path.c_str()};
  for (const auto& [length, origin] :
       {std::pair{333, "tuning table"}, {1997, "tuning table"}, {9999, "model"}}) {
    layer.src.sizes[2] = length;
    convjit_convolution_destroy(conv);
    ASSERT_EQ(convjit_convolution_create(device, &layer, &options, &conv), CONVJIT_OK);
    const char* text = "";
    convjit_convolution_explain(conv, &text);
    EXPECT_THAT(text, HasSubstr(std::string("tiling chosen by the ") + origin)) << length;
  }
  std::remove(path.c_str());
}

TEST_F(CInterface, RefusesKernelsOfAnotherKind) {
  convjit_device* other = nullptr;
  const convjit_device_options options{
      .struct_size = sizeof options, .name = "cpu", .kernels = "PK", .kernels_bytes = 2};
  EXPECT_EQ(convjit_device_open(&options, &other), CONVJIT_BAD_INPUT);
  EXPECT_THAT(convjit_last_error(), HasSubstr("no file of exported kernels"));
}

TEST_F(CInterface, AppliesBiasAndPostOps) {
  const convjit_post_op chain[] = {{.kind = CONVJIT_OP_ADD}, {.kind = CONVJIT_OP_RELU}};
  layer.bias.type = CONVJIT_F32;
  layer.post_ops = chain;
  layer.post_op_count = 2;
  create();
  const float bias = -30;
  const float residual[] = {1, 2, 3};
  const void* operands[] = {residual};
  arguments.bias = &bias;
  arguments.operands = operands;
  arguments.operand_count = 1;
  ASSERT_EQ(convjit_convolution_run(conv, &arguments, nullptr), CONVJIT_OK) << convjit_last_error();
  EXPECT_THAT(y, ElementsAre(0, 4, 16));
}

TEST_F(CInterface, FusesFormulasSegmentsAndPadding) {
  const convjit_tensor parts[] = {{CONVJIT_F32, 3, {1, 1, 1}}, {CONVJIT_F32, 3, {1, 1, 3}}};
  const convjit_tensor scale{CONVJIT_F32, 1, {1}};
  layer.src_segments = {2, parts, 2};
  layer.src_formula = {"x * t0", &scale, 1};
  layer.dst_formula = {"x, x + 0.5"};
  layer.stride[0] = 2;
  layer.padding_begin[0] = layer.padding_end[0] = 1;
  layer.padding_mode = CONVJIT_PAD_CIRCULAR;
  create();
  convjit_tensor further;
  ASSERT_EQ(convjit_convolution_result(conv, 0, &further), CONVJIT_OK);
  EXPECT_EQ(further.sizes[2], 3);
  EXPECT_EQ(convjit_convolution_result(conv, 1, &further), CONVJIT_BAD_INPUT);

  const float two = 2;
  std::array<float, 3> more{};
  const void* operands[] = {&two};
  const void* segments[] = {&x[3], x.data()};
  void* results[] = {more.data()};
  arguments = {.struct_size = sizeof arguments,
               .weights = w.data(),
               .dst = y.data(),
               .operands = operands,
               .operand_count = 1,
               .results = results,
               .result_count = 1,
               .segments = segments,
               .segment_count = 2};
  ASSERT_EQ(convjit_convolution_run(conv, &arguments, nullptr), CONVJIT_OK) << convjit_last_error();
  EXPECT_THAT(y, ElementsAre(86, 42, 86));
  EXPECT_THAT(more, ElementsAre(86.5, 42.5, 86.5));
  results[0] = y.data();
  EXPECT_EQ(convjit_convolution_run(conv, &arguments, nullptr), CONVJIT_BAD_INPUT);
  EXPECT_THAT(convjit_last_error(), HasSubstr("the same address"));
}

TEST_F(CInterface, WritesTheDirectionsResult) {
  layer.direction = CONVJIT_BACKWARD_DATA;
  y = {1, 0, 2};
  create();
  ASSERT_EQ(convjit_convolution_run(conv, &arguments, nullptr), CONVJIT_OK) << convjit_last_error();
  EXPECT_THAT(x, ElementsAre(1, 10, 2, 20));
}

TEST_F(CInterface, PacksWeightsAndRunsOnTheCallersThreads) {
  constexpr int64_t kBatch = 1 << 16;
  layer.src.sizes[0] = kBatch;
  const convjit_tensor plain = layer.weights;
  layer.weights.tag = "any";
  create();
  convjit_tensor chosen;
  size_t bytes = 0;
  convjit_reorder* pack = nullptr;
  ASSERT_EQ(convjit_convolution_query(conv, nullptr, &chosen, nullptr, nullptr), CONVJIT_OK);
  ASSERT_EQ(convjit_tensor_bytes(&chosen, &bytes), CONVJIT_OK);
  ASSERT_EQ(convjit_reorder_create(device, &plain, &chosen, 4, &pack), CONVJIT_OK) << convjit_last_error();

  int64_t tasks = 0;
  const convjit_queue queue{.struct_size = sizeof queue,
                            .parallel_for =
                                [](void* pool, int64_t count, void (*task)(void*, int64_t), void* closure) {
                                  for (int64_t i = 0; i < count; ++i) task(closure, i);
                                  *static_cast<int64_t*>(pool) += count;
                                },
                            .pool = &tasks};
  std::vector<float> packed(bytes / sizeof(float));
  const std::vector<float> ones(4 * kBatch, 1);
  std::vector<float> sums(3 * kBatch);
  arguments = {sizeof arguments, ones.data(), packed.data(), nullptr, sums.data()};
  EXPECT_EQ(convjit_reorder_run(pack, w.data(), packed.data(), &queue), CONVJIT_OK);
  EXPECT_EQ(convjit_convolution_run(conv, &arguments, &queue), CONVJIT_OK);
  convjit_reorder_destroy(pack);
  EXPECT_EQ(std::ranges::count(sums, 11), 3 * kBatch);
  EXPECT_TRUE(tasks > 0 || std::thread::hardware_concurrency() == 1);
}

TEST_F(CInterface, NamesBadFields) {
  const auto changed = [&](auto change) {
    convjit_description copy = layer;
    change(copy);
    return refusal(copy);
  };
  EXPECT_THAT(changed([](auto& d) { d.struct_size = 0; }), HasSubstr("description->struct_size is 0"));
  EXPECT_THAT(changed([](auto& d) { d.src.rank = 7; }), HasSubstr("src.rank is 7"));
  EXPECT_THAT(changed([](auto& d) { d.weights.type = 258; }), HasSubstr("weights.type is 258"));
  EXPECT_THAT(changed([](auto& d) { d.stride[0] = -1; }), HasSubstr("the stride along w is -1"));
  EXPECT_THAT(changed([](auto& d) { d.post_op_count = 1; }), HasSubstr("post_ops is null"));
  EXPECT_EQ(convjit_convolution_run(nullptr, &arguments, nullptr), CONVJIT_BAD_INPUT);
  std::thread([] { EXPECT_STREQ(convjit_last_error(), ""); }).join();
  EXPECT_STREQ(convjit_last_error(), "convolution is null");
}

TEST_F(CInterface, AcceptsANewerStructUnlessItUsesNewFields) {
  struct {
    convjit_description known;
    int64_t added;
  } newer{layer, 1};
  newer.known.struct_size = sizeof newer;
  EXPECT_THAT(refusal(newer.known), HasSubstr("needs a newer convjit"));
  newer.added = 0;
  EXPECT_EQ(convjit_convolution_create(device, &newer.known, nullptr, &conv), CONVJIT_OK);
}

TEST_F(CInterface, LogsToTheCallback) {
  std::string log;
  convjit_set_log_callback([](void* user, const char* line) { *static_cast<std::string*>(user) += line; },
                           &log);
  create();
  convjit_set_log_callback(nullptr, nullptr);
  EXPECT_THAT(log, HasSubstr("convjit: plan "));
}

TEST_F(CInterface, PutsOnnxsOddPaddingOnTheRightSide) {
  layer.src.sizes[2] = 5;
  layer.weights.sizes[2] = 4;
  EXPECT_THAT(onnx_padding("SAME_UPPER"), ElementsAre(1, 2));
  EXPECT_THAT(onnx_padding("SAME_LOWER"), ElementsAre(2, 1));
  EXPECT_THAT(onnx_padding("VALID"), ElementsAre(0, 0));
  layer.stride[0] = 7;  // longer than the filter, which needs no padding
  EXPECT_THAT(onnx_padding("SAME_UPPER"), ElementsAre(0, 0));

  layer.transposed = 1;
  layer.stride[0] = 3;  // 16 long without padding
  EXPECT_THAT(onnx_padding("SAME_UPPER"), ElementsAre(0, 1));
  EXPECT_THAT(onnx_padding("SAME_LOWER"), ElementsAre(1, 0));
  const int64_t shorter = 13;
  const int64_t longer = 17;
  EXPECT_THAT(onnx_padding(nullptr, &shorter), ElementsAre(2, 1));
  EXPECT_THAT(onnx_padding("NOTSET", &longer), ElementsAre(0, -1));

  const int64_t pads[] = {1, 1};
  EXPECT_EQ(convjit_onnx_padding(&layer, "VALID", pads, nullptr), CONVJIT_BAD_INPUT);
  EXPECT_EQ(convjit_onnx_padding(&layer, "SAME", nullptr, nullptr), CONVJIT_BAD_INPUT);
  EXPECT_THAT(convjit_last_error(), HasSubstr("auto_pad"));
}

}  // namespace

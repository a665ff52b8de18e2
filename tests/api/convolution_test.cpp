// The public interface, through the shared library. Expected values are worked out by hand.
#include <gmock/gmock.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <convjit/convjit.hpp>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "support/input_error.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes > 0 ? bytes : 1);
}
void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace convjit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Floats = std::vector<float>;

const Device& cpu() {
  static const Device device("cpu");
  return device;
}

void run(const Convolution& conv, Arguments arguments) {
  const auto workspace = cpu().allocate(conv.workspace_bytes());
  arguments.workspace = {workspace.get(), conv.workspace_bytes()};
  conv.run(arguments);
}

Floats forward(const Convolution& conv, const Floats& x, const Floats& w, Arguments rest = {}) {
  Floats y(conv.dst().byte_size() / sizeof(float), 100);
  rest.src = x.data();
  rest.weights = w.data();
  rest.dst = y.data();
  run(conv, rest);
  return y;
}

Floats ramp(const Tensor& tensor) {
  Floats values(tensor.byte_size() / sizeof(float));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7 % 5) - 2;
  return values;
}

// The signal 1 2 3 4 and the filter 1 10.
const Description kLine{.src = {f32, {1, 1, 4}}, .weights = {f32, {1, 1, 2}}};
const Floats kSignal = {1, 2, 3, 4}, kFilter = {1, 10};
const Description kLayer{
    .src = {f32, {2, 16, 12, 12}, "nhwc"}, .weights = {f32, {24, 16, 3, 3}, "ohwi"}, .padding = {1}};

template <class Change>
Description changed(Description description, Change change) {
  change(description);
  return description;
}

template <class Change>
Floats on_line(Change change, const Arguments& rest = {}) {
  return forward(Convolution(cpu(), changed(kLine, change)), kSignal, kFilter, rest);
}

TEST(Convolution, Geometry) {
  EXPECT_THAT(on_line([](auto&) {}), ElementsAre(21, 32, 43));
  EXPECT_THAT(on_line([](auto& d) { d.stride = {2}, d.padding = {1}; }), ElementsAre(10, 32, 4));
  EXPECT_THAT(on_line([](auto& d) { d.dilation = {2}; }), ElementsAre(31, 42));
  EXPECT_THAT(on_line([](auto& d) { d.padding = {-1}, d.padding_end = {2}; }), ElementsAre(32, 43, 4, 0));
}

TEST(Convolution, TransposedWithOutputPaddingOrOutputSize) {
  const auto expected = ElementsAre(10, 2, 20, 3, 30, 4, 40);
  const auto transpose = [](auto& d) { d.transposed = true, d.stride = {2}, d.padding = {1}; };
  EXPECT_THAT(on_line([&](auto& d) { transpose(d), d.output_padding = {1}; }), expected);
  EXPECT_THAT(on_line([&](auto& d) { transpose(d), d.dst.sizes = {1, 1, 7}; }), expected);
}

TEST(Convolution, Gradients) {
  const Floats dy = {1, 0, 2};
  Floats dx(4), dw(2), db(1);
  run({cpu(), changed(kLine, [](auto& d) { d.direction = Direction::BackwardData; })},
      {.src = dx.data(), .weights = kFilter.data(), .dst = dy.data()});
  run({cpu(), changed(kLine, [](auto& d) { d.direction = Direction::BackwardWeights, d.bias.emplace(); })},
      {.src = kSignal.data(), .weights = dw.data(), .bias = db.data(), .dst = dy.data()});
  EXPECT_THAT(dx, ElementsAre(1, 10, 2, 20));
  EXPECT_THAT(dw, ElementsAre(7, 10));
  EXPECT_THAT(db, ElementsAre(3));
}

TEST(Convolution, PostOpsApplyInOrder) {
  const Floats bias = {-30}, residual = {1, 2, 3}, factor = {2};
  const void* const operands[] = {residual.data(), factor.data()};
  const auto fuse = [](auto& d) {
    d.bias.emplace();
    d.post_ops = {add(), relu(), {.kind = PostOpKind::Mul, .operand = {f32, {1, 1, 1}}}, accumulate(0.5)};
  };
  EXPECT_THAT(on_line(fuse, {.bias = bias.data(), .operands = operands}), ElementsAre(50, 58, 82));
}

TEST(Convolution, QuantisedPaddingAddsNothing) {
  const Convolution conv(cpu(), {.src = {u8, {1, 1, 3}},
                                 .weights = {.sizes = {1, 1, 2}},
                                 .dst = {s8},
                                 .padding = {1},
                                 .src_scale = Quantization{},
                                 .src_zero_point = Quantization{},
                                 .dst_zero_point = Quantization{}});
  const std::vector<uint8_t> x = {11, 12, 110};
  const std::vector<int8_t> w = {2, 4};
  const float scale = 0.5;
  const int32_t src_zero = 10, dst_zero = -1;
  std::vector<int8_t> y(4);
  run(conv, {.src = x.data(),
             .weights = w.data(),
             .dst = y.data(),
             .src_scale = &scale,
             .src_zero_point = &src_zero,
             .dst_zero_point = &dst_zero});
  EXPECT_THAT(y, ElementsAre(1, 4, 127, 99));
}

TEST(Convolution, WritesOnlyItsSliceOfALargerTensor) {
  EXPECT_THAT(on_line([](auto& d) { d.dst.strides = {6, 6, 2}; }), ElementsAre(21, 100, 32, 100, 43));
}

TEST(Convolution, EmptyBatchNeedsNoAddressesAndGivesAZeroGradient) {
  Floats dw = {5, 5};
  run({cpu(), changed(kLine, [](auto& d) { d.direction = Direction::BackwardWeights, d.src.sizes[0] = 0; })},
      {.weights = dw.data()});
  EXPECT_THAT(dw, ElementsAre(0, 0));
}

TEST(Convolution, ReportsItsTensors) {
  const Convolution conv(cpu(), changed(kLayer, [](auto& d) { d.stride = {2, 1}; }));
  EXPECT_THAT(conv.dst().sizes, ElementsAre(2, 24, 6, 12));
  EXPECT_EQ(conv.dst().tag, "nhwc");
  EXPECT_EQ(conv.dst().type, f32);
  EXPECT_THAT(conv.weights().sizes, ElementsAre(24, 16, 3, 3));
  EXPECT_THAT(conv.explain(), HasSubstr("chosen by the model"));
  EXPECT_EQ((Tensor{bf16, {1, 3, 5}, "nCw8c"}.byte_size()), 80);
  EXPECT_EQ((Tensor{f4_e2m1, {3}}.byte_size()), 2);
}

TEST(Convolution, PackedWeightsGiveTheSameResult) {
  for (const int64_t groups : {1, 4}) {
    const Description plain =
        changed(kLayer, [&](auto& d) { d.groups = groups, d.weights.sizes[1] /= groups; });
    const Convolution conv(cpu(), changed(plain, [](auto& d) { d.weights.tag = "any"; }));
    const Floats x = ramp(plain.src), w = ramp(plain.weights);
    Floats packed = ramp(conv.weights());
    Reorder(cpu(), plain.weights, conv.weights()).run(w.data(), packed.data());
    EXPECT_EQ(forward(conv, x, packed), forward({cpu(), plain}, x, w));
  }
}

TEST(Convolution, ResizedKeepsItsPackedWeightsAndOutputPadding) {
  const Description first{
      .src = {f32, {1, 16, 300}, "nwc"}, .weights = {f32, {24, 16, 3}, "any"}, .padding = {1}};
  const Tensor plain{f32, {24, 16, 3}};
  const Convolution conv(cpu(), first);
  const Floats w = ramp(plain);
  Floats packed = ramp(conv.weights());
  Reorder(cpu(), plain, conv.weights()).run(w.data(), packed.data());
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{1, 16, 777}, {1, 16, 301}, {3, 16, 2}}) {
    const Description fresh = changed(first, [&](auto& d) { d.src.sizes = sizes, d.weights = plain; });
    const Floats x = ramp(fresh.src);
    EXPECT_EQ(forward(conv.resized(sizes), x, packed), forward({cpu(), fresh}, x, w));
  }
  const Convolution wide(cpu(), changed(kLine, [](auto& d) {
                           d.transposed = true, d.stride = {2}, d.dst.sizes = {1, 1, 9};
                         }));
  EXPECT_THAT(wide.resized({2, 1, 5}).dst().sizes, ElementsAre(2, 1, 11));
  EXPECT_TRUE(refuses([&] { conv.resized({1, 16, 4, 4}); }, "1 spatial axes"));
  const Convolution strided(cpu(), changed(kLine, [](auto& d) { d.src.strides = {8, 8, 2}; }));
  EXPECT_TRUE(refuses([&] { strided.resized({1, 1, 5}); }, "describe both by tags"));
}

TEST(Convolution, ResizingMovesTheResultsAndRespectsTensorsOfFixedSizes) {
  Description layer = kLayer;
  layer.stride = {2};
  layer.padding_mode = PaddingMode::Reflect;
  layer.dst_formula = {"y = x * t0; y, mean(y, 2, 3), y + 2", {{f32, {2, 24, 1, 1}}}};
  const Convolution conv(cpu(), layer);
  for (const int64_t width : {70, 72, 74, 75}) {
    layer.src.sizes = {2, 16, 20, width};
    const Convolution resized = conv.resized(layer.src.sizes), fresh(cpu(), layer);
    EXPECT_EQ(resized.text(), fresh.text());
    EXPECT_EQ(resized.workspace_bytes(), fresh.workspace_bytes());
    EXPECT_THAT(resized.results()[0].sizes, ElementsAre(2, 24, 1, 1));
    EXPECT_THAT(resized.results()[1].sizes, ElementsAre(2, 24, 10, (width + 1) / 2));
  }
  EXPECT_TRUE(refuses([&] { conv.resized({3, 16, 20, 72}); }, "formula of dst"));
  EXPECT_TRUE(refuses([&] { conv.resized({2, 16, 1, 72}); }, "allows at most 0"));
  EXPECT_TRUE(refuses([&] { conv.resized({2, 8, 20, 72}); }, "8 channels"));
  EXPECT_TRUE(refuses([&] { conv.resized({2, 16, -1, 72}); }, "from 0 to 2^46"));
}

TEST(Convolution, ASizeOfMinusOneFollowsTheWhole) {
  Description layer = kLayer;
  layer.dst_formula = {"x * t0", {{f32, {-1, 1, 1, -1}}}};
  const Convolution conv(cpu(), layer);
  for (const int64_t width : {70, 72}) {
    layer.src.sizes = {3, 16, 20, width};
    const Convolution resized = conv.resized(layer.src.sizes);
    layer.dst_formula.tensors[0].sizes = {3, 1, 1, resized.dst().sizes[3]};
    EXPECT_EQ(resized.text(), Convolution(cpu(), layer).text());
  }
}

TEST(Convolution, ThreadsResizeItAtOnce) {
  const Convolution conv(cpu(), kLine);
  std::vector<std::jthread> threads;
  for (int64_t first = 300; first < 304; first++) {
    threads.emplace_back([&conv, first] {
      for (int64_t length = first; length < 400; length += 4) {
        Floats y(length - 1);
        const Floats x(length, 2);
        const Convolution resized = conv.resized({1, 1, length});
        const auto workspace = cpu().allocate(resized.workspace_bytes());
        const auto in_turn = [](void*, int64_t count, ThreadPool::Task task, void* closure) {
          for (int64_t i = 0; i < count; i++) task(closure, i);
        };
        resized.run({x.data(), kFilter.data(), nullptr, y.data(), workspace.get()}, ThreadPool{in_turn});
        EXPECT_EQ(y, Floats(length - 1, 22));
      }
    });
  }
}

TEST(Convolution, BadRangesAreRefused) {
  const Convolution conv(cpu(), kLine);
  EXPECT_TRUE(refuses([&] { conv.prepare({{1, 1}, {1, 1}}); }, "3 dimensions"));
  EXPECT_TRUE(refuses([&] { conv.prepare({{1, 1, 9}, {1, 1, 8}}); }, "sizes must rise"));
  EXPECT_TRUE(refuses([&] { conv.prepare({{1, 1, 2}, {1 << 20, 1, 1 << 20}}); }, "2^24 sizes"));
  EXPECT_TRUE(refuses([&] { conv.prepare({{1, 1, 1}, {1, 1, 8}}); }, "leave no output"));
}

TEST(Convolution, WinogradWeightsArePackedOnceAndServeOtherSizes) {
  const Description plain{.src = {f32, {1, 10, 9, 9}, "nhwc"}, .weights = {f32, {20, 10, 3, 3}, "oihw"}};
  Description fast = changed(plain, [](auto& d) { d.algorithm = Algorithm::Winograd; });
  fast.weights.tag = "any";
  fast.weights = Convolution(cpu(), fast).weights();
  EXPECT_THAT(fast.weights.tag, testing::StartsWith("wino"));
  EXPECT_EQ(fast.weights.sizes, plain.weights.sizes);
  const Floats w = ramp(plain.weights);
  Floats packed(fast.weights.byte_size() / sizeof(float), NAN);
  Reorder(cpu(), plain.weights, fast.weights).run(w.data(), packed.data());
  for (const int64_t batch : {1, 3}) {
    fast.src.sizes[0] = batch;
    const Floats x = ramp(fast.src);
    const Convolution direct(cpu(), changed(plain, [&](auto& d) { d.src = fast.src; }));
    EXPECT_THAT(forward({cpu(), fast}, x, packed),
                testing::Pointwise(testing::FloatNear(0.01), forward(direct, x, w)));
  }
  EXPECT_TRUE(refuses([&] { Reorder(cpu(), fast.weights, plain.weights); }, "cannot be undone"));
  EXPECT_TRUE(refuses([&] { Convolution(cpu(), fast, {.workspace_limit = 0}); }, "bytes of workspace"));
  EXPECT_TRUE(refuses([&] { Convolution(cpu(), fast, {.structural_zeros = false}); }, "structural zeros"));
  const std::pair<std::function<void(Description&)>, std::string> faults[] = {
      {[](auto& d) { d.algorithm = Algorithm::Direct; }, "needs the algorithm wino or auto"},
      {[](auto& d) { d.weights.sizes[3] = 2; }, "f32 filters of 3x3"},
      {[](auto& d) { d.weights.tag = "wino3:goihw"; }, "wino2: or wino4:"},
      {[](auto& d) { d.weights.tag = "wino4:"; }, "must name a layout"}};
  for (const auto& fault : faults)
    EXPECT_TRUE(refuses([&] { Convolution(cpu(), changed(fast, fault.first)); }, fault.second));
}

TEST(Convolution, BadDescriptionsNameTheField) {
  const std::pair<std::function<void(Description&)>, std::string> cases[] = {
      {[](auto& d) {
         d.src.sizes = {2, 16};
       },
       "src has sizes (2, 16)"},
      {[](auto& d) { d.src.sizes[2] = -1; }, "negative"},
      {[](auto& d) { d.src.sizes[2] = int64_t{1} << 62; }, "the limit is"},
      {[](auto& d) {
         d.src.strides = {1, 1, 1, 1};
       },
       "both a tag and strides"},
      {[](auto& d) { d.src.tag = "nhwq"; }, "src: "},
      {[](auto& d) { d.weights.sizes[1] = 15; }, "has 16 channels"},
      {[](auto& d) { d.weights.type = static_cast<Type>(99); }, "weights: type 99"},
      {[](auto& d) { d.groups = 0; }, "groups is 0"},
      {[](auto& d) { d.stride = {0}; }, "stride"},
      {[](auto& d) {
         d.padding = {1, 1, 1};
       },
       "padding is (1, 1, 1)"},
      {[](auto& d) {
         d.dst.sizes = {2, 24, 10, 10};
       },
       "give (2, 24, 12, 12)"},
      {[](auto& d) {
         d.dst.strides = {1, 1, 1, 1};
       },
       "overlap"},
      {[](auto& d) {
         d.bias = Tensor{f32, {16}};
       },
       "24 output channels"},
      {[](auto& d) { d.transposed = true, d.output_padding = {1}; }, "output_padding is (1)"},
      {[](auto& d) {
         d.post_ops = {add({f32, {1, 5, 1, 1}})};
       },
       "post_ops[0].operand"},
      {[](auto& d) { d.post_ops.resize(33); }, "the limit is 32"},
      {[](auto& d) { d.alignment = 3; }, "alignment"}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(refuses([&] { Convolution(cpu(), changed(kLayer, bad.first)); }, bad.second));
  }
  EXPECT_TRUE(refuses([] { Device("gpu"); }, "'gpu'"));
}

TEST(Convolution, BadAddressesAreReportedBeforeAnythingIsWritten) {
  const Convolution conv(cpu(), kLine);
  const Floats x = {0, 1, 2, 3, 4};
  Floats y(4, 100);
  const float* w = kFilter.data();
  EXPECT_TRUE(refuses([&] { run(conv, {.src = x.data(), .dst = y.data()}); }, "weights is null"));
  EXPECT_TRUE(
      refuses([&] { run(conv, {.src = &x[1], .weights = w, .dst = y.data()}); }, "aligned to 16 bytes"));
  EXPECT_TRUE(refuses([&] { run(conv, {.src = y.data(), .weights = w, .dst = x.data()}); }, "const address"));
  EXPECT_TRUE(refuses([&] { run(conv, {.src = y.data(), .weights = w, .dst = y.data()}); }, "in place"));
  EXPECT_TRUE(refuses([&] { run(conv, {x.data(), w, w, y.data()}); }, "bias is given"));
  EXPECT_TRUE(refuses([&] { on_line([](auto& d) { d.post_ops = {add()}; }); }, "the description needs 1"));
  EXPECT_EQ(y, Floats(4, 100));

  run({cpu(), changed(kLine, [](auto& d) { d.alignment = 4; })}, {.src = &x[1], .weights = w, .dst = &y[1]});
  EXPECT_THAT(y, ElementsAre(100, 21, 32, 43));
}

TEST(Convolution, WorkspaceIsCheckedAndCanBeLimited) {
  // A long sum with few results is split, and the pieces need room.
  const Description gradient{.direction = Direction::BackwardWeights,
                             .src = {bf16, {64, 64, 28, 28}, "nhwc"},
                             .weights = {bf16, {64, 64, 1, 1}, "ohwi"}};
  const Device gpu("sim");
  const Convolution conv(gpu, gradient);
  const size_t needed = conv.workspace_bytes();
  ASSERT_GT(needed, 0);
  const auto memory = gpu.allocate(1024);
  char* const at = static_cast<char*>(memory.get());
  const auto run_with = [&](Workspace workspace) { conv.run({at, at + 256, {}, at + 512, workspace}); };
  EXPECT_TRUE(refuses([&] { run_with({}); }, "workspace has 0 bytes"));
  EXPECT_TRUE(refuses([&] { run_with({at, needed - 1}); }, "needs " + std::to_string(needed)));
  EXPECT_TRUE(refuses([&] { run_with(at + 16); }, "aligned to 256"));
  EXPECT_EQ(Convolution(gpu, gradient, {.workspace_limit = 0}).workspace_bytes(), 0);
}

TEST(Convolution, RunsOnTheCallersPoolWithoutAllocating) {
  const Convolution conv(cpu(), kLayer, {.workspace_limit = 0});
  const Floats x = ramp(conv.src()), w = ramp(conv.weights());
  Floats y(ramp(conv.dst()).size()), pooled = y;
  int64_t tasks = 0;
  const ThreadPool backwards{[](void* pool, int64_t count, ThreadPool::Task task, void* closure) {
                               *static_cast<int64_t*>(pool) += count;
                               while (count-- > 0) task(closure, count);
                             },
                             &tasks};
  const int64_t before = allocations;
  conv.run({.src = x.data(), .weights = w.data(), .dst = y.data()});
  conv.run({.src = x.data(), .weights = w.data(), .dst = pooled.data()}, backwards);
  EXPECT_EQ(allocations - before, 0);
  EXPECT_GT(before, 0);
  EXPECT_GT(tasks, 0);
  EXPECT_EQ(pooled, y);
}

TEST(Convolution, ThreadsShareOne) {
  const Convolution conv(cpu(), kLayer);
  const Floats x = ramp(conv.src()), w = ramp(conv.weights()), expected = forward(conv, x, w);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int turn = 0; turn < 10; ++turn) EXPECT_EQ(forward(conv, x, w), expected);
    });
  }
}

TEST(Convolution, CreatesManyAtOnceAndLogsEachPlan) {
  std::vector<Description> all(3, kLine);
  all[1].dilation = {2};
  set_cache_directory("");
  int plans = 0;
  set_log_handler([&](std::string_view line) { plans += line.starts_with("convjit: plan ") ? 1 : 0; });
  const std::vector<Convolution> convs = Convolution::create_all(cpu(), all);
  set_log_handler(nullptr);
  EXPECT_EQ(plans, 3);
  EXPECT_THAT(forward(convs[1], kSignal, kFilter), ElementsAre(31, 42));
  all[2].groups = 0;
  EXPECT_TRUE(refuses([&] { Convolution::create_all(cpu(), all); }, "descriptions[2]: groups"));
}

TEST(Reorder, ConvertsAndZeroesBlockPadding) {
  const Floats from = {1, 2, 3, 4, 5, 300};
  std::vector<int8_t> to(8, 9);
  Reorder(cpu(), {f32, {1, 3, 2}}, {.type = s8, .tag = "nCw4c"}).run(from.data(), to.data());
  EXPECT_THAT(to, ElementsAre(1, 3, 5, 0, 2, 4, 127, 0));
  EXPECT_TRUE(refuses([] { Reorder(cpu(), {f32, {2, 3}}, {f32, {3, 2}}); }, "must agree"));
  EXPECT_TRUE(refuses([] { Reorder(cpu(), {f32, {2, 3}}, {.tag = "any"}); }, "'any'"));
  EXPECT_TRUE(refuses([] { Reorder(cpu(), {f32, {2, 3}}, {.strides = {1, 1}}); }, "overlap"));
}

TEST(Tuning, GivesATableThatSavesLoadsAndIsUsed) {
  const std::string path = ::testing::TempDir() + "convjit-table-" + std::to_string(::getpid());
  TuningTable table;
  table.merge(tune(cpu(), kLayer, {}, {.candidates = 3}));
  table.save(path);
  const TuningTable loaded = TuningTable::load(path);
  ::unlink(path.c_str());
  EXPECT_EQ(loaded.size(), 1);
  const Convolution conv(cpu(), kLayer, {.table = loaded});
  EXPECT_THAT(conv.explain(), HasSubstr("chosen by the tuning table"));
  const Floats x = ramp(conv.src()), w = ramp(conv.weights());
  EXPECT_EQ(forward(conv, x, w), forward({cpu(), kLayer}, x, w));
  EXPECT_TRUE(refuses([] { tune(Device("sim"), kLayer); }, "real"));
}

TEST(Tuning, SavingKeepsWhatTheFileHolds) {
  const std::string path = ::testing::TempDir() + "convjit-shared-table-" + std::to_string(::getpid());
  const auto text_of = [](const std::string& file) {
    return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
  };
  std::vector<std::jthread> savers;
  for (int i = 0; i < 4; ++i) {
    const std::string own = path + "-" + std::to_string(i);
    std::ofstream(own) << "convjit-table 1\n# note " << i << "\nchip" << i
                       << " | avx2 | ic1oc1iw1kw1 | 1 | x\n";
    savers.emplace_back([&path, table = TuningTable::load(own)] { table.save(path); });
    ::unlink(own.c_str());
  }
  savers.clear();
  EXPECT_EQ(TuningTable::load(path).size(), 4);
  for (const char* lines : {"# note 0\nchip0", "# note 3\nchip3"})
    EXPECT_THAT(text_of(path), HasSubstr(lines));

  std::ofstream(path) << "my notes";
  EXPECT_TRUE(refuses([&] { TuningTable().save(path); }, "a tuning table starts with"));
  EXPECT_EQ(text_of(path), "my notes");
  ::unlink(path.c_str());
}

TEST(Convolution, WeightsThatWerePackedOnceServeEveryLength) {
  const auto layer = [](int64_t batch, int64_t length, const char* tag) {
    return Description{.src = {f32, {batch, 24, length}, "nwc"}, .weights = {f32, {80, 24, 3}, tag}};
  };
  const Tensor plain = layer(1, 3, "oiw").weights;
  const Tensor chosen = Convolution(cpu(), layer(1, 3, "any")).weights();
  const Floats w = ramp(plain);
  Floats packed(chosen.byte_size() / sizeof(float));
  Reorder(cpu(), plain, chosen).run(w.data(), packed.data());
  for (const auto& [batch, length] : {std::pair{1, 3}, {1, 9}, {3, 300}}) {
    const Convolution conv(cpu(), layer(batch, length, "any"));
    ASSERT_EQ(conv.weights().tag, chosen.tag);
    const Floats x = ramp(conv.src());
    EXPECT_EQ(forward(conv, x, packed), forward({cpu(), layer(batch, length, "oiw")}, x, w));
  }
}

}  // namespace
}  // namespace convjit

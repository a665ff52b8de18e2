// The caches, the driver's fallbacks, the shared device and the tuner's order, on a back end that lies.
#include <gmock/gmock.h>

#include <atomic>
#include <filesystem>
#include <set>

#include "backend/cpu/backend.h"
#include "lower/lower.h"
#include "problem/batch.h"
#include "runtime/disk_cache.h"
#include "runtime/lab.h"
#include "runtime/picker.h"
#include "runtime/tuner.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace convjit {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// The CPU's back end, with a hook after each compilation, which gets its number.
class TamperedBackend final : public Backend {
 public:
  std::function<void(int, Binary&)> after_compile = [](int, Binary&) {};
  RunConvolution instead_of_kernels;
  std::atomic<bool> poisoned = false;
  Target claimed_target = make_cpu_backend()->target();
  mutable std::atomic<int> compilations = 0;

  const Target& target() const override { return claimed_target; }
  std::string chip() const override { return "tampered"; }
  std::string compiler() const override { return ""; }
  std::string print(const Kernel& kernel) const override { return cpu_->print(kernel); }
  Binary compile(const std::string& source) const override {
    Binary binary = cpu_->compile(source);
    after_compile(compilations++, binary);
    return binary;
  }
  std::shared_ptr<const Module> load(const Binary& binary, const Kernel& kernel) const override {
    return cpu_->load(binary, kernel);
  }
  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module,
                                     const Kernel& kernel) const override {
    struct StandIn final : Launch {
      explicit StandIn(RunConvolution work) : action(std::move(work)) {}
      void run(std::span<void* const> arguments, const Queue&) const override { action(arguments); }
      RunConvolution action;
    };
    return instead_of_kernels ? std::make_unique<StandIn>(instead_of_kernels)
                              : cpu_->bind(std::move(module), kernel);
  }
  std::shared_ptr<void> allocate(size_t bytes) const override { return cpu_->allocate(bytes); }
  void upload(void* to, const void* from, size_t bytes) const override { cpu_->upload(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) const override { cpu_->download(to, from, bytes); }
  void copy(void* to, const void* from, size_t bytes) const override { cpu_->copy(to, from, bytes); }
  void synchronize(const Queue&) const override {
    if (poisoned) fail_device("illegal address");
  }
  std::vector<double> time(const std::function<void(const Queue&)>& work, int repeats) const override {
    return cpu_->time(work, repeats);
  }

 private:
  std::shared_ptr<const Backend> cpu_ = make_cpu_backend();
};

class Driver : public ::testing::Test {
 protected:
  std::shared_ptr<TamperedBackend> backend = std::make_shared<TamperedBackend>();
  Engine engine{backend};
  Case layer = parse_case("mb2_ic16oc32_ih12kh3ph1");
  BuildOptions options{.search = {.workspace_limit = 0}};
  std::string favourite = choose(layer.problem, backend->target(), options.search).candidate.tiling;
};

TEST_F(Driver, ThreadsShareOneCompilation) {
  size_t kernels[8];
  for_each_parallel(
      8, [&](size_t i) { kernels[i] = build(engine, layer.problem, options).executable.kernels(); });
  EXPECT_EQ(backend->compilations, kernels[0]);
}

TEST_F(Driver, MemoryCacheDropsWhatWasUsedLongestAgo) {
  const Engine small(backend, 2);
  const auto load = [&](int channels) {
    const Problem problem = parse_case(format("ic{}oc1iw1kw1", channels)).problem;
    small.load(lower(*choose(problem, backend->target(), options.search).sequence).kernels.at(0));
  };
  for (const int channels : {1, 2, 1, 3, 1}) load(channels);
  EXPECT_EQ(backend->compilations, 3);
  load(2);
  EXPECT_EQ(backend->compilations, 4);
}

TEST_F(Driver, MovesOnWhenTheCompilerFails) {
  backend->after_compile = [](int number, Binary&) {
    if (number == 0) fail_device("planted");
  };
  const Built built = build(engine, layer.problem, options);
  EXPECT_NE(built.selection.choice.candidate.tiling, favourite);
  EXPECT_THAT(built.passed_over.at(0), HasSubstr("planted"));
  // The failure is not cached.
  EXPECT_EQ(build(engine, layer.problem, options).selection.choice.candidate.tiling, favourite);
}

TEST_F(Driver, ReportsTheFirstFailureWhenNothingCompiles) {
  backend->after_compile = [](int number, Binary&) { fail_device("planted {}", number); };
  EXPECT_THAT([&] { build(engine, layer.problem, options); }, ThrowsMessage<Error>(HasSubstr("planted 0")));
}

TEST_F(Driver, MovesOnFromSpillsUnlessTheTilingIsForced) {
  backend->after_compile = [](int number, Binary& binary) { binary.spilled_bytes = number == 0 ? 64 : 0; };
  EXPECT_EQ(build(engine, layer.problem, options).executable.spilled_bytes(), 0);
  options.search.tiling = favourite;
  EXPECT_EQ(build(engine, layer.problem, options).executable.spilled_bytes(), 64);
}

TEST_F(Driver, KeepsTheFavouriteWhenAllSpill) {
  backend->after_compile = [](int, Binary& binary) { binary.spilled_bytes = 64; };
  EXPECT_EQ(build(engine, layer.problem, options).selection.choice.candidate.tiling, favourite);
}

TEST(BuiltinTable, ServesALayerWithABiasToo) {
  const auto select = [](const char* direction) {
    const Case layer = parse_case(format(
        "--dir={} --dt=bf16 --stag=nhwc --wtag=ohwi --dtag=nhwc mb128ic256oc256_ih14kh3ph1", direction));
    const Selection selection = select_plan(layer.problem, find_target("sm_90a"), "", {});
    EXPECT_EQ(selection.origin, Origin::BuiltinTable) << direction;
    return selection.choice.candidate.tiling;
  };
  EXPECT_EQ(select("FWD_B"), select("FWD_D"));
  EXPECT_EQ(select("BWD_WB"), "bias/" + select("BWD_W"));
}

TEST_F(Driver, InternalErrorsCarryTheReproducer) {
  backend->after_compile = [](int, Binary&) { ensure(false, "planted"); };
  EXPECT_THAT([&] { build(engine, layer.problem, options); },
              ThrowsMessage<Error>(HasSubstr(to_string(layer.problem) + " --tiling=" + favourite)));
}

TEST_F(Driver, WrongKernelsAreNeitherTimedNorChosen) {
  backend->instead_of_kernels = [](auto) {};
  Witness nobody;
  Lab lab({"cpu", backend}, nobody);
  std::vector<Trial> trials;
  lab.employ(1, [&] { trials.push_back(lab.bench(0, layer, options, {})); });
  const TuningJob job{.layer = &layer};
  run_tuner(lab, {&job, 1}, {.candidates = 3},
            {[&](const Trial& trial) { trials.push_back(trial); }, [](int64_t) {}});
  std::erase_if(trials, [](const Trial& trial) { return trial.status == Status::Rejected; });
  EXPECT_EQ(trials.size(), 4);
  for (const Trial& trial : trials) EXPECT_TRUE(trial.status == Status::Wrong && trial.us == 0) << trial.note;
  EXPECT_EQ(fastest_trial(trials), nullptr);
}

TEST_F(Driver, APoisonedContextIsChargedToItsKernel) {
  struct Coroner final : Witness {
    void device_lost(const Trial& trial) override { culprit = trial; }
    Trial culprit;
  } coroner;
  backend->instead_of_kernels = [&](auto) { backend->poisoned = true; };
  Lab lab({"cpu", backend}, coroner);
  lab.employ(1, [&] { EXPECT_FALSE(lab.check(7, layer, options, {}).right()); });
  EXPECT_TRUE(lab.lost());
  EXPECT_EQ(coroner.culprit.index, 7);
  EXPECT_EQ(coroner.culprit.status, Status::Fault);
  EXPECT_EQ(coroner.culprit.tiling, favourite);
}

TEST_F(Driver, GpuTimingRotatesThroughSeparateRandomTensors) {
  const Problem problem = parse_case("--dir=fwd mb1_ic250oc250_iw10000kw1").problem;
  constexpr int64_t kBytes = 10'000'000;  // of src, and of dst
  std::set<const char*> starts;
  backend->instead_of_kernels = [&](std::span<void* const> arguments) {
    starts.insert(
        {static_cast<char*>(arguments[argument::kSrc]), static_cast<char*>(arguments[argument::kDst])});
    const float last = static_cast<float*>(arguments[argument::kSrc])[kBytes / 4 - 1];
    EXPECT_TRUE(last != 0 && std::abs(last) < 6) << last;
  };
  const Built built = build(engine, problem, options);
  backend->claimed_target.family = Family::Cuda;
  Timer(*backend).time(built.selection.choice.problem, built.executable);
  EXPECT_EQ(starts.size(), 2 * 14);  // 300 MB over 20.25 MB
  const auto overlap = [](const char* a, const char* b) { return b < a + kBytes; };
  EXPECT_TRUE(std::adjacent_find(starts.begin(), starts.end(), overlap) == starts.end());
}

TEST(SharedDevice, NoWorkerMovesDuringACpuTiming) {
  SharedDevice device(make_cpu_backend(), false);
  const std::thread::id server = std::this_thread::get_id();
  std::atomic<int> moving = 0, disturbed = 0, timings = 0;
  std::mutex turn;
  const auto move = [&] {
    ++moving;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    --moving;
  };
  device.serve(4, [&] {
    for (int i = 0; i < 20; ++i) {
      move();
      std::unique_lock lock(turn, std::defer_lock);
      if (i % 2 == 0) device.wait([&] { lock.lock(); });
      device.use(move);
      device.use_undisturbed([&] {
        disturbed += moving;
        std::this_thread::sleep_for(std::chrono::microseconds(300));
        disturbed += moving;
        timings += std::this_thread::get_id() == server ? 1 : 0;
      });
    }
  });
  EXPECT_EQ(disturbed, 0);
  EXPECT_EQ(timings, 80);
}

TEST(SharedDevice, ErrorsReachTheCaller) {
  SharedDevice device(make_cpu_backend(), false);
  EXPECT_THAT([&] { device.serve(3, [&] { device.use([] { fail_device("planted"); }); }); },
              ThrowsMessage<Error>(HasSubstr("planted")));
}

TEST(Picker, TakesTheBestThenStrangersAndNeighbours) {
  std::vector<Candidate> ranked;
  for (int i = 0; i < 20; ++i) ranked.push_back({format("plain,m64n{}k32", i), 10.0 + i / 10.0});
  ranked.push_back({"halo,m128n8k16", 15});
  ranked.push_back({"halo,m256n8k16", 90});
  Picker picker(ranked);
  for (int rank = 0; rank < Picker::kTrustedRanks; ++rank) EXPECT_EQ(picker.next("")->rank, rank);
  EXPECT_EQ(picker.next(ranked[0].tiling)->rank, 20);
  EXPECT_EQ(picker.next(ranked[20].tiling)->rank, 21);
  std::set<int> rest;
  while (const auto pick = picker.next(ranked[0].tiling)) EXPECT_TRUE(rest.insert(pick->rank).second);
  EXPECT_EQ(rest.size(), 15);
}

TEST(DiskCache, StaysUnderItsLimitAndKeepsWhatIsUsed) {
  const std::string root = format("{}/convjit-{}", ::testing::TempDir(), ::getpid());
  constexpr int64_t kLimit = 16 * 5000;
  const DiskCache cache(root, kLimit);
  const Binary binary{std::string(1000, 'x'), 7, 3};
  const std::string used = digest({"used"});
  cache.store(used, binary);
  for (int i = 0; i < 200; ++i) {
    // File times are coarse.
    const std::string key = digest({std::to_string(i)});
    if (key[0] == used[0]) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ASSERT_TRUE(cache.find(used));
    cache.store(key, binary);
  }
  int64_t total = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(root)) {
    if (file.is_regular_file()) total += static_cast<int64_t>(file.file_size());
  }
  EXPECT_LE(total, kLimit);
  EXPECT_FALSE(cache.find(digest({"0"})));
  const Binary found = cache.find(digest({"199"})).value();
  EXPECT_TRUE(found.bytes == binary.bytes && found.registers == 7 && found.spilled_bytes == 3);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace convjit

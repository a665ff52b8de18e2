// Checks and timings on a back end that lies.
#include <gmock/gmock.h>

#include <set>

#include "compile/tampered_backend.h"
#include "tune/trial_runner.h"
#include "tune/tuner.h"

namespace convjit {
namespace {

using Trials = OnTamperedBackend;

TEST_F(Trials, WrongKernelsAreNeitherTimedNorChosen) {
  backend->instead_of_kernels = [](auto) {};
  TrialObserver nobody;
  TrialRunner runner({"cpu", backend}, nobody);
  std::vector<Trial> trials;
  runner.employ(1, [&] { trials.push_back(runner.bench(0, layer, options, {})); });
  const TuningJob job{.layer = &layer};
  run_tuner(runner, {&job, 1}, {.candidates = 3},
            {[&](const Trial& trial) { trials.push_back(trial); }, [](int64_t) {}});
  std::erase_if(trials, [](const Trial& trial) { return trial.status == Status::Rejected; });
  EXPECT_EQ(trials.size(), 4);
  for (const Trial& trial : trials) EXPECT_TRUE(trial.status == Status::Wrong && trial.us == 0) << trial.note;
  EXPECT_EQ(fastest_trial(trials), nullptr);
}

TEST_F(Trials, APoisonedContextIsChargedToItsKernel) {
  struct Coroner final : TrialObserver {
    void device_lost(const Trial& trial) override { culprit = trial; }
    Trial culprit;
  } coroner;
  backend->instead_of_kernels = [&](auto) { backend->poisoned = true; };
  TrialRunner runner({"cpu", backend}, coroner);
  runner.employ(1, [&] { EXPECT_FALSE(runner.check(7, layer, options, {}).right()); });
  EXPECT_TRUE(runner.lost());
  EXPECT_EQ(coroner.culprit.index, 7);
  EXPECT_EQ(coroner.culprit.status, Status::Fault);
  EXPECT_EQ(coroner.culprit.tiling, to_string(favourite));
}

TEST_F(Trials, GpuTimingRotatesThroughSeparateRandomTensors) {
  const Problem problem = parse_case("--dir=fwd mb1_ic250oc250_iw10000kw1").problem;
  constexpr int64_t kBytes = 10'000'000;  // of src, and of dst
  std::set<const char*> starts;
  backend->instead_of_kernels = [&](std::span<void* const> arguments) {
    starts.insert(
        {static_cast<char*>(arguments[argument::kSrc]), static_cast<char*>(arguments[argument::kDst])});
    const float last = static_cast<float*>(arguments[argument::kSrc])[kBytes / 4 - 1];
    EXPECT_TRUE(last != 0 && std::abs(last) < 6) << last;
  };
  const Built built = build(cache, problem, options);
  backend->claimed_target.family = Family::Cuda;
  Timer(*backend).time(built.choice.problem, built.executable);
  EXPECT_EQ(starts.size(), 2 * 14);  // 300 MB over 20.25 MB
  const auto overlap = [](const char* a, const char* b) { return b < a + kBytes; };
  EXPECT_TRUE(std::adjacent_find(starts.begin(), starts.end(), overlap) == starts.end());
}

TEST_F(Trials, ATablesEntryThatIsNoTilingIsRejectedAndTuningGoesOn) {
  TrialObserver nobody;
  TrialRunner runner({"cpu", backend}, nobody);
  std::vector<Trial> trials;
  const TuningJob job{.layer = &layer, .incumbent = "tile=8"};
  run_tuner(runner, {&job, 1}, {.candidates = 1},
            {[&](const Trial& trial) { trials.push_back(trial); }, [](int64_t) {}});
  EXPECT_EQ(trials.at(0).tiling, "tile=8");
  EXPECT_EQ(trials[0].status, Status::Rejected);
  EXPECT_TRUE(trials.at(1).right());
}

}  // namespace
}  // namespace convjit

#include "cli/supervisor.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <latch>
#include <map>

#include "cli/report.h"
#include "text/batch.h"
#include "tune/trial_runner.h"

namespace convjit::cli {
namespace {

using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Pair;

using Misfortune = std::function<void(TrialRunner&, Trial&)>;

// Eight trials on four threads. The fourth meets with a misfortune when the first two are under way and the
// third has just been reported.
class UnluckyJob final : public TrialJob {
 public:
  static constexpr int kTrials = 8, kReported = 2, kUnlucky = 3, kThreads = kUnlucky + 1;

  explicit UnluckyJob(Misfortune misfortune) : misfortune_(std::move(misfortune)) {}

  void work(TrialRunner& runner, std::span<const int64_t> pending, int workers, Reporter& reporter) override {
    const bool first_child = pending.size() == kTrials;
    std::latch bystanders(kUnlucky);
    const auto stand_by = [&] {
      bystanders.count_down();
      for (;;) ::pause();
    };
    std::atomic<size_t> next = 0;
    runner.employ(workers, [&] {
      for (size_t i = next++; i < pending.size(); i = next++) {
        Trial trial{{.index = pending[i]}, format("tiling{}", pending[i])};
        runner.attempt(trial, problem, [&] {
          if (!first_child || trial.index == kReported) return;
          if (trial.index != kUnlucky) stand_by();
          bystanders.wait();
          misfortune_(runner, trial);
        });
        reporter.trial_ended(trial);
        if (first_child) stand_by();
      }
    });
  }
  void begin(const Site&) override { ++beginnings; }
  void trial_ended(const Trial& trial) override { trials.emplace(trial.index, trial); }
  void problem_ended(int64_t) override { ++endings; }
  bool continues_after(const Trial&) const override { return false; }

  static inline const Problem problem = parse_case("ic1oc1iw1kw1").problem;
  std::multimap<int64_t, Trial> trials;
  int beginnings = 0, endings = 0;

 private:
  Misfortune misfortune_;
};

// The notes of the trials that were blamed, after checking that each trial ended once.
std::map<int64_t, std::string> blamed(Misfortune misfortune, double timeout = 0) {
  UnluckyJob job(std::move(misfortune));
  supervise(job, UnluckyJob::kTrials,
            {.command = Command::Check, .device = "cpu", .jobs = UnluckyJob::kThreads, .timeout = timeout});
  EXPECT_EQ(job.beginnings, 1);
  EXPECT_EQ(job.endings, UnluckyJob::kTrials);
  EXPECT_THAT(job.trials, ElementsAre(Key(0), Key(1), Key(2), Key(3), Key(4), Key(5), Key(6), Key(7)));
  std::map<int64_t, std::string> notes;
  for (const auto& [index, trial] : job.trials) {
    EXPECT_EQ(trial.tiling, format("tiling{}", index));
    EXPECT_THAT(trial.status, AnyOf(Status::Ok, Status::Fault)) << index;
    if (trial.status == Status::Fault) notes[index] = trial.note;
  }
  return notes;
}

auto only_the_unlucky(const std::string& note) {
  return ElementsAre(Pair(UnluckyJob::kUnlucky, HasSubstr(note)));
}

// Has the device run `kernel` on behalf of the trial.
Misfortune in_kernel(const std::function<void()>& kernel) {
  return [kernel](TrialRunner& runner, Trial& trial) {
    runner.device().use([&] { runner.launch(trial, kernel); });
  };
}

TEST(Supervisor, BlamesTheTrialOfTheThreadThatCrashed) {
  EXPECT_THAT(blamed([](TrialRunner&, Trial&) { std::abort(); }), only_the_unlucky("Abort"));
}

TEST(Supervisor, BlamesTheKernelThatCrashed) {
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP}) {
    // The child passes a signal on to the handler that it inherited, and a sanitizer's would exit instead.
    const struct sigaction by_default {};
    struct sigaction inherited {};
    ::sigaction(signal, &by_default, &inherited);
    EXPECT_THAT(blamed(in_kernel([signal] { std::raise(signal); })), only_the_unlucky(::strsignal(signal)));
    ::sigaction(signal, &inherited, nullptr);
  }
}

TEST(Supervisor, BlamesTheKernelThatHangs) {
  EXPECT_THAT(blamed(in_kernel(::pause), 0.5), only_the_unlucky("did not end within 0.5 s"));
}

TEST(Supervisor, StartsAfreshWhenTheDeviceIsLost) {
  const auto lose_device = [](TrialRunner&, Trial& trial) {
    trial.status = Status::Fault;
    trial.note = "illegal address";
  };
  EXPECT_THAT(blamed(lose_device), only_the_unlucky("illegal address"));
}

TEST(Supervisor, BlamesAllUnderWayWhenTheChildIsKilled) {
  const auto killed = HasSubstr("Killed, with this and other trials under way");
  EXPECT_THAT(blamed([](TrialRunner&, Trial&) { std::raise(SIGKILL); }),
              ElementsAre(Pair(0, killed), Pair(1, killed), Pair(3, killed)));
}

TEST(ExitCode, AWrongResultOutranksOtherFailures) {
  EXPECT_EQ(worse(kFine, Status::Slow), kFine);
  EXPECT_EQ(worse(kFine, Status::Rejected), kBadInput);
  EXPECT_EQ(worse(kFine, Status::DeviceError), kDeviceFailed);
  EXPECT_EQ(worse(kDeviceFailed, Status::Wrong), kCheckFailed);
  EXPECT_EQ(worse(kCheckFailed, Status::DeviceError), kCheckFailed);
}

}  // namespace
}  // namespace convjit::cli

#include "cli/supervisor.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <map>

#include "cli/report.h"
#include "problem/batch.h"
#include "runtime/lab.h"

namespace convjit::cli {
namespace {

using ::testing::HasSubstr;

// Eight trials, of which the third meets with a misfortune.
class Misfortune final : public Campaign {
 public:
  explicit Misfortune(std::function<void(Lab&, Trial&)> misfortune) : misfortune_(std::move(misfortune)) {}

  void work(Lab& lab, std::span<const int64_t> pending, int workers, Reporter& reporter) override {
    std::atomic<size_t> next = 0;
    lab.employ(workers, [&] {
      for (size_t i = next++; i < pending.size(); i = next++) {
        Trial trial{{.index = pending[i]}, format("tiling{}", pending[i])};
        lab.attempt(trial, problem, [&] {
          if (trial.index == 2) misfortune_(lab, trial);
        });
        reporter.trial_ended(trial);
        reporter.problem_ended(trial.index);
      }
    });
  }
  void begin(const Site&) override { ++beginnings; }
  void trial_ended(const Trial& trial) override { trials[trial.index] = trial; }
  void problem_ended(int64_t) override { ++endings; }
  bool continues_after(const Trial&) const override { return false; }

  static inline const Problem problem = parse_case("ic1oc1iw1kw1").problem;
  std::map<int64_t, Trial> trials;
  int beginnings = 0, endings = 0;

 private:
  std::function<void(Lab&, Trial&)> misfortune_;
};

// The note of the third trial, after checking that it alone failed.
std::string survive(int jobs, std::function<void(Lab&, Trial&)> misfortune) {
  Misfortune campaign(std::move(misfortune));
  supervise(campaign, 8, {.command = Command::Check, .device = "cpu", .jobs = jobs, .timeout = 0.5});
  EXPECT_EQ(campaign.beginnings, 1);
  EXPECT_EQ(campaign.endings, 8);
  for (int i = 0; i < 8; ++i) {
    EXPECT_EQ(campaign.trials.at(i).status, i == 2 ? Status::Fault : Status::Ok) << i;
    EXPECT_EQ(campaign.trials.at(i).tiling, format("tiling{}", i));
  }
  return campaign.trials.at(2).note;
}

// Has the device run `kernel` on behalf of the trial.
std::function<void(Lab&, Trial&)> in_kernel(void (*kernel)()) {
  return [kernel](Lab& lab, Trial& trial) { lab.device().use([&] { lab.launch(trial, kernel); }); };
}

TEST(Supervisor, BlamesTheTrialOfTheThreadThatCrashed) {
  EXPECT_THAT(survive(3, [](Lab&, Trial&) { std::abort(); }), HasSubstr("Abort"));
}

TEST(Supervisor, BlamesTheKernelThatCrashed) {
  const auto crash = [] {
    std::signal(SIGSEGV, SIG_DFL);  // ASan has a handler
    std::raise(SIGSEGV);
  };
  EXPECT_THAT(survive(3, in_kernel(crash)), HasSubstr("Segmentation"));
}

TEST(Supervisor, BlamesTheKernelThatHangs) {
  EXPECT_THAT(survive(3, in_kernel([] { ::pause(); })), HasSubstr("did not end within 0.5 s"));
}

TEST(Supervisor, StartsAfreshWhenTheDeviceIsLost) {
  const auto lose_device = [](Lab&, Trial& trial) {
    trial.status = Status::Fault;
    trial.note = "illegal address";
  };
  EXPECT_EQ(survive(3, lose_device), "illegal address");
}

TEST(Supervisor, SurvivesAKilledChild) {
  EXPECT_THAT(survive(1, [](Lab&, Trial&) { std::raise(SIGKILL); }), HasSubstr("Killed"));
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

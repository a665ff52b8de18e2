#include "cli/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "cli/channel.h"
#include "cli/commands.h"
#include "support/parallel.h"
#include "support/stopwatch.h"
#include "tune/trial_runner.h"

namespace convjit::cli {
namespace {

using Kind = Message::Kind;
constexpr double kGpuTimeoutSeconds = 20;

// Turns the events of the work into messages.
class Messenger final : public Reporter, public TrialObserver {
 public:
  explicit Messenger(std::function<void(const Message&)> deliver) : deliver_(std::move(deliver)) {}

  void post(Kind kind, const Trial& trial = {}) {
    const std::lock_guard lock(mutex_);
    deliver_({kind, thread_number(), trial});
  }

  void trial_ended(const Trial& trial) override { post(Kind::TrialEnded, trial); }
  void problem_ended(int64_t index) override { post(Kind::ProblemEnded, {{.index = index}}); }
  void thread_takes(const Trial& trial) override { post(Kind::ThreadTakes, trial); }
  void device_runs(const Trial* trial) override {
    post(trial != nullptr ? Kind::DeviceRuns : Kind::DeviceIdle, trial != nullptr ? *trial : Trial{});
  }
  void device_lost(const Trial& trial) override { post(Kind::TrialEnded, trial); }

 private:
  std::mutex mutex_;
  std::function<void(const Message&)> deliver_;
};

class Child {
 public:
  explicit Child(const std::function<void(int descriptor)>& body) {
    int ends[2];
    if (::pipe2(ends, O_CLOEXEC) != 0 || (process_ = ::fork()) < 0) {
      fail_device("cannot start a process: {}; --in-process needs none", std::strerror(errno));
    }
    if (process_ == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ::close(ends[0]);
      body(ends[1]);
      ::_exit(0);
    }
    ::close(ends[1]);
    descriptor_ = ends[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (process_ > 0) ::kill(process_, SIGKILL);
    wait();
    ::close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  // How it ended, in words.
  std::string wait() {
    int status = 0;
    while (process_ > 0 && ::waitpid(process_, &status, 0) < 0 && errno == EINTR) {
    }
    process_ = 0;
    if (WIFSIGNALED(status)) return format("the process died: {}", ::strsignal(WTERMSIG(status)));
    return format("the process ended with code {}", WEXITSTATUS(status));
  }

 private:
  pid_t process_ = 0;
  int descriptor_ = -1;
};

class Supervisor {
 public:
  Supervisor(TrialJob& job, int64_t problems, const Settings& settings)
      : job_(job), settings_(settings), timeout_(settings.timeout) {
    for (int64_t i = 0; i < problems; ++i) pending_.insert(pending_.end(), i);
  }

  void run() {
    if (settings_.in_process) {
      Messenger messenger([&](const Message& message) {
        if (!handle(message)) fail_device("the device is lost; without --in-process the rest would go on");
      });
      return work(messenger, false);
    }
    while (!pending_.empty()) {
      Child child([&](int descriptor) { work_as_child(descriptor); });
      taken_.clear();
      running_.reset();
      crashed_thread_.reset();
      watch(child);
    }
  }

 private:
  void work(Messenger& messenger, bool exit_at_once) {
    const OpenDevice device = open_device(settings_);
    if (settings_.command != Command::Check) require_real_device(device);
    const std::vector<int64_t> pending(pending_.begin(), pending_.end());
    messenger.post(Kind::Opened,
                   {{}, device.name + " " + device.backend->target().name, device.backend->chip()});
    TrialRunner runner(device, messenger);
    job_.work(runner, pending, settings_.jobs > 0 ? settings_.jobs : usable_cores(), messenger);
    if (exit_at_once) ::_exit(0);  // unloading a thousand kernels one by one takes seconds
  }

  void work_as_child(int descriptor) {
    report_crashes(descriptor);
    Messenger messenger([&](const Message& message) {
      send(descriptor, message);
      // Every later trial would fail too, through no fault of its own.
      if (message.trial.status == Status::Fault) ::_exit(0);
    });
    try {
      work(messenger, true);
    } catch (const Error& error) {
      send(descriptor, {Kind::Failed, static_cast<int>(error.kind()), {{}, "", error.what()}});
    } catch (const std::exception& error) {
      send(descriptor, {Kind::Failed, static_cast<int>(Error::Kind::Device), {{}, "", error.what()}});
    }
  }

  void watch(Child& child) {
    for (;;) {
      pollfd input{child.descriptor(), POLLIN};
      const int ready = ::poll(&input, 1, 250);
      if (ready > 0) {
        const std::optional<Message> message = receive(child.descriptor());
        if (!message) break;
        if (!handle(*message)) return;
      }
      // Others' messages may keep coming while the device is stuck.
      if (running_ && timeout_ > 0 && running_for_.seconds() > timeout_ && ::poll(&input, 1, 0) == 0) {
        return blame(*running_, format("the kernel did not end within {} s (--timeout)", timeout_));
      }
    }
    const std::string ending = child.wait();
    if (pending_.empty()) return;
    const std::vector<Trial> culprits = suspects();
    if (culprits.empty()) fail_device("{}", ending);
    for (const Trial& trial : culprits) {
      blame(trial, culprits.size() == 1 ? ending : ending + ", with this and other trials under way");
    }
  }

  std::vector<Trial> suspects() const {
    if (crashed_thread_) {
      if (const auto own = taken_.find(*crashed_thread_); own != taken_.end()) return {own->second};
      if (running_) return {*running_};
    }
    std::vector<Trial> all;
    for (const auto& [thread, trial] : taken_) all.push_back(trial);
    return all;
  }

  void blame(Trial trial, const std::string& reason) {
    trial.status = Status::Fault;
    trial.note = reason;
    handle({Kind::TrialEnded, 0, trial});
  }

  // False if the child can do no more.
  bool handle(const Message& message) {
    const Trial& trial = message.trial;
    switch (message.kind) {
      case Kind::Opened: begin(trial); break;
      case Kind::ThreadTakes: taken_[message.number] = trial; break;
      case Kind::DeviceRuns:
        running_ = trial;
        running_for_ = {};
        break;
      case Kind::DeviceIdle: running_.reset(); break;
      case Kind::TrialEnded:
        taken_.erase(message.number);
        if (pending_.contains(trial.index)) {
          job_.trial_ended(trial);
          if (!job_.continues_after(trial)) end_problem(trial.index);
        }
        return trial.status != Status::Fault;
      case Kind::ProblemEnded: end_problem(trial.index); break;
      case Kind::Crashed: crashed_thread_ = crashed_thread_.value_or(message.number); break;
      case Kind::Failed: throw Error(static_cast<Error::Kind>(message.number), trial.note);
    }
    return true;
  }

  void begin(const Trial& names) {
    if (std::exchange(begun_, true)) return;
    const std::vector<std::string_view> words = split(names.tiling, ' ');
    const Site site{std::string(words[0]), names.note, std::string(words[1])};
    if (timeout_ < 0) timeout_ = find_target(site.target).family == Family::Cpu ? 0 : kGpuTimeoutSeconds;
    job_.begin(site);
  }

  void end_problem(int64_t index) {
    std::erase_if(taken_, [&](const auto& entry) { return entry.second.index == index; });
    if (pending_.erase(index) > 0) job_.problem_ended(index);
  }

  TrialJob& job_;
  const Settings& settings_;
  double timeout_;
  std::set<int64_t> pending_;
  bool begun_ = false;

  // Of the current child.
  std::map<int64_t, Trial> taken_;  // by thread
  std::optional<Trial> running_;
  Stopwatch running_for_;
  std::optional<int64_t> crashed_thread_;
};

}  // namespace

void supervise(TrialJob& job, int64_t problems, const Settings& settings) {
  Supervisor(job, problems, settings).run();
}

}  // namespace convjit::cli

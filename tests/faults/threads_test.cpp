// The threads that CPU kernels really get: after the host changes its count, under a quota, and after a fork.
#include "backend/cpu/threads.h"

#include <mutex>
#include <set>
#include <thread>

#include "faults/process.h"

// The host's side of OpenMP. This program is not compiled for it.
extern "C" void omp_set_num_threads(int count);

namespace convjit::faults {
namespace {

// Checks that every member of the team ran once, and counts the threads that they ran on.
int threads_at_work() {
  struct Seen {
    std::mutex mutex;
    std::set<std::thread::id> threads;
    std::set<int64_t> members;
    int64_t size = 0;
  } seen;
  cpu::run_on_team(
      [](void* closure, int64_t member, int64_t members) {
        Seen& all = *static_cast<Seen*>(closure);
        const std::lock_guard lock(all.mutex);
        all.threads.insert(std::this_thread::get_id());
        EXPECT_TRUE(all.members.insert(member).second && member < members);
        all.size = members;
      },
      &seen);
  EXPECT_EQ(std::ssize(seen.members), seen.size);
  return static_cast<int>(seen.threads.size());
}

// With the variable set, no quota of the machine that runs the tests changes a count.
void in_process_of_three_threads(const std::function<void()>& body) {
  in_new_process([&] {
    setenv("OMP_NUM_THREADS", "3", 1);
    omp_set_num_threads(3);
    body();
  });
}

class CpuTeams : public testing::Test {
 protected:
  void SetUp() override {
#ifdef CONVJIT_SANITIZED
    GTEST_SKIP() << "the sanitizers' builds have no OpenMP teams";
#endif
  }
};

TEST_F(CpuTeams, FollowTheHostUpAndDown) {
  in_process_of_three_threads([] {
    for (const int count : {3, 1, 5, 2}) {
      omp_set_num_threads(count);
      EXPECT_EQ(threads_at_work(), count);
    }
  });
}

TEST_F(CpuTeams, OutliveForks) {
  in_process_of_three_threads([] {
    const auto expect_teams = [] {
      for (const int count : {3, 2, 4, 3}) {
        omp_set_num_threads(count);
        EXPECT_EQ(threads_at_work(), count);
      }
    };
    in_forked_child(expect_teams);  // there is no team to lose yet
    expect_teams();
    in_forked_child([&] {
      expect_teams();
      in_forked_child(expect_teams);
      std::thread(expect_teams).join();
      expect_teams();
    });
    std::thread([&] {
      expect_teams();
      in_forked_child(expect_teams);
    }).join();
    expect_teams();
  });
}

const Description kLayer{.src = {f32, {4, 16, 30, 30}, "nhwc"}, .weights = {f32, {32, 16, 3, 3}, "any"}};

// Into how many tasks a run is cut.
int64_t tasks_of(const Device& device, const Convolution& conv) {
  const auto memory = device.allocate(size_t{3} << 20);
  const auto workspace = device.allocate(conv.workspace_bytes());
  char* const at = static_cast<char*>(memory.get());
  int64_t tasks = 1;
  const auto count = [](void* most, int64_t wanted, ThreadPool::Task, void*) {
    *static_cast<int64_t*>(most) = std::max(*static_cast<int64_t*>(most), wanted);
  };
  conv.run({at, at + (1 << 20), {}, at + (2 << 20), workspace.get()}, ThreadPool{count, &tasks});
  return tasks;
}

TEST(CpuThreads, CreationPlansForThePresentCountAndKeepsTheLayout) {
  in_process_of_three_threads([] {
    const Device device("cpu");
    const Convolution first(device, kLayer);
    for (const int count : {1, 4}) {
      omp_set_num_threads(count);
      const Convolution again(device, kLayer);
      EXPECT_EQ(tasks_of(device, again), count);
      EXPECT_EQ(again.weights().tag, first.weights().tag);
      EXPECT_EQ(tasks_of(device, first.resized(kLayer.src.sizes)), count);
      for (const Convolution& conv : Convolution::create_all(device, std::vector(3, kLayer)))
        EXPECT_EQ(tasks_of(device, conv), count);
    }
  });
}

TEST(CpuThreads, AQuotaCapsOnlyCountsThatNobodyChose) {
  cpu::ThreadDefaults container{.processors = 64, .first_count = 32, .quota = 4};
  EXPECT_EQ(container.threads_for(64), 4);
  EXPECT_EQ(container.threads_for(32), 4);
  EXPECT_EQ(container.threads_for(8), 8);
  EXPECT_EQ(container.threads_for(2), 2);
  container.named_by_variable = true;
  EXPECT_EQ(container.threads_for(32), 32);
}

}  // namespace
}  // namespace convjit::faults

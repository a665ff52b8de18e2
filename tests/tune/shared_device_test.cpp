#include "tune/shared_device.h"

#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "backend/cpu/backend.h"
#include "support/error.h"

namespace convjit {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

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

}  // namespace
}  // namespace convjit

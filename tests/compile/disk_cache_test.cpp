#include "compile/disk_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "support/hash.h"
#include "support/text.h"

namespace convjit {
namespace {

TEST(DiskCache, StaysUnderItsLimitAndKeepsWhatIsUsed) {
  const std::string root = format("{}/convjit-{}", ::testing::TempDir(), ::getpid());
  constexpr int64_t kLimit = 16 * 5000;
  const DiskCache cache(root, kLimit);
  const std::string binary(1000, 'x');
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
  EXPECT_EQ(cache.find(digest({"199"})), binary);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace convjit

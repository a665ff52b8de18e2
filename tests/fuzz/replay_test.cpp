#include <gtest/gtest.h>

#include <filesystem>

#include "fuzz/fuzzers.h"
#include "support/files.h"

namespace convjit {
namespace {

TEST(Fuzzers, PassTheirSeedsAndFindings) {
  for (const Fuzzer& fuzzer : fuzzers()) {
    const std::string folder = format("{}/tests/fuzz/seeds/{}", CONVJIT_SOURCE_DIR, fuzzer.name);
    for (const auto& seed : std::filesystem::directory_iterator(folder))
      EXPECT_NO_THROW(fuzzer.run(read_file(seed.path(), 1 << 20))) << seed.path();
  }
}

}  // namespace
}  // namespace convjit

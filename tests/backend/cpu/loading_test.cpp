// Loading compiled code into the process. These tests also run with an LLVM before 18, if there is one.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "backend/cpu/architecture.h"
#include "backend/cpu/compiler.h"
#include "backend/cpu/host.h"
#include "backend/cpu/loader.h"
#include "support/error.h"
#include "support/text.h"

namespace convjit::cpu {
namespace {

// While it lives, the next two pages that the process maps lie 8 GiB apart, as they may beside large tensors.
class ScatteredAddressSpace {
 public:
  ScatteredAddressSpace() {
    constexpr size_t kDistance = size_t{8} << 30;
    constexpr int kMostGaps = 256;
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    mappings_.reserve(kMostGaps * 32);
    char* const low = map(kDistance + 3 * page);
    if (low == MAP_FAILED) return;
    // Linux takes the highest gap that fits, so those above are filled first.
    for (size_t size = kDistance; size >= page; size /= 2) {
      for (int gap = 0; gap < kMostGaps && map(size) > low;) gap++;
    }
    for (char* hole : {low + page, low + page + kDistance}) munmap(hole, page);
    // The holes will be another's.
    mappings_[0] = {low + 2 * page, kDistance - page};
  }
  ScatteredAddressSpace(const ScatteredAddressSpace&) = delete;
  ~ScatteredAddressSpace() {
    for (const auto& [start, size] : mappings_) munmap(start, size);
  }

  bool exists() const { return !mappings_.empty(); }

 private:
  char* map(size_t size) {
    void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start != MAP_FAILED) mappings_.emplace_back(start, size);
    return static_cast<char*>(start);
  }

  std::vector<std::pair<void*, size_t>> mappings_;
};

TEST(Loading, CodeReachesItsConstantsInAScatteredAddressSpace) {
  const std::string object = compile_llvm(format(R"(
target triple = "{}"
define void @{}(ptr %pointers) nounwind {{
  %data = load ptr, ptr %pointers
  %x = load <2 x double>, ptr %data, align 8
  %y = fmul <2 x double> %x, <double 3.5, double 7.25>
  store <2 x double> %y, ptr %data, align 8
  ret void
}})",
                                                 architecture(host_target("")).triple, kEntryName));
  const ScatteredAddressSpace scattered;
  if (!scattered.exists()) GTEST_SKIP() << "8 GiB of address space cannot be reserved";
  const LoadedObject loaded(object);
  double data[] = {2, 4};
  void* const pointers[] = {data};
  loaded.entry()(pointers, nullptr, 0, 1, nullptr, nullptr);
  EXPECT_EQ(data[0], 7);
  EXPECT_EQ(data[1], 29);
}

TEST(Loading, AnObjectThatIsCutShortOrCallsOutIsRefused) {
  const std::string triple(architecture(host_target("")).triple);
  const std::string object = compile_llvm(
      format("target triple = \"{}\"\ndefine void @{}() nounwind {{ ret void }}", triple, kEntryName));
  EXPECT_NO_THROW(link_image(object));
  for (size_t size = 0; size < object.size(); size += 7)
    EXPECT_THROW(link_image(object.substr(0, size)), Error);
  const std::string caller =
      compile_llvm(format("target triple = \"{}\"\ndeclare void @abort()\ndefine void @{}() nounwind {{ call "
                          "void @abort()\nret void }}",
                          triple, kEntryName));
  EXPECT_THROW(link_image(caller), Error);
}

}  // namespace
}  // namespace convjit::cpu

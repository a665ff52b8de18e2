#include "backend/cpu/host.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <fstream>

#include "backend/cpu/architecture.h"
#include "backend/cpu/threads.h"
#include "support/error.h"

namespace convjit::cpu {
namespace {

[[maybe_unused]] constexpr double kIntelBf16Slots = 4;  // measured on Sapphire Rapids

// The size of a core's data cache at that level, or `otherwise` where Linux does not say.
int64_t cache_bytes(int level, int64_t otherwise) {
  for (int index = 0;; ++index) {
    const std::string folder = format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    int found_level = 0;
    std::string type;
    int64_t kibibytes = 0;
    if (!(std::ifstream(folder + "level") >> found_level)) return otherwise;
    std::ifstream(folder + "type") >> type;
    std::ifstream(folder + "size") >> kibibytes;
    if (found_level == level && type != "Instruction" && kibibytes > 0) return kibibytes * 1024;
  }
}

// Those that the processor has in vectors of the target's width.
std::vector<DotForm> host_dots([[maybe_unused]] const Target& target) {
  std::vector<DotForm> dots = {kShortPairs};
#if defined(__x86_64__)
  unsigned words[4] = {};
  constexpr unsigned kAvxVnni = 1U << 4;
  __get_cpuid_count(7, 1, &words[0], &words[1], &words[2], &words[3]);
  const bool wide = target.name == "avx512";
  if (wide ? __builtin_cpu_supports("avx512vnni") != 0 : (words[0] & kAvxVnni) != 0)
    dots.push_back({Scalar::U8, Scalar::S8});
  if (wide && __builtin_cpu_supports("avx512bf16") != 0)
    dots.push_back({Scalar::BF16, Scalar::BF16, __builtin_cpu_is("intel") != 0 ? kIntelBf16Slots : 1});
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
    dots.insert(dots.end(), {{Scalar::S8, Scalar::S8}, {Scalar::U8, Scalar::U8}});
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) dots.push_back({Scalar::U8, Scalar::S8});
#endif
  return dots;
}

}  // namespace

std::vector<std::string> host_target_names() {
#if defined(__x86_64__)
  // These also ask whether the operating system saves the registers.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  if (avx2 && avx512) return {"avx512", "avx2"};
  if (avx2) return {"avx2"};
  return {};
#elif defined(__aarch64__)
  return {"neon"};
#else
  return {};
#endif
}

Target host_target(std::string_view name) {
  const std::vector<std::string> names = host_target_names();
  if (names.empty()) fail_device("the cpu device needs x86-64 with AVX2 and FMA, or 64-bit Arm");
  Target target = find_target(name.empty() ? std::string_view(names[0]) : name);
  if (std::ranges::count(names, architecture(target).target) == 0) {
    fail_input("target: this processor cannot run {}; it runs {}", name, join(names, ", "));
  }
  target.units = host_threads();
  target.dots = host_dots(target);
  target.near_cache_bytes = cache_bytes(1, target.near_cache_bytes);
  target.cache_bytes = cache_bytes(2, target.cache_bytes);
  return target;
}

std::string host_chip() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

}  // namespace convjit::cpu

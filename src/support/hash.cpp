#include "support/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "support/text.h"

namespace convjit {

std::string digest(std::initializer_list<std::string_view> parts) {
  std::string chain;
  for (std::string_view part : parts) {
    const XXH128_hash_t hash = XXH3_128bits(part.data(), part.size());
    chain += format("{:016x}{:016x}", hash.high64, hash.low64);
  }
  const XXH128_hash_t hash = XXH3_128bits(chain.data(), chain.size());
  return format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace convjit

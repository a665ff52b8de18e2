// 128-bit content hashes, for cache keys and checksums. They are the same on every machine.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace convjit {

constexpr size_t kDigestLength = 32;

// The digest is hexadecimal. The parts' lengths count too, so ("ab", "c") differs from ("a", "bc").
std::string digest(std::initializer_list<std::string_view> parts);

}  // namespace convjit

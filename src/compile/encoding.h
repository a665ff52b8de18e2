// Values as bytes, for keys and files. Only the same build may decode them, and only once a checksum has
// shown that they are what it wrote.
#pragma once

#include <string>
#include <string_view>

namespace convjit {

// A digest of the sources that this library was built from.
std::string_view build_id();

// encoding.cpp lists the types.
template <class Value>
std::string encode(const Value& value);

template <class Value>
Value decode(std::string_view bytes);

}  // namespace convjit

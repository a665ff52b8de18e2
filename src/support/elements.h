// Elements of a packed host tensor of any storage type. Offsets count elements, and pointers need no
// alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "support/scalar.h"

namespace convjit {

constexpr int64_t bytes(Scalar type, int64_t count) { return (count * bits(type) + 7) / 8; }

inline uint64_t load_pattern(Scalar type, const void* tensor, int64_t offset) {
  const auto* data = static_cast<const uint8_t*>(tensor);
  const auto read = [&](auto word) -> uint64_t {
    std::memcpy(&word, data + offset * static_cast<int64_t>(sizeof word), sizeof word);
    return word;
  };
  switch (bits(type)) {
    case 4: return (data[offset / 2] >> (offset % 2 * 4)) & 0xF;
    case 16: return read(uint16_t{});
    case 32: return read(uint32_t{});
    case 64: return read(uint64_t{});
    default: return data[offset];
  }
}

// Two threads must not store fp4 elements of one byte.
inline void store_pattern(Scalar type, void* tensor, int64_t offset, uint64_t pattern) {
  auto* data = static_cast<uint8_t*>(tensor);
  const auto write = [&](auto word) {
    std::memcpy(data + offset * static_cast<int64_t>(sizeof word), &word, sizeof word);
  };
  switch (bits(type)) {
    case 4: {
      const int shift = static_cast<int>(offset % 2 * 4);
      data[offset / 2] = (data[offset / 2] & ~(0xF << shift)) | ((pattern & 0xF) << shift);
      return;
    }
    case 16: return write(static_cast<uint16_t>(pattern));
    case 32: return write(static_cast<uint32_t>(pattern));
    case 64: return write(pattern);
    default: return write(static_cast<uint8_t>(pattern));
  }
}

inline double load_element(Scalar type, const void* tensor, int64_t offset) {
  return decode(type, load_pattern(type, tensor, offset));
}

inline void store_element(Scalar type, void* tensor, int64_t offset, double value) {
  store_pattern(type, tensor, offset, encode(type, value));
}

// The value of every bit pattern of a type of 16 bits or fewer.
const float* value_table(Scalar type);

// Calls `use` with a function from an offset to the element's value, so that a loop inside `use` is
// compiled once per element width and has no branch on the type.
template <class Use>
decltype(auto) with_element_reader(Scalar type, const void* tensor, Use use) {
  const auto native = [&]<class Number>(Number) {
    return use([tensor](int64_t offset) -> double {
      Number value;
      std::memcpy(&value, static_cast<const char*>(tensor) + offset * int64_t{sizeof value}, sizeof value);
      return value;
    });
  };
  const auto tabled = [&]<Scalar kOfSameWidth>() {
    return use([tensor, table = value_table(type)](int64_t offset) -> double {
      return table[load_pattern(kOfSameWidth, tensor, offset)];
    });
  };
  switch (bits(type)) {
    case 4: return tabled.template operator()<Scalar::E2M1>();
    case 8: return tabled.template operator()<Scalar::U8>();
    case 16: return tabled.template operator()<Scalar::F16>();
    case 32: return type == Scalar::F32 ? native(float{}) : native(int32_t{});
    default: return native(double{});
  }
}

// values[i] = the element at offset + i * stride, for i below `count`.
void load_elements(Scalar type, const void* tensor, int64_t offset, int64_t stride, int64_t count,
                   double* values);

}  // namespace convjit

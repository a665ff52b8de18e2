#include "support/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace convjit {
namespace {

// A binary format narrower than f32. Patterns are without the sign.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  uint64_t largest;   // finite
  uint64_t infinity;  // or 0 if there is none
  uint64_t overflow;  // what a value beyond `largest` becomes
  uint64_t nan;       // what NaN becomes

  constexpr int min_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  constexpr int sign_bit() const { return exponent_bits + mantissa_bits; }
};

constexpr SmallFloat kF16{5, 10, 0x7BFF, 0x7C00, 0x7C00, 0x7E00};
constexpr SmallFloat kBF16{8, 7, 0x7F7F, 0x7F80, 0x7F80, 0x7FC0};
constexpr SmallFloat kE4M3{4, 3, 0x7E, 0, 0x7E, 0x7F};
constexpr SmallFloat kE5M2{5, 2, 0x7B, 0x7C, 0x7B, 0x7F};
constexpr SmallFloat kE2M1{2, 1, 0x7, 0, 0x7, 0x7};

constexpr int kE8M0Bias = 127;
constexpr uint64_t kE8M0Nan = 0xFF;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <const SmallFloat& kFormat>
uint64_t encode_small(double value) {
  constexpr int kDoubleMantissa = 52;
  constexpr uint64_t kLeadingOne = uint64_t{1} << kDoubleMantissa;
  const auto wide = std::bit_cast<uint64_t>(value);
  const uint64_t sign = (wide >> 63) << kFormat.sign_bit();
  if (std::isnan(value)) return sign | kFormat.nan;

  const int exponent = static_cast<int>((wide >> kDoubleMantissa) & 0x7FF) - 1023;
  const int kept_exponent = std::max(exponent, kFormat.min_exponent());
  const int dropped = std::min(63, kDoubleMantissa - kFormat.mantissa_bits + kept_exponent - exponent);
  const uint64_t mantissa = (wide & (kLeadingOne - 1)) | kLeadingOne;
  const uint64_t odd = (mantissa >> dropped) & 1;
  const uint64_t rounded = (mantissa + (uint64_t{1} << (dropped - 1)) - 1 + odd) >> dropped;
  // Adding lets the leading one, and a carry out of the mantissa, raise the exponent field.
  const uint64_t pattern =
      (static_cast<uint64_t>(kept_exponent - kFormat.min_exponent()) << kFormat.mantissa_bits) + rounded;
  return sign | (pattern > kFormat.largest ? kFormat.overflow : pattern);
}

template <const SmallFloat& kFormat>
double decode_small(uint64_t pattern) {
  constexpr uint64_t kLeadingOne = uint64_t{1} << kFormat.mantissa_bits;
  const uint64_t magnitude = pattern & ((uint64_t{1} << kFormat.sign_bit()) - 1);
  const uint64_t field = magnitude >> kFormat.mantissa_bits;
  const uint64_t mantissa = (magnitude & (kLeadingOne - 1)) | (field == 0 ? 0 : kLeadingOne);
  const uint64_t unit =
      std::max<uint64_t>(field, 1) + (1022 + kFormat.min_exponent() - kFormat.mantissa_bits);
  double value = static_cast<double>(static_cast<int>(mantissa)) * std::bit_cast<double>(unit << 52);
  if (magnitude > kFormat.largest) value = magnitude == kFormat.infinity ? kInfinity : kNan;
  return std::bit_cast<double>(std::bit_cast<uint64_t>(value) | ((pattern >> kFormat.sign_bit()) << 63));
}

uint64_t encode_e8m0(double value) {
  if (std::isnan(value)) return kE8M0Nan;
  int exponent = 0;
  const double fraction = std::frexp(std::clamp(value, 0x1p-127, 0x1p127), &exponent);
  const uint64_t below = exponent - 1 + kE8M0Bias;
  return below + (fraction > 0.75 || (fraction == 0.75 && below % 2 == 1) ? 1 : 0);
}

template <class Integer>
uint64_t encode_integer(double value) {
  using Limits = std::numeric_limits<Integer>;
  Integer result = 0;
  if (value >= static_cast<double>(Limits::max())) {
    result = Limits::max();
  } else if (value <= static_cast<double>(Limits::min())) {
    result = Limits::min();
  } else if (!std::isnan(value)) {
    result = static_cast<Integer>(std::rint(value));
  }
  return static_cast<std::make_unsigned_t<Integer>>(result);
}

}  // namespace

uint64_t encode(Scalar type, double value) {
  switch (type) {
    case Scalar::F64: return std::bit_cast<uint64_t>(value);
    case Scalar::F32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    case Scalar::F16: return encode_small<kF16>(value);
    case Scalar::BF16: return encode_small<kBF16>(value);
    case Scalar::E4M3: return encode_small<kE4M3>(value);
    case Scalar::E5M2: return encode_small<kE5M2>(value);
    case Scalar::E2M1: return encode_small<kE2M1>(value);
    case Scalar::E8M0: return encode_e8m0(value);
    case Scalar::S32: return encode_integer<int32_t>(value);
    case Scalar::S16: return encode_integer<int16_t>(value);
    case Scalar::S8: return encode_integer<int8_t>(value);
    case Scalar::U8: return encode_integer<uint8_t>(value);
    case Scalar::Bool: return value != 0 ? 1 : 0;
    case Scalar::Index: return encode_integer<int64_t>(value);
  }
  return 0;
}

double decode(Scalar type, uint64_t pattern) {
  const auto byte = static_cast<uint8_t>(pattern);
  switch (type) {
    case Scalar::F64: return std::bit_cast<double>(pattern);
    case Scalar::F32: return std::bit_cast<float>(static_cast<uint32_t>(pattern));
    case Scalar::F16: return decode_small<kF16>(pattern);
    case Scalar::BF16: return std::bit_cast<float>(static_cast<uint32_t>(pattern << 16));
    case Scalar::E4M3: return decode_small<kE4M3>(pattern);
    case Scalar::E5M2: return decode_small<kE5M2>(pattern);
    case Scalar::E2M1: return decode_small<kE2M1>(pattern);
    case Scalar::E8M0: return byte == kE8M0Nan ? kNan : std::ldexp(1.0, byte - kE8M0Bias);
    case Scalar::S32: return static_cast<int32_t>(pattern);
    case Scalar::S16: return static_cast<int16_t>(pattern);
    case Scalar::S8: return static_cast<int8_t>(pattern);
    case Scalar::U8: return byte;
    case Scalar::Bool: return static_cast<double>(pattern & 1);
    case Scalar::Index: return static_cast<double>(static_cast<int64_t>(pattern));
  }
  return 0;
}

}  // namespace convjit

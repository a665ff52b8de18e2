#include "lower/nibbles.h"

#include "expr/functions.h"

namespace convjit {
namespace {

using functions::number;

constexpr int kMagnitudes = 8;        // the codes below the sign bit
constexpr int kToSignBit = 28;        // from a code's to an F32's
constexpr int kToMantissa = 22;       // from a code's one bit to an F32's highest
constexpr int kOneHalf = 0x3f000000;  // as an F32

// A code's three low bits are an F32's exponent and mantissa, counted from 1/2; only 0 and 1 are subnormal.
Expr decode_codes(const Expr& code) {
  const Expr magnitude = code & number(code, kMagnitudes - 1);
  const Expr pattern = select(magnitude < number(code, 2), magnitude * number(code, kOneHalf),
                              (magnitude << number(code, kToMantissa)) + number(code, kOneHalf));
  return bitcast(Scalar::F32, pattern | ((code & number(code, kMagnitudes)) << number(code, kToSignBit)));
}

// NaN fails every comparison, and so gets the largest magnitude.
Expr encode_codes(const Expr& value) {
  const Expr pattern = bitcast(Scalar::S32, cast(Scalar::F32, value));
  const Expr magnitude = apply(Op::Abs, {value});
  Expr code = number(pattern, kMagnitudes - 1);
  for (int below = kMagnitudes - 2; below >= 0; below--) {
    const Expr tie = number(value, (decode(Scalar::E2M1, below) + decode(Scalar::E2M1, below + 1)) / 2);
    code = select(below % 2 == 0 ? magnitude <= tie : magnitude < tie, number(pattern, below), code);
  }
  return code | ((pattern >> number(pattern, kToSignBit)) & number(pattern, kMagnitudes));
}

Expr every_other(const Expr& vector, int first) {
  std::vector<int64_t> lanes;
  for (int lane = first; lane < vector->type.lanes; lane += 2) lanes.push_back(lane);
  return shuffle({vector}, std::move(lanes));
}

}  // namespace

Expr load_fp4(Builder& b, const std::string& name, int lanes, const Address& address, const Mask& mask,
              const Expr& nibble) {
  const int count = (lanes + 1) / 2;
  const Expr pairs = cast(Scalar::S32, b.load(name, {Scalar::U8, count}, address, mask));
  if (nibble.defined()) return decode_codes(pairs >> cast(Scalar::S32, nibble * 4));
  std::vector<int64_t> order;
  for (int lane = 0; lane < lanes; lane++) order.push_back(lane / 2 + lane % 2 * count);
  return decode_codes(shuffle({pairs, pairs >> number(pairs, 4)}, std::move(order)));
}

void store_fp4(Builder& b, const Expr& value, const Address& address, const Mask& mask, const Expr& nibble) {
  const Expr codes = b.let("codes", encode_codes(value));
  Expr pairs;
  if (nibble.defined()) {
    const Expr shift = cast(Scalar::S32, nibble * 4);
    const Expr old = cast(Scalar::S32, b.load("pair", {Scalar::U8}, address, mask));
    pairs = (old & (number(old, 0xf0) >> shift)) | (codes << shift);
  } else {
    const Expr high = every_other(codes, 1);
    pairs = every_other(codes, 0) | (high << number(high, 4));
  }
  b.store(cast(Scalar::U8, pairs), address, mask);
}

}  // namespace convjit

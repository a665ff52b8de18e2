#include "backend/sim/operations.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numbers>

#include "support/elements.h"

namespace convjit::sim {
namespace {

static_assert(std::endian::native == std::endian::little, "registers hold values as the devices do");

template <class T>
T* at(std::byte* registers, int offset) {
  return reinterpret_cast<T*>(registers + offset);
}

// Applies a function without state to one, two or three operands.
template <class T, class Function>
Compute each(Function /*function*/) {
  return [](const Operation& op, std::byte* registers) {
    const T* __restrict a = at<T>(registers, op.a);
    const T* __restrict b = at<T>(registers, op.b);
    const T* __restrict c = at<T>(registers, op.c);
    const auto element = [&](int i) {
      if constexpr (std::is_invocable_v<Function, T>) {
        return Function{}(a[i]);
      } else if constexpr (std::is_invocable_v<Function, T, T>) {
        return Function{}(a[i], b[i]);
      } else {
        return Function{}(a[i], b[i], c[i]);
      }
    };
    auto* __restrict out = at<decltype(element(0))>(registers, op.out);
    for (int i = 0, count = op.count; i < count; ++i) out[i] = element(i);
  };
}

constexpr uint8_t truth(bool value) { return value ? kTrue : kFalse; }

// It differs between operations, so that two of them do not cancel.
constexpr int64_t unspecified(int salt) { return 0x5bd1'e995'9e37'79b9 + int64_t{salt} * 0x2'545f'4916; }

// How an Index operation reads its operands: those that see only bits also take unsigned values.
enum class Reads : uint8_t { Numbers, Bits, Division };

template <Reads kReads, class Function>
Compute checked(Function /*function*/) {
  return [](const Operation& op, std::byte* registers) {
    using Result = decltype(Function{}(0, 1));
    const int64_t* __restrict a = at<int64_t>(registers, op.a);
    const int64_t* __restrict b = at<int64_t>(registers, op.b);
    auto* __restrict out = at<Result>(registers, op.out);
    const int64_t low = kReads == Reads::Division ? 0 : -op.x;
    const int64_t end = kReads == Reads::Bits ? 2 * op.x : op.x;
    const auto invalid = static_cast<Result>(sizeof(Result) == 1 ? kUnknown : unspecified(op.out));
    for (int i = 0, count = op.count; i < count; ++i) {
      const bool valid =
          a[i] >= low && a[i] < end && b[i] >= low && b[i] < end && (kReads != Reads::Division || b[i] != 0);
      out[i] = valid ? Function{}(a[i], b[i]) : invalid;
    }
  };
}

void shift_index_right(const Operation& op, std::byte* registers) {
  const auto narrow = [](int64_t a, int64_t b) -> int64_t {
    return b < 0 || b > 31 ? 0 : static_cast<int32_t>(static_cast<uint32_t>(a) >> b);
  };
  const auto wide = [](int64_t a, int64_t b) {
    return b < 0 || b > 63 ? 0 : static_cast<int64_t>(static_cast<uint64_t>(a) >> b);
  };
  (op.x == index_limit(32) ? checked<Reads::Bits>(narrow) : checked<Reads::Bits>(wide))(op, registers);
}

template <class T>
Compute ordering(Op op) {
  switch (op) {
    case Op::Min: return each<T>([](T a, T b) { return a < b ? a : b; });
    case Op::Max: return each<T>([](T a, T b) { return a > b ? a : b; });
    case Op::Less: return each<T>([](T a, T b) { return truth(a < b); });
    case Op::LessEqual: return each<T>([](T a, T b) { return truth(a <= b); });
    case Op::Equal: return each<T>([](T a, T b) { return truth(a == b); });
    default: return nullptr;
  }
}

template <class T>
Compute real(Op op) {
  switch (op) {
    case Op::Add: return each<T>(std::plus<T>());
    case Op::Sub: return each<T>(std::minus<T>());
    case Op::Mul: return each<T>(std::multiplies<T>());
    case Op::Div: return each<T>(std::divides<T>());
    case Op::Fma: return each<T>([](T a, T b, T c) { return std::fma(a, b, c); });
    case Op::Abs: return each<T>([](T a) { return std::abs(a); });
    case Op::Sqrt: return each<T>([](T a) { return std::sqrt(a); });
    case Op::Round: return each<T>([](T a) { return std::nearbyint(a); });
    case Op::QuickExp: return each<T>([](T a) { return std::exp2(a * std::numbers::log2e_v<T>); });
    case Op::QuickLogistic:
      return each<T>([](T a) { return 1 / (1 + std::exp2(a * -std::numbers::log2e_v<T>)); });
    default: return ordering<T>(op);
  }
}

// The operations whose low bits do not depend on their operands' high bits. T is unsigned.
template <class T>
Compute wrapping(Op op) {
  switch (op) {
    case Op::Mul: return each<T>(std::multiplies<T>());
    case Op::Fma: return each<T>([](T a, T b, T c) { return a * b + c; });
    case Op::ShiftLeft: return each<T>([](T a, T b) { return b < 8 * sizeof(T) ? a << b : 0; });
    default: return nullptr;
  }
}

Compute integer(Op op) {
  using T = uint32_t;
  switch (op) {
    case Op::Add: return each<T>(std::plus<T>());
    case Op::Sub: return each<T>(std::minus<T>());
    case Op::And: return each<T>(std::bit_and<T>());
    case Op::Or: return each<T>(std::bit_or<T>());
    case Op::Xor: return each<T>(std::bit_xor<T>());
    case Op::ShiftRight: return each<T>([](T a, T b) { return b < 32 ? a >> b : 0; });
    default: return wrapping<T>(op) != nullptr ? wrapping<T>(op) : ordering<int32_t>(op);
  }
}

Compute index(Op op) {
  using T = int64_t;
  using enum Reads;
  switch (op) {
    case Op::Div:
      return checked<Division>(
          [](T a, T b) { return (b & (b - 1)) == 0 ? a >> std::countr_zero<uint64_t>(b) : a / b; });
    case Op::Mod: return checked<Division>([](T a, T b) { return (b & (b - 1)) == 0 ? a & (b - 1) : a % b; });
    case Op::MulHigh:
      return checked<Bits>([](T a, T b) {
        return static_cast<T>(uint64_t{static_cast<uint32_t>(a)} * static_cast<uint32_t>(b) >> 32);
      });
    case Op::And: return checked<Bits>(std::bit_and<T>());
    case Op::Or: return checked<Bits>(std::bit_or<T>());
    case Op::Xor: return checked<Bits>(std::bit_xor<T>());
    case Op::ShiftRight: return shift_index_right;
    case Op::Min: return checked<Numbers>([](T a, T b) { return a < b ? a : b; });
    case Op::Max: return checked<Numbers>([](T a, T b) { return a > b ? a : b; });
    case Op::Less: return checked<Numbers>([](T a, T b) { return truth(a < b); });
    case Op::LessEqual: return checked<Numbers>([](T a, T b) { return truth(a <= b); });
    case Op::Equal: return checked<Numbers>([](T a, T b) { return truth(a == b); });
    case Op::Within:
      return checked<Numbers>([](T a, T b) { return b < 0 ? kUnknown : truth(a >= 0 && a < b); });
    default: return wrapping<uint64_t>(op);
  }
}

Compute logical(Op op) {
  using T = uint8_t;
  switch (op) {
    case Op::And: return each<T>(std::bit_and<T>());
    case Op::Or: return each<T>(std::bit_or<T>());
    case Op::Xor:
      return each<T>([](T a, T b) { return a == kUnknown || b == kUnknown ? kUnknown : truth(a != b); });
    default: return nullptr;
  }
}

template <class T, T kInvalid>
void choose(const Operation& op, std::byte* registers) {
  const uint8_t* __restrict condition = at<uint8_t>(registers, op.a);
  const T* __restrict b = at<T>(registers, op.b);
  const T* __restrict c = at<T>(registers, op.c);
  T* __restrict out = at<T>(registers, op.out);
  for (int i = 0, count = op.count; i < count; ++i) {
    out[i] = condition[i] == kTrue ? b[i] : condition[i] == kFalse || b[i] == c[i] ? c[i] : kInvalid;
  }
}

Compute selection(Scalar scalar) {
  if (scalar == Scalar::Bool) return choose<uint8_t, kUnknown>;
  if (scalar == Scalar::Index) return choose<int64_t, unspecified(0)>;
  switch (bytes(scalar)) {
    case 1: return choose<int8_t, -1>;
    case 2: return choose<int16_t, -1>;
    case 4: return choose<int32_t, -1>;
    default: return choose<int64_t, -1>;
  }
}

double to_number(Scalar type, uint64_t pattern) {
  if (type == Scalar::Index) return static_cast<double>(static_cast<int64_t>(pattern));
  if (type == Scalar::Bool) return pattern == kUnknown ? std::nan("") : pattern == kTrue ? 1 : 0;
  return decode(type, pattern);
}

uint64_t to_pattern(Scalar type, double value) {
  if (type == Scalar::Bool) return truth(value != 0);
  if (type != Scalar::Index) return encode(type, value);
  if (std::isnan(value)) return 0;
  return std::abs(value) < static_cast<double>(kUnbounded) ? std::llrint(value) : unspecified(0);
}

void convert_any(const Operation& op, std::byte* registers) {
  const auto from = static_cast<Scalar>(op.x);
  const auto to = static_cast<Scalar>(op.y);
  for (int i = 0; i < op.count; ++i) {
    uint64_t pattern = 0;
    std::memcpy(&pattern, at<std::byte>(registers, op.a + i * bytes(from)), bytes(from));
    pattern = to_pattern(to, to_number(from, pattern));
    std::memcpy(at<std::byte>(registers, op.out + i * bytes(to)), &pattern, bytes(to));
  }
}

template <class T>
void look_up(const Operation& op, std::byte* registers) {
  const float* table = value_table(static_cast<Scalar>(op.x));
  for (int i = 0; i < op.count; ++i) at<float>(registers, op.out)[i] = table[at<T>(registers, op.a)[i]];
}

// kBytes is 0 where the size is not known in advance.
template <int kBytes>
void copy_pieces(const Operation& op, std::byte* registers) {
  const Operation copy = op;
  for (int i = 0; i < copy.count; ++i) {
    std::memcpy(registers + copy.out + i * copy.y, registers + copy.a + i * copy.x,
                kBytes == 0 ? copy.b : kBytes);
  }
}

}  // namespace

Compute elementwise(Op op, Scalar scalar) {
  if (op == Op::Select) return selection(scalar);
  switch (scalar) {
    case Scalar::F64: return real<double>(op);
    case Scalar::F32: return real<float>(op);
    case Scalar::S32: return integer(op);
    case Scalar::Index: return index(op);
    case Scalar::Bool: return logical(op);
    default: return nullptr;
  }
}

Compute conversion(Scalar from, Scalar to) {
  if (from == Scalar::Index && to == Scalar::S32)
    return each<int64_t>([](int64_t a) { return static_cast<int32_t>(a); });
  if (from == Scalar::S32 && to == Scalar::Index) return each<int32_t>([](int32_t a) { return int64_t{a}; });
  if (from == Scalar::S32 && to == Scalar::F32)
    return each<int32_t>([](int32_t a) { return static_cast<float>(a); });
  if (from == Scalar::F32 && to == Scalar::BF16) {
    return each<uint32_t>([](uint32_t a) {
      const bool is_nan = (a & 0x7fff'ffff) > 0x7f80'0000;
      return static_cast<uint16_t>(is_nan ? 0x7fff : (a + 0x7fff + (a >> 16 & 1)) >> 16);
    });
  }
  if (to == Scalar::F32 && from != Scalar::Bool && bits(from) <= 16)
    return bytes(from) == 1 ? look_up<uint8_t> : look_up<uint16_t>;
  return convert_any;
}

void scale_add(const Operation& operation, std::byte* registers) {
  const uint64_t* a = at<uint64_t>(registers, operation.a);
  const uint64_t* b = at<uint64_t>(registers, operation.b);
  auto* out = at<uint64_t>(registers, operation.out);
  const auto factor = static_cast<uint64_t>(operation.x);
  const int count = operation.count;
  if (factor == 1) {
    for (int i = 0; i < count; ++i) out[i] = a[i] + b[i];
  } else {
    for (int i = 0; i < count; ++i) out[i] = a[i] + b[i] * factor;
  }
}

Compute strided_copy(int bytes) {
  switch (bytes) {
    case 1: return copy_pieces<1>;
    case 2: return copy_pieces<2>;
    case 4: return copy_pieces<4>;
    case 8: return copy_pieces<8>;
    case 16: return copy_pieces<16>;
    default: return copy_pieces<0>;
  }
}

void fill(const Operation& operation, std::byte* registers) {
  for (int i = 0; i < operation.count; ++i) {
    std::memcpy(at<std::byte>(registers, operation.out + i * operation.b), &operation.x, operation.b);
  }
}

void pack_nibbles(const Operation& operation, std::byte* registers) {
  const uint8_t* in = at<uint8_t>(registers, operation.a);
  auto* out = at<uint8_t>(registers, operation.out);
  for (int i = 0; i < operation.count; ++i, in += 2) out[i] = static_cast<uint8_t>((in[0] & 15) | in[1] << 4);
}

void unpack_nibbles(const Operation& operation, std::byte* registers) {
  const uint8_t* in = at<uint8_t>(registers, operation.a);
  auto* out = at<uint8_t>(registers, operation.out);
  for (int i = 0; i < operation.count; ++i, out += 2) {
    out[0] = in[i] & 15;
    out[1] = in[i] >> 4;
  }
}

}  // namespace convjit::sim

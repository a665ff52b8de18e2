#include "backend/cpu/casts.h"

#include <bit>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace convjit::cpu {
namespace {

constexpr int kMantissaBits = 23;
constexpr int kBias = 127;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Range limits(Scalar integer) {
  if (integer == Scalar::U8) return {0, 255};
  const int64_t half = int64_t{1} << (bits(integer) - 1);
  return {-half, half - 1};
}

Value is_nan(Function& f, const Value& x) { return f.compare("fcmp uno", x, x); }
Value pattern_of(Function& f, const Value& x) { return f.convert("bitcast", x, "i32"); }

Value resize(Function& f, const Value& x, bool is_signed, const std::string& element) {
  const bool widens = std::stoi(element.substr(1)) > std::stoi(x.element.substr(1));
  return f.convert(!widens ? "trunc" : is_signed ? "sext" : "zext", x, element);
}

bool is_signed(Scalar integer) { return integer != Scalar::U8 && integer != Scalar::Bool; }

Value from_half(Function& f, const Value& pattern) {
  return f.convert("fpext", f.convert("bitcast", pattern, "half"), "float");
}

// F32 holds every value of the narrow floats.
Value widen(Function& f, const Value& x, Scalar from) {
  switch (from) {
    case Scalar::F16: return from_half(f, x);
    case Scalar::BF16: return f.convert("bitcast", f.binary("shl", f.convert("zext", x, "i32"), 16), "float");
    case Scalar::E5M2: return from_half(f, f.binary("shl", f.convert("zext", x, "i16"), 8));
    case Scalar::E4M3: {
      // As a half with a leading zero in its exponent, the value is 256 times too small.
      const Value half = f.binary("and", f.binary("shl", f.convert("sext", x, "i16"), 7), 0xBF80);
      const Value small = from_half(f, half);
      const Value value = f.binary("fmul", small, real_like(small, 256));
      const Value nan = f.compare("icmp eq", f.binary("and", x, 0x7F), integer_like(x, 0x7F));
      return f.select(nan, real_like(value, kNan), value);
    }
    case Scalar::E8M0: {
      const Value normal = f.binary("shl", f.convert("zext", x, "i32"), kMantissaBits);
      const Value pattern = f.intrinsic("umax", {normal, integer_like(normal, 1 << (kMantissaBits - 1))});
      const Value value = f.convert("bitcast", pattern, "float");
      return f.select(f.compare("icmp eq", x, integer_like(x, 0xFF)), real_like(value, kNan), value);
    }
    default: fail_internal("the CPU back end cannot convert from {}", name(from));
  }
}

// Rounds to odd, which leaves a second rounding to fewer bits equal to a single one.
Value to_odd_float(Function& f, const Value& x) {
  const Value nearest = f.convert("fptrunc", x, "float");
  const Value back = f.convert("fpext", nearest, "double");
  const Value rounded_away = f.compare("fcmp ogt", f.intrinsic("fabs", {back}), f.intrinsic("fabs", {x}));
  const Value truncated = f.binary("sub", pattern_of(f, nearest), f.convert("zext", rounded_away, "i32"));
  const Value inexact = f.convert("zext", f.compare("fcmp one", back, x), "i32");
  return f.convert("bitcast", f.binary("or", truncated, inexact), "float");
}

// Rounds a pattern to nearest even, for its `count` low bits to be dropped.
Value round_bits(Function& f, const Value& pattern, int count) {
  const Value even = f.compare("icmp eq", f.binary("and", pattern, 1 << count), integer_like(pattern, 0));
  const int half = 1 << (count - 1);
  return f.binary("add", pattern,
                  f.select(even, integer_like(pattern, half - 1), integer_like(pattern, half)));
}

Value to_byte_float(Function& f, const Value& x, int mantissa_bits, int bias, float largest) {
  const Value pattern = pattern_of(f, x);
  const Value magnitude = f.intrinsic(
      "umin", {f.binary("and", pattern, 0x7FFFFFFF), integer_like(pattern, std::bit_cast<int32_t>(largest))});
  const int dropped = kMantissaBits - mantissa_bits;
  const Value normal = f.binary(
      "lshr", round_bits(f, f.binary("sub", magnitude, (kBias - bias) << kMantissaBits), dropped), dropped);
  // Adding a number whose last place is the subnormals' spacing makes the hardware round to them.
  const Value anchor = real_like(x, std::ldexp(1.0, 1 - bias - mantissa_bits + kMantissaBits));
  const Value anchored = f.binary("fadd", f.convert("bitcast", magnitude, "float"), anchor);
  const Value subnormal = f.binary("and", pattern_of(f, anchored), 0xFF);
  const Value is_subnormal =
      f.compare("icmp slt", magnitude, integer_like(pattern, (kBias + 1 - bias) << kMantissaBits));
  const Value code =
      f.select(is_nan(f, x), integer_like(pattern, 0x7F), f.select(is_subnormal, subnormal, normal));
  return f.convert("trunc", f.binary("or", code, f.binary("and", f.binary("lshr", pattern, 24), 0x80)), "i8");
}

Value narrow(Function& f, const Value& x, Scalar to) {
  switch (to) {
    case Scalar::F16: return f.convert("bitcast", f.convert("fptrunc", x, "half"), "i16");
    case Scalar::BF16: {
      const Value pattern = pattern_of(f, x);
      const Value quiet = f.binary("or", pattern, 0x400000);
      const Value rounded = f.select(is_nan(f, x), quiet, round_bits(f, pattern, 16));
      return f.convert("trunc", f.binary("lshr", rounded, 16), "i16");
    }
    case Scalar::E4M3: return to_byte_float(f, x, 3, 7, 448);
    case Scalar::E5M2: return to_byte_float(f, x, 2, 15, 57344);
    default: fail_internal("the CPU back end cannot convert to {}", name(to));
  }
}

// llvm.fptosi.sat says the same, but x86 runs it one lane at a time.
Value to_integer(Function& f, const Value& x, Scalar to) {
  const Value result = f.shape({to, x.lanes});
  if (to == Scalar::Index) {
    const std::string name = format("fptosi.sat.{}.{}", mangled(result), mangled(x));
    return f.pure(result, f.call(result.type(), name, {f.intrinsic("roundeven", {x})}));
  }
  const Range range = limits(to);
  const Value low = real_like(x, static_cast<double>(range.min));
  const Value high = real_like(x, static_cast<double>(range.max));
  // A NaN takes the lower limit, which serves where that is zero.
  const Value number = range.min == 0 ? x : f.select(is_nan(f, x), real_like(x, 0), x);
  const Value raised = f.select(f.compare("fcmp ogt", number, low), number, low);
  const Value below = f.compare("fcmp olt", raised, high);
  if (to == Scalar::S32) {
    // F32 does not hold the largest S32, so it is chosen after the conversion.
    const Value whole = f.convert("fptosi", f.intrinsic("roundeven", {raised}), "i32");
    return f.select(below, whole, integer_like(result, range.max));
  }
  // Beside a number whose last place is 1, the hardware rounds it into the low bits.
  const bool wide = x.element == "double";
  const Value anchored =
      f.binary("fadd", f.select(below, raised, high), real_like(x, wide ? 0x1.8p52 : 0x1.8p23));
  return f.convert("trunc", f.convert("bitcast", anchored, wide ? "i64" : "i32"), result.element);
}

Value between_integers(Function& f, const Value& x, Scalar from, Scalar to) {
  const std::string element = f.shape({to}).element;
  if (bits(to) >= 32 || from == Scalar::Bool) return resize(f, x, is_signed(from), element);
  const Value wide = bits(from) >= 32 ? x : resize(f, x, is_signed(from), "i32");
  const Range range = limits(to);
  if (bits(from) < bits(to)) return resize(f, wide, true, element);
  return resize(f, f.clamp(wide, range.min, range.max), true, element);
}

// An F32 or F64 of the same value, unless `to` is that type: then the one rounding has happened.
Value to_real(Function& f, const Value& x, Scalar from, Scalar to) {
  if (from == Scalar::F32 || from == Scalar::F64) return x;
  if (is_float(from)) return widen(f, x, from);
  if (bits(from) < 32) return f.convert("sitofp", resize(f, x, is_signed(from), "i32"), "float");
  return f.convert("sitofp", x, to == Scalar::F32 ? "float" : "double");
}

}  // namespace

Value print_cast(Function& f, const Value& value, Scalar from, Scalar to) {
  if (from == to) return value;
  if (!is_float(from) && to == Scalar::Bool) return f.compare("icmp ne", value, integer_like(value, 0));
  if (!is_float(from) && !is_float(to)) return between_integers(f, value, from, to);

  const Value real = to_real(f, value, from, to);
  if (to == Scalar::Bool) return f.compare("fcmp une", real, real_like(real, 0));
  if (!is_float(to)) return to_integer(f, real, to);
  if (to == Scalar::F64) return f.convert("fpext", real, "double");
  if (to == Scalar::F32) return f.convert("fptrunc", real, "float");
  return narrow(f, real.element == "double" ? to_odd_float(f, real) : real, to);
}

}  // namespace convjit::cpu

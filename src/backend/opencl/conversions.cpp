// Op::Cast. A lane is first widened exactly to int, long, float or double, and then rounded once. A value
// that reaches a narrow float by way of float is rounded to odd on the way, which leaves the last rounding
// exact. Nothing here needs cl_khr_fp16.
#include <bit>

#include "backend/opencl/text.h"
#include "support/text.h"

namespace convjit::opencl {
namespace {

struct Wide {
  std::string value;
  std::string_view type;

  bool is_real() const { return type == "float" || type == "double"; }
};

// Calls a function of one argument `x`, which it defines.
std::string call(Text& text, std::string_view result, std::string_view name, const Wide& argument,
                 std::string_view body) {
  text.define(format("{} {}({} x) {{\n  {}\n}}", result, name, argument.type, body));
  return format("{}({})", name, argument.value);
}

Wide widen(Text& text, const std::string& value, Scalar from, int index_bits) {
  const std::string_view type = c_type(from, index_bits);
  const auto decode = [&](std::string_view body) {
    return Wide{call(text, "float", format("from_{}", name(from)), {value, type}, body), "float"};
  };
  switch (from) {
    case Scalar::F64:
    case Scalar::F32: return {value, type};
    case Scalar::BF16: return decode("return as_float((uint)x << 16);");
    case Scalar::F16: return decode("return vload_half(0, (const private half*)&x);");
    case Scalar::E5M2:
      return decode("const ushort wide = x << 8;\n  return vload_half(0, (const private half*)&wide);");
    case Scalar::E4M3:
      return decode(
          "const ushort scaled = (x & 0x80) << 8 | (x & 0x7f) << 7;\n"
          "  return (x & 0x7f) == 0x7f ? NAN : vload_half(0, (const private half*)&scaled) * 256.0f;");
    case Scalar::E8M0: return decode("return as_float((uint)x << 23 | (x == 0 || x == 255 ? 0x400000 : 0));");
    case Scalar::Index: return {as_signed(value, type), type.substr(1)};
    default: return {"(int)" + value, "int"};
  }
}

Wide round_to_odd(Text& text, const Wide& x) {
  // The sum of the bits and -1 is the next float towards zero.
  return {call(text, "float", format("odd_float_from_{}", x.type), x,
               format("const float near = (float)x;\n"
                      "  const {0} back = {1};\n"
                      "  const bool beyond = x < 0 ? back < x : back > x{2};\n"
                      "  return as_float((as_uint(near) - beyond) | (beyond || back != x));",
                      x.type, x.is_real() ? "near" : format("convert_{}_sat(near)", x.type),
                      x.is_real() ? "" : format(" || near == 0x1p{}f", x.type == "int" ? 31 : 63))),
          "float"};
}

std::string encode_fp8(int mantissa, int bias, float largest) {
  const int dropped = 23 - mantissa;
  return format(
      "const uint size = min(as_uint(x) & 0x7fffffffu, {:#x}u);\n"
      "  const uint normal = ((size + {:#x}u + (size >> {} & 1)) >> {}) - {}u;\n"
      "  const uint subnormal = (uint)rint(as_float(size) * 0x1p{}f);\n"
      "  return isnan(x) ? 0x7f : (as_uint(x) >> 24 & 0x80) | (size < {:#x}u ? subnormal : normal);",
      std::bit_cast<uint32_t>(largest), (1 << (dropped - 1)) - 1, dropped, dropped, (127 - bias) << mantissa,
      bias - 1 + mantissa, (128 - bias) << 23);
}

// The body of the function that rounds a float.
std::string encoder(Scalar to, const Target& target) {
  switch (to) {
    // With a branch for each result, Intel's compiler would copy the operands of every dpas.
    case Scalar::BF16:
      return target.bf16_rounding
                 ? "return intel_convert_bfloat16_as_ushort(x);"
                 : "const uint bits = as_uint(x);\n"
                   "  return select((bits + 0x7fff + (bits >> 16 & 1)) >> 16, 0x7fc0u, isnan(x));";
    case Scalar::F16: return "ushort bits;\n  vstore_half_rte(x, 0, (private half*)&bits);\n  return bits;";
    case Scalar::E4M3: return encode_fp8(3, 7, 448);
    case Scalar::E5M2: return encode_fp8(2, 15, 57344);
    default:  // All up to 1.5 * 2^-127, negative numbers included, gives the lowest code of e8m0.
      return "const uint bits = as_uint(x);\n"
             "  return isnan(x) ? 255 : as_int(x) <= 0x600000 ? 0 : min((bits + 0x3fffff + (bits >> 23 & 1)) "
             ">> 23, 254u);";
  }
}

}  // namespace

std::string convert(Text& text, const std::string& value, Scalar from, Scalar to, int index_bits) {
  if (from == to) return value;
  Wide x = widen(text, value, from, index_bits);
  const std::string_view type = c_type(to, index_bits);
  if (to == Scalar::Bool) return format("({} != 0)", x.value);
  if (is_float(to) && bits(to) >= 32) return x.type == type ? x.value : format("({}){}", type, x.value);
  if (is_float(to)) {
    if (x.type != "float") x = bits(from) < 32 ? Wide{"(float)" + x.value, "float"} : round_to_odd(text, x);
    return call(text, type, format("to_{}", name(to)), x, encoder(to, text.target()));
  }
  if (!x.is_real())
    return bits(to) >= 32 ? format("({}){}", type, x.value) : format("convert_{}_sat({})", type, x.value);
  // Not every driver turns NaN into 0, as the specification asks.
  const std::string_view integer = bits(to) >= 32 ? type.substr(1) : type;
  return call(text, type, format("{}_from_{}", integer, x.type), x,
              format("return isnan(x) ? 0 : convert_{}_sat(rint(x));", integer));
}

}  // namespace convjit::opencl

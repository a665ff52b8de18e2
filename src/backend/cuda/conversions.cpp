// Op::Cast. Every lane is first widened exactly to s32, s64, f32 or f64, and then rounded once. A value that
// reaches a narrow float by way of f32 is rounded to odd on the way, which leaves the last rounding exact.
#include <bit>

#include "backend/cuda/vectors.h"
#include "support/error.h"

namespace convjit::cuda {
namespace {

// A lane as Bool, S32, Index (of 64 bits), F32 or F64.
struct Wide {
  Operand value;
  Scalar type;
};

std::string_view ptx_type(Scalar wide) { return wide == Scalar::Index ? "s64" : name(wide); }

Register kind_of(Scalar wide) { return bits(wide) == 64 ? Register::B64 : Register::B32; }
std::string hex(uint32_t value) { return format("{:#x}", value); }
uint32_t power_of_two(int exponent) { return static_cast<uint32_t>(127 + exponent) << 23; }
std::string real(uint32_t pattern) { return format("0f{:08X}", pattern); }

class Converter {
 public:
  explicit Converter(Assembly& assembly) : assembly_(assembly) {}

  Wide widen(const Lane& lane, Scalar type) {
    const int at = lane.byte;
    switch (type) {
      case Scalar::BF16:
        return {at == 0 ? word("shl.b32", {lane.word, "16"}) : word("and.b32", {lane.word, "0xffff0000"}),
                Scalar::F32};
      case Scalar::F16: return {from_half(lane), Scalar::F32};
      case Scalar::E5M2:  // the upper byte of an f16
        return {from_half({word("prmt.b32", {lane.word, "0", hex(0x4404 | at << 4)})}), Scalar::F32};
      case Scalar::E4M3: return {from_e4m3(lane), Scalar::F32};
      case Scalar::E8M0: return {from_e8m0(lane), Scalar::F32};
      case Scalar::S16: return {field(lane, "bfe.s32", "16"), Scalar::S32};
      case Scalar::S8: return {field(lane, "bfe.s32", "8"), Scalar::S32};
      case Scalar::U8: return {field(lane, "bfe.u32", "8"), Scalar::S32};
      case Scalar::Bool: return {word("selp.b32", {"1", "0", lane.word}), Scalar::S32};
      default: return {lane.word, type};
    }
  }

  // To Bool, an integer, F32 or F64, in the low bits of a register.
  Operand convert(const Wide& x, Scalar to) {
    if (x.type == to) return x.value;
    const std::string_view from = ptx_type(x.type);
    if (to == Scalar::Bool) {
      if (!is_float(x.type)) return test(format("setp.ne.{}", from), {x.value, "0"});
      return test(format("setp.neu.{}", from), {x.value, "0.0"});
    }
    if (is_float(to)) {
      const bool is_exact = to == Scalar::F64 && x.type == Scalar::F32;
      return assembly_.compute(kind_of(to), format("cvt{}.{}.{}", is_exact ? "" : ".rn", name(to), from),
                               {x.value});
    }
    if (bits(to) < 32) return saturate(x, to);
    if (!is_float(x.type))
      return assembly_.compute(kind_of(to), format("cvt.{}.{}", ptx_type(to), from), {x.value});
    Operand result = assembly_.compute(kind_of(to), format("cvt.rni.{}.{}", ptx_type(to), from), {x.value});
    if (x.type == Scalar::F32 && to == Scalar::S32) return result;
    // With 64 bits on either side, the hardware turns NaN into the lowest integer.
    const Operand is_nan = test(format("setp.nan.{}", from), {x.value, x.value});
    return assembly_.compute(kind_of(to), format("selp.{}", ptx_type(to)), {"0", result, is_nan});
  }

  Operand round_to_odd(const Wide& x, bool fits_f32) {
    if (x.type == Scalar::F32 || fits_f32) return convert(x, Scalar::F32);
    const std::string_view from = ptx_type(x.type);
    const Operand cut = word(format("cvt.rz.f32.{}", from), {x.value});
    const Operand back = assembly_.compute(
        kind_of(x.type), format("cvt{}.{}.f32", is_float(x.type) ? "" : ".rzi", from), {cut});
    const Operand is_inexact = test(format("setp.ne.{}", from), {back, x.value});
    return word("or.b32", {cut, word("selp.b32", {"1", "0", is_inexact})});
  }

  // Two f32 to a narrow float type.
  std::array<Lane, 2> narrow(const Operand& low, const Operand& high, Scalar to) {
    if (bits(to) == 16) {
      const Operand pair = word(format("cvt.rn.{}x2.f32", name(to)), {high, low});
      return {{{pair, 0}, {pair, 2}}};
    }
    if (to != Scalar::E8M0 && assembly_.capability() >= 90) {
      const auto* opcode = to == Scalar::E4M3 ? "cvt.rn.satfinite.e4m3x2.f32" : "cvt.rn.satfinite.e5m2x2.f32";
      const Operand pair = word("cvt.u32.u16", {assembly_.compute(Register::B16, opcode, {high, low})});
      return {{{pair, 0}, {pair, 1}}};
    }
    const auto one = [&](const Operand& x) { return to == Scalar::E8M0 ? to_e8m0(x) : to_fp8(x, to); };
    const Operand first = one(low);
    return {{{first}, {low == high ? first : one(high)}}};
  }

 private:
  Operand word(std::string_view opcode, Assembly::List sources) {
    return assembly_.compute(Register::B32, opcode, sources);
  }
  Operand test(std::string_view opcode, Assembly::List sources) {
    return assembly_.compute(Register::Predicate, opcode, sources);
  }
  Operand field(const Lane& lane, std::string_view opcode, std::string_view width) {
    return word(opcode, {lane.word, std::to_string(8 * lane.byte), width});
  }

  Operand half(const Lane& lane) {
    const Operands halves{assembly_.temporary(Register::B16), assembly_.temporary(Register::B16)};
    assembly_.emit("mov.b32", {braces(halves), lane.word});
    return halves[lane.byte / 2];
  }
  Operand from_half(const Lane& lane) { return word("cvt.f32.f16", {half(lane)}); }

  Operand from_e4m3(const Lane& lane) {
    if (assembly_.capability() >= 90) {
      return from_half({word("cvt.rn.f16x2.e4m3x2", {half(lane)}), lane.byte % 2 * 2});
    }
    // Moved into the fields of an f32, the number is 2^120 too small, subnormal or not.
    const Operand shifted = word("shl.b32", {field(lane, "bfe.s32", "8"), "20"});
    const Operand value =
        word("mul.rn.f32", {word("and.b32", {shifted, "0x87f00000"}), real(power_of_two(120))});
    const Operand is_nan = test("setp.eq.b32", {word("and.b32", {shifted, "0x07f00000"}), "0x07f00000"});
    return word("selp.b32", {"0x7fffffff", value, is_nan});
  }

  // 2^-127 is subnormal, and 255 is NaN: both need the top bit of the mantissa.
  Operand from_e8m0(const Lane& lane) {
    const Operand code = field(lane, "bfe.u32", "8");
    const Operand is_edge = test("setp.ge.u32", {word("sub.s32", {code, "1"}), "254"});
    return word("or.b32", {word("shl.b32", {code, "23"}), word("selp.b32", {"0x400000", "0", is_edge})});
  }

  Operand saturate(const Wide& x, Scalar to) {
    const int64_t lowest = to == Scalar::U8 ? 0 : -(int64_t{1} << (bits(to) - 1));
    const int64_t highest = lowest + (int64_t{1} << bits(to)) - 1;
    const Operand integer =
        x.type == Scalar::Index ? word("cvt.sat.s32.s64", {x.value}) : convert(x, Scalar::S32);
    return word("min.s32", {word("max.s32", {integer, std::to_string(lowest)}), std::to_string(highest)});
  }

  // The bits of `magnitude` above the lowest `dropped`, rounded to nearest even.
  Operand round_bits(const Operand& magnitude, int dropped) {
    const Operand is_odd = word("bfe.u32", {magnitude, std::to_string(dropped), "1"});
    const Operand biased =
        word("add.s32", {word("add.s32", {magnitude, is_odd}), hex((1U << (dropped - 1)) - 1)});
    return word("shr.u32", {biased, std::to_string(dropped)});
  }

  Operand to_fp8(const Operand& x, Scalar to) {
    const int mantissa = to == Scalar::E4M3 ? 3 : 2;
    const int bias = to == Scalar::E4M3 ? 7 : 15;
    const auto largest = std::bit_cast<uint32_t>(to == Scalar::E4M3 ? 448.0F : 57344.0F);
    const Operand magnitude = word("min.u32", {word("and.b32", {x, "0x7fffffff"}), hex(largest)});
    const Operand normal =
        word("sub.s32", {round_bits(magnitude, 23 - mantissa), hex((127 - bias) << mantissa)});
    const Operand subnormal =
        word("cvt.rni.s32.f32", {word("mul.rn.f32", {magnitude, real(power_of_two(bias - 1 + mantissa))})});
    const Operand is_small = test("setp.lt.u32", {magnitude, hex(power_of_two(1 - bias))});
    const Operand sign = word("and.b32", {word("shr.u32", {x, "24"}), "0x80"});
    const Operand code = word("or.b32", {word("selp.b32", {subnormal, normal, is_small}), sign});
    return word("selp.b32", {"0x7f", code, test("setp.nan.f32", {x, x})});
  }

  // All up to 1.5 * 2^-127, negative numbers included, gives the lowest code.
  Operand to_e8m0(const Operand& x) {
    const Operand rounded = word("min.u32", {round_bits(x, 23), "254"});
    const Operand code = word("selp.b32", {rounded, "0", test("setp.gt.s32", {x, "0x600000"})});
    return word("selp.b32", {"0xff", code, test("setp.nan.f32", {x, x})});
  }

  Assembly& assembly_;
};

}  // namespace

Operands Vectors::cast(const Operands& words, ValueType from, Scalar to) {
  ensure(to != Scalar::E2M1, "the PTX printer cannot convert to fp4");
  const Scalar source = storage(from.scalar);
  const Scalar destination = storage(to);
  if (source == destination) return words;

  Converter converter(assembly_);
  std::vector<Wide> wide;
  for (const Lane& lane : lanes(words, from)) wide.push_back(converter.widen(lane, source));
  std::vector<Lane> result;
  if (!is_float(destination) || bits(destination) >= 32) {
    for (const Wide& x : wide) result.push_back({converter.convert(x, destination)});
    return pack(result, to);
  }
  const bool fits_f32 = bits(source) < 32;
  for (size_t i = 0; i < wide.size(); i += 2) {
    const Operand low = converter.round_to_odd(wide[i], fits_f32);
    const Operand high = i + 1 < wide.size() ? converter.round_to_odd(wide[i + 1], fits_f32) : low;
    for (Lane& lane : converter.narrow(low, high, destination)) result.push_back(std::move(lane));
  }
  result.resize(wide.size());
  return pack(result, to);
}

}  // namespace convjit::cuda

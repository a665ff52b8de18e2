#include "backend/cpu/dots.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/cpu/shuffles.h"
#include "support/error.h"
#include "target/dot.h"

namespace convjit::cpu {
namespace {

constexpr int kFewestLanes = 4;

struct Intrinsic {
  std::string_view target;
  Scalar a;
  Scalar b;
  std::string_view feature;
  std::string_view name;     // up to its width
  std::string_view element;  // of its factors
};

constexpr Intrinsic kIntrinsics[] = {
    {"avx512", Scalar::U8, Scalar::S8, "+avx512vnni", "x86.avx512.vpdpbusd", "i32"},
    {"avx512", Scalar::BF16, Scalar::BF16, "+avx512bf16", "x86.avx512bf16.dpbf16ps", "bfloat"},
    {"avx2", Scalar::U8, Scalar::S8, "+avxvnni", "x86.avx512.vpdpbusd", "i32"},
    {"neon", Scalar::S8, Scalar::S8, "+dotprod", "aarch64.neon.sdot", "i8"},
    {"neon", Scalar::U8, Scalar::U8, "+dotprod", "aarch64.neon.udot", "i8"},
    {"neon", Scalar::U8, Scalar::S8, "+i8mm", "aarch64.neon.usdot", "i8"},
};

// `count` lanes from `first`, in a vector of `lanes`.
Value part(Function& f, const Value& vector, int first, int count, int lanes) {
  std::vector<int64_t> picks(lanes, -1);
  std::iota(picks.begin(), picks.begin() + count, first);
  return f.shuffle(vector, vector.with("undef"), picks);
}

// LLVM finds x86's pmaddwd in this, and other chips' widening multiplications.
Value multiply_pairs(Function& f, const Value& left, const Value& right, const Value& sum) {
  const Value wide = f.convert("sext", left, "i32");
  const Value products = f.binary("mul", wide, f.convert("sext", right, "i32"));
  const auto every_other = [&](int first) {
    std::vector<int64_t> picks;
    for (int lane = first; lane < products.lanes; lane += 2) picks.push_back(lane);
    return f.shuffle(products, products.with("undef"), picks);
  };
  const Value even = every_other(0);
  return f.binary("add", sum, f.binary("add", even, every_other(1)));
}

}  // namespace

Value print_dot_product(Function& f, const Target& target, const instruction::DotProduct& dot, Value left,
                        Value right, const Value& sum) {
  if (dot.a == Scalar::S16) return multiply_pairs(f, left, right, sum);
  const auto* intrinsic = std::ranges::find_if(kIntrinsics, [&](const Intrinsic& i) {
    return i.target == target.name && std::minmax(i.a, i.b) == std::minmax(dot.a, dot.b);
  });
  ensure(intrinsic != std::end(kIntrinsics) && has_dot(target, dot.a, dot.b), "the CPU has this dot product");
  if (intrinsic->a != dot.a) std::swap(left, right);

  const int depth = dot.depth();
  const int most = target.vector_bytes / 4;
  std::vector<Value> parts;
  for (int first = 0; first < sum.lanes; first += most) {
    const int count = std::min(most, sum.lanes - first);
    const int lanes = std::max(kFewestLanes, static_cast<int>(std::bit_ceil<unsigned>(count)));
    const Value factor{"", std::string(intrinsic->element),
                       intrinsic->element == "i32" ? lanes : lanes * depth};
    std::vector<Value> operands = {part(f, sum, first, count, lanes)};
    for (const Value& side : {left, right})
      operands.push_back(f.bitcast(part(f, side, first * depth, count * depth, lanes * depth), factor));
    const std::string width = intrinsic->name.starts_with("x86")
                                  ? std::to_string(32 * lanes)
                                  : mangled(operands[0]) + "." + mangled(factor);
    parts.push_back(
        f.pure(operands[0], f.call(operands[0].type(), format("{}.{}", intrinsic->name, width), operands)));
  }
  std::vector<int64_t> all(sum.lanes);
  std::iota(all.begin(), all.end(), 0);
  return print_shuffle(f, parts, all, 32);
}

std::string dot_features(const Target& target) {
  std::set<std::string_view> features;
  for (const Intrinsic& intrinsic : kIntrinsics) {
    if (intrinsic.target == target.name && has_dot(target, intrinsic.a, intrinsic.b))
      features.insert(intrinsic.feature);
  }
  return join(features, ",");
}

}  // namespace convjit::cpu

#include "backend/cuda/vectors.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/error.h"

namespace convjit::cuda {
namespace {

bool is_packed(Scalar scalar) { return scalar != Scalar::Bool && bits(scalar) < 32; }

}  // namespace

Scalar Vectors::storage(Scalar scalar) const {
  return scalar == Scalar::Index && index_bits_ == 32 ? Scalar::S32 : scalar;
}

Register Vectors::kind(Scalar scalar) const {
  if (scalar == Scalar::Bool) return Register::Predicate;
  return bits(storage(scalar)) == 64 ? Register::B64 : Register::B32;
}

std::string_view Vectors::raw_type(Scalar scalar) const {
  if (scalar == Scalar::Bool) return "pred";
  return kind(scalar) == Register::B64 ? "b64" : "b32";
}

size_t Vectors::count(ValueType type) {
  return is_packed(type.scalar) ? ceil_div(int64_t{type.lanes} * bits(type.scalar), int64_t{32}) : type.lanes;
}

std::vector<Lane> Vectors::lanes(const Operands& words, ValueType type) {
  ensure(type.scalar != Scalar::E2M1, "the PTX printer cannot address fp4 lanes");
  const int size = is_packed(type.scalar) ? bytes(type.scalar) : 4;
  std::vector<Lane> result;
  result.reserve(type.lanes);
  for (int i = 0; i < type.lanes; i++) result.push_back({words[i * size / 4], i * size % 4});
  return result;
}

Operands Vectors::pack(std::span<const Lane> lanes, Scalar scalar) {
  Operands words;
  if (!is_packed(scalar)) {
    for (const Lane& lane : lanes) words.push_back(lane.word);
    return words;
  }
  std::vector<Lane> pending;
  for (size_t i = 0; i < lanes.size(); i++) {
    for (int byte = 0; byte < bytes(scalar); byte++) pending.push_back({lanes[i].word, lanes[i].byte + byte});
    if (pending.size() < 4 && i + 1 < lanes.size()) continue;
    words.push_back(gather(pending));
    pending.clear();
  }
  return words;
}

// prmt picks each byte of its result from two words, so every source after the first costs one.
Operand Vectors::gather(std::span<const Lane> bytes) {
  std::vector<Lane> places(bytes.begin(), bytes.end());
  while (true) {
    const Operand first = places[0].word;
    const auto other = std::ranges::find_if(places, [&](const Lane& place) { return place.word != first; });
    const Operand second = other == places.end() ? first : other->word;
    bool in_place = first == second;
    int selector = 0;
    for (int i = 0; i < std::ssize(places); i++) {
      in_place = in_place && places[i].byte == i;
      selector |= (places[i].byte + (places[i].word == first ? 0 : 4)) << (4 * i);
    }
    if (in_place) return first;
    const Operand merged =
        assembly_.compute(Register::B32, "prmt.b32", {first, second, format("{:#06x}", selector)});
    for (int i = 0; i < std::ssize(places); i++) {
      if (places[i].word == first || places[i].word == second) places[i] = {merged, i};
    }
  }
}

Operands Vectors::constant(const Expr& e) {
  const Scalar scalar = e->type.scalar;
  if (scalar == Scalar::Index) {
    return {std::to_string(index_bits_ == 32 ? static_cast<int32_t>(e->integer) : e->integer)};
  }
  uint64_t pattern = is_float(scalar) ? encode(scalar, e->real) : static_cast<uint64_t>(e->integer);
  if (scalar != Scalar::Bool && bits(scalar) <= 32) {
    pattern &= (uint64_t{1} << bits(scalar)) - 1;
    for (int filled = bits(scalar); filled < 32; filled *= 2) pattern |= pattern << filled;
  }
  const Operand word =
      assembly_.compute(kind(scalar), format("mov.{}", raw_type(scalar)), {format("{:#x}", pattern)});
  return Operands(count(e->type), word);
}

Operands Vectors::bitcast(const Operands& words, ValueType from, ValueType to) {
  ensure(from.scalar != Scalar::Bool && to.scalar != Scalar::Bool, "Bool has no bits to cast");
  ensure(storage(from.scalar) == from.scalar && storage(to.scalar) == to.scalar,
         "a 32-bit Index has no 64 bits");
  if (kind(from.scalar) == kind(to.scalar)) return words;
  Operands result;
  if (kind(to.scalar) == Register::B64) {
    for (size_t i = 0; i < words.size(); i += 2) {
      result.push_back(assembly_.compute(Register::B64, "mov.b64", {braces({words[i], words[i + 1]})}));
    }
    return result;
  }
  for (const Operand& word : words) {
    const Operands halves{assembly_.temporary(Register::B32), assembly_.temporary(Register::B32)};
    assembly_.emit("mov.b64", {braces(halves), word});
    result.insert(result.end(), halves.begin(), halves.end());
  }
  return result;
}

}  // namespace convjit::cuda

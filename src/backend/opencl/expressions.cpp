#include "backend/opencl/expressions.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"

namespace convjit::opencl {
namespace {

std::pair<const Expr*, int> shuffled_lane(const Expr& shuffle, int index) {
  auto lane = static_cast<int>(shuffle->integers[index]);
  const Expr* operand = shuffle->operands.data();
  for (; lane >= (*operand)->type.lanes; ++operand) lane -= (*operand)->type.lanes;
  return {operand, lane};
}

bool only_rearranges(const Expr& e) {
  if (e->op == Op::Variable) return e->variability != Variability::Mutable;
  return e->op == Op::Constant || ((e->op == Op::Shuffle || e->op == Op::Bitcast) &&
                                   std::ranges::all_of(e->operands, only_rearranges));
}

std::string reinterpret(const std::string& value, std::string_view from, std::string_view to) {
  return from == to ? value : format("as_{}({})", to, value);
}

}  // namespace

std::string bare(const std::string& expression) {
  int depth = 0;
  for (size_t i = 0; i + 1 < expression.size(); i++) {
    depth += expression[i] == '(' ? 1 : expression[i] == ')' ? -1 : 0;
    if (depth == 0) return expression;
  }
  return depth == 1 ? expression.substr(1, expression.size() - 2) : expression;
}

bool Held::is_array() const {
  return count > 1 && (count > 16 || !std::has_single_bit<unsigned>(count) || unit == "bool");
}

std::string Held::at(int index) const {
  return count == 1 ? name : is_array() ? format("{}[{}]", name, index) : format("{}.s{:x}", name, index);
}

std::string Held::declaration() const {
  return is_array() ? format("{} {}[{}]", unit, name, count)
                    : format("{} {}", vector_type(unit, count), name);
}

std::string Held::initialiser(const std::vector<std::string>& units) const {
  const std::string list = join(units, ", ", bare);
  return count == 1 ? list : is_array() ? "{" + list + "}" : format("({}{})({})", unit, count, list);
}

ExpressionPrinter::ExpressionPrinter(Text& text, const Kernel& kernel)
    : text_(text), index_bits_(kernel.index_bits), shared_(text.fresh("shared")) {
  for (const Pointer& pointer : kernel.pointers) pointers_.push_back(text.fresh(pointer.name));
}

int ExpressionPrinter::size_of(Scalar scalar) const {
  return scalar == Scalar::Index ? index_bits_ / 8 : bytes(scalar);
}

const Held& ExpressionPrinter::declare(const Expr& variable, int word_bytes) {
  const auto [scalar, count] = variable->type;
  const std::string name = text_.fresh(variable->name);
  return variables_[variable.get()] =
             word_bytes == 0
                 ? Held{name, c_type(scalar, index_bits_), size_of(scalar), count}
                 : Held{name, unsigned_type(word_bytes), word_bytes, count * size_of(scalar) / word_bytes};
}

const Held& ExpressionPrinter::held(const Expr& variable) const {
  const auto found = variables_.find(variable.get());
  if (found == variables_.end())
    fail_internal("{} is not declared; was the kernel optimised?", variable->name);
  return found->second;
}

bool ExpressionPrinter::try_alias(const Expr& variable, const Expr& value) {
  if (variable->variability == Variability::Mutable || !only_rearranges(value)) return false;
  aliases_[variable.get()] = value;
  return true;
}

ExpressionPrinter::Byte ExpressionPrinter::trace(const Expr& e, int offset) const {
  if (e->op == Op::Bitcast) return trace(e->operands[0], offset);
  if (e->op == Op::Shuffle) {
    const int size = size_of(e->type.scalar);
    const auto [operand, lane] = shuffled_lane(e, offset / size);
    return trace(*operand, lane * size + offset % size);
  }
  const auto alias = aliases_.find(e.get());
  return alias == aliases_.end() ? Byte{&e, offset} : trace(alias->second, offset);
}

std::string ExpressionPrinter::word(const Expr& e, int word_bytes, int index) {
  const std::string_view type = unsigned_type(word_bytes);
  const Byte first = trace(e, index * word_bytes);
  const Expr& source = *first.source;
  const Held* variable = source->op == Op::Variable ? &held(source) : nullptr;
  const int unit_bytes = variable != nullptr ? variable->unit_bytes : size_of(source->type.scalar);
  bool whole = unit_bytes >= word_bytes && first.offset % word_bytes == 0;
  for (int i = 1; whole && i < word_bytes; i++) {
    const Byte next = trace(e, index * word_bytes + i);
    whole = next.source->get() == source.get() && next.offset == first.offset + i;
  }
  if (!whole) {
    const int half = word_bytes / 2;
    if (const std::optional<std::string> joined = word_bytes == 4 ? joined_halves(e, index) : std::nullopt)
      return *joined;
    return format("as_{}(({}2)({}, {}))", type, unsigned_type(half), word(e, half, 2 * index),
                  word(e, half, 2 * index + 1));
  }
  const std::string unit =
      variable != nullptr ? variable->at(first.offset / unit_bytes) : lane(source, first.offset / unit_bytes);
  if (unit_bytes > word_bytes)
    return format("as_{}{}({}).s{}", type, unit_bytes / word_bytes, unit,
                  first.offset % unit_bytes / word_bytes);
  return reinterpret(unit, variable != nullptr ? variable->unit : c_type(source->type.scalar, index_bits_),
                     type);
}

// Intel's compiler takes twice as many instructions to build a vector of the two.
std::optional<std::string> ExpressionPrinter::joined_halves(const Expr& e, int index) {
  std::string placed[2];
  for (int half = 0; half < 2; half++) {
    const Byte low = trace(e, 4 * index + 2 * half);
    const Byte high = trace(e, 4 * index + 2 * half + 1);
    const Expr& source = *low.source;
    if (source->op != Op::Variable || held(source).unit != "uint" || high.source->get() != source.get() ||
        low.offset % 2 != 0 || high.offset != low.offset + 1)
      return std::nullopt;
    placed[half] = held(source).at(low.offset / 4) + (low.offset / 2 % 2 == half ? ""
                                                      : half == 0                ? " >> 16"
                                                                                 : " << 16");
  }
  return format("bitselect({}, {}, 0xffff0000u)", placed[0], placed[1]);
}

std::string ExpressionPrinter::words(const Expr& e, int word_bytes) {
  const Held vector{"", unsigned_type(word_bytes), word_bytes,
                    e->type.lanes * size_of(e->type.scalar) / word_bytes};
  std::vector<std::string> units;
  for (int i = 0; i < vector.count; i++) units.push_back(word(e, word_bytes, i));
  return vector.initialiser(units);
}

std::vector<std::string> ExpressionPrinter::lanes(const Expr& e) {
  std::vector<std::string> all;
  for (int i = 0; i < e->type.lanes; i++) all.push_back(lane(e, i));
  return all;
}

std::string ExpressionPrinter::signed_index(const Expr& e) {
  if (e->op == Op::Constant && e->integer > INT32_MIN) return std::to_string(e->integer);
  return as_signed(lane(e), c_type(Scalar::Index, index_bits_));
}

std::string ExpressionPrinter::literal(const Expr& e) const {
  const Scalar scalar = e->type.scalar;
  const std::string_view type = c_type(scalar, index_bits_);
  if (scalar == Scalar::Bool) return e->integer != 0 ? "true" : "false";
  if (type == "uint") return format("{}u", static_cast<uint32_t>(e->integer));
  if (type == "ulong") return format("{}ul", static_cast<uint64_t>(e->integer));
  if (!is_float(scalar)) return format("({}){}", type, e->integer);
  const uint64_t pattern = encode(scalar, e->real);
  if (bits(scalar) < 32) return format("({}){:#x}", type, pattern);
  if (!std::isfinite(decode(scalar, pattern)))
    return format("as_{}({:#x}{})", type, pattern, scalar == Scalar::F32 ? "u" : "ul");
  // Both are the shortest decimals that read back exactly.
  std::string number =
      scalar == Scalar::F32 ? format("{}", static_cast<float>(e->real)) : format("{}", e->real);
  if (number.find_first_of(".e") == std::string::npos) number += ".0";
  return scalar == Scalar::F32 ? number + "f" : number;
}

std::string ExpressionPrinter::sum(const Expr& e, int64_t constant) {
  std::string total;
  const auto add = [&](int64_t factor, const std::string& term) {
    total += total.empty() ? (factor < 0 ? "-" : "") : factor < 0 ? " - " : " + ";
    total += term;
  };
  for (size_t i = 0; i < e->operands.size(); i++) {
    const int64_t size = std::abs(e->integers[i]);
    add(e->integers[i],
        size == 1 ? lane(e->operands[i]) : format("{} * {}", lane(e->operands[i]), literal(size)));
  }
  if (constant != 0) add(constant, literal(std::abs(constant)));
  return e->operands.size() == 1 && e->integers[0] == 1 && constant == 0 ? total : "(" + total + ")";
}

std::string ExpressionPrinter::lane(const Expr& e, int index) {
  const Scalar scalar = e->type.scalar;
  const std::string_view type = c_type(scalar, index_bits_);
  if (scalar == Scalar::F64) text_.define("#pragma OPENCL EXTENSION cl_khr_fp64 : enable");
  switch (e->op) {
    case Op::Constant: return literal(e);
    case Op::Sum: return sum(e, e->integer);
    case Op::Cast:
      return convert(text_, lane(e->operands[0], index), e->operands[0]->type.scalar, scalar, index_bits_);
    case Op::Shuffle: {
      const auto [operand, picked] = shuffled_lane(e, index);
      return lane(*operand, picked);
    }
    case Op::Select: {
      const Expr& condition = e->operands[0];
      // C would widen narrow operands to int.
      return format("{}({} ? {} : {})", bits(scalar) < 32 ? format("({})", type) : "",
                    lane(condition, condition->type.lanes > 1 ? index : 0), lane(e->operands[1], index),
                    lane(e->operands[2], index));
    }
    case Op::Variable:
      if (const auto alias = aliases_.find(e.get()); alias != aliases_.end())
        return lane(alias->second, index);
      if (held(e).unit == type) return held(e).at(index);
      [[fallthrough]];
    case Op::Bitcast:
      return reinterpret(word(e, size_of(scalar), index), unsigned_type(size_of(scalar)), type);
    default: return operation(e, index);
  }
}

std::string ExpressionPrinter::operation(const Expr& e, int index) {
  const Scalar scalar = e->operands[0]->type.scalar;
  const std::string_view type = c_type(scalar, index_bits_);
  const bool real = is_float(scalar);
  std::vector<std::string> in;
  for (const Expr& operand : e->operands) in.push_back(lane(operand, index));
  const auto infix = [&](std::string_view symbol) { return format("({} {} {})", in[0], symbol, in[1]); };
  const auto function = [&](std::string_view name) { return format("{}({})", name, join(in, ", ", bare)); };
  const bool orders = e->op == Op::Min || e->op == Op::Max || e->op == Op::Less || e->op == Op::LessEqual;
  if (orders && (scalar == Scalar::S32 || scalar == Scalar::Index)) {
    for (std::string& operand : in) operand = as_signed(operand, type);
  }
  switch (e->op) {
    case Op::Add: return infix("+");
    case Op::Sub: return infix("-");
    case Op::Mul: return infix("*");
    case Op::Div: return infix("/");
    case Op::Mod: return infix("%");
    case Op::MulHigh: return function("mul_hi");
    case Op::Min: return real ? function("fmin") : format("({}){}", type, function("min"));
    case Op::Max: return real ? function("fmax") : format("({}){}", type, function("max"));
    case Op::Fma: return real ? function("fma") : format("({} * {} + {})", in[0], in[1], in[2]);
    case Op::Abs: return function("fabs");
    case Op::Sqrt: return function("sqrt");
    case Op::Round: return function("rint");
    case Op::And: return infix("&");
    case Op::Or: return infix("|");
    case Op::Xor: return infix("^");
    case Op::ShiftLeft: return infix("<<");
    case Op::ShiftRight: return infix(">>");
    case Op::Less:
    case Op::Within: return infix("<");
    case Op::LessEqual: return infix("<=");
    case Op::Equal: return infix("==");
    default: fail_internal("no OpenCL C for operation {}", static_cast<int>(e->op));
  }
}

// With the constant apart, accesses that differ only in it share their address arithmetic. The whole offset
// lies in [0, 2^31), so the rest may be negative beside a positive constant, and may pass 2^31 beside a
// negative one.
std::string ExpressionPrinter::address(int pointer, const Expr& offset) {
  const std::string& base = pointer == Address::kShared ? shared_ : pointers_.at(pointer);
  const int64_t constant = constant_term(offset);
  if (offset->op != Op::Sum || constant == 0 || std::abs(constant) > INT32_MAX)
    return format("({} + {})", base, lane(offset));
  if (constant < 0) return format("({} + {} - {})", base, sum(offset, 0), -constant);
  return format("({} + {} + {})", base, as_signed(sum(offset, 0), c_type(Scalar::Index, index_bits_)),
                constant);
}

}  // namespace convjit::opencl

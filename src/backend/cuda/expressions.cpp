#include "backend/cuda/expressions.h"

#include <algorithm>
#include <numbers>

#include "backend/cuda/entry.h"
#include "support/error.h"

namespace convjit::cuda {

ExpressionPrinter::ExpressionPrinter(Assembly& assembly, const Kernel& kernel)
    : assembly_(assembly), kernel_(kernel), vectors_(assembly, kernel.index_bits), bases_(1) {
  const auto name = [&](std::string_view text, Register kind) { return assembly.named(text, kind, 1)[0]; };
  for (size_t i = 0; i < kernel.tensor_maps.size(); i++) {
    tensor_maps_.push_back(name(kernel.tensor_maps[i].name + "_map", Register::B64));
    const Operand argument = assembly.compute(Register::B64, "mov.b64", {tensor_map_argument(kernel, i)});
    assembly.emit("cvta.param.u64", {tensor_maps_.back(), argument});
  }
  for (size_t i = 0; i < kernel.pointers.size(); i++) {
    pointers_.push_back(name(kernel.pointers[i].name, Register::B64));
    const Operand generic =
        assembly.compute(Register::B64, "ld.param.u64", {format("[{}+{}]", kPointersArgument, 8 * i)});
    assembly.emit("cvta.to.global.u64", {pointers_.back(), generic});
  }
  for (size_t i = 0; i < kernel.parameters.size(); i++) {
    assembly.emit(format("ld.param.u{}", kernel.index_bits),
                  {declare(kernel.parameters[i].variable)[0],
                   format("[{}+{}]", kParametersArgument, i * kernel.index_bits / 8)});
  }
  for (const auto& [number, special] : {std::pair(kernel.block, "%ctaid.x"), {kernel.thread, "%tid.x"}}) {
    if (!number.defined() || number->op != Op::Variable) continue;
    assembly.emit(kernel.index_bits == 32 ? "mov.u32" : "cvt.u64.u32", {declare(number)[0], special});
  }
  if (kernel.shared_bytes > 0) {
    shared_ = name("shared", Register::B32);
    assembly.emit("mov.u32", {shared_, kSharedMemory});
    if (assembly.capability() >= 90) {
      shared_in_16s_ = name("shared_in_16s", Register::B32);
      assembly.emit("bfe.u32", {shared_in_16s_, shared_, "4", "14"});
    }
  }
}

std::string_view ExpressionPrinter::number_type(Scalar scalar) const {
  return vectors_.storage(scalar) == Scalar::Index ? "s64" : name(vectors_.storage(scalar));
}

const Operands& ExpressionPrinter::declare(const Expr& variable) {
  Operands registers =
      assembly_.named(variable->name, vectors_.kind(variable->type.scalar), Vectors::count(variable->type));
  if (variable->variability == Variability::Mutable) {
    mutable_registers_.insert(registers.begin(), registers.end());
  }
  return variables_[variable.get()] = std::move(registers);
}

void ExpressionPrinter::move(const Operands& to, Operands from, Scalar scalar) {
  const std::string opcode = format("mov.{}", vectors_.raw_type(scalar));
  // A vector may be assigned a permutation of itself.
  std::unordered_set<Operand> overwritten;
  for (size_t i = 0; i < to.size(); i++) {
    if (overwritten.contains(from[i])) from[i] = assembly_.compute(vectors_.kind(scalar), opcode, {from[i]});
    if (from[i] != to[i]) overwritten.insert(to[i]);
  }
  for (size_t i = 0; i < to.size(); i++) {
    if (from[i] != to[i]) assembly_.emit(opcode, {to[i], from[i]});
  }
}

Operands ExpressionPrinter::snapshot(const Expr& e) {
  Operands words = print(e);
  const Scalar scalar = e->type.scalar;
  for (Operand& word : words) {
    if (!mutable_registers_.contains(word)) continue;
    word = assembly_.compute(vectors_.kind(scalar), format("mov.{}", vectors_.raw_type(scalar)), {word});
  }
  return words;
}

Operands ExpressionPrinter::print(const Expr& e) {
  if (e->op == Op::Variable) {
    const auto found = variables_.find(e.get());
    if (found == variables_.end()) fail_internal("{} has no register; was the kernel optimised?", e->name);
    return found->second;
  }
  if (const auto found = printed_.find(e.get()); found != printed_.end()) return found->second;
  Operands result = compute(e);
  return printed_[e.get()] = std::move(result);
}

Operands ExpressionPrinter::compute(const Expr& e) {
  switch (e->op) {
    case Op::Constant: return vectors_.constant(e);
    case Op::Sum: {
      const Operand total = terms(e);
      if (e->integer == 0) return {total};
      return {assembly_.compute(vectors_.kind(Scalar::Index), format("add.{}", number_type(Scalar::Index)),
                                {total, vectors_.constant(e->integer)[0]})};
    }
    case Op::Select: return select(e);
    case Op::Cast: return vectors_.cast(print(e->operands[0]), e->operands[0]->type, e->type.scalar);
    case Op::Bitcast: return vectors_.bitcast(print(e->operands[0]), e->operands[0]->type, e->type);
    case Op::Shuffle: return shuffle(e);
    case Op::QuickExp:
    case Op::QuickLogistic: return quick_function(e);
    default: return elementwise(e);
  }
}

// A sum without its constant.
Operand ExpressionPrinter::terms(const Expr& sum) {
  const auto index = [&](std::string_view name, Assembly::List sources) {
    return assembly_.compute(vectors_.kind(Scalar::Index), format("{}.{}", name, number_type(Scalar::Index)),
                             sources);
  };
  Operand total;
  for (size_t i = 0; i < sum->operands.size(); i++) {
    const Operand term = scalar(sum->operands[i]);
    const int64_t coefficient = sum->integers[i];
    if (total.empty() && coefficient == 1) {
      total = term;
    } else if (total.empty()) {
      total = index("mul.lo", {term, vectors_.constant(coefficient)[0]});
    } else if (coefficient == 1 || coefficient == -1) {
      total = index(coefficient == 1 ? "add" : "sub", {total, term});
    } else {
      total = index("mad.lo", {term, vectors_.constant(coefficient)[0], total});
    }
  }
  return total;
}

std::string ExpressionPrinter::opcode(const Expr& e) const {
  const Scalar scalar = e->operands[0]->type.scalar;
  const std::string_view type = number_type(scalar);
  const std::string_view raw = vectors_.raw_type(scalar);
  const int width = bits(vectors_.storage(scalar));
  // An explicit rounding mode also forbids the assembler to contract.
  const bool real = is_float(scalar);
  switch (e->op) {
    case Op::Add: return format("add{}.{}", real ? ".rn" : "", type);
    case Op::Sub: return format("sub{}.{}", real ? ".rn" : "", type);
    case Op::Mul: return format("mul.{}.{}", real ? "rn" : "lo", type);
    case Op::Div: return real ? format("div.rn.{}", type) : format("div.u{}", width);
    case Op::Mod: return format("rem.u{}", width);
    case Op::MulHigh: return "mul.hi.u32";
    case Op::Min: return format("min.{}", type);
    case Op::Max: return format("max.{}", type);
    case Op::Fma: return format("{}.{}", real ? "fma.rn" : "mad.lo", type);
    case Op::Abs: return format("abs.{}", type);
    case Op::Sqrt: return format("sqrt.rn.{}", type);
    case Op::Round: return format("cvt.rni.{}.{}", type, type);
    case Op::And: return format("and.{}", raw);
    case Op::Or: return format("or.{}", raw);
    case Op::Xor: return format("xor.{}", raw);
    case Op::ShiftLeft: return format("shl.{}", raw);
    case Op::ShiftRight: return format("shr.u{}", width);
    case Op::Less: return format("setp.lt.{}", type);
    case Op::LessEqual: return format("setp.le.{}", type);
    case Op::Equal: return format("setp.eq.{}", type);
    case Op::Within: return format("setp.lt.u{}", width);
    default: fail_internal("no PTX for operation {}", static_cast<int>(e->op));
  }
}

Operands ExpressionPrinter::elementwise(const Expr& e) {
  std::vector<Operands> in;
  for (const Expr& operand : e->operands) in.push_back(print(operand));
  const bool shifts = e->op == Op::ShiftLeft || e->op == Op::ShiftRight;
  if (shifts && e->type.scalar == Scalar::Index) in[1] = {to_word(in[1][0])};
  const std::string name = opcode(e);
  const Register kind = vectors_.kind(e->type.scalar);
  Operands result;
  for (int i = 0; i < e->type.lanes; i++) {
    result.push_back(in.size() == 1   ? assembly_.compute(kind, name, {in[0][i]})
                     : in.size() == 2 ? assembly_.compute(kind, name, {in[0][i], in[1][i]})
                                      : assembly_.compute(kind, name, {in[0][i], in[1][i], in[2][i]}));
  }
  return result;
}

Operands ExpressionPrinter::quick_function(const Expr& e) {
  const bool logistic = e->op == Op::QuickLogistic;
  const auto step = [&](std::string_view opcode, Assembly::List sources) {
    return assembly_.compute(Register::B32, opcode, sources);
  };
  const auto literal = [](double value) { return format("0f{:08X}", encode(Scalar::F32, value)); };
  Operands lanes = print(e->operands[0]);
  for (Operand& x : lanes) {
    x = step("ex2.approx.ftz.f32",
             {step("mul.rn.f32", {x, literal(logistic ? -std::numbers::log2e : std::numbers::log2e)})});
    if (logistic) x = step("rcp.approx.ftz.f32", {step("add.rn.f32", {x, literal(1)})});
  }
  return lanes;
}

Operand ExpressionPrinter::choose(const Operand& condition, const Operand& if_true, const Operand& if_false,
                                  Scalar scalar) {
  if (scalar != Scalar::Bool) {
    return assembly_.compute(vectors_.kind(scalar), format("selp.{}", vectors_.raw_type(scalar)),
                             {if_true, if_false, condition});
  }
  const Operand differ = assembly_.compute(Register::Predicate, "xor.pred", {if_true, if_false});
  const Operand change = assembly_.compute(Register::Predicate, "and.pred", {differ, condition});
  return assembly_.compute(Register::Predicate, "xor.pred", {if_false, change});
}

Operands ExpressionPrinter::select(const Expr& e) {
  const Operands conditions = print(e->operands[0]);
  const Operands if_true = print(e->operands[1]);
  const Operands if_false = print(e->operands[2]);
  const Scalar scalar = e->type.scalar;
  if (conditions.size() == 1) {
    Operands result;
    for (size_t i = 0; i < if_true.size(); i++) {
      result.push_back(choose(conditions[0], if_true[i], if_false[i], scalar));
    }
    return result;
  }
  std::vector<Lane> lanes = Vectors::lanes(if_true, e->type);
  const std::vector<Lane> others = Vectors::lanes(if_false, e->type);
  for (size_t i = 0; i < lanes.size(); i++) {
    lanes[i].word = choose(conditions[i], lanes[i].word, others[i].word, scalar);
  }
  return vectors_.pack(lanes, scalar);
}

Operands ExpressionPrinter::shuffle(const Expr& e) {
  std::vector<Lane> all;
  for (const Expr& operand : e->operands) {
    std::ranges::move(Vectors::lanes(print(operand), operand->type), std::back_inserter(all));
  }
  std::vector<Lane> picked;
  picked.reserve(e->integers.size());
  for (const int64_t lane : e->integers) picked.push_back(all[lane]);
  return vectors_.pack(picked, e->type.scalar);
}

Operand ExpressionPrinter::to_word(const Operand& index) {
  if (kernel_.index_bits == 32 || !is_register(index)) return index;
  return assembly_.compute(Register::B32, "cvt.u32.u64", {index});
}

ExpressionPrinter::Offset ExpressionPrinter::split(const Expr& offset) {
  const int64_t constant = constant_term(offset);
  const bool fits = constant > INT32_MIN && constant <= INT32_MAX;
  if (offset->op == Op::Constant && fits) return {.constant = constant};
  if (offset->op != Op::Sum || !fits) return {scalar(offset)};
  return {terms(offset), constant};
}

Operand ExpressionPrinter::add_to_base(const Operand& base, Register kind, const Offset& offset) {
  ensure(!base.empty(), "the kernel uses shared memory but has none");
  const Operand& index = offset.variable;
  if (index.empty()) return base;
  // The whole offset lies in [0, 2^31). So the variable part may be negative beside a positive constant, and
  // may pass 2^31 beside a negative one.
  const bool widens = kind == Register::B64 && kernel_.index_bits == 32;
  const bool is_unsigned = widens && offset.constant < 0;
  const std::tuple key(base, index, is_unsigned);
  for (const auto& known : bases_) {
    if (const auto found = known.find(key); found != known.end()) return found->second;
  }
  const Operand addend = widens
                             ? assembly_.compute(kind, is_unsigned ? "cvt.u64.u32" : "cvt.s64.s32", {index})
                         : kind == Register::B32 ? to_word(index)
                                                 : index;
  Operand sum = assembly_.compute(kind, kind == Register::B32 ? "add.s32" : "add.s64", {base, addend});
  if (!mutable_registers_.contains(index)) bases_.back().emplace(key, sum);
  return sum;
}

std::string ExpressionPrinter::address(int pointer, const Expr& offset, int64_t addend) {
  const bool is_shared = pointer == Address::kShared;
  const Offset parts = split(offset);
  const Operand base = is_shared ? add_to_base(shared_, Register::B32, parts)
                                 : add_to_base(pointers_.at(pointer), Register::B64, parts);
  const int64_t constant = parts.constant + addend;
  return constant == 0 ? "[" + base + "]" : format("[{}+{}]", base, constant);
}

Operand ExpressionPrinter::shared_pointer(const Expr& offset) {
  const Offset parts = split(offset);
  return assembly_.compute(Register::B32, "add.s32",
                           {add_to_base(shared_, Register::B32, parts), std::to_string(parts.constant)});
}

Operand ExpressionPrinter::matrix_start(const Expr& offset, int64_t addend) {
  const Offset parts = split(offset);
  return assembly_.compute(
      Register::B32, "add.s32",
      {add_to_base(shared_in_16s_, Register::B32, parts), std::to_string(parts.constant + addend)});
}

}  // namespace convjit::cuda

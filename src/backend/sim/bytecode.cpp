#include "backend/sim/bytecode.h"

#include <algorithm>

#include "backend/sim/clock.h"
#include "backend/sim/values.h"
#include "support/error.h"

namespace convjit::sim {
namespace {

constexpr int kIndexBytes = bytes(Scalar::Index);

class Assembler {
 public:
  Assembler(const Kernel& kernel, int lanes)
      : code_{.lanes = lanes}, values_(code_, kernel.index_bits, [this](const Expr& read) { touch(read); }) {
    find_lent(kernel.body);
    code_.lent = static_cast<int>(lent_.size());
    code_.block = values_.passing(kIndexBytes, true);
    code_.thread = values_.lasting(kIndexBytes, false);
    if (kernel.block->op == Op::Variable) values_.bind(kernel.block, code_.block);
    if (kernel.thread->op == Op::Variable) values_.bind(kernel.thread, code_.thread);
    for (const Parameter& parameter : kernel.parameters) {
      values_.bind(parameter.variable, values_.index_constant(evaluate(parameter.value)));
    }
    block(kernel.body);
    ensure(std::ssize(code_.effects) <= Mark::kEffects, "the kernel has too many statements to simulate");
  }

  Bytecode take() { return std::move(code_); }

 private:
  void find_lent(const Block& statements) {
    for (const Stmt& statement : statements) {
      if (const auto* loop = std::get_if<For>(&statement.node)) {
        find_lent(loop->body);
      } else if (const auto* branch = std::get_if<If>(&statement.node)) {
        find_lent(branch->then);
        find_lent(branch->otherwise);
      } else if (const auto* call = std::get_if<Call>(&statement.node); call != nullptr) {
        for (const Expr& variable : lent_by(*call)) lent_.try_emplace(variable.get(), lent_.size());
      }
    }
  }

  // The variables that the call works on in the background.
  static std::vector<Expr> lent_by(const Call& call) {
    const auto* multiply = std::get_if<instruction::Wgmma>(&call.instruction);
    if (multiply == nullptr) return {};
    return multiply->a_layout ? std::vector{call.result} : std::vector{call.result, call.arguments[0]};
  }

  // Returns the step's position.
  int emit(Action action, Effect effect) {
    effect.statement = current_;
    code_.steps.push_back({.action = action, .effect = static_cast<int>(code_.effects.size())});
    code_.effects.push_back(std::move(effect));
    return static_cast<int>(code_.steps.size()) - 1;
  }

  void touch(const Expr& variable) {
    const auto found = lent_.find(variable.get());
    if (found != lent_.end()) emit(Action::Touch, {.lent = {found->second}});
  }

  // Registers that outlive the statement. They are taken before any of its temporaries.
  Slot keep(int bytes, bool uniform = false) {
    const Slot slot = values_.passing(bytes, uniform);
    kept_ = values_.top();
    return slot;
  }

  Slot define(const Expr& variable) {
    const Slot slot = keep(Values::bytes_in_registers(variable->type));
    values_.bind(variable, slot);
    return slot;
  }

  // Copies a value into kept registers, unless it already lasts.
  Slot hold(Slot value, Slot home) {
    if (Values::lasts(value)) return value;
    if (value.uniform()) home.stride = 0;
    values_.copy(value, home);
    return home;
  }

  void block(const Block& statements) {
    const Stmt* const outer = current_;
    const int outer_kept = kept_;
    for (const Stmt& statement : statements) {
      current_ = &statement;
      values_.release(values_.top());
      kept_ = values_.top();
      std::visit([&](const auto& node) { add(node); }, statement.node);
      values_.release(kept_);
    }
    current_ = outer;
    kept_ = outer_kept;
  }

  void add(const Let& let) {
    const Slot home = define(let.variable);
    if (let.variable->variability != Variability::Mutable) {
      values_.bind(let.variable, hold(values_.compute(let.value), home));
    } else if (let.value.defined()) {
      values_.copy(values_.compute(let.value), home);
      touch(let.variable);
    } else {
      values_.poison(home, let.variable->type.scalar);
    }
  }

  void assign(const Expr& variable, Slot value) {
    touch(variable);
    emit(Action::Assign, {.result = values_.slot_of(variable), .operands = {value}});
  }

  void add(const Assign& assignment) { assign(assignment.variable, values_.compute(assignment.value)); }

  std::vector<Slot> access(const Address& address, const Mask& mask) {
    std::vector<Slot> operands;
    for (const Expr& e : {address.offset, mask.predicate, mask.first, mask.end}) {
      operands.push_back(e.defined() ? values_.compute(e) : Slot{});
    }
    return operands;
  }

  // Emits an effect that delivers `type`, in the form that it has in memory, to `home`.
  void deliver(Action action, std::vector<Slot> operands, ValueType type, Slot home) {
    const bool packed = type.scalar == Scalar::E2M1;
    const Slot result = packed ? values_.passing(home.bytes / 2, false) : home;
    emit(action, {.result = result, .operands = std::move(operands)});
    if (packed) values_.unpack(result, home);
  }

  void add(const Load& load) {
    const Slot home = define(load.variable);
    deliver(Action::Load, access(load.address, load.mask), load.variable->type, home);
  }

  void add(const Store& store) {
    std::vector<Slot> operands = access(store.address, store.mask);
    operands.push_back(values_.compute_packed(store.value));
    emit(Action::Store, {.operands = std::move(operands)});
  }

  void add(const For& loop) {
    Slot counter = keep(kIndexBytes);
    const Slot end_home = keep(kIndexBytes);
    const Slot step_home = keep(kIndexBytes);
    const Slot begin = values_.compute(loop.begin);
    const Slot end = hold(values_.compute(loop.end), end_home);
    const Slot step = hold(values_.compute(loop.step), step_home);
    if (begin.uniform() && step.uniform()) counter.stride = 0;
    values_.copy(begin, counter);
    values_.bind(loop.variable, counter);
    const Effect effect{.result = counter, .operands = {end, step}};
    const int entry = emit(Action::Loop, effect);
    block(loop.body);
    const int back = emit(Action::Continue, effect);
    const int exit = emit(Action::End, {});
    code_.steps[back].target = entry + 1;
    code_.steps[entry].target = exit;
  }

  void add(const If& branch) {
    const int entry = emit(Action::If, {.operands = {values_.compute(branch.condition)}});
    block(branch.then);
    const int middle = emit(Action::Else, {});
    block(branch.otherwise);
    const int exit = emit(Action::End, {});
    code_.steps[entry].target = middle;
    code_.steps[middle].target = exit;
  }

  void add(const Call& call) {
    const bool updates = call.result.defined() && call.result->variability == Variability::Mutable;
    const Slot home = call.result.defined() && !updates ? define(call.result) : Slot{};
    std::vector<Slot> operands;
    const std::vector<Expr> lent = lent_by(call);
    for (const Expr& argument : call.arguments) {
      const bool is_lent = std::ranges::count(lent, argument) > 0;
      operands.push_back(is_lent ? values_.slot_of(argument) : values_.compute_packed(argument));
    }
    if (!call.result.defined()) {
      emit(Action::Call, {.operands = std::move(operands)});
    } else if (!updates) {
      deliver(Action::Call, std::move(operands), call.result->type, home);
    } else if (!lent.empty()) {
      Effect effect{.result = values_.slot_of(call.result), .operands = std::move(operands)};
      for (const Expr& variable : lent) effect.lent.push_back(lent_.at(variable.get()));
      emit(Action::Call, std::move(effect));
    } else if (std::holds_alternative<instruction::MmaSync>(call.instruction) ||
               std::holds_alternative<instruction::DotProduct>(call.instruction) ||
               std::holds_alternative<instruction::Dpas>(call.instruction)) {
      touch(call.result);
      emit(Action::Call, {.result = values_.slot_of(call.result), .operands = std::move(operands)});
    } else {
      // The variable may be an operand too.
      const Slot value = values_.passing(Values::bytes_in_registers(call.result->type), false);
      deliver(Action::Call, std::move(operands), call.result->type, value);
      assign(call.result, value);
    }
  }

  void add(const Comment& /*comment*/) {}

  Bytecode code_;
  Values values_;
  std::unordered_map<const Node*, int> lent_;
  const Stmt* current_ = nullptr;
  int kept_ = 0;  // the registers in use when the current statement has ended
};

}  // namespace

Bytecode assemble(const Kernel& kernel, int lanes) { return Assembler(kernel, lanes).take(); }

}  // namespace convjit::sim

// Prints the expressions and addresses of one kernel, and knows the registers of its variables.
#pragma once

#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "backend/cuda/vectors.h"
#include "ir/program.h"

namespace convjit::cuda {

class ExpressionPrinter {
 public:
  // Emits the kernel's prologue, which reads its arguments.
  ExpressionPrinter(Assembly& assembly, const Kernel& kernel);

  // Results may be the registers of a mutable variable, and are remembered until forget().
  Operands print(const Expr& e);
  Operand scalar(const Expr& e) { return print(e)[0]; }
  // An Index as 32 bits.
  Operand word(const Expr& index) { return to_word(scalar(index)); }
  // Prints `e` into registers that later assignments leave alone.
  Operands snapshot(const Expr& e);
  // Call after each statement, since it may have assigned to a variable.
  void forget() { printed_.clear(); }

  // Gives a variable registers of its own.
  const Operands& declare(const Expr& variable);
  // Lets a fixed variable share the registers of its value.
  void alias(const Expr& variable, Operands registers) { variables_[variable.get()] = std::move(registers); }
  void move(const Operands& to, Operands from, Scalar scalar);

  // "[base+constant]". The base is computed once per block.
  std::string address(int pointer, const Expr& offset, int64_t addend = 0);
  std::string shared_address(const Expr& offset) { return address(Address::kShared, offset); }
  Operand shared_pointer(const Expr& offset);  // the same in one register
  // The shared address in units of 16 bytes, as a wgmma descriptor holds it, plus `addend`.
  Operand matrix_start(const Expr& offset, int64_t addend);
  const Operand& tensor_map(int map) const { return tensor_maps_.at(map); }
  void enter_block() { bases_.emplace_back(); }
  void leave_block() { bases_.pop_back(); }

  Vectors& vectors() { return vectors_; }
  // "s32", "s64", "f32" or "f64".
  std::string_view number_type(Scalar scalar) const;

 private:
  struct Offset {
    Operand variable;  // empty if there is none
    int64_t constant = 0;
  };

  Operands compute(const Expr& e);
  Operand terms(const Expr& sum);
  Operands elementwise(const Expr& e);
  std::string opcode(const Expr& e) const;
  Operands quick_function(const Expr& e);
  Operands select(const Expr& e);
  Operand choose(const Operand& condition, const Operand& if_true, const Operand& if_false, Scalar scalar);
  Operands shuffle(const Expr& e);
  Operand to_word(const Operand& index);
  Offset split(const Expr& offset);
  Operand add_to_base(const Operand& base, Register kind, const Offset& offset);

  Assembly& assembly_;
  const Kernel& kernel_;
  Vectors vectors_;
  Operands pointers_;
  Operands tensor_maps_;
  Operand shared_;
  Operand shared_in_16s_;
  std::unordered_map<const Node*, Operands> variables_;
  std::unordered_map<const Node*, Operands> printed_;
  std::unordered_set<Operand> mutable_registers_;
  std::vector<std::map<std::tuple<Operand, Operand, bool>, Operand>> bases_;  // per open block
};

}  // namespace convjit::cuda

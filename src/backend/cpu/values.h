// Expressions as LLVM values, and what each variable stands for at the present point of a kernel.
#pragma once

#include "backend/cpu/function.h"

namespace convjit::cpu {

class Values {
 public:
  // `has_float_minimum`: the chip has an instruction for llvm.minnum, which x86 spells in three.
  Values(Function& function, bool has_float_minimum) : f_(function), has_float_minimum_(has_float_minimum) {}

  struct Binding {
    Value value;
    int depth = 0;    // of the scope that defines the variable
    Expr definition;  // of a fixed variable, if it can be evaluated again anywhere
  };
  void define(const Expr& variable, Value value, const Expr& definition = {});
  void assign(const Expr& variable, Value value);
  const Binding& binding(const Expr& variable) const;
  bool is_defined(const Expr& variable) const { return bindings_.contains(variable); }

  Value print(const Expr& e);

 private:
  Value visit(const Expr& e);
  Value operation(const Expr& e, const std::vector<Value>& in);
  Value constant(const Expr& e);
  Value sum(const Expr& e, const std::vector<Value>& terms);
  Value extreme(const Expr& e, const Value& a, const Value& b);

  Function& f_;
  bool has_float_minimum_;
  ExprMap<Binding> bindings_;
  std::unordered_map<const Node*, Value> visited_;  // within one expression, which is a graph
};

}  // namespace convjit::cpu

// Writes statements in the order that they run:
//
//   Expr total = b.mutable_variable("total", constant({Scalar::F32}, 0));
//   b.loop("i", 0, count, [&](const Expr& i) {
//     b.assign(total, total + b.load("x", {Scalar::F32}, {.pointer = 0, .offset = i * 4}));
//   });
#pragma once

#include <functional>
#include <string>

#include "ir/statement.h"

namespace convjit {

class Builder {
 public:
  using Body = std::function<void()>;
  using LoopBody = std::function<void(const Expr&)>;

  // A name for the present value. Constants and fixed variables are returned as they are.
  Expr let(std::string name, const Expr& value);
  Expr mutable_variable(std::string name, const Expr& value);
  void assign(const Expr& variable, const Expr& value);
  Expr load(std::string name, ValueType type, Address address, Mask mask = {});
  void store(const Expr& value, Address address, Mask mask = {});
  void call(const Instruction& instruction, std::vector<Expr> arguments = {}, const Expr& result = {});
  void comment(std::string text);
  void add(Stmt statement);

  // A loop of one provable turn is replaced by its body.
  void loop(std::string name, const Expr& begin, const Expr& end, const LoopBody& body, const Expr& step = 1);
  // A constant condition keeps one branch.
  void when(const Expr& condition, const Body& then, const Body& otherwise = nullptr);

  Block take() { return std::move(block_); }

 private:
  Block nested(const Body& body);
  Block block_;
};

}  // namespace convjit

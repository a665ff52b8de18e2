// The statements of the program that one thread runs: a CUDA thread, or a CPU core with wide vectors.
//
// Statements run in order. A variable is visible from the statement that defines it to the end of that
// Block, and is defined once. Expressions (expr/expr.h) are pure, so only statements touch memory.
// Passes move and share expressions; they never reorder statements.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "expr/expr.h"
#include "target/instruction.h"

namespace convjit {

struct Stmt;
using Block = std::vector<Stmt>;

struct Address {
  static constexpr int kShared = -1;
  int pointer = kShared;  // indexes Kernel::pointers, or names the block's shared memory
  Expr offset;            // bytes
};

// Lane i of an access is active if `predicate` holds and first <= i < end. Inactive lanes touch no
// memory, and load zero. `first` and `end` are undefined for "all", and may lie outside the vector.
struct Mask {
  Expr predicate = boolean(true);
  Expr first;
  Expr end;
  bool operator==(const Mask&) const = default;
};

// Defines a variable. A mutable one may have no value, and is then unspecified until assigned.
struct Let {
  Expr variable;
  Expr value;
};

struct Assign {
  Expr variable;
  Expr value;
};

// Defines `variable` as consecutive elements. Without Target::lane_masks the mask has only a predicate,
// and an access is a power of two of at most Target::vector_bytes bytes, aligned to its size.
struct Load {
  Expr variable;
  Address address;
  Mask mask;
};

struct Store {
  Expr value;
  Address address;
  Mask mask;
  bool atomic_add = false;  // global memory; F32, F64 or S32
};

// for (variable = begin; variable < end; variable += step), with the bounds read once. step > 0.
struct For {
  Expr variable;
  Expr begin;
  Expr end;
  Expr step;
  Block body;
};

struct If {
  Expr condition;
  Block then;
  Block otherwise;
};

// `result` is undefined, a fixed variable that the call defines, or a mutable one that it updates.
struct Call {
  Instruction instruction;
  Expr result;
  std::vector<Expr> arguments;
};

// A comment serves readers of the generated code. It never holds a user's text.
struct Comment {
  std::string text;
};

struct Stmt {
  std::variant<Let, Assign, Load, Store, For, If, Call, Comment> node;
};

}  // namespace convjit

// Pure, typed expressions: index arithmetic, masks and values.
//
// Expressions are immutable and simplified as they are built. Every Index expression knows a range
// and a divisor of its values, and sums are kept as `constant + c1*t1 + c2*t2 + ...` with the terms in
// a canonical order. With lane in [0, 31] and row >= 0:
//
//   (row*32 + lane) / 32   is   row          (row*64 + 8) % 16   is   8
//   within(lane, 32)       is   true         (row + 3) - row     is   3
//
// Semantics. Index values are integers that must fit the kernel's index width wherever they are used;
// a value that only masked-off accesses use may wrap. S32 arithmetic wraps. Floats follow IEEE 754, with
// no contraction or reassociation. Arithmetic exists for Index, S32, F32 and F64; the other types are
// only cast, selected, shuffled, loaded and stored. No operation traps, so any may be evaluated early.
// Operands have the type of the result unless an Op says otherwise. Index is never a vector.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "support/scalar.h"

namespace convjit {

struct ValueType {
  Scalar scalar = Scalar::Index;
  int lanes = 1;
  bool operator==(const ValueType&) const = default;
};

enum class Op : uint8_t {
  Constant,  // the same value in all lanes
  Variable,
  Sum,  // Index only: integer + the sum of integers[i] * operands[i]
  Add,  // never Index
  Sub,  // never Index
  Mul,
  Div,      // Index: the divisor is positive; a negative numerator gives an unspecified value. Not S32
  Mod,      // Index only, on the same terms
  MulHigh,  // Index in 32-bit kernels: the upper half of the unsigned product of the low 32 bits
  Min,      // floats: unspecified with a NaN operand
  Max,
  Fma,  // operands[0] * operands[1] + operands[2]; floats round once
  Abs,  // floats only, like the next two
  Sqrt,
  Round,          // to the nearest integer, ties to even
  QuickExp,       // F32, where Target::quick_functions: e^x within 2^-17 of its value, or 0 for a subnormal
  QuickLogistic,  // the same for 1 / (1 + e^-x)
  And,            // bitwise on Index and S32, logical on Bool
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,  // fills with zeros
  Less,        // the comparisons give Bool with the operands' lanes, and false with a NaN operand
  LessEqual,
  Equal,
  Within,   // Index only: 0 <= operands[0] < operands[1], where operands[1] >= 0
  Select,   // operands[0] is Bool, with one lane or the result's
  Cast,     // the same lanes; rounds and saturates like encode(). Between Index and S32 it wraps
  Bitcast,  // the same total bits; lane 0 holds the lowest
  Shuffle,  // lane i is lane integers[i] of all operands laid end to end; they may differ in lanes
  // Only the host computes these, from a size: see division_magic() in sizes.h.
  DivisionMagic,
  DivisionShift,
};

enum class Variability : uint8_t {
  Size,     // a size or stride: the host knows it, the kernel takes it as an argument
  Fixed,    // defined once, by a statement
  Mutable,  // a register that statements assign
};

// Bounds are inclusive; kUnbounded stands for infinity.
constexpr int64_t kUnbounded = int64_t{1} << 62;
struct Range {
  int64_t min = -kUnbounded;
  int64_t max = kUnbounded;
};

struct Node;

class Expr {
 public:
  Expr() = default;  // undefined
  Expr(int64_t value);
  Expr(int value) : Expr(int64_t{value}) {}
  Expr(bool) = delete;
  Expr(double) = delete;
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  bool defined() const { return node_ != nullptr; }
  const Node* get() const { return node_.get(); }
  const Node* operator->() const { return node_.get(); }
  // Structural equality. Variables are equal only to themselves, whatever their names.
  bool operator==(const Expr& other) const;
  // This compares without making an Index constant.
  bool operator==(std::signed_integral auto value) const { return is_index_constant(value); }

 private:
  bool is_index_constant(int64_t value) const;

  std::shared_ptr<const Node> node_;
};

struct Node {
  Op op = Op::Constant;
  ValueType type;
  Variability variability = Variability::Size;  // of the most variable leaf
  std::vector<Expr> operands;
  std::vector<int64_t> integers;  // see Sum and Shuffle
  int64_t integer = 0;            // an integer or Bool Constant, a Sum's constant, or a size's value
  int64_t typical = 0;            // of a size: see typical()
  double real = 0;                // a float Constant
  std::string name;               // a Variable's, for readers: [a-z0-9_], and not unique
  Range range;                    // of an Index
  int64_t multiple = 1;           // divides every value of an Index; 0 for the constant 0
  size_t hash = 0;                // of the structure and names, so it is the same in every run
  uint64_t variables = 0;  // a bit for each, picked by its hash, so that a search can pass most nodes by
};

inline bool Expr::is_index_constant(int64_t value) const {
  return defined() && node_->op == Op::Constant && node_->integer == value && node_->type == ValueType{};
}

struct ExprHash {
  size_t operator()(const Expr& e) const { return e->hash; }
};
template <class T>
using ExprMap = std::unordered_map<Expr, T, ExprHash>;

// Leaves.
Expr constant(ValueType type, double value);
Expr boolean(bool value);
Expr variable(std::string name, ValueType type, Variability variability = Variability::Fixed);
Expr index_variable(std::string name, Range range = {}, int64_t multiple = 1,
                    Variability variability = Variability::Fixed);
// Code may rely on `range` and `multiple`, which are therefore requirements of the kernel. `usual` is what
// typical() sees, by default the value itself.
Expr size_variable(std::string name, int64_t value, Range range, int64_t multiple = 1,
                   std::optional<int64_t> usual = {});

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& a, const Expr& b);
Expr operator>>(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);  // Xor with true
Expr equal(const Expr& a, const Expr& b);
Expr within(const Expr& index, const Expr& extent);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr fma(const Expr& a, const Expr& b, const Expr& c);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr cast(Scalar type, const Expr& value);
Expr bitcast(Scalar type, const Expr& value);
Expr shuffle(std::vector<Expr> vectors, std::vector<int64_t> lanes);
Expr broadcast(const Expr& scalar, int lanes);
Expr slice(const Expr& vector, int first, int lanes);
Expr sum(int64_t constant, std::span<const int64_t> coefficients, std::span<const Expr> terms);
// Any operation whose type follows from its operands, such as Op::Sqrt or Op::MulHigh.
Expr apply(Op op, std::vector<Expr> operands);
// `like` with other operands, simplified anew. Element-wise operations take the operands' lanes.
Expr rebuild(const Expr& like, std::vector<Expr> operands);

// The value of an Index, integer or Bool constant.
std::optional<int64_t> as_constant(const Expr& e);
bool is_true(const Expr& e);
bool is_false(const Expr& e);
bool is_multiple(const Expr& index, int64_t divisor);  // provably
// The value of an Index or Bool expression of sizes and constants. The answer becomes a requirement of the
// code that is being made: see sizes.h.
int64_t evaluate(const Expr& e);
// Evaluates `e` for a report, and so records no requirement.
int64_t present(const Expr& e);
// The value at the sizes that stand for their whole bucket. It may steer speed, but never correctness.
int64_t typical(const Expr& e);
// The same for an index, with `variable` at `value` and all others that are not sizes at 0.
int64_t typical_at(const Expr& e, const Expr& variable, int64_t value);
bool uses(const Expr& e, const Expr& variable);
// Calls `visit` for every variable in `e`, possibly more than once.
void for_each_variable(const Expr& e, const std::function<void(const Expr&)>& visit);
// Replaces variables.
Expr substitute(const Expr& e, const ExprMap<Expr>& values);
// The c of `index = c*variable + rest`, where `rest` is free of the variable; nothing if there is none.
std::optional<int64_t> coefficient(const Expr& index, const Expr& variable);
// The constant term of an Index expression.
int64_t constant_term(const Expr& index);
// Whether `a - b` is a constant. That is much cheaper to ask than to subtract.
bool differ_by_constant(const Expr& a, const Expr& b);

std::string to_string(ValueType type);
// `name_of` names the variables, where their own names would be ambiguous.
std::string to_string(const Expr& e, const std::function<std::string(const Expr&)>& name_of = nullptr);

}  // namespace convjit

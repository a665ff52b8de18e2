// The text of one LLVM function in SSA form, as it is being written.
//
// Scopes nest like the statements that open them, and each collects its own text until it closes. An
// enclosing scope therefore still ends where the inner one will begin, which is where hoisted values go.
// A pure instruction is written once per scope: asking for it again gives the first one's name.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "expr/expr.h"

namespace convjit::cpu {

struct Value {
  std::string text;  // "%row.3", "4", "zeroinitializer"
  // Floats of fewer than 32 bits are integers to LLVM, which would otherwise call its run-time library.
  std::string element;  // "float", "i16", "ptr"
  int lanes = 1;

  std::string type() const;
  std::string typed() const { return type() + " " + text; }
  Value with(std::string other_text) const { return {std::move(other_text), element, lanes}; }
};

// Constants with the type of `like`, the same in all lanes.
Value integer_like(const Value& like, int64_t value);
Value real_like(const Value& like, double value);
Value integers(const std::string& element, std::span<const int64_t> values);

class Function {
 public:
  explicit Function(int index_bits);

  // A value of that type with no text yet.
  Value shape(ValueType type) const;
  std::string fresh(std::string_view stem);
  // Names the instructions that follow.
  void set_stem(std::string stem) { stem_ = std::move(stem); }

  void line(const std::string& text);
  Value effect(const Value& shape, const std::string& instruction);
  Value pure(const Value& shape, const std::string& instruction);

  Value binary(std::string_view operation, const Value& a, const Value& b);
  Value binary(std::string_view operation, const Value& a, int64_t b);
  Value compare(std::string_view operation, const Value& a, const Value& b);  // "icmp slt"
  Value select(const Value& condition, const Value& a, const Value& b);
  Value convert(std::string_view operation, const Value& a, const std::string& element);
  Value bitcast(const Value& a, const Value& shape);
  // An intrinsic whose operands and result have one type: "fma", "smin".
  Value intrinsic(std::string_view name, const std::vector<Value>& operands);
  Value clamp(const Value& integer, int64_t low, int64_t high);
  // Both operands have one type. Lane -1 is unspecified; one lane gives a scalar.
  Value shuffle(const Value& a, const Value& b, std::span<const int64_t> lanes);
  Value splat(const Value& scalar, int lanes);
  Value advance(const Value& pointer, const Value& bytes);
  // Declares llvm.NAME, and returns the instruction that calls it.
  std::string call(const std::string& result, const std::string& name, const std::vector<Value>& operands);
  // Stack memory of that many bytes, shared by all who ask.
  Value stack_slot(int bytes);

  struct Scope {
    std::string text;
    std::string label;  // of the basic block in which the text ends
    std::unordered_map<std::string, std::string> names;
  };
  void open(const std::string& label);
  Scope close();
  void append(const Scope& closed) { scopes_[depth_].text += closed.text; }
  void start_block(const std::string& label);
  const std::string& label() const { return scopes_[depth_].label; }
  int depth() const { return depth_; }
  // Directs pure instructions to the end of an enclosing scope, or back.
  void write_at(int depth) { depth_ = depth; }

  std::string body() const;
  std::string declarations() const;

 private:
  int index_bits_;
  std::vector<Scope> scopes_;
  int depth_ = 0;
  int next_number_ = 0;
  int stack_bytes_ = 0;
  std::string stem_ = "t";
  std::set<std::string> declared_;  // the intrinsics' names
  std::set<std::string> declarations_;
};

// "v8f32", as in the name of an overloaded intrinsic.
std::string mangled(const Value& value);

}  // namespace convjit::cpu

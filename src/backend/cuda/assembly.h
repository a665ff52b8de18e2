// The text of one PTX function under construction: registers, labels and instructions.
#pragma once

#include <array>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace convjit::cuda {

// Registers are untyped; each instruction says how it reads them.
enum class Register { Predicate, B16, B32, B64 };

using Operand = std::string;  // a register or an integer
using Operands = std::vector<Operand>;

class Assembly {
 public:
  using List = std::initializer_list<std::string_view>;

  // `capability` is 80 for sm_80.
  explicit Assembly(int capability);

  Operand temporary(Register kind);
  // `count` registers that carry `name` for readers.
  Operands named(std::string_view name, Register kind, size_t count);
  std::string new_label(std::string_view name);

  // `guard` is a predicate such as "%p1" or "!%p1", or empty.
  void emit(std::string_view opcode, List operands = {}, std::string_view guard = {});
  // Emits an instruction whose first operand is a new register, and returns that.
  Operand compute(Register kind, std::string_view opcode, List sources);
  void place_label(std::string_view label);
  void comment(std::string_view text);
  // Adds a remark to the last instruction, if any came after `position` was taken.
  void annotate(size_t position, std::string_view text);
  size_t position() const { return code_.size(); }
  void indent(int change) { depth_ += change; }

  int capability() const { return capability_; }
  // An instruction that `capability` lacks is an internal error. Versions are 71 for PTX 7.1.
  void require(std::string_view instruction, int capability, int version);
  int version() const { return version_; }

  // The declarations and the code.
  std::string text() const;

 private:
  void begin_line();

  int capability_;
  int version_;
  int depth_ = 1;
  int names_ = 0;
  std::array<int, 4> temporaries_{};
  std::string declarations_;
  std::string code_;
};

inline bool is_register(const Operand& operand) { return operand[0] == '%'; }
// "{a, b}"
std::string braces(const Operands& operands);
// `name` with all that may not stand in an identifier replaced.
std::string identifier(std::string_view name);

}  // namespace convjit::cuda

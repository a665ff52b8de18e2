#include "backend/cuda/assembly.h"

#include <algorithm>

#include "support/error.h"

namespace convjit::cuda {
namespace {

constexpr std::string_view kTypes[] = {".pred", ".b16", ".b32", ".b64"};
constexpr std::string_view kPrefixes[] = {"%p", "%h", "%r", "%d"};

}  // namespace

Assembly::Assembly(int capability)
    : capability_(capability),
      version_(capability >= 90   ? 80
               : capability == 89 ? 78
                                  : 70) {}

Operand Assembly::temporary(Register kind) {
  const auto index = static_cast<size_t>(kind);
  return std::string(kPrefixes[index]) + std::to_string(temporaries_[index]++);
}

Operands Assembly::named(std::string_view name, Register kind, size_t count) {
  const std::string stem = format("%{}_{}", identifier(name), names_++);
  const std::string_view type = kTypes[static_cast<size_t>(kind)];
  if (count == 1) {
    declarations_ += format("  .reg {} {};\n", type, stem);
    return {stem};
  }
  declarations_ += format("  .reg {} {}v<{}>;\n", type, stem, count);
  Operands registers;
  for (size_t i = 0; i < count; i++) registers.push_back(stem + "v" + std::to_string(i));
  return registers;
}

std::string Assembly::new_label(std::string_view name) {
  return format("${}_{}", identifier(name), names_++);
}

void Assembly::begin_line() { code_.append(2 * static_cast<size_t>(depth_), ' '); }

void Assembly::emit(std::string_view opcode, List operands, std::string_view guard) {
  begin_line();
  if (!guard.empty()) code_.append("@").append(guard).append(" ");
  code_ += opcode;
  std::string_view separator = " ";
  for (const std::string_view operand : operands) {
    code_.append(separator).append(operand);
    separator = ", ";
  }
  code_ += ";\n";
}

Operand Assembly::compute(Register kind, std::string_view opcode, List sources) {
  Operand result = temporary(kind);
  begin_line();
  code_.append(opcode).append(" ").append(result);
  for (const std::string_view source : sources) code_.append(", ").append(source);
  code_ += ";\n";
  return result;
}

void Assembly::place_label(std::string_view label) {
  begin_line();
  code_.append(label).append(":\n");
}

void Assembly::comment(std::string_view text) {
  begin_line();
  code_ += "// ";
  // PTX is ASCII, comments included.
  for (const char letter : text) code_ += letter >= ' ' && letter <= '~' ? letter : '?';
  code_ += '\n';
}

void Assembly::annotate(size_t position, std::string_view text) {
  if (position == code_.size()) return;
  code_.pop_back();
  code_.append("  // ").append(identifier(text)).append("\n");
}

void Assembly::require(std::string_view instruction, int capability, int version) {
  if (capability_ < capability) fail_internal("sm_{} has no instruction for {}", capability_, instruction);
  version_ = std::max(version_, version);
}

std::string Assembly::text() const {
  std::string text;
  for (size_t i = 0; i < temporaries_.size(); i++) {
    if (temporaries_[i] > 0) text += format("  .reg {} {}<{}>;\n", kTypes[i], kPrefixes[i], temporaries_[i]);
  }
  return text + declarations_ + "\n" + code_;
}

std::string braces(const Operands& operands) {
  return "{" + join(operands, ", ", [](const Operand& operand) { return operand; }) + "}";
}

std::string identifier(std::string_view name) {
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
  };
  std::string result(name);
  std::ranges::replace_if(
      result, [&](char c) { return !is_allowed(c); }, '_');
  return result;
}

}  // namespace convjit::cuda

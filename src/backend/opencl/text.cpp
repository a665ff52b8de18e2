#include "backend/opencl/text.h"

#include <algorithm>
#include <cctype>

#include "support/error.h"

namespace convjit::opencl {
namespace {

std::string identifier(std::string_view name) {
  std::string word(name);
  std::ranges::replace_if(
      word, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return word.empty() || std::isalpha(word[0]) == 0 ? "v" + word : word;
}

}  // namespace

std::string entry_name(const Kernel& kernel) {
  return (kernel.name.starts_with("convjit_") ? "" : "convjit_") + identifier(kernel.name);
}

std::string_view unsigned_type(int bytes) {
  return bytes == 1 ? "uchar" : bytes == 2 ? "ushort" : bytes == 4 ? "uint" : "ulong";
}

std::string_view c_type(Scalar scalar, int index_bits) {
  ensure(scalar != Scalar::E2M1, "the OpenCL printer has no type for fp4");
  switch (scalar) {
    case Scalar::F64: return "double";
    case Scalar::F32: return "float";
    case Scalar::S16: return "short";
    case Scalar::S8: return "char";
    case Scalar::Bool: return "bool";
    case Scalar::Index: return unsigned_type(index_bits / 8);
    default: return unsigned_type(bytes(scalar));
  }
}

std::string as_signed(const std::string& value, std::string_view type) {
  return format("({}){}", type.substr(1), value);
}

std::string vector_type(std::string_view element, int count) {
  return count == 1 ? std::string(element) : format("{}{}", element, count);
}

void Text::line(std::string_view text) {
  body_.append(2 * static_cast<size_t>(depth_), ' ').append(text) += '\n';
}

void Text::open(std::string_view head) {
  line(format("{} {{", head));
  depth_++;
}

void Text::close(std::string_view tail) {
  depth_--;
  tail.empty() ? line("}") : open(format("}} {}", tail));
}

// The number keeps names apart from one another, and from OpenCL's own.
std::string Text::fresh(std::string_view stem) {
  const std::string word = identifier(stem);
  return format("{}_{}", word, uses_[word]++);
}

void Text::define(std::string_view definition) {
  if (std::ranges::find(definitions_, definition) == definitions_.end())
    definitions_.emplace_back(definition);
}

std::string Text::definitions() const {
  return join(definitions_, "", [](const std::string& definition) { return definition + "\n\n"; });
}

}  // namespace convjit::opencl

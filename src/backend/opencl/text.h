// OpenCL C under construction: the lines of a kernel's body, and the small functions that they call.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/program.h"
#include "target/target.h"

namespace convjit::opencl {

std::string entry_name(const Kernel& kernel);

// "uchar", "ushort", "uint" or "ulong".
std::string_view unsigned_type(int bytes);
// Index and S32 are unsigned, so that they wrap. Narrow floats are their bit patterns.
std::string_view c_type(Scalar scalar, int index_bits);
// The signed value of an Index or S32.
std::string as_signed(const std::string& value, std::string_view type);
// "float4", or "float" for one.
std::string vector_type(std::string_view element, int count);

class Text {
 public:
  explicit Text(const Target& target) : target_(target) {}

  const Target& target() const { return target_; }
  void line(std::string_view text);
  void open(std::string_view head);
  void close(std::string_view tail = "");
  // A new identifier that readers will recognise.
  std::string fresh(std::string_view stem);
  // Puts `definition` before the kernel, once.
  void define(std::string_view definition);
  std::string definitions() const;
  const std::string& body() const { return body_; }

 private:
  const Target& target_;
  std::string body_;
  int depth_ = 1;
  std::unordered_map<std::string, int> uses_;
  std::vector<std::string> definitions_;
};

// Op::Cast of one lane.
std::string convert(Text& text, const std::string& value, Scalar from, Scalar to, int index_bits);

}  // namespace convjit::opencl

#include "compile/kernel_file.h"

#include <algorithm>
#include <vector>

#include "support/error.h"
#include "support/hash.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr std::string_view kMagic = "convjit-kernels";
constexpr std::string_view kVersion = "1";
constexpr size_t kLongestLine = 128;

constexpr std::pair<std::string_view, std::string KernelFile::*> kParts[] = {
    {"target", &KernelFile::target},     {"build", &KernelFile::build}, {"options", &KernelFile::options},
    {"problems", &KernelFile::problems}, {"table", &KernelFile::table}, {"code", &KernelFile::code}};

std::vector<std::string_view> take_words(std::string_view& bytes) {
  const std::string_view start = bytes.substr(0, kLongestLine);
  const std::string_view line = start.substr(0, start.find('\n'));
  bytes.remove_prefix(std::min(bytes.size(), line.size() + 1));
  return split(line, ' ');
}

KernelFile parse_parts(std::string_view bytes) {
  if (bytes.empty()) fail_input("it is empty, and no file of exported kernels");
  if (bytes.size() > KernelFile::kMaxBytes) fail_input("it is larger than the limit of 1 GiB");
  const size_t magic = bytes.substr(0, kLongestLine).find(kMagic);
  if (magic == std::string_view::npos) {
    fail_input("it is no file of exported kernels: it starts with {}, and not with '{}'",
               quote(bytes.substr(0, kLongestLine)), kMagic);
  }
  const std::vector<std::string_view> first = take_words(bytes);
  if (magic == 0 && first.size() > 2 && first[1] != kVersion)
    fail_input("it has version {}, but this convjit reads version {}", quote(first[1]), kVersion);
  if (first.size() != 3 || first[0] != kMagic || first[2] != digest({bytes}))
    fail_input("it is damaged: it was cut short or changed, perhaps by being saved or copied as text");
  KernelFile file;
  for (const auto& [name, part] : kParts) {
    const std::vector<std::string_view> words = take_words(bytes);
    const int64_t length = words.size() == 2 && words[0] == name ? to_integer(words[1]).value_or(-1) : -1;
    if (length < 0 || length >= std::ssize(bytes))
      fail_input("it is damaged: its part '{}' is missing", name);
    file.*part = bytes.substr(0, length);
    bytes.remove_prefix(length + 1);
  }
  return file;
}

}  // namespace

KernelFile KernelFile::parse(std::string_view bytes, std::string_view origin) {
  return in_context([&] { return origin; }, [&] { return parse_parts(bytes); });
}

std::string KernelFile::bytes() const {
  std::string body;
  for (const auto& [name, part] : kParts)
    body += format("{} {}\n{}\n", name, (this->*part).size(), this->*part);
  return format("{} {} {}\n", kMagic, kVersion, digest({body})) + body;
}

}  // namespace convjit

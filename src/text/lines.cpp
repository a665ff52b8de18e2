#include "text/lines.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr size_t kBufferBytes = 1 << 16;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

}  // namespace

LineReader LineReader::open(const std::string& path) {
  LineReader reader(std::fopen(path.c_str(), "rbe"), kBufferBytes);
  if (!reader.file_) fail_input("cannot open {}: {}", quote(path), std::generic_category().message(errno));
  return reader;
}

LineReader LineReader::over(std::string_view text) {
  LineReader reader(::fmemopen(const_cast<char*>(text.data()), text.size(), "r"),
                    std::min(text.size(), kBufferBytes));
  if (!reader.file_) throw std::bad_alloc();
  return reader;
}

bool LineReader::refill() {
  const bool first = std::exchange(at_start_, false);
  std::string bytes = std::exchange(undecoded_, {});
  const size_t held = bytes.size();
  bytes.resize(held + chunk_bytes_);
  bytes.resize(held + std::fread(bytes.data() + held, 1, chunk_bytes_, file_.get()));
  if (std::ferror(file_.get()) != 0)
    fail_input("cannot read the file: {}", std::generic_category().message(errno));
  if (first && (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))) {
    const iconv_t decoder = ::iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(decoder) == -1)
      fail_input("the file is in UTF-16, which this system cannot decode; save it as UTF-8");
    utf16_.reset(decoder);
  }
  next_ = 0;
  buffer_ = utf16_ ? decode(std::move(bytes)) : std::move(bytes);
  return !buffer_.empty();
}

std::string LineReader::decode(std::string bytes) {
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t left = bytes.size();
  size_t room = text.size();
  ::iconv(utf16_.get(), &from, &left, &to, &room);
  // A broken character is reported once the text before it has been read, so the line's number is right.
  if (left > 0 && to == text.data())
    fail_input("the file is in UTF-16, but this line has a broken character");
  undecoded_.assign(from, left);
  text.resize(text.size() - room);
  return text;
}

std::string_view LineReader::start() {
  if (at_start_) refill();
  while (std::string_view(buffer_).substr(next_).starts_with(kUtf8Mark)) next_ += kUtf8Mark.size();
  return std::string_view(buffer_).substr(next_);
}

int LineReader::next_byte() {
  return next_ < buffer_.size() || refill() ? static_cast<unsigned char>(buffer_[next_++]) : EOF;
}

std::optional<std::string_view> LineReader::next() {
  line_.clear();
  ++number_;
  int byte = next_byte();
  if (std::exchange(after_return_, false) && byte == '\n') byte = next_byte();
  if (byte == EOF) {
    --number_;
    return std::nullopt;
  }
  for (; byte != EOF && byte != '\n' && byte != '\r'; byte = next_byte()) {
    line_ += static_cast<char>(byte);
    // Files that were joined keep their byte-order marks, and each tool that saved one may have added
    // another.
    if (line_.ends_with(kUtf8Mark)) line_.resize(line_.size() - kUtf8Mark.size());
    if (line_.size() > kMaxLineBytes)
      fail_input("a line is longer than the limit of {} bytes", kMaxLineBytes);
  }
  after_return_ = byte == '\r';
  return line_;
}

}  // namespace convjit

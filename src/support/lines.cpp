#include "support/lines.h"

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
  LineReader reader;
  reader.file_.reset(std::fopen(path.c_str(), "rbe"));
  if (!reader.file_) fail_input("cannot open {}: {}", quote(path), std::generic_category().message(errno));
  reader.buffer_ = std::make_unique<char[]>(kBufferBytes);
  reader.refill();
  reader.detect_encoding();
  return reader;
}

LineReader LineReader::over(std::string_view text) {
  LineReader reader;
  reader.unread_ = text;
  reader.detect_encoding();
  return reader;
}

void LineReader::detect_encoding() {
  if (unread_.starts_with("\xFF\xFE")) encoding_ = Encoding::Utf16Little;
  if (unread_.starts_with("\xFE\xFF")) encoding_ = Encoding::Utf16Big;
}

bool LineReader::refill() {
  if (!file_) return false;
  unread_ = {buffer_.get(), std::fread(buffer_.get(), 1, kBufferBytes, file_.get())};
  if (std::ferror(file_.get()) != 0)
    fail_input("cannot read the file: {}", std::generic_category().message(errno));
  return !unread_.empty();
}

int LineReader::next_byte() {
  if (unread_.empty() && !refill()) return EOF;
  const auto byte = static_cast<unsigned char>(unread_.front());
  unread_.remove_prefix(1);
  return byte;
}

int LineReader::next_unit() {
  const int first = next_byte();
  if (encoding_ == Encoding::Utf8 || first == EOF) return first;
  const int second = next_byte();
  if (second == EOF) return EOF;
  return encoding_ == Encoding::Utf16Little ? second << 8 | first : first << 8 | second;
}

void LineReader::append_utf8(int unit) {
  const bool surrogate_pair = (unit & 0xFC00) == 0xD800;
  const int code = surrogate_pair ? 0x10000 + ((unit & 0x3FF) << 10) + (next_unit() & 0x3FF) : unit;
  int trailing = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  line_ += static_cast<char>(0xFF80 >> trailing | code >> (6 * trailing));
  while (trailing-- > 0) line_ += static_cast<char>(0x80 | (code >> (6 * trailing) & 0x3F));
}

std::optional<std::string_view> LineReader::next() {
  line_.clear();
  int unit = next_unit();
  if (std::exchange(after_return_, false) && unit == '\n') unit = next_unit();
  if (unit == EOF) return std::nullopt;
  ++number_;
  for (; unit != EOF && unit != '\n' && unit != '\r'; unit = next_unit()) {
    if (encoding_ == Encoding::Utf8 || unit < 0x80) {
      line_ += static_cast<char>(unit);
    } else {
      append_utf8(unit);
    }
    if (line_.size() > kMaxLineBytes)
      fail_input("a line is longer than the limit of {} bytes", kMaxLineBytes);
  }
  after_return_ = unit == '\r';
  // Files that were joined keep their marks, so any line may start with one.
  return std::string_view(line_).substr(line_.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0);
}

}  // namespace convjit

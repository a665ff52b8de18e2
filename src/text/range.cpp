#include "text/range.h"

#include "support/error.h"
#include "support/words.h"

namespace convjit {

SizeRange parse_range(std::string_view text, const Problem& problem) {
  constexpr std::string_view kKeys[] = {"mb", "id", "ih", "iw"};
  const std::vector<int64_t> sizes = src_sizes(problem);
  SizeRange range{sizes, sizes, std::vector<int64_t>(sizes.size(), 1)};
  const std::string_view whole = text;
  const auto take = [&](size_t length) {
    const std::string_view word = text.substr(0, length);
    text.remove_prefix(word.size());
    return word;
  };
  const auto skip = [&](std::string_view mark) {
    return text.starts_with(mark) && !take(mark.size()).empty();
  };
  const auto number = [&] {
    const std::optional<int64_t> value = to_integer(take(text.find_first_not_of("0123456789")));
    if (!value) fail_input("the range is {}, but must look like mb1..8_iw50..50000:8", quote(whole));
    return *value;
  };
  do {
    const size_t key = parse_choice("the range's key", take(text.find_first_of("0123456789=")), kKeys);
    const auto dim = key == 0 ? 0 : std::ssize(sizes) - std::ssize(kKeys) + static_cast<int64_t>(key);
    if (key > 0 && dim < 2) fail_input("the range has {}, but the problem has no such axis", kKeys[key]);
    range.least[dim] = number();
    range.most[dim] = skip("..") ? number() : range.least[dim];
    range.step[dim] = skip(":") ? number() : 1;
  } while (skip("_") || skip(",") || !text.empty());
  return range;
}

}  // namespace convjit

// One function for each parser, which takes any bytes and throws if the parser breaks a promise.
// libFuzzer drives them (see `run`), and the ordinary tests replay seeds/NAME through them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "support/error.h"

namespace convjit {

void fuzz_batch(std::string_view text);
void fuzz_cache(std::string_view bytes);
void fuzz_descriptor(std::string_view text);
void fuzz_kernels(std::string_view bytes);
void fuzz_log(std::string_view text);
void fuzz_npy(std::string_view bytes);
void fuzz_range(std::string_view text);
void fuzz_table(std::string_view text);
void fuzz_tag(std::string_view text);
void fuzz_tiling(std::string_view text);
void fuzz_trace(std::string_view events);

struct Fuzzer {
  std::string_view name;
  void (*run)(std::string_view);
};

std::span<const Fuzzer> fuzzers();

// Passes on any error but an input error of one printable line that holds `place`.
void check_refusal(const Error& error, std::string_view place);

// What `parse` returns, or nothing if it refuses its input as it should.
template <class Parse>
auto attempt(Parse parse, std::string_view place = "") -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    check_refusal(error, place);
    return std::nullopt;
  }
}

// Whether the lists among the options in `text` multiply to so many cases that fuzzing would crawl.
bool has_long_lists(std::string_view text);

// Whether `text` has a byte-order mark, which means something else once other text is put before it.
bool has_byte_order_mark(std::string_view text);

// One edit to `entry`, chosen by `choice`, of four bytes or more.
std::string damage(std::string entry, std::string_view choice);

// This process's own, and removed when it ends.
const std::string& scratch_folder();

}  // namespace convjit

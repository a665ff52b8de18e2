// Reading the words of users' text: numbers, names from a list, and suggestions for misspelt ones.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "support/scalar.h"

namespace convjit {

std::string lower_case(std::string_view text);

// `text` between single quotes for a message, shortened and with control characters escaped.
std::string quote(std::string_view text);

// The whole of `text` as a decimal number; nothing if it is not one, or is out of range or NaN.
std::optional<int64_t> to_integer(std::string_view text);
std::optional<double> to_real(std::string_view text);

// "; did you mean 'relu'?" if one of `known` is close to `word`, and otherwise empty.
std::string suggestion(std::string_view word, std::span<const std::string_view> known);

// The position of `word`, in any letter case, among the lower-case `known`. The error calls it a `what`.
size_t parse_choice(std::string_view what, std::string_view word, std::span<const std::string_view> known);

// A storage type by its name() or a usual spelling: "float16", "half", "torch.bfloat16", "int8".
std::optional<Scalar> to_scalar(std::string_view word);
Scalar parse_scalar(std::string_view word);

}  // namespace convjit

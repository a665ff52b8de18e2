#include "text/logged_attributes.h"

#include <algorithm>

#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

using Text = std::string_view;

// Version 1 ends each attribute with ';' and puts lists between single quotes.
std::string in_second_version(Text field) {
  std::string text;
  bool quoted = false;
  bool starts = true;
  for (size_t i = 0; i < field.size(); ++i) {
    const char letter = field[i];
    if (starts) text += "attr-";
    starts = letter == ';' && !quoted;
    if (letter == '\'') {
      quoted = !quoted;
    } else if (starts) {
      text += ' ';
    } else if (letter == ';' || (letter == '_' && field.substr(i + 1).starts_with("dst:")) ||
               (letter == '_' && field.substr(i + 1).starts_with("wei:"))) {
      if (!field.substr(i + 1).starts_with('\'')) text += '+';
    } else {
      text += letter;
    }
  }
  return text;
}

// Before version 3, some functions had other names or fixed parameters, and each took a third, a factor.
std::string current_post_op(Text item) {
  std::vector<Text> fields = split(item, ':');
  if (!fields[0].starts_with("eltwise_")) return std::string(item);
  std::string factor;
  if (fields.size() == 4) {
    factor = format("+linear:{}", fields.back());
    fields.pop_back();
  }
  const Text alpha = fields.size() > 1 ? fields[1] : "0";
  const bool bare = std::all_of(fields.begin() + 1, fields.end(), [](Text field) { return field == "0"; });
  if (fields[0] == "eltwise_bounded_relu") fields = {"clip", "0", alpha};
  if (fields[0] == "eltwise_gelu") fields = {"gelu_tanh"};
  if (fields[0] == "eltwise_logsigmoid") fields = {"soft_relu", "-1"};
  if (fields[0] == "eltwise_soft_relu" && bare) fields = {"soft_relu", "1"};
  if (fields[0] == "eltwise_hardswish" && bare) fields = {"hardswish", "0.166667", "0.5"};
  return join(fields, ":") + factor;
}

std::string current_option(std::string name, Text value) {
  std::ranges::replace(name, '_', '-');
  if (name.ends_with("-mode") && (name.starts_with("attr-scratchpad") || name.starts_with("attr-fpmath")))
    name.erase(name.rfind('-'));
  if (value.starts_with("fpmath_mode_")) value.remove_prefix(value.rfind('_') + 1);
  if (name == "attr-oscale") value = value.substr(0, value.find(':'));
  if (name == "attr-post-ops") return "--attr-post-ops=" + join(split(value, '+'), "+", current_post_op);
  // A star stands for a value that is given at run time.
  const auto without_star = [](Text item) { return item.substr(0, item.find(":*")); };
  return format("--{}={}", name, join(split(value, '+'), "+", without_star));
}

}  // namespace

std::vector<std::string> logged_attribute_options(Text field) {
  const std::string text = field.ends_with(';') ? in_second_version(field) : std::string(field);
  std::vector<std::string> options;
  for (const Text word : split(text, ' ')) {
    if (word.empty()) continue;
    const size_t colon = word.find(':');
    if (!(word.starts_with("attr-") || word.starts_with("alg:")) || colon == Text::npos) {
      fail_input("{} is not attr-NAME:VALUE or alg:NAME", quote(word));
    }
    options.push_back(current_option(std::string(word.substr(0, colon)), word.substr(colon + 1)));
  }
  return options;
}

}  // namespace convjit

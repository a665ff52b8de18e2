// The text of a formula. docs/fusion.md describes it for users.
//
//   formula := (NAME "=" value ";")* value ("," value)*
//   value   := the usual arithmetic and one comparison, over numbers, x, t0, t1..., names and calls
//   call    := FUNCTION "(" value ("," value)* ")" | REDUCTION "(" value ("," AXIS)+ ["," "groups=" COUNT]
//   ")"
#pragma once

#include <string>
#include <string_view>

#include "formula/graph.h"

namespace convjit::formula {

constexpr size_t kMaxTextBytes = 16384;

// Equal parts become one term, and unused ones are dropped. Text that is blank gives an empty graph.
Graph parse(std::string_view text);

// It has no white space and none of the user's names, and parse() reads it back as an equal graph.
std::string to_string(const Graph& graph);

}  // namespace convjit::formula

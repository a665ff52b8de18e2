// The IR as text, for people:
//
//   for i = 0 to count {
//     x: f32 = load src[i*4]
//     $1 = x*x
//     total = $1 + $1*total
//   }
//
// Variables that share a name get suffixes. A large subexpression that one statement uses twice is
// written once, as `$N` on a line before it, so the text grows with the graph and not with the tree.
#pragma once

#include <string>

#include "ir/program.h"

namespace convjit {

// Like a back end's text, it depends on no size's value and not on a Pointer's `argument` or `offset`.
std::string to_string(const Kernel& kernel);
// Each kernel, followed by the values that it is launched with.
std::string to_string(const Program& program);
// "line 12: store ...": where a statement of `kernel` stands in to_string(kernel), and its first line.
std::string locate(const Kernel& kernel, const Stmt& statement);

}  // namespace convjit

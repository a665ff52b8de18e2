// The types that operations and instructions take and give, as expr/expr.h and target/instruction.h state
// them.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/program.h"

namespace convjit {

constexpr ValueType kIndexType{Scalar::Index};
constexpr ValueType kBoolType{Scalar::Bool};

template <class T, class... Options>
constexpr bool is_one_of(T value, Options... options) {
  return ((value == options) || ...);
}

// Whether the node's operands suit it. Theirs are not looked at.
bool is_well_typed(const Node& node);
bool has_form_in_memory(ValueType type);

struct CallTypes {
  std::vector<ValueType> arguments;
  std::optional<ValueType> result;
  bool accumulates = false;  // the result is a mutable variable, which is also read
};

// What a call must have, given its instruction's fixed fields. If those break a rule, `fail` is told which,
// and must throw.
CallTypes call_types(const Call& call, const Kernel& kernel, const std::function<void(const char*)>& fail);

}  // namespace convjit

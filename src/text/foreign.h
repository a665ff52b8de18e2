// Files that people hand to --batch, but that are of a kind that convjit does not read.
#pragma once

#include <string_view>

namespace convjit {

// Throws an input error that names the kind, if the first kilobytes of a file show one.
void refuse_foreign_file(std::string_view start);

}  // namespace convjit

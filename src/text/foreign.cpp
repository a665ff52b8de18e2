#include "text/foreign.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace convjit {
namespace {

constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
    {"PK\x03\x04", "a zip archive, such as a spreadsheet or a saved model, which is not read"},
    {"\x93NUMPY", "a NumPy array; give it to `convjit run`"},
    {"convjit-table ", "a tuning table; give it to --table"},
    {"convjit-kernels ", "an export of kernels; give it to --kernels"},
    {"I! CuDNN (v", "a log of cuDNN, which is not read; give a trace of PyTorch's profiler instead"}};

}  // namespace

void refuse_foreign_file(std::string_view start) {
  start.remove_prefix(std::min(start.size(), start.find_first_not_of("\r\n")));
  for (const auto& [signature, kind] : kSignatures) {
    if (start.starts_with(signature)) fail_input("the file is {}", kind);
  }
}

}  // namespace convjit

// NumPy's .npy files: versions 1 to 3, C or Fortran order, either byte order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/scalar.h"

namespace convjit::cli {

constexpr size_t kMaxNpyHeaderBytes = 1 << 20;

struct Array {
  // As NumPy has it: f, i, u or b, or V for a type of ml_dtypes, which the file does not name.
  char kind = 'f';
  int element_bytes = 4;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;  // in elements
  std::string data;              // in the host's byte order
  std::optional<Scalar> named;   // what the user says that the kind V is

  // Zeros in C order, of `type` if NumPy has that and otherwise of f32.
  static Array zeros(Scalar type, std::vector<int64_t> sizes);

  std::optional<Scalar> scalar() const;  // nothing for a type that convjit lacks, such as int64
  std::string type_name() const;         // NumPy's
  double element(int64_t offset) const;
};

Array read_npy(const std::string& path);
// `array` is in C order.
void write_npy(const std::string& path, const Array& array);

}  // namespace convjit::cli

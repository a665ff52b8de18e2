// A tensor whose sizes and outer strides are variables, so that one kernel serves many of them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "gemm/bounds.h"
#include "gemm/buckets.h"
#include "gemm/gemm.h"
#include "problem/attributes.h"

namespace convjit {

// A size as a kernel argument. It stays a constant if `exact`, or if it is 0 or 1, which change the code.
Expr make_size(std::string name, int64_t value, bool exact, const Bucket& bucket);

struct SymbolicTensor {
  // A Mode of the layout, in variables.
  struct Digit {
    int dim = 0;
    int64_t step = 1;
    Expr size;
    Expr stride;
  };

  Storage storage;
  std::vector<Expr> sizes;
  std::vector<Digit> digits;  // innermost first
  // If this is set, it makes the views, and `sizes` are those that they take indices within.
  std::function<View(std::span<const Expr> indices, std::span<const Dim> dims)> read;

  // The extent of `dim` with its block padding.
  Expr padded_size(int dim) const;
};

// `sizes` evaluate to the format's logical sizes. A stride that is a product of inner sizes is written as
// one.
SymbolicTensor make_tensor(std::string name, int argument, const TensorFormat& format,
                           std::vector<Expr> sizes, int alignment);

// The dimensions from the innermost, with `channel` first and the others from the last to the first.
std::vector<int> channels_last_order(int64_t rank, int channel = 1);

// Hands out slices of the caller's workspace.
class WorkspaceSlices {
 public:
  Storage allocate(std::string name, Scalar type, const Expr& elements);
  // A dense tensor with its dimensions in `order`, innermost first.
  SymbolicTensor allocate(std::string name, Scalar type, std::vector<Expr> sizes, std::span<const int> order);
  const Expr& bytes() const { return bytes_; }

 private:
  Expr bytes_ = 0;
};

// tensor[indices], where the indices are expressions over `dims`. A dimension of size 1 whose index is
// undefined is broadcast.
View make_view(const SymbolicTensor& tensor, std::span<const Expr> indices, std::span<const Dim> dims);

}  // namespace convjit

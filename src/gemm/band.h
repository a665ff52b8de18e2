// A long filter of very few channels, as a banded (Toeplitz) matrix. Neighbouring pixels of a row become
// channels, which fills a matrix instruction. In bands of 2, the taps a b c are two taps of a layer of two
// channels:
//
//   y[2w]       a  b     x[2w]       c  0     x[2w + 2]
//   y[2w + 1] = 0  a  *  x[2w + 1] + b  c  *  x[2w + 3]
//
// The zeros are structural. A weight gradient is that of the matrices, added up along their diagonals.
#pragma once

#include "gemm/directions.h"
#include "gemm/maps.h"
#include "support/error.h"

namespace convjit {

class Band {
 public:
  // Rejects a last axis whose taps are not neighbours that slide over it.
  static Result<Band> make(const Indexing& plain, int64_t pixels);

  // The same tensors, over the dimensions of the banded layer.
  const Indexing& indexing() const { return banded_; }

  // Copies an input into the order in which the banded layer reads it. The copy then takes its place in
  // `tensor` and in `indices`.
  Gemm pack(Operand operand, SymbolicTensor& tensor, std::vector<Expr>& indices,
            WorkspaceSlices& workspace) const;

  // Returns the map that adds up the diagonals, which still lacks C and the epilogue. `matrices` and their
  // `indices` become what the multiplication stores for it.
  EmptyMap sum_diagonals(Scalar type, SymbolicTensor& matrices, std::vector<Expr>& indices,
                         WorkspaceSlices& workspace) const;

 private:
  // An activation's channels within a group, and the pixels that join each of them.
  struct Side {
    Which tensor = kSrc;
    int64_t channels = 1;
    int64_t pixels = 1;
    Expr joined;  // the variable that counts both
  };

  const Side& side_of(Which tensor) const { return tensor == sliding_.tensor ? sliding_ : other_; }
  std::vector<Expr> matrix_indices() const;
  SymbolicTensor allocate_matrices(Scalar type, WorkspaceSlices& workspace) const;

  Indexing plain_;
  Indexing banded_;
  Side sliding_;  // the one that the taps slide over
  Side other_;
  Dim band_;  // It counts the bands of a row.
  Dim tap_;
  Expr group_ = 0;
  int64_t stride_ = 1;
  int64_t start_ = 0;  // the pixel under the first tap of the first result
};

}  // namespace convjit

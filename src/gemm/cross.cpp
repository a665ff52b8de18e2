#include "gemm/cross.h"

#include <algorithm>

namespace convjit {

Result<Indexing> cross_taps(Indexing indexing, const Expr& rows) {
  const auto pixel = std::ranges::find(indexing.dims, "h", &Dim::name);
  const auto tap = std::ranges::find(indexing.dims, "kh", &Dim::name);
  if (indexing.operands[2] != kWeights || tap == indexing.dims.end())
    return reject("only a weight gradient's taps along h can cross");
  const Expr& along = indexing.indices[indexing.operands[0]].end()[-2];
  if (coefficient(along, pixel->index) != 1) return reject("taps cannot cross at a stride");

  // The filter is walked backwards, so that a window of B still moves forwards.
  const Dim row = make_dim(pixel->name, pixel->role, pixel->kind, rows);
  const Expr backwards = tap->extent - 1 - tap->index;
  const ExprMap<Expr> values{
      {tap->index, backwards},
      {pixel->index, row.index - substitute(along - pixel->index, {{tap->index, backwards}})}};
  for (std::vector<Expr>& indices : indexing.indices) {
    for (Expr& index : indices) index = substitute(index, values);
  }
  *pixel = row;
  tap->role = Role::N;
  return indexing;
}

}  // namespace convjit

#include "gemm/split.h"

#include "expr/functions.h"
#include "gemm/maps.h"

namespace convjit {

std::array<Expr, 2> add_products(std::vector<Dim>& dims) {
  const Expr product = add_dim(dims, "t", Role::K, Kind::Piece, 6);
  const Expr last = product / 5;
  const Expr b = product % 3 - last * 2;
  const auto part = [](const Expr& number) { return max(min(number, kSplitParts - 1), 0); };
  return {part(2 - product / 3 - last - b), part(b)};
}

Gemm split_map(const SymbolicTensor& from, const SymbolicTensor& parts, std::span<const Expr> sizes,
               int dim) {
  auto [map, indices] = empty_map("split_" + from.storage.name, sizes);
  map.a = make_view(from, indices, map.dims);
  map.epilogue = plain_epilogue(Scalar::F32, Scalar::BF16);
  Expr rest = map.epilogue.sum * functions::number(map.epilogue.sum, kSplitScale);
  map.epilogue.value = cast(Scalar::BF16, rest);
  map.c = make_view(parts, indices, map.dims);
  for (Expr part = map.epilogue.value; std::ssize(map.epilogue.others) + 1 < kSplitParts;) {
    rest = rest - cast(Scalar::F32, part);
    part = cast(Scalar::BF16, rest);
    indices[dim] = indices[dim] + sizes[dim];
    map.epilogue.others.push_back({part, make_view(parts, indices, map.dims)});
  }
  return map;
}

}  // namespace convjit

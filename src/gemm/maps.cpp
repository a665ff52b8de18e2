#include "gemm/maps.h"

namespace convjit {
namespace {

// Wide enough to hold either type exactly, or no wider than both where they agree.
Scalar carrier(Scalar from, Scalar to) {
  if (from == to) return from;
  if (from == Scalar::F64 || (from == Scalar::S32 && is_float(to))) return Scalar::F64;
  return is_float(from) ? Scalar::F32 : Scalar::S32;
}

Gemm finish_fill(EmptyMap space, const SymbolicTensor& tensor) {
  space.gemm.c = make_view(tensor, space.indices, space.gemm.dims);
  space.gemm.epilogue = plain_epilogue(tensor.storage.type, tensor.storage.type);
  return std::move(space.gemm);
}

}  // namespace

EmptyMap empty_map(std::string name, std::span<const Expr> extents) {
  EmptyMap space{.gemm = {.name = std::move(name)}};
  for (size_t i = 0; i < extents.size(); i++)
    space.indices.push_back(
        add_dim(space.gemm.dims, {static_cast<char>('a' + i)}, Role::M, Kind::Channel, extents[i]));
  return space;
}

Gemm copy_map(EmptyMap space, const SymbolicTensor& from, std::span<const Expr> at,
              const SymbolicTensor& to) {
  Gemm& gemm = space.gemm;
  gemm.c = make_view(to, space.indices, gemm.dims);
  gemm.a = make_view(from, at, gemm.dims);
  gemm.epilogue = plain_epilogue(carrier(from.storage.type, to.storage.type), to.storage.type);
  return std::move(gemm);
}

Gemm copy_map(const SymbolicTensor& from, const SymbolicTensor& to, std::span<const int64_t> shift) {
  EmptyMap space = empty_map("copy_" + from.storage.name, to.sizes);
  std::vector<Expr> at = space.indices;
  for (size_t i = 0; i < shift.size(); i++) at[i] = at[i] + shift[i];
  return copy_map(std::move(space), from, at, to);
}

Gemm sum_map(const SymbolicTensor& from, int kept, const SymbolicTensor& to, Scalar accumulator) {
  EmptyMap space = empty_map("sum_" + to.storage.name, from.sizes);
  Gemm& gemm = space.gemm;
  for (size_t i = 0; i < gemm.dims.size(); i++)
    gemm.dims[i].role = static_cast<int>(i) == kept ? Role::M : Role::K;
  gemm.a = make_view(from, space.indices, gemm.dims);
  gemm.c = make_view(to, {&space.indices[kept], 1}, gemm.dims);
  gemm.epilogue = plain_epilogue(accumulator, to.storage.type);
  return std::move(gemm);
}

Gemm zero_map(const SymbolicTensor& tensor) {
  return finish_fill(empty_map("zero_" + tensor.storage.name, tensor.sizes), tensor);
}

std::vector<Gemm> zero_padding_maps(const SymbolicTensor& tensor) {
  SymbolicTensor padded = tensor;
  for (size_t dim = 0; dim < padded.sizes.size(); dim++)
    padded.sizes[dim] = tensor.padded_size(static_cast<int>(dim));
  std::vector<Gemm> maps;
  for (size_t dim = 0; dim < padded.sizes.size(); dim++) {
    if (evaluate(equal(padded.sizes[dim], tensor.sizes[dim])) != 0) continue;
    const int64_t size = evaluate(tensor.sizes[dim]);
    std::vector<Expr> extents = padded.sizes;
    extents[dim] = evaluate(padded.sizes[dim]) - size;
    EmptyMap space = empty_map("pad_" + tensor.storage.name, extents);
    space.indices[dim] = space.indices[dim] + size;
    maps.push_back(finish_fill(std::move(space), padded));
  }
  return maps;
}

Gemm expand_b(Gemm& gemm, int innermost, WorkspaceSlices& workspace) {
  const View& source = gemm.b.value();
  const Scalar type = source.storage.type;
  Gemm map{.name = "expand_" + source.storage.name, .a = source, .epilogue = plain_epilogue(type, type)};
  std::vector<Expr> indices;
  std::vector<Expr> sizes;
  std::vector<int> order;
  for (size_t i = 0; i < gemm.dims.size(); i++) {
    Dim dim = gemm.dims[i];
    if (!spans(Operand::B, dim.role)) continue;
    const bool first = static_cast<int>(i) == innermost;
    order.insert(first ? order.begin() : order.begin() + (innermost < static_cast<int>(i) ? 1 : 0),
                 static_cast<int>(indices.size()));
    indices.push_back(dim.index);
    sizes.push_back(first ? ceil_div(dim.extent, row_elements(type)) * row_elements(type) : dim.extent);
    dim.role = Role::M;
    map.dims.push_back(std::move(dim));
  }
  SymbolicTensor expanded = workspace.allocate("expanded_" + source.storage.name, type, sizes, order);
  for (size_t i = 0; i < sizes.size(); i++) expanded.sizes[i] = map.dims[i].extent;
  map.c = make_view(expanded, indices, map.dims);
  gemm.structural_zeros = gemm.structural_zeros || source.is_ragged();
  gemm.b = map.c;
  return map;
}

}  // namespace convjit

#include "gemm/band.h"

#include <algorithm>

#include "problem/arguments.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

constexpr int64_t kMostPixels = 1024;

// An extent of 1 stays out of indices.
Expr index_of(const Dim& dim) { return dim.extent == 1 ? Expr(0) : dim.index; }

}  // namespace

Result<Band> Band::make(const Indexing& plain, int64_t pixels) {
  Band band;
  band.plain_ = band.banded_ = plain;
  std::vector<Dim>& dims = band.banded_.dims;
  const auto named = [&](std::string_view name) { return std::ranges::find(dims, name, &Dim::name); };
  const Which sliding = plain.operands[0];
  const Expr& along = plain.indices[sliding].back();
  if (named("kw") == dims.end() || named("fw") != dims.end() || coefficient(along, named("kw")->index) != 1)
    return reject("a band needs neighbouring taps along w, and no phases");
  band.stride_ = coefficient(along, named("w")->index).value_or(0);
  if (band.stride_ < 1 || band.stride_ > kMostPixels / pixels)
    return reject("a band covers at most {} pixels of the input", kMostPixels);
  band.start_ = constant_term(along);
  if (named("g") != dims.end()) band.group_ = named("g")->index;

  ExprMap<Expr> values;
  const auto join = [&](Which tensor, int64_t count) {
    Dim& dim = *named(tensor == kSrc ? "ic" : kOutputChannels);
    const Dim single = std::exchange(dim, make_dim(dim.name, dim.role, dim.kind, dim.extent * count));
    values[single.index] = dim.index / count;
    return Side{tensor, evaluate(single.extent), count, dim.index};
  };
  const int64_t covered = pixels * band.stride_;
  band.sliding_ = join(sliding, covered);
  band.other_ = join(sliding == kSrc ? kDst : kSrc, pixels);

  const Dim pixel = *named("w");
  const Dim tap = *named("kw");
  band.band_ = make_dim(pixel.name, pixel.role, pixel.kind, ceil_div(pixel.extent, pixels));
  band.tap_ =
      make_dim(tap.name, tap.role, tap.kind, ceil_div(tap.extent + (covered - band.stride_), covered));
  const Expr within_band = band.other_.joined % pixels;
  values[pixel.index] = index_of(band.band_) * pixels + within_band;
  values[tap.index] =
      index_of(band.tap_) * covered + band.sliding_.joined % covered - within_band * band.stride_;
  for (std::vector<Expr>& indices : band.banded_.indices) {
    for (Expr& index : indices) index = substitute(index, values);
  }

  // A row has few bands, so they become the outermost axis, and halos run along the next one.
  std::erase_if(dims, [&](const Dim& dim) { return dim.name == pixel.name || dim.name == tap.name; });
  dims.insert(std::ranges::find(dims, Kind::Pixel, &Dim::kind), {band.band_, band.tap_});
  return band;
}

std::vector<Expr> Band::matrix_indices() const {
  std::vector<Expr> indices = banded_.indices[kWeights];
  indices[1] = side_of(kDst).joined;
  indices[2] = side_of(kSrc).joined;
  indices.back() = index_of(tap_);
  return indices;
}

// The summed channel is innermost, which suits every matrix instruction.
SymbolicTensor Band::allocate_matrices(Scalar type, WorkspaceSlices& workspace) const {
  std::vector<Expr> sizes = plain_.sizes[kWeights];
  sizes[1] = side_of(kDst).channels * side_of(kDst).pixels;
  sizes[2] = side_of(kSrc).channels * side_of(kSrc).pixels;
  sizes.back() = tap_.extent;
  return workspace.allocate("banded_weights", type, sizes,
                            channels_last_order(std::ssize(sizes), sliding_.tensor == kSrc ? 2 : 1));
}

Gemm Band::pack(Operand operand, SymbolicTensor& tensor, std::vector<Expr>& indices,
                WorkspaceSlices& workspace) const {
  const Which which = banded_.operands[static_cast<int>(operand)];
  const SymbolicTensor source = tensor;
  const Scalar type = source.storage.type;
  SymbolicTensor banded = source;
  if (which == kWeights) {
    tensor = allocate_matrices(type, workspace);
    banded.read = [&](std::span<const Expr> at, std::span<const Dim> dims) {
      std::vector<Expr> read(at.begin(), at.end());
      read[1] = at[1] / side_of(kDst).pixels;
      read[2] = at[2] / side_of(kSrc).pixels;
      read.back() =
          substitute(banded_.indices[kWeights].back(),
                     {{side_of(kDst).joined, at[1]}, {side_of(kSrc).joined, at[2]}, {tap_.index, at.back()}});
      return make_view(source, read, dims);
    };
    indices = matrix_indices();
    return copy_map(banded, tensor);
  }

  // The copy is [n, g, band, other pixels..., channel, pixel of the band].
  const Side& side = side_of(which);
  const bool slides = operand == Operand::A;
  std::vector<Expr> sizes{source.sizes[0], plain_.sizes[kWeights][0],
                          slides ? band_.extent + tap_.extent - 1 : band_.extent};
  sizes.insert(sizes.end(), source.sizes.begin() + kFirstPixel, source.sizes.end() - 1);
  sizes.insert(sizes.end(), {side.channels, side.pixels});
  std::vector<int> order;
  for (int dim = static_cast<int>(sizes.size()) - 1; dim >= 0; dim--) order.push_back(dim);
  tensor = workspace.allocate("banded_" + source.storage.name, type, sizes, order);
  banded.read = [&](std::span<const Expr> at, std::span<const Dim> dims) {
    std::vector<Expr> read{at[0], at[1] * side.channels + at[at.size() - 2]};
    read.insert(read.end(), at.begin() + 3, at.end() - 2);
    read.push_back(at[2] * side.pixels + at.back() + (slides ? start_ : 0));
    return make_view(source, read, dims);
  };
  Gemm map = copy_map(banded, tensor);

  // The multiplication sees the last two as one.
  tensor.sizes.pop_back();
  tensor.digits.erase(tensor.digits.begin());
  tensor.sizes.back() = tensor.digits[0].size = side.channels * side.pixels;
  tensor.digits[0].stride = 1;
  std::vector<Expr> packed{indices[0], group_, index_of(band_) + (slides ? index_of(tap_) : 0)};
  packed.insert(packed.end(), indices.begin() + kFirstPixel, indices.end() - 1);
  packed.push_back(side.joined);
  indices = std::move(packed);
  return map;
}

EmptyMap Band::sum_diagonals(Scalar type, SymbolicTensor& matrices, std::vector<Expr>& indices,
                             WorkspaceSlices& workspace) const {
  matrices = allocate_matrices(type, workspace);
  indices = matrix_indices();
  EmptyMap made = empty_map("sum_diagonals", plain_.sizes[kWeights]);
  const Expr within_band = add_dim(made.gemm.dims, "j", Role::K, Kind::Piece, other_.pixels);
  std::vector<Expr> read = made.indices;
  const Expr place = read.back() + within_band * stride_;
  for (const Side& side : {sliding_, other_}) {
    Expr& channel = read[side.tensor == kDst ? 1 : 2];
    channel = channel * side.pixels + (side.tensor == other_.tensor ? within_band : place % side.pixels);
  }
  read.back() = place / sliding_.pixels;
  made.gemm.a = make_view(matrices, read, made.gemm.dims);
  return made;
}

}  // namespace convjit

#include "gemm/zero_points.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace convjit {
namespace {

// The values of a zero point, as a vector of one element or of `channels`.
SymbolicTensor quantity_tensor(std::string name, int argument, const Quantity& quantity, int64_t channels,
                               int alignment) {
  const int64_t count = quantity.per_channel ? channels : 1;
  return make_tensor(std::move(name), argument, {quantity.type, {{{.size = count, .stride = 1}}}}, {count},
                     alignment);
}

// Its value for `channel`, which is an expression over `dims`.
View quantity_view(const SymbolicTensor& tensor, const Expr& channel, std::span<const Dim> dims) {
  const Expr index = tensor.sizes[0] == 1 ? Expr() : channel;
  return make_view(tensor, {&index, 1}, dims);
}

Expr integer_input(std::vector<Input>& inputs, View view) {
  return cast(Scalar::S32, add_input(inputs, std::move(view)));
}

void subtract_on_reading(View& view, const SymbolicTensor& zero_point, const Expr& channel,
                         std::span<const Dim> dims) {
  view.element = variable(view.storage.name, {view.storage.type});
  view.value =
      cast(Scalar::S32, view.element) - integer_input(view.inputs, quantity_view(zero_point, channel, dims));
}

// The pixels along one axis, with all those whose taps are inside the input counted as one.
struct Classes {
  Dim dim;
  Expr of_pixel;
  Expr example;  // a pixel of the class dim.index
};

Classes classify(const Dim& pixel, const View& terms, std::span<const Dim> dims) {
  int64_t before = 0;
  int64_t after = 0;
  for (const Axis& axis : terms.axes) {
    const std::optional<int64_t> slope = coefficient(axis.index, pixel.index);
    if (!slope) return {pixel, pixel.index, pixel.index};
    const int64_t factor = *slope;
    if (factor == 0) continue;
    const Range taps = range_over(axis.index - pixel.index * factor, dims);
    before = std::max(before, ceil_div(-taps.min, factor));
    // How far the last pixel's window reaches past the input.
    const Expr beyond = (pixel.extent - 1) * factor + taps.max + 1 - axis.extent;
    after = std::max(after, evaluate(ceil_div(max(beyond, 0), factor)));
  }
  if (evaluate(pixel.extent <= before + after + 1) != 0) return {pixel, pixel.index, pixel.index};
  const Dim dim = make_dim(pixel.name, Role::M, Kind::Pixel, before + after + 1);
  if (after == 0) return {dim, min(pixel.index, before), dim.index};
  const Expr last_inside = pixel.extent - 1 - after;
  return {dim, min(pixel.index, before) + max(pixel.index - last_inside, 0),
          dim.index + min(max(dim.index - before, 0), 1) * (last_inside - before)};
}

class ZeroPoints {
 public:
  ZeroPoints(Gemm& main, const Problem& problem, const Indexing& indexing,
             const std::array<SymbolicTensor, 3>& tensors, WorkspaceSlices& workspace)
      : main_(main),
        problem_(problem),
        indices_(indexing.indices),
        phase_masks_(indexing.weights_masks),
        src_(tensors[kSrc]),
        weights_(tensors[kWeights]),
        workspace_(workspace) {
    if (const std::optional<Quantity>& quantity = problem.attributes.src_zero_point) {
      src_zero_ = quantity_tensor("src_zero_point", argument::kSrcZeroPoint, *quantity, problem.in_channels,
                                  problem.alignment);
    }
    if (const std::optional<Quantity>& quantity = problem.attributes.weights_zero_point) {
      weights_zero_ = quantity_tensor("weights_zero_point", argument::kWeightsZeroPoint, *quantity,
                                      problem.out_channels, problem.alignment);
    }
  }

  std::vector<Gemm> apply(std::array<bool, 2> correct) && {
    Epilogue& epilogue = main_.epilogue;
    const Expr& channel = indices_[kDst][1];
    Expr sum = epilogue.sum;
    if (src_zero_ && correct[0]) {
      const SymbolicTensor sums = sum_weights(weights_zero_ && !correct[1]);
      sum = sum - integer_input(epilogue.inputs, sum_over_taps(sums, kWeights, channel));
    } else if (src_zero_) {
      subtract_on_reading(main_.a.value(), *src_zero_, indices_[kSrc][1], main_.dims);
    }
    if (weights_zero_ && correct[1]) {
      const Expr window =
          integer_input(epilogue.inputs, sum_over_taps(sum_src(), kSrc, indices_[kWeights][0]));
      sum = sum - window * integer_input(epilogue.inputs, quantity_view(*weights_zero_, channel, main_.dims));
    } else if (weights_zero_) {
      subtract_on_reading(main_.b.value(), *weights_zero_, channel, main_.dims);
    }
    if (sum != epilogue.sum)
      change_formulas(main_, [&](const Expr& value) { return substitute(value, {{epilogue.sum, sum}}); });
    return std::move(maps_);
  }

 private:
  // Gives `map` a dense result whose first dimension is innermost, and the others outermost first.
  SymbolicTensor finish(Gemm map, std::vector<Expr> sizes, std::span<const Expr> indices) {
    std::vector<int> order{0};
    for (int dim = static_cast<int>(sizes.size()) - 1; dim > 0; dim--) order.push_back(dim);
    SymbolicTensor result = workspace_.allocate(map.name, Scalar::S32, std::move(sizes), order);
    map.c = make_view(result, indices, map.dims);
    maps_.push_back(std::move(map));
    return result;
  }

  static Gemm sum_map(std::string name) {
    return {.name = std::move(name), .epilogue = plain_epilogue(Scalar::S32, Scalar::S32)};
  }

  // [output channel, taps...]: the weights times src's zero point, over the input channels.
  SymbolicTensor sum_weights(bool less_zero_point) {
    const bool per_channel = src_zero_.value().sizes[0] != 1;
    const Expr& out = weights_.sizes[1];
    const Expr& in = weights_.sizes[2];
    Gemm map = sum_map("weights_sums");
    const Expr g =
        add_dim_unless_one(map.dims, "g", per_channel ? Role::Batch : Role::M, Kind::Group, problem_.groups);
    const Expr oc = add_dim(map.dims, kOutputChannels, Role::M, Kind::Channel, out);
    const Expr ic = add_dim_unless_one(map.dims, "ic", Role::K, Kind::Channel, in);
    std::vector<Expr> from{g, oc, ic};
    std::vector<Expr> to{g * out + oc};
    std::vector<Expr> sizes{problem_.out_channels};
    for (size_t i = 0; i < problem_.axes.size(); i++) {
      sizes.push_back(weights_.sizes[kFirstTap + i]);
      to.push_back(
          add_dim_unless_one(map.dims, std::string("k") + "abc"[i], Role::M, Kind::Channel, sizes.back()));
      from.push_back(to.back());
    }
    map.a = make_view(weights_, from, map.dims);
    if (less_zero_point) subtract_on_reading(*map.a, weights_zero_.value(), to[0], map.dims);
    View factor = quantity_view(src_zero_.value(), g * in + ic, map.dims);
    if (per_channel) {
      map.b = std::move(factor);
    } else {
      map.epilogue.value = map.epilogue.sum * integer_input(map.epilogue.inputs, std::move(factor));
    }
    return finish(std::move(map), std::move(sizes), to);
  }

  // [group, sample, pixels...]: src less its zero point, over a group's channels.
  SymbolicTensor sum_src() {
    const Expr& in = weights_.sizes[2];
    Gemm map = sum_map("src_sums");
    const Expr n = add_dim_unless_one(map.dims, "n", Role::M, Kind::Sample, src_.sizes[0]);
    const Expr g = add_dim(map.dims, "g", Role::M, Kind::Group, problem_.groups);
    std::vector<Expr> from{n, g * in + add_dim_unless_one(map.dims, "ic", Role::K, Kind::Channel, in)};
    std::vector<Expr> to{g, n};
    std::vector<Expr> sizes{problem_.groups, src_.sizes[0]};
    for (size_t i = 0; i < problem_.axes.size(); i++) {
      sizes.push_back(src_.sizes[kFirstPixel + i]);
      to.push_back(
          add_dim_unless_one(map.dims, std::string("p") + "abc"[i], Role::M, Kind::Pixel, sizes.back()));
      from.push_back(to.back());
    }
    map.a = make_view(src_, from, map.dims);
    if (src_zero_) subtract_on_reading(*map.a, *src_zero_, from[1], map.dims);
    return finish(std::move(map), std::move(sizes), to);
  }

  // The element of `sums`, which stands for the tensor `which`, that a product of the multiplication meets.
  // It is zero where the product is left out.
  View terms(const SymbolicTensor& sums, Which which, const Expr& first, std::span<const Dim> dims) const {
    std::vector<Expr> indices{first};
    if (which == kSrc) indices.push_back(indices_[kSrc][0]);
    std::vector<Axis> masks = phase_masks_;
    for (size_t i = 0; i < problem_.axes.size(); i++) {
      const Axis pixel{indices_[kSrc][kFirstPixel + i], src_.sizes[kFirstPixel + i], 0};
      const Axis tap{indices_[kWeights][kFirstTap + i], weights_.sizes[kFirstTap + i], 0};
      indices.push_back((which == kSrc ? pixel : tap).index);
      masks.push_back(which == kSrc ? tap : pixel);
    }
    View view = make_view(sums, indices, dims);
    for (const Axis& mask : masks) {
      if (!stays_inside(mask.index, mask.extent, dims)) view.axes.push_back({mask.index, mask.extent, 0});
    }
    return view;
  }

  // A view over the multiplication's dimensions. `first` is the first index of `sums` there.
  View sum_over_taps(const SymbolicTensor& sums, Which which, const Expr& first) {
    if (std::ranges::count(main_.dims, Kind::Tap, &Dim::kind) == 0)
      return terms(sums, which, first, main_.dims);
    Gemm map = sum_map(sums.storage.name + "_over_taps");
    map.dims = {make_dim("c", Role::M, Kind::Channel, sums.sizes[0])};
    for (Dim dim : main_.dims) {
      if (dim.kind == Kind::Group || dim.kind == Kind::Channel) continue;
      if (dim.kind == Kind::Sample && which == kWeights) continue;
      dim.role = dim.kind == Kind::Tap ? Role::K : Role::M;
      map.dims.push_back(std::move(dim));
    }
    View source = terms(sums, which, map.dims[0].index, map.dims);
    std::vector<Expr> sizes;
    std::vector<Expr> written;
    std::vector<Expr> read;
    for (Dim& dim : map.dims) {
      if (dim.role == Role::K) continue;
      read.push_back(read.empty() ? first : dim.index);
      if (dim.kind == Kind::Pixel && which == kWeights) {
        const Classes classes = classify(dim, source, map.dims);
        source = substitute(std::move(source), {{dim.index, classes.example}});
        read.back() = classes.of_pixel;
        dim = classes.dim;
      }
      sizes.push_back(dim.extent);
      written.push_back(dim.index);
    }
    map.a = std::move(source);
    return make_view(finish(std::move(map), std::move(sizes), written), read, main_.dims);
  }

  Gemm& main_;
  const Problem& problem_;
  const std::array<std::vector<Expr>, 3>& indices_;
  const std::vector<Axis>& phase_masks_;
  const SymbolicTensor& src_;
  const SymbolicTensor& weights_;
  WorkspaceSlices& workspace_;
  std::optional<SymbolicTensor> src_zero_;
  std::optional<SymbolicTensor> weights_zero_;
  std::vector<Gemm> maps_;
};

}  // namespace

std::vector<Gemm> apply_zero_points(Gemm& main, const Problem& problem, const Indexing& indexing,
                                    const std::array<SymbolicTensor, 3>& tensors, std::array<bool, 2> correct,
                                    WorkspaceSlices& workspace) {
  return ZeroPoints(main, problem, indexing, tensors, workspace).apply(correct);
}

std::array<bool, 2> has_zero_points(const Problem& problem) {
  return {problem.attributes.src_zero_point.has_value(), problem.attributes.weights_zero_point.has_value()};
}

}  // namespace convjit

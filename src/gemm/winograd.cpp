#include "gemm/winograd.h"

#include "gemm/directions.h"
#include "gemm/results.h"
#include "layout/tag.h"
#include "problem/winograd.h"

namespace convjit {
namespace {

constexpr int64_t kLineElements = 16;  // of f32, in a core's cache line

// The rows and columns of a tile before and after a matrix is applied along both.
struct TileIndices {
  std::array<Expr, 2> from;
  std::array<Expr, 2> to;
};

TileIndices add_transforms(Gemm& map, const WinogradMatrices::Matrix& matrix) {
  TileIndices tile;
  for (int axis = 0; axis < 2; axis++) {
    const Transform& transform = map.transforms.emplace_back(
        Transform{std::string(1, "ij"[axis]), std::string(1, "uv"[axis]), matrix});
    tile.to[axis] = add_dim(map.dims, transform.to, Role::M, Kind::Tap, std::ssize(matrix));
    tile.from[axis] = add_dim(map.dims, transform.from, Role::K, Kind::Tap, std::ssize(matrix[0]));
  }
  return tile;
}

SymbolicTensor transformed_tensor(std::string name, const Problem& problem, const TensorFormat& format) {
  const std::vector<int64_t> sizes = stored_sizes(format, weights_sizes(problem));
  return make_tensor(std::move(name), argument::kWeights, format, {sizes.begin(), sizes.end()},
                     problem.alignment);
}

class WinogradFormulator {
 public:
  WinogradFormulator(const Problem& problem, const Formulation& formulation, const SizeRule& rule)
      : problem_(problem),
        formulation_(formulation),
        tile_(formulation.winograd),
        points_(winograd_points(tile_)),
        forward_(problem.direction == Direction::Forward),
        mirrored_(forward_ == problem.transposed),
        indexing_(index_problem(problem, 1, rule)),
        input_(tensor(indexing_.operands[0])),
        result_(tensor(indexing_.operands[2])),
        grid_{result_.sizes[0], ceil_div(result_.sizes[2], tile_), ceil_div(result_.sizes[3], tile_)},
        tiles_(allocate("tiles", input_.sizes[1])),
        products_(allocate("products", result_.sizes[1])) {}

  Steps run() && {
    steps_.main = multiplication(weights());
    steps_.before.push_back(input_map());
    const Results results(problem_, result_, Reductions::ByMaps, steps_.workspace);
    steps_.after = results.later_maps();
    steps_.after.insert(steps_.after.begin(), result_map(results));
    return std::move(steps_);
  }

 private:
  // Where a map is in the grid of tiles.
  struct Place {
    Expr sample;
    std::array<Expr, 2> corner;
    Expr number;
    Expr channel;
  };

  SymbolicTensor tensor(Which which) const { return problem_tensor(problem_, which, indexing_.sizes[which]); }
  Expr tile_count() const { return grid_[0] * grid_[1] * grid_[2]; }

  // [g, p, channel]. A map visits every g at once, so they lie an odd number of cache lines apart.
  SymbolicTensor allocate(std::string name, const Expr& channels) {
    const Expr plane = (ceil_div(tile_count() * channels, 2 * kLineElements) * 2 + 1) * kLineElements;
    const int groups = points_ * points_;
    return {.storage = steps_.workspace.allocate(std::move(name), Scalar::F32, plane * groups),
            .sizes = {groups, tile_count(), channels},
            .digits = {{2, 1, channels, 1}, {1, 1, tile_count(), channels}, {0, 1, groups, plane}}};
  }

  SymbolicTensor weights() {
    if (problem_.weights.winograd != 0) return transformed_tensor("weights", problem_, problem_.weights);
    const TensorFormat format = winograd_weights(problem_, formulation_);
    SymbolicTensor transformed = transformed_tensor("", problem_, format);
    transformed.storage = steps_.workspace.allocate("filters", Scalar::F32, format.layout.span());
    steps_.before.push_back(transform_weights(tensor(kWeights), transformed, tile_));
    return transformed;
  }

  Place add_place(Gemm& map, const Expr& channels) const {
    const Expr n = add_dim_unless_one(map.dims, "n", Role::M, Kind::Sample, grid_[0]);
    const Expr h = add_dim(map.dims, "h", Role::M, Kind::Pixel, grid_[1]);
    const Expr w = add_dim(map.dims, "w", Role::M, Kind::Pixel, grid_[2]);
    return {n,
            {h * tile_, w * tile_},
            (n * grid_[1] + h) * grid_[2] + w,
            add_dim(map.dims, "c", Role::M, Kind::Channel, channels)};
  }

  View element_of(const SymbolicTensor& tensor, const std::array<Expr, 2>& element,
                  const Place& place) const {
    const std::array indices{element[0] * points_ + element[1], place.number, place.channel};
    View view{.storage = tensor.storage};
    for (const SymbolicTensor::Digit& digit : tensor.digits)
      view.axes.push_back({indices[digit.dim], digit.size, digit.stride, Bound::Inside});
    return view;
  }

  Expr pixel(const Expr& corner, const Expr& offset) const {
    return corner + (mirrored_ ? tile_ - 1 - offset : offset);
  }

  Gemm input_map() const {
    Gemm map{.name = "transform_" + input_.storage.name,
             .epilogue = plain_epilogue(Scalar::F32, Scalar::F32)};
    const Place place = add_place(map, input_.sizes[1]);
    const TileIndices tile = add_transforms(map, winograd_matrices(tile_).data);
    std::vector<Expr> indices{place.sample, place.channel};
    for (int axis = 0; axis < 2; axis++)
      indices.push_back(pixel(place.corner[axis], tile.from[axis] - problem_.axes[axis].pad));
    map.a = make_view(input_, indices, map.dims);
    map.c = element_of(tiles_, tile.to, place);
    return map;
  }

  Gemm multiplication(SymbolicTensor weights) const {
    Gemm gemm{
        .name = "winograd", .epilogue = plain_epilogue(Scalar::F32, Scalar::F32), .structural_zeros = true};
    const Expr g = add_dim(gemm.dims, "g", Role::Batch, Kind::Group, points_ * points_);
    const Expr oc = add_dim(gemm.dims, kOutputChannels, forward_ ? Role::N : Role::K, Kind::Channel,
                            problem_.out_channels);
    const Expr ic =
        add_dim(gemm.dims, "ic", forward_ ? Role::K : Role::N, Kind::Channel, problem_.in_channels);
    const Expr p = add_dim(gemm.dims, "p", Role::M, Kind::Pixel, tile_count());
    // Block padding holds zeros, so reading it needs no mask.
    for (const int dim : {1, 2}) weights.sizes[dim] = weights.padded_size(dim);
    gemm.a = make_view(tiles_, std::array{g, p, forward_ ? ic : oc}, gemm.dims);
    gemm.b = make_view(weights, std::array<Expr, 5>{g, oc, ic, 0, 0}, gemm.dims);
    gemm.c = make_view(products_, std::array{g, p, forward_ ? oc : ic}, gemm.dims);
    return gemm;
  }

  Gemm result_map(const Results& results) const {
    Gemm map{.name = "transform_" + result_.storage.name};
    const Place place = add_place(map, result_.sizes[1]);
    const TileIndices tile = add_transforms(map, winograd_matrices(tile_).result);
    const std::array indices{place.sample, place.channel, pixel(place.corner[0], tile.to[0]),
                             pixel(place.corner[1], tile.to[1])};
    map.a = element_of(products_, tile.from, place);
    results.attach(map, indices, result_);
    return map;
  }

  const Problem& problem_;
  const Formulation& formulation_;
  int tile_;
  int points_;
  bool forward_;
  bool mirrored_;
  Steps steps_;
  Indexing indexing_;
  SymbolicTensor input_;
  SymbolicTensor result_;
  std::array<Expr, 3> grid_;  // samples, and rows and columns of tiles
  SymbolicTensor tiles_;
  SymbolicTensor products_;
};

}  // namespace

TensorFormat winograd_weights(const Problem& problem, const Formulation& formulation) {
  TensorFormat format{.winograd = formulation.winograd};
  const std::string_view usual = problem.direction == Direction::Forward ? "adecb" : "adebc";
  format.layout = tag_layout(formulation.weights.empty() ? usual : formulation.weights,
                             stored_sizes(format, weights_sizes(problem)));
  return format;
}

Result<Steps> formulate_winograd(const Problem& problem, const Formulation& formulation,
                                 const SizeRule& rule) {
  if (!allows_winograd(problem)) {
    return reject(
        "Winograd needs --alg=wino or auto, a dense 3x3 filter at stride 1, one group, f32 factors, and a "
        "result other than the weights");
  }
  if (formulation != Formulation{.weights = formulation.weights, .winograd = formulation.winograd})
    return reject("winograd goes with no other formulation than the layout of the weights");
  if (problem.batch == 0) return Steps{};
  return WinogradFormulator(with_layouts(problem, formulation), formulation, rule).run();
}

Gemm transform_weights(const SymbolicTensor& from, SymbolicTensor to, int tile) {
  for (int dim = 0; dim < std::ssize(to.sizes); dim++) to.sizes[dim] = to.padded_size(dim);
  Gemm map{.name = "transform_weights", .epilogue = plain_epilogue(Scalar::F32, Scalar::F32)};
  const Expr oc = add_dim(map.dims, kOutputChannels, Role::M, Kind::Channel, to.sizes[1]);
  const Expr ic = add_dim(map.dims, "ic", Role::M, Kind::Channel, to.sizes[2]);
  const TileIndices indices = add_transforms(map, winograd_matrices(tile).filter);
  const std::array<Expr, 5> tap{0, oc, ic, indices.from[0], indices.from[1]};
  map.a = make_view(from, std::span(tap).last(from.sizes.size()), map.dims);
  map.c = make_view(
      to, std::array<Expr, 5>{indices.to[0] * winograd_points(tile) + indices.to[1], oc, ic, 0, 0}, map.dims);
  return map;
}

}  // namespace convjit

#include "gemm/formulation.h"

#include <algorithm>
#include <numeric>

#include "gemm/directions.h"
#include "gemm/epilogue.h"
#include "gemm/maps.h"
#include "gemm/winograd.h"
#include "gemm/zero_points.h"
#include "layout/tag.h"
#include "problem/arguments.h"
#include "problem/winograd.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

void append(std::vector<Gemm>& maps, std::vector<Gemm> more) {
  std::move(more.begin(), more.end(), std::back_inserter(maps));
}

// Whether converting keeps every value, or the math mode allows the rounding.
bool may_convert(Scalar from, Scalar to, MathMode math) {
  if (from == to || (is_float(from) && bits(from) <= 8)) return true;
  return from == Scalar::F32 &&
         (math == MathMode::Any || math == (to == Scalar::F16 ? MathMode::F16 : MathMode::Bf16));
}

bool has_bias_gradient(const Problem& problem) {
  return problem.bias && problem.direction == Direction::BackwardWeights;
}

std::optional<Rejection> check_bias(const Problem& problem, const Formulation& formulation) {
  if (!has_bias_gradient(problem)) return reject("there is no bias gradient");
  if (problem.transposed) return reject("taps slide over a transposed dst, so its bias gradient is a map");
  if (problem.bias->type == Scalar::E2M1) return reject("an fp4 bias gradient is a map");
  if (problem.dst.type == Scalar::F32 && formulation.decoding.convert.value_or(Scalar::F32) != Scalar::F32)
    return reject("the bias gradient is summed from dst before it is rounded");
  return std::nullopt;
}

class Formulator {
 public:
  Formulator(const Problem& problem, const Formulation& formulation, bool exact_sizes)
      : problem_(problem),
        formulation_(formulation),
        indexing_(index_problem(problem, formulation.pack, exact_sizes)),
        tensors_{problem_tensor(problem, indexing_, kSrc), problem_tensor(problem, indexing_, kWeights),
                 problem_tensor(problem, indexing_, kDst)} {}

  Result<Steps> run() && {
    const SymbolicTensor result = tensors_[indexing_.operands[2]];
    const bool empty = problem_.batch == 0;
    if (empty && problem_.direction != Direction::BackwardWeights) return std::move(steps_);
    append(steps_.after, zero_padding_maps(result));
    if (has_bias_gradient(problem_) && (empty || !formulation_.bias)) {
      steps_.after.push_back(
          empty ? zero_map(bias_tensor(problem_))
                : sum_map(tensors_[kDst], 1, bias_tensor(problem_), accumulator_type(problem_)));
    }
    if (empty) {
      steps_.after.push_back(zero_map(result));
      return std::move(steps_);
    }
    if (std::optional<Rejection> rejection = check_decoding()) return *rejection;
    const Expr& along_row = indexing_.indices[indexing_.operands[0]].back();
    const auto is_even = [&](const Dim& dim) { return coefficient(along_row, dim.index).has_value(); };
    if (formulation_.windows && !std::ranges::all_of(indexing_.dims, is_even))
      return reject("windows must be evenly spaced");
    const Indexing given_indexing = indexing_;
    const std::array<SymbolicTensor, 3> given_tensors = tensors_;
    for (const Operand operand : {Operand::A, Operand::B, Operand::C}) {
      if (formulation_.repack[static_cast<int>(operand)] || packed_type(operand) != stored_type(operand))
        repack(operand);
    }
    Result<Gemm> main = multiplication();
    main->epilogue.exact = exact_sum(given_indexing, given_tensors);
    append(steps_.before, apply_zero_points(*main, problem_, given_indexing, given_tensors,
                                            formulation_.decoding.correct, steps_.workspace));
    for (const Fusion& fusion : formulation_.fusions) {
      if (main) main = fuse(std::move(*main), fusion);
    }
    if (!main) return main.rejection();
    if (formulation_.expand) {
      if (indexing_.operands[1] != kWeights) return reject("only weights can be expanded");
      const auto innermost = std::ranges::find_if(
          main->dims, [](const Dim& dim) { return dim.role == Role::K && dim.kind == Kind::Channel; });
      if (innermost == main->dims.end()) return reject("expanding needs a channel dimension in k");
      steps_.before.push_back(
          expand_b(*main, static_cast<int>(innermost - main->dims.begin()), steps_.workspace));
    }
    steps_.main = std::move(*main);
    return std::move(steps_);
  }

 private:
  Scalar stored_type(Operand operand) const {
    return tensors_[indexing_.operands[static_cast<int>(operand)]].storage.type;
  }

  Scalar packed_type(Operand operand) const {
    const std::optional<Scalar> convert = formulation_.decoding.convert;
    if (!convert) return stored_type(operand);
    return operand == Operand::C ? held_type(stored_type(operand)) : *convert;
  }

  std::optional<Rejection> check_decoding() const {
    for (const Operand operand : {Operand::A, Operand::B}) {
      const int i = static_cast<int>(operand);
      if (!may_convert(stored_type(operand), packed_type(operand), problem_.attributes.math)) {
        return reject("the math mode does not allow converting {} to {}", name(stored_type(operand)),
                      name(packed_type(operand)));
      }
      const bool corrected = formulation_.decoding.correct[i];
      const bool has_zero_point = has_zero_points(problem_)[i];
      if (corrected && !has_zero_point) return reject("{} has no zero point to correct for", "ab"[i]);
      if (corrected && sums_outgrow_32_bits(problem_)) return reject("a correction cannot outgrow 32 bits");
      // A copy's padding would pass for data.
      const bool copied = formulation_.repack[i] || (operand == Operand::B && formulation_.expand);
      if (copied && has_zero_point && !corrected) return reject("copying {0} needs correct={0}", "ab"[i]);
    }
    return std::nullopt;
  }

  void repack(Operand operand) {
    const Which which = indexing_.operands[static_cast<int>(operand)];
    SymbolicTensor& tensor = tensors_[which];
    std::vector<Expr>& indices = indexing_.indices[which];
    const int rank = static_cast<int>(tensor.sizes.size());
    const Scalar type = packed_type(operand);
    // Matrix instructions can transpose only 16-bit operands, and need the summed channel of others
    // innermost.
    const bool transposes = problem_.direction == Direction::BackwardData && bits(type) != 16;
    const int channel = which == kWeights && !transposes ? 2 : 1;
    std::vector<Expr> sizes = tensor.sizes;
    std::vector<int64_t> shift(rank, 0);
    const int64_t row = row_elements(type);
    int64_t granule = row;
    if (operand == Operand::A && formulation_.windows) {
      // Every window must start on a row boundary, which a stride helps with.
      ExprMap<Expr> last;
      for (const Dim& dim : indexing_.dims) {
        const int64_t factor = coefficient(indices.back(), dim.index).value_or(0);
        last[dim.index] = factor > 0 ? dim.extent - 1 : 0;
        if (factor != 0 && dim.kind == Kind::Pixel) granule = row / std::gcd(row, factor);
      }
      shift.back() = evaluate(bounds_over(indices.back(), indexing_.dims).min);
      indices.back() = indices.back() - shift.back();
      sizes.back() = ceil_div(substitute(indices.back(), last) + 1, row / granule) * (row / granule);
    }
    sizes[channel] = round_up(evaluate(sizes[channel]), granule);
    std::vector<int> order{channel};
    for (int dim = rank - 1; dim >= 0; dim--) {
      if (dim != channel) order.push_back(dim);
    }
    // Tile copies are several times slower on rows that start in the middle of a sector.
    std::vector<Expr> spaced = sizes;
    if (!(operand == Operand::A && formulation_.windows) && evaluate(sizes[channel]) > row)
      spaced[channel] = round_up(evaluate(sizes[channel]), 2 * row);
    SymbolicTensor packed = steps_.workspace.allocate("packed_" + tensor.storage.name, type, spaced, order);
    packed.sizes[channel] = packed.digits[0].size = sizes[channel];
    if (operand == Operand::C) {
      steps_.after.insert(steps_.after.begin(), copy_map(packed, tensor));
    } else {
      steps_.before.push_back(copy_map(tensor, packed, shift));
    }
    // The added channels are zeros, so a dimension may as well run over them.
    for (Dim& dim : indexing_.dims) {
      if (dim.index == indices[channel] && which != kWeights) dim.extent = sizes[channel];
    }
    tensor = packed;
  }

  View view(Operand operand) const {
    const Which which = indexing_.operands[static_cast<int>(operand)];
    SymbolicTensor tensor = tensors_[which];
    // Block padding holds zeros, so reading it needs no mask.
    for (int dim = 0; which == kWeights && operand != Operand::C && dim < std::ssize(tensor.sizes); dim++)
      tensor.sizes[dim] = max(tensor.sizes[dim], tensor.padded_size(dim));
    View view = make_view(tensor, indexing_.indices[which], indexing_.dims);
    if (which != kWeights) return view;
    for (Axis& axis : view.axes) {
      for (const int dim : indexing_.ragged_weights_dims) {
        if (axis.is_checked() && axis.index == indexing_.indices[kWeights][dim]) axis.bound = Bound::Ragged;
      }
    }
    view.axes.insert(view.axes.end(), indexing_.weights_masks.begin(), indexing_.weights_masks.end());
    return view;
  }

  // It reads the caller's tensors, since the zeros that pad a copy would pass for data. Types that have no
  // NaN need none.
  std::optional<ExactSum> exact_sum(const Indexing& given,
                                    const std::array<SymbolicTensor, 3>& tensors) const {
    const Scalar type = tensors[given.operands[0]].storage.type;
    if (!is_float(type) || type == Scalar::E2M1) return std::nullopt;
    const auto view_of = [&](Which which) {
      View view = make_view(tensors[which], given.indices[which], indexing_.dims);
      if (which == kWeights)
        view.axes.insert(view.axes.end(), given.weights_masks.begin(), given.weights_masks.end());
      return view;
    };
    ExactSum sum{.a = view_of(given.operands[0]), .b = view_of(given.operands[1])};
    ExprMap<Expr> own;
    for (const Dim& dim : given.dims) {
      if (dim.role == Role::K) own[dim.index] = add_dim(sum.dims, dim.name, Role::K, dim.kind, dim.extent);
    }
    return substitute(std::move(sum), own);
  }

  Gemm multiplication() const {
    constexpr std::string_view kNames[] = {"forward", "backward_data", "backward_weights"};
    return {.name = std::string(kNames[static_cast<int>(problem_.direction)]),
            .dims = indexing_.dims,
            .a = view(Operand::A),
            .b = view(Operand::B),
            .c = view(Operand::C),
            .epilogue = make_epilogue(problem_, indexing_),
            .b_sums = formulation_.bias
                          ? std::optional(make_view(bias_tensor(problem_), {&indexing_.indices[kDst][1], 1},
                                                    indexing_.dims))
                          : std::nullopt,
            .may_round = problem_.attributes.math != MathMode::Strict,
            .structural_zeros = formulation_.pack > 1 && indexing_.operands[2] != kWeights};
  }

  const Problem& problem_;
  const Formulation& formulation_;
  Indexing indexing_;
  std::array<SymbolicTensor, 3> tensors_;
  Steps steps_;
};

}  // namespace

Problem with_layouts(Problem problem, const Formulation& formulation) {
  const bool winograd = formulation.winograd != 0 || problem.weights.winograd != 0;
  problem.attributes.algorithm = winograd ? Algorithm::Winograd : Algorithm::Direct;
  if (!problem.weights.any) return problem;
  if (formulation.winograd != 0) {
    problem.weights = winograd_weights(problem, formulation);
  } else if (!formulation.weights.empty()) {
    problem.weights.layout = tag_layout(formulation.weights, weights_sizes(problem));
  }
  return problem;
}

Result<Steps> formulate(const Problem& problem, const Formulation& formulation, bool exact_sizes) {
  if (problem.weights.winograd != 0 && problem.weights.winograd != formulation.winograd && problem.batch > 0)
    return reject("the weights are transformed for winograd={}", problem.weights.winograd);
  if (formulation.winograd != 0) return formulate_winograd(problem, formulation, exact_sizes);
  if (formulation.pack < 1 || formulation.pack > problem.groups) {
    return reject("pack={} is not between 1 and the {} groups", formulation.pack, problem.groups);
  }
  if (formulation.windows && !formulation.repack[0]) return reject("windows need repack=a");
  if (formulation.bias) {
    if (std::optional<Rejection> rejection = check_bias(problem, formulation)) return *rejection;
  }
  return Formulator(with_layouts(problem, formulation), formulation, exact_sizes).run();
}

std::vector<Gemm> formulate_reorder(const std::vector<int64_t>& sizes, const TensorFormat& from,
                                    const TensorFormat& to, int alignment) {
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) return {};
  const auto tensor = [&](std::string name, int argument, const TensorFormat& format) {
    const std::vector<int64_t> extents = stored_sizes(format, sizes);
    return make_tensor(std::move(name), argument, format, {extents.begin(), extents.end()}, alignment);
  };
  const SymbolicTensor source = tensor("src", argument::kSrc, from);
  const SymbolicTensor result = tensor("dst", argument::kDst, to);
  std::vector<Gemm> maps{from.winograd == to.winograd ? copy_map(source, result)
                                                      : transform_weights(source, result, to.winograd)};
  append(maps, zero_padding_maps(result));
  return maps;
}

}  // namespace convjit

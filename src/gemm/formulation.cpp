#include "gemm/formulation.h"

#include <algorithm>
#include <numeric>

#include "gemm/applicability.h"
#include "gemm/band.h"
#include "gemm/cross.h"
#include "gemm/directions.h"
#include "gemm/flat.h"
#include "gemm/inputs.h"
#include "gemm/maps.h"
#include "gemm/results.h"
#include "gemm/split.h"
#include "gemm/subsample.h"
#include "gemm/upsampling.h"
#include "gemm/winograd.h"
#include "gemm/zero_points.h"
#include "layout/tag.h"
#include "problem/arguments.h"
#include "problem/fusion.h"
#include "problem/winograd.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

void append(std::vector<Gemm>& maps, std::vector<Gemm> more) {
  std::move(more.begin(), more.end(), std::back_inserter(maps));
}

// Whether converting keeps every value, or the math mode allows the rounding.
bool may_convert(Scalar from, Scalar to, MathMode math) {
  if (from == to || (is_float(from) && (bits(from) <= 8 || to == Scalar::F32))) return true;
  return from == Scalar::F32 &&
         (math == MathMode::Any || math == (to == Scalar::F16 ? MathMode::F16 : MathMode::Bf16));
}

Indexing index_in_places(const Problem& problem, const Formulation& formulation, const SizeRule& rule) {
  const Places& places = formulation.places;
  if (places.fold) return index_problem(folded_geometry(problem), formulation.pack, rule);
  if (formulation.subsample) return index_problem(problem, formulation.pack, rule, GradientAt::Reached);
  const bool at_pixels = result_of(problem) == kSrc && places.inlined[kSrc];
  return index_problem(problem, formulation.pack, rule,
                       at_pixels ? GradientAt::Pixels : GradientAt::Positions);
}

class Formulator {
 public:
  Formulator(const Problem& problem, const Formulation& formulation, const SizeRule& rule)
      : problem_(problem),
        formulation_(formulation),
        places_(formulation.places),
        result_(result_of(problem)),
        indexing_(index_in_places(problem, formulation, rule)),
        tensors_{tensor(kSrc), tensor(kWeights), tensor(kDst)},
        results_(problem, tensors_[result_], places_.partials ? Reductions::InEpilogue : Reductions::ByMaps,
                 steps_.workspace) {}

  Result<Steps> run() && {
    if (places_.partials && !results_.sums_in_epilogue())
      return reject("no reduction is of a pointwise value");
    const bool empty = problem_.batch == 0;
    if (has_bias_gradient(problem_) && (empty || !formulation_.bias)) {
      steps_.after.push_back(
          empty ? zero_map(bias_tensor(problem_))
                : sum_map(tensors_[kDst], 1, bias_tensor(problem_), accumulator_type(problem_)));
    }
    if (empty && result_ == kWeights && results_.has_epilogue())
      finish_by_map(empty_map("zero_weights", tensors_[kWeights].sizes));
    append(steps_.after, results_.later_maps());
    if (empty || !results_.has_epilogue()) return std::move(steps_);
    if (places_.fold) fold_upsampling();
    if (result_ == kSrc && !places_.inlined[kSrc]) sum_positions_by_map();
    if (detour_ && places_.partials) return reject("a map finishes the result, and leaves no partial sums");
    if (std::optional<Rejection> rejection = check_decoding()) return *rejection;
    const Expr& along_row = indexing_.indices[indexing_.operands[0]].back();
    const auto is_even = [&](const Dim& dim) { return coefficient(along_row, dim.index).has_value(); };
    if (formulation_.windows && !std::ranges::all_of(indexing_.dims, is_even))
      return reject("windows must be evenly spaced");
    if (formulation_.cross) {
      Result<Indexing> crossed = cross_taps(indexing_, tensors_[indexing_.operands[0]].sizes.end()[-2]);
      if (!crossed) return crossed.rejection();
      indexing_ = std::move(*crossed);
    }
    std::optional<Band> band;
    if (formulation_.band != 0) {
      Result<Band> made = Band::make(indexing_, formulation_.band);
      if (!made) return made.rejection();
      indexing_ = band.emplace(std::move(*made)).indexing();
    }
    const Indexing given_indexing = indexing_;
    const std::array<SymbolicTensor, 3> given_tensors = tensors_;
    if (splits()) parts_ = add_products(indexing_.dims);
    if (band) copy_bands(*band);
    for (const Operand operand : {Operand::A, Operand::B, Operand::C}) {
      if (!band && is_repacked(operand)) repack(operand);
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
  SymbolicTensor tensor(Which which) const {
    std::vector<Expr> sizes = indexing_.sizes[which];
    for (size_t i = 0; which == kWeights && i < problem_.axes.size(); i++)
      sizes[kFirstTap + i] = problem_.axes[i].taps;
    if (which == result_) return problem_tensor(problem_, which, std::move(sizes));
    return input_tensor(problem_, which, sizes, indexing_.remaps);
  }

  // `last` computes the result's sums, and gets the epilogue.
  void finish_by_map(EmptyMap last) {
    results_.attach(last.gemm, last.indices, tensors_[result_]);
    steps_.after.insert(steps_.after.begin(), std::move(last.gemm));
  }

  // The multiplication then stores its sums as they are to `sums`, from which `last` reads them.
  void take_detour(SymbolicTensor sums, EmptyMap last) {
    finish_by_map(std::move(last));
    tensors_[result_] = std::move(sums);
    detour_ = true;
  }

  void fold_upsampling() {
    const std::vector<Expr>& sizes = indexing_.sizes[kWeights];
    // Sums of 16-bit weights keep the precision of f32 activations.
    const bool widened = problem_.direction == Direction::Forward && problem_.src.type == Scalar::F32;
    const Scalar type = result_ == kWeights || widened ? accumulator_type(problem_) : problem_.weights.type;
    SymbolicTensor folded = steps_.workspace.allocate(
        "folded_weights", type, sizes, channels_last_order(std::ssize(sizes), weights_channel(type)));
    if (result_ == kWeights) return take_detour(folded, unfold_map(problem_, folded));
    steps_.before.push_back(fold_map(problem_, tensors_[kWeights], folded));
    tensors_[kWeights] = std::move(folded);
  }

  void sum_positions_by_map() {
    if (std::ranges::all_of(indexing_.remaps, &Remap::is_identity)) return;
    EmptyMap last = empty_map("sum_positions", tensors_[kSrc].sizes);
    std::vector<Expr> sizes = tensors_[kSrc].sizes;
    std::vector<Expr> positions = last.indices;
    std::vector<Axis> masks;
    for (size_t i = 0; i < indexing_.remaps.size(); i++) {
      const Remap& remap = indexing_.remaps[i];
      sizes[kFirstPixel + i] = remap.seen_size();
      positions[kFirstPixel + i] =
          remap.positions_of(positions[kFirstPixel + i], {"xyz"[i]}, last.gemm.dims, masks);
    }
    const SymbolicTensor seen = steps_.workspace.allocate("seen_src", accumulator_type(problem_), sizes,
                                                          channels_last_order(std::ssize(sizes)));
    View& source = last.gemm.a.emplace(make_view(seen, positions, last.gemm.dims));
    source.axes.insert(source.axes.end(), masks.begin(), masks.end());
    take_detour(seen, std::move(last));
  }

  void copy_bands(const Band& band) {
    for (const Operand operand : {Operand::A, Operand::B}) {
      const Which which = indexing_.operands[static_cast<int>(operand)];
      steps_.before.push_back(
          band.pack(operand, tensors_[which], indexing_.indices[which], steps_.workspace));
    }
    if (result_ != kWeights) return;
    SymbolicTensor matrices;
    EmptyMap last = band.sum_diagonals(accumulator_type(problem_), matrices, indexing_.indices[kWeights],
                                       steps_.workspace);
    take_detour(std::move(matrices), std::move(last));
  }

  bool splits() const { return formulation_.decoding.splits(); }
  bool widens() const { return formulation_.decoding.by == Decoding::By::Widen; }

  // Matrix instructions can transpose only 16-bit operands, and need the summed channel of others innermost.
  int weights_channel(Scalar type) const { return result_ == kSrc && bits(type) != 16 ? 1 : 2; }

  bool is_repacked(Operand operand) const {
    const Which which = indexing_.operands[static_cast<int>(operand)];
    if (operand == Operand::C && !detour_ && !results_.writes_own()) return false;
    return formulation_.repack[static_cast<int>(operand)] || (splits() && operand != Operand::C) ||
           packed_type(operand) != stored_type(operand) || (tensors_[which].read && !places_.inlined[which]);
  }

  Scalar stored_type(Operand operand) const {
    return tensors_[indexing_.operands[static_cast<int>(operand)]].storage.type;
  }

  Scalar packed_type(Operand operand) const {
    const std::optional<Scalar> convert = formulation_.decoding.convert;
    if (!convert || widens()) return stored_type(operand);
    return operand == Operand::C ? held_type(stored_type(operand)) : *convert;
  }

  std::optional<Rejection> check_decoding() const {
    for (const Operand operand : {Operand::A, Operand::B}) {
      const int i = static_cast<int>(operand);
      if (widens() && (!is_float(stored_type(operand)) || bits(stored_type(operand)) > 8))
        return reject("only fp8 and fp4 are widened");
      if (splits() && problem_.src.type != Scalar::F32) return reject("only f32 is split");
      if (!splits() && !may_convert(stored_type(operand), packed_type(operand), problem_.attributes.math)) {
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
    const int channel = which == kWeights ? weights_channel(type) : 1;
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
    const bool subsampled = formulation_.subsample && which == wide_of(problem_);
    for (size_t i = kFirstPixel; subsampled && i < sizes.size(); i++) {
      if (!skips_pixels(problem_.axes[i - kFirstPixel])) continue;
      sizes[i] = indexing_.sizes[narrow_of(problem_)][i];
      indices[i] = indexing_.indices[narrow_of(problem_)][i];
    }
    sizes[channel] = round_up(evaluate(sizes[channel]), granule);
    // Tile copies are several times slower on rows that start in the middle of a sector.
    std::vector<Expr> spaced = sizes;
    if (!(operand == Operand::A && formulation_.windows) && evaluate(sizes[channel]) > row)
      spaced[channel] = round_up(evaluate(sizes[channel]), 2 * row);
    // The added channels are zeros, so a dimension may as well run over them.
    for (Dim& dim : indexing_.dims) {
      if (dim.index == indices[channel] && which != kWeights) dim.extent = sizes[channel];
    }
    if (splits() && operand != Operand::C) return split(operand, spaced, channel);
    SymbolicTensor packed = steps_.workspace.allocate("packed_" + tensor.storage.name, type, spaced,
                                                      channels_last_order(rank, channel));
    packed.sizes[channel] = packed.digits[0].size = sizes[channel];
    if (operand == Operand::C) {
      steps_.after.insert(steps_.after.begin(),
                          subsampled ? spread_map(problem_, packed, tensor) : copy_map(packed, tensor));
    } else {
      steps_.before.push_back(subsampled ? subsample_map(problem_, tensor, packed)
                                         : copy_map(tensor, packed, shift));
    }
    tensor = packed;
  }

  // The parts lie side by side along a channel, which TMA can reach in any of its modes. Those of the weights
  // take the one that is not summed, so that their bounds still mask the tail of k.
  void split(Operand operand, const std::vector<Expr>& sizes, int innermost) {
    const Which which = indexing_.operands[static_cast<int>(operand)];
    const int along = which == kWeights && result_ == kSrc ? 2 : 1;
    std::vector<Expr> all = sizes;
    all[along] = sizes[along] * kSplitParts;
    SymbolicTensor parts = steps_.workspace.allocate("split_" + tensors_[which].storage.name, Scalar::BF16,
                                                     all, channels_last_order(std::ssize(all), innermost));
    steps_.before.push_back(split_map(tensors_[which], parts, sizes, along));
    Expr& index = indexing_.indices[which][along];
    index = index + parts_[static_cast<int>(operand)] * sizes[along];
    tensors_[which] = std::move(parts);
  }

  View view(Operand operand) const {
    const Which which = indexing_.operands[static_cast<int>(operand)];
    SymbolicTensor tensor = tensors_[which];
    // Block padding holds zeros, so reading it needs no mask.
    const bool reads_padding = operand != Operand::C && result_ != kWeights && !tensor.read;
    const int padded_dims = which == kWeights ? static_cast<int>(tensor.sizes.size()) : kFirstPixel;
    for (int dim = 0; reads_padding && dim < padded_dims; dim++) {
      const Expr padded = tensor.padded_size(dim);
      if (padded != tensor.sizes[dim])
        tensor.sizes[dim] = as_constant(padded) ? max(tensor.sizes[dim], padded) : padded;
    }
    View view = make_view(tensor, indexing_.indices[which], indexing_.dims);
    if (widens() && operand != Operand::C) view.widened = formulation_.decoding.convert;
    if (operand == Operand::A)
      view.axes.insert(view.axes.end(), indexing_.input_masks.begin(), indexing_.input_masks.end());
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
      const std::vector<Axis>& masks = which == kWeights ? given.weights_masks : given.input_masks;
      view.axes.insert(view.axes.end(), masks.begin(), masks.end());
      return view;
    };
    ExactSum sum{.a = view_of(given.operands[0]),
                 .b = view_of(given.operands[1]),
                 .scale = splits() ? kSplitScale * kSplitScale : 1};
    ExprMap<Expr> own;
    for (const Dim& dim : given.dims) {
      if (dim.role == Role::K) own[dim.index] = add_dim(sum.dims, dim.name, Role::K, dim.kind, dim.extent);
    }
    return substitute(std::move(sum), own);
  }

  Gemm multiplication() const {
    constexpr std::string_view kNames[] = {"forward", "backward_data", "backward_weights"};
    // The gradient of folded weights multiplies src by the zeros around dst, which are no padding of the
    // problem.
    const bool structural_zeros = (result_ == kWeights ? places_.fold : formulation_.pack > 1) ||
                                  formulation_.band != 0 || formulation_.cross || splits();
    Gemm gemm{.name = std::string(kNames[static_cast<int>(problem_.direction)]),
              .dims = indexing_.dims,
              .a = view(Operand::A),
              .b = view(Operand::B),
              .may_round = problem_.attributes.math != MathMode::Strict,
              .structural_zeros = structural_zeros};
    if (formulation_.bias)
      gemm.b_sums = make_view(bias_tensor(problem_), {&indexing_.indices[kDst][1], 1}, gemm.dims);
    if (detour_) {
      gemm.c = view(Operand::C);
      gemm.epilogue = plain_epilogue(gemm.c.storage.type, gemm.c.storage.type);
    } else {
      results_.attach(gemm, indexing_.indices[result_], tensors_[result_]);
    }
    return gemm;
  }

  const Problem& problem_;
  const Formulation& formulation_;
  const Places& places_;
  Which result_;
  Indexing indexing_;
  std::array<SymbolicTensor, 3> tensors_;
  Steps steps_;
  Results results_;
  bool detour_ = false;
  std::array<Expr, 2> parts_;  // by Operand, if they are split
};

// A problem without weights reads each element as if it were a sum of one term.
Steps formulate_map(Problem problem, const SizeRule& rule) {
  problem.groups = 1;
  const Indexing indexing = index_problem(problem, 1, rule);
  const SymbolicTensor src = input_tensor(problem, kSrc, indexing.sizes[kSrc], indexing.remaps);
  const SymbolicTensor dst = problem_tensor(problem, kDst, indexing.sizes[kDst]);
  SymbolicTensor source = dst;
  source.read = [&](std::span<const Expr> at, std::span<const Dim> dims) {
    std::vector<Expr> indices(at.begin(), at.end());
    for (size_t i = 0; i < problem.axes.size(); i++) {
      const SpatialAxis& axis = problem.axes[i];
      indices[kFirstPixel + i] =
          at[kFirstPixel + i] * axis.stride - axis.pad + indexing.remaps[i].margins.before;
    }
    return make_view(src, indices, dims);
  };
  Steps steps;
  const Results results(problem, dst, Reductions::ByMaps, steps.workspace, source);
  if (problem.batch > 0 && results.has_epilogue()) {
    EmptyMap map = empty_map("map", dst.sizes);
    map.gemm.a = make_view(source, map.indices, map.gemm.dims);
    results.attach(map.gemm, map.indices, dst);
    steps.after.push_back(std::move(map.gemm));
  }
  append(steps.after, results.later_maps());
  return steps;
}

}  // namespace

std::vector<Places> possible_places(const Problem& problem) {
  std::vector<Places> all{{}};
  if (problem.map || problem.batch == 0) return all;
  const auto also = [&](const std::function<bool(Places&)>& change) {
    for (size_t i = 0, count = all.size(); i < count; i++) {
      if (Places other = all[i]; change(other)) all.push_back(other);
    }
  };
  also([&](Places& places) { return places.fold = can_fold_upsampling(problem); });
  for (const Which which : {kSrc, kWeights, kDst})
    also([&](Places& places) {
      return places.inlined[which] = which != result_of(problem) && can_inline(problem, which, places.fold);
    });
  const std::vector<formula::Term>& terms = problem.around[result_of(problem)].formula.terms;
  also([&](Places& places) {
    return places.partials = std::ranges::any_of(terms, formula::is_reduction, &formula::Term::function);
  });
  return all;
}

Places places_without_copies(const Problem& problem) {
  return {{can_inline(problem, kSrc, false), can_inline(problem, kWeights, false),
           can_inline(problem, kDst, false)}};
}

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

Result<Steps> formulate(const Problem& problem, const Formulation& formulation, const SizeRule& rule) {
  if (formulation.flat) {
    const Result<Problem> flat = flattened(problem);
    if (!flat) return flat.rejection();
    Formulation rest = formulation;
    rest.flat = false;
    return formulate(*flat, rest, rule);
  }
  if (problem.weights.winograd != 0 && problem.weights.winograd != formulation.winograd && problem.batch > 0)
    return reject("the weights are transformed for winograd={}", problem.weights.winograd);
  if (formulation.winograd != 0) return formulate_winograd(problem, formulation, rule);
  if (problem.map) return formulate_map(problem, rule);
  if (std::optional<Rejection> rejection = check_applies(problem, formulation)) return *rejection;
  return Formulator(with_layouts(problem, formulation), formulation, rule).run();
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

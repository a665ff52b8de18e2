#include "check/test_data.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "check/winograd_data.h"
#include "problem/winograd.h"
#include "reference/reference.h"
#include "support/elements.h"
#include "support/parallel.h"

namespace convjit {
namespace {

// Elements are drawn from a palette of encoded values, which costs a quarter of a hash and one look-up each.
constexpr int kPaletteSize = 4096;
using Palette = std::array<uint64_t, kPaletteSize>;

// How the values of one tensor are spread.
struct Spread {
  enum class Shape : uint8_t {
    Whole,        // 1 to `size`
    WholeOrZero,  // 0 to `size`
    Bell,         // with deviation `size`
    Octave,       // size / 2 to `size`
    PowerOfTwo,   // size / 4, size / 2 or `size`
    Constant,
  };
  Shape shape = Shape::Whole;
  double size = 1;
  bool either_sign = true;
  double density = 1;  // the share that is not `centre`
  double centre = 0;
  double least = 0;            // smaller magnitudes become zero
  std::optional<Scalar> near;  // values are one f32 step away from those of this type
};

using enum Spread::Shape;

// Up to here, the type holds every whole number.
double whole_limit(Scalar type) {
  switch (type) {
    case Scalar::F16: return 2048;
    case Scalar::BF16:
    case Scalar::U8: return 255;
    case Scalar::S8: return 127;
    case Scalar::E4M3: return 16;
    case Scalar::E5M2: return 8;
    case Scalar::E2M1: return 4;
    default: return 0x1p24;
  }
}

Scalar result_type(const Problem& problem) { return format_of(problem, result_of(problem)).type; }

double sum_length(const Problem& problem) {
  return std::max(1.0, static_cast<double>(reference::longest_sum(problem)));
}

bool is_second_factor(const Problem& problem, int index) {
  return index == (problem.direction == Direction::BackwardWeights ? argument::kSrc : argument::kWeights);
}

// No factor is zero, so that each dropped product shows, unless a narrow result needs thinner data.
Spread integer_factor(const Problem& problem, const Argument& tensor) {
  const Scalar type = tensor.format.type;
  const Scalar result = result_type(problem);
  const double terms = sum_length(problem);
  const double limit = whole_limit(result);
  // Products of mixed signs add up like a random walk, and those of two unsigned inputs in a straight line.
  const Scalar activations = (problem.direction == Direction::Forward ? problem.src : problem.dst).type;
  const bool one_sign = activations == Scalar::U8 && problem.weights.type == Scalar::U8;
  const double growth = one_sign ? terms : std::sqrt(terms);
  // Tensor cores keep only about 13 bits of an fp8 sum.
  const bool narrow_sum =
      is_float(problem.src.type) && std::min(bits(problem.src.type), bits(problem.weights.type)) <= 8;
  const double size =
      std::sqrt(std::min({limit / growth, 0x1p23 / terms, narrow_sum ? 1024 / growth : limit}));
  Spread spread{.size = std::clamp(std::floor(size), 1.0, 4.0), .either_sign = type != Scalar::U8};
  if (bits(result) <= 8 && !is_second_factor(problem, tensor.index)) {
    spread.density = std::clamp((one_sign ? limit / 2 : limit * limit / 4) / terms, 2.0 / kPaletteSize, 1.0);
  }
  return spread;
}

Spread real_factor(const Problem& problem, const Argument& tensor, TestData data) {
  const Scalar type = tensor.format.type;
  if (!is_float(type)) {
    // Large factors of one sign take a sum past 32 bits, if anything can.
    if (sums_outgrow_32_bits(problem))
      return {.shape = Octave, .size = whole_limit(type), .either_sign = false};
    return {
        .shape = WholeOrZero, .size = type == Scalar::U8 ? 255.0 : 128.0, .either_sign = type != Scalar::U8};
  }
  Spread spread{.shape = Bell, .size = type == Scalar::E2M1 ? 2.0 : 1.0};
  // Sums near 1 meet the curved part of an activation, and do not drown the bias.
  if (tensor.index == argument::kWeights && bits(type) >= 8) {
    const double target = is_float(result_type(problem)) ? 1 : 32;
    spread.size = std::max(target / std::sqrt(sum_length(problem)), bits(type) == 8 ? 0x1p-3 : 0x1p-8);
  }
  if (const std::optional<Scalar> rounded = rounded_type(problem); rounded && type == Scalar::F32) {
    spread.least = 0x1p-14;  // f16 has fewer digits below that
    if (data == TestData::Reals) spread.near = rounded;
  }
  return spread;
}

Spread scale_spread(const Problem& problem, const Argument& tensor, TestData data) {
  if (is_whole(data)) return {.shape = PowerOfTwo, .size = 2, .either_sign = false};
  Spread spread{.shape = Octave, .size = 1, .either_sign = false};
  if (tensor.index != argument::kDstScale && !is_float(problem.src.type)) {
    // Between them, the input scales bring a sum of whole-range integers back to a few tens.
    const double shrink = 64 / (256.0 * 256 / 12 * std::sqrt(sum_length(problem)));
    const bool shared = problem.attributes.src_scale && problem.attributes.weights_scale;
    spread.size =
        std::max(shared ? std::sqrt(shrink) : shrink, bits(tensor.format.type) == 8 ? 0x1p-6 : 0x1p-13);
  }
  return spread;
}

Spread choose_spread(const Problem& problem, const Argument& tensor, TestData data,
                     const GivenValues& values) {
  const int index = tensor.index;
  const Scalar type = tensor.format.type;
  const bool integers = is_whole(data);
  const bool has_sign = type != Scalar::U8;
  if (values.contains(index)) return {.shape = Constant, .size = values.at(index), .either_sign = false};

  if (index == argument::kSrc || index == argument::kWeights ||
      (index == argument::kDst && !tensor.written)) {
    if (!integers) return real_factor(problem, tensor, data);
    Spread spread = integer_factor(problem, tensor);
    const int zero_point = index == argument::kSrc ? argument::kSrcZeroPoint : argument::kWeightsZeroPoint;
    if (values.contains(zero_point)) spread.centre = values.at(zero_point);
    return spread;
  }
  if (index >= argument::kSrcScale && index <= argument::kDstScale)
    return scale_spread(problem, tensor, data);
  if (index >= argument::kSrcZeroPoint && index <= argument::kDstZeroPoint) {
    return {.size = integers ? 2.0 : 7.0, .either_sign = has_sign};
  }
  if (index >= argument::post_op_operand(0) && index < argument::formula_tensor(kSrc, 0)) {
    const int position = (index - argument::post_op_operand(0)) / 2;
    if (index == argument::post_op_condition(position))
      return {.size = 16, .either_sign = has_sign, .density = 0.5};
    const PostOpKind kind = problem.attributes.post_ops[position].kind;
    if (kind == PostOpKind::Div && !integers && is_float(type)) return {.shape = Octave, .size = 2};
    if (kind == PostOpKind::Div || kind == PostOpKind::Mul || kind == PostOpKind::Prelu) {
      if (integers || !is_float(type)) return {.size = 2, .either_sign = has_sign};
    }
  }
  if (!integers && is_float(type)) return {.shape = Bell};
  return {.shape = WholeOrZero, .size = std::min(8.0, whole_limit(type)), .either_sign = has_sign};
}

double draw_magnitude(const Spread& spread, uint64_t seed) {
  const auto uniform = [&](int draw) { return static_cast<double>(random_bits(seed, draw) >> 11) * 0x1p-53; };
  switch (spread.shape) {
    case Whole: return 1 + std::floor(uniform(0) * spread.size);
    case WholeOrZero: return std::floor(uniform(0) * (spread.size + 1));
    case Bell: return std::abs(uniform(0) + uniform(1) + uniform(2) - 1.5) * 2 * spread.size;
    case Octave: return (1 + uniform(0)) / 2 * spread.size;
    case PowerOfTwo: return spread.size / std::exp2(std::floor(uniform(0) * 3));
    case Constant: break;
  }
  return spread.size;
}

Palette make_palette(const Spread& spread, Scalar type, uint64_t seed) {
  Palette palette;
  // Pairs of opposite sign make the mean exactly zero, so that long sums do not drift.
  for (int i = 0; i < kPaletteSize; i += 2) {
    double value = i < spread.density * kPaletteSize ? draw_magnitude(spread, random_bits(seed, i)) : 0;
    if (value != 0 && std::abs(value) < spread.least) value = 0;
    if (value != 0 && spread.near) {
      const auto narrow = static_cast<float>(decode(*spread.near, encode(*spread.near, value)));
      value = std::nextafter(narrow, i % 4 == 0 ? 0 : 2 * narrow);
    }
    palette[i] = encode(type, spread.centre + value);
    palette[i + 1] = spread.either_sign ? encode(type, spread.centre - value) : palette[i];
  }
  return palette;
}

constexpr int kDrawsPerHash = 4;

uint64_t pick(const Palette& palette, uint64_t hash, int64_t draw) {
  return palette[(hash >> (16 * draw)) % kPaletteSize];
}

// `begin` is a multiple of kDrawsPerHash.
template <Scalar kOfSameWidth>
void fill_dense(const Palette& palette, uint64_t seed, void* host, int64_t begin, int64_t end) {
  for (int64_t offset = begin; offset < end; offset += kDrawsPerHash) {
    const uint64_t hash = random_bits(seed, offset / kDrawsPerHash);
#pragma GCC unroll 4
    for (int draw = 0; draw < kDrawsPerHash; ++draw) {
      if (offset + draw < end) store_pattern(kOfSameWidth, host, offset + draw, pick(palette, hash, draw));
    }
  }
}

// They are few, so that most results stay finite.
void plant_non_finite(const Problem& problem, const Argument& tensor, uint64_t seed, void* host) {
  constexpr int64_t kMost = 6;
  // Conversions to fp8 saturate, and the next code is Inf, or NaN in e4m3.
  const Scalar type = tensor.format.type;
  const uint64_t nan = encode(type, std::numeric_limits<double>::quiet_NaN());
  const uint64_t largest = encode(type, std::numeric_limits<double>::infinity());
  const uint64_t infinity = bits(type) == 8 ? largest + 1 : largest;
  const uint64_t patterns[] = {nan, infinity, infinity | uint64_t{1} << (bits(type) - 1)};
  const std::vector<int64_t>& sizes = tensor.sizes;
  // Inside an image, each spoils all taps of its channel's weight gradient. In a corner, only some may.
  const bool for_weights = problem.direction == Direction::BackwardWeights;
  const bool slid_over = (tensor.index == argument::kSrc) != problem.transposed;
  const int64_t count = for_weights ? std::min(kMost, (sizes[1] + (slid_over ? 3 : 0)) / 4)
                                    : std::clamp<int64_t>(tensor.elements() / 16, 1, kMost);
  for (int64_t i = 0; i < count; ++i) {
    Coordinates position = draw_position(sizes, random_bits(seed, i));
    for (size_t dim = 2; for_weights && i < 2 && dim < sizes.size(); ++dim)
      position[dim] = i == 0 ? sizes[dim] - 1 : 0;
    store_pattern(type, host, tensor.format.layout.offset(std::span(position).first(sizes.size())),
                  patterns[(seed + i) % std::size(patterns)]);
  }
}

// `poison` fills what lies between the elements.
void fill_from_palette(const Argument& tensor, const Palette& palette, uint64_t seed, uint8_t poison,
                       void* host) {
  const Scalar type = tensor.format.type;
  const Runs runs(tensor.format.layout, tensor.sizes);
  if (runs.dense()) {
    static_cast<uint8_t*>(host)[tensor.bytes() - 1] = poison;  // fp4 may leave half of it
    const auto fill = bits(type) == 4    ? fill_dense<Scalar::E2M1>
                      : bits(type) == 8  ? fill_dense<Scalar::U8>
                      : bits(type) == 16 ? fill_dense<Scalar::F16>
                      : bits(type) == 32 ? fill_dense<Scalar::F32>
                                         : fill_dense<Scalar::F64>;
    parallel_pieces(tensor.elements(), 1 << 20,
                    [&](int64_t begin, int64_t end) { fill(palette, seed, host, begin, end); });
    return;
  }
  // On one thread, since the elements of an input may share memory.
  std::memset(host, poison, tensor.bytes());
  runs.visit(0, runs.count(), [&](const Run& run) {
    for (int64_t i = 0; i < run.along.size; ++i) {
      const int64_t offset = run.offset + i * run.along.stride;
      const uint64_t pattern =
          pick(palette, random_bits(seed, offset / kDrawsPerHash), offset % kDrawsPerHash);
      store_pattern(type, host, offset, i < run.filled ? pattern : 0);
    }
  });
}

}  // namespace

std::optional<Scalar> rounded_type(const Problem& problem) {
  const MathMode math = problem.attributes.math;
  const Scalar factor = (problem.direction == Direction::Forward ? problem.src : problem.dst).type;
  if (factor != Scalar::F32 || math == MathMode::Strict) return std::nullopt;
  return math == MathMode::Tf32 || math == MathMode::F16 ? Scalar::F16 : Scalar::BF16;
}

bool keeps_nan_local(const Problem& problem) {
  const Scalar type = (problem.direction == Direction::Forward ? problem.src : problem.dst).type;
  return is_float(type) && type != Scalar::E2M1 && !allows_winograd(problem);
}

Coordinates draw_position(std::span<const int64_t> sizes, uint64_t seed) {
  Coordinates position{};
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const uint64_t draw = random_bits(seed, dim);
    const auto anywhere = static_cast<int64_t>((draw >> 3) % sizes[dim]);
    position[dim] = draw % 8 == 0 ? anywhere % 4 : draw % 8 == 1 ? sizes[dim] - 1 - anywhere % 4 : anywhere;
  }
  return position;
}

std::vector<float> plain_weights(const Problem& problem, TestData data, uint64_t seed,
                                 const GivenValues& values) {
  const Problem plain = with_plain_weights(problem);
  const Argument weights{argument::kWeights, "weights", plain.weights, weights_sizes(plain), false, true};
  std::vector<float> elements(weights.elements());
  fill_argument(plain, weights, data, seed, elements.data(), values);
  return elements;
}

void fill_argument(const Problem& problem, const Argument& argument, TestData data, uint64_t seed, void* host,
                   const GivenValues& values) {
  if (argument.bytes() == 0) return;
  if (argument.format.winograd != 0) {
    const std::vector<float> plain = plain_weights(problem, data, seed, values);
    return pack_winograd_weights(plain, argument, host);
  }
  // A sum post-op may read dst's bits as another type, and they must make sense as that.
  Argument tensor = argument;
  const std::vector<PostOp>& post_ops = problem.attributes.post_ops;
  const auto sum = std::ranges::find(post_ops, PostOpKind::Sum, &PostOp::kind);
  if (tensor.index == argument::kDst && sum != post_ops.end()) tensor.format.type = sum->operand->type;

  const Scalar type = tensor.format.type;
  seed = random_bits(seed, 2 * tensor.index + (is_whole(data) ? 0 : 1));
  // A segment is filled as its whole would be.
  tensor.index = whole_argument(tensor.index);
  const Palette palette = make_palette(choose_spread(problem, tensor, data, values), type, ~seed);
  fill_from_palette(tensor, palette, seed, poison_byte(argument.format.type), host);
  const bool activations = tensor.index == argument::kSrc || tensor.index == argument::kDst;
  if (data == TestData::NonFinite && activations && !tensor.written && type != Scalar::E2M1)
    plant_non_finite(problem, tensor, seed, host);
}

}  // namespace convjit

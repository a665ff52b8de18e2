// The options in force at one point of a batch, and the cases that a descriptor yields under them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/attribute_text.h"
#include "text/descriptor.h"
#include "text/fusion_text.h"

namespace convjit {

// These are in the order of their enumerations.
constexpr std::string_view kAlgorithmNames[] = {"direct", "wino", "auto"};
constexpr std::string_view kMathModeNames[] = {"strict", "tf32", "bf16", "f16", "any"};

// The type of the bias that FWD_B and BWD_WB imply.
constexpr Scalar default_bias_type(Scalar weights) {
  return weights == Scalar::F64 ? Scalar::F64 : Scalar::F32;
}

// The values of one option, of which there is at least one.
template <class Value>
struct Alternatives {
  struct Item {
    Value value;
    std::string not_offered;  // the reason to skip the cases that take this item
  };
  Alternatives(Value value = {}) : usual(value), items{{std::move(value)}} {}
  Value usual;
  std::vector<Item> items;
};

struct Settings {
  struct Pass {
    Direction direction = Direction::Forward;
    bool bias = true;
  };
  using Types = std::array<Scalar, 3>;                  // src, weights, dst
  using Strides = std::array<std::vector<int64_t>, 4>;  // and bias

  bool transposed = false;
  std::function<bool(const std::string&)> match;
  Alternatives<Pass> pass{Pass{Direction::Forward, true}};
  Alternatives<Types> types{{Scalar::F32, Scalar::F32, Scalar::F32}};
  Alternatives<std::optional<Scalar>> bias_type;
  Alternatives<std::string> src_tag, weights_tag, dst_tag;
  Alternatives<Strides> strides;
  Alternatives<Algorithm> algorithm{Algorithm::Direct};
  Alternatives<std::vector<QuantitySpec>> scales, zero_points;
  Alternatives<std::vector<PostOpSpec>> post_ops;
  Alternatives<MathMode> math{MathMode::Strict};
  Alternatives<bool> deterministic{true};
  Alternatives<std::monostate> rounding;
  Alternatives<int> alignment{Problem().alignment};
  Alternatives<int64_t> batch;  // 0 keeps the descriptor's
  FusionSpec fusion;
};

// Applies one of problem_options() other than --batch.
void apply_option(Settings& settings, std::string_view name, std::string_view value);

// The size of the product of all lists, as a real since it may be vast.
double count_combinations(const Settings& settings);

// Appends the validated cases of one descriptor, and returns the reason for each that convjit does not offer.
std::vector<std::string> expand_cases(const Settings& settings, const Descriptor& descriptor,
                                      std::vector<Case>& cases);

}  // namespace convjit

#include "text/settings.h"

#include <regex.h>

#include <algorithm>
#include <memory>

#include "formula/text.h"
#include "layout/tag.h"
#include "problem/validate.h"
#include "support/error.h"
#include "support/words.h"
#include "text/batch.h"

namespace convjit {
namespace {

using Text = std::string_view;

template <class Value, class Parse>
void set_list(Alternatives<Value>& list, Text text, Parse parse) {
  std::vector<Value> values;
  for (const Text item : split(text, ',')) values.push_back(item.empty() ? list.usual : parse(item));
  list.values = std::move(values);
}

Settings::Pass parse_pass(Text word) {
  using enum Direction;
  constexpr Text kNames[] = {"fwd_b",  "fwd_d", "fwd_i",   "bwd_d",         "bwd_w",
                             "bwd_wb", "fwd",   "forward", "backward_data", "backward_weights",
                             "fprop",  "dgrad", "wgrad",   "bwd_data",      "bwd_weights"};
  constexpr Direction kDirections[] = {Forward,         Forward,         Forward,        BackwardData,
                                       BackwardWeights, BackwardWeights, Forward,        Forward,
                                       BackwardData,    BackwardWeights, Forward,        BackwardData,
                                       BackwardWeights, BackwardData,    BackwardWeights};
  const size_t choice = parse_choice("direction", word, kNames);
  return {kDirections[choice], kNames[choice].ends_with('b')};
}

Settings::Types parse_types(Text text) {
  const std::vector<Text> words = split(text, ':');
  if (words.size() != 1 && words.size() != 3) fail_input("{} must be one type or SRC:WEI:DST", quote(text));
  return {parse_scalar(words.front()), parse_scalar(words[words.size() / 2]), parse_scalar(words.back())};
}

std::optional<Scalar> parse_bias_type(Text word) {
  const std::string lower = lower_case(word);
  return lower == "undef" || lower == "none" ? std::nullopt : std::optional(parse_scalar(word));
}

std::string parse_tag_word(Text word) {
  // Reports a malformed tag where it is written. Whether it fits is known only with the descriptor.
  if (lower_case(word) != "any") leading_dimensions(word, 0);
  return std::string(word);
}

std::string parse_weights_tag_word(Text word) {
  return is_winograd_tag(word) ? std::string(word) : parse_tag_word(word);
}

Settings::Strides parse_all_strides(Text text) {
  const std::vector<Text> parts = split(text, ':');
  if (parts.size() != 3 && parts.size() != 4)
    fail_input("{} must be SRC:WEI:DST, where a part may be empty", quote(text));
  Settings::Strides strides;
  std::ranges::transform(parts, strides.begin(), parse_strides);
  return strides;
}

Algorithm parse_algorithm(Text word) {
  std::string lower = lower_case(word);
  if (const size_t end = lower.find("convolution_"); end != std::string::npos)
    lower.erase(0, lower.find('_') + 1);
  return static_cast<Algorithm>(
      parse_choice("algorithm", lower == "winograd" ? "wino" : lower, kAlgorithmNames));
}

bool parse_flag(Text word) {
  constexpr Text kNames[] = {"false", "true", "0", "1", "no", "yes", "off", "on"};
  return parse_choice("value", word, kNames) % 2 == 1;
}

MathMode parse_math_mode(Text text) {
  // The suffix permits rounding integer inputs too, which no kernel does.
  const size_t colon = text.find(':');
  if (colon != Text::npos) parse_flag(text.substr(colon + 1));
  return static_cast<MathMode>(parse_choice("math mode", text.substr(0, colon), kMathModeNames));
}

int64_t parse_count(Text word, int64_t most) {
  const auto value = to_integer(word);
  if (!value || *value < 0 || *value > most)
    fail_input("{} must be a whole number from 0 to {}", quote(word), most);
  return *value;
}

// Accepts an option that permits what convjit never does, and so changes nothing.
void accept(Text what, Text text, std::initializer_list<Text> known) {
  for (const Text item : split(text, ',')) {
    if (!item.empty()) parse_choice(what, item, {known.begin(), known.size()});
  }
}

// The C library's matcher takes exponential time or memory on back-references and nested repetitions.
void check_pattern_cost(Text pattern) {
  constexpr size_t kLongest = 1024;
  if (pattern.size() > kLongest)
    fail_input("the pattern has {} bytes; the limit is {}", pattern.size(), kLongest);
  int repetitions = 0;
  for (size_t at = pattern.find('\\'); at != Text::npos && at + 1 < pattern.size();
       at = pattern.find('\\', at + 2)) {
    const char escaped = pattern[at + 1];
    if (escaped >= '1' && escaped <= '9') fail_input("back-references are not supported in a pattern");
    if (escaped == '+' || escaped == '{') ++repetitions;
    if (escaped != '{') continue;
    for (const Text bound : split(pattern.substr(at + 2, pattern.find('\\', at + 2) - at - 2), ',')) {
      if (to_integer(bound) > 16) fail_input("a pattern may repeat an item at most 16 times with \\{{ \\}}");
    }
    repetitions += 3;
  }
  if (repetitions > 8)
    fail_input("the pattern has too many repetitions with \\+ and \\{{ \\}}; use * instead");
}

void set_match(Settings& settings, Text pattern) {
  settings.match = nullptr;
  if (pattern.empty()) return;
  check_pattern_cost(pattern);
  auto compiled = std::make_unique<regex_t>();
  if (const int error = regcomp(compiled.get(), std::string(pattern).c_str(), REG_NOSUB); error != 0) {
    std::array<char, 128> reason{};
    regerror(error, compiled.get(), reason.data(), reason.size());
    fail_input("it is not a POSIX basic regular expression: {}", reason.data());
  }
  const std::shared_ptr<regex_t> regex(compiled.release(), [](regex_t* done) {
    regfree(done);
    delete done;
  });
  settings.match = [regex](const std::string& text) {
    return regexec(regex.get(), text.c_str(), 0, nullptr, 0) == 0;
  };
}

template <Which kWhich>
void set_formula(Settings& settings, Text text) {
  settings.fusion.around[kWhich].formula = formula::parse(text);
}

template <Which kWhich>
void set_tensors(Settings& settings, Text text) {
  settings.fusion.around[kWhich].tensors = parse_formula_tensors(text);
}

template <Which kWhich>
void set_segment_list(Settings& settings, Text text) {
  settings.fusion.around[kWhich].segments = parse_segments(text);
}

struct Option {
  OptionHelp help;
  void (*apply)(Settings&, Text);
};

const Option kOptions[] = {
    {{"--batch", "FILE", "Read a batch file, or a ONEDNN_VERBOSE or CONVJIT_VERBOSE log"}, nullptr},
    {{"--dir", "DIR", "FWD_B (with bias; default), fwd, bwd_d, bwd_w or BWD_WB (with bias)"},
     [](Settings& s, Text text) { set_list(s.pass, text, parse_pass); }},
    {{"--dt", "SRC[:WEI:DST]", "Data types (f32)"},
     [](Settings& s, Text text) { set_list(s.types, text, parse_types); }},
    {{"--bia-dt", "TYPE", "Add a bias of this type to fwd and bwd_w"},
     [](Settings& s, Text text) { set_list(s.bias_type, text, parse_bias_type); }},
    {{"--stag", "TAG", "Layout of src, such as nhwc or nchw (any)"},
     [](Settings& s, Text text) { set_list(s.src_tag, text, parse_tag_word); }},
    {{"--wtag", "TAG", "Layout of the weights, such as ohwi or oihw (any)"},
     [](Settings& s, Text text) { set_list(s.weights_tag, text, parse_weights_tag_word); }},
    {{"--dtag", "TAG", "Layout of dst (any)"},
     [](Settings& s, Text text) { set_list(s.dst_tag, text, parse_tag_word); }},
    {{"--strides", "SRC:WEI:DST", "Strides in elements in place of tags, such as 64x1x8::"},
     [](Settings& s, Text text) { set_list(s.strides, text, parse_all_strides); }},
    {{"--mb", "N", "Replace the batch size"},
     [](Settings& s, Text text) {
       set_list(s.batch, text, [](Text word) { return parse_count(word, kMaxElements); });
     }},
    {{"--deconv", "", "Transposed convolution"}, [](Settings& s, Text) { s.transposed = true; }},
    {{"--conv", "", "Ordinary convolution (default)"}, [](Settings& s, Text) { s.transposed = false; }},
    {{"--alg", "NAME", "direct (default), wino or auto"},
     [](Settings& s, Text text) { set_list(s.algorithm, text, parse_algorithm); }},
    {{"--alignment", "BYTES", "What the tensors' pointers are aligned to (16)"},
     [](Settings& s, Text text) {
       set_list(s.alignment, text,
                [](Text word) { return static_cast<int>(parse_count(word, kMaxAlignment)); });
     }},
    {{"--attr-scales", "ARG:MASK[:VALUE][:TYPE]+...", "Scales, such as src:common:0.5+wei:per_oc"},
     [](Settings& s, Text text) {
       set_list(s.scales, text, [](Text item) { return parse_quantities(QuantityKind::Scale, item); });
     }},
    {{"--attr-zero-points", "ARG:MASK[:VALUE][:TYPE]+...", "Zero points, such as src:common:2"},
     [](Settings& s, Text text) {
       set_list(s.zero_points, text,
                [](Text item) { return parse_quantities(QuantityKind::ZeroPoint, item); });
     }},
    {{"--attr-post-ops", "OP+...", "Post-ops, such as add:f32:per_oc+relu"},
     [](Settings& s, Text text) { set_list(s.post_ops, text, parse_post_ops); }},
    {{"--attr-fpmath", "MODE", "What f32 inputs may be rounded to: strict (default), tf32, bf16, f16 or any"},
     [](Settings& s, Text text) { set_list(s.math, text, parse_math_mode); }},
    {{"--attr-deterministic", "BOOL", "false allows atomic accumulation (true)"},
     [](Settings& s, Text text) { set_list(s.deterministic, text, parse_flag); }},
    {{"--src-formula", "TEXT", "A formula on src, such as \"silu(x*t0+t1)\""}, set_formula<kSrc>},
    {{"--wei-formula", "TEXT", "A formula on the weights"}, set_formula<kWeights>},
    {{"--dst-formula", "TEXT", "A formula on dst, such as \"y=x+t0;y,mean(y,2,3)\""}, set_formula<kDst>},
    {{"--src-tensors", "TYPE:MASK[:TAG]+...", "t0, t1... of src's formula, such as f32:per_oc+f32:3"},
     set_tensors<kSrc>},
    {{"--wei-tensors", "TYPE:MASK[:TAG]+...", "Those of the weights' formula"}, set_tensors<kWeights>},
    {{"--dst-tensors", "TYPE:MASK[:TAG]+...", "Those of dst's formula"}, set_tensors<kDst>},
    {{"--results", "TYPE[:TAG]+...", "The formats of the further values of the result's formula"},
     [](Settings& s, Text text) { s.fusion.results = parse_results(text); }},
    {{"--src-segments", "AXISSIZE[:TAG]+...", "src is several tensors along an axis, such as c64+c32"},
     set_segment_list<kSrc>},
    {{"--dst-segments", "AXISSIZE[:TAG]+...", "The same for dst"}, set_segment_list<kDst>},
    {{"--padding-mode", "MODE", "zeros (default), reflect, replicate or circular"},
     [](Settings& s, Text text) {
       s.fusion.padding_mode =
           static_cast<PaddingMode>(text.empty() ? 0 : parse_choice("padding mode", text, kPaddingModeNames));
     }},
    {{"--upsample", "FACTORS",
      "Repeat src's pixels, as in 2 or 1x2x2; the descriptor counts the repeated ones"},
     [](Settings& s, Text text) { s.fusion.upsample = parse_upsampling(text); }},
    {{"--map", "", "No weights: only the formulas, between src and dst"},
     [](Settings& s, Text) { s.fusion.map = true; }},
    {{"--match", "REGEX", "Keep only the cases whose text or name matches"}, set_match},
    {{"--reset", "", "Restore the defaults of these options, except --deconv"},
     [](Settings& s, Text) { s = {.transposed = s.transposed}; }},
    {{"--attr-acc-mode", "MODE", "Accepted from benchdnn; no effect"},
     [](Settings&, Text text) {
       accept("accumulation mode", text, {"strict", "relaxed", "any", "f32", "s32", "f16"});
     }},
    {{"--attr-rounding-mode", "dst:environment", "Accepted from benchdnn; no effect"},
     [](Settings&, Text text) {
       if (lower_case(text).find("stochastic") != std::string::npos) {
         fail_input("stochastic rounding is not supported; results are rounded to nearest, ties to even");
       }
       accept("rounding mode", text, {"environment", "dst:environment"});
     }},
    {{"--attr-scratchpad", "MODE", "Accepted from benchdnn; no effect"},
     [](Settings&, Text text) {
       accept("scratchpad mode", text, {"user", "library"});
     }},
    {{"--skip-impl", "NAMES", "Accepted from benchdnn; no effect"}, [](Settings&, Text) {}},
    {{"--impl", "NAMES", "Accepted from benchdnn; no effect"}, [](Settings&, Text) {}},
};

// Takes one value from each list that it is shown, as the digits of `number`; the first list runs fastest.
struct Odometer {
  int64_t number = 0;
  double combinations = 1;

  template <class Value>
  typename std::vector<Value>::const_reference operator()(const Alternatives<Value>& list) {
    const int64_t size = std::ssize(list.values);
    const int64_t digit = number % size;
    number /= size;
    combinations *= static_cast<double>(size);
    return list.values[digit];
  }
};

// Its members take their values in the order that they stand, innermost first.
struct Combination {
  const Settings& settings;
  Odometer& take;
  int64_t batch = take(settings.batch);
  int alignment = take(settings.alignment);
  bool deterministic = take(settings.deterministic);
  MathMode math = take(settings.math);
  const std::vector<PostOpSpec>& post_ops = take(settings.post_ops);
  const std::vector<QuantitySpec>& zero_points = take(settings.zero_points);
  const std::vector<QuantitySpec>& scales = take(settings.scales);
  Algorithm algorithm = take(settings.algorithm);
  const Settings::Strides& strides = take(settings.strides);
  const std::string& dst_tag = take(settings.dst_tag);
  const std::string& weights_tag = take(settings.weights_tag);
  const std::string& src_tag = take(settings.src_tag);
  std::optional<Scalar> bias_type = take(settings.bias_type);
  Settings::Types types = take(settings.types);
  Settings::Pass pass = take(settings.pass);
};

Case make_case(const Descriptor& descriptor, const Combination& chosen) {
  Case result = descriptor.shape;
  Problem& problem = result.problem;
  problem.direction = chosen.pass.direction;
  problem.alignment = chosen.alignment;
  if (chosen.batch != 0) problem.batch = chosen.batch;
  apply_fused_geometry(chosen.settings.fusion, problem);
  validate_geometry(problem);
  problem.src =
      tensor_format({chosen.types[0], chosen.src_tag, chosen.strides[0]}, src_sizes(problem), "src");
  problem.weights = weights_format({chosen.types[1], chosen.weights_tag, chosen.strides[1]},
                                   weights_sizes(problem), descriptor.group_dimension);
  problem.dst =
      tensor_format({chosen.types[2], chosen.dst_tag, chosen.strides[2]}, dst_sizes(problem), "dst");
  const auto bias_type = chosen.pass.bias ? default_bias_type(chosen.types[1]) : chosen.bias_type;
  if (bias_type && problem.direction != Direction::BackwardData && !problem.map) {
    problem.bias =
        tensor_format({.type = *bias_type, .strides = chosen.strides[3]}, {&problem.out_channels, 1}, "bias");
  }
  problem.attributes = {
      .math = chosen.math, .algorithm = chosen.algorithm, .deterministic = chosen.deterministic};
  apply_quantities(chosen.scales, result);
  apply_quantities(chosen.zero_points, result);
  apply_post_ops(chosen.post_ops, problem);
  apply_fused_tensors(chosen.settings.fusion, problem);
  return result;
}

}  // namespace

std::span<const OptionHelp> problem_options() {
  static const std::vector<OptionHelp> help = [] {
    std::vector<OptionHelp> list;
    for (const Option& option : kOptions) list.push_back(option.help);
    return list;
  }();
  return help;
}

void apply_option(Settings& settings, Text name, Text value) {
  const auto* option = std::ranges::find(kOptions, name, [](const Option& one) { return one.help.name; });
  ensure(option != std::end(kOptions) && option->apply != nullptr, "only a known option is applied");
  option->apply(settings, value);
}

double count_combinations(const Settings& settings) {
  Odometer odometer;
  return Combination{settings, odometer}.take.combinations;
}

void expand_cases(const Settings& settings, const Descriptor& descriptor, std::vector<Case>& cases) {
  const auto count = static_cast<int64_t>(count_combinations(settings));
  for (int64_t number = 0; number < count; ++number) {
    Odometer odometer{.number = number};
    Case next = make_case(descriptor, Combination{settings, odometer});
    if (settings.match) {
      const std::string repeats = next.repeats == 1 ? "" : format("*{}", next.repeats);
      const std::string name = next.name.empty() ? "" : format("_n\"{}{}\"", next.name, repeats);
      // As in benchdnn, the first miss ends the descriptor's product.
      if (!settings.match(to_string(next.problem, next.values) + name)) return;
    }
    validate(next.problem);
    cases.push_back(std::move(next));
  }
}

}  // namespace convjit

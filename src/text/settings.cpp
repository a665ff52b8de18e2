#include "text/settings.h"

#include <regex.h>

#include <algorithm>
#include <cctype>
#include <memory>

#include "formula/text.h"
#include "layout/tag.h"
#include "problem/validate.h"
#include "support/error.h"
#include "support/words.h"
#include "text/batch.h"
#include "text/tokens.h"

namespace convjit {
namespace {

using Text = std::string_view;

template <class Value, class Parse>
void set_list(Alternatives<Value>& list, Text text, Parse parse) {
  list.items.clear();
  for (const Text quoted : split(text, ',')) {
    const Text item = unquoted(quoted);
    try {
      list.items.push_back({item.empty() ? list.usual : parse(item)});
    } catch (const NotOffered& reason) {
      list.items.push_back({list.usual, reason.what()});
    }
  }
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

// Old versions of benchdnn ran the types together, and could add a hint for the test data: u8s8s32_wino.
Settings::Types parse_configuration(Text text) {
  const std::string run = lower_case(text.substr(0, text.find('_')));
  std::string types;
  for (size_t i = 0; i < run.size(); ++i) {
    if (i > 0 && std::isdigit(static_cast<unsigned char>(run[i - 1])) != 0 && run[i] >= 'a') types += ':';
    types += run[i];
  }
  return parse_types(types);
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

std::monostate parse_rounding(Text text) {
  if (lower_case(text).find("stochastic") != std::string::npos)
    fail_not_offered("stochastic rounding is not supported; results are rounded to nearest, ties to even");
  accept("rounding mode", text, {"environment", "dst:environment"});
  return {};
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
    {{"--batch", "FILE", "Read a batch file, a log of oneDNN, MIOpen or convjit, or a PyTorch trace"},
     nullptr},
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
    {{"--cfg", "TYPES", "--dt as old versions of benchdnn had it, such as u8s8u8"},
     [](Settings& s, Text text) { set_list(s.types, text, parse_configuration); }},
    {{"--attr-oscale", "MASK[:VALUE]", "Their output scale, which becomes a scale of the weights"},
     [](Settings& s, Text text) { set_list(s.scales, text, parse_output_scale); }},
    {{"--attr-acc-mode", "MODE"},
     [](Settings&, Text text) {
       accept("accumulation mode", text, {"strict", "relaxed", "any", "f32", "s32", "f16"});
     }},
    {{"--attr-rounding-mode", "dst:environment"},
     [](Settings& s, Text text) { set_list(s.rounding, text, parse_rounding); }},
    {{"--attr-scratchpad", "MODE"},
     [](Settings&, Text text) {
       accept("scratchpad mode", text, {"user", "library"});
     }},
};

// These say how benchdnn runs and reports a case, and nothing about the case.
constexpr Text kHarnessOptions[] = {"--allow-enum-tags-only",
                                    "--attr-same-pd-check",
                                    "--buffer-prefix",
                                    "--canonical",
                                    "--check-ref-impl",
                                    "--cold-cache",
                                    "--cpu-isa-hints",
                                    "--ctx-exe",
                                    "--ctx-init",
                                    "--engine",
                                    "--execution-mode",
                                    "--fast-ref",
                                    "--fast-ref-gpu",
                                    "--fix-times-per-prb",
                                    "--global-impl",
                                    "--global-skip-impl",
                                    "--impl",
                                    "--max-ms-per-prb",
                                    "--mem-check",
                                    "--memory-kind",
                                    "--mode",
                                    "--mode-modifier",
                                    "--num-streams",
                                    "--perf-template",
                                    "--repeats-per-prb",
                                    "--skip-impl",
                                    "--start",
                                    "--stream-kind",
                                    "--summary",
                                    "--verbose"};

// Takes one value from each list that it is shown, as the digits of `number`; the first list runs fastest.
struct Odometer {
  int64_t number = 0;
  double combinations = 1;
  Text not_offered;

  template <class Value>
  const Value& operator()(const Alternatives<Value>& list) {
    const int64_t size = std::ssize(list.items);
    const auto& item = list.items[number % size];
    number /= size;
    combinations *= static_cast<double>(size);
    if (!item.not_offered.empty()) not_offered = item.not_offered;
    return item.value;
  }
};

// Its members take their values in the order that they stand, innermost first.
struct Combination {
  const Settings& settings;
  Odometer& take;
  int64_t batch = take(settings.batch);
  std::monostate rounding = take(settings.rounding);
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

std::string matched_text(const Case& one) {
  const std::string repeats = one.repeats == 1 ? "" : format("*{}", one.repeats);
  return to_string(one.problem, one.values) +
         (one.name.empty() ? "" : format("_n\"{}{}\"", one.name, repeats));
}

}  // namespace

std::span<const OptionHelp> problem_options() {
  static const std::vector<OptionHelp> help = [] {
    std::vector<OptionHelp> list;
    for (const Option& option : kOptions) list.push_back(option.help);
    for (const Text name : kHarnessOptions) list.push_back({name, "VALUE"});
    return list;
  }();
  return help;
}

void apply_option(Settings& settings, Text name, Text value) {
  if (std::ranges::count(kHarnessOptions, name) > 0) return;
  const auto* option = std::ranges::find(kOptions, name, [](const Option& one) { return one.help.name; });
  ensure(option != std::end(kOptions) && option->apply != nullptr, "only a known option is applied");
  option->apply(settings, value);
}

double count_combinations(const Settings& settings) {
  Odometer odometer;
  return Combination{settings, odometer}.take.combinations;
}

std::vector<std::string> expand_cases(const Settings& settings, const Descriptor& descriptor,
                                      std::vector<Case>& cases) {
  std::vector<std::string> reasons;
  const auto count = static_cast<int64_t>(count_combinations(settings));
  for (int64_t number = 0; number < count; ++number) {
    Odometer odometer{.number = number};
    try {
      Case next = make_case(descriptor, Combination{settings, odometer});
      // As in benchdnn, the first miss ends the descriptor's product.
      if (settings.match && !settings.match(matched_text(next))) break;
      if (!odometer.not_offered.empty()) fail_not_offered("{}", odometer.not_offered);
      validate(next.problem);
      cases.push_back(std::move(next));
    } catch (const NotOffered& reason) {
      reasons.emplace_back(reason.what());
    }
  }
  return reasons;
}

}  // namespace convjit

#include "text/miopen.h"

#include <algorithm>
#include <map>

#include "support/error.h"
#include "support/words.h"
#include "text/layer_words.h"

namespace convjit {
namespace {

using Text = std::string_view;

constexpr Text kOperations[] = {"conv", "convfp16", "convbfp16", "convint8", "convfp8", "convbfp8"};
constexpr Text kTypes[] = {"f32", "f16", "bf16", "s8:s8:s32", "f8_e4m3", "f8_e5m2"};

struct Flag {
  Text name;
  char letter;
  Text usual;  // empty if it says nothing about the problem
};

// clang-format off
constexpr Flag kFlags[] = {
    {"batchsize", 'n', "100"}, {"in_channels", 'c', "3"}, {"out_channels", 'k', "32"}, {"group_count", 'g', "1"},
    {"in_d", '!', "32"}, {"in_h", 'H', "32"}, {"in_w", 'W', "32"},
    {"fil_d", '@', "3"}, {"fil_h", 'y', "3"}, {"fil_w", 'x', "3"},
    {"conv_stride_d", '#', "1"}, {"conv_stride_h", 'u', "1"}, {"conv_stride_w", 'v', "1"},
    {"dilation_d", '^', "1"}, {"dilation_h", 'l', "1"}, {"dilation_w", 'j', "1"},
    {"pad_d", '$', "0"}, {"pad_h", 'p', "0"}, {"pad_w", 'q', "0"},
    {"trans_output_pad_d", '%', "0"}, {"trans_output_pad_h", 'Y', "0"}, {"trans_output_pad_w", 'X', "0"},
    {"in_layout", 'I', "NCHW"}, {"fil_layout", 'f', "NCHW"}, {"out_layout", 'O', "NCHW"},
    {"spatial_dim", '_', "2"}, {"forw", 'F', "0"}, {"mode", 'm', "conv"}, {"bias", 'b', "0"},
    {"pad_mode", 'z', "default"}, {"pad_val", 'r', "0"}, {"tensor_vect", 'Z', "0"}, {"vector_length", 'L', "1"},
    {"in_cast_type", 'U', "-1"}, {"out_cast_type", 'T', "-1"}, {"wei_cast_type", 'R', "-1"},
    {"iter", 'i'}, {"verify", 'V'}, {"verification_cache", 'C'}, {"time", 't'}, {"wall", 'w'}, {"search", 's'},
    {"printconv", 'P'}, {"dump_output", 'o'}, {"in_data", 'd'}, {"weights", 'e'}, {"in_bias", 'a'},
    {"dout_data", 'D'}, {"solution", 'S'}, {"gpualloc", 'G'}};
// clang-format on

const Flag& find_flag(Text word) {
  const auto* flag = std::ranges::find_if(kFlags, [&](const Flag& one) {
    return word.starts_with("--") ? word.substr(2) == one.name : word == std::string{'-', one.letter};
  });
  if (flag != std::end(kFlags)) return *flag;
  std::vector<Text> names;
  for (const Flag& one : kFlags) names.push_back(one.name);
  fail_input("{} is not a flag of MIOpenDriver's convolutions{}", quote(word),
             suggestion(word.substr(std::min<size_t>(2, word.size())), names));
}

class Flags {
 public:
  explicit Flags(std::span<const std::string> words) {
    for (const Flag& flag : kFlags) values_[flag.name] = flag.usual;
    for (size_t i = 0; i < words.size(); ++i) {
      const Text word = words[i];
      const size_t equals = word.find('=');
      const Flag& flag = find_flag(word.substr(0, equals));
      if (equals == Text::npos && ++i == words.size()) fail_input("{} has no value", quote(word));
      values_[flag.name] = equals == Text::npos ? Text(words[i]) : word.substr(equals + 1);
    }
  }

  Text text(Text name) const { return values_.at(name); }

  int64_t number(Text name) const {
    const std::optional<int64_t> value = to_integer(text(name));
    if (!value) fail_input("--{} is {}, but must be a whole number", name, quote(text(name)));
    return *value;
  }

  size_t choice(Text name, std::initializer_list<Text> known) const {
    return parse_choice(format("--{}", name), text(name), {known.begin(), known.size()});
  }

  bool channels_last(Text name) const { return choice(name, {"nchw", "nhwc", "ncdhw", "ndhwc"}) % 2 == 1; }

 private:
  std::map<Text, Text> values_;
};

// Bits 0, 1 and 2 ask for the forward pass and the two gradients, and none of them for all.
std::string directions(const Flags& flags) {
  const size_t bits = flags.choice("forw", {"0", "1", "2", "3", "4", "5", "6", "7"});
  constexpr Text kNames[] = {"fwd", "bwd_d", "bwd_w"};
  std::vector<Text> names;
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (bits == 0 || (bits >> i & 1) != 0) names.push_back(kNames[i]);
  }
  return join(names, ",");
}

void refuse_what_is_not_offered(const Flags& flags) {
  for (const Text name :
       {"pad_val", "tensor_vect", "vector_length", "in_cast_type", "out_cast_type", "wei_cast_type"}) {
    if (flags.text(name) != find_flag(format("--{}", name)).usual)
      fail_not_offered("MIOpenDriver's --{} {} has no counterpart", name, quote(flags.text(name)));
  }
}

// The mode `same` puts half of TensorFlow's padding at both ends, and drops an odd element.
void apply_padding_mode(const Flags& flags, SpatialAxis& axis) {
  constexpr size_t kSame = 1, kValid = 2;
  const size_t mode = flags.choice("pad_mode", {"default", "same", "valid"});
  if (mode == kValid) axis.pad = 0;
  if (mode != kSame || axis.stride < 1 || axis.input < 1 || axis.taps < 1) return;
  axis.pad = std::max<int64_t>(axis.taps - ((axis.input - 1) % axis.stride + 1), 0) / 2;
}

}  // namespace

bool is_miopen_convolution(std::span<const std::string> arguments) {
  return !arguments.empty() && arguments[0].starts_with("conv");
}

std::vector<std::string> translate_miopen(std::span<const std::string> arguments) {
  const size_t operation = parse_choice("the operation", arguments.empty() ? "" : arguments[0], kOperations);
  const Flags flags(arguments.subspan(1));
  refuse_what_is_not_offered(flags);
  Problem layer{.transposed = flags.choice("mode", {"conv", "trans"}) == 1,
                .batch = flags.number("batchsize"),
                .groups = std::max<int64_t>(flags.number("group_count"), 1),
                .in_channels = flags.number("in_channels"),
                .out_channels = flags.number("out_channels")};
  std::vector<int64_t> output_padding;
  for (const char letter : Text("dhw").substr(flags.choice("spatial_dim", {"3", "2"}))) {
    const auto along = [&](Text name) { return flags.number(format("{}_{}", name, letter)); };
    SpatialAxis axis{.input = along("in"),
                     .taps = along("fil"),
                     .stride = along("conv_stride"),
                     .dilation = along("dilation"),
                     .pad = along("pad")};
    if (!layer.transposed) apply_padding_mode(flags, axis);
    layer.axes.push_back(axis);
    output_padding.push_back(along("trans_output_pad"));
  }
  const std::string weights = framework_weights_tag(layer, flags.channels_last("fil_layout"));
  const Text types = kTypes[operation];
  const Text bias = flags.number("bias") == 0 ? "undef" : types.substr(types.rfind(':') + 1);
  return layer_words(
      layer, output_padding,
      {"--dir=" + directions(flags), format("--dt={}", types), format("--bia-dt={}", bias),
       flags.channels_last("in_layout") ? "--stag=axb" : "--stag=abx", format("--wtag={}", weights),
       flags.channels_last("out_layout") ? "--dtag=axb" : "--dtag=abx", "--strides="});
}

}  // namespace convjit

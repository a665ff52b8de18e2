// The only file that includes the JSON library, which is slow to compile.
#include "text/trace.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <numeric>

#include "problem/validate.h"
#include "support/error.h"
#include "support/words.h"
#include "text/layer_words.h"

namespace convjit {
namespace {

using Json = nlohmann::json;
using Text = std::string_view;
using Sizes = std::vector<int64_t>;

constexpr int kMaxDepth = 64;

// The positions of the arguments of the two operators. From the stride on, they follow in the same order.
struct Signature {
  Text name;
  size_t src, weights, stride;
};
constexpr Signature kForward{"aten::convolution", 0, 1, 3};
constexpr Signature kBackward{"aten::convolution_backward", 1, 2, 4};
enum AfterStride : uint8_t { kPadding = 1, kDilation, kTransposed, kOutputPadding, kGroups, kOutputMask };

struct TracedTensor {
  Text type;
  Sizes sizes;
  Sizes strides;  // empty in traces that have none

  // Whether it has no gaps when its dimensions are nested in `order`, innermost first.
  bool is_dense(const std::vector<size_t>& order) const {
    double expected = 1;
    return std::ranges::all_of(order, [&](size_t dim) {
      const bool fits = sizes[dim] == 1 || static_cast<double>(strides[dim]) == expected;
      expected *= static_cast<double>(sizes[dim]);
      return fits;
    });
  }

  // Empty if the tensor has neither of the usual layouts.
  Text tag() const {
    std::vector<size_t> order(sizes.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (strides.empty() || is_dense(order)) return "abx";
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
    return is_dense(order) ? "axb" : "";
  }
};

class Event {
 public:
  explicit Event(const Json& event) : arguments_(event.at("args")) {
    if (!arguments_.contains("Input Dims") || !arguments_.contains("Concrete Inputs"))
      fail_input("the trace has no shapes; profile with record_shapes=True, in PyTorch 2.1 or later");
  }

  bool has_tensor(size_t position) const { return !arguments_.at("Input Dims").at(position).empty(); }

  TracedTensor tensor(size_t position) const {
    constexpr std::pair<Text, Text> kTypes[] = {
        {"float", "f32"}, {"double", "f64"}, {"c10::Half", "f16"}, {"c10::BFloat16", "bf16"}};
    const auto type = arguments_.at("Input type").at(position).get<std::string>();
    const auto* known = std::ranges::find(kTypes, type, &std::pair<Text, Text>::first);
    if (known == std::end(kTypes)) fail_not_offered("there is no kernel for the type {}", quote(type));
    TracedTensor tensor{known->second, integers(arguments_.at("Input Dims").at(position))};
    if (arguments_.contains("Input Strides"))
      tensor.strides = integers(arguments_.at("Input Strides").at(position));
    if (!tensor.strides.empty() && tensor.strides.size() != tensor.sizes.size())
      fail_input("strides {} do not suit sizes {}", join(tensor.strides, "x"), join(tensor.sizes, "x"));
    return tensor;
  }

  // An argument that is no tensor is printed as Python would: "[1, 2]" or "False". One value serves all axes.
  Sizes values(size_t position, size_t count) const {
    const auto text = arguments_.at("Concrete Inputs").at(position).get<std::string>();
    const Json parsed = Json::parse(lower_case(text.substr(0, 256)));
    Sizes list = integers(parsed.is_array() ? parsed : Json::array({parsed}));
    if (list.size() == 1) list.assign(count, int64_t{list[0]});
    if (list.size() != count) fail_input("the argument {} must have {} values", quote(text), count);
    return list;
  }

 private:
  static Sizes integers(const Json& list) {
    Sizes numbers;
    for (const Json& item : list) {
      if (!item.is_boolean() && !(item.is_number_unsigned() && item.get<uint64_t>() <= kMaxElements))
        fail_input("a size, stride or argument is not a whole number from 0 to 2^46");
      numbers.push_back(item.is_boolean() ? (item.get<bool>() ? 1 : 0) : item.get<int64_t>());
    }
    return numbers;
  }

  const Json& arguments_;
};

class Call {
 public:
  Call(const Event& event, const Signature& signature)
      : src_(event.tensor(signature.src)), weights_(event.tensor(signature.weights)) {
    const size_t rank = weights_.sizes.size();
    if (rank < 3 || rank > 5 || src_.sizes.size() != rank)
      fail_input("sizes {} and {} are no convolution's", join(src_.sizes, "x"), join(weights_.sizes, "x"));
    const auto argument = [&](size_t offset, size_t count) {
      return event.values(signature.stride + offset, count);
    };
    const size_t axes = rank - 2;
    layer_ = {.transposed = argument(kTransposed, 1)[0] != 0,
              .batch = src_.sizes[0],
              .groups = argument(kGroups, 1)[0],
              .in_channels = src_.sizes[1],
              .out_channels = weights_.sizes[0]};
    if (layer_.transposed && __builtin_mul_overflow(weights_.sizes[1], layer_.groups, &layer_.out_channels))
      fail_input("the number of output channels overflows");
    const Sizes stride = argument(0, axes), padding = argument(kPadding, axes),
                dilation = argument(kDilation, axes);
    for (size_t i = 0; i < axes; ++i) {
      layer_.axes.push_back({.input = src_.sizes[2 + i],
                             .taps = weights_.sizes[2 + i],
                             .stride = stride[i],
                             .dilation = dilation[i],
                             .pad = padding[i]});
    }
    output_padding_ = argument(kOutputPadding, axes);
  }

  // A result is channels-last if src or the weights are, as in PyTorch. `dst` is given where it is read.
  LoggedCase pass(Direction direction, Text bias_type, const TracedTensor* dst) const {
    const Text result = src_.tag() == "axb" || weights_.tag() == "axb" ? "axb" : "abx";
    const Text src_tag = direction == Direction::BackwardData ? result : src_.tag();
    const Text dst_tag = dst != nullptr ? dst->tag() : result;
    const bool last = direction == Direction::BackwardWeights ? result == "axb" : weights_.tag() == "axb";
    return {layer_words(
        layer_, output_padding_,
        {format("--dir={}", name(direction)), format("--dt={}:{}:{}", src_.type, weights_.type, src_.type),
         format("--bia-dt={}", bias_type), format("--stag={}", src_tag),
         format("--wtag={}", framework_weights_tag(layer_, last)), format("--dtag={}", dst_tag),
         format("--strides={}::{}", src_tag.empty() ? join(src_.strides, "x") : "",
                dst != nullptr && dst_tag.empty() ? join(dst->strides, "x") : "")})};
  }

 private:
  TracedTensor src_, weights_;
  Problem layer_;
  Sizes output_padding_;
};

std::vector<LoggedCase> cases_of(const Json& json, bool forward) {
  const Event event(json);
  if (forward) {
    constexpr size_t kBias = 2;
    const Text bias = event.has_tensor(kBias) ? event.tensor(kBias).type : "undef";
    return {Call(event, kForward).pass(Direction::Forward, bias, nullptr)};
  }
  const Call call(event, kBackward);
  const TracedTensor dst = event.tensor(0);
  if (dst.sizes.size() < 3) fail_input("sizes {} are no gradient's", join(dst.sizes, "x"));
  const Sizes wanted = event.values(kBackward.stride + kOutputMask, 3);
  std::vector<LoggedCase> cases;
  if (wanted[0] != 0) cases.push_back(call.pass(Direction::BackwardData, "undef", &dst));
  if (wanted[1] != 0)
    cases.push_back(call.pass(Direction::BackwardWeights, wanted[2] != 0 ? dst.type : "undef", &dst));
  return cases;
}

// Bytes as the parser wants them.
struct ByteIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  const std::function<int()>* next = nullptr;
  int byte = EOF;

  char operator*() const { return static_cast<char>(byte); }
  bool operator==(const ByteIterator& other) const { return byte == other.byte; }
  ByteIterator& operator++() {
    byte = (*next)();
    return *this;
  }
};

// The library's message without its code, and without the text that it had last read.
std::string cause_of(const Json::exception& error) {
  const Text message = error.what();
  const Text cause = message.substr(message.find(' ') + 1);
  return std::string(cause.substr(0, cause.find("; last read")));
}

}  // namespace

bool starts_as_trace(Text start) {
  const size_t first = start.find_first_not_of(" \t\r\n");
  return first != Text::npos && start[first] == '{' &&
         (start.find("\"traceEvents\"") != Text::npos || start.find("\"schemaVersion\"") != Text::npos);
}

void read_trace(LineReader& file, int64_t& line, const std::function<std::string()>& where,
                const std::function<void(const TracedCall&)>& visit) {
  size_t held = 0;  // the bytes since an event ended
  const std::function<int()> next_byte = [&] {
    if (++held > kMaxLineBytes)
      fail_input("{}: an event is longer than the limit of {} bytes", where(), kMaxLineBytes);
    const int byte = in_context(std::cref(where), [&] { return file.next_byte(); });
    if (byte == '\n') ++line;
    return byte;
  };
  // An event is an object in a list in the outermost object. Returning false drops it.
  const auto take_event = [&](int depth, Json::parse_event_t step, const Json& event) {
    if (depth > kMaxDepth) fail_input("{}: the trace nests deeper than the limit of {}", where(), kMaxDepth);
    if (depth != 2 || step != Json::parse_event_t::object_end) return true;
    held = 0;
    const auto name = event.find("name");
    if (name == event.end() || (*name != kForward.name && *name != kBackward.name)) return false;
    visit([&] {
      try {
        return cases_of(event, *name == kForward.name);
      } catch (const Json::exception& error) {
        fail_input("the event is damaged: {}", cause_of(error));
      }
    });
    return false;
  };
  try {
    std::ignore = Json::parse(++ByteIterator{&next_byte}, ByteIterator{}, take_event);
  } catch (const Json::exception& error) {
    fail_input("{}: the trace is cut short or is not JSON: {}", where(), cause_of(error));
  }
}

}  // namespace convjit

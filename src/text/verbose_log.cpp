#include "text/verbose_log.h"

#include <algorithm>
#include <map>

#include "support/error.h"
#include "support/words.h"
#include "text/logged_attributes.h"
#include "text/miopen.h"
#include "text/pasted.h"

namespace convjit {
namespace {

using Text = std::string_view;

// The first is the end of "onednn_verbose," and of "mkldnn_verbose,".
constexpr Text kOneDnnMarks[] = {"dnn_verbose,", "dnnl_verbose,"};
constexpr Text kMiOpenMarks[] = {"MIOpen(HIP): ", "MIOpen(OpenCL): ", "MIOpen: "};
constexpr Text kPlanMark = "convjit: plan ";

// What follows `mark`, unless the line lacks it or is a batch file's comment.
std::optional<Text> after(Text line, Text mark) {
  const size_t at = line.find(mark);
  if (at == Text::npos || line[line.find_first_not_of(" \t")] == '#') return std::nullopt;
  return line.substr(at + mark.size());
}

std::vector<Text> words_of(Text text) {
  std::vector<Text> words = split(text, ' ');
  std::erase(words, Text());
  return words;
}

struct LoggedTensor {
  std::string type = "undef";
  std::string tag = "any";
  std::string strides;
};

// ROLE:TYPE:MARKS:KIND:TAG:STRIDES:fFLAGS. Older versions print ROLE_TYPE, and no STRIDES.
std::map<Text, LoggedTensor> parse_tensors(Text text) {
  std::map<Text, LoggedTensor> tensors;
  for (Text word : words_of(text)) {
    if (word.starts_with("diff_")) word.remove_prefix(5);
    const std::vector<Text> fields = split(word.substr(std::min<size_t>(4, word.size())), ':');
    if (fields.size() < 4) fail_input("tensor {} is not ROLE:TYPE:MARKS:KIND:TAG", quote(word));
    LoggedTensor tensor{.type = std::string(fields[0])};
    if (fields[1].find('a') == Text::npos && fields[2] == "blocked") {
      const bool strided = fields.size() > 4 && !fields[4].empty() && !fields[4].starts_with('f');
      const bool blocked = fields[3].find_first_of("0123456789") != Text::npos;
      if (strided && !blocked) {
        tensor.strides = fields[4];
      } else {
        tensor.tag = fields[3];
      }
    }
    tensors.emplace(word.substr(0, 3), tensor);
  }
  for (const Text role : {"src", "wei", "dst"}) {
    if (!tensors.contains(role)) fail_input("the tensors {} lack {}", quote(text), role);
  }
  return tensors;
}

std::optional<LoggedCase> parse_onednn_line(Text text) {
  // Which fields come first depends on the version and on timestamps.
  const std::vector<Text> all = split(text, ',');
  const auto exec = std::ranges::find(all, "exec");
  const std::span<const Text> fields(exec, all.end());
  enum Field : uint8_t {
    kPrimitive = 2,
    kDirection = 4,
    kTensors,
    kAttributes,
    kAlgorithm,
    kDescriptor,
    kTime
  };
  const auto names_convolution = [&](size_t at) {
    return at < fields.size() && (fields[at] == "convolution" || fields[at] == "deconvolution");
  };
  // Those versions had no field for the engine.
  if (names_convolution(kPrimitive - 1))
    fail_input("this is a log of MKL-DNN 0.x, which is not read, since it does not give the types");
  if (!names_convolution(kPrimitive)) return std::nullopt;
  if (fields.size() <= kTime) fail_input("the log line is cut short, after {}", quote(fields.back()));

  auto tensors = parse_tensors(fields[kTensors]);
  const LoggedTensor& src = tensors["src"];
  const LoggedTensor& weights = tensors["wei"];
  const LoggedTensor& dst = tensors["dst"];
  const Text direction = fields[kDirection].starts_with("forward") ? "forward" : fields[kDirection];
  LoggedCase logged{{fields[kPrimitive] == "convolution" ? "--conv" : "--deconv",
                     format("--dir={}", direction), format("--dt={}:{}:{}", src.type, weights.type, dst.type),
                     "--bia-dt=" + tensors["bia"].type, "--stag=" + src.tag, "--wtag=" + weights.tag,
                     "--dtag=" + dst.tag,
                     format("--strides={}:{}:{}", src.strides, weights.strides, dst.strides)}};
  for (const Text field : {fields[kAttributes], fields[kAlgorithm]}) {
    for (std::string& option : logged_attribute_options(field)) logged.tokens.push_back(std::move(option));
  }
  logged.tokens.emplace_back(fields[kDescriptor]);
  return logged;
}

LoggedCase parse_plan_line(Text text) {
  constexpr Text kTiling = " --tiling=";
  const size_t end = text.find(kTiling);
  LoggedCase logged;
  for (const Text word : words_of(text.substr(0, end))) logged.tokens.emplace_back(word);
  if (end != Text::npos) {
    logged.tiling = text.substr(end + kTiling.size());
    logged.tiling.erase(0, logged.tiling.find_first_not_of("'\""));
    // A logger may have put colours or remarks after it.
    logged.tiling.erase(std::min(logged.tiling.size(), logged.tiling.find_first_of("'\" \t\\\x1b")));
  }
  if (logged.tokens.empty() || logged.tokens.back().starts_with("--"))
    fail_input("the plan has no descriptor");
  return logged;
}

}  // namespace

bool is_log_line(Text line) {
  return after(line, kPlanMark) ||
         std::ranges::any_of(kOneDnnMarks, [&](Text mark) { return after(line, mark).has_value(); });
}

bool is_miopen_log_line(Text line) {
  return std::ranges::any_of(kMiOpenMarks, [&](Text mark) { return after(line, mark).has_value(); });
}

std::optional<LoggedCase> parse_log_line(Text line) {
  if (const auto rest = after(line, kPlanMark)) return parse_plan_line(*rest);
  for (const Text mark : kOneDnnMarks) {
    if (const auto rest = after(line, mark)) return parse_onednn_line(*rest);
  }
  if (!is_miopen_log_line(line)) return std::nullopt;
  const std::vector<PastedCommand> commands = find_commands(line);
  if (commands.empty() || !is_miopen_convolution(commands.back().arguments)) return std::nullopt;
  return LoggedCase{translate_miopen(commands.back().arguments)};
}

}  // namespace convjit

#include "tiling/tiling.h"

#include <algorithm>
#include <cctype>

#include "problem/winograd.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr std::array<std::string_view, 8> kBindings = {"blocks", "walk", "loop",    "threads",
                                                       "unroll", "rows", "columns", "depth"};
constexpr std::array<std::string_view, 4> kReductions = {"whole", "pieces", "stream", "atomic"};
constexpr std::string_view kOperands = "abc";
constexpr std::array kConversions = {Scalar::F32, Scalar::F16, Scalar::BF16};
constexpr size_t kMaxLength = 1024;
constexpr int64_t kMaxCount = int64_t{1} << 20;
constexpr std::string_view kOtherKeys[] = {"stage",   "hold",    "fuse",      "pack",     "repack",
                                           "weights", "convert", "correct",   "winograd", "sum",
                                           "batches", "teams",   "occupancy", "inline",   "transform",
                                           "widen",   "band",    "copiers",   "cluster"};
constexpr std::string_view kFlags[] = {"windows", "expand", "bias",  "nohalo", "plain",  "partials",
                                       "fold",    "split",  "cross", "flat",   "gather", "subsample"};
constexpr std::string_view kTensors[] = {name(kSrc), name(kWeights), name(kDst)};

struct Word {
  std::string name;
  int64_t count = 0;
};

// "oc64" or "oc" or "64".
Word parse_word(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz"), text.size());
  Word word{.name = std::string(text.substr(0, digits))};
  if (digits == text.size() && !text.empty()) return word;
  word.count = to_integer(text.substr(digits)).value_or(0);
  if (word.count < 1 || word.count > kMaxCount)
    fail_input("{} must be lower-case letters and a count from 1 to {}", quote(text), kMaxCount);
  return word;
}

size_t parse_operand(const Word& word, size_t operands) {
  const size_t operand = word.name.size() == 1 ? kOperands.find(word.name[0]) : operands;
  if (operand >= operands)
    fail_input("{} is not one of the operands '{}'", quote(word.name), kOperands.substr(0, operands));
  return operand;
}

[[noreturn]] void fail_key(std::string_view key) {
  std::vector<std::string_view> keys(kBindings.begin(), kBindings.end());
  keys.insert(keys.end(), std::begin(kOtherKeys), std::end(kOtherKeys));
  fail_input("{} is none of {}{}", quote(key), join(keys, ", "), suggestion(key, keys));
}

void parse_value(Tiling& tiling, std::string_view key, std::string_view value) {
  if (key == "fuse") {
    const std::vector<std::string_view> sides = split(value, ':');
    if (sides.size() != 2) fail_input("a fusion is written NAME:DIM+DIM");
    Fusion& fusion = tiling.formulation.fusions.emplace_back(Fusion{.name = parse_word(sides[0]).name});
    for (const std::string_view part : split(sides[1], '+')) fusion.parts.push_back(parse_word(part).name);
    return;
  }
  if (key == "weights") {
    if (value.empty() || !std::ranges::all_of(value, [](unsigned char c) { return std::isalnum(c) != 0; }))
      fail_input("a tag is letters and digits");
    tiling.formulation.weights = value;
    return;
  }
  if (key == "convert" || key == "widen") {
    const auto* type = std::ranges::find(kConversions, value, [](Scalar one) { return name(one); });
    if (type == kConversions.end()) fail_input("operands are converted to f32, f16 or bf16");
    if (key == "widen" && bits(*type) != 16) fail_input("operands are widened to f16 or bf16");
    tiling.formulation.decoding.convert = *type;
    tiling.formulation.decoding.by = key == "widen" ? Decoding::By::Widen : Decoding::By::Copy;
    return;
  }
  const Word word = parse_word(value);
  const int level = static_cast<int>(tiling.loops.size());
  const auto number = [&] {
    if (!word.name.empty()) fail_input("{} is not a number", quote(value));
    return static_cast<int>(word.count);
  };
  if (const auto* binding = std::find(kBindings.begin(), kBindings.end(), key); binding != kBindings.end()) {
    tiling.loops.push_back({word.name, word.count, static_cast<Binding>(binding - kBindings.begin())});
  } else if (key == "stage" && word.name == "c") {
    tiling.stage_result = true;
  } else if (key == "stage" && word.name == "r") {
    tiling.input_slots = std::max(1, static_cast<int>(word.count));
  } else if (key == "stage") {
    tiling.stage.at(parse_operand(word, 2)) = Stage{level, static_cast<int>(word.count)};
  } else if (key == "hold") {
    tiling.hold.at(parse_operand(word, 2)) = level;
  } else if (key == "repack") {
    tiling.formulation.repack.at(parse_operand(word, 3)) = true;
  } else if (key == "correct") {
    tiling.formulation.decoding.correct.at(parse_operand(word, 2)) = true;
  } else if (key == "inline") {
    tiling.formulation.places.inlined.at(parse_choice("tensor", value, kTensors)) = true;
  } else if (key == "transform") {
    tiling.transformers = number();
  } else if (key == "copiers") {
    tiling.copiers = number();
  } else if (key == "cluster") {
    tiling.cluster = number();
  } else if (key == "sum") {
    tiling.reduction = static_cast<Reduction>(parse_choice("the sum", word.name, kReductions));
    tiling.pieces = static_cast<int>(word.count);
  } else if (key == "pack") {
    tiling.formulation.pack = number();
  } else if (key == "band") {
    tiling.formulation.band = number();
  } else if (key == "winograd") {
    tiling.formulation.winograd = number();
    if (!is_winograd_tile(word.count)) fail_input("a tile's side is 2 or 4");
  } else if (key == "batches") {
    tiling.batches = number();
  } else if (key == "teams") {
    tiling.teams = number();
  } else if (key == "occupancy") {
    tiling.occupancy = number();
  } else {
    fail_key(key);
  }
}

void parse_item(Tiling& tiling, std::string_view item) {
  const size_t equals = item.find('=');
  if (equals != std::string_view::npos) {
    for (const std::string_view value : split(item.substr(equals + 1), ','))
      parse_value(tiling, item.substr(0, equals), value);
  } else if (item == "windows") {
    tiling.formulation.windows = true;
  } else if (item == "expand") {
    tiling.formulation.expand = true;
  } else if (item == "bias") {
    tiling.formulation.bias = true;
  } else if (item == "partials") {
    tiling.formulation.places.partials = true;
  } else if (item == "fold") {
    tiling.formulation.places.fold = true;
  } else if (item == "split") {
    tiling.formulation.decoding.convert = Scalar::BF16;
    tiling.formulation.decoding.by = Decoding::By::Split;
  } else if (item == "cross") {
    tiling.formulation.cross = true;
  } else if (item == "flat") {
    tiling.formulation.flat = true;
  } else if (item == "subsample") {
    tiling.formulation.subsample = true;
  } else if (item == "gather") {
    tiling.gathers = true;
  } else if (item == "nohalo") {
    tiling.overlaps = Overlaps::Apart;
  } else if (item != "plain") {
    fail_input("it is neither KEY=VALUES nor one of {}{}", join(kFlags, ", "), suggestion(item, kFlags));
  }
}

// Joins neighbouring values of one key with commas.
class Items {
 public:
  void add(std::string_view key, std::string_view value = "", int64_t count = 0) {
    if (key == key_) {
      text_ += ',';
    } else {
      if (!text_.empty()) text_ += '/';
      text_ += key;
      if (!value.empty() || count != 0) text_ += '=';
    }
    text_ += value;
    if (count != 0) text_ += std::to_string(count);
    key_ = key;
  }
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  std::string_view key_;
};

}  // namespace

std::string to_string(const Tiling& tiling) {
  const Formulation& form = tiling.formulation;
  Items items;
  if (form.winograd != 0) items.add("winograd", "", form.winograd);
  if (form.flat) items.add("flat");
  if (form.subsample) items.add("subsample");
  if (form.places.fold) items.add("fold");
  for (size_t i = 0; i < 3; i++) {
    if (form.places.inlined[i]) items.add("inline", kTensors[i]);
  }
  if (form.places.partials) items.add("partials");
  if (form.decoding.splits()) {
    items.add("split");
  } else if (form.decoding.convert) {
    items.add(form.decoding.by == Decoding::By::Widen ? "widen" : "convert", name(*form.decoding.convert));
  }
  if (form.band != 0) items.add("band", "", form.band);
  if (form.cross) items.add("cross");
  for (size_t i = 0; i < 2; i++) {
    if (form.decoding.correct[i]) items.add("correct", kOperands.substr(i, 1));
  }
  if (form.pack != 1) items.add("pack", "", form.pack);
  for (size_t i = 0; i < 3; i++) {
    if (form.repack[i]) items.add("repack", kOperands.substr(i, 1));
  }
  if (form.windows) items.add("windows");
  if (form.expand) items.add("expand");
  if (form.bias) items.add("bias");
  if (!form.weights.empty()) items.add("weights", form.weights);
  // A bare count is read as an empty name.
  const auto word = [](const std::string& name) { return name.empty() ? "1" : name; };
  for (const Fusion& fusion : form.fusions)
    items.add("fuse", word(fusion.name) + ":" + join(fusion.parts, "+", word));
  for (size_t at = 0; at <= tiling.loops.size(); at++) {
    for (size_t i = 0; i < 2; i++) {
      const std::optional<Stage>& stage = tiling.stage[i];
      if (stage && stage->level == static_cast<int>(at))
        items.add("stage", kOperands.substr(i, 1), stage->depth);
    }
    for (size_t i = 0; i < 2; i++) {
      if (tiling.hold[i] == static_cast<int>(at)) items.add("hold", kOperands.substr(i, 1));
    }
    if (at == tiling.loops.size()) break;
    const Split& loop = tiling.loops[at];
    items.add(kBindings[static_cast<int>(loop.binding)], loop.dim, loop.count);
  }
  if (tiling.stage_result) items.add("stage", "c");
  if (tiling.input_slots != 0) items.add("stage", "r", tiling.input_slots);
  if (tiling.transformers != 0) items.add("transform", "", tiling.transformers);
  if (tiling.copiers != 0) items.add("copiers", "", tiling.copiers);
  if (tiling.gathers) items.add("gather");
  if (tiling.overlaps == Overlaps::Apart) items.add("nohalo");
  if (tiling.reduction != Reduction::Whole || tiling.pieces != 0)
    items.add("sum", kReductions[static_cast<int>(tiling.reduction)], tiling.pieces);
  if (tiling.batches != 1) items.add("batches", "", tiling.batches);
  if (tiling.teams != 1) items.add("teams", "", tiling.teams);
  if (tiling.occupancy != 1) items.add("occupancy", "", tiling.occupancy);
  if (tiling.cluster != 1) items.add("cluster", "", tiling.cluster);
  const std::string text = items.take();
  return text.empty() ? "plain" : text;
}

Tiling parse_tiling(std::string_view text) {
  if (text.size() > kMaxLength)
    fail_input("a tiling has at most {} characters, and this has {}", kMaxLength, text.size());
  Tiling tiling;
  for (const std::string_view item : split(text, '/'))
    in_context([&] { return "tiling item " + quote(item); }, [&] { parse_item(tiling, item); });
  return tiling;
}

Result<Tiling> read_tiling(std::string_view text) {
  try {
    return parse_tiling(text);
  } catch (const Error& error) {
    return Rejection{error.what()};
  }
}

}  // namespace convjit

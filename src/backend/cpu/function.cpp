#include "backend/cpu/function.h"

#include <algorithm>
#include <bit>

#include "support/text.h"

namespace convjit::cpu {
namespace {

Value repeated(const Value& like, const std::string& scalar) {
  if (like.lanes == 1) return like.with(scalar);
  return like.with("<" + join(std::vector(like.lanes, like.element + " " + scalar), ", ") + ">");
}

}  // namespace

std::string Value::type() const {
  return lanes == 1 ? element : "<" + std::to_string(lanes) + " x " + element + ">";
}

std::string mangled(const Value& value) {
  const std::string element = value.element == "float"    ? "f32"
                              : value.element == "double" ? "f64"
                                                          : value.element;
  return value.lanes == 1 ? element : "v" + std::to_string(value.lanes) + element;
}

Value integer_like(const Value& like, int64_t value) {
  if (value == 0 && like.lanes > 1) return like.with("zeroinitializer");
  if (like.element == "i1") return repeated(like, value != 0 ? "true" : "false");
  const int unused_bits = 64 - std::stoi(like.element.substr(1));
  return repeated(like, std::to_string(value << unused_bits >> unused_bits));
}

Value real_like(const Value& like, double value) {
  // LLVM spells a float as the double of the same value.
  const auto pattern = std::bit_cast<uint64_t>(like.element == "float" ? static_cast<float>(value) : value);
  if (pattern == 0) return like.with("zeroinitializer");
  return repeated(like, format("0x{:016X}", pattern));
}

Value integers(const std::string& element, std::span<const int64_t> values) {
  const auto show = [&](int64_t value) {
    return element + " " + (value < 0 ? "undef" : std::to_string(value));
  };
  return {"<" + join(values, ", ", show) + ">", element, static_cast<int>(values.size())};
}

Function::Function(int index_bits) : index_bits_(index_bits), scopes_{{.label = "entry"}} {}

Value Function::shape(ValueType type) const {
  switch (type.scalar) {
    case Scalar::F64: return {"", "double", type.lanes};
    case Scalar::F32: return {"", "float", type.lanes};
    case Scalar::Index: return {"", "i" + std::to_string(index_bits_), type.lanes};
    default: return {"", "i" + std::to_string(bits(type.scalar)), type.lanes};
  }
}

std::string Function::fresh(std::string_view stem) {
  // A name that starts with a digit would be read as a number.
  const bool needs_prefix = stem.empty() || (stem[0] >= '0' && stem[0] <= '9');
  return std::string(needs_prefix ? "t" : "").append(stem) + "." + std::to_string(next_number_++);
}

void Function::line(const std::string& text) {
  scopes_[depth_].text.append("  ").append(text).push_back('\n');
}

Value Function::effect(const Value& shape, const std::string& instruction) {
  Value result = shape.with("%" + fresh(stem_));
  line(result.text + " = " + instruction);
  return result;
}

Value Function::pure(const Value& shape, const std::string& instruction) {
  for (int depth = depth_; depth >= 0; --depth) {
    const auto& names = scopes_[depth].names;
    if (const auto found = names.find(instruction); found != names.end()) return shape.with(found->second);
  }
  Value result = effect(shape, instruction);
  scopes_[depth_].names.emplace(instruction, result.text);
  return result;
}

Value Function::binary(std::string_view operation, const Value& a, const Value& b) {
  return pure(a, format("{} {}, {}", operation, a.typed(), b.text));
}

Value Function::binary(std::string_view operation, const Value& a, int64_t b) {
  return binary(operation, a, integer_like(a, b));
}

Value Function::compare(std::string_view operation, const Value& a, const Value& b) {
  return pure({"", "i1", a.lanes}, format("{} {}, {}", operation, a.typed(), b.text));
}

Value Function::select(const Value& condition, const Value& a, const Value& b) {
  return pure(a, format("select {}, {}, {}", condition.typed(), a.typed(), b.typed()));
}

Value Function::convert(std::string_view operation, const Value& a, const std::string& element) {
  if (a.element == element) return a;
  const Value result{"", element, a.lanes};
  return pure(result, format("{} {} to {}", operation, a.typed(), result.type()));
}

Value Function::bitcast(const Value& a, const Value& shape) {
  if (a.element == shape.element && a.lanes == shape.lanes) return a;
  return pure(shape, format("bitcast {} to {}", a.typed(), shape.type()));
}

std::string Function::call(const std::string& result, const std::string& name,
                           const std::vector<Value>& operands) {
  if (declared_.insert(name).second) {
    declarations_.insert(format("declare {} @llvm.{}({})\n", result, name,
                                join(operands, ", ", [](const Value& v) { return v.type(); })));
  }
  return format("call {} @llvm.{}({})", result, name,
                join(operands, ", ", [](const Value& v) { return v.typed(); }));
}

Value Function::intrinsic(std::string_view name, const std::vector<Value>& operands) {
  const Value& first = operands[0];
  return pure(first, call(first.type(), std::string(name) + "." + mangled(first), operands));
}

Value Function::clamp(const Value& integer, int64_t low, int64_t high) {
  const Value raised = intrinsic("smax", {integer, integer_like(integer, low)});
  return intrinsic("smin", {raised, integer_like(integer, high)});
}

Value Function::shuffle(const Value& a, const Value& b, std::span<const int64_t> lanes) {
  const Value result{"", a.element, static_cast<int>(lanes.size())};
  if (lanes.size() == 1) {
    const Value& source = lanes[0] < a.lanes ? a : b;
    if (source.lanes == 1) return source;
    return pure(result, format("extractelement {}, i32 {}", source.typed(), lanes[0] % a.lanes));
  }
  bool identity = result.lanes == a.lanes;
  for (int i = 0; i < result.lanes; ++i) identity = identity && (lanes[i] == i || lanes[i] < 0);
  if (identity) return a;

  const auto as_vector = [&](const Value& v) {
    if (v.lanes > 1) return v.typed();
    const std::string type = format("<1 x {}>", v.element);
    if (v.text == "undef") return type + " undef";
    return type + " " + pure(v, format("insertelement {} undef, {}, i32 0", type, v.typed())).text;
  };
  const std::string first = as_vector(a);
  return pure(result,
              format("shufflevector {}, {}, {}", first, as_vector(b), integers("i32", lanes).typed()));
}

Value Function::splat(const Value& scalar, int lanes) {
  return shuffle(scalar, scalar.with("undef"), std::vector<int64_t>(lanes, 0));
}

Value Function::advance(const Value& pointer, const Value& bytes) {
  if (bytes.text == "0") return pointer;
  return pure(pointer, format("getelementptr i8, {}, {}", pointer.typed(), bytes.typed()));
}

Value Function::stack_slot(int bytes) {
  stack_bytes_ = std::max(stack_bytes_, bytes);
  return {"%lanes", "ptr"};
}

void Function::open(const std::string& label) {
  scopes_.push_back({.label = label});
  ++depth_;
}

Function::Scope Function::close() {
  Scope closed = std::move(scopes_.back());
  scopes_.pop_back();
  --depth_;
  return closed;
}

void Function::start_block(const std::string& label) {
  scopes_[depth_].text += label + ":\n";
  scopes_[depth_].label = label;
}

std::string Function::body() const {
  const std::string slot =
      stack_bytes_ > 0 ? format("  %lanes = alloca [{} x i8], align 16\n", stack_bytes_) : "";
  return "entry:\n" + slot + scopes_[0].text;
}

std::string Function::declarations() const { return join(declarations_, ""); }

}  // namespace convjit::cpu

#include "ir/printer.h"

#include <unordered_set>

#include "support/overloaded.h"
#include "support/text.h"

namespace convjit {
namespace {

// A repeated subexpression of fewer nodes reads better in place.
constexpr int kNamedSize = 12;

std::string to_string(const instruction::MatrixInShared& matrix) {
  return format("{} swizzle={} leading={} stride={}", matrix.k_major ? "k_major" : "mn_major",
                matrix.swizzle_bytes, matrix.leading_bytes, matrix.stride_bytes);
}

// The printer also serves the verifier's messages, so it accepts kernels that break the rules.
template <class T>
std::string name_at(const std::vector<T>& items, int index) {
  return index >= 0 && index < std::ssize(items) ? items[index].name : format("#{}", index);
}

std::string fixed_fields(const Kernel& kernel, const Instruction& any) {
  using namespace instruction;
  const auto other = [&](const auto& i) -> std::string {
    if constexpr (requires { i.map; }) return name_at(kernel.tensor_maps, i.map);
    if constexpr (requires { i.word_bytes; }) {
      return format("{}, words of {}",
                    i.pointer == Address::kShared ? "shared" : name_at(kernel.pointers, i.pointer),
                    i.word_bytes);
    }
    if constexpr (requires { i.form; }) {
      constexpr std::string_view kForms[] = {"plain", "packed", "transposed"};
      return format("{}, {} rows of {} bytes, {}", name_at(kernel.pointers, i.pointer), i.rows, i.row_bytes(),
                    kForms[static_cast<int>(i.form)]);
    }
    if constexpr (requires { i.pointer; }) return name_at(kernel.pointers, i.pointer);
    if constexpr (requires { i.pending; }) return format("pending={}", i.pending);
    if constexpr (requires { i.transposed; })
      return format("x{}{}", i.count, i.transposed ? ", transposed" : "");
    return "";
  };
  return std::visit(Overloaded{[](const Barrier& i) { return format("threads={}", i.threads); },
                               [&](const AsyncCopy& i) { return format("{}, bytes={}", other(i), i.bytes); },
                               [](const Wgmma& i) {
                                 return format("n={}, {} {}, {} {}", i.columns, name(i.a),
                                               i.a_layout ? to_string(*i.a_layout) : "in registers",
                                               name(i.b), to_string(i.b_layout));
                               },
                               [](const DotProduct& i) { return format("{}, {}", name(i.a), name(i.b)); },
                               [](const MmaSync& i) { return format("{}, {}", name(i.a), name(i.b)); },
                               [](const Dpas& i) { return format("{}, {}", name(i.a), name(i.b)); },
                               [](const SetRegisters& i) {
                                 return format("{} to {}", i.increase ? "up" : "down", i.count);
                               },
                               other},
                    any);
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel, const Stmt* wanted = nullptr) : kernel_(kernel), wanted_(wanted) {
    for (const Pointer& pointer : kernel.pointers) taken_.insert(pointer.name);
    line(format("kernel {}: {} threads, {} shared bytes, {}-bit indices, {} per unit{}{}{}", kernel.name,
                kernel.threads, kernel.shared_bytes, kernel.index_bits, kernel.blocks_per_unit,
                kernel.starts_early ? ", starts early" : "", kernel.independent ? ", independent" : "",
                kernel.cluster > 1 ? format(", clusters of {}", kernel.cluster) : ""));
    ++depth_;
    header();
    block(kernel.body);
  }

  const std::string& text() const { return text_; }
  const std::string& found() const { return found_; }

  std::string launch() const {
    std::string text = format("launch {}: {} blocks\n", kernel_.name, evaluate(kernel_.blocks));
    for (const Pointer& pointer : kernel_.pointers) {
      text += format("  {} = argument {} + {}\n", pointer.name, pointer.argument, evaluate(pointer.offset));
    }
    for (const Expr& size : sizes_) text += format("  {} = {}\n", names_.at(size.get()), size->integer);
    return text;
  }

 private:
  void header() {
    for (const Pointer& pointer : kernel_.pointers) {
      const auto span = show({pointer.span});
      line(format("pointer {}: {} bytes{}", pointer.name, span[0], pointer.written ? ", written" : ""));
    }
    for (const TensorMap& map : kernel_.tensor_maps) tensor_map(map);
    for (const Parameter& parameter : kernel_.parameters) {
      const auto parts = show({parameter.variable, parameter.value});
      line(format("parameter {} = {}", parts[0], parts[1]));
    }
    const auto parts = show({kernel_.block, kernel_.blocks, kernel_.thread});
    line(format("for each {} below {}, for each {}:", parts[0], parts[1], parts[2]));
  }

  void tensor_map(const TensorMap& map) {
    const auto list = [&](const std::vector<Expr>& items) { return join(show(items), ", "); };
    std::string text = format("tensor_map {} of {}: extents [{}]", map.name,
                              name_at(kernel_.pointers, map.pointer), list(map.extents));
    text += format(", strides [{}], box [{}], steps [{}], swizzle {}", list(map.strides), join(map.box, ", "),
                   join(map.steps, ", "), map.swizzle_bytes);
    if (map.im2col) {
      text += format(", im2col of {} pixels from [{}]", map.im2col->pixels, list(map.im2col->lower));
      text += format(" to [{}]", list(map.im2col->upper));
    }
    line(text);
  }

  void block(const Block& statements) {
    for (const Stmt& statement : statements) {
      current_ = &statement;
      std::visit([&](const auto& node) { print(node); }, statement.node);
    }
  }

  void nested(const Block& statements) {
    ++depth_;
    block(statements);
    --depth_;
  }

  void print(const Let& let) {
    const auto parts = show({let.variable, let.value});
    const bool is_mutable = let.variable.defined() && let.variable->variability == Variability::Mutable;
    head(format("{}{}{}{}", is_mutable ? "mutable " : "", parts[0], type_of(let.variable),
                let.value.defined() ? " = " + parts[1] : ""));
  }

  void print(const Assign& assign) { head(join(show({assign.variable, assign.value}), " = ")); }

  void print(const Load& load) {
    const auto [variable, place] = access(load.variable, load.address, load.mask);
    head(format("{}{} = load {}", variable, type_of(load.variable), place));
  }

  void print(const Store& store) {
    const auto [value, place] = access(store.value, store.address, store.mask);
    head(format("{} {} to {}", store.atomic_add ? "atomic_add" : "store", value, place));
  }

  void print(const For& loop) {
    const auto parts = show({loop.variable, loop.begin, loop.end, loop.step});
    head(format("for {} = {} to {}{} {{", parts[0], parts[1], parts[2],
                parts[3] == "1" ? "" : " step " + parts[3]));
    nested(loop.body);
    line("}");
  }

  void print(const If& branch) {
    head(format("if {} {{", show({branch.condition})[0]));
    nested(branch.then);
    if (!branch.otherwise.empty()) {
      line("} else {");
      nested(branch.otherwise);
    }
    line("}");
  }

  void print(const Call& call) {
    const std::string arguments = join(show(call.arguments), ", ");
    const std::string fields = fixed_fields(kernel_, call.instruction);
    std::string text;
    if (call.result.defined()) {
      const bool updates = call.result->variability == Variability::Mutable;
      text = show({call.result})[0] + (updates ? "" : type_of(call.result)) + " = ";
    }
    head(format("{}{}{}({})", text, record(call.instruction).name, fields.empty() ? "" : "<" + fields + ">",
                arguments));
  }

  void print(const Comment& comment) { head("// " + comment.text); }

  std::pair<std::string, std::string> access(const Expr& value, const Address& address, const Mask& mask) {
    const auto parts = show({value, address.offset, mask.predicate, mask.first, mask.end});
    const bool shared = address.pointer == Address::kShared;
    std::string place =
        format("{}[{}]", shared ? "shared" : name_at(kernel_.pointers, address.pointer), parts[1]);
    if (!mask.predicate.defined() || !is_true(mask.predicate)) place += " if " + parts[2];
    if (mask.first.defined()) place += " from lane " + parts[3];
    if (mask.end.defined()) place += " below lane " + parts[4];
    return {parts[0], place};
  }

  static std::string type_of(const Expr& e) {
    return !e.defined() || e->type.scalar == Scalar::Index ? "" : ": " + convjit::to_string(e->type);
  }

  // The texts of the expressions of one statement, after the lines that define their shared parts.
  std::vector<std::string> show(const std::vector<Expr>& expressions) {
    uses_.clear();
    shortened_.clear();
    for (const Expr& e : expressions) {
      if (e.defined()) count_uses(e);
    }
    std::vector<std::string> texts;
    texts.reserve(expressions.size());
    for (const Expr& e : expressions) texts.push_back(e.defined() ? spell(shorten(e).expr) : "undefined");
    return texts;
  }

  void count_uses(const Expr& e) {
    if (++uses_[e.get()] > 1) return;
    for (const Expr& operand : e->operands) count_uses(operand);
  }

  struct Shortened {
    Expr expr;
    int nodes = 1;
  };

  Shortened shorten(const Expr& e) {
    if (e->operands.empty()) return {e};
    if (const auto known = shortened_.find(e.get()); known != shortened_.end()) return known->second;
    // A plain copy, since rebuild() would reorder and simplify what is to be shown.
    auto copy = std::make_shared<Node>(*e.get());
    int nodes = 1;
    for (Expr& operand : copy->operands) {
      const Shortened part = shorten(operand);
      operand = part.expr;
      nodes += part.nodes;
    }
    Shortened result{Expr(std::move(copy)), nodes};
    if (uses_[e.get()] > 1 && nodes >= kNamedSize) {
      const std::string name = format("${}", ++shared_count_);
      line(format("{} = {}", name, spell(result.expr)));
      result = {Expr(std::make_shared<Node>(Node{.op = Op::Variable, .type = e->type, .name = name}))};
    }
    return shortened_[e.get()] = result;
  }

  std::string spell(const Expr& e) {
    return convjit::to_string(e, [this](const Expr& variable) { return name_of(variable); });
  }

  std::string name_of(const Expr& variable) {
    if (variable->name.starts_with('$')) return variable->name;
    std::string& name = names_[variable.get()];
    if (!name.empty()) return name;
    name = variable->name.empty() ? "value" : variable->name;
    const std::string stem = name;
    while (!taken_.insert(name).second) name = format("{}_{}", stem, ++suffixes_[stem]);
    if (variable->variability == Variability::Size) sizes_.push_back(variable);
    return name;
  }

  void head(const std::string& text) {
    line(text);
    if (current_ == wanted_) found_ = format("line {}: {}", lines_, text);
  }

  void line(const std::string& text) {
    text_.append(2 * static_cast<size_t>(depth_), ' ').append(text).push_back('\n');
    ++lines_;
  }

  const Kernel& kernel_;
  const Stmt* wanted_;
  const Stmt* current_ = nullptr;
  std::string text_;
  std::string found_ = "an unknown statement";
  int depth_ = 0;
  int lines_ = 0;
  int shared_count_ = 0;
  std::unordered_map<const Node*, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
  std::vector<Expr> sizes_;
  std::unordered_map<const Node*, int> uses_;
  std::unordered_map<const Node*, Shortened> shortened_;
};

}  // namespace

std::string to_string(const Kernel& kernel) { return Printer(kernel).text(); }

std::string to_string(const Program& program) {
  std::string text;
  for (const Kernel& kernel : program.kernels) {
    const Printer printer(kernel);
    text += printer.text() + printer.launch() + "\n";
  }
  return text + format("workspace: {} bytes\n", evaluate(program.workspace_bytes));
}

std::string locate(const Kernel& kernel, const Stmt& statement) {
  return Printer(kernel, &statement).found();
}

}  // namespace convjit

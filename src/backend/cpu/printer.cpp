// Statements and kernels as LLVM IR. Mutable variables become phi nodes here, so the text goes to LLVM's
// code generator with no optimiser before it.
#include <algorithm>
#include <utility>

#include "backend/cpu/accesses.h"
#include "backend/cpu/backend.h"
#include "backend/cpu/dots.h"
#include "backend/cpu/entry.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace convjit {
namespace cpu {
namespace {

// The mutable variable that a statement changes, if any.
Expr updated_by(const Stmt& statement) {
  if (const auto* call = std::get_if<Call>(&statement.node)) return call->result;
  const auto* assign = std::get_if<Assign>(&statement.node);
  return assign != nullptr ? assign->variable : Expr();
}

class StatementPrinter {
 public:
  StatementPrinter(Function& function, Values& values, Accesses& accesses, const Target& target)
      : f_(function), values_(values), accesses_(accesses), target_(target) {}

  void print(const Block& block) {
    std::vector<Value> updated;
    for (const Stmt& statement : block) {
      f_.set_stem("t");
      if (std::holds_alternative<Load>(statement.node)) finish_first(std::exchange(updated, {}));
      std::visit(*this, statement.node);
      const Expr variable = updated_by(statement);
      if (variable.defined() && fills_a_register(variable->type))
        updated.push_back(values_.binding(variable).value);
    }
  }

  void operator()(const Let& let) {
    f_.set_stem(let.variable->name);
    const Value value =
        let.value.defined() ? values_.print(let.value) : f_.shape(let.variable->type).with("undef");
    values_.define(let.variable, value, let.value);
  }

  void operator()(const Assign& assign) {
    f_.set_stem(assign.variable->name);
    values_.assign(assign.variable, values_.print(assign.value));
  }

  void operator()(const Load& load) {
    f_.set_stem(load.variable->name);
    values_.define(load.variable, accesses_.load(load));
  }

  void operator()(const Store& store) { accesses_.store(store); }
  void operator()(const Comment& comment) { f_.line("; " + comment.text); }

  void operator()(const Call& call) {
    if (const auto* hint = std::get_if<instruction::Prefetch>(&call.instruction))
      return accesses_.prefetch({hint->pointer, call.arguments[0]});
    const auto* dot = std::get_if<instruction::DotProduct>(&call.instruction);
    if (dot == nullptr) fail_internal("a CPU has no instruction {}", record(call.instruction).name);
    f_.set_stem(call.result->name);
    const Value left = values_.print(call.arguments[0]);
    const Value right = values_.print(call.arguments[1]);
    values_.assign(call.result,
                   print_dot_product(f_, target_, *dot, left, right, values_.print(call.result)));
  }

  void operator()(const If& branch) {
    std::vector<Expr> changed;
    collect_assigned(branch.then, changed);
    collect_assigned(branch.otherwise, changed);
    const Value condition = values_.print(branch.condition);
    const std::string then = f_.fresh("then");
    const std::string otherwise = f_.fresh("else");
    const std::string join = f_.fresh("endif");
    const Edge before = edge(changed);

    std::vector<Edge> ends;
    const auto side = [&](const std::string& label, const Block& block) {
      for (size_t i = 0; i < changed.size(); ++i) values_.assign(changed[i], before.values[i]);
      f_.open(label);
      f_.start_block(label);
      print(block);
      f_.line("br label %" + join);
      ends.push_back(edge(changed));
      return f_.close();
    };
    const Function::Scope sides[] = {side(then, branch.then), side(otherwise, branch.otherwise)};
    f_.line(format("br {}, label %{}, label %{}", condition.typed(), then, otherwise));
    for (const Function::Scope& scope : sides) f_.append(scope);
    f_.start_block(join);
    merge(changed, ends[0], ends[1]);
  }

  // The test is at the bottom, with a copy in front unless the first turn is certain.
  void operator()(const For& loop) {
    const Value begin = values_.print(loop.begin);
    const Value end = values_.print(loop.end);
    const Value step = values_.print(loop.step);
    const Value enters = values_.print(loop.begin < loop.end);
    const std::string head = f_.fresh(loop.variable->name + ".loop");
    const std::string done = head + ".done";

    std::vector<Expr> carried;
    collect_assigned(loop.body, carried);
    const Edge before = edge(carried);
    f_.open(head);
    const int outer_loop = std::exchange(accesses_.loop_depth, f_.depth());
    const Value counter = begin.with("%" + f_.fresh(loop.variable->name));
    values_.define(loop.variable, counter);
    for (size_t i = 0; i < carried.size(); ++i) {
      values_.assign(carried[i], before.values[i].with("%" + f_.fresh(carried[i]->name)));
    }
    const Edge top = edge(carried);
    print(loop.body);
    f_.set_stem(loop.variable->name);
    const Value next = f_.binary("add nsw", counter, step);
    f_.line(format("br {}, label %{}, label %{}", f_.compare("icmp slt", next, end).typed(), head, done));
    const Edge bottom = edge(carried);
    accesses_.loop_depth = outer_loop;
    const Function::Scope body = f_.close();

    const bool certain = enters.text == "true";
    f_.line(certain ? "br label %" + head
                    : format("br {}, label %{}, label %{}", enters.typed(), head, done));
    f_.start_block(head);
    f_.line(counter.text + " = " + phi(begin, before, next, bottom));
    for (size_t i = 0; i < carried.size(); ++i) {
      f_.line(top.values[i].text + " = " + phi(before.values[i], before, bottom.values[i], bottom));
    }
    f_.append(body);
    f_.start_block(done);
    if (!certain) merge(carried, before, bottom);
  }

 private:
  bool fills_a_register(ValueType type) const {
    return type.lanes * bytes(type.scalar) == target_.vector_bytes;
  }

  // Keeps later loads behind these values. The statements' order fits the registers, and the processor
  // overlaps them itself; LLVM's scheduler would start with the loads and spill them.
  void finish_first(const std::vector<Value>& values) {
    constexpr size_t kMostAtOnce = 8;
    for (size_t first = 0; first < values.size(); first += kMostAtOnce) {
      const auto some = std::span(values).subspan(first, std::min(kMostAtOnce, values.size() - first));
      f_.line(format(R"(call void asm sideeffect "", "{}"({}))",
                     join(std::vector(some.size(), architecture(target_).vector_constraint), ","),
                     join(some, ", ", [](const Value& value) { return value.typed(); })));
    }
  }

  // The end of a basic block, and the values that some variables have there.
  struct Edge {
    std::string label;
    std::vector<Value> values;
  };

  Edge edge(const std::vector<Expr>& variables) const {
    Edge result{f_.label()};
    for (const Expr& variable : variables) result.values.push_back(values_.binding(variable).value);
    return result;
  }

  static std::string phi(const Value& a, const Edge& from_a, const Value& b, const Edge& from_b) {
    return format("phi {} [{}, %{}], [{}, %{}]", a.type(), a.text, from_a.label, b.text, from_b.label);
  }

  void merge(const std::vector<Expr>& variables, const Edge& a, const Edge& b) {
    for (size_t i = 0; i < variables.size(); ++i) {
      f_.set_stem(variables[i]->name);
      values_.assign(variables[i], f_.effect(a.values[i], phi(a.values[i], a, b.values[i], b)));
    }
  }

  // The variables from outside `block` that it assigns.
  void collect_assigned(const Block& block, std::vector<Expr>& found) const {
    for (const Stmt& statement : block) {
      const Expr variable = updated_by(statement);
      if (variable.defined() && values_.is_defined(variable) && std::ranges::count(found, variable) == 0)
        found.push_back(variable);
      std::visit(Overloaded{[&](const For& loop) { collect_assigned(loop.body, found); },
                            [&](const If& branch) {
                              collect_assigned(branch.then, found);
                              collect_assigned(branch.otherwise, found);
                            },
                            [](const auto&) {}},
                 statement.node);
    }
  }

  Function& f_;
  Values& values_;
  Accesses& accesses_;
  const Target& target_;
};

// The function that the host calls (Entry). The block's own function takes the pointers as arguments,
// which is the only place where LLVM accepts `noalias`.
std::string print_entry(const Kernel& kernel) {
  Function f(kernel.index_bits);
  const Value index = f.shape({});
  std::vector<std::string> arguments;
  const auto fetch = [&](const char* array, const char* type, size_t i) {
    const Value at = f.advance({array, "ptr"}, {std::to_string(8 * i), "i64"});
    return f.effect({"", type}, format("load {}, {}", type, at.typed()));
  };
  for (size_t i = 0; i < kernel.pointers.size(); ++i)
    arguments.push_back(fetch("%pointers", "ptr", i).typed());
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    arguments.push_back(f.convert("trunc", fetch("%sizes", "i64", i), index.element).typed());
  }
  f.line("br label %blocks");
  f.start_block("blocks");
  f.line("%block = phi i64 [%first, %entry], [%next, %blocks]");
  arguments.push_back(f.convert("trunc", {"%block", "i64"}, index.element).typed());
  f.line(format("call void @{}({}, ptr %scratch, ptr %zeros)", kernel.name, join(arguments, ", ")));
  f.line("%next = add i64 %block, 1");
  f.line("%more = icmp slt i64 %next, %end");
  f.line("br i1 %more, label %blocks, label %done");
  f.start_block("done");
  f.line("ret void");
  return format(
      "define void @{}(ptr %pointers, ptr %sizes, i64 %first, i64 %end, ptr %scratch, ptr %zeros) #0 "
      "{{\n{}}}\n",
      kEntryName, f.body());
}

}  // namespace
}  // namespace cpu

std::string print_llvm(const Kernel& kernel, const Target& target) {
  using namespace cpu;
  ensure(kernel.threads == 1 && kernel.tensor_maps.empty(), "a CPU kernel has one thread and no tensor maps");
  const Architecture& chip = architecture(target);
  Function f(kernel.index_bits);
  Values values(f, chip.float_minimum);

  std::vector<std::string> signature;
  std::vector<Value> pointers;
  for (const Pointer& pointer : kernel.pointers) {
    pointers.push_back({"%" + f.fresh(pointer.name), "ptr"});
    signature.push_back(format("ptr noalias {}{}", pointer.written ? "" : "readonly ", pointers.back().text));
  }
  const auto take_index = [&](const Expr& variable) {
    const bool named = variable.defined() && variable->op == Op::Variable;
    const Value value = f.shape({}).with("%" + f.fresh(named ? variable->name : "unused"));
    if (named) values.define(variable, value);
    signature.push_back(value.typed());
  };
  for (const Parameter& parameter : kernel.parameters) take_index(parameter.variable);
  take_index(kernel.block);
  if (kernel.thread.defined() && kernel.thread->op == Op::Variable)
    values.define(kernel.thread, values.print(0));

  Accesses accesses(f, values, chip, std::move(pointers));
  StatementPrinter(f, values, accesses, target).print(kernel.body);
  f.line("ret void");

  const int vector_bits = 8 * target.vector_bytes;
  return format("target triple = \"{}\"\n\n", chip.triple) +
         format(
             "define internal void @{}({}, ptr noalias align 64 %scratch, ptr readonly %zeros) #0 "
             "{{\n{}}}\n\n",
             kernel.name, join(signature, ", "), f.body()) +
         print_entry(kernel) + "\n" + f.declarations() +
         format(
             "\nattributes #0 = {{ nounwind \"target-cpu\"=\"{}\" \"target-features\"=\"{}\" "
             "\"min-legal-vector-width\"=\"{}\" "
             "\"prefer-vector-width\"=\"{}\" }}\n",
             chip.processor, dot_features(target), vector_bits, vector_bits) +
         "!0 = !{!\"branch_weights\", i32 15, i32 1}\n";
}

}  // namespace convjit

// Value numbering with placement. Each operation gets a variable, which later equal operations reuse
// while it is in scope. It is defined as late as possible: before the statement that first needs it, or
// before the outermost loop that it may leave. So nothing leaves an If, unless it leaves a loop with it.
//
// Sums and conjunctions are rebuilt as chains with the outermost terms first, and a sum's constant is
// carried beside its variable, so that unrolled accesses have one base:
//
//   for k:                                    let t1 = 64*row + column
//     load [64*row + 4*k + column]            for k:
//     load [64*row + 4*k + column + 16]         let t2 = t1 + 4*k
//                                               load [t2];  load [t2 + 16]
//
// A mutable variable counts as a new value after each assignment. A hoisted value costs a register for the
// whole loop, so may_leave() is frugal.
#include <algorithm>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "ir/passes.h"
#include "ir/passes/rewrite.h"
#include "support/error.h"

namespace convjit::passes {
namespace {

// How many values may be carried through a loop before cheap ones are recomputed instead.
constexpr size_t kCarriedValues = 16;

// The value `base + offset`. An Index constant has no base.
struct Value {
  Expr base;  // a variable or a constant
  int64_t offset = 0;
  int number = 0;  // equal numbers have equal bases
  int level = 0;   // the scope that defines it
  int scope = 0;   // that scope's serial number
  bool is_parameter = false;
};

struct Term {
  Value value;
  int64_t coefficient = 1;
};

struct Scope {
  int serial = 0;
  bool is_loop = false;
  bool makes_sums = false;          // it defines a mutable vector
  int inner_loops = 0;              // of a loop: those directly inside it
  std::unordered_set<int> carried;  // of a loop: the hoisted values that it reads
  Block statements;
};

using Key = std::pmr::vector<int64_t>;
struct KeyHash {
  size_t operator()(const Key& key) const {
    size_t hash = 0;
    for (const int64_t part : key)
      hash = (hash ^ static_cast<size_t>(part)) * 0x9e3779b97f4a7c15 + (hash >> 29);
    return hash;
  }
};

int count_loops(Block& block) {
  int loops = 0;
  for (Stmt& statement : block) {
    if (std::holds_alternative<For>(statement.node)) {
      loops++;
    } else {
      for (Block* inner : blocks_of(statement)) loops += count_loops(*inner);
    }
  }
  return loops;
}

bool is_conjunction(const Expr& e) { return e->op == Op::And && e->type == ValueType{Scalar::Bool}; }
bool is_mutable(const Expr& e) { return e.defined() && e->variability == Variability::Mutable; }

class Placement {
 public:
  Block run(Kernel& kernel) {
    scopes_.emplace_back();
    for (const Parameter& parameter : kernel.parameters) define(parameter.variable).is_parameter = true;
    for (const Expr& number : {kernel.block, kernel.thread}) {
      if (number.defined() && number->op == Op::Variable) define(number);
    }
    for (Stmt& statement : kernel.body) place(statement);
    return std::move(scopes_.back().statements);
  }

 private:
  struct Known {
    Value value;
    int epoch = 0;
  };

  int level() const { return static_cast<int>(scopes_.size()) - 1; }
  bool in_scope(const Value& v) const { return v.level <= level() && scopes_[v.level].serial == v.scope; }

  Value fresh(const Expr& base, int at) {
    return {.base = base, .number = ++numbers_, .level = at, .scope = scopes_[at].serial};
  }

  Value& define(const Expr& variable) {
    if (is_mutable(variable)) epoch_++;
    return variables_[variable.get()] = fresh(variable, level());
  }

  // Statements. They are copied, so the originals keep alive every node whose address is a key here.

  void place(Stmt& original) {
    if (const auto* let = std::get_if<Let>(&original.node); let && !is_mutable(let->variable)) {
      const Value value = visit(let->value, let->variable->name);
      if (!is_mutable(value.base)) {
        variables_[let->variable.get()] = value;
        return;
      }
    }
    Stmt statement = without_blocks(original);
    for_each_operand(statement, [&](Expr& e) { e = expression(visit(e), e); });
    if (auto* loop = std::get_if<For>(&original.node)) {
      std::get<For>(statement.node).body = place(loop->body, loop->variable);
    } else if (auto* branch = std::get_if<If>(&original.node)) {
      std::get<If>(statement.node).then = place(branch->then);
      std::get<If>(statement.node).otherwise = place(branch->otherwise);
    } else if (const Expr result = result_of(statement); result.defined()) {
      define(result);
    }
    if (const auto* call = std::get_if<Call>(&statement.node)) track_accumulators(*call);
    scopes_.back().statements.push_back(std::move(statement));
  }

  static Stmt without_blocks(const Stmt& s) {
    if (const auto* loop = std::get_if<For>(&s.node))
      return {For{loop->variable, loop->begin, loop->end, loop->step}};
    if (const auto* branch = std::get_if<If>(&s.node)) return {If{branch->condition}};
    return s;
  }

  Block place(Block& block, const Expr& counter = {}) {
    std::vector<Expr> assigned;
    bool makes_sums = false;
    for_each_statement(block, [&](Stmt& statement) {
      const Expr result = result_of(statement);
      if (!is_mutable(result)) return;
      assigned.push_back(result);
      makes_sums = makes_sums || (result->type.lanes > 1 && std::holds_alternative<Let>(statement.node));
    });
    scopes_.push_back({.serial = ++serials_,
                       .is_loop = counter.defined(),
                       .makes_sums = makes_sums,
                       .inner_loops = count_loops(block)});
    if (counter.defined()) {
      define(counter);
      for (const Expr& variable : assigned) define(variable);
    }
    for (Stmt& statement : block) place(statement);
    Block placed = std::move(scopes_.back().statements);
    scopes_.pop_back();
    for (const Expr& variable : assigned) define(variable);
    return placed;
  }

  // An asynchronous multiplication changes its accumulator until it has been waited for.
  void track_accumulators(const Call& call) {
    if (std::holds_alternative<instruction::Wgmma>(call.instruction)) {
      if (std::ranges::find(accumulators_, call.result) == accumulators_.end())
        accumulators_.push_back(call.result);
    } else if (std::holds_alternative<instruction::WgmmaWait>(call.instruction)) {
      for (const Expr& accumulator : accumulators_) define(accumulator);
    }
  }

  // Expressions.

  static Expr expression(const Value& v, const Expr& like = {}) {
    if (!v.base.defined()) return v.offset;
    if (v.offset == 0) return v.base;
    if (!like.defined()) return raw_sum(v.offset, {1}, {v.base});
    return raw_sum(v.offset, {1}, {v.base}, like->range, like->multiple);
  }

  Value visit(const Expr& e, const std::string& name = {}) {
    if (e->op == Op::Constant) return constant_value(e);
    if (e->op == Op::Variable) return variable_value(e);
    if (const auto found = known_.find(e.get()); found != known_.end()) {
      const Known& known = found->second;
      if (in_scope(known.value) && (!is_mutable(e) || known.epoch == epoch_)) return known.value;
    }
    Value value = e->op == Op::Sum    ? visit_sum(e, name)
                  : is_conjunction(e) ? visit_conjunction(e, name)
                                      : visit_operation(e, name);
    known_[e.get()] = {value, epoch_};
    return value;
  }

  Value constant_value(const Expr& e) {
    if (e->type.scalar == Scalar::Index) return {.offset = e->integer};
    Value& value = constants_[e];
    if (!value.base.defined()) value = fresh(e, 0);
    return value;
  }

  Value variable_value(const Expr& e) {
    const auto found = variables_.find(e.get());
    if (found == variables_.end()) fail_internal("{} is used where it is not defined", e->name);
    Value value = found->second;
    if (is_mutable(e) && e->type.lanes > 1) {
      value.level = level();
      value.scope = scopes_.back().serial;
    }
    return value;
  }

  Value visit_operation(const Expr& e, const std::string& name) {
    std::vector<Value> operands;
    operands.reserve(e->operands.size());
    for (const Expr& operand : e->operands) operands.push_back(visit(operand));
    return operation(e->op, e->type, operands, e->integers, name);
  }

  // Parameters come last: they are free as operands, and tell apart accesses that otherwise share a base.
  static void order(std::vector<Term>& terms) {
    if (terms.size() == 1) return;
    std::ranges::stable_sort(terms, {}, [](const Term& t) {
      return std::tuple(t.value.is_parameter, t.value.level, t.value.number);
    });
  }

  Value visit_sum(const Expr& e, const std::string& name) {
    int64_t offset = e->integer;
    std::vector<Term> terms;
    terms.reserve(e->operands.size());
    for (size_t i = 0; i < e->operands.size(); i++) {
      Value value = visit(e->operands[i]);
      offset += e->integers[i] * std::exchange(value.offset, 0);
      if (value.base.defined()) terms.push_back({std::move(value), e->integers[i]});
    }
    if (terms.empty()) return {.offset = offset};
    order(terms);
    const auto name_at = [&](size_t i) {
      return i + 1 == terms.size() && offset == 0 ? name : std::string();
    };
    Term total = terms[0];
    // A scaled first term stands alone if it can leave a loop that the next cannot.
    if (total.coefficient != 1 && (terms.size() == 1 || terms[1].value.level > total.value.level)) {
      total = {operation(Op::Sum, e->type, {total.value}, {total.coefficient}, name_at(0))};
    }
    for (size_t i = 1; i < terms.size(); i++) {
      total = {operation(Op::Sum, e->type, {total.value, terms[i].value},
                         {total.coefficient, terms[i].coefficient}, name_at(i))};
    }
    total.value.offset = offset;
    return total.value;
  }

  Value visit_conjunction(const Expr& e, const std::string& name) {
    std::vector<Term> terms;
    std::unordered_set<const Node*> seen;
    for (std::vector<Expr> open{e}; !open.empty();) {
      const Expr next = std::move(open.back());
      open.pop_back();
      if (!seen.insert(next.get()).second) continue;
      if (is_conjunction(next)) {
        open.insert(open.end(), next->operands.rbegin(), next->operands.rend());
      } else {
        terms.push_back({visit(next)});
      }
    }
    order(terms);
    Value all = terms[0].value;
    for (size_t i = 1; i < terms.size(); i++) {
      if (terms[i].value.number == terms[i - 1].value.number) continue;
      all = operation(Op::And, e->type, {all, terms[i].value}, {}, i + 1 == terms.size() ? name : "");
    }
    return all;
  }

  Value operation(Op op, ValueType type, const std::vector<Value>& operands,
                  const std::vector<int64_t>& integers, const std::string& name) {
    Key key(&arena_);
    key.reserve(3 + 2 * operands.size() + integers.size());
    key.insert(key.end(), {static_cast<int>(op), static_cast<int>(type.scalar), type.lanes});
    for (const Value& operand : operands) key.insert(key.end(), {operand.number, operand.offset});
    key.insert(key.end(), integers.begin(), integers.end());
    Value& value = computed_[std::move(key)];
    if (value.base.defined() && in_scope(value)) return value;

    std::vector<Expr> expressions;
    expressions.reserve(operands.size());
    for (const Value& operand : operands) expressions.push_back(expression(operand));
    const Expr result = variable(name.empty() ? temporary_name(++temporaries_) : name, type);
    const int at = choose_level(op, type, operands, numbers_ + 1);
    scopes_[at].statements.push_back(
        {Let{result, raw_operation(op, type, std::move(expressions), integers)}});
    return value = fresh(result, at);
  }

  int choose_level(Op op, ValueType type, const std::vector<Value>& operands, int number) {
    int chosen = level();
    // The registers of tensor values are the plan's to count, so only indices and masks move.
    if (type != ValueType{Scalar::Index} && type != ValueType{Scalar::Bool}) return chosen;
    int outermost = 0;
    for (const Value& operand : operands) outermost = std::max(outermost, operand.level);
    for (int at = level(), left = 0; at > outermost; at--) {
      Scope& loop = scopes_[at];
      if (!loop.is_loop) continue;
      if (!may_leave(loop, left > 0, op, operands)) break;
      for (const Value& operand : operands) loop.carried.erase(operand.number);
      loop.carried.insert(number);
      chosen = at - 1;
      left++;
    }
    return chosen;
  }

  static bool may_leave(const Scope& loop, bool from_inner_loop, Op op, const std::vector<Value>& operands) {
    // It would be live across a loop that does not read it, as an epilogue's offsets across the main loop.
    if (loop.inner_loops > (from_inner_loop ? 1 : 0)) return false;
    // A loop over tiles, where registers are scarcest and one more instruction hardly counts.
    if (loop.makes_sums) return false;
    const bool is_costly = op == Op::Mul || op == Op::MulHigh || op == Op::Div || op == Op::Mod;
    const auto is_carried = [&](const Value& operand) { return loop.carried.contains(operand.number); };
    return is_costly || loop.carried.size() < kCarriedValues || std::ranges::any_of(operands, is_carried);
  }

  std::vector<Scope> scopes_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<const Node*, Value> variables_{&arena_};
  std::pmr::unordered_map<const Node*, Known> known_{&arena_};
  std::pmr::unordered_map<Key, Value, KeyHash> computed_{&arena_};
  ExprMap<Value> constants_;
  std::vector<Expr> accumulators_;
  int epoch_ = 0;  // counts assignments
  int numbers_ = 0;
  int serials_ = 0;
  int temporaries_ = 0;
};

}  // namespace

void hoist_and_share(Kernel& kernel) { kernel.body = Placement().run(kernel); }

}  // namespace convjit::passes

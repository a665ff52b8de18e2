#include "ir/verifier.h"

#include <memory_resource>
#include <unordered_set>

#include "ir/printer.h"
#include "ir/typing.h"
#include "support/error.h"

namespace convjit {
namespace {

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel) {}

  void run() {
    require(kernel_.threads >= 1 && kernel_.shared_bytes >= 0, "threads or shared_bytes is out of range");
    require(is_one_of(kernel_.index_bits, 32, 64), "index_bits is neither 32 nor 64");
    sizes({kernel_.blocks}, "the number of blocks");
    for (const Pointer& pointer : kernel_.pointers) sizes({pointer.offset, pointer.span}, pointer.name);
    for (const TensorMap& map : kernel_.tensor_maps) tensor_map(map);
    for (const Parameter& parameter : kernel_.parameters) sizes({parameter.value}, "a parameter's value");
    checked_.clear();
    in_body_ = true;
    for (const Parameter& parameter : kernel_.parameters) define_index(parameter.variable);
    // One block, or one thread, needs no number.
    for (const Expr& number : {kernel_.block, kernel_.thread}) {
      if (!number.defined() || number->op != Op::Constant) define_index(number);
    }
    require(kernel_.threads == 1 || kernel_.thread->op == Op::Variable, "the threads have no variable");
    block(kernel_.body);
  }

 private:
  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) const {
    fail_internal("invalid IR in kernel {}: {}{}", kernel_.name, format(pattern, arguments...),
                  current_ == nullptr ? "" : "\n  at " + locate(kernel_, *current_));
  }

  void require(bool holds, const char* fault) const {
    if (!holds) fail("{}", fault);
  }

  void sizes(const std::vector<Expr>& expressions, const std::string& owner) {
    for (const Expr& e : expressions) {
      if (!e.defined() || e->type != kIndexType || e->variability != Variability::Size) {
        fail("{} needs Index expressions over sizes alone", owner);
      }
      use(e);
    }
  }

  void tensor_map(const TensorMap& map) {
    pointer(map.pointer);
    const size_t rank = map.extents.size();
    const bool box_fits = map.im2col ? !map.box.empty() : map.box.size() == rank;
    if (rank == 0 || map.strides.size() != rank || map.steps.size() != rank || !box_fits) {
      fail("the lists of tensor map {} differ in length", map.name);
    }
    sizes(map.extents, map.name);
    sizes(map.strides, map.name);
    if (!map.im2col) return;
    if (map.im2col->lower.size() + 2 != rank || map.im2col->upper.size() + 2 != rank) {
      fail("tensor map {} needs one corner per spatial dimension", map.name);
    }
    sizes(map.im2col->lower, map.name);
    sizes(map.im2col->upper, map.name);
  }

  void pointer(int index) const {
    require(index >= 0 && index < std::ssize(kernel_.pointers), "no such pointer");
  }

  void use(const Expr& e) {
    require(e.defined(), "an expression is undefined");
    if (checked_.contains(e.get())) return;
    for (const Expr& operand : e->operands) use(operand);
    if (!is_well_typed(*e.get())) {
      fail("an operation of type {} does not take operands ({})", to_string(e->type),
           join(e->operands, ", ", [](const Expr& operand) { return to_string(operand->type); }));
    }
    if (e->op == Op::Variable && in_body_) {
      if (e->variability != Variability::Size) fail("{} is used where it is not defined", e->name);
      if (!kernel_.parameters.empty()) fail("size {} has not been made a parameter", e->name);
    }
    require(e->op != Op::MulHigh || !in_body_ || kernel_.index_bits == 32, "MulHigh needs 32-bit indices");
    remember(e);
  }

  void use(const Expr& e, ValueType type) {
    use(e);
    if (e->type != type)
      fail("a value of type {} stands where {} is needed", to_string(e->type), to_string(type));
  }

  void remember(const Expr& e) {
    checked_.insert(e.get());
    history_.push_back(e.get());
  }

  void define(const Expr& variable) {
    require(variable.defined() && variable->op == Op::Variable, "what is defined is not a variable");
    require(current_ == nullptr || variable->variability != Variability::Size, "a statement defines a size");
    require(is_well_typed(*variable.get()), "a variable has an impossible number of lanes");
    if (!defined_.insert(variable.get()).second) fail("{} is defined twice", variable->name);
    remember(variable);
  }

  void define_index(const Expr& variable) {
    define(variable);
    require(variable->type == kIndexType && variable->variability != Variability::Mutable,
            "a counter or parameter must be a fixed Index");
  }

  void update(const Expr& variable) {
    use(variable);
    require(variable->op == Op::Variable && variable->variability == Variability::Mutable,
            "only a mutable variable can be assigned");
  }

  void block(const Block& statements, const Expr& counter = {}) {
    const size_t outer = history_.size();
    if (counter.defined()) define_index(counter);
    for (const Stmt& statement : statements) {
      current_ = &statement;
      std::visit([&](const auto& node) { check(node); }, statement.node);
    }
    for (; history_.size() > outer; history_.pop_back()) checked_.erase(history_.back());
  }

  void check(const Let& let) {
    require(let.variable.defined(), "a variable is undefined");
    if (let.value.defined() || let.variable->variability != Variability::Mutable)
      use(let.value, let.variable->type);
    define(let.variable);
  }

  void check(const Assign& assign) {
    update(assign.variable);
    use(assign.value, assign.variable->type);
  }

  void check(const Load& load) {
    access(load.address, load.mask);
    define(load.variable);
    in_memory(load.variable->type);
  }

  void check(const Store& store) {
    access(store.address, store.mask);
    use(store.value);
    in_memory(store.value->type);
    require(!store.atomic_add || (store.address.pointer != Address::kShared &&
                                  is_one_of(store.value->type.scalar, Scalar::F32, Scalar::F64, Scalar::S32)),
            "atomic addition is for f32, f64 and s32 in global memory");
  }

  void access(const Address& address, const Mask& mask) {
    if (address.pointer != Address::kShared) pointer(address.pointer);
    use(address.offset, kIndexType);
    use(mask.predicate, kBoolType);
    if (mask.first.defined()) use(mask.first, kIndexType);
    if (mask.end.defined()) use(mask.end, kIndexType);
  }

  void in_memory(ValueType type) const {
    if (!has_form_in_memory(type)) fail("{} has no form in memory", to_string(type));
  }

  void check(const For& loop) {
    for (const Expr& bound : {loop.begin, loop.end, loop.step}) use(bound, kIndexType);
    require(loop.step->range.max > 0, "a loop's step must be positive");
    require(loop.variable.defined(), "a loop has no counter");
    block(loop.body, loop.variable);
  }

  void check(const If& branch) {
    use(branch.condition, kBoolType);
    block(branch.then);
    block(branch.otherwise);
  }

  void check(const Comment& comment) const {
    require(comment.text.find_first_of("\r\n") == std::string::npos, "a comment is more than one line");
  }

  void check(const Call& call) {
    for (const Expr& argument : call.arguments) use(argument);
    const CallTypes wanted = call_types(call, kernel_, [&](const char* fault) { fail("{}", fault); });
    if (call.arguments.size() != wanted.arguments.size()) {
      fail("the call has {} arguments and needs {}", call.arguments.size(), wanted.arguments.size());
    }
    for (size_t i = 0; i < call.arguments.size(); ++i) use(call.arguments[i], wanted.arguments[i]);
    require(call.result.defined() || !wanted.result, "the call needs a result");
    if (!call.result.defined()) return;
    require(wanted.result.has_value(), "the instruction has no result");
    if (wanted.accumulates || call.result->variability == Variability::Mutable) {
      update(call.result);
    } else {
      define(call.result);
    }
    use(call.result, *wanted.result);
  }

  const Kernel& kernel_;
  const Stmt* current_ = nullptr;
  bool in_body_ = false;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_set<const Node*> defined_{&arena_};
  // The variables in scope and the expressions found valid, which stay so until their block ends.
  std::pmr::unordered_set<const Node*> checked_{&arena_};
  std::vector<const Node*> history_;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace convjit

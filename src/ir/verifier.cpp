#include "ir/verifier.h"

#include <algorithm>
#include <unordered_set>

#include "ir/printer.h"
#include "support/error.h"

namespace convjit {
namespace {

using namespace instruction;

constexpr ValueType kIndex{Scalar::Index};
constexpr ValueType kBool{Scalar::Bool};

template <class T, class... Options>
bool is_one_of(T value, Options... options) {
  return ((value == options) || ...);
}

bool has_arithmetic(Scalar s) { return is_one_of(s, Scalar::Index, Scalar::S32, Scalar::F32, Scalar::F64); }
int total_bits(ValueType type) { return bits(type.scalar) * type.lanes; }

bool is_well_typed(const Node& node) {
  const Scalar scalar = node.type.scalar;
  const std::vector<Expr>& in = node.operands;
  const auto takes = [&](size_t count, ValueType type) {
    return in.size() == count && std::ranges::all_of(in, [&](const Expr& e) { return e->type == type; });
  };
  const bool is_index = scalar == Scalar::Index;
  const bool is_integer = is_index || scalar == Scalar::S32;
  const bool is_real = is_one_of(scalar, Scalar::F32, Scalar::F64);
  if (node.type.lanes < 1 || (is_index && node.type.lanes != 1)) return false;
  switch (node.op) {
    case Op::Constant:
    case Op::Variable: return in.empty();
    case Op::Sum: return is_index && takes(node.integers.size(), kIndex);
    case Op::Add:
    case Op::Sub: return has_arithmetic(scalar) && !is_index && takes(2, node.type);
    case Op::Mul:
    case Op::Min:
    case Op::Max: return has_arithmetic(scalar) && takes(2, node.type);
    case Op::Div: return (is_index || is_real) && takes(2, node.type);
    case Op::Mod:
    case Op::MulHigh: return is_index && takes(2, node.type);
    case Op::Fma: return has_arithmetic(scalar) && takes(3, node.type);
    case Op::Abs:
    case Op::Sqrt:
    case Op::Round: return is_real && takes(1, node.type);
    case Op::And:
    case Op::Or:
    case Op::Xor: return (is_integer || scalar == Scalar::Bool) && takes(2, node.type);
    case Op::ShiftLeft:
    case Op::ShiftRight: return is_integer && takes(2, node.type);
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
      return scalar == Scalar::Bool && !in.empty() && has_arithmetic(in[0]->type.scalar) &&
             takes(2, {in[0]->type.scalar, node.type.lanes});
    case Op::Within: return node.type == kBool && takes(2, kIndex);
    case Op::Select:
      return in.size() == 3 && is_one_of(in[0]->type, kBool, ValueType{Scalar::Bool, node.type.lanes}) &&
             in[1]->type == node.type && in[2]->type == node.type;
    case Op::Cast: return in.size() == 1 && in[0]->type.lanes == node.type.lanes;
    case Op::Bitcast: return in.size() == 1 && total_bits(in[0]->type) == total_bits(node.type);
    case Op::Shuffle: {
      int64_t lanes = 0;
      for (const Expr& e : in) lanes += e->type.lanes;
      return std::ssize(node.integers) == node.type.lanes &&
             std::ranges::all_of(in, [&](const Expr& e) { return e->type.scalar == scalar; }) &&
             std::ranges::all_of(node.integers, [&](int64_t lane) { return lane >= 0 && lane < lanes; });
    }
  }
  return false;
}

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
      if (!e.defined() || e->type != kIndex || e->variability != Variability::Size) {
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

  const TensorMap& map(int index) const {
    require(index >= 0 && index < std::ssize(kernel_.tensor_maps), "no such tensor map");
    return kernel_.tensor_maps[index];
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
    require(variable->type == kIndex && variable->variability != Variability::Mutable,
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
    use(address.offset, kIndex);
    use(mask.predicate, kBool);
    if (mask.first.defined()) use(mask.first, kIndex);
    if (mask.end.defined()) use(mask.end, kIndex);
  }

  void in_memory(ValueType type) const {
    if (is_one_of(type.scalar, Scalar::Bool, Scalar::Index) || total_bits(type) % 8 != 0) {
      fail("{} has no form in memory", to_string(type));
    }
  }

  void check(const For& loop) {
    for (const Expr& bound : {loop.begin, loop.end, loop.step}) use(bound, kIndex);
    require(loop.step->range.max > 0, "a loop's step must be positive");
    require(loop.variable.defined(), "a loop has no counter");
    block(loop.body, loop.variable);
  }

  void check(const If& branch) {
    use(branch.condition, kBool);
    block(branch.then);
    block(branch.otherwise);
  }

  void check(const Comment& comment) const {
    require(comment.text.find_first_of("\r\n") == std::string::npos, "a comment is more than one line");
  }

  struct Signature {
    std::vector<ValueType> arguments;
    std::optional<ValueType> result;
    bool accumulates = false;
  };

  void check(const Call& call) {
    for (const Expr& argument : call.arguments) use(argument);
    const Signature wanted = std::visit([&](const auto& i) { return signature(i, call); }, call.instruction);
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

  static Signature indices(size_t count) { return {std::vector(count, kIndex)}; }

  // The instructions whose operands are all Index and do not depend on their fields.
  template <class I>
  Signature signature(const I& i, const Call& /*call*/) const {
    if constexpr (requires { i.pointer; }) pointer(i.pointer);
    if constexpr (requires { i.map; }) map(i.map);
    if constexpr (requires { i.pending; })
      require(i.pending >= 0, "the number of pending groups is negative");
    if constexpr (kIsOneOf<I, SignalInit, SignalArriveExpect, SignalWait>) return indices(2);
    return indices(kIsOneOf<I, Prefetch, SignalArrive, SignalAfterCopies> ? 1 : 0);
  }

  template <class I, class... Options>
  static constexpr bool kIsOneOf = (std::is_same_v<I, Options> || ...);

  Signature signature(const Barrier& i, const Call& /*call*/) const {
    require(i.threads > 0 && i.threads <= kernel_.threads, "a barrier's threads must lie within the block");
    return indices(1);
  }

  Signature signature(const ReadLane& /*i*/, const Call& call) const {
    const ValueType type = call.arguments.empty() ? kIndex : call.arguments[0]->type;
    require(has_arithmetic(type.scalar) && type.lanes == 1, "lanes exchange one Index, s32, f32 or f64");
    return {{type, kIndex}, type};
  }

  Signature signature(const AsyncCopy& i, const Call& /*call*/) const {
    pointer(i.pointer);
    require(is_one_of(i.bytes, 4, 8, 16), "an asynchronous copy moves 4, 8 or 16 bytes");
    return {{kIndex, kIndex, kBool}};
  }

  Signature signature(const TileLoad& i, const Call& /*call*/) const {
    const size_t rank = map(i.map).extents.size();
    return indices(2 + rank + (map(i.map).im2col ? rank - 2 : 0));
  }

  Signature signature(const TileStore& i, const Call& /*call*/) const {
    return indices(1 + map(i.map).extents.size());
  }

  Scalar product_type(Scalar a, Scalar b) const {
    const auto both = [&](Scalar x, Scalar y) { return is_one_of(a, x, y) && is_one_of(b, x, y); };
    if (both(Scalar::S8, Scalar::U8)) return Scalar::S32;
    require(
        both(Scalar::E4M3, Scalar::E5M2) || (a == b && is_one_of(a, Scalar::F16, Scalar::BF16, Scalar::F32)),
        "no matrix instruction multiplies these types");
    return Scalar::F32;
  }

  Signature signature(const GroupMultiply& i, const Call& /*call*/) const {
    const Scalar product = product_type(i.a, i.b);
    const int step = product == Scalar::S32 && i.columns > 32 ? 16 : 8;
    require(i.columns >= 8 && i.columns <= 256 && i.columns % step == 0, "no such number of columns");
    for (const MatrixInShared& matrix : {i.a_layout, i.b_layout}) {
      require(matrix.k_major || bits(i.a) == 16, "only 16-bit operands may be MN-major");
      require(is_one_of(matrix.swizzle_bytes, 0, 32, 64, 128), "a swizzle is 0, 32, 64 or 128 bytes");
      for (const int bytes : {matrix.leading_bytes, matrix.stride_bytes}) {
        require(bytes >= 0 && bytes % 16 == 0 && bytes < 16 << 14,
                "a descriptor holds 14 bits of 16-byte units");
      }
    }
    return {{kIndex, kIndex, kBool}, ValueType{product, i.columns / 2}, true};
  }

  Signature signature(const DotProduct& i, const Call& call) const {
    require(bits(i.a) == bits(i.b) && is_float(i.a) == is_float(i.b) && is_one_of(bits(i.a), 8, 16),
            "a dot product takes like types of 8 or 16 bits");
    const int lanes = call.result.defined() ? call.result->type.lanes : 1;
    return {{{i.a, lanes * i.depth()}, {i.b, lanes * i.depth()}}, ValueType{i.sum(), lanes}, true};
  }

  Signature signature(const WarpMultiply& i, const Call& /*call*/) const {
    const Scalar product = product_type(i.a, i.b);
    return {{{i.a, 16 / bytes(i.a)}, {i.b, 8 / bytes(i.b)}}, ValueType{product, 4}, true};
  }

  Signature signature(const SystolicMultiply& i, const Call& /*call*/) const {
    const Scalar product = product_type(i.a, i.b);
    require(is_one_of(i.columns, 8, 16), "no such number of columns");
    require(!i.paired || (i.columns == 8 && i.a != Scalar::F32), "pairs have 8 columns each, and no tf32");
    return {{{i.a, (i.paired ? 128 : 256) / i.columns / bytes(i.a)}, {i.b, 32 / bytes(i.b)}},
            ValueType{product, 8},
            true};
  }

  static Expr last_argument(const Call& call) {
    return call.arguments.empty() ? Expr() : call.arguments.back();
  }

  ValueType words(int place, int word_bytes, const Expr& vector) const {
    if (place != Address::kShared) pointer(place);
    require(is_one_of(word_bytes, 2, 4), "a block's words have 2 or 4 bytes");
    const int word = 8 * word_bytes;
    require(vector.defined() && is_one_of(total_bits(vector->type), word, 2 * word, 4 * word, 8 * word),
            "a block has 1, 2, 4 or 8 words for each lane");
    return vector->type;
  }

  Signature signature(const BlockLoad& i, const Call& call) const {
    return {{kIndex, kBool}, words(i.pointer, i.word_bytes, call.result)};
  }

  Signature signature(const BlockStore& i, const Call& call) const {
    return {{kIndex, kBool, words(i.pointer, i.word_bytes, last_argument(call))}};
  }

  ValueType share_of(const Rectangle& i, const Expr& vector) const {
    pointer(i.pointer);
    require(vector.defined() && total_bits(vector->type) * 16 == 8 * i.row_bytes() * i.rows,
            "the vector needs a sixteenth of the rectangle");
    return vector->type;
  }

  Signature signature(const RectangleLoad& i, const Call& call) const {
    return {indices(4).arguments, share_of(i, call.result)};
  }

  Signature signature(const RectangleStore& i, const Call& call) const {
    return {{kIndex, kIndex, kIndex, kIndex, share_of(i, last_argument(call))}};
  }

  Signature signature(const RectanglePrefetch& i, const Call& /*call*/) const {
    pointer(i.pointer);
    return indices(4);
  }

  ValueType matrices(int count, const Expr& vector) const {
    require(is_one_of(count, 1, 2, 4), "a warp moves 1, 2 or 4 matrices");
    require(vector.defined() && total_bits(vector->type) == 32 * count,
            "the vector needs 4 bytes per matrix");
    in_memory(vector->type);
    return vector->type;
  }

  Signature signature(const LoadMatrices& i, const Call& call) const {
    return {{kIndex}, matrices(i.count, call.result)};
  }

  Signature signature(const StoreMatrices& i, const Call& call) const {
    return {{kIndex, matrices(i.count, call.arguments.size() < 2 ? Expr() : call.arguments[1])}};
  }

  Signature signature(const SetRegisters& i, const Call& /*call*/) const {
    require(i.count >= 24 && i.count <= 256 && i.count % 8 == 0, "registers are set to 24 to 256, in eights");
    return {};
  }

  const Kernel& kernel_;
  const Stmt* current_ = nullptr;
  bool in_body_ = false;
  std::unordered_set<const Node*> defined_;
  // The variables in scope and the expressions found valid, which stay so until their block ends.
  std::unordered_set<const Node*> checked_;
  std::vector<const Node*> history_;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace convjit

#include "ir/typing.h"

#include <algorithm>

#include "target/matrix.h"

namespace convjit {
namespace {

using namespace instruction;

bool has_arithmetic(Scalar s) { return is_one_of(s, Scalar::Index, Scalar::S32, Scalar::F32, Scalar::F64); }
int total_bits(ValueType type) { return bits(type.scalar) * type.lanes; }

// One overload of types() for each instruction that has rules of its own.
class CallRules {
 public:
  CallRules(const Call& call, const Kernel& kernel, const std::function<void(const char*)>& fail)
      : call_(call), kernel_(kernel), fail_(fail) {}

  CallTypes run() const {
    return std::visit([this](const auto& i) { return this->types(i); }, call_.instruction);
  }

 private:
  void require(bool holds, const char* fault) const {
    if (!holds) fail_(fault);
  }

  void pointer(int index) const {
    require(index >= 0 && index < std::ssize(kernel_.pointers), "no such pointer");
  }

  const TensorMap& map(int index) const {
    require(index >= 0 && index < std::ssize(kernel_.tensor_maps), "no such tensor map");
    return kernel_.tensor_maps[index];
  }

  static CallTypes indices(size_t count) { return {std::vector(count, kIndexType)}; }

  // The instructions whose operands are all Index and do not depend on their fields.
  template <class I>
  CallTypes types(const I& i) const {
    if constexpr (requires { i.pointer; }) pointer(i.pointer);
    if constexpr (requires { i.map; }) map(i.map);
    if constexpr (requires { i.pending; })
      require(i.pending >= 0, "the number of pending groups is negative");
    if constexpr (kIsOneOf<I, SignalInit, SignalArriveExpect, SignalWait, ClusterArrive>) return indices(2);
    return indices(kIsOneOf<I, SignalArrive, SignalAfterCopies> ? 1 : 0);
  }

  template <class I, class... Options>
  static constexpr bool kIsOneOf = (std::is_same_v<I, Options> || ...);

  CallTypes types(const Barrier& i) const {
    require(i.threads > 0 && i.threads <= kernel_.threads, "a barrier's threads must lie within the block");
    return indices(1);
  }

  CallTypes types(const ReadLane& /*i*/) const {
    const ValueType type = call_.arguments.empty() ? kIndexType : call_.arguments[0]->type;
    require(has_arithmetic(type.scalar) && type.lanes == 1, "lanes exchange one Index, s32, f32 or f64");
    return {{type, kIndexType}, type};
  }

  CallTypes types(const AsyncCopy& i) const {
    pointer(i.pointer);
    require(is_one_of(i.bytes, 4, 8, 16), "an asynchronous copy moves 4, 8 or 16 bytes");
    return {{kIndexType, kIndexType, kBoolType}};
  }

  CallTypes types(const TileLoad& i) const {
    const size_t rank = map(i.map).extents.size();
    return indices(2 + rank + (map(i.map).im2col ? rank - 2 : 0));
  }

  CallTypes types(const TileStore& i) const {
    require(!map(i.map).im2col, "only loads gather as im2col");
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

  CallTypes types(const Wgmma& i) const {
    const Scalar product = product_type(i.a, i.b);
    require(kWgmma.has_columns(i.columns, i.a), "no such number of columns");
    for (const MatrixInShared& matrix : {i.a_layout.value_or(i.b_layout), i.b_layout}) {
      require(matrix.k_major || bits(i.a) == 16, "only 16-bit operands may be MN-major");
      require(is_one_of(matrix.swizzle_bytes, 0, 32, 64, 128), "a swizzle is 0, 32, 64 or 128 bytes");
      for (const int bytes : {matrix.leading_bytes, matrix.stride_bytes}) {
        require(is_descriptor_field(bytes), "a descriptor holds 14 bits of 16-byte units");
      }
    }
    require(i.a_layout || (!call_.arguments.empty() && call_.arguments[0]->op == Op::Variable &&
                           call_.arguments[0]->variability == Variability::Mutable),
            "a left operand in registers is a mutable variable");
    const ValueType left = i.a_layout ? kIndexType : ValueType{i.a, 16 / bytes(i.a)};
    return {{left, kIndexType, kBoolType}, ValueType{product, i.columns / 2}, true};
  }

  CallTypes types(const DotProduct& i) const {
    require(bits(i.a) == bits(i.b) && is_float(i.a) == is_float(i.b) && is_one_of(bits(i.a), 8, 16),
            "a dot product takes like types of 8 or 16 bits");
    const int lanes = call_.result.defined() ? call_.result->type.lanes : 1;
    return {{{i.a, lanes * i.depth()}, {i.b, lanes * i.depth()}}, ValueType{i.sum(), lanes}, true};
  }

  CallTypes types(const MmaSync& i) const {
    const Scalar product = product_type(i.a, i.b);
    return {{{i.a, 16 / bytes(i.a)}, {i.b, 8 / bytes(i.b)}}, ValueType{product, 4}, true};
  }

  CallTypes types(const Dpas& i) const {
    const Scalar product = product_type(i.a, i.b);
    require(is_one_of(i.columns, 8, 16), "no such number of columns");
    require(!i.paired || (i.columns == 8 && i.a != Scalar::F32), "pairs have 8 columns each, and no tf32");
    require(i.paired ? i.rows == 8 : is_one_of(i.rows, 2, 4, 8) || (i.rows == 1 && i.a != Scalar::F32),
            "no such number of rows");
    return {{{i.a, (i.paired ? 16 : 32) * i.rows / i.columns / bytes(i.a)}, {i.b, 32 / bytes(i.b)}},
            ValueType{product, i.rows},
            true};
  }

  Expr last_argument() const { return call_.arguments.empty() ? Expr() : call_.arguments.back(); }

  ValueType words(int place, int word_bytes, const Expr& vector) const {
    if (place != Address::kShared) pointer(place);
    require(is_one_of(word_bytes, 2, 4), "a block's words have 2 or 4 bytes");
    const int word = 8 * word_bytes;
    require(vector.defined() && is_one_of(total_bits(vector->type), word, 2 * word, 4 * word, 8 * word),
            "a block has 1, 2, 4 or 8 words for each lane");
    return vector->type;
  }

  CallTypes types(const BlockLoad& i) const {
    return {{kIndexType, kBoolType}, words(i.pointer, i.word_bytes, call_.result)};
  }

  CallTypes types(const BlockStore& i) const {
    return {{kIndexType, kBoolType, words(i.pointer, i.word_bytes, last_argument())}};
  }

  ValueType share_of(const Rectangle& i, const Expr& vector) const {
    pointer(i.pointer);
    require(vector.defined() && total_bits(vector->type) * 16 == 8 * i.row_bytes() * i.rows,
            "the vector needs a sixteenth of the rectangle");
    return vector->type;
  }

  CallTypes types(const RectangleLoad& i) const { return {indices(4).arguments, share_of(i, call_.result)}; }

  CallTypes types(const RectangleStore& i) const {
    return {{kIndexType, kIndexType, kIndexType, kIndexType, share_of(i, last_argument())}};
  }

  CallTypes types(const RectanglePrefetch& i) const {
    pointer(i.pointer);
    return indices(4);
  }

  CallTypes types(const Prefetch& i) const {
    pointer(i.pointer);
    return {{kIndexType, kBoolType}};
  }

  ValueType matrices(int count, const Expr& vector) const {
    require(is_one_of(count, 1, 2, 4), "a warp moves 1, 2 or 4 matrices");
    require(vector.defined() && total_bits(vector->type) == 32 * count,
            "the vector needs 4 bytes per matrix");
    require(has_form_in_memory(vector->type), "the vector has no form in memory");
    return vector->type;
  }

  CallTypes types(const LoadMatrices& i) const { return {{kIndexType}, matrices(i.count, call_.result)}; }

  CallTypes types(const StoreMatrices& i) const {
    return {{kIndexType, matrices(i.count, call_.arguments.size() < 2 ? Expr() : call_.arguments[1])}};
  }

  CallTypes types(const SetRegisters& i) const {
    require(i.count >= 24 && i.count <= 256 && i.count % 8 == 0, "registers are set to 24 to 256, in eights");
    return {};
  }

  const Call& call_;
  const Kernel& kernel_;
  const std::function<void(const char*)>& fail_;
};

}  // namespace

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
    case Op::Sum: return is_index && takes(node.integers.size(), kIndexType);
    case Op::Add:
    case Op::Sub: return has_arithmetic(scalar) && !is_index && takes(2, node.type);
    case Op::Mul:
    case Op::Min:
    case Op::Max: return has_arithmetic(scalar) && takes(2, node.type);
    case Op::Div: return (is_index || is_real) && takes(2, node.type);
    case Op::Mod:
    case Op::DivisionMagic:
    case Op::DivisionShift:
    case Op::MulHigh: return is_index && takes(2, node.type);
    case Op::Fma: return has_arithmetic(scalar) && takes(3, node.type);
    case Op::Abs:
    case Op::Sqrt:
    case Op::Round: return is_real && takes(1, node.type);
    case Op::QuickExp:
    case Op::QuickLogistic: return scalar == Scalar::F32 && takes(1, node.type);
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
    case Op::Within: return node.type == kBoolType && takes(2, kIndexType);
    case Op::Select:
      return in.size() == 3 && is_one_of(in[0]->type, kBoolType, ValueType{Scalar::Bool, node.type.lanes}) &&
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

bool has_form_in_memory(ValueType type) {
  return !is_one_of(type.scalar, Scalar::Bool, Scalar::Index) && total_bits(type) % 8 == 0;
}

CallTypes call_types(const Call& call, const Kernel& kernel, const std::function<void(const char*)>& fail) {
  return CallRules(call, kernel, fail).run();
}

}  // namespace convjit

#include "backend/cuda/instructions.h"

#include "support/error.h"

namespace convjit::cuda {
namespace {

using namespace instruction;

std::string_view matrix_type(Scalar scalar) {
  switch (scalar) {
    case Scalar::F32: return "tf32";
    case Scalar::E4M3: return "e4m3";
    case Scalar::E5M2: return "e5m2";
    default: return name(scalar);
  }
}

// Both matrix instructions are 32 bytes deep.
int depth(Scalar operand) { return 32 / bytes(operand); }

class CallPrinter {
 public:
  CallPrinter(const Call& call, const Kernel& kernel, ExpressionPrinter& expressions, Assembly& assembly)
      : call_(call), kernel_(kernel), expressions_(expressions), assembly_(assembly) {}

  void operator()(const Barrier& i) {
    // A count must be whole warps, which a block need not be. All users of a barrier give one, or none does.
    if (i.threads % 32 != 0) return assembly_.emit("bar.sync", {word(0)});
    assembly_.emit("bar.sync", {word(0), std::to_string(i.threads)});
  }

  void operator()(const WarpBarrier&) { assembly_.emit("bar.warp.sync", {kAllLanes}); }

  void operator()(const ReadLane&) {
    Vectors& vectors = expressions_.vectors();
    const Scalar scalar = call_.result->type.scalar;
    const ValueType bits{vectors.kind(scalar) == Register::B64 ? Scalar::F64 : Scalar::S32};
    const ValueType in_words{Scalar::S32, bytes(bits.scalar) / 4};
    Operands value = expressions_.print(call_.arguments[0]);
    if (is_register(value[0])) {
      const Operand lane = word(1);
      value = vectors.bitcast(value, bits, in_words);
      for (Operand& part : value) {
        part = assembly_.compute(Register::B32, "shfl.sync.idx.b32", {part, lane, "31", kAllLanes});
      }
      value = vectors.bitcast(value, in_words, bits);
    }
    expressions_.move(result(), value, scalar);
  }

  template <class Other>
  void operator()(const Other&) {
    fail_internal("PTX has no instruction {}", record(call_.instruction).name);
  }

  void operator()(const SignalInit&) { assembly_.emit("mbarrier.init.shared.b64", {shared(0), word(1)}); }

  void operator()(const SignalArrive&) {
    require(80, 71);
    assembly_.emit("mbarrier.arrive.shared.b64", {"_", shared(0)});
  }

  void operator()(const SignalArriveExpect&) {
    hopper("mbarrier.arrive.expect_tx.shared.b64", {"_", shared(0), word(1)});
  }

  void operator()(const SignalWait&) {
    require(80, 71);
    const std::string address = shared(0);
    const Operand parity = word(1);
    const std::string again = assembly_.new_label("wait");
    assembly_.place_label(again);
    const auto* opcode = assembly_.capability() >= 90 ? "mbarrier.try_wait.parity.shared.b64"
                                                      : "mbarrier.test_wait.parity.shared.b64";
    assembly_.emit("bra", {again}, "!" + assembly_.compute(Register::Predicate, opcode, {address, parity}));
  }

  void operator()(const SignalAfterCopies&) {
    assembly_.emit("cp.async.mbarrier.arrive.noinc.shared.b64", {shared(0)});
  }

  void operator()(const ClusterBarrier&) {
    hopper("fence.mbarrier_init.release.cluster");
    hopper("barrier.cluster.arrive.aligned");
    hopper("barrier.cluster.wait.aligned");
  }

  void operator()(const ClusterArrive&) {
    const Operand own = expressions_.shared_pointer(call_.arguments[0]);
    const Operand there = assembly_.compute(Register::B32, "mapa.shared::cluster.u32", {own, word(1)});
    hopper("mbarrier.arrive.shared::cluster.b64", {"_", "[" + there + "]"});
  }

  void operator()(const ProxyFence&) { hopper("fence.proxy.async.shared::cta"); }

  void operator()(const AsyncCopy& i) {
    // Only copies of 16 bytes may bypass L1.
    const auto* opcode = i.bytes == 16 ? "cp.async.cg.shared.global" : "cp.async.ca.shared.global";
    const std::string to = shared(0);
    const std::string from = expressions_.address(i.pointer, call_.arguments[1]);
    const std::string size = std::to_string(i.bytes);
    if (is_true(call_.arguments[2])) return assembly_.emit(opcode, {to, from, size});
    const Operand read =
        assembly_.compute(Register::B32, "selp.b32", {size, "0", expressions_.scalar(call_.arguments[2])});
    assembly_.emit(opcode, {to, from, size, read});
  }

  void operator()(const AsyncCopyWait&) { assembly_.emit("cp.async.wait_all"); }

  void operator()(const TileLoad& i) {
    const TensorMap& map = kernel_.tensor_maps.at(i.map);
    const size_t rank = map.extents.size();
    const std::string opcode =
        format("cp.async.bulk.tensor.{}d.shared::cluster.global{}.mbarrier::complete_tx::bytes{}", rank,
               map.im2col ? ".im2col" : "", i.multicast ? ".multicast::cluster" : "");
    Operands taps;
    for (size_t at = 2 + rank; at < call_.arguments.size(); at++) {
      taps.push_back(assembly_.compute(Register::B16, "cvt.u16.u32", {word(at)}));
    }
    Operands operands{shared(0), tile(i.map, 2), shared(1)};
    if (map.im2col) operands.push_back(braces(taps));
    if (i.multicast)
      operands.push_back(
          assembly_.compute(Register::B16, "mov.b16", {std::to_string((1 << kernel_.cluster) - 1)}));
    hopper(opcode, {join(operands, ", ")});
  }

  void operator()(const TileStore& i) {
    const size_t rank = kernel_.tensor_maps.at(i.map).extents.size();
    hopper(format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group", rank),
           {tile(i.map, 1), shared(0)});
  }

  void operator()(const TileStoreCommit&) { hopper("cp.async.bulk.commit_group"); }
  void operator()(const TileStoreWait& i) {
    hopper("cp.async.bulk.wait_group.read", {std::to_string(i.pending)});
  }

  void operator()(const TensorMapPrefetch& i) {
    hopper("prefetch.tensormap", {"[" + expressions_.tensor_map(i.map) + "]"});
  }

  void operator()(const Wgmma& i) {
    const bool is_integer = !is_float(i.a);
    require(90, is_integer && i.a != i.b ? 84 : 80);
    const Operand a = i.a_layout ? descriptor(*i.a_layout, 0) : braces(words(0));
    const Operand b = descriptor(i.b_layout, 1);
    std::string options = expressions_.scalar(call_.arguments[2]);
    if (!is_integer) options += ", 1, 1";  // neither operand is negated
    if (bits(i.a) == 16 && i.a_layout) options += format(", {:d}", !i.a_layout->k_major);
    if (bits(i.a) == 16) options += format(", {:d}", !i.b_layout.k_major);
    assembly_.emit(format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{}", i.columns, depth(i.a),
                          name(call_.result->type.scalar), matrix_type(i.a), matrix_type(i.b)),
                   {braces(result()), a, b, options});
  }

  void operator()(const WgmmaFence&) { hopper("wgmma.fence.sync.aligned"); }
  void operator()(const WgmmaCommit&) { hopper("wgmma.commit_group.sync.aligned"); }

  void operator()(const WgmmaWait& i) {
    hopper("wgmma.wait_group.sync.aligned", {std::to_string(i.pending)});
  }

  void operator()(const MmaSync& i) {
    if (is_float(i.a) && bits(i.a) == 8) require(89, 84);
    const std::string accumulator = braces(result());
    const std::string_view type = name(call_.result->type.scalar);
    assembly_.emit(format("mma.sync.aligned.m16n8k{}.row.col.{}.{}.{}.{}", depth(i.a), type, matrix_type(i.a),
                          matrix_type(i.b), type),
                   {accumulator, braces(words(0)), braces(words(1)), accumulator});
  }

  void operator()(const DotProduct& i) {
    const std::string opcode =
        format("dp4a.{}.{}", i.a == Scalar::U8 ? "u32" : "s32", i.b == Scalar::U8 ? "u32" : "s32");
    const Operands sums = result();
    const Operands left = words(0);
    const Operands right = words(1);
    for (size_t k = 0; k < sums.size(); k++) assembly_.emit(opcode, {sums[k], left[k], right[k], sums[k]});
  }

  void operator()(const LoadMatrices& i) {
    const std::string address = shared(0);
    const ValueType type = call_.result->type;
    Operands loaded;
    for (int k = 0; k < i.count; k++) loaded.push_back(assembly_.temporary(Register::B32));
    assembly_.emit("ldmatrix" + matrices(i.count, i.transposed), {braces(loaded), address});
    loaded = expressions_.vectors().bitcast(loaded, {Scalar::S32, i.count}, type);
    if (call_.result->variability == Variability::Mutable)
      return expressions_.move(result(), loaded, type.scalar);
    expressions_.alias(call_.result, loaded);
  }

  void operator()(const StoreMatrices& i) {
    hopper("stmatrix" + matrices(i.count, i.transposed), {shared(0), braces(words(1))});
  }

  void operator()(const SetRegisters& i) {
    hopper(format("setmaxnreg.{}.sync.aligned.u32", i.increase ? "inc" : "dec"), {std::to_string(i.count)});
  }

  void operator()(const WaitForPrevious&) { hopper("griddepcontrol.wait"); }
  void operator()(const AllowNext&) { hopper("griddepcontrol.launch_dependents"); }

 private:
  static constexpr std::string_view kAllLanes = "0xffffffff";

  void require(int capability, int version) {
    assembly_.require(record(call_.instruction).name, capability, version);
  }

  void hopper(std::string_view opcode, Assembly::List operands = {}) {
    require(90, 80);
    assembly_.emit(opcode, operands);
  }

  Operand word(size_t argument) { return expressions_.word(call_.arguments[argument]); }
  std::string shared(size_t argument) { return expressions_.shared_address(call_.arguments[argument]); }

  // A vector of any type, as 32-bit words.
  Operands words(size_t argument) {
    const Expr& vector = call_.arguments[argument];
    return expressions_.vectors().bitcast(expressions_.print(vector), vector->type, {Scalar::S32});
  }

  Operands result() {
    const bool exists = call_.result->variability == Variability::Mutable;
    return exists ? expressions_.print(call_.result) : expressions_.declare(call_.result);
  }

  std::string tile(int map, size_t first) {
    Operands coordinates;
    for (size_t i = 0; i < kernel_.tensor_maps[map].extents.size(); i++) {
      const Operand value = word(first + i);
      coordinates.push_back(is_register(value) ? value
                                               : assembly_.compute(Register::B32, "mov.b32", {value}));
    }
    return format("[{}, {}]", expressions_.tensor_map(map), braces(coordinates));
  }

  // In units of 16 bytes: the start in bits 0-13, the leading offset in 16-29 and the stride in 32-45. Bits
  // 62-63 hold the swizzle. The start never carries, so one addition makes the low word.
  Operand descriptor(const MatrixInShared& matrix, size_t argument) {
    const uint32_t swizzle = matrix.swizzle_bytes == 128  ? 1
                             : matrix.swizzle_bytes == 64 ? 2
                             : matrix.swizzle_bytes == 32 ? 3
                                                          : 0;
    const Operand low =
        expressions_.matrix_start(call_.arguments[argument], (matrix.leading_bytes / 16) << 16);
    const Operand high = format("{:#x}", swizzle << 30 | static_cast<uint32_t>(matrix.stride_bytes / 16));
    return assembly_.compute(Register::B64, "mov.b64", {braces({low, high})});
  }

  static std::string matrices(int count, bool transposed) {
    return format(".sync.aligned.m8n8.x{}{}.shared.b16", count, transposed ? ".trans" : "");
  }

  const Call& call_;
  const Kernel& kernel_;
  ExpressionPrinter& expressions_;
  Assembly& assembly_;
};

}  // namespace

void print_call(const Call& call, const Kernel& kernel, ExpressionPrinter& expressions, Assembly& assembly) {
  std::visit(CallPrinter(call, kernel, expressions, assembly), call.instruction);
}

}  // namespace convjit::cuda

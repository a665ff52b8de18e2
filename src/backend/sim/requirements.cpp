#include "backend/sim/requirements.h"

#include <bit>

#include "backend/sim/global_memory.h"
#include "ir/printer.h"
#include "support/error.h"
#include "target/dot.h"

namespace convjit::sim {
namespace {

constexpr int kMostClusterBlocks = 8;

template <class... Instructions>
bool is_any(const Instruction& instruction) {
  return (std::holds_alternative<Instructions>(instruction) || ...);
}

bool is_available(const Instruction& i, const Target& target) {
  using namespace instruction;
  if (is_any<SignalAfterCopies>(i)) return target.signals && target.async_copies;
  if (is_any<SignalInit, SignalArrive, SignalArriveExpect, SignalWait>(i)) return target.signals;
  if (is_any<AsyncCopy, AsyncCopyWait>(i)) return target.async_copies;
  if (const auto* load = std::get_if<TileLoad>(&i)) return load->multicast ? target.clusters : target.tma;
  if (is_any<ClusterBarrier, ClusterArrive>(i)) return target.clusters;
  if (is_any<TileStore, TileStoreCommit, TileStoreWait, TensorMapPrefetch>(i)) return target.tma;
  if (is_any<ReadLane, WarpBarrier>(i)) return target.has_warps;
  if (is_any<SplitBarrier>(i)) return target.split_barriers;
  if (is_any<BlockLoad, BlockStore>(i)) return target.block_messages;
  if (is_any<RectangleLoad, RectangleStore, RectanglePrefetch>(i)) return target.rectangle_messages;
  if (is_any<Prefetch>(i)) return target.line_prefetches || target.is_cpu();
  const auto has = [&](MatrixOpcode opcode, const auto& multiply) {
    const MatrixInstruction* matrix = target.find(opcode);
    return matrix != nullptr && matrix->multiplies(multiply.a, multiply.b);
  };
  if (const auto* dpas = std::get_if<Dpas>(&i))
    return dpas->columns == target.lanes &&
           has(dpas->paired ? MatrixOpcode::Dpasw : MatrixOpcode::Dpas, *dpas);
  if (const auto* mma = std::get_if<MmaSync>(&i)) return has(MatrixOpcode::MmaSync, *mma);
  if (const auto* wgmma = std::get_if<Wgmma>(&i)) return has(MatrixOpcode::Wgmma, *wgmma);
  if (is_any<WgmmaFence, WgmmaCommit, WgmmaWait>(i)) return target.find(MatrixOpcode::Wgmma) != nullptr;
  if (const auto* dot = std::get_if<DotProduct>(&i)) return has_dot(target, dot->a, dot->b);
  if (is_any<ProxyFence>(i)) return target.tma || target.find(MatrixOpcode::Wgmma) != nullptr;
  if (is_any<LoadMatrices>(i)) return target.load_matrices;
  if (is_any<StoreMatrices>(i)) return target.store_matrices;
  if (is_any<SetRegisters>(i)) return target.trades_registers;
  return !is_any<WaitForPrevious, AllowNext>(i) || target.dependent_launch;
}

bool is_available(const Mask& mask, ValueType type, const Target& target) {
  const int size = bits(type.scalar) * type.lanes / 8;
  return target.lane_masks || (!mask.first.defined() && !mask.end.defined() && size <= target.vector_bytes &&
                               std::has_single_bit(static_cast<unsigned>(size)));
}

bool is_available(const Stmt& statement, const Target& target) {
  if (const auto* call = std::get_if<Call>(&statement.node)) return is_available(call->instruction, target);
  if (const auto* load = std::get_if<Load>(&statement.node))
    return is_available(load->mask, load->variable->type, target);
  const auto* store = std::get_if<Store>(&statement.node);
  return store == nullptr || is_available(store->mask, store->value->type, target);
}

void check_promise(const Kernel& kernel, const Expr& variable, int64_t value) {
  const Range range = variable->range;
  const int64_t multiple = variable->multiple;
  if (value < range.min || value > range.max || (multiple != 0 && value % multiple != 0)) {
    fail_internal("sim: broken promise: {} is {}, but kernel {} relies on a multiple of {} from {} to {}",
                  variable->name, value, kernel.name, multiple, range.min, range.max);
  }
}

}  // namespace

void check_requirements(const Kernel& kernel, const Bytecode& code, const Target& target) {
  const auto check = [&](const char* what, int64_t value, int64_t limit) {
    if (value < 0 || value > limit) {
      fail_internal("sim: limit: kernel {} has {} {}, and {} allows 0 to {}", kernel.name, value, what,
                    target.name, limit);
    }
  };
  const int64_t blocks = evaluate(kernel.blocks);
  check("blocks", blocks, GlobalMemory::kMaxBlocks);
  check("threads", kernel.threads, target.max_threads);
  check("shared bytes", kernel.shared_bytes, target.is_cpu() ? target.scratch_bytes() : target.shared_bytes);
  if (kernel.large_registers)
    check("threads with all registers", kernel.threads, target.registers_per_unit / target.registers);
  check("blocks in a cluster", kernel.cluster, target.clusters ? kMostClusterBlocks : 1);
  check("early starts", kernel.starts_early ? 1 : 0, target.dependent_launch ? 1 : 0);
  for (const Effect& effect : code.effects) {
    if (!is_available(*effect.statement, target)) {
      fail_internal("sim: unavailable: {} cannot do this\n  in kernel {}, {}", target.name, kernel.name,
                    locate(kernel, *effect.statement));
    }
  }
  if (blocks == 0) return;
  for (const Expr& size : code.sizes) check_promise(kernel, size, evaluate(size));
}

void check_promises(const Kernel& kernel) {
  const int64_t blocks = evaluate(kernel.blocks);
  if (blocks <= 0) return;
  check_promise(kernel, kernel.block, blocks - 1);
  check_promise(kernel, kernel.thread, kernel.threads - 1);
  for (const Parameter& parameter : kernel.parameters)
    check_promise(kernel, parameter.variable, evaluate(parameter.value));
}

std::string promises_text(const Kernel& kernel) {
  std::string text;
  const auto add = [&](const Expr& variable) {
    if (variable.defined())
      text += format(" {}:{}:{}", variable->range.min, variable->range.max, variable->multiple);
  };
  add(kernel.block);
  add(kernel.thread);
  for (const Parameter& parameter : kernel.parameters) add(parameter.variable);
  return text;
}

}  // namespace convjit::sim

#include "target/instruction.h"

namespace convjit {
namespace {

using namespace instruction;
using Record = InstructionRecord;

Record record_of(Barrier) { return {"barrier", Scope::Warp}; }
Record record_of(WarpBarrier) { return {"warp_barrier", Scope::Warp}; }
Record record_of(ReadLane) { return {"read_lane", Scope::Warp, Effects::None}; }
Record record_of(SignalInit) { return {"signal_init"}; }
Record record_of(SignalArrive) { return {"signal_arrive"}; }
Record record_of(SignalArriveExpect) { return {"signal_arrive_expect"}; }
Record record_of(SignalWait) { return {"signal_wait"}; }
Record record_of(SignalAfterCopies) { return {"signal_after_copies"}; }
Record record_of(ClusterBarrier) { return {"cluster_barrier", Scope::Warp}; }
Record record_of(ClusterArrive) { return {"cluster_arrive"}; }
Record record_of(ProxyFence) { return {"proxy_fence"}; }
Record record_of(AsyncCopy) { return {"async_copy"}; }
Record record_of(AsyncCopyWait) { return {"async_copy_wait"}; }
Record record_of(TileLoad i) { return {i.multicast ? "tile_multicast" : "tile_load"}; }
Record record_of(TileStore) { return {"tile_store"}; }
Record record_of(TileStoreCommit) { return {"tile_store_commit"}; }
Record record_of(TileStoreWait) { return {"tile_store_wait"}; }
Record record_of(TensorMapPrefetch) { return {"tensor_map_prefetch"}; }
Record record_of(Wgmma) { return {"wgmma", Scope::WarpGroup}; }
Record record_of(WgmmaFence) { return {"wgmma_fence", Scope::WarpGroup}; }
Record record_of(WgmmaCommit) { return {"wgmma_commit", Scope::WarpGroup}; }
Record record_of(WgmmaWait) { return {"wgmma_wait", Scope::WarpGroup}; }
Record record_of(MmaSync) { return {"mma_sync", Scope::Warp}; }
Record record_of(DotProduct) { return {"dot_product"}; }
Record record_of(LoadMatrices) { return {"load_matrices", Scope::Warp, Effects::None}; }
Record record_of(StoreMatrices) { return {"store_matrices", Scope::Warp}; }
Record record_of(BlockLoad) { return {"block_load", Scope::Warp, Effects::None}; }
Record record_of(BlockStore) { return {"block_store", Scope::Warp}; }
Record record_of(RectangleLoad) { return {"rectangle_load", Scope::Warp, Effects::None}; }
Record record_of(RectangleStore) { return {"rectangle_store", Scope::Warp}; }
Record record_of(RectanglePrefetch) { return {"rectangle_prefetch", Scope::Warp}; }
Record record_of(Prefetch) { return {"prefetch"}; }
Record record_of(SetRegisters) { return {"set_registers", Scope::WarpGroup}; }
Record record_of(WaitForPrevious) { return {"wait_for_previous"}; }
Record record_of(AllowNext) { return {"allow_next"}; }
Record record_of(Dpas i) { return i.paired ? Record{"dpasw", Scope::WarpPair} : Record{"dpas", Scope::Warp}; }
Record record_of(SplitBarrier i) {
  return {i.wait ? "split_barrier_wait" : "split_barrier_arrive", Scope::Warp};
}

}  // namespace

InstructionRecord record(const Instruction& instruction) {
  return std::visit([](const auto& one) { return record_of(one); }, instruction);
}

}  // namespace convjit

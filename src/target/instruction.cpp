#include "target/instruction.h"

#include "support/overloaded.h"

namespace convjit {

InstructionRecord record(const Instruction& instruction) {
  using namespace instruction;
  using R = InstructionRecord;
  return std::visit(Overloaded{
                        [](const Barrier& b) {
                          return R{b.wait ? "barrier" : "barrier_arrive", Scope::Warp};
                        },
                        [](const WarpBarrier&) {
                          return R{"warp_barrier", Scope::Warp};
                        },
                        [](const SplitBarrier& b) {
                          return R{b.wait ? "split_barrier_wait" : "split_barrier_arrive", Scope::Warp};
                        },
                        [](const ReadLane&) {
                          return R{"read_lane", Scope::Warp, false};
                        },
                        [](const Prefetch&) { return R{"prefetch"}; },
                        [](const SignalInit&) { return R{"signal_init"}; },
                        [](const SignalArrive&) { return R{"signal_arrive"}; },
                        [](const SignalArriveExpect&) { return R{"signal_arrive_expect"}; },
                        [](const SignalWait&) { return R{"signal_wait"}; },
                        [](const SignalAfterCopies&) { return R{"signal_after_copies"}; },
                        [](const ProxyFence&) { return R{"proxy_fence"}; },
                        [](const AsyncCopy&) { return R{"async_copy"}; },
                        [](const AsyncCopyWait&) { return R{"async_copy_wait"}; },
                        [](const TileLoad&) { return R{"tile_load"}; },
                        [](const TileStore&) { return R{"tile_store"}; },
                        [](const TileStoreCommit&) { return R{"tile_store_commit"}; },
                        [](const TileStoreWait&) { return R{"tile_store_wait"}; },
                        [](const TensorMapPrefetch&) { return R{"tensor_map_prefetch"}; },
                        [](const GroupMultiply&) {
                          return R{"group_multiply", Scope::WarpGroup};
                        },
                        [](const GroupMultiplyFence&) {
                          return R{"group_multiply_fence", Scope::WarpGroup};
                        },
                        [](const GroupMultiplyCommit&) {
                          return R{"group_multiply_commit", Scope::WarpGroup};
                        },
                        [](const GroupMultiplyWait&) {
                          return R{"group_multiply_wait", Scope::WarpGroup};
                        },
                        [](const WarpMultiply&) {
                          return R{"warp_multiply", Scope::Warp};
                        },
                        [](const DotProduct&) { return R{"dot_product"}; },
                        [](const LoadMatrices&) {
                          return R{"load_matrices", Scope::Warp, false};
                        },
                        [](const StoreMatrices&) {
                          return R{"store_matrices", Scope::Warp};
                        },
                        [](const SystolicMultiply& m) {
                          return m.paired ? R{"paired_systolic_multiply", Scope::WarpPair}
                                          : R{"systolic_multiply", Scope::Warp};
                        },
                        [](const BlockLoad&) {
                          return R{"block_load", Scope::Warp, false};
                        },
                        [](const BlockStore&) {
                          return R{"block_store", Scope::Warp};
                        },
                        [](const RectangleLoad&) {
                          return R{"rectangle_load", Scope::Warp, false};
                        },
                        [](const RectangleStore&) {
                          return R{"rectangle_store", Scope::Warp};
                        },
                        [](const RectanglePrefetch&) {
                          return R{"rectangle_prefetch", Scope::Warp};
                        },
                        [](const SetRegisters&) {
                          return R{"set_registers", Scope::WarpGroup};
                        },
                        [](const WaitForPrevious&) { return R{"wait_for_previous"}; },
                        [](const AllowNext&) { return R{"allow_next"}; },
                    },
                    instruction);
}

}  // namespace convjit

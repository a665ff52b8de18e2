// The statements and instructions that move data.
#include <bit>
#include <cmath>

#include "backend/sim/machine.h"

namespace convjit::sim {
namespace {

constexpr int kRowBytes = 16;  // of a matrix that ldmatrix moves, and of the pieces that a swizzle permutes
constexpr int kMatrixRows = 8;

template <class T>
void add_elements(std::byte* to, const std::byte* from, int bytes) {
  for (int i = 0; i < bytes; i += sizeof(T)) {
    T sum;
    T term;
    std::memcpy(&sum, to + i, sizeof(T));
    std::memcpy(&term, from + i, sizeof(T));
    sum += term;
    std::memcpy(to + i, &sum, sizeof(T));
  }
}

// To nearest, with ties to even.
void round_to_tf32(std::span<std::byte> words) {
  for (size_t i = 0; i < words.size(); i += sizeof(float)) {
    uint32_t bits = 0;
    std::memcpy(&bits, &words[i], sizeof(bits));
    bits =
        std::isnan(std::bit_cast<float>(bits)) ? 0x7fffe000U : (bits + 0xfffU + (bits >> 13 & 1)) & ~0x1fffU;
    std::memcpy(&words[i], &bits, sizeof(bits));
  }
}

// Calls move(row's byte, register's byte, bytes) for one row of ldmatrix or stmatrix. Four neighbouring
// lanes hold a row, 4 bytes each; transposed, they hold a column of 16-bit elements.
template <class Move>
void for_each_part_of_row(const Warp& warp, Slot vector, int row_lane, bool transposed, Move move) {
  const int row = row_lane % kMatrixRows;
  const int place = row_lane / kMatrixRows * 4;
  if (transposed) {
    for (int column = 0; column < 8; ++column)
      move(2 * column, warp.at(vector, 4 * column + row / 2) + place + row % 2 * 2, 2);
  } else {
    for (int part = 0; part < 4; ++part) move(4 * part, warp.at(vector, 4 * row + part) + place, 4);
  }
}

Lanes row_lanes(int matrices) { return ~Lanes{0} >> (kWarpLanes - kMatrixRows * matrices); }

// Calls visit(shared address, row, byte of the row) for every 16 bytes of a tile.
template <class Visit>
void for_each_piece(const TileMap& map, int64_t address, const std::vector<TileRow>& rows, Visit visit) {
  const int row_bytes = map.row_bytes();
  for (const TileRow& row : rows) {
    for (int byte = 0; byte < row_bytes; byte += kRowBytes, address += kRowBytes) {
      visit(swizzled(address, map.swizzle_bytes()), row, byte);
    }
  }
}

// Rows start on 16-byte boundaries, so the tensor's edge can only cut the end off a piece.
int bytes_inside(const TileRow& row, int byte) {
  return byte < row.first ? 0 : std::clamp(row.end - byte, 0, kRowBytes);
}

}  // namespace

Machine::Extent Machine::active_bytes(const Warp& warp, const Effect& effect, int lane,
                                      ValueType type) const {
  if (!condition(warp, effect.operands[1], lane)) return {};
  const auto bound = [&](Slot slot, int absent) {
    return slot.defined() ? static_cast<int>(std::clamp<int64_t>(index(warp, slot, lane), 0, type.lanes))
                          : absent;
  };
  const int first = bound(effect.operands[2], 0) * bits(type.scalar);
  const int end = bound(effect.operands[3], type.lanes) * bits(type.scalar);
  if (first >= end) return {};
  if (first % 8 != 0 || end % 8 != 0) fault("misaligned: a lane mask splits a byte");
  return {first / 8, end / 8};
}

int64_t Machine::shared_address(const Warp& warp, Slot slot, int lane, int alignment) const {
  const int64_t address = index(warp, slot, lane);
  if ((address & (alignment - 1)) != 0)
    fault("misaligned: shared byte {} is not on a {}-byte boundary", address, alignment);
  return address;
}

void Machine::require_previous_kernel(const Warp& warp, int lane) const {
  if (kernel_.starts_early && !kernel_.independent &&
      past_of(warp, lane).clock->known(previous_kernel_agent()) == 0) {
    fault("early access: global memory is touched before the wait for the previous kernel");
  }
}

void Machine::load(Warp& warp, const Effect& effect) {
  const auto& load = std::get<Load>(effect.statement->node);
  const int size = effect.result.bytes;
  for_each_lane(warp, warp.active, [&](int lane) {
    const auto [first, end] = active_bytes(warp, effect, lane, load.variable->type);
    std::byte* const to = warp.at(effect.result, lane);
    if (end - first < size) std::memset(to, 0, size);
    if (first == end) return;
    const std::byte* from = nullptr;
    if (load.address.pointer == Address::kShared) {
      const int64_t address = shared_address(warp, effect.operands[0], lane, alignment_of(size));
      from = block_of(warp).shared.read(address + first, end - first, thread_mark(warp, lane),
                                        past_of(warp, lane));
    } else {
      require_previous_kernel(warp, lane);
      from = global_.access(load.address.pointer, index(warp, effect.operands[0], lane) + first, end - first,
                            alignment_of(size), Use::Read);
    }
    std::memcpy(to + first, from, end - first);
  });
}

void Machine::store(Warp& warp, const Effect& effect) {
  const auto& store = std::get<Store>(effect.statement->node);
  const Slot value = effect.operands[4];
  const ValueType type = store.value->type;
  for_each_lane(warp, warp.active, [&](int lane) {
    const auto [first, end] = active_bytes(warp, effect, lane, type);
    if (first == end) return;
    std::byte* to = nullptr;
    if (store.address.pointer == Address::kShared) {
      const int64_t address = shared_address(warp, effect.operands[0], lane, alignment_of(value.bytes));
      to = block_of(warp).shared.write(address + first, end - first, thread_mark(warp, lane),
                                       past_of(warp, lane));
    } else {
      require_previous_kernel(warp, lane);
      to = global_.access(store.address.pointer, index(warp, effect.operands[0], lane) + first, end - first,
                          alignment_of(value.bytes), store.atomic_add ? Use::Add : Use::Write);
    }
    const std::byte* const from = warp.at(value, lane) + first;
    if (!store.atomic_add) {
      std::memcpy(to, from, end - first);
    } else if (type.scalar == Scalar::S32) {
      add_elements<uint32_t>(to, from, end - first);
    } else {
      (type.scalar == Scalar::F32 ? add_elements<float> : add_elements<double>)(to, from, end - first);
    }
  });
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::ReadLane& /*read*/) {
  require_whole_warp(warp);
  for_each_lane(warp, warp.active, [&](int lane) {
    const int64_t source = index(warp, effect.operands[1], lane);
    if (source < 0 || source >= code_.lanes) fault("out of range: there is no lane {}", source);
    std::memcpy(warp.at(effect.result, lane), warp.at(effect.operands[0], static_cast<int>(source)),
                effect.result.bytes);
  });
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::AsyncCopy& copy) {
  for_each_lane(warp, warp.active, [&](int lane) {
    const Mark mark = make_mark(copy_agent(warp.first_thread + lane), warp.time, warp.effect, true);
    std::byte* const to = block_of(warp).shared.write(
        shared_address(warp, effect.operands[0], lane, copy.bytes), copy.bytes, mark, past_of(warp, lane));
    warp.copied[lane] = mark;
    if (!condition(warp, effect.operands[2], lane)) {
      std::memset(to, 0, copy.bytes);
      return;
    }
    require_previous_kernel(warp, lane);
    const int64_t offset = index(warp, effect.operands[1], lane);
    std::memcpy(to, global_.access(copy.pointer, offset, copy.bytes, copy.bytes, Use::Read), copy.bytes);
  });
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::AsyncCopyWait& /*wait*/) {
  for_each_lane(warp, warp.active, [&](int lane) { warp.landed[lane] = warp.settled[lane] = warp.time; });
  ++warp.time;
}

std::vector<TileRow> Machine::tile_rows(const Warp& warp, const Effect& effect, int lane, const TileMap& map,
                                        size_t first) const {
  require_previous_kernel(warp, lane);
  std::vector<int64_t> operands;
  for (const Slot slot : std::span(effect.operands).subspan(first))
    operands.push_back(index(warp, slot, lane));
  return map.rows(operands);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::TileLoad& load) {
  const TileMap& map = maps_[load.map];
  for_each_lane(warp, warp.active, [&](int lane) {
    const int64_t start = shared_address(warp, effect.operands[0], lane, map.alignment());
    const int64_t signal_address = index(warp, effect.operands[1], lane);
    const Past past = past_of(warp, lane);
    const std::vector<TileRow> rows = tile_rows(warp, effect, lane, map, 2);
    for (int rank = 0; rank < kernel_.cluster; rank++) {
      if (rank != warp.rank && !load.multicast) continue;
      const Signal& signal = signal_at(warp, lane, rank, signal_address);
      const Mark mark = make_mark(signal.agent, signal.phases + 1, warp.effect, false);
      for_each_piece(map, start, rows, [&](int64_t address, const TileRow& row, int byte) {
        std::byte* const to = blocks_[rank].shared.write(address, kRowBytes, mark, past);
        std::memset(to, 0, kRowBytes);
        const int inside = bytes_inside(row, byte);
        if (inside > 0)
          std::memcpy(to, global_.access(map.pointer(), row.offset + byte, inside, 1, Use::Read), inside);
        if (map.rounds_to_tf32()) round_to_tf32({to, kRowBytes});
      });
      deliveries_.push_back({.rank = rank,
                             .signal = signal_address,
                             .mark = mark,
                             .bytes = std::ssize(rows) * map.row_bytes()});
    }
  });
}

Machine::TileStores& Machine::tile_stores(int thread) {
  const auto [entry, is_new] = tile_stores_.try_emplace(thread);
  if (is_new) entry->second.agent = new_agent(format("thread {}", thread));
  return entry->second;
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::TileStore& store) {
  const TileMap& map = maps_[store.map];
  for_each_lane(warp, warp.active, [&](int lane) {
    const int64_t start = shared_address(warp, effect.operands[0], lane, map.alignment());
    for (const Slot coordinate : std::span(effect.operands).subspan(1)) {
      if (index(warp, coordinate, lane) < 0)
        fault("out of range: a tile store cannot start at a negative coordinate");
    }
    TileStores& stores = tile_stores(warp.first_thread + lane);
    stores.effect = warp.effect;
    const Mark mark = make_mark(stores.agent, ++stores.batches.issued, warp.effect, false);
    const Past past = past_of(warp, lane);
    for_each_piece(map, start, tile_rows(warp, effect, lane, map, 1),
                   [&](int64_t address, const TileRow& row, int byte) {
                     const int inside = bytes_inside(row, byte);
                     if (inside % kRowBytes != 0) {
                       fault(
                           "out of range: a tile store writes whole 16-byte pieces, and so {} bytes past the "
                           "end of a row",
                           kRowBytes - inside);
                     }
                     // Clipped pieces need no data, but must still be shared memory.
                     const std::byte* const from = block_of(warp).shared.read(
                         address + (inside == 0 ? kRowBytes : 0), inside, mark, past);
                     if (inside > 0)
                       std::memcpy(global_.access(map.pointer(), row.offset + byte, inside, 1, Use::Write),
                                   from, inside);
                   });
  });
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::TileStoreCommit& /*commit*/) {
  for_each_lane(warp, warp.active, [&](int lane) { tile_stores(warp.first_thread + lane).batches.commit(); });
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::TileStoreWait& wait) {
  for_each_lane(warp, warp.active, [&](int lane) {
    const auto found = tile_stores_.find(warp.first_thread + lane);
    if (found == tile_stores_.end()) return;
    TileStores& stores = found->second;
    stores.batches.wait(wait.pending);
    if (stores.batches.finished > 0) learn(warp, Lanes{1} << lane, stores.agent, stores.batches.finished);
  });
}

// A row counts as an access by the lane that gives its address.
void Machine::execute(Warp& warp, const Effect& effect, const instruction::LoadMatrices& load) {
  require_whole_warp(warp);
  for_each_lane(warp, row_lanes(load.count), [&](int lane) {
    const int64_t address = shared_address(warp, effect.operands[0], lane, kRowBytes);
    const std::byte* const row =
        block_of(warp).shared.read(address, kRowBytes, thread_mark(warp, lane), past_of(warp, lane));
    for_each_part_of_row(warp, effect.result, lane, load.transposed,
                         [&](int byte, std::byte* held, int bytes) { std::memcpy(held, row + byte, bytes); });
  });
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::StoreMatrices& store) {
  require_whole_warp(warp);
  for_each_lane(warp, row_lanes(store.count), [&](int lane) {
    const int64_t address = shared_address(warp, effect.operands[0], lane, kRowBytes);
    std::byte* const row =
        block_of(warp).shared.write(address, kRowBytes, thread_mark(warp, lane), past_of(warp, lane));
    for_each_part_of_row(
        warp, effect.operands[1], lane, store.transposed,
        [&](int byte, const std::byte* held, int bytes) { std::memcpy(row + byte, held, bytes); });
  });
}

}  // namespace convjit::sim

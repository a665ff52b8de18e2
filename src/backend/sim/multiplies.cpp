// The matrix instructions, wgmma and mma.sync, and dot products.
//
// All decode their operands to floats. Those hold every input exactly, and even a sum of 32 products of
// 8-bit integers, so one loop serves all types. The tensor cores' own rounding is not modelled.
#include "backend/sim/machine.h"
#include "support/elements.h"

namespace convjit::sim {
namespace {

constexpr int kDepthBytes = 32;
constexpr int kPieceBytes = 16;
constexpr int kWarpRows = 16;
constexpr int kMaxColumns = 256;

// Element (k, row of A or column of B).
template <int kWidth>
using Matrix = std::array<std::array<float, kWidth>, kDepthBytes>;

class Decoder {
 public:
  explicit Decoder(Scalar type)
      : table_(type == Scalar::F32 ? nullptr : value_table(type)), size_(bytes(type)) {}

  int depth() const { return kDepthBytes / size_; }
  int elements(int bytes) const { return bytes / size_; }

  // Writes the elements of `bytes` bytes `stride` apart.
  void decode(const std::byte* from, int bytes, float* to, int stride) const {
    for (int i = 0; i < bytes; i += size_, to += stride) {
      if (size_ == 1) {
        *to = table_[std::to_integer<int>(from[i])];
      } else if (size_ == 2) {
        *to = table_[load_pattern(Scalar::F16, from + i, 0)];
      } else {  // tf32 ignores the low 13 bits
        *to = std::bit_cast<float>(static_cast<uint32_t>(load_pattern(Scalar::F32, from + i, 0)) & ~0x1fffU);
      }
    }
  }

 private:
  const float* table_;
  int size_;
};

// Adds a warp's 16 rows of the product to its accumulators, of type T. Lane l holds, of each 8 columns,
// those numbered 2*(l%4) and 2*(l%4) + 1 in rows l/4 and l/4 + 8.
template <class T, int kWidth>
void multiply_add(const Matrix<kWarpRows>& a, const Matrix<kWidth>& b, int depth, const Warp& warp,
                  Slot accumulator) {
  using Quad [[gnu::vector_size(16)]] = float;
  const int columns = accumulator.bytes / static_cast<int>(sizeof(T)) * 2;
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < columns; column += 8) {
      Quad sums[2][2] = {};
      for (int k = 0; k < depth; ++k) {
        Quad right[2];
        std::memcpy(right, &b[k][column], sizeof(right));
        for (int half = 0; half < 2; ++half) {
          sums[half][0] += a[k][row + 8 * half] * right[0];
          sums[half][1] += a[k][row + 8 * half] * right[1];
        }
      }
      for (int part = 0; part < 4; ++part) {
        T* const held = reinterpret_cast<T*>(warp.at(accumulator, 4 * row + part)) + column / 2;
        for (int i = 0; i < 4; ++i) {
          const float sum = sums[i / 2][part / 2][part % 2 * 2 + i % 2];
          if constexpr (std::is_integral_v<T>) {
            held[i] += static_cast<T>(static_cast<int32_t>(sum));
          } else {
            held[i] += sum;
          }
        }
      }
    }
  }
}

template <int kWidth>
void accumulate(Scalar input, const Matrix<kWarpRows>& a, const Matrix<kWidth>& b, const Warp& warp,
                Slot accumulator) {
  (is_float(input) ? multiply_add<float, kWidth>
                   : multiply_add<uint32_t, kWidth>)(a, b, kDepthBytes / bytes(input), warp, accumulator);
}

// Where a descriptor finds 16 bytes, before the swizzle: K-major, half `k` of row `row`; MN-major, rows
// `row` to `row` + 7 at depth `k`.
int64_t piece_offset(const instruction::MatrixInShared& layout, int64_t row, int64_t k) {
  const int64_t width = layout.swizzle_bytes;
  const int64_t leading = layout.leading_bytes;
  const int64_t stride = layout.stride_bytes;
  if (layout.k_major)
    return row / 8 * stride + (width == 0 ? row % 8 * 16 + k * leading : row % 8 * width + k * 16);
  if (width == 0) return row / 8 * stride + k % 8 * 16 + k / 8 * leading;
  return 2 * row / width * leading + 2 * row % width + k % 8 * width + k / 8 * stride;
}

// Decodes `count` rows from `first` on; `read` gives the 16 bytes at an address.
template <int kWidth, class Read>
void fetch(Scalar type, const instruction::MatrixInShared& layout, int64_t start, int first, int count,
           Matrix<kWidth>& to, Read read) {
  const Decoder decoder(type);
  const int pieces = layout.k_major ? kDepthBytes / kPieceBytes : decoder.depth();
  for (int row = 0; row < count; row += layout.k_major ? 1 : 8) {
    for (int k = 0; k < pieces; ++k) {
      const std::byte* const piece =
          read(swizzled(start + piece_offset(layout, first + row, k), layout.swizzle_bytes));
      if (layout.k_major) {
        decoder.decode(piece, kPieceBytes, &to[decoder.elements(k * kPieceBytes)][row], kWidth);
      } else {
        decoder.decode(piece, kPieceBytes, &to[k][row], 1);
      }
    }
  }
}

// Lane l holds bytes 4*(l%4) to 4*(l%4) + 3 of each half of the depth, of row l/4 and every eighth after it.
template <int kWidth>
void decode_fragment(Scalar type, const Warp& warp, Slot fragment, Matrix<kWidth>& to) {
  const Decoder decoder(type);
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const std::byte* word = warp.at(fragment, lane);
    for (int half = 0; half < 2; ++half) {
      const int k = decoder.elements(half * kPieceBytes + lane % 4 * 4);
      for (int row = lane / 4; row < kWidth; row += 8, word += 4)
        decoder.decode(word, 4, &to[k][row], kWidth);
    }
  }
}

}  // namespace

void Machine::touch(Warp& warp, const Effect& effect) {
  Group& group = group_of(warp);
  Group::Lent& lent = group.lent[effect.lent[0]];
  if (static_cast<int>(lent.multiply.time) > group.multiplies.finished)
    throw Fault{"in flight: a register is touched before the wait for its multiply", lent.multiply};
  lent.touched = true;
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::Wgmma& multiply) {
  const std::span<Warp> members = gather_group(warp);
  if (members.empty()) return;
  Group& group = group_of(warp);
  if (!group.fenced) fault("missing multiply fence: none precedes the group's first multiply");
  const Mark mark = make_mark(group_agent(warp), ++group.multiplies.issued, warp.effect, false);
  for (const int number : effect.lent) {
    if (group.lent[number].touched)
      fault("missing multiply fence: a register was touched after the last one");
    group.lent[number].multiply = mark;
  }

  const int64_t a_start = multiply.a_layout ? same_index(warp, effect.operands[0]) : 0;
  const int64_t b_start = same_index(warp, effect.operands[1]);
  const bool adds = lanes_where(warp, effect.operands[2]) != 0;
  std::array<Clock, kGroupWarps> clocks;
  for (int i = 0; i < kGroupWarps; ++i) {
    Warp& member = members[i];
    if ((multiply.a_layout && same_index(member, effect.operands[0]) != a_start) ||
        same_index(member, effect.operands[1]) != b_start ||
        lanes_where(member, effect.operands[2]) != (adds ? member.all : 0)) {
      fault("divergent: the operands of a multiply differ within the warp group");
    }
    publish(member, member.all, clocks[i]);
  }
  Clock common = clocks[0];
  for (const Clock& clock : clocks) common.meet(clock);

  // Tiles may overhang into unwritten rows whose results are discarded; those rows read as NaN.
  const auto reader = [&](const Clock& clock) {
    return [&, past = Past{&clock}](int64_t address) {
      return block_of(warp).shared.read(address, kPieceBytes, mark, past, true);
    };
  };
  Matrix<kWarpRows> a;
  Matrix<kMaxColumns> b;
  thread_ = members[0].first_thread;
  fetch<kMaxColumns>(multiply.b, multiply.b_layout, b_start * 16, 0, multiply.columns, b, reader(common));
  for (int i = 0; i < kGroupWarps; ++i) {
    thread_ = members[i].first_thread;
    if (multiply.a_layout) {
      fetch<kWarpRows>(multiply.a, *multiply.a_layout, a_start * 16, i * kWarpRows, kWarpRows, a,
                       reader(clocks[i]));
    } else {
      decode_fragment<kWarpRows>(multiply.a, members[i], effect.operands[0], a);
    }
    if (!adds) std::memset(members[i].at(effect.result, 0), 0, size_t{kWarpLanes} * effect.result.bytes);
    accumulate<kMaxColumns>(multiply.a, a, b, members[i], effect.result);
  }
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::WgmmaFence& /*fence*/) {
  if (gather_group(warp).empty()) return;
  Group& group = group_of(warp);
  group.fenced = true;
  for (Group::Lent& lent : group.lent) lent.touched = false;
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::WgmmaCommit& /*commit*/) {
  if (!gather_group(warp).empty()) group_of(warp).multiplies.commit();
}

// The wait is for the whole group's multiplies, so any one thread may then release their operands.
void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::WgmmaWait& wait) {
  const std::span<Warp> members = gather_group(warp);
  if (members.empty()) return;
  Batches& multiplies = group_of(warp).multiplies;
  multiplies.wait(wait.pending);
  for (Warp& member : members) learn(member, member.all, group_agent(warp), multiplies.finished);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::MmaSync& multiply) {
  require_whole_warp(warp);
  Matrix<kWarpRows> a;
  Matrix<8> b;
  decode_fragment<kWarpRows>(multiply.a, warp, effect.operands[0], a);
  decode_fragment<8>(multiply.b, warp, effect.operands[1], b);
  accumulate<8>(multiply.a, a, b, warp, effect.result);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::DotProduct& dot) {
  const int depth = 4 / bytes(dot.a);
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if ((warp.active >> lane & 1) == 0) continue;
    std::byte* const sums = warp.at(effect.result, lane);
    for (int i = 0; i < effect.result.bytes / 4 * depth; ++i) {
      const double product = decode(dot.a, load_pattern(dot.a, warp.at(effect.operands[0], lane), i)) *
                             decode(dot.b, load_pattern(dot.b, warp.at(effect.operands[1], lane), i));
      if (is_float(dot.a)) {
        reinterpret_cast<float*>(sums)[i / depth] += static_cast<float>(product);
      } else {
        reinterpret_cast<uint32_t*>(sums)[i / depth] += static_cast<uint32_t>(static_cast<int32_t>(product));
      }
    }
  }
}

}  // namespace convjit::sim

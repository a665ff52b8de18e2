// Intel's sub-group instructions, as the OpenCL extensions define them: cl_intel_subgroups,
// cl_intel_subgroup_matrix_multiply_accumulate with its split form, and cl_intel_subgroup_2d_block_io.
#include "backend/sim/machine.h"
#include "support/elements.h"

namespace convjit::sim {
namespace {

using instruction::Rectangle;

constexpr int kMostRows = 8;
constexpr int kDepthBytes = 32;
constexpr int kRectangleLanes = 16;
constexpr int64_t kSurfaceLimit = 1 << 24;

float element(Scalar type, const std::byte* vector, int index) {
  const auto pattern = static_cast<uint32_t>(load_pattern(type, vector, index));
  return type == Scalar::F32 ? std::bit_cast<float>(pattern & ~0x1fffU) : value_table(type)[pattern];
}

void add_column(const instruction::Dpas& multiply, const float* a, const std::byte* column, std::byte* sums) {
  const int depth = kDepthBytes / bytes(multiply.a);
  float b[kDepthBytes];
  for (int k = 0; k < depth; ++k) b[k] = element(multiply.b, column, k);
  for (int row = 0; row < multiply.rows; ++row) {
    float sum = 0;
    for (int k = 0; k < depth; ++k) sum += a[row * depth + k] * b[k];
    if (is_float(multiply.a)) {
      reinterpret_cast<float*>(sums)[row] += sum;
    } else {
      reinterpret_cast<uint32_t*>(sums)[row] += static_cast<uint32_t>(static_cast<int32_t>(sum));
    }
  }
}

bool is_readable(const Rectangle& r) {
  if (!std::has_single_bit<unsigned>(r.rows) || r.rows > 32 || !std::has_single_bit<unsigned>(r.blocks) ||
      r.row_bytes() > 64)
    return false;
  switch (r.form) {
    case Rectangle::Form::Plain:
      return r.columns == (r.element_bytes == 1 ? 32 : 16) ||
             (r.columns == 8 && r.element_bytes == 4 && r.rows > 1);
    case Rectangle::Form::Packed:
      return r.columns == 16 && r.element_bytes <= 2 && r.rows * r.element_bytes >= 32;
    case Rectangle::Form::Transposed:
      return r.element_bytes == 4 && r.columns == 8 && r.rows == 16 && r.blocks == 1;
  }
  return false;
}

bool is_writable(const Rectangle& r) {
  return r.form == Rectangle::Form::Plain && r.blocks == 1 && r.rows <= 8 && r.columns >= 16 &&
         is_readable(r);
}

}  // namespace

std::span<Warp> Machine::gather_pair(Warp& warp) {
  const auto number = static_cast<size_t>(&warp - warps_.data());
  if ((number ^ 1) >= warps_.size()) fault("divergent: the block ends inside this pair of warps");
  Warp& other = warps_[number ^ 1];
  if (other.state != Warp::State::AtPair) {
    warp.state = Warp::State::AtPair;
    return {};
  }
  if (other.effect != warp.effect)
    throw Fault{"divergent: the warps of a pair execute different multiplies", thread_mark(other, 0)};
  other.state = Warp::State::Ready;
  return std::span(warps_).subspan(number / 2 * 2, 2);
}

// Lane n has column n of B and of the sums. The lanes' parts of A, laid end to end, are its rows one after
// another: two at a time for tf32. The rows of a pair's second warp follow those of its first.
void Machine::execute(Warp& warp, const Effect& effect, const instruction::Dpas& multiply) {
  require_whole_warp(warp);
  const std::span<Warp> members = multiply.paired ? gather_pair(warp) : std::span(&warp, 1);
  const int depth = kDepthBytes / bytes(multiply.a);
  const int per_lane = std::max(1, depth / multiply.columns);
  float a[kMostRows * kDepthBytes];
  float* next = a;
  for (const Warp& member : members) {
    for (int i = 0; i < multiply.rows * depth / std::ssize(members); ++i) {
      *next++ = element(multiply.a, member.at(effect.operands[0], i / per_lane % multiply.columns),
                        i / per_lane / multiply.columns * per_lane + i % per_lane);
    }
  }
  for (const Warp& member : members) {
    for (int lane = 0; lane < multiply.columns; ++lane)
      add_column(multiply, a, member.at(effect.operands[1], lane), member.at(effect.result, lane));
  }
}

void Machine::move_block(Warp& warp, const Effect& effect, int pointer, int word_bytes, Slot vector,
                         Use use) {
  require_whole_warp(warp);
  const Lanes valid = lanes_where(warp, effect.operands[1]);
  if (valid == 0) return;
  if (valid != warp.all) fault("divergent: only some lanes take part in a block message");
  const int64_t start = same_index(warp, effect.operands[0]);
  const bool reads = use == Use::Read;
  const bool is_shared = pointer == Address::kShared;
  std::byte* global = nullptr;
  if (is_shared) {
    shared_address(warp, effect.operands[0], 0, 16);
  } else {
    global = global_.access(pointer, start, vector.bytes * code_.lanes, reads ? 4 : 16, use);
  }
  for_each_lane(warp, warp.all, [&](int lane) {
    for (int byte = 0; byte < vector.bytes; byte += word_bytes) {
      const int place = byte * code_.lanes + lane * word_bytes;
      std::byte* const held = warp.at(vector, lane) + byte;
      const Mark mark = thread_mark(warp, lane);
      if (reads) {
        std::memcpy(held,
                    is_shared
                        ? block_of(warp).shared.read(start + place, word_bytes, mark, past_of(warp, lane))
                        : global + place,
                    word_bytes);
      } else {
        std::memcpy(is_shared
                        ? block_of(warp).shared.write(start + place, word_bytes, mark, past_of(warp, lane))
                        : global + place,
                    held, word_bytes);
      }
    }
  });
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::BlockLoad& load) {
  for_each_lane(warp, warp.active,
                [&](int lane) { std::memset(warp.at(effect.result, lane), 0, effect.result.bytes); });
  move_block(warp, effect, load.pointer, load.word_bytes, effect.result, Use::Read);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::BlockStore& store) {
  move_block(warp, effect, store.pointer, store.word_bytes, effect.operands[2], Use::Write);
}

// Without a vector it only checks the message, and that its rows lie in the tensor.
void Machine::move_rectangle(Warp& warp, const Effect& effect, const Rectangle& shape, Slot vector, Use use) {
  require_whole_warp(warp);
  if (!(use == Use::Read ? is_readable(shape) : is_writable(shape)))
    fault("unavailable: no 2D block message has this shape");
  const int64_t pitch = same_index(warp, effect.operands[1]);
  const int64_t height = same_index(warp, effect.operands[2]);
  const int64_t first = same_index(warp, effect.operands[3]);
  if (pitch % 16 != 0 || pitch < shape.surface_bytes || pitch >= kSurfaceLimit || height < 1 ||
      height >= kSurfaceLimit) {
    fault("out of range: no surface has {} rows of {} bytes, {} apart", height, shape.surface_bytes, pitch);
  }
  const int block_bytes = shape.columns * shape.element_bytes;
  const int lanes = std::min(shape.columns, kRectangleLanes);  // that share a row
  const int part = shape.form == Rectangle::Form::Transposed ? block_bytes : block_bytes / lanes;
  const int together = kRectangleLanes / lanes;  // rows
  for (int row = 0; row < shape.rows; ++row) {
    std::byte* line = nullptr;
    if (first + row >= 0 && first + row < height) {
      // Only the surface starts on 64 bytes, and not each of its rows.
      const int64_t base = same_index(warp, effect.operands[0]);
      if (shape.surface_bytes == 64 && (global_.address(shape.pointer) + base) % 64 != 0)
        fault("misaligned: a surface at byte {} is not on a 64-byte boundary", base);
      line = global_.access(shape.pointer, base + (first + row) * pitch, shape.row_bytes(), 16, use);
    }
    for (int byte = 0; vector.defined() && byte < shape.row_bytes(); byte += part) {
      std::byte* const held = shape.form == Rectangle::Form::Transposed
                                  ? warp.at(vector, row)
                                  : warp.at(vector, row % together * lanes + byte % block_bytes / part) +
                                        (byte / block_bytes * shape.rows + row) / together * ptrdiff_t{part};
      if (line != nullptr) {
        use == Use::Read ? std::memcpy(held, line + byte, part) : std::memcpy(line + byte, held, part);
      } else if (use == Use::Read) {
        std::memset(held, 0, part);
      }
    }
  }
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::RectangleLoad& load) {
  move_rectangle(warp, effect, load, effect.result, Use::Read);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::RectangleStore& store) {
  move_rectangle(warp, effect, store, effect.operands[4], Use::Write);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::RectanglePrefetch& prefetch) {
  move_rectangle(warp, effect, prefetch, {}, Use::Read);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::Prefetch& prefetch) {
  const int size = target_.is_cpu() ? 1 : 4;
  for_each_lane(warp, lanes_where(warp, effect.operands[1]), [&](int lane) {
    global_.access(prefetch.pointer, index(warp, effect.operands[0], lane), size, size, Use::Read);
  });
}

}  // namespace convjit::sim

// The only file that includes cereal.
#include "compile/encoding.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

#include "compile/exported.h"

// A structured binding names every field, so a field that is added to a type and not here does not compile.
#define CONVJIT_FIELDS(Type, ...)                 \
  template <class Archive>                        \
  void serialize(Archive& archive, Type& whole) { \
    auto& [__VA_ARGS__] = whole;                  \
    archive(__VA_ARGS__);                         \
  }

namespace convjit {

namespace formula {
CONVJIT_FIELDS(Term, function, operands, number, tensor, type, axes, groups)
CONVJIT_FIELDS(Graph, terms, values)
}  // namespace formula

CONVJIT_FIELDS(Mode, dim, size, step, stride)
CONVJIT_FIELDS(Layout, modes)
CONVJIT_FIELDS(TensorFormat, type, layout, any, winograd)
CONVJIT_FIELDS(ShapedTensor, format, sizes)
CONVJIT_FIELDS(SpatialAxis, input, output, taps, stride, dilation, pad, upsample)
CONVJIT_FIELDS(Quantity, type, per_channel)
CONVJIT_FIELDS(PostOp, kind, alpha, beta, operand, condition)
CONVJIT_FIELDS(Attributes, src_scale, weights_scale, dst_scale, src_zero_point, weights_zero_point,
               dst_zero_point, post_ops, math, algorithm, deterministic)
CONVJIT_FIELDS(Surroundings, graph, tensors, results, axis, segments)
CONVJIT_FIELDS(Problem, direction, transposed, batch, groups, in_channels, out_channels, axes, src, weights,
               dst, bias, attributes, alignment, padding_mode, around, map)
CONVJIT_FIELDS(ReorderProblem, sizes, from, to, alignment)
CONVJIT_FIELDS(SearchOptions, tiling, workspace_limit, exact_sizes, structural_zeros)

template <class Archive>
void save(Archive& archive, const MatrixInstruction& matrix) {
  const auto& [opcode, name, rows, fewer_rows, least_columns, most_columns, depth_bytes, warps, left, right,
               asynchronous, tf32, fp8, mixed_signs, gathers_words, rate] = matrix;
  archive(opcode, std::string(name), rows, fewer_rows, least_columns, most_columns, depth_bytes, warps, left,
          right, asynchronous, tf32, fp8, mixed_signs, gathers_words, rate);
}

CONVJIT_FIELDS(DotForm, a, b, slots)
CONVJIT_FIELDS(Target, name, family, extends, capability, units, lanes, max_threads, threads_per_unit,
               vector_bytes, register_bytes, registers, small_registers, registers_per_unit, shared_bytes,
               shared_bytes_per_unit, near_cache_bytes, cache_bytes, index_bits, lane_masks,
               unaligned_vectors, has_warps, signals, async_copies, tma, load_matrices, store_matrices,
               trades_registers, clusters, dependent_launch, quick_functions, doubles, split_barriers,
               block_messages, rectangle_messages, line_prefetches, float_atomics, bf16_rounding,
               steps_indices, matrices, dots, cycles_per_us, memory_bytes_per_us, fma_per_cycle,
               matrix_fma_per_cycle)

CONVJIT_FIELDS(Binary, bytes, registers, spilled_bytes, is_source)
CONVJIT_FIELDS(Tape::Input, name, cell)
CONVJIT_FIELDS(Tape::Step, op, to, a, b)
CONVJIT_FIELDS(Tape, cells, inputs, steps, guards)
CONVJIT_FIELDS(Im2colOf<Cell>, pixels, lower, upper)
CONVJIT_FIELDS(TensorMapOf<Cell>, name, pointer, element_bytes, rounds_to_tf32, extents, strides, box, steps,
               swizzle_bytes, im2col)
CONVJIT_FIELDS(KernelCall::Pointer, name, argument, offset, span)
CONVJIT_FIELDS(KernelCall, name, pointers, tensor_maps, parameters, blocks, threads, shared_bytes, index_bits,
               starts_early)
CONVJIT_FIELDS(HostProgram, tape, calls, workspace_bytes)

template <class Archive>
void serialize(Archive& archive, CompiledProgram& compiled) {
  auto& [host, kernels, registers, spilled_bytes, modules] = compiled;
  archive(host, kernels, registers, spilled_bytes);
}

template <class Archive>
std::string save_minimal(const Archive& /*archive*/, const Tiling& tiling) {
  return to_string(tiling);
}

template <class Archive>
void load_minimal(const Archive& /*archive*/, Tiling& tiling, const std::string& text) {
  tiling = text.empty() ? Tiling{} : parse_tiling(text);
}

CONVJIT_FIELDS(Candidate, tiling, predicted_us, origin)
CONVJIT_FIELDS(StoredProgram, compiled, signature, candidate, structural_zeros, expects_spills, passed_over)
CONVJIT_FIELDS(ExportedCode, dots, programs, reorders, binaries)

template <class Value>
std::string encode(const Value& value) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive archive(stream);
  archive(value);
  return std::move(stream).str();
}

template <class Value>
Value decode(std::string_view bytes) {
  std::istringstream stream{std::string(bytes)};
  cereal::BinaryInputArchive archive(stream);
  Value value;
  archive(value);
  return value;
}

template std::string encode(const Problem&);
template std::string encode(const ReorderProblem&);
template std::string encode(const SearchOptions&);
template std::string encode(const Target&);
template std::string encode(const Binary&);
template Binary decode(std::string_view);
template std::string encode(const std::vector<StoredProgram>&);
template std::vector<StoredProgram> decode(std::string_view);
template std::string encode(const ExportedCode&);
template ExportedCode decode(std::string_view);

}  // namespace convjit

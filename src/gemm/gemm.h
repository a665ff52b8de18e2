// Every kernel computes C[b,m,n] = epilogue(sum over k of A[b,m,k] * B[b,k,n]), where each letter stands
// for several named dimensions. Without B it is a map: a copy, a conversion or a reduction of A. Without
// A either, it fills C.
//
// A View says where an operand's element lies. The source of a forward 1D convolution is
//
//   src[n, g*16 + ic, w*2 + kw - 1]
//
// and the third axis is checked against its extent, which is what makes the padding zero.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "expr/expr.h"

namespace convjit {

enum class Role : uint8_t { Batch, M, N, K };

// What a dimension counts. It tells schemes what is worth splitting, and the planner which loops can skip the
// padding and which pixels TMA can walk.
enum class Kind : uint8_t { Group, Channel, Sample, Pixel, Tap, Phase, Piece };

constexpr const char* kOutputChannels = "oc";  // the name of that dimension in every direction

struct Dim {
  std::string name;
  Role role = Role::M;
  Kind kind = Kind::Channel;
  Expr extent;
  Expr index;              // the variable that views use
  std::vector<Dim> parts;  // of a fused dimension, outermost first
};

Dim make_dim(std::string name, Role role, Kind kind, Expr extent);
// Appends a dimension, and returns its variable.
Expr add_dim(std::vector<Dim>& dims, std::string name, Role role, Kind kind, Expr extent);
// The same, or 0 for an extent of 1: such a dimension stays out of indices, so that they are seen to be
// plain.
Expr add_dim_unless_one(std::vector<Dim>& dims, std::string name, Role role, Kind kind, Expr extent);

enum class Bound : uint8_t {
  Checked,  // an index outside [0, extent) reads as zero, and is not written
  Ragged,   // the same, but the zero meets real data of the other operand
  Inside,   // in range whenever every dimension is
  Ignored,  // another axis, or the plan, already guards it
};

struct Axis {
  Expr index;
  Expr extent;
  Expr stride;  // elements; an axis of stride 0 only masks
  Bound bound = Bound::Checked;
  // If the index is a remapped one, such as a mirrored or upsampled pixel, this is what it is a function of.
  // A halo is laid out over it.
  Expr position;

  bool is_checked() const { return bound == Bound::Checked || bound == Bound::Ragged; }
  void substitute(const ExprMap<Expr>& values);
  const Expr& unmapped() const { return position.defined() ? position : index; }
};

struct Storage {
  static constexpr int kShared = -1;
  std::string name;
  int argument = kShared;
  Scalar type = Scalar::F32;
  Expr start = 0;  // bytes into the argument
  Expr span = 0;   // bytes
  int alignment = 16;
  int swizzle_bytes = 0;
};

struct Input;

struct View {
  Storage storage;
  std::vector<Axis> axes;
  // The axes as they were before pixels were fused, for hardware that walks them itself.
  std::vector<Axis> unfused;
  // If this is defined, the view reads as it where the axes are in bounds, and still as zero elsewhere. It is
  // a formula of `element`, which stands for what is stored, and of the inputs' variables. Without an
  // `element` nothing is loaded from the storage, and the axes only mask.
  Expr value;
  Expr element;
  std::vector<Input> inputs;
  // If this is not 0, the tensor is made of so many, which are the first inputs. Each reads as zero outside
  // its own range, so `element` stands for their sum, and nothing is loaded from the storage.
  int segments = 0;
  std::optional<Scalar> widened;  // the type that its buffer converts it to for a matrix instruction

  Scalar matrix_type() const { return widened.value_or(storage.type); }
  Expr offset() const;  // elements
  Expr in_bounds() const;
  bool uses(const Dim& dim) const;
  bool is_ragged() const;  // along any axis
  bool is_computed() const { return value.defined(); }
  Scalar value_type() const;
  // Whether its values have another type than its storage, so that no instruction can take them as they lie.
  bool needs_decoding() const { return value_type() != storage.type; }
  // Whether its value is only that of its segments, with no formula.
  bool only_joins() const { return segments != 0 && value == cast(storage.type, element); }
  // The axis of a segment after the first along which it follows the others, if it has just one such.
  const Axis* segment_axis(int number) const;
  // Calls `change` on this view and on those of its inputs, at any depth.
  void for_each(const std::function<void(View&)>& change);
  void visit(const std::function<void(const View&)>& look) const { const_cast<View*>(this)->for_each(look); }
};

struct Input {
  Expr variable;  // stands for the view's element
  View view;
};

// Returns the new input's variable.
Expr add_input(std::vector<Input>& inputs, View view);

// The type that an element has in registers. fp4 is decoded by loads and encoded by stores.
constexpr Scalar held_type(Scalar stored) { return stored == Scalar::E2M1 ? Scalar::F32 : stored; }

// The same view with the sum of its segments written into its value.
View with_segments_summed(View view);
// The same view as it would be if its storage held its segments.
View with_segments_stored(View view);

// Replaces variables in every index.
View substitute(View view, const ExprMap<Expr>& values);

// An element of C as the problem defines it, with none of the structural zeros that a kernel may multiply by:
// the sum over `dims` of a * b, wherever both are in bounds. The views also use the Gemm's b, m and n.
struct ExactSum {
  std::vector<Dim> dims;
  View a;
  View b;
  double scale = 1;  // The kernel's own sum is this many times as large.
};

ExactSum substitute(ExactSum sum, const ExprMap<Expr>& values);

// An integer sum that may not fit 32 bits is held in two parts: these many low bits, and the rest as an F32.
constexpr int kLowSumBits = 20;

// A further result of the epilogue.
struct Stored {
  Expr value;
  View view;
};

// Sums of the epilogue's values over the dimensions that `view` does not move along, where it is in bounds.
// Each entry has a plane of `elements` in the view's space. Every `run` neighbours of that are then added up
// too, and so the storage holds planes of `elements / run`.
struct ResultSums {
  struct Entry {
    Expr value;
    bool moments = false;  // It has a second plane for the squares, and both are exact enough for a variance.
  };
  std::vector<Entry> entries;
  View view;
  Expr elements;
  int64_t run = 1;
  bool crosses = false;  // Some dimension is summed over in part, such as one that fuses samples and pixels.

  int planes() const;
  bool keeps(const Dim& dim) const;
};

struct Epilogue {
  Expr sum;    // the variable that stands for the accumulator, and has its type
  Expr value;  // of C's type; for fp4, F32 or F64. If it is undefined, C only says which elements exist.
  std::vector<Input> inputs;
  Expr upper;  // if defined, the variable for the rest of an integer sum, of which `sum` has the low bits
  // If set, a sum that is NaN is computed again from this, since a structural zero may have made it so.
  std::optional<ExactSum> exact;
  std::vector<Stored> others;
  std::optional<ResultSums> sums;
};

// An epilogue that only converts the sum.
Epilogue plain_epilogue(Scalar accumulator, Scalar result);

enum class Operand : uint8_t { A, B, C };

// A small constant matrix that a map applies along one of its k dimensions, in place of a plain sum over it.
struct Transform {
  std::string from;                         // that dimension
  std::string to;                           // the one that takes its place in C
  std::vector<std::vector<double>> matrix;  // [to][from]
};

struct Gemm {
  std::string name;
  std::vector<Dim> dims;
  std::optional<View> a;
  std::optional<View> b;
  View c;
  Epilogue epilogue;
  std::optional<View> b_sums;  // a second result, over b and n: the sum of B over k
  std::vector<Transform> transforms;
  bool may_round = false;         // f32 operands may be read as tf32
  bool structural_zeros = false;  // an operand holds zeros that meet real data of the other

  Scalar accumulator() const { return epilogue.sum->type.scalar; }
  bool is_split() const { return b && epilogue.exact && epilogue.exact->scale != 1; }  // see gemm/split.h
  const View& view(Operand operand) const;
  std::optional<int> find(std::string_view dim) const;
  // C, if it is stored, and then the epilogue's other results.
  std::vector<Stored> stores() const;
  // Calls `change` on every view, inputs too, but not on those of the exact sum.
  void for_each_view(const std::function<void(View&)>& change);
  void visit_views(const std::function<void(const View&)>& visit) const {
    const_cast<Gemm*>(this)->for_each_view(visit);
  }
};

// Whether an operand varies along dimensions of this role.
constexpr bool spans(Operand operand, Role role) {
  return role != (operand == Operand::A ? Role::N : operand == Operand::B ? Role::M : Role::K);
}

// Replaces every formula of the Gemm: those of its views and those of its epilogue.
void change_formulas(Gemm& gemm, const std::function<Expr(const Expr&)>& change);

std::string to_string(const View& view);
std::string to_string(const Gemm& gemm);

}  // namespace convjit

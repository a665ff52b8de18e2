// The cycles of a core's register tile: the instructions of the innermost loop's body, and those that finish
// its sums. The loops and copies around it are time.cpp's.
#pragma once

#include <optional>
#include <vector>

#include "model/cpu/costs.h"
#include "target/dot.h"

namespace convjit::core {

class CoreTile : Priced {
 public:
  CoreTile(const Priced& priced, const Costs& costs);

  double body_cycles() const;
  // The cycles that finish the sums, spread over the `waiting_turns` of the k loops that stand outside
  // others.
  double finish_cycles(int64_t waiting_turns) const;
  // The share of the k loops' turns that is left when those in the padding, or of another phase, are skipped.
  double kept_share() const;
  // The rows of fused pixels that each need divisions for their address.
  double fused_rows() const;

  bool is_staged(Operand operand) const { return tiling_.stage_of(operand).has_value(); }
  Scalar buffer_type(Operand operand) const;
  int64_t full_lanes() const { return full_lanes_; }         // of sums, in the widest vector
  int64_t word() const { return dot_ ? dot_->depth() : 1; }  // elements that make one lane of a product
  int64_t lanes_of(Operand operand) const;
  bool lanes_are_adjacent(Operand operand) const;

  // A window over one pixel and one tap dimension, and by how much it overlaps the padding.
  struct Overlap {
    std::optional<int> pixel;
    std::optional<int> tap;
    int64_t excess = 0;
  };
  Overlap overlap_of(const ViewTraits::Window& window) const;

 private:
  struct Instructions {
    double loads = 0;
    double shuffles = 0;
    double masks = 0;
  };
  // The vectors of an operand that one body multiplies.
  struct Vectors {
    Point counts;         // by dimension
    bool slides = false;  // no lanes run along pixels, so neighbouring taps share whole vectors
    double groups = 0;    // that differ
    double lanes = 0;     // words in each
  };

  Instructions reading(Operand operand) const;
  // Loading the vectors, and putting their lanes in order.
  Instructions gathering(Operand operand, const Vectors& vectors) const;
  void add_masks(Operand operand, const Vectors& vectors, Instructions& cost) const;
  // The share of the operand's vectors that have inactive lanes.
  double tail_share(Operand operand) const;
  // A buffer keeps the gaps between strided pixels, which other taps fill.
  bool lanes_are_strided(Operand operand) const;
  // The share of tiles that meet the padding of the axis that `window` describes.
  double border_share(const ViewTraits::Window& window) const;
  // Whether one body has all of a window's pixels and taps, so that it knows which products lie in the
  // padding.
  bool is_unrolled(const Overlap& overlap) const;
  // The share of a window's taps at which some of so many neighbouring pixels lie outside the padding.
  double inside_share(const ViewTraits::Window& window, int64_t pixels) const;
  // The share of the unrolled products that are not dropped, for the padding or for a tap of another phase.
  double existing_share() const;

  const Costs& costs_;
  Point body_;
  Point lanes_;
  std::vector<int> lane_dims_;  // innermost first
  int64_t full_lanes_;
  std::optional<Dot> dot_;
  double sums_ = 1;
};

}  // namespace convjit::core

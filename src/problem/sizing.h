// A layer at other sizes: how its axes follow src's sizes, and the sizes of a range.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "convjit/size_range.hpp"
#include "problem/problem.h"

namespace convjit {

// The part of a Problem's geometry that changes with src's sizes. Copying it allocates nothing.
struct LayerSizes {
  explicit LayerSizes(const Problem& problem);

  std::span<const SpatialAxis> axes() const { return std::span(padded_axes).first(rank); }
  bool operator==(const LayerSizes&) const = default;

  int64_t batch;
  size_t rank;
  std::array<SpatialAxis, 3> padded_axes;
};

class Sizing {
 public:
  // `pads_after` are as output_size() takes them. A Problem does not record them, so by default they equal
  // the padding before, or where that gives another output, they are the least that give this one.
  explicit Sizing(const Problem& problem, std::span<const int64_t> pads_after = {});

  // Sizes that the layer cannot have are an input error.
  LayerSizes at(std::span<const int64_t> src_sizes) const;

 private:
  LayerSizes given_;
  bool transposed_;
  int64_t channels_;
  std::array<int64_t, 3> pads_after_{};
};

// Every tensor keeps its tag. An operand or a formula's tensor follows the dimensions along which it does
// not broadcast, and all of them if it is as large as the whole. Strides with gaps, and segments, are an
// input error.
Problem with_src_sizes(const Problem& problem, const std::vector<int64_t>& sizes);

// Numbers the sizes of a range from 0.
class RangeSizes {
 public:
  static constexpr int64_t kMost = int64_t{1} << 24;
  static constexpr int64_t kPiece = 1 << 14;  // so many are worth a thread

  // A range that is malformed, or has more than kMost sizes, is an input error.
  RangeSizes(SizeRange range, size_t rank);

  int64_t count() const { return count_; }
  void get(int64_t number, std::vector<int64_t>& sizes) const;

 private:
  SizeRange range_;
  std::vector<int64_t> counts_;  // by dimension
  int64_t count_ = 1;
};

}  // namespace convjit

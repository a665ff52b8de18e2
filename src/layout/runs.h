// Walks a tensor on the host in the order of its memory, one run along the innermost mode at a time.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "layout/layout.h"

namespace convjit {

// A Point that needs no allocation. Coordinates beyond the tensor's rank are 0.
using Coordinates = std::array<int64_t, 6>;

struct Run {
  Coordinates start{};
  int64_t offset = 0;
  Mode along;          // the run has along.size slots
  int64_t filled = 0;  // the first so many are elements, and the rest are block padding
};

class Runs {
 public:
  Runs(const Layout& layout, std::span<const int64_t> sizes);

  int64_t count() const { return count_; }
  int64_t length() const { return modes_.front().size; }
  // Whether every offset below the layout's span belongs to exactly one element.
  bool dense() const;
  // An element at or near an offset.
  Coordinates position_near(int64_t offset) const;

  void visit(int64_t begin, int64_t end, const std::function<void(const Run&)>& use) const;

 private:
  std::vector<Mode> modes_;  // by rising stride, and without those of size 1
  std::vector<int64_t> sizes_;
  int64_t count_ = 1;
};

}  // namespace convjit

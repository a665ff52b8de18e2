#include "layout/runs.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace convjit {

Runs::Runs(const Layout& layout, std::span<const int64_t> sizes)
    : modes_(layout.modes), sizes_(sizes.begin(), sizes.end()) {
  std::erase_if(modes_, [](const Mode& mode) { return mode.size == 1; });
  if (modes_.empty()) modes_.push_back({.stride = 1});
  std::ranges::sort(modes_, {}, &Mode::stride);
  for (size_t i = 1; i < modes_.size(); ++i) count_ *= modes_[i].size;
  if (length() == 0) count_ = 0;
}

bool Runs::dense() const {
  if (count_ == 0) return true;
  int64_t slots = 1;
  for (const Mode& mode : modes_) {
    if (mode.stride != slots) return false;
    slots *= mode.size;
  }
  int64_t elements = 1;
  for (const int64_t size : sizes_) elements *= size;
  return elements == slots;
}

Coordinates Runs::position_near(int64_t offset) const {
  Coordinates position{};
  for (auto mode = modes_.rbegin(); mode != modes_.rend() && mode->stride > 0; ++mode) {
    const int64_t digit = std::clamp<int64_t>(offset / mode->stride, 0, mode->size - 1);
    offset -= digit * mode->stride;
    position[mode->dim] = std::min(position[mode->dim] + digit * mode->step, sizes_[mode->dim] - 1);
  }
  return position;
}

void Runs::visit(int64_t begin, int64_t end, const std::function<void(const Run&)>& use) const {
  for (int64_t index = begin; index < end; ++index) {
    Run run{.along = modes_.front()};
    int64_t rest = index;
    for (size_t i = 1; i < modes_.size(); ++i) {
      const int64_t digit = rest % modes_[i].size;
      rest /= modes_[i].size;
      run.start[modes_[i].dim] += digit * modes_[i].step;
      run.offset += digit * modes_[i].stride;
    }
    if (std::equal(sizes_.begin(), sizes_.end(), run.start.begin(), std::greater())) {
      const int64_t left = sizes_[run.along.dim] - run.start[run.along.dim];
      run.filled = std::min(run.along.size, ceil_div(left, run.along.step));
    }
    use(run);
  }
}

}  // namespace convjit

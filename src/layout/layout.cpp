#include "layout/layout.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/text.h"

namespace convjit {
namespace {

// The outermost digit of a dimension takes no remainder, so that points past the end stay past the end.
bool is_outermost(const Layout& layout, const Mode& mode) {
  return std::none_of(layout.modes.begin(), layout.modes.end(), [&](const Mode& other) {
    return other.dim == mode.dim && (other.step > mode.step || (other.step == mode.step && &other > &mode));
  });
}

template <class Number>
Number offset_of(const Layout& layout, std::span<const Number> point) {
  Number total = 0;
  for (const Mode& mode : layout.modes) {
    if (mode.dim == Mode::kNoDim) continue;
    const Number digit = point[mode.dim] / mode.step;
    total = total + (is_outermost(layout, mode) ? digit : digit % mode.size) * mode.stride;
  }
  return total;
}

template <class Number>
std::vector<Number> point_of(const Layout& layout, const Number& linear, int rank) {
  std::vector<Number> point(rank, Number(0));
  for (const Mode& mode : layout.modes) {
    if (mode.dim == Mode::kNoDim || mode.size == 1) continue;
    point[mode.dim] = point[mode.dim] + linear / mode.stride % mode.size * mode.step;
  }
  return point;
}

}  // namespace

Layout& Layout::append(int dim, int64_t size) { return append(dim, size, this->size(dim)); }

Layout& Layout::append(int dim, int64_t size, int64_t step) {
  modes.push_back({dim, size, step, modes.empty() ? 1 : modes.back().stride * modes.back().size});
  return *this;
}

int64_t Layout::size() const {
  int64_t total = 1;
  for (const Mode& mode : modes) total *= mode.size;
  return total;
}

int64_t Layout::size(int dim) const {
  int64_t total = 1;
  for (const Mode& mode : modes) total *= mode.dim == dim ? mode.size : 1;
  return total;
}

int64_t Layout::span() const {
  int64_t last = 0;
  for (const Mode& mode : modes) {
    if (mode.size == 0) return 0;
    last += (mode.size - 1) * mode.stride;
  }
  return last + 1;
}

int64_t Layout::offset(std::span<const int64_t> point) const { return offset_of(*this, point); }
Expr Layout::offset(std::span<const Expr> point) const { return offset_of(*this, point); }
Point Layout::point(int64_t linear, int rank) const { return point_of(*this, linear, rank); }
std::vector<Expr> Layout::point(const Expr& linear, int rank) const { return point_of(*this, linear, rank); }

Layout strided_layout(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  Layout layout;
  for (int dim = static_cast<int>(sizes.size()) - 1; dim >= 0; dim--) {
    layout.modes.push_back({.dim = dim, .size = sizes[dim], .stride = strides[dim]});
  }
  std::stable_sort(layout.modes.begin(), layout.modes.end(),
                   [](const Mode& a, const Mode& b) { return a.stride < b.stride; });
  return layout;
}

std::optional<Layout> compose(const Layout& inner, std::span<const Layout> outer) {
  Layout result;
  for (const Mode& mode : inner.modes) {
    if (mode.dim == Mode::kNoDim) {
      result.append(Mode::kNoDim, mode.size, 1);
      continue;
    }
    // The mode covers [step, step * size) of the outer linear number: cut it at the outer digits.
    int64_t covered = 1;
    for (const Mode& digit : outer[mode.dim].modes) {
      const int64_t low = std::max(mode.step, digit.stride);
      const int64_t high = std::min(mode.step * mode.size, digit.stride * digit.size);
      if (low >= high) continue;
      if (high % low != 0 || low % mode.step != 0 || low % digit.stride != 0) return std::nullopt;
      if (digit.stride * digit.size % high != 0) return std::nullopt;
      result.append(digit.dim, high / low, low / digit.stride * digit.step);
      covered *= high / low;
    }
    if (covered != mode.size) return std::nullopt;
  }
  return result;
}

Expr swizzle(const Expr& address, int row_bytes) {
  if (row_bytes == 0) return address;
  // Whole periods of the pattern stay outside the XOR, where they become immediate offsets.
  const int64_t period = int64_t{8} * row_bytes;
  Expr periods = floor_div(constant_term(address), period) * period;
  for (size_t i = 0; address->op == Op::Sum && i < address->operands.size(); i++) {
    const Expr term = address->operands[i] * address->integers[i];
    if (is_multiple(term, period)) periods = periods + term;
  }
  if ((address - periods)->range.min < 0) periods = 0;
  const Expr rest = address - periods;
  return periods + (rest ^ (rest / 128 % (row_bytes / 16) * 16));
}

std::string to_string(const Layout& layout, std::span<const std::string> names) {
  return join(layout.modes, " ", [&](const Mode& mode) {
    if (mode.dim == Mode::kNoDim) return format("_{}", mode.size);
    if (names.empty()) return format("{}{}", static_cast<char>('a' + mode.dim), mode.size);
    return format("{}{}", names[mode.dim], mode.size);
  });
}

}  // namespace convjit

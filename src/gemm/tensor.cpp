#include "gemm/tensor.h"

#include <algorithm>

#include "problem/problem.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace convjit {
namespace {

constexpr int kWorkspaceAlignment = 256;

constexpr int64_t kStrideGranule = 16;

// Sizes fall in two ranges, so that a kernel can know that they are small.
Range range_of(int64_t value) {
  constexpr int64_t kSmall = (int64_t{1} << 31) - 1;
  return {1, value <= kSmall ? kSmall : kUnbounded};
}

Expr bytes_of(const Expr& elements, Scalar type) {
  return bits(type) < 8 ? ceil_div(elements * bits(type), 8) : elements * bytes(type);
}

}  // namespace

Expr make_size(std::string name, int64_t value, bool exact, const Bucket& bucket) {
  if (exact || value <= 1) return value;
  return size_variable(std::move(name), value, range_of(value), bucket.multiple, bucket.typical);
}

Expr SymbolicTensor::padded_size(int dim) const {
  Expr size = 1;
  for (const Digit& digit : digits) size = digit.dim == dim ? size * digit.size : size;
  return size;
}

SymbolicTensor make_tensor(std::string name, int argument, const TensorFormat& format,
                           std::vector<Expr> sizes, int alignment) {
  SymbolicTensor tensor{.storage = {.name = std::move(name),
                                    .argument = argument,
                                    .type = format.type,
                                    .alignment = std::max(alignment, bytes(format.type))},
                        .sizes = std::move(sizes)};
  std::vector<Mode> modes = format.layout.modes;
  std::ranges::stable_sort(modes, {}, &Mode::stride);
  bool inner_sizes_vary = false;
  for (const Mode& mode : modes) {
    const Expr& whole = tensor.sizes[mode.dim];
    const bool outermost = mode.step * mode.size >= format.layout.size(mode.dim);
    if (mode.size == 1 && format.layout.size(mode.dim) > 1) continue;
    SymbolicTensor::Digit digit{mode.dim, mode.step, mode.size, mode.size == 1 ? 0 : mode.stride};
    if (outermost && ceil_div(present(whole), mode.step) == mode.size)
      digit.size = ceil_div(whole, mode.step);
    if (inner_sizes_vary && digit.stride != 0) {
      const SymbolicTensor::Digit& inner =
          *std::find_if(tensor.digits.rbegin(), tensor.digits.rend(),
                        [](const SymbolicTensor::Digit& other) { return other.stride != 0; });
      const Expr dense = inner.stride * inner.size;
      digit.stride =
          present(dense) == mode.stride
              ? dense
              : make_size(convjit::format("{}_stride{}", tensor.storage.name, mode.dim), mode.stride, false,
                          bucket_of(mode.stride, SizeKind::Count, kStrideGranule));
    }
    inner_sizes_vary = inner_sizes_vary || (digit.stride != 0 && !as_constant(digit.size));
    tensor.digits.push_back(std::move(digit));
  }
  Expr span = 1;
  for (const SymbolicTensor::Digit& digit : tensor.digits)
    span = digit.stride == span ? span * digit.size : span + (digit.size - 1) * digit.stride;
  tensor.storage.span = format.layout.span() == 0 ? 0 : bytes_of(span, format.type);
  return tensor;
}

std::vector<int> channels_last_order(int64_t rank, int channel) {
  std::vector<int> order{channel};
  for (int dim = static_cast<int>(rank) - 1; dim >= 0; dim--) {
    if (dim != channel) order.push_back(dim);
  }
  return order;
}

Storage WorkspaceSlices::allocate(std::string name, Scalar type, const Expr& elements) {
  Storage storage{.name = std::move(name),
                  .argument = argument::kWorkspace,
                  .type = type,
                  .start = bytes_,
                  .span = bytes_of(elements, type),
                  .alignment = kWorkspaceAlignment};
  bytes_ = bytes_ + ceil_div(storage.span, kWorkspaceAlignment) * kWorkspaceAlignment;
  return storage;
}

SymbolicTensor WorkspaceSlices::allocate(std::string name, Scalar type, std::vector<Expr> sizes,
                                         std::span<const int> order) {
  SymbolicTensor tensor{.sizes = std::move(sizes)};
  Expr stride = 1;
  for (const int dim : order) {
    tensor.digits.push_back({dim, 1, tensor.sizes[dim], tensor.sizes[dim] == 1 ? 0 : stride});
    stride = stride * tensor.sizes[dim];
  }
  tensor.storage = allocate(std::move(name), type, stride);
  return tensor;
}

View make_view(const SymbolicTensor& tensor, std::span<const Expr> indices, std::span<const Dim> dims) {
  if (tensor.read) return tensor.read(indices, dims);
  View view{.storage = tensor.storage};
  const auto whole_axis = [&](int dim, const Expr& stride) {
    const bool inside = stays_inside(indices[dim], tensor.sizes[dim], dims);
    if (inside && stride == 0) return;
    view.axes.push_back({indices[dim], tensor.sizes[dim], stride, inside ? Bound::Inside : Bound::Checked});
  };
  for (const SymbolicTensor::Digit& digit : tensor.digits) {
    if (!indices[digit.dim].defined()) continue;
    const auto of_dim = [&](const SymbolicTensor::Digit& other) { return other.dim == digit.dim; };
    if (std::count_if(tensor.digits.begin(), tensor.digits.end(), of_dim) == 1) {
      whole_axis(digit.dim, digit.stride);
      continue;
    }
    // A blocked dimension is an axis per digit, and one more that masks them all.
    const bool outermost = std::ranges::none_of(
        tensor.digits, [&](const auto& other) { return of_dim(other) && other.step > digit.step; });
    const Expr quotient = indices[digit.dim] / digit.step;
    view.axes.push_back(
        {outermost ? quotient : quotient % digit.size, digit.size, digit.stride, Bound::Ignored});
    if (!outermost) continue;
    const bool inside = stays_inside(indices[digit.dim], tensor.sizes[digit.dim], dims);
    view.axes.push_back(
        {indices[digit.dim], tensor.sizes[digit.dim], 0, inside ? Bound::Inside : Bound::Checked});
  }
  return view;
}

}  // namespace convjit

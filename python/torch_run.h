// What convjit does for one call of PyTorch's: the tensors to allocate, and the convolutions to run.
#pragma once

#include "convjit/convjit.hpp"
#include "torch_plans.h"

namespace convjit::pytorch {

using Sizes = std::vector<int64_t>;

// A plan names tensors by their slots: the call's three, then the three results.
constexpr int kGiven = 3, kSlots = 6;
using Given = std::array<TensorFacts, kGiven>;

Sizes dense_strides(std::span<const int64_t> sizes, bool channels_last);

// A new tensor for a slot. In a slot of the call's, it is a copy that replaces what was given.
struct Buffer {
  int slot;
  Sizes sizes;
  bool channels_last;
  Sizes strides = dense_strides(sizes, channels_last);
};

struct Step {
  Convolution convolution;
  std::array<int, 4> slots;  // of src, weights, bias and dst; -1 for none
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // they use one workspace in turn; with none, the results are zeros
};

// For a call that differs only in its activations' sizes. Nothing if it is one that convjit cannot take.
std::optional<Plan> resized(const Plan& plan, const Given& given);

// Nothing if an allocation fails.
std::optional<Results> run(const Plan& plan, const Given& given);

}  // namespace convjit::pytorch

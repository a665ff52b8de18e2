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

// From PyTorch's allocator, on the device of `like`. Returns its address, or null.
void* allocate(OwnedTensor& tensor, const TensorFacts& like, int32_t type, std::span<const int64_t> sizes,
               const int64_t* strides);

// The bytes by which its address passes that of a whole vector.
int64_t misalignment(const TensorFacts& tensor);

// The start of a workspace, in memory that has so many bytes to spare.
constexpr uintptr_t kWorkspaceAlignment = 256;
void* workspace_in(void* memory);

// On the tensor's device: on PyTorch's threads, or on its current stream. False if it cannot name that.
bool launch_beside(const TensorFacts& tensor, const Convolution& convolution, const Arguments& arguments);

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

#include "torch_run.h"

#include <omp.h>

#include <algorithm>

#include "launch.h"

namespace convjit::pytorch {

void* allocate(OwnedTensor& tensor, const TensorFacts& like, int32_t type, std::span<const int64_t> sizes,
               const int64_t* strides) {
  AtTensor* handle = nullptr;
  void* data = nullptr;
  if (library().empty_strided(std::ssize(sizes), sizes.data(), strides, type, like.device_type,
                              like.device_index, &handle) == 0) {
    tensor = OwnedTensor(handle);
    library().data(handle, &data);
  }
  return data;
}

int64_t misalignment(const TensorFacts& tensor) {
  constexpr uintptr_t kVectorAlignment = 16;
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) % kVectorAlignment);
}

void* workspace_in(void* memory) {
  return static_cast<char*>(memory) + -reinterpret_cast<uintptr_t>(memory) % kWorkspaceAlignment;
}

bool launch_beside(const TensorFacts& tensor, const Convolution& convolution, const Arguments& arguments) {
  if (tensor.device_type != library().cuda) {
    launch_on_torch_threads(convolution, arguments);
    return true;
  }
  void* stream = nullptr;
  if (library().current_stream(tensor.device_index, &stream) != 0) return false;
  launch(convolution, arguments, stream);
  return true;
}

Sizes dense_strides(std::span<const int64_t> sizes, bool channels_last) {
  Sizes strides(sizes.size());
  int64_t step = 1;
  const auto place = [&](size_t dim) {
    strides[dim] = std::exchange(step, step * std::max<int64_t>(sizes[dim], 1));
  };
  if (channels_last) place(1);
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (dim != 1 || !channels_last) place(dim);
  }
  return strides;
}

std::optional<Plan> resized(const Plan& plan, const Given& given) {
  constexpr int kThird = 2;
  if (given[0].device_type != library().cuda) omp_set_num_threads(library().thread_count());
  Plan result{plan.buffers};
  for (const auto& [convolution, slots] : plan.steps) {
    // src is the input or its gradient, or else the output's gradient, which a bias's is summed from.
    const std::span<const int64_t> sizes = given[slots[0] == kThird ? kThird : 0].sizes;
    try {
      result.steps.push_back({convolution.resized({sizes.begin(), sizes.end()}), slots});
    } catch (const Error&) {
      return std::nullopt;
    }
    const Convolution& made = result.steps.back().convolution;
    if (slots[3] == kThird && !std::ranges::equal(made.dst().sizes, given[kThird].sizes)) return std::nullopt;
    for (Buffer& buffer : result.buffers) {
      if (buffer.slot != slots[0] && buffer.slot != slots[3]) continue;
      buffer = {buffer.slot, (buffer.slot == slots[0] ? made.src() : made.dst()).sizes, buffer.channels_last};
    }
  }
  return result;
}

// Copies and the workspace may be freed while the kernels run: the allocator reuses their memory only for
// later work on the same stream.
std::optional<Results> run(const Plan& plan, const Given& given) {
  const Library& torch = library();
  const TensorFacts& input = given[0];
  std::array<OwnedTensor, kSlots> made;
  std::array<void*, kSlots> addresses = {given[0].data, given[1].data, given[2].data};
  for (const auto& [slot, sizes, channels_last, strides] : plan.buffers) {
    addresses[slot] = allocate(made[slot], input, input.type, sizes, strides.data());
    if (addresses[slot] == nullptr) return {};
    if (slot < kGiven && torch.copy(made[slot].get(), given[slot].handle, 0) != 0) return {};
    if (plan.steps.empty() && torch.zero(made[slot].get()) != 0) return {};
  }

  OwnedTensor scratch;
  void* workspace = nullptr;
  size_t needed = 0;
  for (const Step& step : plan.steps) needed = std::max(needed, step.convolution.workspace_bytes());
  if (needed > 0) {
    const int64_t size = static_cast<int64_t>(needed + kWorkspaceAlignment), stride = 1;
    workspace = allocate(scratch, input, torch.uint8, {&size, 1}, &stride);
    if (workspace == nullptr) return {};
    workspace = workspace_in(workspace);
  }

  for (const auto& [convolution, slots] : plan.steps) {
    const auto at = [&](int slot) { return slot < 0 ? nullptr : addresses[slot]; };
    const Arguments arguments{at(slots[0]), at(slots[1]), at(slots[2]), at(slots[3]), workspace};
    if (!launch_beside(input, convolution, arguments)) return {};
  }
  return Results{std::move(made[kGiven]), std::move(made[kGiven + 1]), std::move(made[kGiven + 2])};
}

}  // namespace convjit::pytorch

// Runs a convolution as a Python process needs it: safely inside a CUDA graph, or on PyTorch's threads.
#pragma once

#include "convjit/convjit.hpp"

namespace convjit {

// A CUDA graph may launch its kernels at any later time, and nothing says when it is destroyed. So a
// convolution that runs while `stream` is being captured is pinned: it lives as long as the process.
void launch(const Convolution& convolution, const Arguments& arguments, void* stream);
size_t pinned_count();

// For a CPU convolution that was made for PyTorch's present number of threads. Recent versions of PyTorch
// share convjit's OpenMP, and then this is an ordinary run. 2.6 carries a copy under another name.
void launch_on_torch_threads(const Convolution& convolution, const Arguments& arguments);

}  // namespace convjit

// A layer that another program describes by its sizes and paddings, in the words of a batch file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "problem/problem.h"

namespace convjit {

// `layer` lacks its output sizes. Each axis has its padding at both ends, and a transposed one then grows by
// its `output_padding`. The words are --conv or --deconv, then `options`, and last the descriptor.
std::vector<std::string> layer_words(Problem layer, const std::vector<int64_t>& output_padding,
                                     std::vector<std::string> options);

// The weights of PyTorch and MIOpen. Those of a transposed layer start with its input channels.
std::string framework_weights_tag(const Problem& layer, bool channels_last);

}  // namespace convjit

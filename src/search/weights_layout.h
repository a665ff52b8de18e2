// The format that weights of `any` layout take. Callers pack them once and use them at every size, so it
// belongs to the layer: it is what the model picks for an example of the layer at typical sizes, and the
// search at the real sizes takes it as given.
#pragma once

#include "search/ranking.h"

namespace convjit {

// Only `weights` and `winograd` are set. They depend on the direction, the types, the channels, the filter
// and its steps, and never on sizes, padding, the activations' layouts or the number of threads.
Formulation layer_layout(const Problem& problem, const Target& target, const SearchOptions& options);

// Ranks as rank() does, but every tiling gives weights of `any` layout the layer's.
Ranking rank_in_layer_layout(const Problem& problem, const Target& target, const SearchOptions& options,
                             Effort effort);

}  // namespace convjit

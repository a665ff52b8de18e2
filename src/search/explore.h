// Finds the fast points of schemes' grids without proposing them all.
//
// A few points of every grid are tried. Then the most promising grids are descended: along each axis in turn,
// the best point of the line through the best so far takes its place.
#pragma once

#include <functional>
#include <span>

#include "schemes/schemes.h"

namespace convjit {

// Runs a point's proposals, and returns the least time among them, or infinity.
using Probe = std::function<double(const Grid&, std::span<const int> point)>;

void visit_all(std::span<const Grid> grids, const Probe& probe);
// `known_us` is the best time that other schemes have reached.
void visit_promising(std::span<const Grid> grids, const Probe& probe, double known_us);

}  // namespace convjit

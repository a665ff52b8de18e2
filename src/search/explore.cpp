#include "search/explore.h"

#include <algorithm>

#include <limits>
#include <numeric>

namespace convjit {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
// With these, the result is about 1% slower by the model than the best of all points.
constexpr int kFirstSamples = 2;
constexpr int kKept = 5;
constexpr int kMoreSamples = 25;  // among all that are kept
constexpr int kDescended = 3;
constexpr double kBehind = 1.25;  // a descent seldom gains more

class Walker {
 public:
  Walker(const Grid& grid, const Probe& probe)
      : grid_(&grid),
        probe_(&probe),
        tried_(std::reduce(grid.extents.begin(), grid.extents.end(), size_t{1}, std::multiplies()), false),
        point_(grid.extents.size()) {}

  int size() const { return static_cast<int>(tried_.size()); }
  double best_us() const { return best_us_; }

  // Whether the point has a tiling that passes the checks, and had not been tried.
  bool visit(int number) {
    if (tried_[number]) return false;
    tried_[number] = true;
    for (size_t axis = 0, rest = number; axis < point_.size(); rest /= grid_->extents[axis++])
      point_[axis] = static_cast<int>(rest % grid_->extents[axis]);
    const double us = (*probe_)(*grid_, point_);
    if (us < best_us_) {
      best_us_ = us;
      best_ = number;
    }
    return us < kNever;
  }

  // A stride near the golden section spreads any run of samples evenly.
  void sample(int count) {
    int stride = std::max(1, static_cast<int>(size() * 0.618));
    while (std::gcd(stride, size()) > 1) stride++;
    for (; count > 0 && sampled_ < size(); sampled_++)
      count -= visit(static_cast<int>((size() / 2 + int64_t{sampled_} * stride) % size())) ? 1 : 0;
  }

  void descend() {
    for (int start = -1; start != best_;) {
      start = best_;
      int stride = 1;
      for (const size_t count : grid_->extents) {
        const int extent = static_cast<int>(count);
        const int first = best_ - best_ / stride % extent * stride;
        for (int i = 0; i < extent; i++) visit(first + i * stride);
        stride *= extent;
      }
    }
  }

 private:
  const Grid* grid_;
  const Probe* probe_;
  std::vector<bool> tried_;
  std::vector<int> point_;
  int sampled_ = 0;
  int best_ = -1;
  double best_us_ = kNever;
};

}  // namespace

void visit_all(std::span<const Grid> grids, const Probe& probe) {
  for (const Grid& grid : grids) {
    Walker walker(grid, probe);
    for (int number = 0; number < walker.size(); number++) walker.visit(number);
  }
}

void visit_promising(std::span<const Grid> grids, const Probe& probe, double known_us) {
  std::vector<Walker> walkers;
  for (const Grid& grid : grids) walkers.emplace_back(grid, probe).sample(kFirstSamples);
  const auto keep = [&](int count) {
    std::ranges::stable_sort(walkers, {}, &Walker::best_us);
    if (std::ssize(walkers) > count) walkers.erase(walkers.begin() + count, walkers.end());
  };
  keep(kKept);
  for (Walker& walker : walkers) walker.sample(kMoreSamples / static_cast<int>(walkers.size()));
  keep(kDescended);
  for (Walker& walker : walkers) {
    if (walker.best_us() > kBehind * known_us) break;
    walker.descend();
    known_us = std::min(known_us, walker.best_us());
  }
}

}  // namespace convjit

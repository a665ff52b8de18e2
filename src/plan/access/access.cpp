#include "plan/access/access.h"

#include <algorithm>
#include <bit>
#include <map>

namespace convjit {
namespace {

// One axis at one point: `rests[rest] + shift`.
struct Coordinate {
  int64_t rest = 0;
  int64_t shift = 0;
  auto operator<=>(const Coordinate&) const = default;
};

// Evaluates an axis at many points, with symbolic work only along dimensions in which it is not affine.
class AxisAtPoints {
 public:
  AxisAtPoints(const Axis& axis, const Position& position) : axis_(axis), position_(position) {
    factors_.reserve(position.variables.size());
    for (const Expr& variable : position.variables) factors_.push_back(coefficient(axis.index, variable));
  }

  Coordinate at(const Point& point) {
    Point key;
    int64_t shift = 0;
    for (size_t i = 0; i < point.size(); i++) {
      if (factors_[i]) {
        shift += *factors_[i] * point[i];
      } else {
        key.push_back(point[i]);
      }
    }
    const auto [entry, fresh] = known_.try_emplace(std::move(key));
    if (fresh) entry->second = evaluate_at(point);
    return {entry->second.rest, entry->second.shift + shift};
  }

  Expr index(Coordinate c) const { return rests_[c.rest] + c.shift; }

  const Expr& test(Coordinate c) {
    const auto [entry, fresh] = tests_.try_emplace(c);
    if (fresh) entry->second = axis_.is_checked() ? within(index(c), axis_.extent) : boolean(true);
    return entry->second;
  }

  const Axis& axis() const { return axis_; }

 private:
  Coordinate evaluate_at(const Point& point) {
    ExprMap<Expr> values;
    for (size_t i = 0; i < point.size(); i++) {
      if (factors_[i] != 0) values[position_.variables[i]] = position_.base[i] + (factors_[i] ? 0 : point[i]);
    }
    const Expr index = substitute(axis_.index, values);
    const Expr rest = index - constant_term(index);
    const int64_t found = std::find(rests_.begin(), rests_.end(), rest) - rests_.begin();
    if (found == static_cast<int64_t>(rests_.size())) rests_.push_back(rest);
    return {found, constant_term(index)};
  }

  const Axis& axis_;
  const Position& position_;
  std::vector<std::optional<int64_t>> factors_;
  std::vector<Expr> rests_;
  std::map<Point, Coordinate> known_;
  std::map<Coordinate, Expr> tests_;
};

// An element. Those of one line are a known number of elements apart.
struct Site {
  std::vector<Coordinate> line;
  int64_t position = 0;
  std::vector<Coordinate> tested;  // by axis; the default where there is nothing to test
  auto operator<=>(const Site&) const = default;
};

class AccessPlanner {
 public:
  AccessPlanner(const View& view, const Position& position, const Target& target)
      : view_(view),
        target_(target),
        element_bytes_(bytes(view.storage.type)),
        packed_(view.storage.type == Scalar::E2M1),
        free_vectors_(target.lane_masks && target.unaligned_vectors && !packed_),
        access_{.storage = view.storage} {
    axes_.reserve(view.axes.size());
    for (const Axis& axis : view.axes) axes_.emplace_back(axis, position);
  }

  Access plan(std::span<const Group> groups) && {
    std::vector<std::vector<Entry*>> entries;
    for (const Group& group : groups) {
      std::vector<Entry*>& lanes = entries.emplace_back();
      for (const Point& point : group) lanes.push_back(enter(point));
    }
    access_.groups.resize(groups.size());
    for (size_t g = 0; g < groups.size(); g++) {
      if (free_vectors_ && place_whole(entries[g], access_.groups[g])) continue;
      for (Entry* entry : entries[g]) {
        if (entry != nullptr) entry->second.wanted = true;
      }
    }
    cover_runs();
    for (size_t g = 0; g < groups.size(); g++) {
      if (!access_.groups[g].empty()) continue;
      for (const Entry* entry : entries[g])
        access_.groups[g].push_back(entry != nullptr ? entry->second.place : LaneSource{});
    }
    return std::move(access_);
  }

 private:
  struct State {
    bool wanted = false;
    LaneSource place;
  };
  using Entry = std::pair<const Site, State>;

  Entry* enter(const Point& point) {
    Site site;
    site.line.reserve(axes_.size());
    site.tested.reserve(axes_.size());
    for (AxisAtPoints& axis : axes_) {
      const Coordinate c = axis.at(point);
      if (axis.axis().is_checked() && is_false(axis.test(c))) return nullptr;
      const std::optional<int64_t> stride = as_constant(axis.axis().stride);
      site.line.push_back(stride ? Coordinate{c.rest, 0} : c);
      site.position += stride.value_or(0) * c.shift;
      site.tested.push_back(axis.axis().is_checked() ? c : Coordinate{});
    }
    return &*sites_.try_emplace(std::move(site)).first;
  }

  // The lanes for which a test stays the same.
  static size_t period_of(std::span<Entry* const> lanes, size_t axis) {
    const auto moved = [&](const Entry* lane) {
      return lane->first.tested[axis] != lanes[0]->first.tested[axis];
    };
    return std::ranges::find_if(lanes, moved) - lanes.begin();
  }

  // How many of `lanes` make one vector: they are neighbours, and each test is constant or moves along with
  // them. A range of lanes can also serve a test that moves once every few lanes, as a pixel's over channels.
  size_t run_of(std::span<Entry* const> lanes) {
    const Site& first = lanes[0]->first;
    size_t run = 1;
    while (run < lanes.size() && lanes[run]->first.line == first.line &&
           lanes[run]->first.position == first.position + static_cast<int64_t>(run))
      run++;
    for (size_t a = 0; a < axes_.size() && run > 1; a++) {
      const size_t period = period_of(lanes.first(run), a);
      size_t even = period;
      while (even < run && (period == 1 || free_vectors_) &&
             lanes[even]->first.tested[a].shift ==
                 first.tested[a].shift + static_cast<int64_t>(even / period))
        even++;
      size_t certain = 0;
      while (free_vectors_ && even < run && certain < run &&
             is_true(axes_[a].test(lanes[certain]->first.tested[a])))
        certain++;
      run = std::max(even, certain);
    }
    return run;
  }

  // Where vectors need no alignment, loading a group as it is beats shuffling it out of wider ones.
  bool place_whole(std::vector<Entry*> lanes, std::vector<LaneSource>& places) {
    const size_t wanted = lanes.size();
    // A broadcast repeats one element, or a few neighbours.
    const size_t period = std::find(lanes.begin() + 1, lanes.end(), lanes[0]) - lanes.begin();
    const bool repeats = period < wanted && std::equal(lanes.begin() + static_cast<ptrdiff_t>(period),
                                                       lanes.end(), lanes.begin());
    if (repeats) lanes.resize(period);
    while (!lanes.empty() && lanes.back() == nullptr) lanes.pop_back();
    if (std::ranges::count(lanes, nullptr) > 0 || (!lanes.empty() && run_of(lanes) < lanes.size()))
      return false;
    places.resize(wanted);
    if (lanes.empty()) return true;
    const auto [entry, fresh] =
        whole_.try_emplace({lanes.front(), lanes.back()}, static_cast<int>(access_.transfers.size()));
    if (fresh) add_transfer(lanes);
    for (size_t i = 0; i < wanted; i++) {
      const size_t lane = repeats ? i % period : i;
      if (lane < lanes.size()) places[i] = {entry->second, static_cast<int>(lane)};
    }
    return true;
  }

  void cover_runs() {
    std::vector<Entry*> wanted;
    for (Entry& entry : sites_) {
      if (entry.second.wanted) wanted.push_back(&entry);
    }
    const size_t widest = std::max(1, target_.vector_bytes / element_bytes_);
    for (size_t at = 0; at < wanted.size();) {
      const Site& first = wanted[at]->first;
      size_t run = run_of(std::span(wanted).subspan(at, std::min(widest, wanted.size() - at)));
      if (!free_vectors_) {
        run = std::bit_floor(run);
        while (run > 1 && !is_legal(first, wanted[at + run - 1]->first, static_cast<int>(run))) run /= 2;
      }
      for (size_t i = 0; i < run; i++)
        wanted[at + i]->second.place = {static_cast<int>(access_.transfers.size()), static_cast<int>(i)};
      add_transfer(std::span(wanted).subspan(at, run));
      at += run;
    }
  }

  const Expr& line_start(const Site& site) {
    const auto [entry, fresh] = line_starts_.try_emplace(site.line, 0);
    for (size_t a = 0; fresh && a < axes_.size(); a++) {
      entry->second = entry->second + axes_[a].index(site.line[a]) * axes_[a].axis().stride;
    }
    return entry->second;
  }

  bool is_legal(const Site& first, const Site& last, int lanes) {
    if (view_.storage.alignment < lanes * bits(view_.storage.type) / 8 ||
        !is_multiple(line_start(first) + first.position, lanes))
      return false;
    for (size_t a = 0; a < axes_.size(); a++) {
      if (axes_[a].axis().is_checked() && axes_[a].test(first.tested[a]) != axes_[a].test(last.tested[a]))
        return false;
    }
    return true;
  }

  void add_transfer(std::span<Entry* const> run) {
    const Site& first = run.front()->first;
    const Site& last = run.back()->first;
    const int lanes = static_cast<int>(run.size());
    const Expr element = line_start(first) + first.position;
    Transfer transfer{swizzle(packed_ ? element / 2 : element * element_bytes_, view_.storage.swizzle_bytes),
                      lanes};
    VectorTransfer active;
    for (size_t a = 0; a < axes_.size(); a++) {
      if (!axes_[a].axis().is_checked()) continue;
      const Expr test = axes_[a].test(first.tested[a]);
      if (test == axes_[a].test(last.tested[a])) {
        transfer.predicate = transfer.predicate & test;
        continue;
      }
      const auto period = static_cast<int64_t>(period_of(run, a));
      const Expr index = axes_[a].index(first.tested[a]) * period;
      const Expr end = axes_[a].axis().extent * period - index;
      if (index->range.min < 0)
        active.first = active.first.defined() ? max(active.first, 0 - index) : 0 - index;
      if (end->range.min < lanes) active.end = active.end.defined() ? min(active.end, end) : end;
    }
    transfer.kind = std::move(active);
    if (packed_) transfer.kind = NibbleTransfer{lanes == 1 ? element % 2 : Expr()};
    access_.transfers.push_back(std::move(transfer));
  }

  const View& view_;
  const Target& target_;
  int element_bytes_;
  bool packed_;        // two elements to a byte
  bool free_vectors_;  // They may start anywhere, and have any range of active lanes.
  std::vector<AxisAtPoints> axes_;
  std::map<Site, State> sites_;
  std::map<std::vector<Coordinate>, Expr> line_starts_;
  std::map<std::pair<const Entry*, const Entry*>, int> whole_;
  Access access_;
};

// How many matrices from `at` one instruction moves: their corners must form a parallelogram.
int matrices_at(const std::vector<Point>& corners, size_t at) {
  if (at + 4 <= corners.size() && corners[at] + corners[at + 3] == corners[at + 1] + corners[at + 2])
    return 4;
  return at + 2 <= corners.size() ? 2 : 1;
}

std::optional<Transfer> matrix_transfer(const View& view, Position position, const Matrices& matrices,
                                        size_t at, bool transposed, const Target& target) {
  const int count = matrices_at(matrices.corners, at);
  const int rank = static_cast<int>(position.base.size());
  const Point& corner = matrices.corners[at];
  position.base =
      position.base + (transposed ? matrices.inner : matrices.outer).point(matrices.lane % 8, rank);
  for (int dim = 0; dim < rank; dim++) {
    for (int bit = 1; bit < count; bit *= 2) {
      position.base[dim] = position.base[dim] +
                           matrices.lane / (8 * bit) % 2 * (matrices.corners[at + bit][dim] - corner[dim]);
    }
  }
  const Layout& along = transposed ? matrices.outer : matrices.inner;
  Group row;
  for (int64_t i = 0; i < along.size(); i++) row.push_back(corner + along.point(i, rank));
  Access access = plan_access(view, position, {&row, 1}, target);
  if (access.transfers.size() != 1 || access.transfers[0].lanes != along.size() ||
      !is_true(access.transfers[0].predicate) ||
      !std::is_sorted(access.groups[0].begin(), access.groups[0].end())) {
    return std::nullopt;
  }
  return Transfer{.offset = access.transfers[0].offset,
                  .lanes = count * 4 / bytes(view.storage.type),
                  .kind = MatrixTransfer{count, transposed}};
}

}  // namespace

Point operator+(Point a, const Point& b) {
  for (size_t i = 0; i < a.size(); i++) a[i] += b[i];
  return a;
}

std::vector<Expr> operator+(std::vector<Expr> a, const std::vector<Expr>& b) {
  for (size_t i = 0; i < a.size(); i++) a[i] = a[i] + b[i];
  return a;
}

Access plan_access(const View& view, const Position& position, std::span<const Group> groups,
                   const Target& target) {
  if (view.segments != 0) return plan_access(with_segments_summed(view), position, groups, target);
  Access access = AccessPlanner(view, position, target).plan(groups);
  access.value = view.value;
  access.element = view.element;
  for (const Input& input : view.inputs)
    access.inputs.emplace_back(plan_access(input.view, position, groups, target)).variable = input.variable;
  return access;
}

std::optional<Access> plan_matrix_access(const View& view, const Position& position, const Matrices& matrices,
                                         int per_group, const Target& target) {
  if (view.storage.argument != Storage::kShared) return std::nullopt;
  const int per_matrix = 4 / bytes(view.storage.type);
  Access access{.storage = view.storage,
                .groups = std::vector<std::vector<LaneSource>>(matrices.corners.size() / per_group)};
  bool transposed = false;
  for (size_t at = 0; at < matrices.corners.size();) {
    std::optional<Transfer> transfer = matrix_transfer(view, position, matrices, at, transposed, target);
    if (!transfer && !transposed && per_matrix == 2) {
      transposed = true;
      continue;
    }
    if (!transfer) return std::nullopt;
    for (int lane = 0; lane < transfer->lanes; lane++) {
      access.groups[(at + lane / per_matrix) / per_group].push_back(
          {static_cast<int>(access.transfers.size()), lane});
    }
    at += std::get<MatrixTransfer>(transfer->kind).count;
    access.transfers.push_back(std::move(*transfer));
  }
  return access;
}

}  // namespace convjit

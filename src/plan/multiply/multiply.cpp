#include "plan/multiply/multiply.h"

#include <algorithm>
#include <map>

#include "outline/registers.h"
#include "plan/access/warp_access.h"
#include "plan/multiply/descriptor.h"
#include "plan/multiply/transform.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

// Numbers the distinct projections of points onto the dimensions that an operand spans. Given its `halo`,
// those that lie at one place there count as one.
class Corners {
 public:
  Corners(const Gemm& gemm, Operand operand, const SharedTile* halo = nullptr)
      : gemm_(gemm), operand_(operand), halo_(halo) {}

  int add(Point point) {
    for (size_t d = 0; d < point.size(); d++) point[d] = spans(operand_, gemm_.dims[d].role) ? point[d] : 0;
    const auto [entry, fresh] = numbers_.try_emplace(halo_ != nullptr ? halo_->place_of(point) : point,
                                                     static_cast<int>(points.size()));
    if (fresh) points.push_back(std::move(point));
    return entry->second;
  }

  std::vector<Point> points;

 private:
  const Gemm& gemm_;
  Operand operand_;
  const SharedTile* halo_;
  std::map<Point, int> numbers_;
};

std::vector<Group> groups_at(std::span<const Point> corners, const Layout& values) {
  std::vector<Group> groups;
  for (const Point& corner : corners) {
    Group& group = groups.emplace_back();
    for (int64_t v = 0; v < values.size(); v++)
      group.push_back(corner + values.point(v, static_cast<int>(corner.size())));
  }
  return groups;
}

Access plan_fragment_read(const Frame& frame, const Fragment& fragment, const OperandSource& source,
                          std::span<const Point> corners, Use use) {
  Position position = source.position;
  if (!frame.target.load_matrices) {
    position.base = position.base + frame.over_dims(fragment.threads).point(frame.lane, frame.nest.rank);
    return plan_warp_access(frame, source.view, position,
                            groups_at(corners, frame.over_dims(fragment.values)), use);
  }
  const Matrices matrices = matrices_of(frame, fragment, corners, position);
  const int per_group = static_cast<int>(matrices.corners.size() / corners.size());
  if (std::optional<Access> access =
          plan_matrix_access(source.view, position, matrices, per_group, frame.target))
    return std::move(*access);
  position.base = source.position.base + frame.over_dims(fragment.threads).point(frame.lane, frame.nest.rank);
  return plan_access(source.view, position, groups_at(corners, frame.over_dims(fragment.values)),
                     frame.target);
}

// Groups of equal sources have equal values.
void list_sources(const Access& access, int group, std::vector<LaneSource>& places) {
  places.insert(places.end(), access.groups[group].begin(), access.groups[group].end());
  for (const Access& input : access.inputs) list_sources(input, group, places);
}

// Makes products name the first of equal groups, drops those with a factor that is provably zero, and
// orders the rest so that each value of the more numerous operand is used up before the next is read.
void order_products(Multiply& multiply) {
  std::array<size_t, 2> distinct{};
  for (size_t r = 0; r < multiply.reads.size(); r++) {
    const std::vector<std::vector<LaneSource>>& groups = multiply.reads[r].access.groups;
    std::map<std::vector<LaneSource>, int> first;
    for (Multiply::Product& product : multiply.products) {
      std::vector<LaneSource> places;
      list_sources(multiply.reads[r].access, product.groups[r], places);
      product.groups[r] = first.try_emplace(std::move(places), product.groups[r]).first->second;
    }
    distinct[r] = first.size();
    std::erase_if(multiply.products, [&](const Multiply::Product& product) {
      return std::ranges::all_of(groups[product.groups[r]], [](const LaneSource& place) {
        return place.transfer == LaneSource::kNowhere;
      });
    });
  }
  const size_t leader = distinct[1] > distinct[0] ? 1 : 0;
  std::ranges::stable_sort(multiply.products, {},
                           [&](const Multiply::Product& product) { return product.groups[leader]; });
}

// Sums that meet the same right factors share a correction.
DotMultiply plan_dot(const Dot& dot, const Multiply& multiply) {
  DotMultiply planned{dot};
  if (!dot.flips()) return planned;
  std::vector<std::vector<int>> factors(multiply.sums.size());
  for (const Multiply::Product& product : multiply.products)
    factors[product.sum].push_back(product.groups[1]);
  std::map<std::vector<int>, int> known;
  for (std::vector<int>& groups : factors) {
    std::ranges::sort(groups);
    const auto [entry, fresh] = known.try_emplace(std::move(groups), static_cast<int>(known.size()));
    planned.correction_of.push_back(entry->second);
    planned.keeps_correction.push_back(fresh);
  }
  planned.corrections = static_cast<int>(known.size());
  return planned;
}

// The left or the right operand.
struct Side {
  Operand operand;
  const OperandSource& source;
  std::span<const Point> corners;

  Scalar type() const { return source.view.storage.type; }
};

// Each of these completes a multiply that has its sums and products.

Multiply with_vectors(Multiply multiply, const Frame& frame, std::span<const Side> sides,
                      const Layout& lanes) {
  const std::optional<Dot>& dot = frame.multiplier().dot;
  for (const Side& side : sides) {
    multiply.reads.push_back({plan_warp_access(frame, side.source.view, side.source.position,
                                               groups_at(side.corners, lanes), Use::Load),
                              factor_type(frame.gemm, dot, side.operand),
                              frame.tiling.hold_of(side.operand)});
  }
  if (sides.empty()) multiply.products.clear();
  if (sides.size() == 2) multiply.prefetches = plan_panel_prefetch(frame, multiply.reads[1].access);
  order_products(multiply);
  if (const std::optional<Dot> used = dot ? dot : widened_dot_product(frame.gemm, frame.target))
    multiply.kind = plan_dot(*used, multiply);
  return multiply;
}

Access read_fragments(const Frame& frame, std::span<const Side> sides, size_t i) {
  Access read = plan_fragment_read(frame, frame.fragments.operands[i], sides[i].source, sides[i].corners,
                                   i == 0 ? Use::Load : Use::LoadRight);
  read.rounds_to_tf32 = sides[i].type() == Scalar::F32 && !sides[i].source.is_rounded();
  return read;
}

Multiply with_fragments(Multiply multiply, const Frame& frame, std::span<const Side> sides) {
  const bool dpasw = frame.matrix()->opcode == MatrixOpcode::Dpasw;
  std::array reads{read_fragments(frame, sides, 0), read_fragments(frame, sides, 1)};
  const Scalar left = sides[0].type();
  const Scalar right = sides[1].type();
  multiply.kind = FragmentMultiply{
      frame.matrix()->is_systolic()
          ? Instruction(instruction::Dpas{left, right, frame.target.lanes, dpasw, frame.matrix()->rows})
          : instruction::MmaSync{left, right}};
  multiply.prefetches = plan_prefetches(frame, reads);
  for (size_t i = 0; i < 2; i++)
    multiply.reads.push_back({std::move(reads[i]), sides[i].type(), frame.tiling.hold_of(sides[i].operand)});
  return multiply;
}

// Orders the products so that each gathered fragment is used up at once, and cuts them into batches.
std::vector<size_t> order_in_batches(Multiply& multiply, int fragments) {
  const auto fragment_of = [](const Multiply::Product& product) { return product.groups[0]; };
  std::vector<Multiply::Product>& products = multiply.products;
  std::ranges::stable_sort(products, {}, fragment_of);
  std::vector<size_t> ends;
  for (size_t i = 1, seen = 1; i < products.size(); i++) {
    if (fragment_of(products[i]) != fragment_of(products[i - 1]) && seen++ % fragments == 0)
      ends.push_back(i);
  }
  ends.push_back(products.size());
  return ends;
}

Result<Multiply> with_descriptors(Multiply multiply, const Frame& frame, std::span<const Side> sides) {
  const Multiplier& multiplier = frame.multiplier();
  std::array<std::optional<instruction::MatrixInShared>, 2> layouts;
  for (size_t i = 0; i < 2; i++) {
    if (multiplier.gathers(sides[i].operand)) {
      multiply.reads.push_back({read_fragments(frame, sides, i), sides[i].type()});
      continue;
    }
    const OperandSource& source = sides[i].source;
    Result<Described> described = describe(source.staged.value(), source.position, frame.digits[i],
                                           frame.digits[kDepth], sides[i].corners);
    if (!described) return reject("{}: {}", source.view.storage.name, described.rejection().reason);
    layouts[i] = described->layout;
    multiply.reads.push_back({std::move(described->starts), sides[i].type()});
  }
  const auto columns = static_cast<int>(frame.nest.count(Binding::Columns));
  SharedMultiply kind{{sides[0].type(), sides[1].type(), columns, layouts[0], layouts[1].value()}};
  if (multiplier.gathers()) kind.batch_ends = order_in_batches(multiply, gathered_fragments(multiplier));
  multiply.kind = std::move(kind);
  return multiply;
}

}  // namespace

Matrices matrices_of(const Frame& frame, const Fragment& fragment, std::span<const Point> corners,
                     Position& position) {
  // A fragment's first value digit and first two thread digits are one matrix.
  const Mode& word = fragment.values.modes[0];
  Layout inner;
  Layout outer;
  Layout others;
  Layout warps;
  inner.append(word.dim, word.size * fragment.threads.modes[0].size, 1);
  outer.append(fragment.threads.modes[1].dim, fragment.threads.modes[1].size, fragment.threads.modes[1].step);
  for (const Mode& mode : std::span(fragment.values.modes).subspan(1))
    others.append(mode.dim, mode.size, mode.step);
  for (const Mode& mode : std::span(fragment.threads.modes).subspan(2))
    warps.append(mode.dim, mode.size, mode.step);
  position.base =
      position.base + frame.over_dims(warps).point(frame.lane / frame.target.lanes, frame.nest.rank);
  Matrices matrices{frame.over_dims(outer), frame.over_dims(inner), {}, frame.lane % frame.target.lanes};
  for (const Group& group : groups_at(corners, frame.over_dims(others)))
    matrices.corners.insert(matrices.corners.end(), group.begin(), group.end());
  return matrices;
}

bool meets_missing_taps(const Frame& frame, const Multiply& multiply, const OperandSource& b) {
  const View& view = frame.gemm.b.value();
  if (!view.is_ragged()) return false;
  if (b.staged || frame.matrix()) return true;
  // A tap that is known to be missing is not read, and order_products() has dropped its products unless they
  // share a vector with others.
  for (const Axis& axis : view.axes) {
    for (int d = 0; axis.bound == Bound::Ragged && d < frame.nest.rank; d++) {
      if (uses(axis.index, frame.gemm.dims[d].index) && b.position.base[d] != 0) return true;
    }
  }
  return std::ranges::any_of(multiply.products, [&](const Multiply::Product& product) {
    return std::ranges::count(multiply.reads[1].access.groups[product.groups[1]], LaneSource::kNowhere,
                              &LaneSource::transfer) > 0;
  });
}

Result<Multiply> plan_multiply(const Frame& frame, std::span<const OperandSource> sources) {
  const Gemm& gemm = frame.gemm;
  if (!gemm.transforms.empty()) return plan_transforms(frame, sources[0]);
  const Multiplier& multiplier = frame.multiplier();
  const int rank = frame.nest.rank;
  const Layout values = frame.matrix() ? frame.over_dims(frame.fragments.sum.values) : frame.digits[kColumn];
  Multiply multiply{.elements = values,
                    .sums_base = frame.matrix()
                                     ? frame.over_dims(frame.fragments.sum.threads).point(frame.lane, rank)
                                     : std::vector<Expr>(rank, 0),
                    .depth = static_cast<int>(multiplier.sum_type.lanes / values.size())};
  Corners sums(gemm, Operand::C);
  const SharedTile* gathered =
      multiplier.gathers() ? &sources[static_cast<int>(multiplier.left)].staged.value() : nullptr;
  std::array corners{Corners(gemm, multiplier.operand(0), gathered), Corners(gemm, multiplier.operand(1))};
  const Layout unrolled = frame.nest.layout(Binding::Unroll);
  for (int64_t i = 0; i < unrolled.size(); i++) {
    const Point point = unrolled.point(i, rank);
    multiply.products.push_back({sums.add(point), {corners[0].add(point), corners[1].add(point)}});
  }
  multiply.sums = groups_at(sums.points, values);
  for (const Mode& mode : unrolled.modes) {
    if (gemm.dims[mode.dim].role != Role::K) multiply.elements.append(mode.dim, mode.size, mode.step);
  }
  std::vector<Side> sides;
  for (int i = 0; i < std::ssize(sources); i++)
    sides.push_back(
        {multiplier.operand(i), sources[static_cast<int>(multiplier.operand(i))], corners[i].points});
  if (multiplier.reads_shared()) return with_descriptors(std::move(multiply), frame, sides);
  if (frame.matrix()) return with_fragments(std::move(multiply), frame, sides);
  Layout lanes = frame.digits[kDepth];
  for (const Mode& mode : values.modes) lanes.append(mode.dim, mode.size, mode.step);
  return with_vectors(std::move(multiply), frame, sides, lanes);
}

}  // namespace convjit

#include "plan/multiply/multiply.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "plan/access/warp_access.h"
#include "plan/multiply/descriptor.h"
#include "plan/pairs.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

Operand other(Operand operand) { return operand == Operand::A ? Operand::B : Operand::A; }

bool all_have_role(const Gemm& gemm, const Layout& layout, Role role) {
  return std::all_of(layout.modes.begin(), layout.modes.end(),
                     [&](const Mode& mode) { return gemm.dims[mode.dim].role == role; });
}

// Numbers the distinct projections of points onto the dimensions that an operand spans.
class Corners {
 public:
  Corners(const Gemm& gemm, Operand operand) : gemm_(gemm), operand_(operand) {}

  int add(Point point) {
    for (size_t d = 0; d < point.size(); d++) point[d] = spans(operand_, gemm_.dims[d].role) ? point[d] : 0;
    const auto [entry, fresh] = numbers_.try_emplace(point, static_cast<int>(points.size()));
    if (fresh) points.push_back(std::move(point));
    return entry->second;
  }

  std::vector<Point> points;

 private:
  const Gemm& gemm_;
  Operand operand_;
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

Layout over_dims(const MultiplyShape& shape, const Layout& layout) {
  return compose(layout, shape.digits).value();
}

Access plan_fragment_read(const Plan& plan, const MultiplyShape& shape, const Fragment& fragment,
                          const OperandSource& source, std::span<const Point> corners) {
  Position position = source.position;
  if (shape.matrix->rows == kSystolicRows) {
    position.base = position.base + over_dims(shape, fragment.threads).point(plan.lane, plan.nest.rank);
    return plan_warp_access(plan, source.view, position,
                            groups_at(corners, over_dims(shape, fragment.values)), Way::Load);
  }
  const Matrices matrices = matrices_of(plan, shape, fragment, corners, position);
  const int per_group = static_cast<int>(matrices.corners.size() / corners.size());
  if (std::optional<Access> access =
          plan_matrix_access(source.view, position, matrices, per_group, plan.target))
    return std::move(*access);
  position.base = source.position.base + over_dims(shape, fragment.threads).point(plan.lane, plan.nest.rank);
  return plan_access(source.view, position, groups_at(corners, over_dims(shape, fragment.values)),
                     plan.target);
}

// Makes products name the first of equal groups, drops those with a factor that is provably zero, and
// orders the rest so that each value of the more numerous operand is used up before the next is read.
void order_products(Multiply& multiply) {
  std::array<size_t, 2> distinct{};
  for (size_t r = 0; r < multiply.reads.size(); r++) {
    const std::vector<std::vector<Place>>& groups = multiply.reads[r].groups;
    std::map<std::vector<Place>, int> first;
    for (Multiply::Product& product : multiply.products) {
      std::vector<Place> places = groups[product.groups[r]];
      if (const auto& zero_point = multiply.reads[r].zero_point)
        std::ranges::copy(zero_point->groups[product.groups[r]], std::back_inserter(places));
      product.groups[r] = first.try_emplace(std::move(places), product.groups[r]).first->second;
    }
    distinct[r] = first.size();
    std::erase_if(multiply.products, [&](const Multiply::Product& product) {
      const std::vector<Place>& group = groups[product.groups[r]];
      return std::all_of(group.begin(), group.end(),
                         [](const Place& place) { return place.message == Place::kNowhere; });
    });
  }
  const size_t leader = distinct[1] > distinct[0] ? 1 : 0;
  std::stable_sort(multiply.products.begin(), multiply.products.end(),
                   [&](const Multiply::Product& a, const Multiply::Product& b) {
                     return a.groups[leader] < b.groups[leader];
                   });
}

// Sums that meet the same right factors have the same excess, which the first of them keeps.
void plan_excesses(Multiply& multiply) {
  std::vector<std::vector<int>> factors(multiply.sums.size());
  for (const Multiply::Product& product : multiply.products)
    factors[product.sum].push_back(product.groups[1]);
  std::map<std::vector<int>, int> known;
  std::vector<bool> keeps;
  for (std::vector<int>& groups : factors) {
    std::ranges::sort(groups);
    const auto [entry, fresh] = known.try_emplace(std::move(groups), static_cast<int>(known.size()));
    multiply.excess_of.push_back(entry->second);
    keeps.push_back(fresh);
  }
  multiply.excesses = static_cast<int>(known.size());
  for (Multiply::Product& product : multiply.products) {
    if (keeps[product.sum]) product.excess = multiply.excess_of[product.sum];
  }
}

std::optional<Rejection> plan_matrix_reads(const Plan& plan, const MultiplyShape& shape,
                                           std::span<const OperandSource> sources,
                                           const std::array<Corners, 2>& corners, Multiply& multiply) {
  const MatrixRecord& matrix = *shape.matrix;
  const std::array sides{&sources[static_cast<int>(shape.left)],
                         &sources[static_cast<int>(other(shape.left))]};
  const Scalar left = sides[0]->view.storage.type;
  const Scalar right = sides[1]->view.storage.type;
  if (matrix.left && matrix.right) {
    multiply.instruction = instruction::WarpMultiply{left, right};
    if (matrix.rows == kSystolicRows) {
      const bool paired = matrix.threads > plan.target.lanes;
      if (std::optional<Rejection> rejection = paired ? check_pairs(plan) : std::nullopt) return rejection;
      multiply.instruction = instruction::SystolicMultiply{left, right, plan.target.lanes, paired};
    }
    multiply.reads = {plan_fragment_read(plan, shape, *matrix.left, *sides[0], corners[0].points),
                      plan_fragment_read(plan, shape, *matrix.right, *sides[1], corners[1].points)};
    for (int side = 0; side < 2; side++)
      multiply.reads[side].rounds_to_tf32 = left == Scalar::F32 && !sides[side]->is_rounded();
    multiply.prefetches = plan_prefetches(plan, multiply.reads, {shape.left, other(shape.left)});
    return std::nullopt;
  }
  std::array<instruction::MatrixInShared, 2> layouts;
  for (int side = 0; side < 2; side++) {
    if (!sides[side]->patch || multiply.hold[side])
      return reject("this instruction reads both operands from shared memory");
    Result<Described> described = describe(*sides[side]->patch, sides[side]->position, shape.digits[side],
                                           shape.digits[kDepth], corners[side].points);
    if (!described) return reject("{}: {}", sides[side]->view.storage.name, described.rejection().reason);
    layouts[side] = described->layout;
    multiply.reads.push_back(std::move(described->starts));
  }
  multiply.instruction = instruction::GroupMultiply{left, right, matrix.columns, layouts[0], layouts[1]};
  multiply.asynchronous = true;
  return std::nullopt;
}

}  // namespace

Result<MultiplyShape> choose_multiply(const Gemm& gemm, const Nest& nest, const Target& target) {
  MultiplyShape shape{
      .digits = {nest.layout(Binding::Rows), nest.layout(Binding::Columns), nest.layout(Binding::Depth)}};
  const auto& [rows, columns, depth] = shape.digits;
  if (rows.size() == 1) {
    const auto over_k = [&](const Mode& mode) { return gemm.dims[mode.dim].role == Role::K; };
    if (std::any_of(columns.modes.begin(), columns.modes.end(), over_k))
      return reject("the lanes that are summed over are 'depth', not 'columns'");
    shape.dot = dot_product(gemm, target, nest);
    if (!all_have_role(gemm, depth, Role::K) || !std::has_single_bit<uint64_t>(depth.size()))
      return reject("a vector's depth must be a power of two of k");
    if (target.max_threads > 1 && depth.size() != (shape.dot ? shape.dot->depth() : 1))
      return reject("in a block of many threads, a vector's depth must be that of a dot product");
    shape.factor_types = {factor_type(gemm, shape.dot, Operand::A), factor_type(gemm, shape.dot, Operand::B)};
    return shape;
  }
  if (!gemm.a || !gemm.b) return reject("a map has no matrix instruction");
  if (gemm.a->needs_decoding() || gemm.b->needs_decoding())
    return reject("a matrix instruction needs fp4 converted, and zero points corrected for");
  const bool swapped = gemm.dims[rows.modes[0].dim].role == Role::N;
  shape.left = swapped ? Operand::B : Operand::A;
  if (!all_have_role(gemm, rows, swapped ? Role::N : Role::M) ||
      !all_have_role(gemm, columns, swapped ? Role::M : Role::N) || !all_have_role(gemm, depth, Role::K)) {
    return reject("rows and columns must be m and n, in either order, and depth must be k");
  }
  const Scalar left = gemm.view(shape.left).storage.type;
  if (left == Scalar::F32 && !gemm.may_round) return reject("the math mode does not allow tf32");
  Result<MatrixRecord> matrix =
      find_matrix_instruction(target, static_cast<int>(std::min<int64_t>(rows.size(), 1024)),
                              static_cast<int>(std::min<int64_t>(columns.size(), 1024)), left,
                              gemm.view(other(shape.left)).storage.type);
  if (!matrix) return matrix.rejection();
  if (depth.size() != matrix->depth)
    return reject("the instruction is {} deep, not {}", matrix->depth, depth.size());
  if (!compose(matrix->sum.threads, shape.digits) || !compose(matrix->sum.values, shape.digits)) {
    return reject("the columns' loops do not line up with groups of 8");
  }
  shape.matrix = std::move(*matrix);
  return shape;
}

Matrices matrices_of(const Plan& plan, const MultiplyShape& shape, const Fragment& fragment,
                     std::span<const Point> corners, Position& position) {
  // A fragment's first value digit and first two thread digits are one matrix.
  const Mode& word = fragment.values.modes[0];
  Layout inner;
  Layout outer;
  Layout others;
  Layout warps;
  inner.append(word.dim, word.size * fragment.threads.modes[0].size, 1);
  outer.append(fragment.threads.modes[1].dim, fragment.threads.modes[1].size, 1);
  for (const Mode& mode : std::span(fragment.values.modes).subspan(1))
    others.append(mode.dim, mode.size, mode.step);
  for (const Mode& mode : std::span(fragment.threads.modes).subspan(2))
    warps.append(mode.dim, mode.size, mode.step);
  position.base =
      position.base + over_dims(shape, warps).point(plan.lane / plan.target.lanes, plan.nest.rank);
  Matrices matrices{over_dims(shape, outer), over_dims(shape, inner), {}, plan.lane % plan.target.lanes};
  for (const Group& group : groups_at(corners, over_dims(shape, others)))
    matrices.corners.insert(matrices.corners.end(), group.begin(), group.end());
  return matrices;
}

bool meets_missing_taps(const Plan& plan, const OperandSource& b) {
  const View& view = plan.gemm.b.value();
  if (!view.is_ragged()) return false;
  if (b.patch || plan.multiply.instruction) return true;
  // A tap that is known to be missing is not read, and order_products() has dropped its products unless they
  // share a vector with others.
  for (const Axis& axis : view.axes) {
    for (int d = 0; axis.bound == Bound::Ragged && d < plan.nest.rank; d++) {
      if (uses(axis.index, plan.gemm.dims[d].index) && b.position.base[d] != 0) return true;
    }
  }
  return std::ranges::any_of(plan.multiply.products, [&](const Multiply::Product& product) {
    return std::ranges::count(plan.multiply.reads[1].groups[product.groups[1]], Place::kNowhere,
                              &Place::message) > 0;
  });
}

Result<Multiply> plan_multiply(const Plan& plan, const MultiplyShape& shape,
                               std::span<const OperandSource> sources) {
  const Gemm& gemm = plan.gemm;
  const int rank = plan.nest.rank;
  const Layout values = shape.matrix ? over_dims(shape, shape.matrix->sum.values) : shape.digits[kColumn];
  Layout lanes = shape.matrix ? Layout{} : shape.digits[kDepth];
  for (const Mode& mode : values.modes) lanes.append(mode.dim, mode.size, mode.step);
  const int64_t sum_lanes = lanes.size() / (shape.dot ? shape.dot->depth() : 1);
  Multiply multiply{.threads = shape.matrix ? shape.matrix->threads : 1,
                    .hold = {plan.tiling.hold[static_cast<int>(shape.left)],
                             plan.tiling.hold[static_cast<int>(other(shape.left))]},
                    .sum_type = {gemm.accumulator(), static_cast<int>(sum_lanes)},
                    .dot = shape.dot ? shape.dot : widened_dot_product(gemm, plan.target),
                    .factor_types = shape.factor_types,
                    .depth = static_cast<int>(sum_lanes / values.size()),
                    .sums_base = shape.matrix
                                     ? over_dims(shape, shape.matrix->sum.threads).point(plan.lane, rank)
                                     : std::vector<Expr>(rank, 0),
                    .accumulates = gemm.b || std::any_of(gemm.dims.begin(), gemm.dims.end(),
                                                         [](const Dim& dim) { return dim.role == Role::K; })};
  Corners sums(gemm, Operand::C);
  std::array corners{Corners(gemm, shape.left), Corners(gemm, other(shape.left))};
  const Layout unrolled = plan.nest.layout(Binding::Unroll);
  for (int64_t i = 0; i < unrolled.size(); i++) {
    const Point point = unrolled.point(i, rank);
    multiply.products.push_back({sums.add(point), {corners[0].add(point), corners[1].add(point)}});
  }
  multiply.sums = groups_at(sums.points, values);
  multiply.elements = values;
  for (const Mode& mode : unrolled.modes) {
    if (gemm.dims[mode.dim].role != Role::K) multiply.elements.append(mode.dim, mode.size, mode.step);
  }
  if (shape.matrix) {
    if (std::optional<Rejection> rejection = plan_matrix_reads(plan, shape, sources, corners, multiply))
      return *rejection;
    return multiply;
  }
  for (size_t r = 0; r < sources.size(); r++) {
    multiply.reads.push_back(
        plan_access(sources[r].view, sources[r].position, groups_at(corners[r].points, lanes), plan.target));
  }
  if (sources.empty()) multiply.products.clear();
  order_products(multiply);
  if (shape.dot && shape.dot->flips()) plan_excesses(multiply);
  return multiply;
}

}  // namespace convjit

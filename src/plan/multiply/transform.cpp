#include "plan/multiply/transform.h"

#include <map>

namespace convjit {
namespace {

// A term that needs no factor comes first, and the others are fused multiply-adds.
Expr combine(std::vector<std::pair<double, Expr>> terms) {
  std::stable_partition(terms.begin(), terms.end(), [](const auto& term) { return term.first == 1; });
  Expr total;
  for (const auto& [factor, value] : terms) {
    const Expr scale = constant(value->type, factor);
    if (factor == 1) {
      total = total.defined() ? total + value : value;
    } else {
      total = total.defined() ? fma(scale, value, total) : scale * value;
    }
  }
  return total;
}

class TransformPlanner {
 public:
  TransformPlanner(const Gemm& gemm, const Layout& lanes, ValueType type)
      : gemm_(gemm), lanes_(lanes), type_(type), known_(gemm.transforms.size() + 1) {}

  Group group_at(const Point& corner) const {
    Group group;
    for (int64_t lane = 0; lane < lanes_.size(); lane++)
      group.push_back(corner + lanes_.point(lane, static_cast<int>(corner.size())));
    return group;
  }

  // The value at `point` once the first `applied` matrices are.
  Expr value(size_t applied, const Point& point) {
    Expr& name = known_[applied][point];
    if (name.defined()) return name;
    name = variable("part", type_);
    if (applied == 0) {
      planned.parts.push_back({.variable = name, .group = static_cast<int>(reads.size())});
      reads.push_back(group_at(point));
      return name;
    }
    const Transform& transform = gemm_.transforms[applied - 1];
    Point source = point;
    const int64_t row = std::exchange(source[gemm_.find(transform.to).value()], 0);
    int64_t& column = source[gemm_.find(transform.from).value()];
    std::vector<std::pair<double, Expr>> terms;
    for (const double factor : transform.matrix[row]) {
      if (factor != 0) terms.emplace_back(factor, value(applied - 1, source));
      column++;
    }
    planned.parts.push_back({.variable = name, .formula = combine(std::move(terms))});
    return name;
  }

  std::vector<Group> reads;
  TransformMultiply planned;

 private:
  const Gemm& gemm_;
  const Layout& lanes_;
  ValueType type_;
  std::vector<std::map<Point, Expr>> known_;
};

}  // namespace

Result<Multiply> plan_transforms(const Frame& frame, const OperandSource& source) {
  const Gemm& gemm = frame.gemm;
  const int rank = frame.nest.rank;
  const Layout unrolled = frame.nest.layout(Binding::Unroll);
  for (const Transform& transform : gemm.transforms) {
    if (unrolled.size(gemm.find(transform.to).value()) != std::ssize(transform.matrix) ||
        unrolled.size(gemm.find(transform.from).value()) != std::ssize(transform.matrix[0]))
      return reject("a constant matrix must be unrolled whole");
  }
  const Layout& lanes = frame.digits[kColumn];
  Multiply multiply{.sums_base = std::vector<Expr>(rank, 0)};
  TransformPlanner planner(gemm, lanes, frame.multiplier().sum_type);
  // The points that are left after some matrices have 0 in the dimensions that are gone or yet to come.
  // Finishing each matrix before the next uses up a column of loaded values at a time.
  for (size_t applied = 1; applied <= gemm.transforms.size(); applied++) {
    for (int64_t i = 0; i < unrolled.size(); i++) {
      const Point point = unrolled.point(i, rank);
      bool exists = true;
      for (size_t t = 0; t < gemm.transforms.size(); t++)
        exists = exists &&
                 point[gemm.find(t < applied ? gemm.transforms[t].from : gemm.transforms[t].to).value()] == 0;
      if (!exists) continue;
      const Expr value = planner.value(applied, point);
      if (applied < gemm.transforms.size()) continue;
      planner.planned.results.push_back(value);
      multiply.sums.push_back(planner.group_at(point));
    }
  }
  multiply.reads = {
      {plan_access(source.view, source.position, planner.reads, frame.target), gemm.accumulator()}};
  multiply.kind = std::move(planner.planned);
  return multiply;
}

}  // namespace convjit

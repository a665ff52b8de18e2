#include "lower/result_sums.h"

#include <utility>

#include "expr/functions.h"
#include "lower/transfers.h"

namespace convjit {

ThreadSums::ThreadSums(Context& context, const ResultSums& sums, const PartialSums& plan, Expr lane)
    : context_(context),
      sums_(sums),
      plan_(plan),
      lane_(std::move(lane)),
      keys_(static_cast<int>(plan.write.groups.size())),
      running_(sums.entries.size(), std::vector<Running>(keys_)),
      carried_(plan.team.defined() ? sums.planes() : 0) {
  const ValueType type{plan.write.storage.type, static_cast<int>(plan.write.groups[0].size())};
  for (std::vector<Expr>& plane : carried_) {
    for (int key = 0; key < keys_; key++)
      plane.push_back(context.b.mutable_variable("carried", constant(type, 0)));
  }
}

void ThreadSums::add(size_t entry, int piece, const Expr& value) {
  Builder& b = context_.b;
  Running& running = running_[entry][plan_.key_of[piece]];
  const auto inside = [&](const Expr& vector) { return zero_outside(context_, plan_.mask, piece, vector); };
  if (!sums_.entries[entry].moments) {
    running.sum = b.let("partial", running.sum.defined() ? running.sum + inside(value) : inside(value));
    return;
  }
  const Expr one = inside(constant(value->type, 1));
  if (!running.shift.defined()) {
    // The distances from a huge shift would add up to an infinity of the wrong sign, or to NaN.
    const Expr first = b.let("first", inside(value));
    const Expr zero = constant(value->type, 0);
    const Expr shift =
        b.let("shift", select(functions::abs(first) < constant(value->type, 0x1p110), first, zero));
    const Expr distance = b.let("distance", first - shift);
    running = {distance, b.let("squares", distance * distance), shift, one};
    return;
  }
  const Expr distance = b.let("distance", inside(value - running.shift));
  running.sum = b.let("partial", running.sum + distance);
  running.squares = b.let("squares", fma(distance, distance, running.squares));
  running.count = b.let("count", running.count + one);
}

Expr ThreadSums::within_thread(Expr vector) {
  Builder& b = context_.b;
  vector = shuffle({b.let("partial", vector)}, plan_.lane_order);
  int rows = plan_.repeats;
  const int width = vector->type.lanes / rows;
  for (; rows % 2 == 0; rows /= 2)
    vector = b.let("partial",
                   slice(vector, 0, rows / 2 * width) + slice(vector, rows / 2 * width, rows / 2 * width));
  Expr total = slice(vector, 0, width);
  for (int row = 1; row < rows; row++) total = total + slice(vector, row * width, width);
  return total;
}

void ThreadSums::leave(int plane, const std::function<Expr(int key)>& sum_of) {
  Builder& b = context_.b;
  b.comment("Leave this warp's part of a reduction");
  context_.bind(plan_.plane, plane);
  Writer writer(context_, plan_.write, context_(plan_.writes));
  for (int key = 0; key < keys_; key++) {
    Expr total = b.let("partial", sum_of(key));
    for (const int distance : plan_.lane_distances)
      total = b.let("partial", total + from_lane(b, total, lane_ ^ distance));
    writer.group(key, total);
  }
}

void ThreadSums::end_tile() {
  int plane = 0;
  const auto pass_on = [&](const std::vector<Running>& keys,
                           const std::function<Expr(const Running&)>& value) {
    const auto sum_of = [&](int key) { return within_thread(value(keys[key])); };
    if (carried_.empty()) leave(plane, sum_of);
    for (int key = 0; !carried_.empty() && key < keys_; key++)
      context_.b.assign(carried_[plane][key], carried_[plane][key] + sum_of(key));
    plane++;
  };
  const auto wide = [&](const Expr& value) { return cast(plan_.write.storage.type, value); };
  const auto plain_sum = [&](const Running& one) {
    return fma(wide(one.count), wide(one.shift), wide(one.sum));
  };
  for (size_t entry = 0; entry < running_.size(); entry++) {
    const std::vector<Running> keys = std::exchange(running_[entry], std::vector<Running>(keys_));
    if (!sums_.entries[entry].moments) {
      pass_on(keys, [&](const Running& one) { return wide(one.sum); });
      continue;
    }
    pass_on(keys, plain_sum);
    pass_on(keys, [&](const Running& one) {
      return fma(wide(one.shift), wide(one.sum) + plain_sum(one), wide(one.squares));
    });
  }
}

void ThreadSums::end_walk(const Expr& team) {
  if (carried_.empty()) return;
  context_.bind(plan_.team, team);
  for (int plane = 0; plane < std::ssize(carried_); plane++)
    leave(plane, [&](int key) { return carried_[plane][key]; });
}

}  // namespace convjit

#include "lower/result_sums.h"

#include "expr/functions.h"
#include "lower/transfers.h"

namespace convjit {

ThreadSums::ThreadSums(Context& context, const ResultSums& sums, const PartialSums& plan)
    : context_(context),
      sums_(sums),
      plan_(plan),
      running_(sums.entries.size(), std::vector<Running>(plan.write.groups.size())) {}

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

Expr ThreadSums::across_lanes(Expr vector, const Expr& lane) {
  Builder& b = context_.b;
  vector = shuffle({b.let("partial", vector)}, plan_.lane_order);
  int rows = plan_.repeats;
  const int width = vector->type.lanes / rows;
  for (; rows % 2 == 0; rows /= 2)
    vector = b.let("partial",
                   slice(vector, 0, rows / 2 * width) + slice(vector, rows / 2 * width, rows / 2 * width));
  Expr total = slice(vector, 0, width);
  for (int row = 1; row < rows; row++) total = total + slice(vector, row * width, width);
  for (const int distance : plan_.lane_distances) {
    total = b.let("partial", total);
    total = total + from_lane(b, total, lane ^ distance);
  }
  return b.let("partial", total);
}

void ThreadSums::store(const Expr& lane) {
  context_.b.comment("Leave this warp's part of the reductions");
  const Scalar type = plan_.write.storage.type;
  int plane = 0;
  const auto write = [&](const std::vector<Running>& keys, const std::function<Expr(const Running&)>& value) {
    context_.bind(plan_.plane, plane++);
    Writer writer(context_, plan_.write, context_(plan_.writes));
    for (int key = 0; key < std::ssize(keys); key++) writer.group(key, across_lanes(value(keys[key]), lane));
  };
  const auto wide = [&](const Expr& value) { return cast(type, value); };
  const auto plain_sum = [&](const Running& one) {
    return fma(wide(one.count), wide(one.shift), wide(one.sum));
  };
  for (size_t entry = 0; entry < running_.size(); entry++) {
    if (!sums_.entries[entry].moments) {
      write(running_[entry], [&](const Running& one) { return wide(one.sum); });
      continue;
    }
    write(running_[entry], plain_sum);
    write(running_[entry], [&](const Running& one) {
      return fma(wide(one.shift), wide(one.sum) + plain_sum(one), wide(one.squares));
    });
  }
}

}  // namespace convjit

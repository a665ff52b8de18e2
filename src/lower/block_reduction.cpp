#include "lower/block_reduction.h"

#include "lower/transfers.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

// Every slice but the first leaves its sums in shared memory, where the first adds them in order.
void exchange_in_block(Context& context, std::span<const Expr> sums, const Crew& team) {
  const Slices& slices = context.plan.outline.slices;
  const BlockReduction& reduction = context.plan.reduction;
  const ValueType type = sums[0]->type;
  const int width =
      static_cast<int>(power_of_two_in(type.lanes, context.plan.target.vector_bytes / bytes(type.scalar)));
  const int per_sum = type.lanes / width;
  const auto address = [&](const Expr& slice, size_t sum, int part) {
    const Expr vector = ((slice - 1) * slices.sums_per_round + static_cast<int>(sum)) * per_sum + part;
    return Address{Address::kShared,
                   (vector * slices.peers + context(reduction.peer)) * (width * bytes(type.scalar)) +
                       context.plan.resources.sums.slices};
  };
  Builder& b = context.b;
  team.synchronize(context);
  b.when(context(reduction.writes & (0 < reduction.slice)), [&] {
    for (size_t sum = 0; sum < sums.size(); sum++) {
      for (int part = 0; part < per_sum; part++)
        b.store(slice(sums[sum], part * width, width), address(context(reduction.slice), sum, part));
    }
  });
  team.synchronize(context);
  b.when(context(reduction.owns), [&] {
    b.loop("slice", 1, slices.count, [&](const Expr& slice) {
      for (size_t sum = 0; sum < sums.size(); sum++) {
        std::vector<Expr> parts;
        for (int part = 0; part < per_sum; part++)
          parts.push_back(b.load("other", {type.scalar, width}, address(slice, sum, part)));
        b.assign(sums[sum], sums[sum] + concatenate(std::move(parts)));
      }
    });
  });
}

}  // namespace

void reduce_in_block(Context& context, std::span<const Expr> sums, const Crew& team) {
  const Slices& slices = context.plan.outline.slices;
  for (const int distance : context.plan.reduction.lane_distances) {
    for (const Expr& sum : sums)
      context.b.assign(sum,
                       sum + from_lane(context.b, sum, team.thread % context.plan.target.lanes ^ distance));
  }
  for (size_t first = 0; slices.count > 1 && first < sums.size(); first += slices.sums_per_round) {
    exchange_in_block(
        context, sums.subspan(first, std::min<size_t>(slices.sums_per_round, sums.size() - first)), team);
  }
}

}  // namespace convjit

#include "lower/sums.h"

namespace convjit {
namespace {

Address waiting_place(const Context& context, size_t sum) {
  const Carry& carry = context.plan.carry.value();
  const ValueType type = context.plan.multiply.sum_type;
  return {Address::kShared, context(carry.address) +
                                (carry.offset + static_cast<int64_t>(sum) * type.lanes * bytes(type.scalar))};
}

Expr add_up_depth(Builder& b, Expr sum, int depth) {
  for (; depth > 1; depth /= 2) {
    std::vector<int64_t> low;
    std::vector<int64_t> high;
    for (int lane = 0; lane < sum->type.lanes; lane++)
      (lane % depth < depth / 2 ? low : high).push_back(lane);
    sum = b.let("sum", shuffle({sum}, std::move(low)) + shuffle({sum}, std::move(high)));
  }
  return sum;
}

}  // namespace

Expr add_products(Builder& b, const Expr& left, const Expr& right, const Expr& sum) {
  if (left->type == sum->type) return fma(left, right, sum);
  const Scalar type = sum->type.scalar;
  return sum + add_up_depth(b, cast(type, left) * cast(type, right), left->type.lanes / sum->type.lanes);
}

void resume_sums(Context& context, std::span<const Expr> sums) {
  if (!context.plan.carry) return;
  Builder& b = context.b;
  b.when(!context(context.plan.carry->first), [&] {
    for (size_t i = 0; i < sums.size(); i++)
      b.assign(sums[i], b.load("waiting", sums[i]->type, waiting_place(context, i)));
  });
}

void finish_sums(Context& context, std::span<const Expr> sums,
                 const std::function<void(std::span<const Expr>)>& store) {
  Builder& b = context.b;
  b.when(
      context.plan.carry ? context(context.plan.carry->last) : boolean(true),
      [&] {
        std::vector<Expr> totals;
        for (const Expr& sum : sums) totals.push_back(add_up_depth(b, sum, context.plan.multiply.depth));
        store(totals);
      },
      [&] {
        for (size_t i = 0; i < sums.size(); i++) b.store(sums[i], waiting_place(context, i));
      });
}

}  // namespace convjit

#include "lower/sums.h"

#include <bit>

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

void add_dot_product(Builder& b, const Dot& dot, const Expr& left, const Expr& right, const Expr& sum,
                     const Expr& excess) {
  if (!dot.flips())
    return b.call(dot.instruction, {bitcast(dot.a, left), bitcast(dot.instruction.b, right)}, sum);
  const Expr top_bits = constant(sum->type, std::bit_cast<int32_t>(0x80808080U));
  b.call(dot.instruction, {bitcast(dot.instruction.a, bitcast(Scalar::S32, left) ^ top_bits), right}, sum);
  if (excess.defined()) b.call(dot.instruction, {bitcast(dot.instruction.a, top_bits), right}, excess);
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

#include "lower/sums.h"

#include <bit>
#include <limits>

#include "expr/functions.h"
#include "lower/block_reduction.h"

namespace convjit {
namespace {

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

PartedSum settle(Builder& b, const PartedSum& sum) {
  using functions::number;
  const ValueType type = sum.remainder->type;
  if (!is_float(type.scalar)) {
    const Expr low = b.let("low", sum.remainder & constant(type, (1 << kLowSumBits) - 1));
    return {b.let("total", sum.total + cast(Scalar::F32, sum.remainder - low)), low};
  }
  const Expr total = b.let("total", sum.total + sum.remainder);
  // The difference of infinities would turn the sum into NaN.
  const Expr finite = functions::abs(total) < number(total, std::numeric_limits<double>::infinity());
  return {total, b.let("lost", select(finite, (sum.total - total) + sum.remainder, number(total, 0)))};
}

Address Sums::in_scratch(int64_t offset, size_t number) const {
  const ValueType type = plan_.multiplier().sum_type;
  const Expr tile = plan_.scratch_sums ? context_(plan_.scratch_sums->address) : 0;
  return {Address::kShared, tile + (offset + static_cast<int64_t>(number) * type.lanes * bytes(type.scalar))};
}

ValueType Sums::total_type() const {
  const ValueType type = plan_.multiplier().sum_type;
  return {is_float(type.scalar) ? type.scalar : Scalar::F32, type.lanes};
}

Expr Sums::total(size_t number) {
  return plan_.totals.value().in_scratch
             ? b_.load("total", total_type(), in_scratch(plan_.resources.sums.totals, number))
             : totals_[number];
}

void Sums::clear() {
  const Multiplier& multiplier = plan_.multiplier();
  const Expr zero = constant(multiplier.sum_type, 0);
  sums_.clear();
  totals_.clear();
  corrections_.clear();
  for (int i = 0; i < multiplier.sums; i++)
    sums_.push_back(multiplier.accumulates ? b_.mutable_variable("sum", zero) : zero);
  for (size_t i = 0; plan_.totals && !plan_.totals->in_scratch && i < sums_.size(); i++)
    totals_.push_back(b_.mutable_variable("total", constant(total_type(), 0)));
  for (int i = 0; dot_ != nullptr && i < dot_->corrections; i++)
    corrections_.push_back(b_.mutable_variable("excess", zero));
}

void Sums::resume() {
  const auto clear_totals = [&] {
    for (size_t i = 0; plan_.totals && plan_.totals->in_scratch && i < sums_.size(); i++)
      b_.store(constant(total_type(), 0), in_scratch(plan_.resources.sums.totals, i));
  };
  if (!plan_.scratch_sums) return clear_totals();
  b_.when(
      !context_(plan_.scratch_sums->first),
      [&] {
        for (size_t i = 0; i < sums_.size(); i++)
          b_.assign(sums_[i],
                    b_.load("waiting", sums_[i]->type, in_scratch(plan_.resources.sums.waiting, i)));
      },
      clear_totals);
}

void Sums::add_dot_product(const Multiply::Product& product, const Expr& left, const Expr& right) {
  const Dot& dot = dot_->dot;
  const Expr& sum = sums_[product.sum];
  if (!dot.flips())
    return b_.call(dot.instruction, {bitcast(dot.a, left), bitcast(dot.instruction.b, right)}, sum);
  const Expr top_bits = constant(sum->type, std::bit_cast<int32_t>(0x80808080U));
  b_.call(dot.instruction, {bitcast(dot.instruction.a, bitcast(Scalar::S32, left) ^ top_bits), right}, sum);
  if (dot_->keeps_correction[product.sum])
    b_.call(dot.instruction, {bitcast(dot.instruction.a, top_bits), right},
            corrections_[dot_->correction_of[product.sum]]);
}

void Sums::subtract_corrections() {
  for (size_t i = 0; !corrections_.empty() && i < sums_.size(); i++)
    b_.assign(sums_[i], sums_[i] - corrections_[dot_->correction_of[i]]);
}

void Sums::end_turn(int level, const std::function<void()>& complete) {
  if (!plan_.totals || plan_.totals->level != level) return;
  const Totals& totals = *plan_.totals;
  b_.when(context_(totals.due), [&] {
    b_.comment("Move this block of the sums to their totals");
    complete();
    const Expr zero = constant(plan_.multiplier().sum_type, 0);
    subtract_corrections();
    for (const Expr& correction : corrections_) b_.assign(correction, zero);
    for (size_t i = 0; i < sums_.size(); i++) {
      const PartedSum moved =
          totals.keeps_remainder ? settle(b_, {total(i), sums_[i]}) : PartedSum{total(i) + sums_[i], zero};
      totals.in_scratch ? b_.store(moved.total, in_scratch(plan_.resources.sums.totals, i))
                        : b_.assign(totals_[i], moved.total);
      b_.assign(sums_[i], moved.remainder);
    }
  });
}

FinishedSums Sums::gather(const Crew& team) {
  FinishedSums sums{.values = sums_};
  for (size_t i = 0; plan_.totals && i < sums_.size(); i++) {
    if (!plan_.gemm.epilogue.upper.defined()) {
      b_.assign(sums_[i], total(i) + sums_[i]);
      continue;
    }
    // With only their low bits left, the sums of all threads and lanes can be added without overflow.
    const PartedSum settled = settle(b_, {total(i), sums_[i]});
    sums.uppers.push_back(b_.mutable_variable("upper", settled.total));
    b_.assign(sums_[i], settled.remainder);
  }
  for (std::vector<Expr>* part : {&sums.values, &sums.uppers}) {
    reduce_in_block(context_, *part, team);
    for (Expr& sum : *part) sum = add_up_depth(b_, sum, plan_.multiply.depth);
  }
  for (size_t i = 0; i < sums.uppers.size(); i++) {
    const PartedSum settled = settle(b_, {sums.uppers[i], sums.values[i]});
    sums.uppers[i] = settled.total;
    sums.values[i] = settled.remainder;
  }
  return sums;
}

void Sums::finish(const Crew& team, const std::function<void(const FinishedSums&)>& store) {
  subtract_corrections();
  b_.when(
      plan_.scratch_sums ? context_(plan_.scratch_sums->last) : boolean(true), [&] { store(gather(team)); },
      [&] {
        for (size_t i = 0; i < sums_.size(); i++)
          b_.store(sums_[i], in_scratch(plan_.resources.sums.waiting, i));
      });
}

}  // namespace convjit

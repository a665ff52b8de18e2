#include "lower/pipeline.h"

namespace convjit {

Pipeline::Pipeline(Context& context, Crew crew)
    : context_(context),
      crew_(std::move(crew)),
      slots_(context.plan.resources.buffers[0].depth),
      free_slot_(context.bounded("free_slot", 0, {0, slots_ - 1}, Variability::Mutable)) {}

Expr Pipeline::after(const Expr& slot) const {
  return slots_ == 2 ? 1 - slot : select(equal(slot, slots_ - 1), 0, slot + 1);
}

void Pipeline::enter(const Expr& slot) {
  const Expr at = context_.b.let("at", slot);
  for (size_t i = 0; i < context_.plan.buffers.size(); i++) context_.enter_slot(i, at);
}

void Pipeline::start() {
  missing_ = context_.bounded("missing", slots_ - 1, {0, slots_ - 1}, Variability::Mutable);
  if (splits_barrier()) context_.b.call(instruction::SplitBarrier{});
}

// The free slot was last read before the previous deposit, which everyone has finished once the wait ends.
void Pipeline::deposit(const std::vector<Share>& shares) {
  Builder& b = context_.b;
  if (splits_barrier()) b.call(instruction::SplitBarrier{.wait = true});
  enter(free_slot_);
  for (size_t i = 0; i < shares.size(); i++)
    store_share(context_, std::get<ThreadCopy>(context_.plan.buffers[i].copy), crew_, shares[i]);
  splits_barrier() ? b.call(instruction::SplitBarrier{}) : crew_.synchronize(context_);
  b.assign(free_slot_, after(free_slot_));
}

void Pipeline::step(const Work& multiply) {
  Builder& b = context_.b;
  b.comment("Fetch this step");
  shares_.clear();
  for (const Buffer& buffer : context_.plan.buffers)
    shares_.push_back(fetch_share(context_, std::get<ThreadCopy>(buffer.copy), crew_));
  b.comment("Multiply the oldest step");
  b.when(equal(missing_, 0), [&] {
    enter(after(free_slot_));
    multiply();
  });
  b.comment("Leave this step in the free slots");
  deposit(shares_);
  b.assign(missing_, max(missing_ - 1, 0));
}

// A branch around these multiplies would make Intel's compiler hold every sum twice.
void Pipeline::drain(const Work& multiply) {
  Builder& b = context_.b;
  const bool has_steps = !shares_.empty();  // or the loops provably never turn
  for (Share& share : shares_) {
    for (std::vector<Expr>& piece : share) {
      for (Expr& group : piece) group = constant(group->type, 0);
    }
  }
  b.comment("Multiply the last steps, or zeros where there were too few");
  if (has_steps)
    b.loop("filler", 0, b.let("fillers", missing_), [&](const Expr& /*filler*/) { deposit(shares_); });
  if (splits_barrier()) b.call(instruction::SplitBarrier{.wait = true});
  if (!has_steps) return;
  b.loop("last", 1, slots_, [&](const Expr& last) {
    enter((free_slot_ + last) % slots_);
    multiply();
  });
}

}  // namespace convjit

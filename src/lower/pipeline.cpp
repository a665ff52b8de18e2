#include "lower/pipeline.h"

namespace convjit {

Pipeline::Pipeline(Context& context, Crew crew)
    : context_(context),
      crew_(std::move(crew)),
      free_slot_(index_variable("free_slot", {0, 1}, 1, Variability::Mutable)) {
  context.b.add({Let{free_slot_, 0}});
}

void Pipeline::enter(const Expr& slot) {
  const Expr at = context_.b.let("at", slot);
  for (const Buffer& buffer : context_.plan.buffers)
    context_.bind(buffer.slot, at * buffer.slot_bytes + buffer.offset);
}

void Pipeline::start() { primed_ = context_.b.mutable_variable("primed", boolean(false)); }

void Pipeline::deposit(const std::vector<Share>& shares) {
  enter(free_slot_);
  for (size_t i = 0; i < shares.size(); i++)
    store_share(context_, std::get<ThreadCopy>(context_.plan.buffers[i].copy), crew_, shares[i]);
  crew_.synchronize(context_);
  context_.b.assign(free_slot_, 1 - free_slot_);
}

void Pipeline::step(const Work& multiply) {
  Builder& b = context_.b;
  b.comment("Fetch this step");
  shares_.clear();
  for (const Buffer& buffer : context_.plan.buffers)
    shares_.push_back(fetch_share(context_, std::get<ThreadCopy>(buffer.copy), crew_));
  b.comment("Multiply the step before");
  b.when(primed_, [&] {
    enter(1 - free_slot_);
    multiply();
  });
  b.comment("Leave this step in the free slots");
  deposit(shares_);
  b.assign(primed_, boolean(true));
}

// A branch around this multiply would make Intel's compiler hold every sum twice.
void Pipeline::drain(const Work& multiply) {
  if (shares_.empty()) return;  // the loops provably never turn
  for (Share& share : shares_) {
    for (std::vector<Expr>& piece : share) {
      for (Expr& group : piece) group = constant(group->type, 0);
    }
  }
  context_.b.comment("Multiply the last step, or zeros if there was none");
  context_.b.when(!primed_, [&] { deposit(shares_); });
  enter(1 - free_slot_);
  multiply();
}

}  // namespace convjit

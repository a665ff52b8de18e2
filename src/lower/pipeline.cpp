#include "lower/pipeline.h"

#include "lower/copy.h"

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

void Pipeline::step(const Work& multiply) {
  Builder& b = context_.b;
  const std::vector<Buffer>& buffers = context_.plan.buffers;
  b.comment("Fetch this step");
  std::vector<Share> shares;
  for (const Buffer& buffer : buffers)
    shares.push_back(fetch_share(context_, std::get<ThreadCopy>(buffer.copy), crew_));
  drain(multiply);
  b.comment("Leave this step in the free slots");
  enter(free_slot_);
  for (size_t i = 0; i < buffers.size(); i++)
    store_share(context_, std::get<ThreadCopy>(buffers[i].copy), crew_, shares[i]);
  crew_.synchronize(context_);
  b.assign(free_slot_, 1 - free_slot_);
  b.assign(primed_, boolean(true));
}

void Pipeline::drain(const Work& multiply) {
  context_.b.comment("Multiply the step that was filled last");
  context_.b.when(primed_, [&] {
    enter(1 - free_slot_);
    multiply();
  });
}

}  // namespace convjit

#include "lower/ring.h"

#include "lower/copy.h"

namespace convjit {
namespace {

Expr full_signal(const Ring& ring, const Expr& slot) { return slot * (2 * kSignalBytes) + ring.signals; }
Expr empty_signal(const Ring& ring, const Expr& slot) { return full_signal(ring, slot) + kSignalBytes; }

}  // namespace

RingCursor::RingCursor(Context& context, const Ring& ring) : context_(&context), ring_(&ring) {
  if (ring.once) return;
  if (ring.depth > 1) slot_ = context.bounded("slot", 0, {0, ring.depth - 1}, Variability::Mutable);
  phase_ = context.bounded("phase", 0, {0, 1}, Variability::Mutable);
  overdue_ = context.bounded("overdue", -1, {-1, context.plan.shared_bytes}, Variability::Mutable);
}

void RingCursor::initialise(Context& context, const Ring& ring) {
  const Plan& plan = context.plan;
  const int copying = (ring.thread_stores ? 1 : 0) + (ring.asynchronous_copies ? 1 : 0);
  context.b.loop("slot", 0, ring.depth, [&](const Expr& slot) {
    context.b.call(instruction::SignalInit{}, {full_signal(ring, slot), copying * plan.threads.per_producer +
                                                                            (ring.tile_bytes > 0 ? 1 : 0)});
    context.b.call(instruction::SignalInit{},
                   {empty_signal(ring, slot), plan.threads.per_team / plan.target.lanes});
  });
}

Expr RingCursor::enter_slot() {
  Expr slot = context_->b.let("at", slot_);
  for (const int number : ring_->buffers) {
    const Buffer& buffer = context_->plan.buffers[number];
    context_->bind(buffer.slot, slot * buffer.slot_bytes + buffer.offset);
  }
  return slot;
}

void RingCursor::advance() {
  if (ring_->once) return;
  Builder& b = context_->b;
  const Expr wraps = b.let("wraps", equal(slot_, ring_->depth - 1));
  b.assign(phase_, select(wraps, phase_ ^ 1, phase_));
  if (ring_->depth > 1) b.assign(slot_, select(wraps, 0, slot_ + 1));
}

void RingCursor::fill(const Crew& producers) {
  Context& context = *context_;
  Builder& b = context.b;
  const Expr slot = enter_slot();
  const Expr full = full_signal(*ring_, slot);
  if (!ring_->once) b.call(instruction::SignalWait{}, {empty_signal(*ring_, slot), phase_ ^ 1});
  b.when(ring_->tile_bytes > 0 ? equal(producers.thread, 0) : boolean(false), [&] {
    b.call(instruction::SignalArriveExpect{}, {full, ring_->tile_bytes});
    for (const int number : ring_->buffers) {
      const Buffer& buffer = context.plan.buffers[number];
      if (const auto* copy = std::get_if<TileCopy>(&buffer.copy))
        copy_tiles(context, *copy, context(buffer.slot), full);
    }
  });
  for (const int number : ring_->buffers) {
    if (const auto* copy = std::get_if<ThreadCopy>(&context.plan.buffers[number].copy))
      copy_by_threads(context, *copy, producers);
  }
  if (ring_->asynchronous_copies) b.call(instruction::SignalAfterCopies{}, {full});
  if (ring_->thread_stores) {
    if (context.plan.multiply.asynchronous) b.call(instruction::ProxyFence{});
    b.call(instruction::SignalArrive{}, {full});
  }
  advance();
}

void RingCursor::wait_full() {
  context_->b.call(instruction::SignalWait{}, {full_signal(*ring_, enter_slot()), phase_});
  // Their producers never see asynchronous copies land, so they cannot fence them.
  if (ring_->asynchronous_copies && context_->plan.multiply.asynchronous)
    context_->b.call(instruction::ProxyFence{});
}

void RingCursor::release(const Expr& leads) {
  if (ring_->once) return;
  // The signal alone does not keep a tile copy from overtaking loads that are still queued.
  if (ring_->tile_bytes > 0 && (ring_->for_epilogue || !context_->plan.multiply.asynchronous))
    context_->b.call(instruction::ProxyFence{});
  context_->b.call(instruction::WarpBarrier{});
  context_->b.when(leads,
                   [&] { context_->b.call(instruction::SignalArrive{}, {empty_signal(*ring_, slot_)}); });
  advance();
}

void RingCursor::release_later(const Expr& leads) {
  context_->b.assign(overdue_, select(leads, empty_signal(*ring_, slot_), -1));
  advance();
}

void RingCursor::release_overdue() {
  context_->b.when(0 <= overdue_, [&] { context_->b.call(instruction::SignalArrive{}, {overdue_}); });
  context_->b.assign(overdue_, -1);
}

void RingCursor::skip(const Expr& slots) {
  if (ring_->once) return;
  const Expr reached = context_->b.let("reached", slot_ + slots);
  context_->b.assign(phase_, phase_ ^ reached / ring_->depth % 2);
  if (ring_->depth > 1) context_->b.assign(slot_, reached % ring_->depth);
}

}  // namespace convjit

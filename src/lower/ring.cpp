#include "lower/ring.h"

#include "lower/copy.h"

namespace convjit {
namespace {

Expr full_signal(const Ring& ring, const Expr& slot) { return slot * (2 * kSignalBytes) + ring.signals; }
Expr empty_signal(const Ring& ring, const Expr& slot) { return full_signal(ring, slot) + kSignalBytes; }
Expr landed_signal(const Ring& ring, const Expr& slot) { return slot * kSignalBytes + ring.landed.value(); }

int sharing_blocks(const Plan& plan, const Ring& ring) { return ring.multicast ? plan.tiling.cluster : 1; }

}  // namespace

RingContents contents_of(const Plan& plan, const Ring& ring) {
  RingContents contents;
  for (size_t i = 0; i < plan.buffers.size(); i++) {
    const auto* fill = std::get_if<RingFill>(&plan.resources.buffers[i].fill);
    if (fill == nullptr || &plan.resources.rings[fill->ring] != &ring) continue;
    contents.buffers.push_back(i);
    const Copy& copy = plan.buffers[i].copy;
    if (const auto* tma = std::get_if<TmaCopy>(&copy)) {
      contents.tma_bytes += tma->bytes;
    } else {
      (std::get<ThreadCopy>(copy).asynchronous ? contents.async_copies : contents.thread_stores) = true;
    }
  }
  return contents;
}

RingCursor::RingCursor(Context& context, const Ring& ring)
    : context_(&context), ring_(&ring), contents_(contents_of(context.plan, ring)) {
  if (ring.once) return;
  if (ring.depth > 1) slot_ = context.bounded("slot", 0, {0, ring.depth - 1}, Variability::Mutable);
  phase_ = context.bounded("phase", 0, {0, 1}, Variability::Mutable);
  overdue_ = context.bounded("overdue", -1, {-1, context.plan.resources.shared_bytes}, Variability::Mutable);
}

void initialise_ring(Context& context, const Ring& ring) {
  const Plan& plan = context.plan;
  const RingContents contents = contents_of(plan, ring);
  const int copying = (contents.thread_stores ? 1 : 0) + (contents.async_copies ? 1 : 0);
  context.b.loop("slot", 0, ring.depth, [&](const Expr& slot) {
    const int arrivals = copying * plan.resources.threads.per_producer + (contents.tma_bytes > 0 ? 1 : 0);
    if (ring.landed) context.b.call(instruction::SignalInit{}, {landed_signal(ring, slot), arrivals});
    context.b.call(instruction::SignalInit{},
                   {full_signal(ring, slot), ring.landed ? plan.resources.threads.transformers : arrivals});
    context.b.call(instruction::SignalInit{},
                   {empty_signal(ring, slot),
                    plan.resources.threads.per_team / plan.target.lanes * sharing_blocks(plan, ring)});
  });
}

Expr RingCursor::enter_slot() {
  Expr slot = context_->b.let("at", slot_);
  for (const size_t number : contents_.buffers) context_->enter_slot(number, slot);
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
  const Expr full = ring_->landed ? landed_signal(*ring_, slot) : full_signal(*ring_, slot);
  if (!ring_->once) b.call(instruction::SignalWait{}, {empty_signal(*ring_, slot), phase_ ^ 1});
  b.when(contents_.tma_bytes > 0 ? equal(producers.thread, 0) : boolean(false), [&] {
    b.call(instruction::SignalArriveExpect{}, {full, contents_.tma_bytes});
    for (const size_t number : contents_.buffers) {
      const Buffer& buffer = context.plan.buffers[number];
      const auto* copy = std::get_if<TmaCopy>(&buffer.copy);
      if (copy == nullptr) continue;
      // The blocks of a cluster take turns to copy for all.
      const Expr due = buffer.multicast
                           ? equal(slot % context.plan.tiling.cluster, context(context.plan.schedule.rank))
                           : boolean(true);
      b.when(due, [&] { copy_tiles(context, *copy, context(buffer.slot), full, buffer.multicast); });
    }
  });
  // Asynchronous copies travel while the threads wait for their other loads.
  for (const bool asynchronous : {true, false}) {
    for (const size_t number : contents_.buffers) {
      const auto* copy = std::get_if<ThreadCopy>(&context.plan.buffers[number].copy);
      if (copy != nullptr && copy->asynchronous == asynchronous) copy_by_threads(context, *copy, producers);
    }
  }
  if (contents_.async_copies) b.call(instruction::SignalAfterCopies{}, {full});
  if (contents_.thread_stores) {
    if (context.plan.multiplier().is_asynchronous()) b.call(instruction::ProxyFence{});
    b.call(instruction::SignalArrive{}, {full});
  }
  advance();
}

void RingCursor::drain() {
  if (!ring_->multicast) return;
  context_->b.loop("left", 0, ring_->depth, [&](const Expr& /*left*/) {
    context_->b.call(instruction::SignalWait{}, {empty_signal(*ring_, slot_), phase_ ^ 1});
    advance();
  });
}

void RingCursor::transform(const Crew& transformers) {
  Builder& b = context_->b;
  const Expr slot = enter_slot();
  b.call(instruction::SignalWait{}, {landed_signal(*ring_, slot), phase_});
  for (const size_t number : contents_.buffers) {
    if (const std::optional<ThreadCopy>& copy = context_->plan.buffers[number].transform)
      copy_by_threads(*context_, *copy, transformers);
  }
  // wgmma reads the slot, and TMA writes it again, both through the asynchronous proxy.
  b.call(instruction::ProxyFence{});
  b.call(instruction::SignalArrive{}, {full_signal(*ring_, slot)});
  advance();
}

void RingCursor::wait_full() {
  context_->b.call(instruction::SignalWait{}, {full_signal(*ring_, enter_slot()), phase_});
  // Their producers never see cp.async land, so they cannot fence them.
  if (contents_.async_copies && context_->plan.multiplier().is_asynchronous())
    context_->b.call(instruction::ProxyFence{});
}

Expr RingCursor::reports(const Expr& lane) const {
  return ring_->multicast ? lane < sharing_blocks(context_->plan, *ring_) : equal(lane, 0);
}

void RingCursor::report(const Expr& signal, const Expr& lane) {
  Builder& b = context_->b;
  ring_->multicast ? b.call(instruction::ClusterArrive{}, {signal, lane})
                   : b.call(instruction::SignalArrive{}, {signal});
}

void RingCursor::release(const Expr& lane) {
  if (ring_->once) return;
  // The mbarrier alone does not keep TMA from overtaking loads that are still queued.
  const Multiplier& multiplier = context_->plan.multiplier();
  if (contents_.tma_bytes > 0 &&
      (ring_->for_epilogue || !multiplier.is_asynchronous() || multiplier.gathers()))
    context_->b.call(instruction::ProxyFence{});
  context_->b.call(instruction::WarpBarrier{});
  context_->b.when(reports(lane), [&] { report(empty_signal(*ring_, slot_), lane); });
  advance();
}

void RingCursor::release_later(const Expr& lane) {
  context_->b.assign(overdue_, select(reports(lane), empty_signal(*ring_, slot_), -1));
  advance();
}

void RingCursor::release_overdue(const Expr& lane) {
  context_->b.when(0 <= overdue_, [&] { report(overdue_, lane); });
  context_->b.assign(overdue_, -1);
}

void RingCursor::skip(const Expr& slots) {
  if (ring_->once) return;
  const Expr reached = context_->b.let("reached", slot_ + slots);
  context_->b.assign(phase_, phase_ ^ reached / ring_->depth % 2);
  if (ring_->depth > 1) context_->b.assign(slot_, reached % ring_->depth);
}

}  // namespace convjit

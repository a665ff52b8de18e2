// One thread's place in a ring of slots, and the mbarriers by which producers and consumers hand them over.
#pragma once

#include "lower/context.h"

namespace convjit {

// What fills one slot of a ring.
struct RingContents {
  std::vector<size_t> buffers;
  int64_t tma_bytes = 0;
  bool thread_stores = false;
  bool async_copies = false;
};

RingContents contents_of(const Plan& plan, const Ring& ring);

// One thread does this, before anyone uses the ring.
void initialise_ring(Context& context, const Ring& ring);

class RingCursor {
 public:
  RingCursor(Context& context, const Ring& ring);

  // Producers: waits for the slot to be free, fills it, and moves on.
  void fill(const Crew& producers);
  // Producers: waits for the last releases from other blocks, which must find this one still running.
  void drain();
  // Transformers: waits for the copy, applies the formulas in place, and moves on.
  void transform(const Crew& transformers);

  // Consumers. `lane` is the thread's number in its warp.
  void wait_full();
  void release(const Expr& lane);
  // A slot that asynchronous multiplies still read is released after the next ones have been issued.
  void release_later(const Expr& lane);
  void release_overdue(const Expr& lane);
  void skip(const Expr& slots);

  const Ring& ring() const { return *ring_; }

 private:
  Expr enter_slot();
  void advance();
  // One lane of a warp reports to each block that may fill the slot.
  Expr reports(const Expr& lane) const;
  void report(const Expr& signal, const Expr& lane);

  Context* context_;
  const Ring* ring_;
  RingContents contents_;
  Expr slot_ = 0;
  Expr phase_ = 0;
  Expr overdue_;  // the address of a signal, or -1
};

}  // namespace convjit

// One thread's place in a ring of slots, and the signals by which producers and consumers hand them over.
#pragma once

#include "lower/context.h"

namespace convjit {

class RingCursor {
 public:
  RingCursor(Context& context, const Ring& ring);

  // For one thread, before anyone uses the ring.
  static void initialise(Context& context, const Ring& ring);

  // Producers: waits for the slot to be free, fills it, and moves on.
  void fill(const Crew& producers);

  // Consumers. `leads` is true in one lane of each warp.
  void wait_full();
  void release(const Expr& leads);
  // A slot that asynchronous multiplies still read is released after the next ones have been issued.
  void release_later(const Expr& leads);
  void release_overdue();
  void skip(const Expr& slots);

  const Ring& ring() const { return *ring_; }

 private:
  Expr enter_slot();
  void advance();

  Context* context_;
  const Ring* ring_;
  Expr slot_ = 0;
  Expr phase_ = 0;
  Expr overdue_;  // the address of a signal, or -1
};

}  // namespace convjit

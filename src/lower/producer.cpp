// What producer threads do at each level of the walk: fill the rings that belong there, or transform them.
#include <algorithm>

#include "lower/ring.h"
#include "lower/roles.h"
#include "lower/walk.h"

namespace convjit {
namespace {

class Producer : public Visitor {
 public:
  using Work = void (RingCursor::*)(const Crew&);

  Producer(Context& context, const std::function<bool(const Ring&)>& serves, Work work, const Crew& crew)
      : work_(work), crew_(crew) {
    for (const Ring& ring : context.plan.resources.rings) {
      if (serves(ring)) cursors_.emplace_back(context, ring);
    }
  }

  void level(int level, const Inner& inner) override {
    for (RingCursor& cursor : cursors_) {
      if (cursor.ring().level == level) (cursor.*work_)(crew_);
    }
    if (std::ranges::any_of(cursors_, [&](const RingCursor& cursor) { return cursor.ring().level > level; }))
      inner();
  }

  void drain() { std::ranges::for_each(cursors_, &RingCursor::drain); }

 private:
  Work work_;
  const Crew& crew_;
  std::vector<RingCursor> cursors_;
};

}  // namespace

void produce(Context& context, int number, const Crew& crew) {
  Producer producer(
      context, [&](const Ring& ring) { return ring.producer == number; }, &RingCursor::fill, crew);
  walk(context, producer);
  producer.drain();
  for (const Ring& ring : context.plan.resources.rings) {
    if (ring.producer == number && contents_of(context.plan, ring).async_copies)
      context.b.call(instruction::AsyncCopyWait{});
  }
}

void transform(Context& context, const Crew& crew) {
  Producer transformer(
      context, [](const Ring& ring) { return ring.landed.has_value(); }, &RingCursor::transform, crew);
  walk(context, transformer);
}

}  // namespace convjit

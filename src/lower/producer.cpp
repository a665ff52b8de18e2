// What producer threads do at each level of the walk: fill the rings that belong there.
#include <algorithm>

#include "lower/ring.h"
#include "lower/roles.h"
#include "lower/walk.h"

namespace convjit {
namespace {

class Producer : public Visitor {
 public:
  Producer(Context& context, int number, const Crew& crew) : crew_(crew) {
    for (const Ring& ring : context.plan.resources.rings) {
      if (ring.producer == number) cursors_.emplace_back(context, ring);
    }
  }

  void level(int level, const Inner& inner) override {
    for (RingCursor& cursor : cursors_) {
      if (cursor.ring().level == level) cursor.fill(crew_);
    }
    if (std::ranges::any_of(cursors_, [&](const RingCursor& cursor) { return cursor.ring().level > level; }))
      inner();
  }

 private:
  const Crew& crew_;
  std::vector<RingCursor> cursors_;
};

}  // namespace

void produce(Context& context, int number, const Crew& crew) {
  Producer producer(context, number, crew);
  walk(context, producer);
  for (const Ring& ring : context.plan.resources.rings) {
    if (ring.producer == number && contents_of(context.plan, ring).async_copies)
      context.b.call(instruction::AsyncCopyWait{});
  }
}

}  // namespace convjit

// What the threads that multiply do at each level of the walk: wait for buffers or fill them, read, multiply,
// and store the sums.
#include <algorithm>
#include <memory>
#include <optional>

#include "lower/copy.h"
#include "lower/output.h"
#include "lower/pipeline.h"
#include "lower/ring.h"
#include "lower/roles.h"
#include "lower/sums.h"
#include "lower/transfers.h"
#include "lower/walk.h"
#include "target/matrix.h"

namespace convjit {
namespace {

constexpr int kConsumersBarrier = 1;
constexpr int kFirstMemberBarrier = 2;

class Consumer : public Visitor {
 public:
  Consumer(Context& context, const Expr& warp, const Expr& lane)
      : context_(context),
        b_(context.b),
        plan_(context.plan),
        multiply_(plan_.multiply),
        leads_(equal(lane, 0)),
        team_(warp / (plan_.threads.per_team / plan_.target.lanes)),
        everyone_{warp * plan_.target.lanes + lane, plan_.threads.consumers(), kConsumersBarrier},
        readers_(multiply_.reads.size()),
        sums_(context) {
    const int warps = std::max(1, multiply_.threads / plan_.target.lanes);
    const Expr number = multiply_.threads > 1 ? warp / warps : everyone_.thread;
    const Crew together{multiply_.threads > 1 ? warp % warps * plan_.target.lanes + lane : 0,
                        multiply_.threads, number + kFirstMemberBarrier};
    context.bind(plan_.member, number % (plan_.threads.per_team / multiply_.threads));
    context.bind(plan_.lane, together.thread);
    if (plan_.pipeline_level) pipeline_.emplace(context, everyone_);
    stores_.emplace(context, together, number);
    for (const Ring& ring : plan_.rings)
      (ring.for_epilogue ? epilogue_cursors_ : cursors_).emplace_back(context, ring);
    if (plan_.threads.teams > 1) {
      turn_ = b_.mutable_variable("turn", 0);
      turn_phase_ = b_.mutable_variable("turn_phase", select(equal(team_, 0), 1, 0));
    }
    if (plan_.rider)
      rider_ = std::make_unique<Consumer>(rider_context_.emplace(*plan_.rider->plan, context), warp, lane);
  }

  void finish() { stores_->finish(); }

  void item(const Inner& inner) override {
    if (plan_.threads.teams == 1) return inner();
    b_.when(equal(turn_, team_), inner, [&] {
      for (RingCursor& cursor : cursors_) cursor.skip(entries_per_item(context_, cursor.ring().level));
      for (RingCursor& cursor : epilogue_cursors_) cursor.skip(1);
    });
    b_.assign(turn_, select(equal(turn_, plan_.threads.teams - 1), 0, turn_ + 1));
  }

  void sum(const Inner& inner) override {
    sums_.clear();
    if (rides_along()) rider_->sums_.clear();
    const auto turn_signal = [&](const Expr& team) {
      return team * kSignalBytes + plan_.threads.turn_signals;
    };
    if (plan_.threads.teams > 1) {
      b_.call(instruction::SignalWait{}, {turn_signal(team_), turn_phase_});
      b_.assign(turn_phase_, turn_phase_ ^ 1);
    }
    sums_.resume();
    if (rides_along()) when_riding([&] { rider_->sums_.resume(); });
    summing_ = true;
    if (pipeline_) pipeline_->start();
    inner();
    if (pipeline_) pipeline_->drain([&] { walk_inside(context_, *this, plan_.pipeline_level.value()); });
    summing_ = false;
    if (plan_.threads.teams > 1)
      b_.when(leads_, [&] {
        b_.call(instruction::SignalArrive{}, {turn_signal((team_ + 1) % plan_.threads.teams)});
      });
    wait_for_multiplies(0);
    store_sums();
    if (!rider_) return;
    when_riding([&] {
      if (rides_along()) return rider_->store_sums();
      rider_->sum([&] {
        walk_inside(rider_->context_, *rider_, plan_.nest.sum_level);
        rider_->end_turn(plan_.nest.sum_level);
      });
    });
  }

  void level(int level, const Inner& inner) override {
    if (pipeline_ && level == plan_.pipeline_level) {
      pipeline_->step(inner);
      return end_turn(level);
    }
    const bool filled = fill_own_buffers(level);
    for (RingCursor& cursor : cursors_) {
      if (cursor.ring().level == level) cursor.wait_full();
    }
    for (size_t r = 0; r < multiply_.reads.size(); r++) {
      if (multiply_.hold[r] != level) continue;
      start_reading(r);
      for (const Multiply::Product& product : multiply_.products) readers_[r]->group(product.groups[r]);
    }
    inner();
    if (filled && summing_) wait_for_multiplies(0);
    end_turn(level);
    for (RingCursor& cursor : cursors_) {
      if (cursor.ring().level != level || cursor.ring().once) continue;
      if (releases_late(cursor.ring())) {
        cursor.release_later(leads_);
        continue;
      }
      if (summing_) wait_for_multiplies(0);
      cursor.release(leads_);
    }
  }

  void body() override {
    if (multiply_.asynchronous) return issue_multiplies();
    for (const Access& ahead : multiply_.prefetches) prefetch(context_, ahead);
    for (size_t r = 0; r < multiply_.reads.size(); r++) {
      if (!multiply_.hold[r]) start_reading(r);
    }
    if (!multiply_.parts.empty()) return transform();
    ride();
    for (const Multiply::Product& product : multiply_.products) {
      std::vector<Expr> factors;
      for (size_t r = 0; r < readers_.size(); r++) factors.push_back(readers_[r]->group(product.groups[r]));
      Expr& sum = sums_[product.sum];
      if (multiply_.instruction) {
        b_.call(*multiply_.instruction, std::move(factors), sum);
      } else if (multiply_.dot) {
        sums_.add_dot_product(product, factors[0], factors[1]);
      } else if (multiply_.accumulates) {
        b_.assign(sum, factors.size() == 2 ? fma(factors[0], factors[1], sum) : sum + factors[0]);
      } else {
        sum = factors[0];
      }
    }
  }

 private:
  void end_turn(int level) {
    sums_.end_turn(level, [&] { wait_for_multiplies(0); });
    if (rides_along()) when_riding([&] { rider_->end_turn(level); });
  }

  void store_sums() {
    sums_.finish(everyone_, [&](const FinishedSums& sums) {
      for (RingCursor& cursor : epilogue_cursors_) cursor.wait_full();
      stores_->store(sums);
      for (RingCursor& cursor : epilogue_cursors_) cursor.release(leads_);
    });
  }

  bool rides_along() const { return rider_ && !plan_.rider->follows; }
  void when_riding(const Inner& work) { b_.when(context_(plan_.rider->active), work); }

  void ride() {
    if (!rides_along()) return;
    when_riding([&] {
      b_.comment("Add up this step of " + plan_.gemm.b->storage.name);
      rider_->body();
      if (!multiply_.asynchronous) return;
      // A slot's release speaks only for the asynchronous multiplies.
      b_.call(instruction::ProxyFence{});
      b_.call(instruction::WarpBarrier{});
    });
  }

  void transform() {
    ExprMap<Expr> values;
    for (const Multiply::Part& part : multiply_.parts) {
      values[part.variable] = part.formula.defined() ? b_.let("part", substitute(part.formula, values))
                                                     : readers_[0]->group(part.group);
    }
    for (size_t i = 0; i < multiply_.results.size(); i++) sums_[i] = values.at(multiply_.results[i]);
  }

  void start_reading(size_t r) {
    const Access& read = multiply_.reads[r];
    readers_[r].emplace(context_, read,
                        multiply_.instruction ? read.storage.type : multiply_.factor_types[r]);
  }

  void issue_multiplies() {
    b_.call(instruction::GroupMultiplyFence{});
    for (const Multiply::Product& product : multiply_.products) {
      const auto start = [&](int r) {
        const Access& read = multiply_.reads[r];
        return context_.address(read.storage, read.messages[product.groups[r]].offset, false).offset /
               kDescriptorUnit;
      };
      b_.call(multiply_.instruction.value(), {start(0), start(1), boolean(true)}, sums_[product.sum]);
    }
    b_.call(instruction::GroupMultiplyCommit{});
    ride();  // while the threads would only wait
    wait_for_multiplies(1);
  }

  void wait_for_multiplies(int pending) {
    if (!multiply_.asynchronous) return;
    b_.call(instruction::GroupMultiplyWait{pending});
    for (RingCursor& cursor : cursors_) {
      if (releases_late(cursor.ring())) cursor.release_overdue();
    }
  }

  // That needs a next slot to work on meanwhile, and a multiply that is sure to come.
  bool releases_late(const Ring& ring) const {
    const auto runs = [](const Counter& loop) { return is_true(loop.begin < loop.end); };
    return multiply_.asynchronous && ring.depth > 1 && ring.level >= plan_.nest.sum_level &&
           std::all_of(plan_.loops.begin() + ring.level, plan_.loops.end(), runs);
  }

  bool fill_own_buffers(int level) {
    bool filled = false;
    bool asynchronous = false;
    for (const Buffer& buffer : plan_.buffers) {
      const auto* copy = std::get_if<ThreadCopy>(&buffer.copy);
      if (buffer.level != level || buffer.depth > 1 || copy == nullptr) continue;
      if (!filled && level != plan_.nest.blocks_level) everyone_.synchronize(context_);
      b_.comment("Fill the buffer of " + buffer.name);
      context_.bind(buffer.slot, buffer.offset);
      copy_by_threads(context_, *copy, everyone_);
      filled = true;
      asynchronous = asynchronous || copy->asynchronous;
    }
    if (asynchronous) b_.call(instruction::AsyncCopyWait{});
    if (filled && multiply_.asynchronous) b_.call(instruction::ProxyFence{});
    if (filled) everyone_.synchronize(context_);
    return filled;
  }

  Context& context_;
  Builder& b_;
  const Plan& plan_;
  const Multiply& multiply_;
  Expr leads_;
  Expr team_;
  Crew everyone_;
  std::vector<std::optional<Reader>> readers_;
  std::optional<Stores> stores_;
  std::optional<Pipeline> pipeline_;
  std::optional<Context> rider_context_;
  std::unique_ptr<Consumer> rider_;
  std::vector<RingCursor> cursors_;
  std::vector<RingCursor> epilogue_cursors_;
  Sums sums_;
  Expr turn_;
  Expr turn_phase_;
  bool summing_ = false;
};

}  // namespace

void consume(Context& context, const Expr& warp, const Expr& lane) {
  Consumer consumer(context, warp, lane);
  walk(context, consumer);
  consumer.finish();
}

}  // namespace convjit

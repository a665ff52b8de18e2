// What the threads that multiply do at each level of the walk: wait for buffers or fill them, read, multiply,
// and store the sums.
#include <algorithm>
#include <map>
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
        multiplier_(plan_.multiplier()),
        lane_(lane),
        team_(warp / (plan_.resources.threads.per_team / plan_.target.lanes)),
        everyone_{warp * plan_.target.lanes + lane, plan_.resources.threads.consumers(), kConsumersBarrier},
        readers_(multiply_.reads.size()),
        sums_(context) {
    const int warps = std::max(1, multiplier_.threads / plan_.target.lanes);
    const Expr number = multiplier_.threads > 1 ? warp / warps : everyone_.thread;
    const Crew together{multiplier_.threads > 1 ? warp % warps * plan_.target.lanes + lane : 0,
                        multiplier_.threads, number + kFirstMemberBarrier};
    context.bind(plan_.member, number % (plan_.resources.threads.per_team / multiplier_.threads));
    context.bind(plan_.lane, together.thread);
    if (plan_.resources.lags()) pipeline_.emplace(context, everyone_);
    stores_.emplace(context, together, number, lane);
    for (const Ring& ring : plan_.resources.rings)
      (ring.for_epilogue ? epilogue_cursors_ : cursors_).emplace_back(context, ring);
    if (plan_.resources.threads.teams > 1) {
      turn_ = b_.mutable_variable("turn", 0);
      turn_phase_ = b_.mutable_variable("turn_phase", select(equal(team_, 0), 1, 0));
    }
    if (plan_.bias_sum)
      bias_ = std::make_unique<Consumer>(bias_context_.emplace(*plan_.bias_sum->plan, context), warp, lane);
  }

  void finish() { stores_->finish(team_); }

  void item(const Inner& inner) override {
    if (plan_.resources.threads.teams == 1) return inner();
    b_.when(equal(turn_, team_), inner, [&] {
      for (RingCursor& cursor : cursors_) cursor.skip(entries_per_item(context_, cursor.ring().level));
      for (RingCursor& cursor : epilogue_cursors_) cursor.skip(1);
    });
    b_.assign(turn_, select(equal(turn_, plan_.resources.threads.teams - 1), 0, turn_ + 1));
  }

  void sum(const Inner& inner) override {
    for (const Prefetch& ahead : multiply_.prefetches.first) prefetch(context_, ahead);
    sums_.clear();
    stores_->start();
    if (sums_bias_in_step()) {
      bias_->sums_.clear();
      bias_->stores_->start();
    }
    const auto turn_signal = [&](const Expr& team) {
      return team * kSignalBytes + plan_.resources.threads.turn_signals;
    };
    if (plan_.resources.threads.teams > 1) {
      b_.call(instruction::SignalWait{}, {turn_signal(team_), turn_phase_});
      b_.assign(turn_phase_, turn_phase_ ^ 1);
    }
    sums_.resume();
    if (sums_bias_in_step()) when_storing_bias([&] { bias_->sums_.resume(); });
    summing_ = true;
    if (pipeline_) pipeline_->start();
    inner();
    if (pipeline_) pipeline_->drain([&] { walk_inside(context_, *this, plan_.buffers[0].level); });
    summing_ = false;
    if (plan_.resources.threads.teams > 1)
      b_.when(equal(lane_, 0), [&] {
        b_.call(instruction::SignalArrive{}, {turn_signal((team_ + 1) % plan_.resources.threads.teams)});
      });
    wait_for_multiplies(0);
    store_sums();
    if (!bias_) return;
    if (sums_bias_in_step()) return when_storing_bias([&] { bias_->store_sums(); });
    when_summing_bias([&] {
      bias_->sum([&] {
        walk_inside(bias_->context_, *bias_, plan_.nest.sum_level);
        bias_->end_turn(plan_.nest.sum_level);
      });
    });
  }

  void level(int level, const Inner& inner) override {
    if (pipeline_ && level == plan_.buffers[0].level) {
      pipeline_->step(inner);
      return end_turn(level);
    }
    const bool filled = fill_own_buffers(level);
    for (RingCursor& cursor : cursors_) {
      if (cursor.ring().level == level) cursor.wait_full();
    }
    for (size_t r = 0; r < multiply_.reads.size(); r++) {
      if (multiply_.reads[r].hold != level) continue;
      start_reading(r);
      for (const Multiply::Product& product : multiply_.products) readers_[r]->group(product.groups[r]);
    }
    inner();
    if (filled && summing_) wait_for_multiplies(0);
    end_turn(level);
    for (RingCursor& cursor : cursors_) {
      if (cursor.ring().level != level || cursor.ring().once) continue;
      if (releases_late(cursor.ring())) {
        cursor.release_later(lane_);
        continue;
      }
      if (summing_) wait_for_multiplies(0);
      cursor.release(lane_);
    }
  }

  void body() override {
    for (const Prefetch& ahead : multiply_.prefetches.later) prefetch(context_, ahead);
    std::visit([&](const auto& kind) { step(kind); }, multiply_.kind);
  }

 private:
  void end_turn(int level) {
    sums_.end_turn(level, [&] { wait_for_multiplies(0); });
    if (sums_bias_in_step()) when_summing_bias([&] { bias_->end_turn(level); });
  }

  void store_sums() {
    sums_.finish(everyone_, [&](const FinishedSums& sums) {
      for (RingCursor& cursor : epilogue_cursors_) cursor.wait_full();
      stores_->store(sums);
      for (RingCursor& cursor : epilogue_cursors_) cursor.release(lane_);
    });
  }

  bool sums_bias_in_step() const { return bias_ && !plan_.bias_sum->follows; }
  void when_summing_bias(const Inner& work) { b_.when(context_(plan_.bias_sum->active), work); }
  // PoCL miscompiles a barrier under a condition inside a loop. On the plain OpenCL target, every tile
  // therefore adds up its threads' sums, and the mask of the store drops those that are not wanted.
  void when_storing_bias(const Inner& work) { plan_.target.has_warps ? when_summing_bias(work) : work(); }

  void sum_bias() {
    if (!sums_bias_in_step()) return;
    when_summing_bias([&] {
      b_.comment("Add up this step of " + plan_.gemm.b->storage.name);
      bias_->body();
      if (!multiplier_.is_asynchronous()) return;
      // A slot's release speaks only for the asynchronous multiplies.
      b_.call(instruction::ProxyFence{});
      b_.call(instruction::WarpBarrier{});
    });
  }

  void start_reading(size_t r) {
    readers_[r].emplace(context_, multiply_.reads[r].access, multiply_.reads[r].type);
  }

  void start_reading() {
    for (size_t r = 0; r < multiply_.reads.size(); r++) {
      if (!multiply_.reads[r].hold) start_reading(r);
    }
  }

  void for_each_product(const std::function<void(const Multiply::Product&, std::vector<Expr> factors)>& add) {
    start_reading();
    sum_bias();
    for (const Multiply::Product& product : multiply_.products) {
      std::vector<Expr> factors;
      for (size_t r = 0; r < readers_.size(); r++) factors.push_back(readers_[r]->group(product.groups[r]));
      add(product, std::move(factors));
    }
  }

  void step(const VectorMultiply& /*kind*/) {
    for_each_product([&](const Multiply::Product& product, const std::vector<Expr>& factors) {
      Expr& sum = sums_[product.sum];
      if (!multiplier_.accumulates) {
        sum = factors[0];
      } else {
        b_.assign(sum, factors.size() == 2 ? fma(factors[0], factors[1], sum) : sum + factors[0]);
      }
    });
  }

  void step(const DotMultiply& /*kind*/) {
    for_each_product([&](const Multiply::Product& product, const std::vector<Expr>& factors) {
      sums_.add_dot_product(product, factors[0], factors[1]);
    });
  }

  void step(const FragmentMultiply& kind) {
    for_each_product([&](const Multiply::Product& product, std::vector<Expr> factors) {
      b_.call(kind.instruction, std::move(factors), sums_[product.sum]);
    });
  }

  void step(const TransformMultiply& kind) {
    start_reading();
    ExprMap<Expr> values;
    for (const TransformMultiply::Part& part : kind.parts) {
      values[part.variable] = part.formula.defined() ? b_.let("part", substitute(part.formula, values))
                                                     : readers_[0]->group(part.group);
    }
    for (size_t i = 0; i < kind.results.size(); i++) sums_[i] = values.at(kind.results[i]);
  }

  // `fragments` has the left operand by group, if it is gathered.
  void start_multiplies(const SharedMultiply& kind, std::span<const Multiply::Product> products,
                        const std::map<int, Expr>& fragments = {}) {
    b_.call(instruction::WgmmaFence{});
    for (const Multiply::Product& product : products) {
      const auto start = [&](int r) {
        const Access& read = multiply_.reads[r].access;
        return context_.address(read.storage, read.transfers[product.groups[r]].offset, Way::Load).offset /
               kDescriptorUnit;
      };
      const Expr left = fragments.empty() ? start(0) : fragments.at(product.groups[0]);
      b_.call(kind.instruction, {left, start(1), boolean(true)}, sums_[product.sum]);
    }
    b_.call(instruction::WgmmaCommit{});
  }

  // Threads gather each batch while the one before it multiplies.
  void gather_and_multiply(const SharedMultiply& kind) {
    start_reading(0);
    size_t begin = 0;
    for (const size_t end : kind.batch_ends) {
      const auto batch = std::span(multiply_.products).subspan(begin, end - begin);
      std::map<int, Expr> fragments;
      for (const Multiply::Product& product : batch) {
        if (const int group = product.groups[0]; !fragments.contains(group))
          fragments[group] = b_.mutable_variable("fragment", readers_[0]->group(group));
      }
      if (begin > kind.batch_ends[0]) wait_for_multiplies(1);
      start_multiplies(kind, batch, fragments);
      begin = end;
    }
  }

  void step(const SharedMultiply& kind) {
    multiplier_.gathers() ? gather_and_multiply(kind) : start_multiplies(kind, multiply_.products);
    sum_bias();  // The threads would otherwise only wait.
    // The next step gathers into the same registers.
    wait_for_multiplies(multiplier_.gathers() ? 0 : 1);
  }

  void wait_for_multiplies(int pending) {
    if (!multiplier_.is_asynchronous()) return;
    b_.call(instruction::WgmmaWait{pending});
    for (RingCursor& cursor : cursors_) {
      if (releases_late(cursor.ring())) cursor.release_overdue(lane_);
    }
  }

  // A slot is released late only if there is a next one to work on meanwhile, and a multiply that is sure to
  // come.
  bool releases_late(const Ring& ring) const {
    const auto runs = [](const Counter& loop) { return is_true(loop.begin < loop.end); };
    return multiplier_.is_asynchronous() && !multiplier_.gathers() && ring.depth > 1 &&
           ring.level >= plan_.nest.sum_level &&
           std::all_of(plan_.loops.begin() + ring.level, plan_.loops.end(), runs);
  }

  bool fill_own_buffers(int level) {
    bool filled = false;
    bool asynchronous = false;
    for (size_t i = 0; i < plan_.buffers.size(); i++) {
      const Buffer& buffer = plan_.buffers[i];
      if (buffer.level != level || !std::holds_alternative<OwnFill>(plan_.resources.buffers[i].fill))
        continue;
      const auto& copy = std::get<ThreadCopy>(buffer.copy);
      if (!filled && level != plan_.nest.blocks_level) everyone_.synchronize(context_);
      b_.comment("Fill the buffer of " + buffer.name);
      context_.enter_slot(i, 0);
      copy_by_threads(context_, copy, everyone_);
      filled = true;
      asynchronous = asynchronous || copy.asynchronous;
    }
    if (asynchronous) b_.call(instruction::AsyncCopyWait{});
    if (filled && multiplier_.is_asynchronous()) b_.call(instruction::ProxyFence{});
    if (filled) everyone_.synchronize(context_);
    return filled;
  }

  Context& context_;
  Builder& b_;
  const Plan& plan_;
  const Multiply& multiply_;
  const Multiplier& multiplier_;
  Expr lane_;
  Expr team_;
  Crew everyone_;
  std::vector<std::optional<Reader>> readers_;
  std::optional<Stores> stores_;
  std::optional<Pipeline> pipeline_;
  std::optional<Context> bias_context_;
  std::unique_ptr<Consumer> bias_;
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

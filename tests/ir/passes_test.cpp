#include "ir/passes.h"

#include <random>

#include "backend/sim/harness.h"
#include "ir/passes/rewrite.h"
#include "ir/printer.h"

namespace convjit::sim_test {
namespace {

// Random nests of loops, branches, assignments and stores. Every value is kept within [0, 1000).
class RandomKernel {
 public:
  RandomKernel(uint32_t seed, int index_bits)
      : rig(32, 0, 2), random_(seed), out_(rig.output(Scalar::S32, kOutputs)) {
    rig.kernel.index_bits = index_bits;
    for (const int64_t value : {1, 3, 8, 37}) sizes_.push_back(size_variable("size", value, {1, 40}));
    pool_ = {rig.thread, rig.block, 5, sizes_[1], sizes_[3]};
    for (int i = 0; i < 3; i++) mutables_.push_back(rig.mutable_variable("state", value()));
    pool_.insert(pool_.end(), mutables_.begin(), mutables_.end());
    digest_ = rig.mutable_variable("digest", constant({Scalar::S32}, 0));
    statements(3);
    rig.store(digest_, {out_, (rig.block * 32 + rig.thread) * 4});
  }

  std::vector<double> results() {
    EXPECT_EQ(rig.run(), "");
    std::vector<double> values;
    for (int i = 0; i < kOutputs; i++) values.push_back(rig.at(out_, i));
    return values;
  }

  Rig rig;

 private:
  static constexpr int kOutputs = 64;

  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  Expr any(const std::vector<Expr>& from) { return from[below(from.size())]; }

  Expr condition() {
    const Expr a = any(pool_);
    const Expr b = any(pool_);
    const Expr first = within(a - below(20), b);
    return below(2) == 0 ? first : first & condition();
  }

  // Later values reuse earlier ones, mutable variables and all, so there is much to share and much not to.
  Expr value() {
    const Expr a = any(pool_);
    const Expr b = any(pool_);
    const Expr size = any(sizes_);
    const int number = 1 + below(9);
    const Expr choices[] = {(a * number + b * size + size * 3 + number) % (sizes_[3] * 27),
                            (a + number) / size / 2,
                            (a * b) % size,
                            (a + b) / 4 + b % 8 + number,
                            (a ^ b) % 512,
                            a / (b + 1),
                            size * sizes_[1] + number,
                            select(condition(), a, min(b, size))};
    return pool_.emplace_back(choices[below(std::size(choices))]);
  }

  void statements(int depth, const Expr& counter = {}) {
    const size_t visible = pool_.size();
    if (counter.defined()) pool_.push_back(counter);
    for (int i = 3 + below(4); i > 0; i--) statement(depth);
    pool_.resize(visible);
  }

  void statement(int depth) {
    const auto inner = [&] { statements(depth - 1); };
    const Expr x = value();
    switch (below(depth > 0 ? 7 : 4)) {
      case 0: return rig.assign(any(mutables_), x);
      case 1: pool_.push_back(rig.let("named", below(2) == 0 ? x : max(any(mutables_) - 1, 0))); return;
      case 2:
      case 3: return rig.assign(digest_, digest_ * constant({Scalar::S32}, 31) + cast(Scalar::S32, x));
      case 4: return rig.when(condition(), inner, inner);
      default: return rig.loop("i", 0, x % 4, [&](const Expr& i) { statements(depth - 1, i); });
    }
  }

  std::mt19937 random_;
  int out_;
  Expr digest_;
  std::vector<Expr> sizes_;
  std::vector<Expr> mutables_;
  std::vector<Expr> pool_;
};

TEST(Passes, KeepTheValuesOfRandomKernels) {
  for (uint32_t seed = 0; seed < 300; seed++) {
    RandomKernel kernel(seed, seed % 4 == 0 ? 64 : 32);
    const std::vector<double> before = kernel.results();
    kernel.rig.kernel = optimise(kernel.rig.kernel);
    ASSERT_EQ(kernel.results(), before) << "seed " << seed << "\n" << to_string(kernel.rig.kernel);
  }
}

int count_nodes(const Expr& e, Op op) {
  int found = e->op == op ? 1 : 0;
  for (const Expr& operand : e->operands) found += count_nodes(operand, op);
  return found;
}

// The operations of a block's own statements.
int count(Block& block, Op op) {
  int found = 0;
  for (Stmt& statement : block)
    passes::for_each_operand(statement, [&](Expr& e) { found += count_nodes(e, op); });
  return found;
}

template <class T>
std::vector<T*> all(Block& block) {
  std::vector<T*> found;
  for (Stmt& statement : block) {
    if (T* node = std::get_if<T>(&statement.node)) found.push_back(node);
  }
  return found;
}

class PassesOnOneKernel : public testing::Test {
 protected:
  Block& optimised() {
    rig.kernel = optimise(rig.finish());
    return rig.kernel.body;
  }
  void store_at(const Expr& offset, const Mask& mask = {}) { rig.store(f32(1), {out, offset}, mask); }

  Rig rig{32};
  int out = rig.output(Scalar::F32, 1024);
  Expr width = size_variable("width", 7, {1, 1000});
  Expr height = size_variable("height", 5, {1, 1000});
};

TEST(Passes, ScaleSizesOnTheHost) {
  Rig rig(32);
  const int out = rig.output(Scalar::S32, 32);
  const Expr width = size_variable("width", 5, {1, 1000});
  rig.store(cast(Scalar::S32, rig.thread / 3 * width * 8 + rig.thread), {out, rig.thread * 4});
  rig.kernel = optimise(rig.finish());
  ASSERT_EQ(rig.kernel.parameters.size(), 1U);
  EXPECT_EQ(evaluate(rig.kernel.parameters[0].value), 40);
  ASSERT_EQ(rig.run(), "");
  for (int i = 0; i < 32; i++) EXPECT_EQ(rig.at(out, i), i / 3 * 40 + i);
}

TEST(Passes, DivideExactlyAtTheEdges) {
  for (const int64_t divisor : {1, 2, 3, 7, 641, 65535, 65536, 65537, (1 << 30) + 1, INT32_MAX}) {
    Rig rig(32);
    const int in = rig.input(Scalar::S32, 32);
    const int out = rig.output(Scalar::S32, 64);
    const int64_t last = INT32_MAX / divisor * divisor;
    const int64_t edges[] = {0, divisor - 1, divisor, last - 1, last, INT32_MAX};
    for (int i = 0; i < 32; i++) rig.set(in, i, static_cast<double>(edges[i % 6]));
    const Expr n = max(cast(Scalar::Index, rig.load("n", {Scalar::S32}, {in, rig.thread * 4})), 0);
    const Expr d = rig.let("d", size_variable("size", divisor - 1, {0, INT32_MAX - 1}) + 1);
    rig.store(cast(Scalar::S32, n / d), {out, rig.thread * 8});
    rig.store(cast(Scalar::S32, n % d), {out, rig.thread * 8 + 4});
    rig.kernel = optimise(rig.finish());
    EXPECT_EQ(count(rig.kernel.body, Op::Div) + count(rig.kernel.body, Op::Mod), 0);
    EXPECT_EQ(count(rig.kernel.body, Op::MulHigh), 1);
    ASSERT_EQ(rig.run(), "");
    for (int i = 0; i < 6; i++) {
      EXPECT_EQ(rig.at(out, 2 * i), edges[i] / divisor) << edges[i] << " / " << divisor;
      EXPECT_EQ(rig.at(out, 2 * i + 1), edges[i] % divisor) << edges[i] << " % " << divisor;
    }
  }
}

TEST_F(PassesOnOneKernel, TheHostComputesAllThatItCan) {
  store_at(rig.thread * 4 + width * height * 4 + height * 8 + 16);
  Block& body = optimised();
  ASSERT_EQ(rig.kernel.parameters.size(), 1);
  EXPECT_EQ(evaluate(rig.kernel.parameters[0].value), 7 * 5 * 4 + 5 * 8);
  EXPECT_EQ(constant_term(all<Store>(body)[0]->address.offset), 16);
}

TEST_F(PassesOnOneKernel, ParametersFitTheArgumentsOfAGpu) {
  for (int i = 0; i < 1500; i++) store_at(rig.thread * 4 + width * (4 * i) + height * 4);
  optimised();
  EXPECT_LT(rig.kernel.parameters.size(), 256);
}

TEST_F(PassesOnOneKernel, InvariantPartsLeaveTheLoopAndAccessesShareABase) {
  rig.loop("k", 0, height, [&](const Expr& k) {
    for (int i = 0; i < 4; i++) {
      store_at(rig.thread * width + k * 64 + (rig.thread ^ 1) + 4 * i,
               {within(k - 1, width) & (rig.thread < width) & (rig.thread < height)});
    }
  });
  Block& loop = all<For>(optimised())[0]->body;
  EXPECT_EQ(count(loop, Op::Mul) + count(loop, Op::Xor) + count(loop, Op::Less), 0);
  EXPECT_EQ(count(loop, Op::And), 1);
  const std::vector<Store*> stores = all<Store>(loop);
  for (int i = 1; i < 4; i++) {
    const Expr& offset = stores[i]->address.offset;
    EXPECT_EQ(constant_term(offset), 4 * i);
    EXPECT_TRUE(offset->operands == std::vector{stores[0]->address.offset});
  }
}

TEST_F(PassesOnOneKernel, NothingCrossesARoleOrTheMainLoop) {
  rig.when(rig.thread < 16, [&] {
    rig.loop("tile", 0, width, [&](const Expr& tile) {
      rig.loop("k", 0, height, [&](const Expr& k) { store_at(rig.thread * width + k); });
      store_at((rig.thread ^ 3) + tile);
    });
  });
  Block& body = optimised();
  Block& role = all<If>(body)[0]->then;
  EXPECT_EQ(count(role, Op::Mul), 1);
  EXPECT_EQ(count(all<For>(role)[0]->body, Op::Xor), 1);
}

TEST_F(PassesOnOneKernel, ALongLoopCarriesFewCheapValues) {
  rig.loop("tile", 0, width, [&](const Expr& tile) {
    for (int i = 1; i <= 100; i++) store_at((rig.thread ^ i) + tile);
  });
  EXPECT_LE(count(optimised(), Op::Xor), 16);
}

TEST_F(PassesOnOneKernel, NothingLeavesALoopOverTiles) {
  rig.loop("tile", 0, width, [&](const Expr& tile) {
    const Expr sums = rig.mutable_variable("sums", constant({Scalar::F32, 4}, 0));
    rig.loop("k", 0, height, [&](const Expr& k) { rig.store(sums, {out, rig.thread * width + tile + k}); });
  });
  EXPECT_EQ(count(all<For>(optimised())[0]->body, Op::Mul), 1);
}

TEST_F(PassesOnOneKernel, AnAccumulatorIsReadAgainAfterAWait) {
  const Expr sums = rig.mutable_variable("sums", constant({Scalar::F32, 4}, 0));
  rig.call(Wgmma{}, {0, 0, boolean(true)}, sums);
  for (int i = 0; i < 2; i++) {
    rig.call(WgmmaWait{1 - i});
    rig.store(sums * sums, {out, 0});
    rig.store(sums * sums, {out, 16});
  }
  EXPECT_EQ(count(optimised(), Op::Mul), 2);
}

TEST_F(PassesOnOneKernel, DeadCodeGoes) {
  const Expr idle = rig.mutable_variable("idle", 0);
  const Expr late = rig.mutable_variable("late", 0);
  const Expr later = rig.mutable_variable("later", 0);
  rig.loop("i", 0, width, [&](const Expr&) {
    rig.assign(idle, idle + cast(Scalar::Index, rig.load("x", {Scalar::S32}, {out, 0})));
  });
  rig.loop("j", 0, height, [&](const Expr& j) {
    store_at(late);
    rig.assign(late, later);
    rig.assign(later, j * 4);
  });
  const std::vector<For*> loops = all<For>(optimised());
  ASSERT_EQ(loops.size(), 1);
  EXPECT_EQ(all<Assign>(loops[0]->body).size(), 2);
  EXPECT_EQ(rig.kernel.parameters.size(), 1);
}

// As a tree, this has 2^200 nodes.
TEST_F(PassesOnOneKernel, GraphsAreNotWalkedAsTrees) {
  Expr x = cast(Scalar::F32, rig.thread + width);
  for (int i = 0; i < 200; i++) x = x * x;
  rig.store(x, {out, 0});
  EXPECT_EQ(count(optimised(), Op::Mul), 200);
}

}  // namespace
}  // namespace convjit::sim_test

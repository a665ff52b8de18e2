#include <numeric>

#include "backend/cpu/harness.h"
#include "ir/passes.h"
#include "ir/passes/rewrite.h"

namespace convjit::testing {
namespace {

// out[row][x] = in[row][x - 1] + in[row][x] + in[row][x + 1], four at a time, for a block per row.
Kernel window_kernel(int width_value) {
  const Expr width = size_variable("width", width_value, {1, 1000});
  return make_kernel(3, [&](Builder& b, const Expr& row) {
    b.loop("tile", 0, ceil_div(width, 4), [&](const Expr& tile) {
      const Expr x = b.let("x", tile * 4);
      const auto at = [&](int pointer, const Expr& i) { return Address{pointer, (row * width + i) * 4}; };
      const Expr sum = b.mutable_variable(
          "sum", b.load("left", {Scalar::F32, 4}, at(1, x - 1), {.first = 1 - x, .end = width - x + 1}));
      for (int tap = 0; tap < 2; ++tap) {
        std::vector<Expr> lanes;
        for (int i = tap; i < tap + 4; ++i) {
          lanes.push_back(b.load("in", {Scalar::F32}, at(1, x + i), {.predicate = within(x + i, width)}));
        }
        b.assign(sum, sum + shuffle(lanes, {0, 1, 2, 3}));
      }
      b.store(sum, at(0, x), {.end = width - x});
    });
  });
}

TEST(Peeling, KeepsTheValuesAtEveryWidth) {
  const auto backend = make_cpu_backend();
  for (const int width : {1, 4, 5, 8, 9, 10, 16}) {
    std::vector<float> in(3 * width + 2, 1e6);
    std::iota(in.begin() + 1, in.end() - 1, 1);
    std::vector<float> expected(3 * width + 1, -1);
    for (int i = 0; i < 3 * width; ++i) {
      expected[i] = (i % width > 0 ? in[i] : 0) + in[i + 1] + (i % width + 1 < width ? in[i + 2] : 0);
    }
    std::vector<float> out(expected.size(), -1);
    run(*compile_and_bind(*backend, optimise(window_kernel(width))), out.data(), &in[1]);
    EXPECT_EQ(out, expected) << width;
  }
}

TEST(Peeling, LeavesTheInteriorWithoutMasks) {
  Kernel kernel = window_kernel(16);
  passes::peel_borders(kernel);
  If& split = std::get<If>(std::get<For>(kernel.body.back().node).body.back().node);
  const auto count_masked = [](Block& block) {
    int count = 0;
    const auto add = [&](const Mask& mask) {
      count += !is_true(mask.predicate) || mask.end.defined() ? 1 : 0;
    };
    passes::for_each_statement(block, [&](Stmt& statement) {
      if (const auto* load = std::get_if<Load>(&statement.node)) add(load->mask);
      if (const auto* store = std::get_if<Store>(&statement.node)) add(store->mask);
    });
    return count;
  };
  EXPECT_EQ(count_masked(split.then), 0);
  EXPECT_EQ(count_masked(split.otherwise), 10);
}

}  // namespace
}  // namespace convjit::testing

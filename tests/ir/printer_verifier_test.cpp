#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "support/error.h"

namespace convjit {
namespace {

using namespace instruction;

constexpr ValueType kF32{Scalar::F32};

Kernel kernel_of(const std::function<void(Builder&)>& body) {
  Builder b;
  body(b);
  return {.name = "test",
          .pointers = {{.name = "data", .span = 64, .written = true}},
          .threads = 128,
          .block = index_variable("block"),
          .thread = index_variable("thread"),
          .body = b.take()};
}

Kernel sum_of(int64_t count) {
  return kernel_of([&](Builder& b) {
    const Expr total = b.mutable_variable("x", constant(kF32, 0));
    b.loop("i", 0, size_variable("count", count, {0, 100}), [&](const Expr& i) {
      b.assign(total, total + b.load("x", kF32, {0, i * 4}, {i < 16}));
    });
    b.call(Barrier{128}, {1});
    b.store(total, {.offset = 0});
  });
}

TEST(Printer, WritesStatementsWithUniqueNames) {
  const Kernel kernel = sum_of(7);
  EXPECT_EQ(to_string(kernel),
            "kernel test: 128 threads, 0 shared bytes, 64-bit indices, 1 per unit\n"
            "  pointer data: 64 bytes, written\n"
            "  for each block below 1, for each thread:\n"
            "  mutable x: f32 = f32(0)\n"
            "  for i = 0 to count {\n"
            "    x_1: f32 = load data[i*4] if i < 16\n"
            "    x = x + x_1\n"
            "  }\n"
            "  barrier<threads=128>(1)\n"
            "  store x to shared[0]\n");
  EXPECT_EQ(locate(kernel, kernel.body[2]), "line 9: barrier<threads=128>(1)");
}

TEST(Printer, OnlyAProgramShowsTheValuesOfSizes) {
  EXPECT_EQ(to_string(sum_of(7)), to_string(sum_of(8)));
  EXPECT_NE(to_string(Program{{sum_of(7)}}).find("count = 7\n"), std::string::npos);
}

// As a tree this value has 2^60 nodes.
TEST(Printer, SharedSubexpressionsAreWrittenAndVerifiedOnce) {
  const Kernel kernel = kernel_of([](Builder& b) {
    Expr value = b.load("x", kF32, {0, 0});
    for (int i = 0; i < 60; ++i) value = value * value;
    b.store(value, {0, 0});
  });
  verify(kernel);
  EXPECT_LT(to_string(kernel).size(), 4000U);
}

void expect_invalid(const std::string& phrase, const Kernel& kernel) {
  try {
    verify(kernel);
    ADD_FAILURE() << "accepted, and should say: " << phrase;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::Internal);
    EXPECT_NE(std::string(error.what()).find(phrase), std::string::npos) << error.what();
  }
}

void expect_invalid(const std::string& phrase, const std::function<void(Builder&)>& body) {
  expect_invalid(phrase, kernel_of(body));
}

TEST(Verifier, Scoping) {
  verify(sum_of(7));
  expect_invalid("x is used where it is not defined\n  at line 8: store", [](Builder& b) {
    Expr square;
    b.loop("i", 0, 4, [&](const Expr& i) {
      const Expr x = b.load("x", kF32, {0, i * 4});
      square = x * x;
      b.store(square, {0, 0});
    });
    b.store(square, {0, 0});
  });
  expect_invalid("x is defined twice", [](Builder& b) {
    b.add({Let{b.load("x", kF32, {0, 0}), constant(kF32, 0)}});
  });
  expect_invalid("only a mutable", [](Builder& b) {
    b.assign(b.load("x", kF32, {0, 0}), constant(kF32, 0));
  });
  Kernel kernel = sum_of(7);
  kernel.parameters = {{index_variable("other"), 1}};
  expect_invalid("size count has not been made a parameter", kernel);
  kernel.blocks = kernel.thread;
  expect_invalid("over sizes alone", kernel);
}

TEST(Verifier, Types) {
  expect_invalid("type index stands where f32",
                 [](Builder& b) { b.assign(b.mutable_variable("x", constant(kF32, 0)), 1); });
  expect_invalid("does not take operands (f16, f16)", [](Builder& b) {
    const Expr half = b.load("half", {Scalar::F16}, {0, 0});
    b.store(half + half, {0, 0});
  });
  expect_invalid("no form in memory", [](Builder& b) { b.store(1, {0, 0}); });
  expect_invalid("no such pointer", [](Builder& b) { b.load("x", kF32, {1, 0}); });
  expect_invalid("atomic addition", [](Builder& b) {
    b.add({Store{constant(kF32, 1), {.offset = 0}, {}, true}});
  });
}

TEST(Verifier, Calls) {
  expect_invalid("1 arguments and needs 2", [](Builder& b) { b.call(SignalWait{}, {0}); });
  expect_invalid("no such tensor map", [](Builder& b) { b.call(TileStore{0}, {0, 0}); });
  expect_invalid("needs a result", [](Builder& b) { b.call(ReadLane{}, {0, 0}); });
  expect_invalid("4 bytes per matrix", [](Builder& b) { b.call(LoadMatrices{2}, {0}, variable("x", kF32)); });
  const auto multiply = [](const Wgmma& instruction, ValueType sums) {
    return kernel_of([&](Builder& b) {
      b.call(instruction, {0, 0, boolean(true)}, b.mutable_variable("sums", constant(sums, 0)));
    });
  };
  verify(multiply({.columns = 40}, {Scalar::F32, 20}));
  expect_invalid("where f32x20 is needed", multiply({.columns = 40}, {Scalar::F32, 40}));
  expect_invalid("number of columns", multiply({Scalar::S8, Scalar::U8, 40}, {Scalar::S32, 20}));
  expect_invalid("multiplies these types", multiply({Scalar::F16, Scalar::BF16}, {Scalar::F32, 4}));
  expect_invalid("MN-major",
                 multiply({Scalar::F32, Scalar::F32, 8, MatrixInShared{.k_major = false}}, {Scalar::F32, 4}));
}

}  // namespace
}  // namespace convjit

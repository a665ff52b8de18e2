// A kernel written by hand, with its tensors, and a way to simulate it.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "backend/bind.h"
#include "backend/sim/backend.h"
#include "ir/builder.h"
#include "support/elements.h"
#include "support/error.h"

namespace convjit::sim_test {

using namespace instruction;

constexpr ValueType kF32{Scalar::F32};
inline Expr f32(double value) { return constant(kF32, value); }
inline Address shared(const Expr& offset) { return {.offset = offset}; }

class Rig : public Builder {
 public:
  explicit Rig(int threads, int64_t shared_bytes = 0, int blocks = 1, std::string_view target_name = "sm_90a")
      : target(find_target(target_name)),
        block(index_variable("block", {0, kUnbounded})),
        thread(threads == 1 ? Expr(0) : index_variable("thread", {0, threads - 1})),
        kernel{.name = "test",
               .blocks = blocks,
               .threads = threads,
               .block = block,
               .thread = thread,
               .shared_bytes = shared_bytes,
               .index_bits = target.index_bits} {}

  // Adds a tensor of integers from 0 to 3, less 1 if the type has a sign, and returns its pointer.
  int input(Scalar type, int64_t count) {
    const int pointer = add_tensor(type, count, false);
    for (int64_t i = 0; i < count; ++i) {
      state_ = state_ * 1664525 + 1013904223;
      set(pointer, i, static_cast<int>(state_ >> 30) - (type == Scalar::U8 ? 0 : 1));
    }
    return pointer;
  }

  int output(Scalar type, int64_t count) {
    const int pointer = add_tensor(type, count, true);
    for (int64_t i = 0; i < count; ++i) set(pointer, i, kUntouched);
    return pointer;
  }

  double at(int pointer, int64_t i) const { return load_element(types_[pointer], data_[pointer].data(), i); }
  void set(int pointer, int64_t i, double value) {
    store_element(types_[pointer], data_[pointer].data(), i, value);
  }

  // Adds a tensor map with strides in elements, the innermost left out, and returns its number.
  int map(int pointer, std::vector<Expr> extents, const std::vector<int>& strides, std::vector<int> box,
          int swizzle = 0) {
    const int size = bytes(types_[pointer]);
    TensorMap result{.name = format("map{}", kernel.tensor_maps.size()),
                     .pointer = pointer,
                     .element_bytes = size,
                     .extents = std::move(extents),
                     .strides = {size},
                     .box = std::move(box),
                     .steps = std::vector(strides.size() + 1, 1),
                     .swizzle_bytes = swizzle};
    for (const int stride : strides) result.strides.emplace_back(stride * size);
    kernel.tensor_maps.push_back(result);
    return static_cast<int>(kernel.tensor_maps.size()) - 1;
  }

  void by_thread(int number, const Body& body) { when(equal(thread, number), body); }
  void barrier() { call(Barrier{kernel.threads}, {0}); }
  void init_signal(int address, int count) {
    by_thread(0, [&] { call(SignalInit{}, {address, count}); });
  }

  const Kernel& finish() {
    if (kernel.body.empty()) kernel.body = take();
    return kernel;
  }

  // The fault that the simulator reports, or nothing.
  std::string run(uint64_t seed = 0) {
    std::vector<void*> arguments;
    for (auto& data : data_) arguments.push_back(data.data());
    try {
      compile_and_bind(*make_sim_backend(target, seed), finish())->run(arguments, {});
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::Internal);
      return error.what();
    }
    return "";
  }

  static constexpr double kUntouched = 96;
  Target target;
  Expr block;
  Expr thread;
  Kernel kernel;

 private:
  struct alignas(16) Line {
    char bytes[16];
  };

  int add_tensor(Scalar type, int64_t count, bool written) {
    const int pointer = static_cast<int>(data_.size());
    kernel.pointers.push_back({.name = format("{}{}", written ? "out" : "in", pointer),
                               .argument = pointer,
                               .span = bytes(type, count),
                               .written = written});
    types_.push_back(type);
    data_.emplace_back(bytes(type, count) / 16 + 1);
    return pointer;
  }

  std::vector<Scalar> types_;
  std::vector<std::vector<Line>> data_;
  uint32_t state_ = 1;
};

// Under every schedule tried, the report holds one of `phrases`; with none, there is no report.
inline void expect_report(Rig& rig, const std::vector<std::string>& phrases) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    const std::string report = rig.run(seed);
    bool matches = phrases.empty() && report.empty();
    for (const std::string& phrase : phrases) matches = matches || report.find(phrase) != std::string::npos;
    EXPECT_TRUE(matches) << "seed " << seed << " wanted '" << join(phrases, "' or '") << "' and got '"
                         << report << "'";
  }
}

}  // namespace convjit::sim_test

// Kernels that together use every operation, statement and instruction. The simulator says what they give.
#pragma once

#include <functional>

#include "backend/sim/harness.h"

namespace convjit::cuda_test {

// Remembers the types of its tensors, so that they can be copied to a GPU.
class Sample : public sim_test::Rig {
 public:
  using Rig::Rig;

  int input(Scalar type, int64_t count) { return typed(type, Rig::input(type, count)); }
  int output(Scalar type, int64_t count) { return typed(type, Rig::output(type, count)); }

  // Stores each thread's `value` in a new output.
  void keep(const Expr& value);

  std::vector<Scalar> types;

 private:
  int typed(Scalar type, int pointer) {
    types.push_back(type);
    return pointer;
  }
};

struct Recipe {
  std::string name;
  std::function<Sample()> make;
};

inline void PrintTo(const Recipe& recipe, std::ostream* out) { *out << recipe.name; }

std::vector<Recipe> value_recipes();
std::vector<Recipe> instruction_recipes();

}  // namespace convjit::cuda_test

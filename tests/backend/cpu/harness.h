// Builds, compiles and runs small kernels written by hand.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "backend/bind.h"
#include "backend/cpu/backend.h"
#include "backend/cpu/compiler.h"
#include "backend/cpu/host.h"
#include "ir/builder.h"

namespace convjit::testing {

// Pointer i is argument i; only pointer 0 is written.
inline Kernel make_kernel(int64_t blocks, const std::function<void(Builder&, const Expr& block)>& body) {
  Kernel kernel{.name = "test",
                .pointers = {{.name = "out", .written = true}, {.name = "a", .argument = 1}, {"b", 2}},
                .blocks = blocks,
                .block = index_variable("block", {0, kUnbounded}),
                .thread = 0};
  Builder b;
  body(b, kernel.block);
  kernel.body = b.take();
  return kernel;
}

inline void run(const Launch& launch, void* out, const void* a = nullptr, const void* b = nullptr,
                const Queue& queue = {}) {
  void* const arguments[] = {out, const_cast<void*>(a), const_cast<void*>(b)};
  launch.run(arguments, queue);
}

inline std::string assembly(const Kernel& kernel, const std::string& target) {
  return cpu::compile_llvm(print_llvm(kernel, find_target(target)), cpu::Output::Assembly);
}

// Calls `check` with the kernel's launch on each target that the host runs. For the others the kernel must
// at least compile, with no call but the entry's.
inline void on_every_target(const Kernel& kernel, const std::function<void(const Launch&)>& check) {
  const std::vector<std::string> runnable = cpu::host_target_names();
  for (const std::string target : {"avx512", "avx2", "neon"}) {
    SCOPED_TRACE(target);
    if (std::ranges::count(runnable, target) > 0) {
      check(*compile_and_bind(*make_cpu_backend(target), kernel));
      continue;
    }
    const std::string text = assembly(kernel, target);
    const std::string call = target == "neon" ? "\tbl\t" : "\tcallq\t";
    EXPECT_EQ(text.find(call), text.rfind(call)) << text;
  }
}

}  // namespace convjit::testing

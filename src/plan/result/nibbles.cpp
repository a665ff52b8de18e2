#include "plan/result/nibbles.h"

#include <algorithm>

namespace convjit {

bool stores_half_bytes(const Plan& plan) {
  return plan.output && std::ranges::any_of(plan.output->write.messages,
                                            [](const Message& message) { return message.nibble.defined(); });
}

Gemm half_of_each_byte(Gemm gemm, int half) {
  const Axis mask{gemm.c.offset() % 2 - half, 1, 0};
  gemm.c.axes.push_back(mask);
  // A sum post-op must not read the bytes that other threads are writing.
  for (Epilogue::Input& input : gemm.epilogue.inputs) {
    if (input.view.storage.argument == gemm.c.storage.argument) input.view.axes.push_back(mask);
  }
  return gemm;
}

}  // namespace convjit

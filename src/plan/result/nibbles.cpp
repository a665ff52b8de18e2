#include "plan/result/nibbles.h"

#include <algorithm>

namespace convjit {

bool stores_half_bytes(const Output& output) {
  return !output.stores.empty() &&
         std::ranges::any_of(output.stores[0].write.transfers, [](const Transfer& transfer) {
           const auto* nibbles = std::get_if<NibbleTransfer>(&transfer.kind);
           return nibbles != nullptr && nibbles->half.defined();
         });
}

Gemm half_of_each_byte(Gemm gemm, int half) {
  const Axis mask{gemm.c.offset() % 2 - half, 1, 0};
  gemm.c.axes.push_back(mask);
  // A sum post-op must not read the bytes that other threads are writing.
  for (Input& input : gemm.epilogue.inputs) {
    if (input.view.storage.argument == gemm.c.storage.argument) input.view.axes.push_back(mask);
  }
  return gemm;
}

}  // namespace convjit

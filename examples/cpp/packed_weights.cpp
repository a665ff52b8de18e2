// Inference on the CPU: convjit chooses the weights' format, and they are packed into it once.
#include <convjit/convjit.hpp>
#include <cstdio>
#include <vector>

int main() try {
  using convjit::f32;
  constexpr int64_t kChannels = 32, kSide = 14;
  const convjit::Device cpu("cpu");
  const convjit::Convolution conv(cpu, {.src = {f32, {1, kChannels, kSide, kSide}, "nhwc"},
                                        .weights = {f32, {kChannels, kChannels, 3, 3}, "any"},
                                        .bias = convjit::Tensor{f32},
                                        .padding = {1}});

  const std::vector<float> weights(kChannels * kChannels * 3 * 3, 0.5F);
  const auto packed = cpu.allocate(conv.weights().byte_size());
  const convjit::Reorder pack(cpu, {f32, {kChannels, kChannels, 3, 3}, "oihw"}, conv.weights());
  pack.run(weights.data(), packed.get());

  const std::vector<float> image(kChannels * kSide * kSide, 1), bias(kChannels, 2);
  std::vector<float> result(image.size());
  const auto scratch = cpu.allocate(conv.workspace_bytes());
  conv.run({.src = image.data(),
            .weights = packed.get(),
            .bias = bias.data(),
            .dst = result.data(),
            .workspace = {scratch.get(), conv.workspace_bytes()}});

  // A corner pixel meets four of the nine taps.
  std::printf("weights as %s; the corner is %g\n", conv.weights().tag.c_str(), result[0]);
  return result[0] == 4 * kChannels * 0.5F + 2 ? 0 : 1;
} catch (const convjit::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

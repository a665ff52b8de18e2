// Finds the rising edges of a signal with a filter and a fused ReLU, on the best device.
#include <convjit/convjit.hpp>
#include <cstdio>
#include <vector>

int main() {
  const std::vector<float> signal = {0, 0, 3, 3, 3, 1, 1, 5};
  const std::vector<float> filter = {-1, 1};

  const convjit::Device device;
  const convjit::Convolution conv(device, {.src = {convjit::f32, {1, 1, 8}},
                                           .weights = {convjit::f32, {1, 1, 2}},
                                           .post_ops = {convjit::relu()}});

  const auto x = device.allocate(conv.src().byte_size());
  const auto w = device.allocate(conv.weights().byte_size());
  const auto y = device.allocate(conv.dst().byte_size());
  const auto scratch = device.allocate(conv.workspace_bytes());
  device.upload(x.get(), signal.data(), conv.src().byte_size());
  device.upload(w.get(), filter.data(), conv.weights().byte_size());

  conv.run({.src = x.get(), .weights = w.get(), .dst = y.get(), .workspace = scratch.get()});

  std::vector<float> edges(conv.dst().sizes[2]);
  device.download(edges.data(), y.get(), conv.dst().byte_size());
  for (float edge : edges) std::printf("%g ", edge);
  std::printf("on %s\n", device.chip().c_str());
  return edges == std::vector<float>{0, 3, 0, 0, 0, 0, 4} ? 0 : 1;
}

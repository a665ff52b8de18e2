// Small problems of random shape, layout, types and attributes, as the text that the command reads.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "support/text.h"

namespace convjit::gemm_test {

class RandomProblems {
 public:
  explicit RandomProblems(unsigned seed) : random_(seed) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  std::string one_of(const std::vector<std::string>& texts) { return texts[below(std::ssize(texts))]; }
  int64_t pick(const std::vector<int64_t>& numbers) { return numbers[below(std::ssize(numbers))]; }

  // Up to `most` of `texts`, in their order, as the value of an attribute's option.
  std::string some_of(const std::string& option, const std::vector<std::string>& texts, int64_t most) {
    std::vector<std::string> chosen;
    for (const std::string& text : texts) {
      if (below(2 * std::ssize(texts)) < most + 1) chosen.push_back(text);
    }
    return format(" --attr-{}={}", option, join(chosen, "+"));
  }

  // `channels` divides the input channels of a group.
  std::string descriptor(bool transposed, int64_t channels = 1) {
    const int64_t groups = pick({1, 1, 1, 2, 3, 16});
    const int64_t in = channels * (groups > 3 ? pick({1, 1, 2}) : pick({1, 3, 16, 17, 32}));
    const int64_t out = groups > 3 ? pick({1, 1, 2}) : pick({1, 5, 16, 24, 33});
    std::string text = format(" {} g{}mb{}ic{}oc{}", transposed ? "--deconv" : "--conv", groups, 1 + below(3),
                              groups * in, groups * out);
    const int64_t rank = pick({1, 2, 2, 3});
    for (int64_t axis = 3 - rank; axis < 3;) {
      const int64_t input = 1 + below(36 / rank / rank);
      const int64_t taps = pick({1, 2, 3, 3});
      const int64_t stride = pick({1, 1, 2, 3});
      const int64_t gap = pick({0, 0, 1});
      const int64_t before = below(3);
      // What the padding at both ends leaves of the filter's extent.
      const int64_t extent = (taps - 1) * (gap + 1) + 1 - before - below(2);
      const int64_t output = transposed       ? (input - 1) * stride + extent
                             : input < extent ? 0
                                              : (input - extent) / stride + 1;
      if (output < 1) continue;
      text += format("i{0}{1}o{0}{2}k{0}{3}s{0}{4}d{0}{5}p{0}{6}", "dhw"[axis++], input, output, taps, stride,
                     gap, before);
    }
    return text;
  }

  std::string any() {
    const std::vector<std::vector<std::string>> families{
        {"f64"}, {"f32"}, {"f16"}, {"bf16"}, {"f8_e4m3", "f8_e5m2"}, {"f4_e2m1"}, {"s8", "u8"}, {"s8", "u8"}};
    const std::vector<std::string>& family = families[below(std::ssize(families))];
    const bool integers = family[0] == "s8";
    const std::string first = one_of(family);
    const std::string second = one_of(family);
    const std::string result = one_of({first, first == "f64" ? first : "f32", integers ? "s32" : second});
    const int64_t direction = pick({0, 0, 1, integers ? 0 : 2});
    std::string text = direction == 0   ? format("--dir=FWD_B --dt={}:{}:{}", first, second, result)
                       : direction == 1 ? format("--dir=BWD_D --dt={}:{}:{}", result, first, second)
                                        : format("--dir=BWD_WB --dt={}:{}:{}", first, result, second);
    if (first == "f32") text += " --attr-fpmath=" + one_of({"strict", "tf32", "tf32", "bf16", "f16"});
    if (direction == 0) {
      text += some_of("scales", {"src:common", one_of({"wei:common", "wei:per_oc:bf16"}), "dst:per_oc"}, 2);
      text += some_of(
          "post-ops",
          {"sum:0.5", "add:f4_e2m1:per_tensor", format("mul:f16:{}", below(8)), "swish:1", "prelu:per_oc"},
          2);
    }
    if (direction == 0 && integers)
      text += some_of(
          "zero-points",
          {one_of({"src:common", "src:per_oc"}), one_of({"wei:common", "wei:per_oc"}), "dst:common"}, 3);
    for (const char* tensor : {"s", "d"})
      text += format(" --{}tag={}", tensor, one_of({"axb", "axb", "abx", "aBx16b"}));
    text += " --wtag=" + one_of({"any", "abx"});
    return text + descriptor(below(4) == 0, first == "f4_e2m1" ? 2 : 1);
  }

 private:
  std::mt19937 random_;
};

}  // namespace convjit::gemm_test

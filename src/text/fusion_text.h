// The options for what is fused with a convolution. docs/fusion.md describes them:
//
//   --src-formula="silu(x*t0+t1)" --src-tensors=f32:3+f32:3 --src-segments=d2+d8 --results=f32:nchw
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "problem/fusion.h"

namespace convjit {

struct FusionSpec {
  struct Tensor {
    FormatSpec format;
    int64_t mask = 0;
    int64_t groups = 0;  // its size along the channels, if that is not all or one
  };
  struct Segment {
    char axis = 'c';
    int64_t size = 0;
    FormatSpec format;
  };
  struct Around {
    formula::Graph formula;
    std::vector<Tensor> tensors;
    std::vector<Segment> segments;
  };

  bool map = false;
  PaddingMode padding_mode = PaddingMode::Zeros;
  std::vector<int64_t> upsample;
  std::array<Around, 3> around;  // by Which
  std::vector<ResultSpec> results;
};

std::vector<FusionSpec::Tensor> parse_formula_tensors(std::string_view text);
std::vector<FusionSpec::Segment> parse_segments(std::string_view text);
std::vector<ResultSpec> parse_results(std::string_view text);
std::vector<int64_t> parse_upsampling(std::string_view text);

// The first comes before the problem has its formats, and the second after.
void apply_fused_geometry(const FusionSpec& spec, Problem& problem);
void apply_fused_tensors(const FusionSpec& spec, Problem& problem);

// The options, each followed by a space.
std::string fusion_text(const Problem& problem);

}  // namespace convjit

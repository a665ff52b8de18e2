// The attributes in a line of oneDNN's log, as options. Each of its major versions writes them its own way:
//
//   1   oscale:2;post_ops:'sum;eltwise_bounded_relu:6;';
//   2   attr-oscale:2 attr-post-ops:sum+eltwise_bounded_relu:6
//   3   attr-scales:wei:1:f32 attr-post-ops:sum+eltwise_clip:0:6
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convjit {

// "--attr-scales=wei:per_oc", "--attr-post-ops=sum+clip:0:6". It also reads the field with the algorithm.
std::vector<std::string> logged_attribute_options(std::string_view field);

}  // namespace convjit

#include "api/fusion.h"

#include "api/description.h"
#include "api/tensors.h"
#include "formula/text.h"
#include "problem/fusion.h"
#include "support/error.h"

namespace convjit {
namespace {

using Sizes = std::vector<int64_t>;

// Axes that it lacks are added in front, as in NumPy. Without sizes it is as large as the whole.
ShapedTensor resolve_tensor(Tensor given, const Problem& problem, Which which, const std::string& field) {
  const TensorFormat& whole = format_of(problem, which);
  const Sizes full = sizes_of(problem, which);
  if (given.sizes.empty() && !has_format(given))
    return {{scalar_of(given.type, whole.type, field), whole.layout}, full};
  if (given.sizes.empty()) given.sizes = full;
  for (size_t back = 1; back <= std::min(full.size(), given.sizes.size()) && given.strides.empty(); back++) {
    if (int64_t& size = given.sizes[given.sizes.size() - back]; size == kSizeOfWhole)
      size = full[full.size() - back];
  }
  check_sizes(given.sizes, field);
  if (const auto missing = std::ssize(full) - std::ssize(given.sizes); missing > 0 && given.tag.empty()) {
    if (given.strides.size() == given.sizes.size()) given.strides.insert(given.strides.begin(), missing, 0);
    given.sizes.insert(given.sizes.begin(), missing, 1);
  }
  return shaped_tensor(decided_spec(given, given.sizes.size(), whole.type, field), given.sizes, field);
}

void resolve_segments(const Segments& given, Which which, Problem& problem) {
  const std::string field = format("{}_segments", name(which));
  if (given.tensors.size() > kMaxSegments)
    fail_input("{} has {} tensors, but the limit is {}", field, given.tensors.size(), kMaxSegments);
  std::vector<ShapedTensor> segments;
  for (Tensor tensor : given.tensors) {
    const std::string own = format("{}.tensors[{}]", field, segments.size());
    check_sizes(tensor.sizes, own);
    if (!has_format(tensor))
      tensor.tag = describe_activation(format_of(problem, which), sizes_of(problem, which)).tag;
    segments.push_back(shaped_tensor(
        decided_spec(tensor, tensor.sizes.size(), format_of(problem, which).type, own), tensor.sizes, own));
  }
  set_segments(problem, which, given.axis, std::move(segments));
}

void resolve_further_results(const Formula& given, const std::string& field, Problem& problem) {
  std::vector<ResultSpec> specs;
  for (const Tensor& result : given.results) {
    if (result.tag == "any")
      fail_input("{}.results[{}] has the tag 'any'; leave it out for the default", field, specs.size());
    specs.push_back({std::nullopt, result.tag, result.strides});
    if (result.type != automatic) specs.back().type = scalar_of(result.type, Scalar::F32, field);
  }
  resolve_results(problem, specs);
  for (size_t i = 0; i < specs.size(); i++) {
    const Sizes& sizes = problem.around[result_of(problem)].results[i].sizes;
    if (given.results[i].sizes.empty() || given.results[i].sizes == sizes) continue;
    fail_input("{}.results[{}] has sizes ({}), but its value has ({})", field, i,
               join(given.results[i].sizes, ", "), join(sizes, ", "));
  }
}

}  // namespace

void resolve_fusion(const Description& d, Problem& problem) {
  resolve_segments(d.src_segments, kSrc, problem);
  resolve_segments(d.dst_segments, kDst, problem);
  for (const Which which : {kSrc, kWeights, kDst}) {
    const Formula& given = which == kSrc ? d.src_formula : which == kDst ? d.dst_formula : d.weights_formula;
    const std::string field = format("{}_formula", name(which));
    Surroundings& around = problem.around[which];
    around.formula = in_context([&] { return field; }, [&] { return formula::parse(given.text); });
    if (given.tensors.size() > formula::kMaxTensors)
      fail_input("{} has {} tensors, but the limit is {}", field, given.tensors.size(), formula::kMaxTensors);
    for (const Tensor& tensor : given.tensors)
      around.tensors.push_back(
          resolve_tensor(tensor, problem, which, format("{}.tensors[{}]", field, around.tensors.size())));
    if (which == result_of(problem)) {
      resolve_further_results(given, field, problem);
    } else if (!given.results.empty()) {
      fail_input("{} has results, but {} is an input", field, name(which));
    }
  }
}

std::vector<Tensor> describe_results(const Problem& problem) {
  std::vector<Tensor> results;
  for (const ShapedTensor& result : problem.around[result_of(problem)].results)
    results.push_back(tensor_of(shaped_spec(result, result_of(problem)), result.sizes));
  return results;
}

}  // namespace convjit

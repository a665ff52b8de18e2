// Draws formulas, segments, padding modes and upsampling for a problem.
#include <algorithm>

#include <rapidcheck.h>

#include "compile/random_draws.h"
#include "problem/arguments.h"
#include "problem/fusion.h"
#include "support/text.h"
#include "text/batch.h"
#include "text/case.h"

namespace convjit {
namespace {

// Writes the options for the formula of one tensor.
class FormulaDraw {
 public:
  FormulaDraw(const Problem& problem, Which which) : sizes_(sizes_of(problem, which)), which_(which) {}

  // It stays finite, since padding may or may not turn an infinite factor into NaN.
  std::string on_input() && { return options(step(one_in(2) ? "x" : step("x"))); }

  std::string on_result(bool may_reduce_alone) && {
    const std::string assignment =
        "y=" +
        (one_in(5)   ? pick<std::string>({"log(x)", "sqrt(x)", "1/x", "exp(x)", "pow(x,3)"})
         : one_in(4) ? "x"
                     : step("x")) +
        ";";
    const std::string axes = draw_axes();
    const auto over = [&](const char* reduction, const char* operand) {
      return format("{}({}{})", reduction, operand, axes);
    };
    std::vector<std::string> values{"y"};
    switch (between(0, 8)) {
      case 0: break;
      case 1: values.push_back(step("y")); break;
      case 2: values = {step("y"), "y", over("sum", "y")}; break;
      case 3: values.insert(values.end(), {over("sum", "y"), over("sum", "square(y)")}); break;
      case 4: values.insert(values.end(), {over("mean", "y"), over("var", "y")}); break;
      case 5: values = {format("(y-{})*rsqrt({}+0.5)", over("mean", "y"), over("var", "y"))}; break;
      case 6:
        values.insert(values.end(),
                      {format("sigmoid({})", over("mean", "x")), format("sum(y{})", draw_axes())});
        break;
      case 7: values.push_back(format("y*rsqrt({}+1)", over("mean", "square(y)"))); break;
      default: values = {may_reduce_alone ? over("mean", "y") : "y"}; break;
    }
    std::vector<std::string> results;
    for (size_t i = 1; i < values.size(); i++)
      results.push_back(pick<std::string>({"", "", "f32", "f16", "f32:abx", "bf16:axb"}));
    return options(assignment + join(values, ",")) +
           (results.empty() ? "" : " --results=" + join(results, "+"));
  }

 private:
  int64_t draw_groups() const {
    int64_t groups = between(1, sizes_[1]);
    while (sizes_[1] % groups != 0) groups--;
    return groups;
  }

  std::string draw_axes() const {
    const int all = (1 << sizes_.size()) - 1;
    const int mask = pick<int>({all - 2, all - 3, all - 1, 2, static_cast<int>(between(1, all))});
    std::string axes;
    for (size_t axis = 0; axis < sizes_.size(); axis++)
      axes += (mask >> axis & 1) != 0 ? format(",{}", axis) : "";
    return axes + ((mask & 2) != 0 && one_in(2) ? format(",groups={}", draw_groups()) : "");
  }

  std::string tensor() {
    const int all = (1 << sizes_.size()) - 1;
    const int mask = pick<int>({0, 2, 2, 3, all, static_cast<int>(between(0, all))});
    tensors_.push_back(format("{}:{}{}:{}", pick<std::string>({"f32", "f32", "bf16", "s8"}), mask,
                              (mask & 2) != 0 && one_in(5) ? format("/{}", draw_groups()) : "",
                              pick<std::string>({"axb", "abx"})));
    return format("t{}", tensors_.size() - 1);
  }

  std::string step(const std::string& x) {
    const std::string function = pick<std::string>(
        {"silu", "relu", "gelu", "tanh", "sin", "cos", "erf", "abs", "elu", "floor", "bf16", "sigmoid"});
    switch (between(0, 5)) {
      case 0: return format("{}({}+0.25)", function, x);
      case 1: return format("({}+{})", x, tensor());
      case 2: return format("where({}<{},1.5,x*-2)", x, tensor());
      case 3: return format("maximum({},{})", x, tensor());
      default: {
        const std::string scale = tensor();
        return format("{}({}*{}+{})", function, x, scale, tensor());
      }
    }
  }

  std::string options(const std::string& formula) const {
    const char* prefix = which_ == kSrc ? "src" : which_ == kDst ? "dst" : "wei";
    return format(" --{0}-formula={1} --{0}-tensors={2}", prefix, formula, join(tensors_, "+"));
  }

  std::vector<int64_t> sizes_;
  Which which_;
  std::vector<std::string> tensors_;
};

std::string draw_segments(const Problem& problem, Which which) {
  const std::vector<int64_t> sizes = sizes_of(problem, which);
  const int64_t axis = one_in(2) ? 1 : between(0, std::ssize(sizes) - 1);
  const char letter = axis < 2 ? "nc"[axis] : "dhw"[axis + 3 - std::ssize(sizes)];
  std::vector<std::string> items;
  for (int64_t left = sizes[axis]; left > 0;) {
    const int64_t size = items.size() == 2 ? left : left > 8 && one_in(2) ? 8 : between(1, left);
    items.push_back(format("{}{}:{}", letter, size, pick<std::string>({"axb", "axb", "abx"})));
    left -= size;
  }
  return format(" --{}-segments={}", name(which), join(items, "+"));
}

std::string draw_remaps(Problem problem) {
  std::string text;
  problem.padding_mode = static_cast<PaddingMode>(problem.transposed || one_in(2) ? 0 : between(1, 3));
  const auto fits = [&](const SpatialAxis& axis) {
    const auto [before, after] = margins_of(problem, axis);
    return std::max(before, after) < (problem.padding_mode == PaddingMode::Replicate ? 6 : axis.input);
  };
  if (std::ranges::all_of(problem.axes, fits))
    text += format(" --padding-mode={}", name(problem.padding_mode));
  if (problem.padding_mode != PaddingMode::Zeros && !one_in(3)) return text;
  const auto factor = [](const SpatialAxis& axis) {
    return format("{}", axis.input % 2 == 0 ? 2 : axis.input % 3 == 0 ? 3 : 1);
  };
  return text + " --upsample=" + join(problem.axes, "x", factor);
}

// The same formats and geometry without the weights.
Problem as_map(const Problem& problem) {
  std::string text = format("--dt={} --stag={} --dtag={} --map mb{}ic{}oc{}", name(problem.src.type),
                            pick<std::string>({"axb", "abx"}), pick<std::string>({"axb", "abx", "aBx8b"}),
                            problem.batch, problem.in_channels, problem.in_channels);
  for (size_t i = 0; i < problem.axes.size(); i++)
    text += format("_i{0}{1}k{0}1s{0}{2}p{0}{3}", "dhw"[3 - problem.axes.size() + i],
                   std::min<int64_t>(problem.axes[i].input, 40), between(1, 4) / 4 + 1, between(0, 3) / 3);
  return parse_case(text).problem;
}

}  // namespace

Problem draw_fused_problem() {
  Problem problem = draw_problem();
  const Which result = result_of(problem);
  const Scalar input = (result == kDst ? problem.src : problem.dst).type;
  const bool computes = is_float(input) && bits(input) >= 16;
  if (computes && result == kDst && one_in(8)) problem = as_map(problem);
  const std::string remaps = computes && one_in(3) ? draw_remaps(problem) : "";
  // Strides that were drawn for src would not suit a smaller one.
  if (!remaps.empty())
    problem.src =
        tensor_format({problem.src.type, pick<std::string>({"axb", "abx"})}, src_sizes(problem), "src");
  std::string options = remaps;
  problem = parse_case(options + " " + to_string(problem)).problem;
  const bool plain_result = problem.attributes.post_ops.empty() && !problem.attributes.dst_zero_point;
  options.clear();
  for (const Which which : {kSrc, kWeights, kDst}) {
    if (which != result && (!computes || (which == kWeights && problem.map))) continue;
    const bool segmented = which != kWeights && (which != result || plain_result) && one_in(5);
    if (segmented) options += draw_segments(problem, which);
    if (which == result && !one_in(4))
      options += FormulaDraw(problem, which).on_result(plain_result && !segmented);
    if (which != result && one_in(which == kWeights ? 6 : 2))
      options += FormulaDraw(problem, which).on_input();
  }
  RC_LOG() << "drawn:" << options << " " << to_string(problem) << "\n";
  return parse_case(options + " " + to_string(problem)).problem;
}

}  // namespace convjit

// Fits a model's costs to the trials that `convjit tune --log` measured, and prints them in the form of
// data/gpu_costs.inc or data/cpu_costs.inc; the first TARGET says which, and which of a CPU's two columns.
// With --score it only reports how well the present costs choose. With --only it fits the costs whose names
// start with one of the prefixes, such as Formula, which a log of fused problems alone can tell.
//
//   fit_model TARGET LOG.csv... [TARGET LOG.csv...] [--score] [--worst] [--only=PREFIX,...]
//
// A CPU's TARGET also gives its threads, its first two caches in KiB and, if not 1, the DotForm::slots of its
// bf16 instruction: avx512:2:48:2048:2.
//
// What matters is the order of one problem's tilings near the top. So most of each problem's mean error is
// forgiven, and trials that are neither measured nor predicted to be fast weigh little. The loss of
// each problem's choice counts too.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "cli/csv.h"
#include "model/cpu/costs.h"
#include "model/gpu/time.h"
#include "model/model.h"
#include "support/words.h"
#include "text/batch.h"
#include "text/lines.h"

namespace convjit {
namespace {

using Costs = std::vector<double>;
using Prediction = std::function<double(const Costs&)>;

struct Cost {
  const char* name;
  std::vector<double> values;  // the columns of its file
  const char* meaning;

  // The exponent of a soft maximum.
  bool is_sharpness() const { return std::string_view(name).ends_with("Overlap"); }
};

const Cost kGpuCosts[] = {
#define CONVJIT_COST(name, value, meaning) {#name, {value}, meaning},
#include "data/gpu_costs.inc"
#undef CONVJIT_COST
};
const Cost kCoreCosts[] = {
#define CONVJIT_COST(name, narrow, wide, meaning) {#name, {narrow, wide}, meaning},
#include "data/cpu_costs.inc"
#undef CONVJIT_COST
};

template <class Array>
Array as(const Costs& costs) {
  Array array{};
  std::ranges::copy(costs, array.begin());
  return array;
}

// Empty if the model rejects the tiling.
Prediction prediction(const std::shared_ptr<const Shape>& shape, const Tiling& tiling, const Target& target) {
  const Result<Nest> nest = resolve(shape->gemm, tiling);
  if (!nest) return nullptr;
  const Result<Outlined> outlined = estimate_outline(*shape, tiling, *nest, target);
  if (!outlined) return nullptr;
  if (target.is_cpu()) {
    return [=, nest = *nest](const Costs& costs) {
      return core::estimate({*shape, tiling, nest, target}, as<core::Costs>(costs)).us;
    };
  }
  const Result<GpuWork> work = count_gpu_work(*outlined);
  if (!work) return nullptr;
  return [work = *work, target, fused = estimate_fusion(*outlined).us](const Costs& costs) {
    return gpu_time_us(work, target, as<GpuCosts>(costs)) + fused;
  };
}

Target parse_target(const std::string& text) {
  std::vector<double> numbers;
  for (size_t colon = text.find(':'); colon != std::string::npos; colon = text.find(':', colon + 1))
    numbers.push_back(std::stod(text.substr(colon + 1)));
  Target target = find_target(text.substr(0, text.find(':')));
  if (!target.is_cpu()) return target;
  if (numbers.size() < 3 || std::ranges::min(numbers) < 1)
    fail_input("{}: a CPU's target is NAME:THREADS:L1_KIB:L2_KIB[:BF16_SLOTS], each at least 1", text);
  target.units = static_cast<int>(numbers[0]);
  target.near_cache_bytes = static_cast<int64_t>(numbers[1] * 1024);
  target.cache_bytes = static_cast<int64_t>(numbers[2] * 1024);
  for (DotForm& form : target.dots)
    form.slots = form.a == Scalar::BF16 && numbers.size() > 3 ? numbers[3] : 1;
  return target;
}

struct Trial {
  std::string tiling;
  Prediction predict;
  double us = 0;
  double weight = 1;
};

using Problems = std::map<std::string, std::vector<Trial>>;

void read_log(const std::string& path, const Target& target, Problems& problems) {
  LineReader lines = LineReader::open(path);
  const std::vector<std::string> header = split_csv(lines.next().value_or(""));
  std::map<std::string, std::vector<std::shared_ptr<const Shape>>> shapes;
  while (const std::optional<std::string_view> line = lines.next()) {
    if (line->empty()) continue;
    const std::vector<std::string> fields = split_csv(*line);
    const auto field = [&](const char* name) {
      const auto column = static_cast<size_t>(std::ranges::find(header, name) - header.begin());
      if (column >= std::min(header.size(), fields.size()))
        fail_input("{}:{}: there is no '{}' column", path, lines.number(), name);
      return fields[column];
    };
    // Creation moves on from a tiling that spills.
    if (field("us").empty() || field("tiling").empty()) continue;
    // Only where a formula crowds the registers does the model foresee spills.
    if (std::stoi(field("spilled_bytes")) > 64 && field("problem").find("--dst-formula") == std::string::npos)
      continue;
    const Tiling tiling = parse_tiling(field("tiling"));
    std::shared_ptr<const Shape> shape;
    for (const auto& known : shapes[field("problem")])
      shape = known->formulation == tiling.formulation ? known : shape;
    if (!shape) {
      // A GPU's time is that of the exact sizes, wherever they lie in their bucket.
      shape = make_shape(parse_case(field("problem")).problem, tiling.formulation, target, !target.is_cpu());
      if (!shape) continue;
      shapes[field("problem")].push_back(shape);
    }
    Prediction predict = prediction(shape, tiling, target);
    if (!predict) continue;
    // A later log replaces an earlier one's time.
    std::vector<Trial>& trials = problems[" --target=" + target.name + field("problem")];
    std::erase_if(trials, [&](const Trial& trial) { return trial.tiling == field("tiling"); });
    trials.push_back({field("tiling"), std::move(predict), std::stod(field("us"))});
  }
}

class Fit {
 public:
  Fit(Problems problems, std::span<const Cost> start, int column)
      : problems_(std::move(problems)), start_(start), column_(column) {
    for (const Cost& cost : start) costs_.push_back(cost.values[column]);
  }

  // Levenberg-Marquardt on the logarithms of the costs.
  // Only those whose names start with one of `prefixes` move.
  void improve(std::span<const std::string_view> prefixes) {
    constexpr double kProbe = 1e-4;
    reweigh();
    const std::vector<double> now = residuals(costs_);
    std::vector<std::vector<double>> slopes;
    for (size_t i = 0; i < costs_.size(); i++) {
      Costs moved = costs_;
      const auto names_it = [&](std::string_view prefix) {
        return std::string_view(start_[i].name).starts_with(prefix);
      };
      if (std::ranges::any_of(prefixes, names_it)) moved[i] *= std::exp(kProbe);
      slopes.push_back(residuals(moved));
      for (size_t r = 0; r < now.size(); r++) slopes[i][r] = (slopes[i][r] - now[r]) / kProbe;
    }
    std::vector<std::vector<double>> system(costs_.size());
    for (size_t i = 0; i < costs_.size(); i++) {
      for (const std::vector<double>& other : slopes) system[i].push_back(dot(slopes[i], other));
      system[i].push_back(-dot(slopes[i], now));
    }
    for (int damping = 0; damping < 8; damping++) {
      const std::vector<double> step = solve(system, 0.05 * std::pow(5, damping));
      Costs moved = costs_;
      for (size_t i = 0; i < moved.size(); i++) {
        moved[i] *= std::exp(std::clamp(step[i], -0.7, 0.7));
        if (start_[i].is_sharpness()) moved[i] = std::clamp(moved[i], 1.5, 12.0);
      }
      const std::vector<double> then = residuals(moved);
      if (dot(then, then) >= dot(now, now)) continue;
      costs_ = moved;
      return;
    }
  }

  void score(bool worst) const {
    double total = 0;
    double most = 1;
    for (const auto& [problem, trials] : problems_) {
      const auto [chosen, best] = extremes(trials);
      const double regret = chosen->us / best->us;
      total += std::log(regret);
      most = std::max(most, regret);
      if (!worst || regret < 1.3) continue;
      std::fprintf(stderr, "%.2f%s\n", regret, problem.c_str());
      for (const Trial* trial : {chosen, best})
        std::fprintf(stderr, "  %.1f us, predicted %.1f: %s\n", trial->us, predict(*trial),
                     trial->tiling.c_str());
    }
    std::fprintf(stderr,
                 "%zu problems: the model's choice takes %.3f times the best in the geometric mean, and %.2f "
                 "at worst\n",
                 problems_.size(), std::exp(total / static_cast<double>(problems_.size())), most);
  }

  void print() const {
    std::printf("// Fitted by bench/fit_model.cpp: the name, %s unit and meaning.\n",
                start_[0].values.size() == 1
                    ? "the value, and its"
                    : "the values for vectors of up to 32 and of 64 bytes, and their");
    for (size_t i = 0; i < costs_.size(); i++) {
      std::vector<double> values = start_[i].values;
      values[column_] = costs_[i];
      const std::string columns = join(values, ", ", [](double value) { return format("{:.4g}", value); });
      std::printf("CONVJIT_COST(%s, %s, \"%s\")\n", start_[i].name, columns.c_str(), start_[i].meaning);
    }
  }

 private:
  static double dot(const std::vector<double>& a, const std::vector<double>& b) {
    double total = 0;
    for (size_t i = 0; i < a.size(); i++) total += a[i] * b[i];
    return total;
  }

  // The matrix is positive definite, so it needs no pivoting.
  static std::vector<double> solve(std::vector<std::vector<double>> system, double damping) {
    const size_t n = system.size();
    for (size_t i = 0; i < n; i++) system[i][i] += damping;
    for (size_t i = 0; i < n; i++) {
      for (size_t j = 0; j < n; j++) {
        const double factor = i == j ? 0 : system[j][i] / system[i][i];
        for (size_t k = i; k <= n; k++) system[j][k] -= factor * system[i][k];
      }
    }
    std::vector<double> step(n);
    for (size_t i = 0; i < n; i++) step[i] = system[i][n] / system[i][i];
    return step;
  }

  double predict(const Trial& trial) const { return trial.predict(costs_); }

  // The trials that are predicted and measured to be the fastest.
  std::pair<const Trial*, const Trial*> extremes(const std::vector<Trial>& trials) const {
    return {&*std::min_element(trials.begin(), trials.end(),
                               [&](const Trial& a, const Trial& b) { return predict(a) < predict(b); }),
            &*std::min_element(trials.begin(), trials.end(),
                               [](const Trial& a, const Trial& b) { return a.us < b.us; })};
  }

  void reweigh() {
    for (auto& [problem, trials] : problems_) {
      const auto [chosen, best] = extremes(trials);
      for (Trial& trial : trials) {
        const double behind =
            std::min(std::log(trial.us / best->us), std::log(predict(trial) / predict(*chosen)));
        // A tiling that is far slower than predicted gets chosen, so only the opposite error is discounted.
        const double error = std::max(0.0, std::log(predict(trial) / trial.us)) / 0.3;
        trial.weight = (0.15 + std::exp(-8 * behind)) / std::pow(1 + error * error, 0.25);
      }
    }
  }

  // The mean logarithm of what is lost by a random choice that favours the trials predicted to be fastest.
  static double soft_regret(const std::vector<Trial>& trials, std::span<const double> errors) {
    constexpr double kSharpness = 30;
    const double best = std::ranges::min_element(trials, {}, &Trial::us)->us;
    double lost = 0;
    double odds = 1e-300;
    for (size_t i = 0; i < trials.size(); i++) {
      const double behind = std::log(trials[i].us / best);
      const double chance = std::exp(-kSharpness * std::max(behind + errors[i], -10.0));
      lost += chance * behind;
      odds += chance;
    }
    return lost / odds;
  }

  std::vector<double> residuals(const Costs& costs) const {
    constexpr double kForgiven = 0.75;
    constexpr double kChoosing = 1.5;
    constexpr double kInertia = 0.15;  // keeps costs that the trials say nothing about where they are
    std::vector<double> all;
    for (const auto& [problem, trials] : problems_) {
      const size_t first = all.size();
      double mean = 0;
      double weights = 0;
      for (const Trial& trial : trials) {
        all.push_back(std::log(trial.predict(costs) / trial.us));
        mean += all.back() * trial.weight;
        weights += trial.weight;
      }
      const double regret = soft_regret(trials, std::span(all).subspan(first));
      for (size_t i = 0; i < trials.size(); i++)
        all[first + i] = (all[first + i] - kForgiven * mean / weights) * trials[i].weight;
      all.push_back(kChoosing * std::sqrt(regret + 1e-3));
    }
    for (size_t i = 0; i < costs.size(); i++)
      all.push_back(kInertia * std::log(costs[i] / start_[i].values[column_]));
    return all;
  }

  Problems problems_;
  std::span<const Cost> start_;
  int column_;
  Costs costs_;
};

void run(std::vector<std::string> arguments) {
  const bool only_score = std::erase(arguments, "--score") > 0;
  const bool worst = std::erase(arguments, "--worst") > 0;
  std::string only;
  std::erase_if(arguments, [&](const std::string& argument) {
    if (argument.starts_with("--only=")) only = argument.substr(argument.find('=') + 1);
    return argument.starts_with("--only=");
  });
  if (arguments.size() < 2)
    fail_input("usage: fit_model TARGET LOG.csv... [--score] [--worst] [--only=PREFIX,...]");
  Target target = parse_target(arguments[0]);
  const Family family = target.family;
  std::span<const Cost> costs = kGpuCosts;
  if (family == Family::Cpu) costs = kCoreCosts;
  const int column = family == Family::Cpu && core::is_wide(target) ? 1 : 0;
  Problems problems;
  for (const std::string& argument : std::span(arguments).subspan(1)) {
    if (std::ranges::count(target_names(), argument.substr(0, argument.find(':'))) == 0) {
      read_log(argument, target, problems);
      continue;
    }
    target = parse_target(argument);
    if (target.family != family) fail_input("{} and {} have different models", arguments[0], argument);
  }
  if (problems.empty()) fail_input("the logs hold no timed trial");
  Fit fit(std::move(problems), costs, column);
  constexpr int kRounds = 16;
  if (!only_score) {
    fit.score(false);
    for (int round = 0; round < kRounds; round++) fit.improve(split(only, ','));
    fit.print();
  }
  fit.score(worst);
}

}  // namespace
}  // namespace convjit

int main(int argc, char** argv) {
  try {
    convjit::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fit_model: %s\n", error.what());
    return 2;
  }
  return 0;
}

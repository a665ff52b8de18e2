// The commands that run nothing: devices, explain and emit.
#include <filesystem>

#include "cli/commands.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "ir/printer.h"
#include "lower/lower.h"
#include "support/files.h"
#include "support/parallel.h"
#include "support/words.h"
#include "tune/timer.h"

namespace convjit::cli {
namespace {

// A target alone needs no hardware.
struct Destination {
  explicit Destination(const Settings& settings) {
    if (settings.device.empty() && settings.kernels.empty() && !settings.target.empty()) {
      target = find_target(settings.target);
      return;
    }
    const OpenDevice device = open_device(settings);
    target = device.backend->target();
    chip = device.backend->chip();
    if (!device.simulated) cache.emplace(device.backend);
  }

  Target target;
  std::string chip;
  std::optional<KernelCache> cache;
};

// Makes each case's text on all cores, and prints them in order.
void print_each(const std::vector<Case>& cases, const std::function<std::string(size_t)>& text_of) {
  const size_t window = size_t{8} * usable_cores();
  for (size_t first = 0; first < cases.size(); first += window) {
    std::vector<std::string> texts(std::min(window, cases.size() - first));
    for_each_parallel(texts.size(), [&](size_t i) { texts[i] = text_of(first + i); });
    for (const std::string& text : texts) print(text);
  }
}

std::string explain_case(const Case& layer, const Destination& to, const BuildOptions& options) {
  std::string text =
      format("{}\ntarget {}{}{}\n", title(layer), to.target.name, to.chip.empty() ? "" : " on ", to.chip);
  std::optional<Built> built;
  if (to.cache) {
    try {
      built.emplace(build(*to.cache, layer.problem, options));
      for (const std::string& note : built->program.stored->passed_over) text += note + "\n";
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::Input) throw;
      text += format("not compiled: {}\n", error.what());
    }
  }
  with_reproducer(layer.problem, to.target, options.search.tiling, [&] {
    const Choice choice = built ? built->choice : select_plan(layer.problem, to.target, to.chip, options);
    text +=
        explain_plan(layer.problem, to.target, options.search, choice, built ? &built->executable : nullptr);
    text += format("predicted {:.2f} us, floor {:.2f} us\n\n", choice.candidate.predicted_us,
                   floor_us(layer.problem, to.target));
  });
  return text;
}

enum class EmitStage : uint8_t { Passes, Ir, Source };

std::vector<Source> emit_case(const Case& layer, const Destination& to, const BuildOptions& options,
                              EmitStage stage) {
  std::vector<Source> sources;
  std::string tiling = options.search.tiling;
  with_reproducer(layer.problem, to.target, tiling, [&] {
    const Choice choice = select_plan(layer.problem, to.target, to.chip, options);
    tiling = to_string(choice.candidate.tiling);
    const PassObserver keep = [&](std::string_view step, const Kernel& kernel) {
      sources.push_back({format("// after {}\n{}", step, to_string(kernel)), "//", "ir"});
    };
    const Program program = lower(*choice.sequence, stage == EmitStage::Passes ? keep : nullptr);
    if (stage == EmitStage::Ir) {
      sources.push_back({to_string(program), "//", "ir"});
    } else if (stage == EmitStage::Source) {
      for (const Kernel& kernel : program.kernels) sources.push_back(print_source(kernel, to.target));
    }
  });
  // The name stays out: it is the user's text.
  const std::string line = format("--target={} {}", to.target.name, replay_line(layer.problem, tiling));
  for (Source& source : sources) source.text = format("{} {}\n{}\n", source.comment, line, source.text);
  return sources;
}

}  // namespace

ExitCode list_devices() {
  const DeviceList devices = find_devices();
  for (const std::string& name : devices.names) {
    try {
      const OpenDevice device = convjit::open_device(name, "");
      const Target& target = device.backend->target();
      print(format("{:<10}{}; target {}, {} {}{}\n", name, device.backend->chip(), target.name, target.units,
                   target.is_cpu() ? "threads" : "multiprocessors",
                   name == devices.names.front() ? " (default)" : ""));
    } catch (const Error& error) {
      print(format("{:<10}unusable: {}\n", name, error.what()));
    }
  }
  print(format("{:<10}the simulator, for checking kernels without their hardware\n", "sim"));
  print(format("\ntargets: {}\n", join(target_names(), ", ")));
  for (const std::string& absence : devices.absences) print(format("not available: {}\n", absence));
  return kFine;
}

ExitCode explain_problems(const Settings& settings) {
  const std::vector<Case> cases = problems_in_range(settings);
  const BuildOptions options = build_options(settings);
  const Destination to(settings);
  print_each(cases,
             [&](size_t i) { return explain_case(cases[i], to, options_for(cases[i], to.target, options)); });
  return kFine;
}

ExitCode emit_problems(const Settings& settings) {
  constexpr std::string_view kStages[] = {"passes", "ir", "source"};
  const auto stage = static_cast<EmitStage>(parse_choice("--stage", settings.stage, kStages));
  const std::vector<Case> cases = problems_in_range(settings);
  const BuildOptions options = build_options(settings);
  const Destination to(settings);
  std::error_code ignored;  // writing reports a failure
  if (!settings.out.empty()) std::filesystem::create_directories(settings.out, ignored);
  print_each(cases, [&](size_t i) {
    std::string text;
    int kernel = 0;
    for (const Source& source : emit_case(cases[i], to, options_for(cases[i], to.target, options), stage)) {
      const std::string path = format("{}/{:04}_{}.{}", settings.out, i, kernel++, source.extension);
      if (!settings.out.empty()) write_file(path, {source.text});
      text += settings.out.empty() ? source.text : format("{}  {}\n", path, title(cases[i]));
    }
    return text;
  });
  return kFine;
}

}  // namespace convjit::cli

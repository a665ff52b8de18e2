#include "cli/commands.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "cli/outputs.h"
#include "compile/exported.h"
#include "text/batch.h"
#include "text/range.h"

namespace convjit::cli {

std::vector<Case> read_problems(const Settings& settings, const std::vector<std::string>& words,
                                int64_t* skipped) {
  const std::vector<std::string_view> names(settings.option_names.begin(), settings.option_names.end());
  const Outputs outputs(settings);
  const auto count_and_warn = [&](const std::string& text, int64_t cases) {
    if (skipped != nullptr) *skipped += cases;
    warn(text);
  };
  std::vector<Case> cases = read_cases(words, names, count_and_warn,
                                       [&](const std::string& path) { outputs.spare("--batch", path); });
  if (cases.empty()) {
    fail_input("there is no problem to work on; give a descriptor, such as ic8oc8ih16kh3, or --batch=FILE");
  }
  return cases;
}

std::vector<Case> problems_in_range(const Settings& settings, int64_t* skipped) {
  std::vector<Case> given = read_problems(settings, settings.problem_words, skipped);
  if (settings.range.empty()) return given;
  std::vector<Case> examples;
  for (const Case& layer : given) {
    const Problem& problem = layer.problem;
    in_context(
        [&] { return title(layer); },
        [&] {
          for (const auto& sizes :
               bucket_examples(problem, Sizing(problem), parse_range(settings.range, problem)))
            examples.push_back({with_src_sizes(problem, sizes), layer.name, layer.repeats, layer.values});
        });
  }
  return examples;
}

OpenDevice open_device(const Settings& settings) {
  if (settings.kernels.empty()) return convjit::open_device(settings.device, settings.target);
  const std::shared_ptr<const Exported> kernels = Exported::load(settings.kernels);
  OpenDevice device = convjit::open_device(
      settings.device, settings.target.empty() ? kernels->file().target : settings.target);
  kernels->check_device(device);
  return device;
}

BuildOptions build_options(const Settings& settings) {
  auto table = std::make_shared<Table>();
  for (const std::string& path : settings.tables) table->merge(Table::load(path));
  BuildOptions options{
      .search = settings.search, .table = table, .builtin_table = !settings.no_builtin_table};
  if (!settings.kernels.empty()) Exported::offer(Exported::load(settings.kernels), options);
  return options;
}

BuildOptions options_for(const Case& layer, const Target& target, BuildOptions options) {
  if (!options.search.tiling.empty() || layer.tiling.empty()) return options;
  try {
    // The log may come from another device, or from another batch size than --mb gives.
    if (const Result<Choice> choice =
            plan_candidate(layer.problem, target, options.search, parse_tiling(layer.tiling));
        !choice) {
      warn(format("{}: the log's tiling is not used on {}: {}", title(layer), target.name,
                  choice.rejection().reason));
      return options;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it comes again, as this case's failure
  }
  options.search.tiling = layer.tiling;
  return options;
}

std::string title(const Case& layer) {
  std::string name = layer.name;
  // A name must neither drive the terminal nor end the comment that it may stand in.
  for (char& c : name) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') c = '?';
  }
  return to_string(layer.problem, layer.values) + (name.empty() ? "" : "  # " + name);
}

void warn(const std::string& text) { std::fprintf(stderr, "convjit: warning: %s\n", text.c_str()); }

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_input("cannot write the standard output: {}", std::strerror(errno));
  }
}

}  // namespace convjit::cli

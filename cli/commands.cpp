#include "cli/commands.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "cli/outputs.h"
#include "search/table.h"
#include "text/batch.h"

namespace convjit::cli {

std::vector<Case> read_problems(const Settings& settings, const std::vector<std::string>& words) {
  const std::vector<std::string_view> names(settings.option_names.begin(), settings.option_names.end());
  const Outputs outputs(settings);
  std::vector<Case> cases =
      read_cases(words, names, warn, [&](const std::string& path) { outputs.spare("--batch", path); });
  if (cases.empty()) {
    fail_input("there is no problem to work on; give a descriptor, such as ic8oc8ih16kh3, or --batch=FILE");
  }
  return cases;
}

BuildOptions build_options(const Settings& settings) {
  auto table = std::make_shared<Table>();
  for (const std::string& path : settings.tables) table->merge(Table::load(path));
  return {.search = settings.search, .table = table, .builtin_table = !settings.no_builtin_table};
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

// export: compiles problems for a target, and writes them to a file that needs no compiler.
#include <set>
#include <utility>

#include "api/description.h"
#include "cli/commands.h"
#include "compile/exporter.h"
#include "problem/formats.h"
#include "support/files.h"
#include "support/parallel.h"
#include "support/words.h"
#include "text/batch.h"
#include "text/range.h"

namespace convjit::cli {
namespace {

// Those that decide which kernels the file holds.
std::string options_text(const Settings& settings) {
  const SearchOptions& search = settings.search;
  std::string text;
  if (!settings.range.empty()) text += format("--range={}\n", settings.range);
  if (settings.threads > 0) text += format("--threads={}\n", settings.threads);
  if (search.workspace_limit != SearchOptions().workspace_limit)
    text += format("--workspace-limit={}\n", search.workspace_limit);
  if (search.exact_sizes) text += "--exact-sizes\n";
  if (!search.structural_zeros) text += "--no-structural-zeros\n";
  return text;
}

// The options of an earlier export stand wherever the command line leaves them at their defaults.
void inherit_options(Settings& settings, const KernelFile& earlier) {
  const std::string text = earlier.options + options_text(settings);
  std::vector<std::string> lines{"convjit", "export", "--out=-"};
  for (const std::string_view line : split(text, '\n')) {
    if (!line.empty()) lines.emplace_back(line);
  }
  std::vector<const char*> words;
  for (const std::string& line : lines) words.push_back(line.c_str());
  Settings both = parse_settings(static_cast<int>(words.size()), words.data()).value();
  both.search.tiling = settings.search.tiling;
  settings.range = both.range;
  settings.threads = both.threads;
  settings.search = both.search;
}

Toolchain toolchain_of(const Settings& settings) {
  if (!settings.device.empty() || settings.target.empty()) {
    if (!settings.ptxas.empty())
      fail_input("--ptxas stands in for a device, so give --target and no --device");
    const OpenDevice device = convjit::open_device(settings.device, settings.target, settings.threads);
    if (device.simulated) fail_input("the simulator has no machine code to export; give --target alone");
    return Toolchain::of(device.backend);
  }
  Target target = find_target(settings.target);
  if (!settings.ptxas.empty() && target.family != Family::Cuda)
    fail_input("--ptxas is given, but {} is no target of NVIDIA's", target.name);
  if (target.is_cpu() && settings.threads > 0) target.units = settings.threads;
  return Toolchain::without_device(std::move(target), settings.ptxas);
}

// From weights as frameworks keep them into the format that a layer has chosen.
void add_reorders(Exporter& exporter) {
  std::vector<ReorderProblem> reorders;
  for (const auto& [format, sizes] : exporter.packed_weights()) {
    const Tensor packed = describe_weights(format, sizes);
    for (const char* tag : {"abx", "axb"})
      reorders.push_back(resolve_reorder({packed.type, merge_groups(sizes), tag}, packed));
  }
  for_each_parallel(reorders.size(), [&](size_t i) { exporter.add(reorders[i]); });
}

}  // namespace

ExitCode export_problems(const Settings& given) {
  Settings settings = given;
  BuildOptions options = build_options(settings);
  const bool renews = options.kernels && settings.problem_words.empty();
  if (options.kernels && settings.target.empty()) settings.target = options.kernels->file().target;
  if (renews) inherit_options(settings, options.kernels->file());
  options.search = settings.search;
  const std::vector<Case> listed = renews ? parse_cases(options.kernels->file().problems)
                                          : read_problems(settings, settings.problem_words);

  std::vector<Case> cases;
  std::vector<Problem> problems;
  std::set<std::string> lines;
  for (const Case& layer : listed) {
    if (!lines.insert("--reset " + to_string(layer.problem) + "\n").second) continue;
    cases.push_back(layer);
    problems.push_back(layer.problem);
  }
  OutputFile out(settings.out);
  Toolchain toolchain = toolchain_of(settings);
  toolchain.keep_dots_for(problems);
  // The earlier file's code may be for another chip, so only its tilings are taken.
  if (const auto earlier = std::exchange(options.kernels, nullptr))
    options.exported_tilings =
        std::make_shared<const Table>(Table::parse(earlier->file().table, earlier->origin()));
  Exporter exporter(toolchain, options);
  for_each_parallel(cases.size(), [&](size_t i) {
    in_context([&] { return title(cases[i]); },
               [&] {
                 if (!settings.range.empty())
                   return exporter.add(problems[i], parse_range(settings.range, problems[i]));
                 exporter.add(problems[i], options_for(cases[i], toolchain.target, options).search.tiling);
               });
  });
  add_reorders(exporter);

  KernelFile file = exporter.file();
  file.options = options_text(settings);
  file.problems = join(lines, "");
  const std::string bytes = file.bytes();
  if (bytes.size() > KernelFile::kMaxBytes)
    fail_input("the file would pass the limit of 1 GiB; export fewer problems");
  out.write(bytes);
  out.flush_to_disk();
  out.publish();
  print(format("wrote {}: {} kernels for {} problems on {}, {} bytes\n", settings.out, exporter.kernels(),
               cases.size(), file.target, bytes.size()));
  return kFine;
}

}  // namespace convjit::cli

// The only file that includes CLI11, which is slow to compile.
#include "cli/settings.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "support/error.h"
#include "support/words.h"
#include "text/batch.h"
#include "text/pasted.h"

namespace convjit::cli {
namespace {

// Reads its own numbers, so that all messages have one form.
class Options {
 public:
  explicit Options(CLI::App& app) : app_(app) {}

  CLI::Option* add(const std::string& name, const std::string& value, const std::string& meaning,
                   const std::function<void(const std::string&)>& take) {
    const auto take_all = [take](const CLI::results_t& words) {
      for (const std::string& word : words) take(word);
      return true;
    };
    return app_.add_option(name, take_all, meaning)->type_name(value)->take_all();
  }

  CLI::Option* text(const std::string& name, const std::string& value, std::string& to,
                    const std::string& meaning) {
    return add(name, value, meaning, [&to](const std::string& word) { to = word; });
  }

  template <class Integer>
  void integer(const std::string& name, Integer& to, int64_t low, int64_t high, const std::string& meaning) {
    add(name, "N", meaning, [=, &to](const std::string& word) {
      const std::optional<int64_t> value = to_integer(word);
      if (!value || *value < low || *value > high) {
        fail_input("{} is {}, but must be a whole number from {} to {}", name, quote(word), low, high);
      }
      to = static_cast<Integer>(*value);
    });
  }

  void real(const std::string& name, double& to, const std::string& meaning) {
    add(name, "N", meaning, [=, &to](const std::string& word) {
      to = to_real(word).value_or(-1);
      if (to < 0) fail_input("{} is {}, but must be a number, 0 or more", name, quote(word));
    });
  }

  void flag(const std::string& name, bool& to, bool value, const std::string& meaning) {
    app_.add_flag_callback(
        name, [&to, value] { to = value; }, meaning);
  }

 private:
  CLI::App& app_;
};

int64_t parse_bytes(const std::string& word) {
  const std::string text = lower_case(word);
  const size_t digits = std::min(text.size(), text.find_first_not_of("0123456789"));
  const std::optional<int64_t> count = to_integer(text.substr(0, digits));
  const std::string unit = text.substr(digits);
  for (const auto& [letter, shift] : {std::pair{"", 0}, {"k", 10}, {"m", 20}, {"g", 30}}) {
    const bool named =
        unit == letter || unit == letter + std::string("b") || unit == letter + std::string("ib");
    if (named && count && *count <= std::numeric_limits<int64_t>::max() >> shift) return *count << shift;
  }
  fail_input("--workspace-limit is {}, but must be a number of bytes, such as 0, 65536 or 64M", quote(word));
}

void add_planning(Options& options, Settings& s, Command command) {
  options.text("--device", "NAME", s.device, "cpu, cuda[:N], opencl[:N] or sim (default: the best real one)");
  options.add("--target", "NAME", "an instruction set, such as sm_90a, sm_80, avx512, avx2 or neon",
              [&s](const std::string& word) { s.target = lower_case(word); });
  options.add("--workspace-limit", "BYTES", "the most workspace that a plan may need",
              [&s](const std::string& word) { s.search.workspace_limit = parse_bytes(word); });
  options.flag("--exact-sizes", s.search.exact_sizes, true, "compile the sizes in");
  options.flag("--no-structural-zeros", s.search.structural_zeros, false,
               "exclude Winograd, and plans that are slow where a sum is NaN");
  if (command != Command::Run)
    options.text("--range", "SIZES", s.range,
                 "take each problem at all of these, such as mb1..8_iw50..50000:8");
  if (command != Command::Tune && command != Command::Emit) {
    options.text("--kernels", "FILE", s.kernels,
                 command == Command::Export
                     ? "start from this export, and from its problems if none are given"
                     : "take the kernels from this export, which must be trusted");
  }
  const auto add_table = [&s](const std::string& path) { s.tables.push_back(path); };
  if (command == Command::Tune) {
    options.text("--table", "FILE", s.table_out, "the table to extend or create")->required();
    options.add("--merge", "FILE", "first add this table's entries; may be repeated", add_table);
  } else {
    options.text("--tiling", "TEXT", s.search.tiling, "force this tiling");
    options.add("--table", "FILE", "use this tuning table; may be repeated", add_table);
    options.flag("--no-builtin-table", s.no_builtin_table, true, "ignore the built-in tuning table");
  }
}

void add_trials(Options& options, Settings& s, Command command) {
  options.integer("--jobs", s.jobs, 1, 1024, "threads that compile and check (default: all cores)");
  options.real("--timeout", s.timeout, "seconds after which a kernel counts as hung (default: 20 on a GPU)");
  options.flag("--in-process", s.in_process, true, "use no child process, so that a debugger sees a crash");
  if (command == Command::Tune) return;
  options.integer("--seed", s.seed, 0, std::numeric_limits<int64_t>::max(), "of the test data (default: 1)");
  options.real("--full-check-gflop", s.full_check_gflop,
               "larger problems are compared at samples (default: 1)");
}

void add_run(Options& options, Settings& s) {
  options.text("--src", "FILE", s.src, "the input, [n, ic, spatial...] or [ic, spatial...]")->required();
  options.text("--wei", "FILE", s.weights, "[oc, ic/g, taps...], or [ic, oc/g, taps...] with --deconv")
      ->required();
  options.text("--bias", "FILE", s.bias, "[oc]");
  options.text("--out", "FILE", s.out, "the result")->required();
  options.text("--stride", "N[,N...]", s.stride, "(default: 1)");
  options.text("--padding", "N[,N...]", s.padding,
               "also BEFORE:AFTER for an axis, same or valid (default: 0)");
  options.text("--dilation", "N[,N...]", s.dilation, "1 is dense (default: 1)");
  options.integer("--groups", s.groups, 1, std::numeric_limits<int64_t>::max(), "(default: 1)");
  options.flag("--deconv", s.transposed, true, "transposed convolution");
  options.text("--output-padding", "N[,N...]", s.output_padding, "with --deconv (default: 0)");
  options.text("--dt", "SRC[:WEI:DST]", s.types, "convert to these types (default: the files')");
}

std::string problem_help() {
  std::string text =
      "Problems are descriptors, such as mb8_ic64oc64_ih56kh3ph1, or --batch=FILE. These options apply\n"
      "to the problems after them, and a comma separates alternatives:\n";
  for (const OptionHelp& option : problem_options()) {
    if (option.meaning.empty()) continue;
    const std::string usage = format("{}{}{}", option.name, option.value.empty() ? "" : "=", option.value);
    text += format("  {:<27} {}\n", usage, option.meaning);
  }
  return text +
         "benchdnn's own options, such as --engine and --mode, change nothing.\n"
         "A pasted command of benchdnn or MIOpenDriver is read as it is.\n";
}

void add_command(CLI::App& app, Settings& s, Command command, const std::string& name,
                 const std::string& summary) {
  CLI::App* subcommand = app.add_subcommand(name, summary);
  subcommand->parse_complete_callback([&s, command] { s.command = command; });
  if (command == Command::Devices) return;
  subcommand->allow_extras()->footer(
      command == Command::Run ? "--attr-*, --alg, --stag, --wtag and --dtag work as they do for check."
                              : problem_help());
  Options options(*subcommand);
  if (command == Command::Run) add_run(options, s);
  add_planning(options, s, command);
  if (command == Command::Check || command == Command::Bench || command == Command::Tune) {
    add_trials(options, s, command);
  }
  if (command == Command::Bench) options.text("--csv", "FILE", s.csv, "also write the results here");
  if (command == Command::Emit) {
    options.text("--stage", "passes|ir|source", s.stage, "(default: source)");
    options.text("--out", "FOLDER", s.out, "write a file for each kernel, and print their names");
  }
  if (command == Command::Export) {
    options.text("--out", "FILE", s.out, "the file to write")->required();
    options.integer("--threads", s.threads, 1, 1 << 14, "that a CPU's kernels are planned for");
    options.text("--ptxas", "PROGRAM", s.ptxas,
                 "assemble with this; without it or a GPU, the file holds PTX");
  }
  if (command == Command::Tune) {
    options.real("--seconds", s.seconds, "the time for all problems together (default: no limit)");
    options.integer("--candidates", s.candidates, 1, 100'000, "to time for each problem (default: 32)");
    options.text("--log", "FILE", s.csv, "write every trial here, as CSV");
  }
}

// Options may stand before the command, but CLI11 wants them after it.
std::vector<std::string> command_first(const CLI::App& app, std::vector<std::string> line) {
  std::vector<std::string_view> names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.emplace_back(command->get_name());
  if (line.empty()) return line;
  if (line[0].starts_with('-')) {
    const auto command = std::ranges::find_first_of(line, names);
    const bool general = app.get_option_no_throw(line[0]) != nullptr;
    if (command == line.end() || general) return line;
    std::rotate(line.begin(), command, command + 1);
  }
  line[0] = names[parse_choice("the command", line[0], names)];
  return line;
}

// One of the command's own options as CLI11 knows it. Other words stay as they are.
std::string respell(const CLI::App& command, const std::string& word) {
  const std::string name = option_name(word);
  if (!name.starts_with("--") || command.get_option_no_throw(name) == nullptr) return word;
  // CLI11 would take the next word for the value.
  if (word.substr(name.size()) == "=") fail_input("{} needs a value", word);
  return name + word.substr(name.size());
}

void refuse_unknown_options(const CLI::App& app, const CLI::App& command,
                            const std::vector<std::string>& words) {
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) known.push_back(option->get_name());
  if (command.get_allow_extras()) {
    for (const OptionHelp& option : problem_options()) known.emplace_back(option.name);
  }
  // A pasted command has options of its own.
  const std::vector<PastedCommand> pasted = find_commands(words);
  for (const std::string& word : std::span(words).first(pasted.empty() ? words.size() : pasted[0].position)) {
    const std::string name = option_name(word);
    if (!name.starts_with("--") || std::ranges::count(known, name) > 0) continue;
    const auto owners = app.get_subcommands(
        [&](const CLI::App* other) { return other->get_option_no_throw(name) != nullptr; });
    if (owners.empty()) {
      const std::vector<std::string_view> names(known.begin(), known.end());
      fail_input("{}: unknown option{}", quote(word), suggestion(name, names));
    }
    fail_input("{}: this option belongs to the command{} {}", quote(word), owners.size() > 1 ? "s" : "",
               join(owners, ", ", [](const CLI::App* owner) { return owner->get_name(); }));
  }
}

}  // namespace

std::optional<Settings> parse_settings(int count, const char* const* words) {
  Settings s;
  CLI::App app("Generates, checks and times convolution kernels.", "convjit");
  app.set_version_flag("--version", "convjit " CONVJIT_VERSION);
  app.require_subcommand(1);
  app.footer("Exit codes: 0 fine, 1 a check failed, 2 bad input, 3 device or compiler failure.");
  add_command(app, s, Command::Devices, "devices", "List the devices and targets");
  add_command(app, s, Command::Run, "run", "Convolve .npy files, as PyTorch would");
  add_command(app, s, Command::Check, "check", "Compare kernels with the reference");
  add_command(app, s, Command::Bench, "bench", "Check and time kernels");
  add_command(app, s, Command::Explain, "explain", "Show the candidates, the plan and its resources");
  add_command(app, s, Command::Emit, "emit", "Print the generated code");
  add_command(app, s, Command::Tune, "tune", "Time candidates, and keep the fastest in a table");
  add_command(app, s, Command::Export, "export", "Write compiled kernels to a file");

  const std::vector<std::string> line = command_first(app, {words + 1, words + count});
  const CLI::App* command = line.empty() || line[0].starts_with('-') ? &app : app.get_subcommand(line[0]);
  std::vector<std::string> reversed;
  for (auto word = line.rbegin(); word != line.rend(); ++word) reversed.push_back(respell(*command, *word));
  try {
    app.parse(reversed);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (count == 1) fail_input("a command is needed\n{}", app.help());
    // A misspelt --src is better reported than that --src is missing.
    refuse_unknown_options(app, *command, line);
    fail_input("{}; --help lists the options", error.what());
  }
  command = app.get_subcommands().front();
  s.problem_words = command->remaining();
  refuse_unknown_options(app, *command, s.problem_words);
  for (const CLI::Option* option : command->get_options()) s.option_names.push_back(option->get_name());
  return s;
}

}  // namespace convjit::cli

#include "cli/outputs.h"

#include <filesystem>

#include "support/error.h"
#include "support/files.h"
#include "support/words.h"

namespace convjit::cli {
namespace {

// Such as 0012_1.ptx. Which of these emit writes is known only once it has planned.
bool is_named_as_a_kernel(const std::filesystem::path& file) {
  const std::string stem = file.stem();
  const std::vector<std::string_view> numbers = split(stem, '_');
  const std::string extension = file.extension();
  return numbers.size() == 2 && numbers[0].size() >= 4 && to_integer(numbers[0]) && to_integer(numbers[1]) &&
         (extension == ".ir" || extension == ".ptx" || extension == ".ll" || extension == ".cl");
}

}  // namespace

Outputs::Outputs(const Settings& settings) {
  const bool tunes = settings.command == Command::Tune;
  add(tunes ? "--log" : "--csv", settings.csv);
  if (settings.command == Command::Emit) {
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(settings.out, absent)) {
      if (is_named_as_a_kernel(entry.path())) options_.emplace(file_identity(entry.path()), "--out");
    }
  } else {
    add("--out", settings.out);
  }
  // This comes before the table, which loses nothing by being merged into itself.
  for (const std::string& table : settings.tables) spare(tunes ? "--merge" : "--table", table);
  add("--table", settings.table_out);
  spare("--kernels", settings.kernels);
  spare("--ptxas", settings.ptxas);
  spare("--src", settings.src);
  spare("--wei", settings.weights);
  spare("--bias", settings.bias);
  for (const auto& [stream, path] : {std::pair{"output", "/proc/self/fd/1"}, {"error", "/proc/self/fd/2"}}) {
    const std::string identity = file_identity(path);
    if (const auto output = options_.find(identity); !identity.empty() && output != options_.end())
      fail_input("{} names the file that takes the standard {}; give it a file of its own", output->second,
                 stream);
  }
}

void Outputs::spare(const std::string& option, const std::string& input) const {
  const std::string identity = file_identity(input);
  if (const auto output = options_.find(identity); !identity.empty() && output != options_.end()) {
    fail_input("{} would overwrite {}, which is also the file of {}; give it a file of its own",
               output->second, quote(input), option);
  }
}

void Outputs::add(const std::string& option, const std::string& path) {
  spare(option, path);
  options_.emplace(file_identity(path), option);
}

}  // namespace convjit::cli

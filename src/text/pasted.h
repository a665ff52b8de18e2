// Command lines as people paste them from a terminal or a bug report, with a prompt and the program's name:
//   user@host:~$ numactl -C 0-3 ./benchdnn --conv --attr-post-ops='sum;relu' mb1ic8oc8ih6kh3 | tee log
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace convjit {

struct PastedCommand {
  enum class Program : uint8_t { Benchdnn, Convjit, MiOpenDriver };
  Program program = Program::Benchdnn;
  size_t position = 0;                 // of the program's name among the words
  std::vector<std::string> before;     // the options and descriptors among the words of its prompt
  std::vector<std::string> arguments;  // up to a pipe or a redirection
};

// The commands of those programs among words that a shell has split, such as the two of "A && B".
std::vector<PastedCommand> find_commands(std::span<const std::string> words);
// The same for a line, whose quotes are taken off as a shell would. Nothing in it is expanded.
std::vector<PastedCommand> find_commands(std::string_view line);

// A stretch of a batch file.
struct Passage {
  enum class Kind : uint8_t { Batch, Command, Output };  // output is what a terminal showed after a command
  Kind kind = Kind::Batch;
  std::string_view text;
  int64_t line = 1;
  std::vector<PastedCommand> commands;
};

// Every line of `text` ends in '\n'.
std::vector<Passage> split_passages(std::string_view text);

// Whether the first line that holds anything is a command, or starts with an option or a descriptor.
bool starts_as_batch(std::string_view text);

}  // namespace convjit

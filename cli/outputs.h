// Keeps a command from writing over a file that it reads, or from writing one file for two purposes. Files
// are told apart by what they are, so links and other spellings of a path change nothing.
#pragma once

#include <map>
#include <string>

#include "cli/settings.h"

namespace convjit::cli {

// The files that a command will write. Each refusal is an input error, and comes before anything is written.
class Outputs {
 public:
  // Refuses outputs that meet each other, or an input that an option names.
  explicit Outputs(const Settings& settings);

  void spare(const std::string& option, const std::string& input) const;

 private:
  void add(const std::string& option, const std::string& path);

  std::map<std::string, std::string> options_;  // by the file's identity
};

}  // namespace convjit::cli

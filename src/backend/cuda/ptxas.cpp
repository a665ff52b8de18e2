#include "backend/cuda/ptxas.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "backend/cuda/compiler.h"
#include "support/error.h"
#include "support/files.h"
#include "support/words.h"

namespace convjit::cuda {
namespace {

constexpr size_t kMaxOutputBytes = size_t{1} << 28;

struct TemporaryFolder {
  TemporaryFolder() {
    if (mkdtemp(path.data()) == nullptr) fail_device("cannot make the folder {}", quote(path));
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "convjit-XXXXXX";
};

}  // namespace

Binary run_ptxas(const std::string& program, const std::string& source, const std::string& architecture) {
  const TemporaryFolder folder;
  const std::string input = folder.path + "/kernel.ptx", output = folder.path + "/kernel.cubin",
                    log = folder.path + "/log";
  write_file(input, {source});
  const char* const words[] = {program.c_str(), "--verbose",    "--gpu-name",  architecture.c_str(),
                               "--output-file", output.c_str(), input.c_str(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, words[0], &actions, nullptr, const_cast<char* const*>(words), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_device("cannot run {}: {}", quote(program), std::generic_category().message(error));
  int status = -1;
  waitpid(child, &status, 0);
  const std::string remarks = read_file(log, kMaxOutputBytes);
  if (status != 0) fail_device("{} rejects a kernel:\n{}", quote(program), remarks);
  Binary binary = read_resources(remarks);
  binary.bytes = read_file(output, kMaxOutputBytes);
  return binary;
}

}  // namespace convjit::cuda

// Exported kernels, once they are read: finds the program that serves a problem, and loads it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compile/build.h"
#include "compile/devices.h"
#include "compile/kernel_file.h"
#include "search/table.h"

namespace convjit {

// Its keys name no chip, compiler, table or number of threads, so that it serves on other machines.
struct ExportedCode {
  std::vector<DotForm> dots;                                   // that a CPU must have
  std::map<std::string, std::vector<StoredProgram>> programs;  // by ProgramKey::digest()
  std::map<std::string, CompiledProgram> reorders;             // by reorder_key()
  std::map<std::string, Binary> binaries;                      // by CompiledProgram::kernels
};

std::string reorder_key(const ReorderProblem& problem);

class Exported {
 public:
  // `origin` names the bytes in messages.
  Exported(std::string_view bytes, std::string origin);
  static std::shared_ptr<const Exported> load(const std::string& path);

  const std::string& origin() const { return origin_; }
  const KernelFile& file() const { return file_; }  // without its code
  // Lets `options` take programs from these kernels, or their tilings if another build wrote them.
  static void offer(const std::shared_ptr<const Exported>& kernels, BuildOptions& options);
  // A device that cannot run the kernels is an input error.
  void check_device(const OpenDevice& device) const;

  struct Answer {
    std::optional<FittedProgram> program;
    bool has_rivals =
        false;  // Another of the file's programs comes first, and may serve the bucket's other sizes.
  };
  Answer find(const KernelCache& cache, const ProgramKey& key, const SearchOptions& options) const;
  std::optional<Executable> find(const KernelCache& cache, const ReorderProblem& problem) const;
  // Why a problem might not be found.
  std::string describe_miss() const;

 private:
  void load_modules(const KernelCache& cache, CompiledProgram& compiled) const;

  std::string origin_;
  KernelFile file_;
  std::shared_ptr<const Table> tilings_;
  ExportedCode code_;
};

}  // namespace convjit

// Compiles programs for a file, with or without the hardware that will run them.
#pragma once

#include <mutex>

#include "compile/exported.h"
#include "compile/kernel_cache.h"

namespace convjit {

// What turns a target's source into a binary.
struct Toolchain {
  // A device's own compiler.
  static Toolchain of(std::shared_ptr<const Backend> device);
  // LLVM for a CPU. A GPU's source stays source for its driver to compile, unless `ptxas` names that program.
  static Toolchain without_device(Target target, const std::string& ptxas);

  // Kernels for a CPU need all of the dot products that its target lists, so this drops those that none of
  // the problems can use.
  void keep_dots_for(std::span<const Problem> problems);

  Target target;
  std::string chip;      // or empty
  std::string compiler;  // as Backend::compiler()
  std::function<Binary(const std::string& source)> compile;
};

// Any number of threads may add to it.
class Exporter {
 public:
  Exporter(const Toolchain& toolchain, BuildOptions options);

  // At the problem's own sizes, with `tiling` if that is not empty.
  void add(const Problem& problem, const std::string& tiling);
  void add(const Problem& problem, const SizeRange& range);
  void add(const ReorderProblem& problem);

  // The formats that weights of `any` layout have been given, each with its sizes.
  std::vector<ShapedTensor> packed_weights() const { return packed_weights_; }
  size_t kernels() const { return code_.binaries.size(); }
  // All but its options and problems.
  KernelFile file() const;

 private:
  std::shared_ptr<const Built> build_and_keep(const Problem& problem, const BuildOptions& options);
  void keep_binaries(const CompiledProgram& compiled);

  KernelCache cache_;
  BuildOptions options_;
  std::mutex mutex_;
  ExportedCode code_;
  Table table_;
  std::vector<ShapedTensor> packed_weights_;
};

}  // namespace convjit

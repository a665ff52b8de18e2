#include "compile/exporter.h"

#include <algorithm>

#include "backend/cpu/compiler.h"
#include "backend/cuda/ptxas.h"
#include "compile/devices.h"
#include "compile/encoding.h"
#include "compile/family.h"

namespace convjit {
namespace {

// A back end that runs nothing. Its modules are their binaries.
class Collector final : public Backend {
 public:
  struct Kept final : Module {
    explicit Kept(Binary given) : binary(std::move(given)) {}
    Binary binary;
  };

  explicit Collector(Toolchain toolchain) : toolchain_(std::move(toolchain)) {}

  const Target& target() const override { return toolchain_.target; }
  std::string chip() const override { return toolchain_.chip; }
  std::string compiler() const override { return toolchain_.compiler; }
  std::string print(const Kernel& kernel) const override { return print_source(kernel, target()).text; }
  Binary compile(const std::string& source) const override { return toolchain_.compile(source); }
  std::shared_ptr<const Module> load(const Binary& binary, const Kernel& /*kernel*/) const override {
    return std::make_shared<Kept>(binary);
  }
  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module>, const KernelCall&, Cells) const override {
    return nullptr;
  }

  std::shared_ptr<void> allocate(size_t) const override { refuse(); }
  void upload(void*, const void*, size_t) const override { refuse(); }
  void download(void*, const void*, size_t) const override { refuse(); }
  void copy(void*, const void*, size_t) const override { refuse(); }
  void synchronize(const Queue&) const override { refuse(); }
  std::vector<double> time(const std::function<void(const Queue&)>&, int) const override { refuse(); }

 private:
  [[noreturn]] static void refuse() { fail_internal("an export has no device"); }

  Toolchain toolchain_;
};

bool may_use(const Problem& problem, const DotForm& form) {
  const MathMode math = problem.attributes.math;
  if (!is_float(form.a)) return !is_float(problem.weights.type);
  return bits(problem.src.type) < 32 || bits(problem.dst.type) < 32 || math == MathMode::Bf16 ||
         math == MathMode::Any;
}

}  // namespace

Toolchain Toolchain::of(std::shared_ptr<const Backend> device) {
  return {device->target(), device->chip(), device->compiler(),
          [device](const std::string& source) { return device->compile(source); }};
}

Toolchain Toolchain::without_device(Target target, const std::string& ptxas) {
  Toolchain toolchain{std::move(target)};
  if (toolchain.target.is_cpu()) {
    toolchain.compiler = cpu::compiler_name();
    toolchain.compile = [](const std::string& source) { return Binary{cpu::compile_llvm(source)}; };
  } else if (ptxas.empty()) {
    toolchain.compile = [](const std::string& source) { return Binary{.bytes = source, .is_source = true}; };
  } else {
    toolchain.compile = [ptxas, architecture = toolchain.target.name](const std::string& source) {
      return cuda::run_ptxas(ptxas, source, architecture);
    };
  }
  return toolchain;
}

void Toolchain::keep_dots_for(std::span<const Problem> problems) {
  if (!target.is_cpu()) return;
  std::erase_if(target.dots, [&](const DotForm& form) {
    return form.a != kShortPairs.a &&
           std::ranges::none_of(problems, [&](const Problem& problem) { return may_use(problem, form); });
  });
}

Exporter::Exporter(const Toolchain& toolchain, BuildOptions options)
    : cache_(std::make_shared<Collector>(toolchain)), options_(std::move(options)) {
  if (toolchain.target.is_cpu()) code_.dots = toolchain.target.dots;
}

void Exporter::add(const Problem& problem, const std::string& tiling) {
  BuildOptions options = options_;
  if (!tiling.empty()) options.search.tiling = tiling;
  build_and_keep(problem, options);
}

void Exporter::add(const Problem& problem, const SizeRange& range) {
  LayerFamily(cache_, problem, Sizing(problem), {}, options_, [&](const std::vector<int64_t>& sizes) {
    return build_and_keep(with_src_sizes(problem, sizes), options_);
  }).prepare(range);
}

void Exporter::add(const ReorderProblem& problem) {
  const CompiledProgram compiled = compile_program(cache_, lower_reorder(problem, cache_.backend().target()));
  const std::lock_guard lock(mutex_);
  keep_binaries(compiled);
  code_.reorders.emplace(reorder_key(problem), compiled);
}

std::shared_ptr<const Built> Exporter::build_and_keep(const Problem& problem, const BuildOptions& options) {
  auto built = std::make_shared<const Built>(build(cache_, problem, options));
  const StoredProgram& program = *built->program.stored;
  const ProgramKey key(problem, size_rule(cache_.backend().target(), options.search.exact_sizes));
  ensure(key.cells_for(program).has_value(), "a program serves the problem that it was made for");
  const std::lock_guard lock(mutex_);
  std::vector<StoredProgram>& known = code_.programs[key.digest()];
  const auto serves = [&](const StoredProgram& other) {
    return other.candidate.tiling == program.candidate.tiling && key.cells_for(other);
  };
  if (std::ranges::any_of(known, serves)) return built;
  known.push_back(program);
  keep_binaries(program.compiled);
  table_.add("any", cache_.backend().target().name, problem, program.candidate.predicted_us,
             to_string(program.candidate.tiling));
  ShapedTensor weights{built->choice.problem.weights, weights_sizes(problem)};
  weights.format.any = false;
  if (problem.weights.any && !problem.map && std::ranges::count(packed_weights_, weights) == 0)
    packed_weights_.push_back(std::move(weights));
  return built;
}

void Exporter::keep_binaries(const CompiledProgram& compiled) {
  for (size_t i = 0; i < compiled.kernels.size(); i++)
    code_.binaries.emplace(compiled.kernels[i],
                           static_cast<const Collector::Kept&>(*compiled.modules[i]).binary);
}

KernelFile Exporter::file() const {
  return {.target = cache_.backend().target().name,
          .build = std::string(build_id()),
          .table = table_.text(),
          .code = encode(code_)};
}

}  // namespace convjit

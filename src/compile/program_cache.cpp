#include "compile/program_cache.h"

#include "support/text.h"

namespace convjit {
namespace {

// A bucket seldom needs more than two. A plan that depends on exact sizes would otherwise add one for each.
constexpr size_t kMostPerBucket = 8;

Problem without_sizes(Problem problem) {
  problem.batch = 0;
  for (SpatialAxis& axis : problem.axes) axis.input = axis.output = 0;
  problem.src.layout = problem.dst.layout = {};
  for (PostOp& post_op : problem.attributes.post_ops) {
    for (std::optional<TensorFormat>* tensor : {&post_op.operand, &post_op.condition}) {
      if (*tensor) (*tensor)->layout = {};
    }
  }
  for (Surroundings& around : problem.around) {
    around.formula = formula::without_numbers(std::move(around.formula));
    for (std::vector<ShapedTensor>* tensors : {&around.tensors, &around.results, &around.segments}) {
      for (ShapedTensor& tensor : *tensors) tensor = {{tensor.format.type}};
    }
  }
  return problem;
}

Signature signature_for(const ProgramCache::Key& key, const Formulation& formulation) {
  return formulation == Formulation{} ? key.plain : signature_of(key.problem, formulation, key.exact_sizes);
}

}  // namespace

struct ProgramCache::Entry {
  Problem layer;
  std::string digest;  // of the signature in the chosen formulation
  Requirements requirements;
  CompiledProgram compiled;
  Choice choice;
  std::vector<std::string> passed_over;
};

ProgramCache::Key::Key(const Problem& problem, const SearchOptions& options, const std::string& entries)
    : problem(problem),
      exact_sizes(options.exact_sizes),
      layer(without_sizes(problem)),
      plain(signature_of(problem, {.winograd = problem.weights.winograd}, options.exact_sizes)),
      text(format("{} {} {} {} {}\n{}", plain.digest, options.workspace_limit, options.exact_sizes,
                  options.structural_zeros, entries, options.tiling)) {}

std::optional<Built> ProgramCache::find(const Key& key, const Backend& backend) {
  Entries entries;
  {
    const std::lock_guard lock(mutex_);
    if (const Entries* found = buckets_.find(key.text)) entries = *found;
  }
  for (const std::shared_ptr<const Entry>& entry : entries) {
    if (entry->layer != key.layer) continue;
    const Formulation& formulation = entry->choice.candidate.tiling.formulation;
    const Signature signature = signature_for(key, formulation);
    const std::optional<SizeValues> sizes =
        signature.digest == entry->digest ? entry->requirements.meet(signature.sizes) : std::nullopt;
    if (!sizes) continue;
    Executable executable(backend, entry->compiled, &*sizes);
    Choice choice = entry->choice;
    choice.problem = with_layouts(key.problem, formulation);
    choice.workspace_bytes = executable.workspace_bytes();
    return Built{std::move(choice), std::move(executable), entry->passed_over};
  }
  return std::nullopt;
}

void ProgramCache::store(const Key& key, const Built& built, CompiledProgram compiled,
                         Requirements requirements) {
  const Formulation& formulation = built.choice.candidate.tiling.formulation;
  auto entry = std::make_shared<const Entry>(key.layer, signature_for(key, formulation).digest,
                                             std::move(requirements), std::move(compiled), built.choice,
                                             built.passed_over);
  std::optional<Entries> evicted;  // unloaded after the lock is released
  const std::lock_guard lock(mutex_);
  if (Entries* entries = buckets_.find(key.text)) {
    evicted = *entries;
    entries->insert(entries->begin(), std::move(entry));
    entries->resize(std::min(entries->size(), kMostPerBucket));
  } else {
    evicted = buckets_.insert(key.text, {std::move(entry)});
  }
}

}  // namespace convjit

#include "compile/stored_program.h"

#include <algorithm>

#include "compile/encoding.h"
#include "support/hash.h"

namespace convjit {
namespace {

Problem without_sizes(Problem problem) {
  problem.batch = 0;
  for (SpatialAxis& axis : problem.axes) axis.input = axis.output = 0;
  problem.src = {problem.src.type};
  problem.dst = {problem.dst.type};
  // A tag and strides may order the dimensions of size 1 differently.
  std::erase_if(problem.weights.layout.modes, [](const Mode& mode) { return mode.size == 1; });
  if (problem.bias) problem.bias->any = false;
  for (PostOp& post_op : problem.attributes.post_ops) {
    for (std::optional<TensorFormat>* tensor : {&post_op.operand, &post_op.condition}) {
      if (*tensor) **tensor = {(*tensor)->type};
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

}  // namespace

ProgramKey::ProgramKey(const Problem& problem, const SizeRule& rule)
    : problem_(problem),
      rule_(rule),
      plain_(signature_of(problem, {.winograd = problem.weights.winograd}, rule)),
      digest_(convjit::digest({encode(without_sizes(problem)), plain_.digest})) {}

Signature ProgramKey::signature(const Formulation& formulation) const {
  return formulation == Formulation{} ? plain_ : signature_of(problem_, formulation, rule_);
}

std::optional<std::vector<int64_t>> ProgramKey::cells_for(const StoredProgram& program) const {
  Signature own = signature(program.candidate.tiling.formulation);
  if (own.digest != program.signature) return std::nullopt;
  own.sizes.insert(own.sizes.end(), plain_.sizes.begin(), plain_.sizes.end());
  const Tape& tape = program.compiled.host.tape;
  std::vector<int64_t> cells = tape.cells;
  for (const Tape::Input& input : tape.inputs) {
    const auto size = std::ranges::find_if(own.sizes, [&](const Expr& e) { return e->name == input.name; });
    if (size == own.sizes.end()) return std::nullopt;
    cells[input.cell] = (*size)->integer;
  }
  return tape.run(cells) ? std::optional(std::move(cells)) : std::nullopt;
}

}  // namespace convjit

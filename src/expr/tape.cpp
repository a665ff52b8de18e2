#include "expr/tape.h"

#include <algorithm>

#include "expr/node.h"
#include "support/error.h"

namespace convjit {
namespace {

// Sums and products wrap, since sizes that fail a guard may overflow the steps that rely on it.
int64_t operate(Op op, int64_t a, int64_t b) {
  if (op == Op::Add) return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  if (op == Op::Mul) return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  return detail::fold(op, a, b);
}

}  // namespace

bool Tape::run(std::span<int64_t> values) const {
  for (const Step& step : steps) values[step.to] = operate(step.op, values[step.a], values[step.b]);
  return std::ranges::all_of(guards, [&](Cell guard) { return values[guard] != 0; });
}

TapeWriter::TapeWriter(const Requirements& requirements) {
  for (const Expr& variable : requirements.given) {
    auto input = std::ranges::find(tape_.inputs, variable->name, &Tape::Input::name);
    if (input == tape_.inputs.end())
      input = tape_.inputs.insert(input, {variable->name, add_cell(variable->integer, true)});
    ensure(tape_.cells[input->cell] == variable->integer, "size variables of one name have one value");
    define(variable, input->cell);
  }
  for (const Requirements::Step& step : requirements.steps) {
    const Cell value = write(step.e);
    if (step.derived.defined()) {
      define(step.derived, value);
    } else {
      const bool is_true = step.e->type.scalar == Scalar::Bool && step.answer != 0;
      require(is_true ? value : apply(Op::Equal, value, constant(step.answer)));
    }
  }
}

Cell TapeWriter::add_cell(int64_t value, bool varies) {
  tape_.cells.push_back(value);
  varies_.push_back(varies);
  return static_cast<Cell>(varies_.size() - 1);
}

Cell TapeWriter::constant(int64_t value) {
  const auto [place, added] = constants_.try_emplace(value);
  if (added) place->second = add_cell(value, false);
  return place->second;
}

Cell TapeWriter::apply(Op op, Cell a, Cell b) {
  const int64_t value = operate(op, tape_.cells[a], tape_.cells[b]);
  if (!varies_[a] && !varies_[b]) return constant(value);
  if (!varies_[b] && ((op == Op::Add && tape_.cells[b] == 0) || (op == Op::Mul && tape_.cells[b] == 1)))
    return a;
  const auto [place, added] = applied_.try_emplace({op, a, b});
  if (added) tape_.steps.push_back({op, place->second = add_cell(value, true), a, b});
  return place->second;
}

void TapeWriter::require(Cell condition) {
  if (varies_[condition] && std::ranges::count(tape_.guards, condition) == 0)
    tape_.guards.push_back(condition);
}

void TapeWriter::define(const Expr& variable, Cell cell) {
  written_.emplace(variable, cell);
  require(apply(Op::LessEqual, constant(variable->range.min), cell));
  require(apply(Op::LessEqual, cell, constant(variable->range.max)));
  if (variable->multiple > 1)
    require(apply(Op::Equal, apply(Op::Mod, cell, constant(variable->multiple)), constant(0)));
}

Cell TapeWriter::write(const Expr& e) {
  if (e->op == Op::Constant) return constant(e->integer);
  if (const auto found = written_.find(e); found != written_.end()) return found->second;
  const Cell cell = compute(e);
  written_.emplace(e, cell);
  return cell;
}

Cell TapeWriter::compute(const Expr& e) {
  if (e->op == Op::Variable) return constant(present(e));
  std::vector<Cell> operands;
  for (const Expr& operand : e->operands) operands.push_back(write(operand));
  const auto add_multiple = [&](Cell total, Cell term, Cell factor) {
    return apply(Op::Add, apply(Op::Mul, term, factor), total);
  };
  if (e->op == Op::Select)
    return add_multiple(operands[2], add_multiple(operands[1], operands[2], constant(-1)), operands[0]);
  if (e->op != Op::Sum) return apply(e->op, operands.at(0), operands.at(1));
  Cell total = constant(e->integer);
  for (size_t i = 0; i < operands.size(); i++)
    total = add_multiple(total, operands[i], constant(e->integers[i]));
  return total;
}

}  // namespace convjit

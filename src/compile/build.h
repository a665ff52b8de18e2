// Takes a problem through the stages: it chooses a tiling, plans, lowers and compiles.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compile/stored_program.h"
#include "search/search.h"

namespace convjit {

class Exported;
class Table;

struct BuildOptions {
  SearchOptions search;
  std::shared_ptr<const Table> table;
  bool builtin_table = true;
  std::shared_ptr<const Exported> kernels;
  // Those of exported kernels that must be compiled again. They hold for any chip.
  std::shared_ptr<const Table> exported_tilings;
};

// The first of the forced tiling, the user's table, the built-in table and the model. An empty `chip`
// takes the entries of any chip with that target.
Choice select_plan(const Problem& problem, const Target& target, std::string_view chip,
                   const BuildOptions& options);

struct Built {
  Choice choice;  // without its plans
  Executable executable;
  FittedProgram program;
  // Other sizes of the problem's class get this program whenever they meet its requirements.
  bool serves_its_class = true;
};

// An exported program, or else the selected plan, unless the compiler fails on it or spills: then the model's
// next few get a turn. After the first problem of a size bucket, in this process or an earlier one, this
// seldom does more than evaluate the sizes.
Built build(const KernelCache& cache, const Problem& problem, const BuildOptions& options);

// The copy of a tensor into another format.
struct ReorderProblem {
  std::vector<int64_t> sizes;
  TensorFormat from;
  TensorFormat to;
  int alignment = 16;
};

Program lower_reorder(const ReorderProblem& problem, const Target& target);
// `kernels` may be null.
Executable build_reorder(const KernelCache& cache, const ReorderProblem& problem, const Exported* kernels);

// For people: where the tiling came from, the search's account, and what the compiler made of it.
std::string explain_plan(const Problem& problem, const Target& target, const SearchOptions& options,
                         const Choice& choice, const Executable* executable);

// Options and a descriptor that make the command line do the same again.
std::string replay_line(const Problem& problem, std::string_view tiling);
std::string replay_line(const Problem& problem, const Tiling& tiling);

// Runs `stages`, and adds the replay line to an internal error that comes out of them. `tiling` is read
// at that time.
void with_reproducer(const Problem& problem, const Target& target, const std::string& tiling,
                     const std::function<void()>& stages);

}  // namespace convjit

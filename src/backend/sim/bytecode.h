// A kernel as a flat list of steps that one warp runs over its file of registers.
//
// Pure operations run for all lanes, active or not; only effects heed the mask. A value that is the same
// in all lanes is kept once, and one that depends only on sizes and the thread is computed once per launch.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/sim/operations.h"
#include "ir/program.h"

namespace convjit::sim {

// Where a value lies. Those that last for a launch have negative offsets.
struct Slot {
  int offset = 0;
  int bytes = 0;   // of one thread; 0 for no value
  int stride = 0;  // between threads; 0 if they share it

  bool defined() const { return bytes != 0; }
  bool uniform() const { return stride == 0; }
};

// A statement with its expressions computed.
//
//   Assign   result = operands[0]
//   Load     result; offset, predicate, first, end
//   Store    offset, predicate, first, end, value
//   If       condition
//   For      result is the counter; end, step
//   Call     result; its arguments
struct Effect {
  const Stmt* statement = nullptr;
  Slot result;
  std::vector<Slot> operands;
  // The variables that Wgmma updates, or reads in the background, are numbered.
  std::vector<int> lent;
};

enum class Action : uint8_t {
  Calculate,
  Assign,
  Load,
  Store,
  Call,
  Touch,     // an ordinary access to a variable that Wgmma uses
  If,        // jumps to its Else if no lane takes the branch
  Else,      // jumps to its End if no lane takes the other
  Loop,      // jumps to its End if no lane enters
  Continue,  // jumps back while any lane has turns left
  End,       // the lanes of an If or a Loop meet again
};

struct Step {
  Action action = Action::Calculate;
  int effect = 0;
  int target = 0;  // of a jump
  Operation operation;
};

// It points into the kernel's statements.
struct Bytecode {
  int lanes = 1;  // of a warp
  std::vector<Operation> prologue;
  std::vector<Step> steps;
  std::vector<Effect> effects;
  Slot block;
  Slot thread;
  int lasting_bytes = 0;    // of registers below offset 0
  int passing_bytes = 0;    // and above
  int lent = 0;             // the variables that Wgmma uses
  std::vector<Expr> sizes;  // the size variables that it reads
};

// `kernel` has been verified.
Bytecode assemble(const Kernel& kernel, int lanes);

}  // namespace convjit::sim

// A layer's compiled program, with what decides which problems it serves.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compile/executable.h"
#include "gemm/signature.h"
#include "search/ranking.h"

namespace convjit {

struct StoredProgram {
  CompiledProgram compiled;
  std::string signature;  // the digest, in the candidate's formulation
  Candidate candidate;
  bool structural_zeros = false;
  bool expects_spills = false;
  std::vector<std::string> passed_over;  // the better candidates that did not compile well, and why
};

// All of a problem that the choice of a plan depends on, but for its sizes' exact values.
class ProgramKey {
 public:
  ProgramKey(const Problem& problem, const SizeRule& rule);

  const std::string& digest() const { return digest_; }
  Signature signature(const Formulation& formulation) const;

  // `program` must have been stored under the same digest. Gives its tape's cells at this problem's sizes, if
  // planning would have made the same code again.
  std::optional<std::vector<int64_t>> cells_for(const StoredProgram& program) const;

 private:
  const Problem& problem_;
  SizeRule rule_;
  Signature plain_;
  std::string digest_;
};

// A program whose modules are loaded, and its cells at some problem's sizes.
struct FittedProgram {
  std::shared_ptr<const StoredProgram> stored;
  std::vector<int64_t> cells;
};

}  // namespace convjit

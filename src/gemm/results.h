// The way of finished sums through the result's formula to memory.
//
// The epilogue stores every value that is pointwise, and may also add up the reductions of such values. Maps
// do the rest afterwards: one for each other reduction, and one for the remaining values of each shape. They
// start from what has been stored, and from a copy of the sums in the workspace where that is not enough.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "gemm/site.h"

namespace convjit {

enum class Reductions : uint8_t { ByMaps, InEpilogue };

class Results {
 public:
  // `own` is the result's tensor. `source` is what a map's elements are read from, and so can be again.
  Results(const Problem& problem, SymbolicTensor own, Reductions reductions, WorkspaceSlices& workspace,
          std::optional<SymbolicTensor> source = {});

  // Whether the epilogue writes all of the result's own tensor, and so could write another in its place.
  bool writes_own() const { return !outputs_.empty() && is_early(0) && segments_.empty() && stores_own_; }
  bool has_epilogue() const;
  bool sums_in_epilogue() const { return sums_.has_value(); }

  // Gives `gemm` its C and its epilogue. `indices` are the result's, over the Gemm's dimensions.
  void attach(Gemm& gemm, std::span<const Expr> indices, const SymbolicTensor& own) const;
  std::vector<Gemm> later_maps() const;

 private:
  // A reduction's sum, in the workspace.
  struct Total {
    ShapedSymbols sum;  // of the operand; for a variance by maps, of its squared distances from `mean`
    std::optional<ShapedSymbols> squares;   // for a variance from the epilogue
    std::optional<ShapedSymbols> for_mean;  // the operand's sum, for a variance by maps
    bool shares_mean = false;               // That is another reduction's `sum`.
  };
  // The reductions that the epilogue adds up. They share their axes.
  struct EarlySums {
    std::vector<int> terms;
    std::map<int, bool> operands;  // and whether a variance needs each one's squares
    ShapedSymbols kept;  // a dense tensor of what they do not reduce, in the storage of their totals
    int64_t run = 1;
  };

  const formula::Term& term(int number) const { return formula_.graph.terms[number]; }
  bool is_early(size_t output) const { return made_of_[formula_.outputs[output].term].is_pointwise(); }
  bool is_early_sum(int number) const { return sums_ && std::ranges::count(sums_->terms, number) > 0; }
  ShapedSymbols allocate(std::string name, Scalar type, const formula::Sizes& sizes,
                         WorkspaceSlices& workspace) const;
  void place_early_sums(WorkspaceSlices& workspace);
  void place_totals(int number, WorkspaceSlices& workspace);
  bool needs_element() const;
  Expr count_of(int reduction, Scalar type) const;
  Expr reduced(int number, Site& site) const;
  Expr supply_later(int number, Site& site) const;
  void store(size_t output, const Expr& value, const Site& site, const SymbolicTensor& own,
             std::vector<Stored>& stores) const;
  void set_stores(Gemm& gemm, std::vector<Stored> stores, View domain, bool first_is_whole) const;
  void add_reduction_map(int number, const ShapedSymbols& total, bool centred, std::vector<Gemm>& maps) const;
  Gemm output_map(std::span<const size_t> outputs) const;

  const Problem& problem_;
  SymbolicTensor own_;
  Extents extents_;
  CompleteFormula formula_;
  std::vector<formula::Dependence> made_of_;
  std::vector<formula::Sizes> sizes_;  // by term
  Scalar real_;
  bool stores_own_;
  std::vector<ShapedSymbols> tensors_;
  std::vector<ShapedSymbols> outputs_;
  std::vector<Segment> segments_;
  std::map<int, ShapedSymbols> known_;  // the terms that later maps read from memory
  std::optional<EarlySums> sums_;
  std::map<int, Total> totals_;
  bool copies_element_ = false;
};

}  // namespace convjit

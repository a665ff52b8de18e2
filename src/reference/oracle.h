// The oracle for a whole problem: what any element of any of its results may be.
//
// It writes out each computed input as the multiplication sees it, takes plain sums over those, and passes
// them through the result's formula. An input's formula may round either way, so such an input has a radius
// too.
#pragma once

#include <memory>

#include "reference/evaluator.h"
#include "reference/reference.h"

namespace convjit::reference {

class Oracle {
 public:
  // How far a kernel's sum may be from the true one.
  using SumError = std::function<double(const Sum&)>;

  // The tensors must outlive it, and dst must hold its earlier content if a sum post-op reads it. Without a
  // `sum_error`, every range is the one value in f64. `expected_terms` is as for Convolution.
  Oracle(const Problem& problem, Tensors tensors, SumError sum_error = nullptr, double expected_terms = 0);

  // `result` is the index of a written argument. The range is that before the conversion to its type.
  Range range(int result, Coordinates position) const;
  double value(int result, const Coordinates& position) const { return range(result, position).middle(); }

  // The sum at a position of the result's own tensor.
  Sum sum(const Coordinates& position) const { return add_up(*sums_, position); }

  // Lets padding count as stored zeros, which make a weight gradient NaN where they meet what is not finite.
  void allow_stored_padding() { stores_padding_ = true; }

  // Whether some result depends on the stored values of another, which it should then be told.
  bool depends_on_stored_values() const { return result_->outputs().size() > 1; }
  void take_stored_values_from(Tensors results) { result_->take_stored_values_from(results); }

 private:
  void write_out(Which which, Tensors tensors);
  Sum add_up(const Convolution& sums, const Coordinates& position) const;
  Range sum_range(int result, const Coordinates& position) const;

  Problem problem_;
  Problem plain_;  // over the inputs as they are written out, and with nothing fused
  SumError sum_error_;
  Precision precision_;
  std::vector<std::vector<std::byte>> copies_;
  std::vector<const void*> middles_;
  std::vector<const void*> magnitudes_;  // the largest that each element may have
  std::vector<std::multimap<int64_t, int64_t>>
      positions_;  // by spatial axis, those of each pixel of a remapped src
  bool has_radius_ = false;
  bool stores_padding_ = false;
  std::unique_ptr<const Convolution> sums_;
  std::unique_ptr<const Convolution> largest_sums_;
  std::unique_ptr<Evaluator> result_;
};

}  // namespace convjit::reference

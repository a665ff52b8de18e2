// A region at the sizes of one run, as a description for convjit's C interface.
#pragma once

#include <convjit/convjit.h>

#include <set>
#include <stdexcept>

#include "regions.h"

namespace convjit::onnx {

struct Failure : std::runtime_error {
  Failure(convjit_status status, const std::string& text) : std::runtime_error(text), status(status) {}
  convjit_status status;
};

// Throws the library's error, if there was one.
void check(convjit_status status);

int64_t elements_of(const Sizes& sizes);

// What does not change from run to run.
struct Fixed {
  Region region;
  Values values;
  std::set<std::string> channels_last;  // ONNX Runtime never reads these, whatever their shapes say.
  Formula formula = formula_of(region, values);
  Roles roles = region.convolution ? roles_of(*region.convolution).value() : Roles{};
};

// The sizes of an input, by its name.
using SizesOf = std::function<const Sizes&(const std::string&)>;

class Call {
 public:
  // `fixed` must outlive it.
  Call(const Fixed& fixed, const SizesOf& sizes_of);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Whether an operand is larger than the element along some axis. Only a region of one node can then run.
  bool outgrown = false;
  convjit_description description{.struct_size = sizeof description};

  // Calls with equal keys differ only as convjit_convolution_resized allows.
  Sizes key() const;

 private:
  convjit_tensor tensor(const std::string& name, const Sizes& sizes, size_t rank) const;
  void describe_weights(const SizesOf& sizes_of);
  void describe_geometry();
  void describe_formula(const SizesOf& sizes_of);

  const Fixed& fixed_;
  std::vector<convjit_tensor> tensors_;
  std::vector<convjit_tensor> results_;
  Sizes strides_;
};

}  // namespace convjit::onnx

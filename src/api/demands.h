// The checks that stand between a caller's addresses and a launch.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "convjit/convjit.hpp"
#include "problem/arguments.h"

namespace convjit {

using Addresses = std::array<void*, argument::kCount>;

// What a run demands of one address.
struct AddressDemand {
  AddressDemand(const Argument& argument, int promised_alignment);

  void* check(const TensorAddress& address) const;

  int index;
  std::string name;
  int alignment;
  bool written;
  bool empty;
  bool negotiable;  // the alignment
};

// They are the same for all sizes of a class.
class Demands {
 public:
  explicit Demands(const Problem& problem);

  // It allocates only to report an error.
  Addresses check(const Arguments& given, size_t workspace_bytes) const;

 private:
  void bind_named(const Arguments& given, Addresses& addresses) const;
  void check_apart(const Addresses& addresses) const;

  std::vector<AddressDemand> named_, operands_, segments_, further_, apart_;
  AddressDemand workspace_;
  int result_;
  bool has_samples_;
};

}  // namespace convjit

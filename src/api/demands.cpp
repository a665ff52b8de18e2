#include "api/demands.h"

#include <algorithm>

#include "problem/fusion.h"
#include "support/error.h"

namespace convjit {
namespace {

constexpr int kWorkspaceAlignment = 256;

template <class Address>
void bind_list(const char* field, std::span<const Address> given, const std::vector<AddressDemand>& demands,
               Addresses& addresses) {
  if (given.size() != demands.size())
    fail_input("{} has {} addresses, but the description needs {}", field, given.size(), demands.size());
  for (size_t i = 0; i < demands.size(); ++i) addresses[demands[i].index] = demands[i].check(given[i]);
}

}  // namespace

AddressDemand::AddressDemand(const Argument& argument, int promised_alignment)
    : index(argument.index), name(argument.name), written(argument.written), empty(argument.elements() == 0) {
  const int element = bytes(argument.format.type);
  // A lone element cannot be loaded as a vector.
  alignment = argument.elements() > 1 ? std::max(promised_alignment, element) : element;
  negotiable = alignment > element && index != argument::kWorkspace;
}

void* AddressDemand::check(const TensorAddress& address) const {
  if (address.data == nullptr && !empty) fail_input("{} is null, but this operation needs it", name);
  if (written && !address.writable && !empty) fail_input("{} is a const address, but is written", name);
  if (reinterpret_cast<uintptr_t>(address.data) % alignment != 0) {
    fail_input("{} is at {}, but must be aligned to {} bytes{}", name, address.data, alignment,
               negotiable ? "; a smaller alignment can be given at creation" : "");
  }
  return const_cast<void*>(address.data);
}

Demands::Demands(const Problem& problem)
    : workspace_({argument::kWorkspace, "workspace", {Scalar::U8}, {kWorkspaceAlignment}, true},
                 kWorkspaceAlignment),
      result_(result_argument(problem)),
      has_samples_(problem.batch > 0) {
  for (const Argument& argument : list_arguments(problem)) {
    const int index = argument.index;
    (index < argument::post_op_operand(0) ? named_
     : index < argument::segment(kSrc, 0) ? operands_
     : index < argument::result(0)        ? segments_
                                          : further_)
        .emplace_back(argument, problem.alignment);
    if (is_fused(problem) && argument.elements() > 0) apart_.emplace_back(argument, 1);
  }
}

Addresses Demands::check(const Arguments& given, size_t workspace_bytes) const {
  Addresses addresses{};
  bind_named(given, addresses);
  bind_list("operands", given.operands, operands_, addresses);
  bind_list("segments", given.segments, segments_, addresses);
  bind_list("results", given.results, further_, addresses);
  check_apart(addresses);
  if (workspace_bytes == 0) return addresses;
  if (given.workspace.data == nullptr || given.workspace.bytes < workspace_bytes) {
    fail_input(
        "workspace has {} bytes, but this convolution needs {}; give it that many, or create it with a "
        "lower workspace_limit",
        given.workspace.data != nullptr ? given.workspace.bytes : 0, workspace_bytes);
  }
  addresses[argument::kWorkspace] = workspace_.check(given.workspace.data);
  return addresses;
}

// Later kernels read what earlier ones have read or written, so no result of a fused problem may replace
// anything.
void Demands::check_apart(const Addresses& addresses) const {
  for (const AddressDemand& result : apart_) {
    for (const AddressDemand& other : apart_) {
      if (result.written && &other != &result && addresses[other.index] == addresses[result.index])
        fail_input("{} and {} are the same address, but a convolution cannot run in place", other.name,
                   result.name);
    }
  }
}

void Demands::bind_named(const Arguments& given, Addresses& addresses) const {
  static_assert(argument::kSrc == 1 && argument::kDst == 4 && argument::kDstZeroPoint == 10);
  const std::pair<const char*, TensorAddress> fields[] = {{"", nullptr},
                                                          {"src", given.src},
                                                          {"weights", given.weights},
                                                          {"bias", given.bias},
                                                          {"dst", given.dst},
                                                          {"src_scale", given.src_scale},
                                                          {"weights_scale", given.weights_scale},
                                                          {"dst_scale", given.dst_scale},
                                                          {"src_zero_point", given.src_zero_point},
                                                          {"weights_zero_point", given.weights_zero_point},
                                                          {"dst_zero_point", given.dst_zero_point}};
  for (const AddressDemand& demand : named_)
    addresses[demand.index] = demand.check(fields[demand.index].second);
  for (int i = argument::kSrc; i <= argument::kDstZeroPoint; ++i) {
    if (fields[i].second.data != addresses[i]) {
      fail_input("{} is given, but the description has none, so it would be ignored", fields[i].first);
    }
    if (i != result_ && addresses[i] != nullptr && addresses[i] == addresses[result_] && has_samples_) {
      fail_input("{} and {} are the same address, but a convolution cannot run in place", fields[i].first,
                 fields[result_].first);
    }
  }
}

}  // namespace convjit

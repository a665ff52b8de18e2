// Convolution and Reorder: creation, and the checks that stand between a caller's addresses and a launch.
#include <algorithm>
#include <array>
#include <bit>

#include "api/description.h"
#include "api/fusion.h"
#include "api/handles.h"
#include "lower/lower.h"
#include "problem/arguments.h"
#include "problem/fusion.h"
#include "problem/validate.h"
#include "problem/winograd.h"
#include "support/fork.h"
#include "support/parallel.h"

namespace convjit {
namespace {

constexpr int kWorkspaceAlignment = 256;
using Addresses = std::array<void*, argument::kCount>;

// What a run demands of one address.
struct Demand {
  int index = 0;
  std::string name;
  int alignment = 1;
  bool written = false;
  bool empty = false;
  bool negotiable = false;  // the alignment

  void* check(const TensorAddress& address) const {
    if (address.data == nullptr && !empty) fail_input("{} is null, but this operation needs it", name);
    if (written && !address.writable && !empty) fail_input("{} is a const address, but is written", name);
    if (reinterpret_cast<uintptr_t>(address.data) % alignment != 0) {
      fail_input("{} is at {}, but must be aligned to {} bytes{}", name, address.data, alignment,
                 negotiable ? "; a smaller alignment can be given at creation" : "");
    }
    return const_cast<void*>(address.data);
  }
};

Demand demand_of(const Argument& argument, int alignment) {
  const int element = bytes(argument.format.type);
  // A lone element cannot be loaded as a vector.
  const int needed = argument.elements() > 1 ? std::max(alignment, element) : element;
  return {argument.index,           argument.name,   needed, argument.written,
          argument.elements() == 0, needed > element};
}

template <class Address>
void bind_list(const char* field, std::span<const Address> given, const std::vector<Demand>& demands,
               Addresses& addresses) {
  if (given.size() != demands.size())
    fail_input("{} has {} addresses, but the description needs {}", field, given.size(), demands.size());
  for (size_t i = 0; i < demands.size(); ++i) addresses[demands[i].index] = demands[i].check(given[i]);
}

Queue queue_of(const ThreadPool& threads) {
  if (threads.parallel_for == nullptr) fail_input("the thread pool's parallel_for is null");
  return {.parallel_for = threads.parallel_for, .pool = threads.pool};
}

}  // namespace

BuildOptions detail::Access::build_options(const Options& options) {
  const auto limit = std::min<size_t>(options.workspace_limit, std::numeric_limits<int64_t>::max());
  return {.search = {.tiling = options.tiling,
                     .workspace_limit = static_cast<int64_t>(limit),
                     .exact_sizes = options.exact_sizes,
                     .structural_zeros = options.structural_zeros},
          .table = options.table.table_,
          .builtin_table = options.builtin_table};
}

struct Convolution::State {
  State(Device on, Description asked, Options how)
      : device(std::move(on)),
        description(std::move(asked)),
        options(std::move(how)),
        problem(resolve(description)),
        built(build(cache(), problem, detail::Access::build_options(options))) {
    const Problem& decided = built.choice.problem;
    src = describe_activation(decided.src, src_sizes(decided));
    weights = describe_weights(decided.weights, weights_sizes(decided));
    dst = describe_activation(decided.dst, dst_sizes(decided));
    results = describe_results(decided);
    for (const Argument& argument : list_arguments(decided)) {
      const int index = argument.index;
      (index < argument::post_op_operand(0) ? named
       : index < argument::segment(kSrc, 0) ? operands
       : index < argument::result(0)        ? segments
                                            : further)
          .push_back(demand_of(argument, decided.alignment));
      if (is_fused(decided) && argument.elements() > 0) apart.push_back(demand_of(argument, 1));
    }
  }

  const KernelCache& cache() const { return detail::Access::state(device).cache; }

  void run(const Arguments& given, const Queue& queue) const {
    Addresses addresses{};
    bind_named(given, addresses);
    bind_list("operands", given.operands, operands, addresses);
    bind_list("segments", given.segments, segments, addresses);
    bind_list("results", given.results, further, addresses);
    check_apart(addresses);
    if (const auto needed = static_cast<size_t>(built.executable.workspace_bytes())) {
      if (given.workspace.data == nullptr || given.workspace.bytes < needed) {
        fail_input(
            "workspace has {} bytes, but this convolution needs {}; give it that many, or create it with a "
            "lower workspace_limit",
            given.workspace.data != nullptr ? given.workspace.bytes : 0, needed);
      }
      addresses[argument::kWorkspace] = workspace.check(given.workspace.data);
    }
    built.executable.run(addresses, queue);
  }

  // Later kernels read what earlier ones have read or written, so no result of a fused problem may replace
  // anything.
  void check_apart(const Addresses& addresses) const {
    for (const Demand& result : apart) {
      for (const Demand& other : apart) {
        if (result.written && &other != &result && addresses[other.index] == addresses[result.index])
          fail_input("{} and {} are the same address, but a convolution cannot run in place", other.name,
                     result.name);
      }
    }
  }

  void bind_named(const Arguments& given, Addresses& addresses) const {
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
    for (const Demand& demand : named) addresses[demand.index] = demand.check(fields[demand.index].second);
    const int result = result_argument(problem);
    for (int i = argument::kSrc; i <= argument::kDstZeroPoint; ++i) {
      if (fields[i].second.data != addresses[i]) {
        fail_input("{} is given, but the description has none, so it would be ignored", fields[i].first);
      }
      if (i != result && addresses[i] != nullptr && addresses[i] == addresses[result] && problem.batch > 0) {
        fail_input("{} and {} are the same address, but a convolution cannot run in place", fields[i].first,
                   fields[result].first);
      }
    }
  }

  Device device;
  Description description;
  Options options;
  Problem problem;
  Built built;
  Tensor src, weights, dst;
  std::vector<Tensor> results;
  std::vector<Demand> named, operands, segments, further, apart;
  Demand workspace{argument::kWorkspace, "workspace", kWorkspaceAlignment, true};
};

Convolution::Convolution(const Device& device, const Description& description, const Options& options) {
  const ForkGuard guard;
  state_ = std::make_shared<State>(detail::Access::as_it_is_now(device), description, options);
}

Convolution Convolution::resized(const std::vector<int64_t>& src_sizes) const {
  Description description = with_src_sizes(state_->description, src_sizes);
  if (!description.map) description.weights = state_->weights;
  return {state_->device, description, state_->options};
}

std::vector<Convolution> Convolution::create_all(const Device& device,
                                                 std::span<const Description> descriptions,
                                                 const Options& options) {
  std::vector<Convolution> all(descriptions.size(), Convolution(nullptr));
  // The number of threads is the caller's, which the threads below do not inherit.
  const Device present = detail::Access::as_it_is_now(device);
  for_each_parallel(all.size(), [&](size_t i) {
    try {
      const ForkGuard guard;
      all[i].state_ = std::make_shared<State>(present, descriptions[i], options);
    } catch (const Error& error) {
      throw Error(error.kind(), format("descriptions[{}]: {}", i, error.what()));
    }
  });
  return all;
}

const Tensor& Convolution::src() const { return state_->src; }
const Tensor& Convolution::weights() const { return state_->weights; }
const Tensor& Convolution::dst() const { return state_->dst; }
const std::vector<Tensor>& Convolution::results() const { return state_->results; }
size_t Convolution::workspace_bytes() const { return state_->built.executable.workspace_bytes(); }

std::string Convolution::text() const {
  return replay_line(state_->problem, state_->built.choice.candidate.tiling);
}

std::string Convolution::explain() const {
  const ForkGuard guard;
  return explain_plan(state_->problem, state_->cache().backend().target(),
                      detail::Access::build_options(state_->options).search, state_->built.choice,
                      &state_->built.executable);
}

void Convolution::run(const Arguments& arguments, void* stream) const {
  state_->run(arguments, {.stream = stream});
}

void Convolution::run(const Arguments& arguments, const ThreadPool& threads) const {
  state_->run(arguments, queue_of(threads));
}

struct Reorder::State {
  void run(const void* source, void* destination, const Queue& queue) const {
    Addresses addresses{};
    addresses[from.index] = from.check(source);
    addresses[to.index] = to.check(destination);
    if (source == destination && !to.empty)
      fail_input("from and to are the same address, but must not overlap");
    executable.run(addresses, queue);
  }

  Demand from, to;
  Executable executable;
};

Reorder::Reorder(const Device& device, const Tensor& from, const Tensor& to, int alignment) {
  if (alignment > kMaxAlignment || !std::has_single_bit(static_cast<unsigned>(alignment)) || alignment < 1) {
    fail_input("alignment is {}, but must be a power of two up to {}", alignment, kMaxAlignment);
  }
  const ForkGuard guard;
  const ReorderProblem problem = resolve_reorder(from, to);
  if (problem.from.winograd != 0 && problem.from.winograd != problem.to.winograd)
    fail_input("from is transformed for Winograd, which cannot be undone; reorder the original weights");
  const Argument source{argument::kSrc, "from", problem.from, stored_sizes(problem.from, problem.sizes)};
  const Argument result{argument::kDst, "to", problem.to, stored_sizes(problem.to, problem.sizes), true};
  for (const Argument& tensor : {source, result}) {
    in_context([&] { return tensor.name; }, [&] { validate_layout(tensor); });
  }
  const KernelCache& cache = detail::Access::state(device).cache;
  const auto sequence =
      choose_reorder(problem.sizes, problem.from, problem.to, alignment, cache.backend().target());
  state_ = std::make_shared<State>(
      State{demand_of(source, alignment), demand_of(result, alignment), Executable(cache, lower(*sequence))});
}

void Reorder::run(const void* from, void* to, void* stream) const {
  state_->run(from, to, {.stream = stream});
}

void Reorder::run(const void* from, void* to, const ThreadPool& threads) const {
  state_->run(from, to, queue_of(threads));
}

}  // namespace convjit

#include "check/check.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "check/expected.h"
#include "check/guarded_buffer.h"
#include "check/winograd_data.h"
#include "problem/fusion.h"
#include "problem/validate.h"
#include "problem/winograd.h"
#include "support/elements.h"
#include "support/parallel.h"
#include "support/text.h"

namespace convjit {
namespace {

// Larger inputs are not read back after a run, which would double the cost of judging a kernel.
constexpr int64_t kMostBytesReadBack = 4 << 20;
constexpr uint8_t kWorkspacePoison = 0xFF;

using HostBytes = std::unique_ptr<uint8_t[]>;

HostBytes allocate_host(int64_t bytes) { return std::make_unique_for_overwrite<uint8_t[]>(bytes); }

struct Tensor {
  Argument argument;
  GuardedBuffer device;
  HostBytes initial;  // what it holds before a run; not kept for large inputs
  HostBytes result;   // what it held after the last run
};

// The offset of an element for which `is_faulty` holds: the lowest, in a dense tensor.
template <class Test>
std::optional<int64_t> find_element(const Argument& tensor, Test is_faulty) {
  constexpr int64_t kGrain = 1 << 20;
  std::atomic<int64_t> lowest = kMaxElements;
  const auto scan = [&](int64_t offset, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; ++i, offset += stride) {
      if (!is_faulty(offset)) continue;
      for (int64_t seen = lowest; offset < seen && !lowest.compare_exchange_weak(seen, offset);) {
      }
      return;
    }
  };
  const Runs runs(tensor.format.layout, tensor.sizes);
  if (runs.dense()) {
    parallel_pieces(tensor.elements(), kGrain,
                    [&](int64_t begin, int64_t end) { scan(begin, 1, end - begin); });
  } else {
    parallel_pieces(runs.count(), kGrain / runs.length(), [&](int64_t begin, int64_t end) {
      runs.visit(begin, end, [&](const Run& run) { scan(run.offset, run.along.stride, run.filled); });
    });
  }
  return lowest == kMaxElements ? std::nullopt : std::optional(lowest.load());
}

std::string name_at(const Argument& tensor, int64_t offset) {
  return element_name(tensor, Runs(tensor.format.layout, tensor.sizes).position_near(offset));
}

// Spoils the copy: its elements become poison, after which all of it must be.
std::string inspect_gaps_and_padding(const Argument& tensor, uint8_t* host) {
  const Runs runs(tensor.format.layout, tensor.sizes);
  if (runs.dense()) return "";
  const Scalar type = tensor.format.type;
  const uint8_t poison = poison_byte(type);
  std::string fault;
  runs.visit(0, runs.count(), [&](const Run& run) {
    for (int64_t i = 0; i < run.along.size; ++i) {
      const int64_t offset = run.offset + i * run.along.stride;
      if (i >= run.filled && fault.empty() && load_element(type, host, offset) != 0) {
        fault = format("the block padding of {} at offset {} is {}, expected 0", tensor.name, offset,
                       load_element(type, host, offset));
      }
      store_pattern(type, host, offset, poison_pattern(type));
    }
  });
  const uint8_t* end = host + tensor.bytes();
  const uint8_t* changed =
      std::find_if<const uint8_t*>(host, end, [&](uint8_t byte) { return byte != poison; });
  if (!fault.empty() || changed == end) return fault;
  return format("byte {} of {} was written, in a gap between its elements", changed - host, tensor.name);
}

// Whether a correct result can hold NaN, given finite inputs.
bool may_give_nan(const Problem& problem) {
  return is_fused(problem) || std::ranges::any_of(problem.attributes.post_ops, [](const PostOp& post_op) {
           using enum PostOpKind;
           return post_op.kind == Sqrt || post_op.kind == Log || post_op.kind == Pow || post_op.kind == Exp;
         });
}

}  // namespace

struct PreparedCheck::State {
  const Backend& backend;
  Problem problem;
  TestData data;
  std::vector<Tensor> tensors;
  std::vector<ExpectedResult> expected;
  std::optional<GuardedBuffer> workspace;
  // It is kept, with the inputs, only to judge what is not finite or what depends on other results.
  std::optional<reference::Oracle> oracle;

  // `flip` is XORed into the results' poison.
  void execute(const RunConvolution& run, uint8_t flip) {
    std::vector<void*> arguments(argument::kCount);
    if (workspace->bytes() > 0) arguments[argument::kWorkspace] = workspace->data();
    workspace->fill(kWorkspacePoison);
    for (const Tensor& tensor : tensors) {
      arguments[tensor.argument.index] = tensor.device.data();
      if (!tensor.argument.written) continue;
      if (tensor.argument.read) {
        tensor.device.upload(tensor.initial.get());
      } else {
        tensor.device.fill(poison_byte(tensor.argument.format.type) ^ flip);
      }
    }
    run(arguments);
    backend.synchronize({});
  }

  // Looks at everything, and mends it, so that one kernel's fault is not charged to the next.
  std::string inspect_surroundings() const {
    std::string fault = workspace->inspect_guards("the workspace");
    for (const Tensor& tensor : tensors) {
      if (std::string guards = tensor.device.inspect_guards(tensor.argument.name); !guards.empty())
        fault = guards;
      if (tensor.argument.written || !tensor.initial) continue;
      const HostBytes now = allocate_host(tensor.device.bytes());
      tensor.device.download(now.get());
      if (std::memcmp(now.get(), tensor.initial.get(), tensor.device.bytes()) == 0) continue;
      fault = format("the input {} was written", tensor.argument.name);
      tensor.device.upload(tensor.initial.get());
    }
    return fault;
  }

  // Looks for unwritten elements between the samples.
  std::string find_unwritten(const Tensor& tensor, const RunConvolution& run) {
    const Argument& argument = tensor.argument;
    const Scalar type = argument.format.type;
    if (!may_give_nan(problem) && std::isnan(decode(type, poison_pattern(type)))) {
      const auto offset = with_element_reader(type, tensor.result.get(), [&](auto read) {
        return find_element(argument, [read](int64_t at) { return std::isnan(read(at)); });
      });
      return offset ? format("{} is nan: it was never written, or poison was read into it",
                             name_at(argument, *offset))
                    : "";
    }
    if (argument.read) return "";
    // Here poison is also a possible value, so only an element that follows a second poison too is unwritten.
    execute(run, 0xFF);
    const HostBytes second = allocate_host(argument.bytes());
    tensor.device.download(second.get());
    const uint64_t ones = ~uint64_t{0} >> (64 - bits(type));
    const uint64_t poison = poison_pattern(type);
    const auto offset = find_element(argument, [&](int64_t at) {
      return load_pattern(type, tensor.result.get(), at) == poison &&
             load_pattern(type, second.get(), at) == (poison ^ ones);
    });
    return offset ? format("{} was never written", name_at(argument, *offset)) : "";
  }

  // Random samples would seldom meet the few results that are not finite, so those are sampled by themselves.
  std::string find_spread(const Tensor& tensor) const {
    constexpr size_t kMostListed = 1 << 22;
    std::mutex mutex;
    std::vector<int64_t> offsets;
    with_element_reader(tensor.argument.format.type, tensor.result.get(), [&](auto read) {
      find_element(tensor.argument, [&](int64_t at) {
        if (std::isfinite(static_cast<double>(read(at)))) return false;
        const std::lock_guard lock(mutex);
        offsets.push_back(at);
        return offsets.size() >= kMostListed;
      });
    });
    std::ranges::sort(offsets);
    ExpectedResult suspects(problem, tensor.argument, offsets);
    suspects.compute(problem, data, oracle.value());
    return suspects.compare(tensor.result.get());
  }

  Tensor& tensor_of(const ExpectedResult& result) {
    return *std::ranges::find(tensors, result.tensor().index,
                              [](const Tensor& tensor) { return tensor.argument.index; });
  }

  std::string find_fault(const RunConvolution& run) {
    execute(run, 0);
    std::string fault = inspect_surroundings();
    std::vector<const void*> results(argument::kCount);
    for (const ExpectedResult& result : expected) {
      const Tensor& tensor = tensor_of(result);
      tensor.device.download(tensor.result.get());
      results[tensor.argument.index] = tensor.result.get();
    }
    const bool late = oracle && oracle->depends_on_stored_values();
    if (late) oracle->take_stored_values_from(results);
    for (ExpectedResult& result : expected) {
      if (fault.empty() && late) result.compute(problem, data, *oracle);
      if (fault.empty()) fault = result.compare(results[result.tensor().index]);
    }
    for (const ExpectedResult& result : expected) {
      if (fault.empty() && result.sampled())
        fault = data == TestData::NonFinite ? find_spread(tensor_of(result))
                                            : find_unwritten(tensor_of(result), run);
    }
    for (const ExpectedResult& result : expected) {
      if (fault.empty()) fault = inspect_gaps_and_padding(result.tensor(), tensor_of(result).result.get());
    }
    return fault;
  }
};

PreparedCheck::PreparedCheck(const Backend& backend, const Problem& problem, TestData data,
                             const CheckOptions& options)
    : state_(new State{backend, problem, data}) {
  std::vector<const void*> host(argument::kCount);
  for (const Argument& argument : list_arguments(problem)) {
    const Scalar type = argument.format.type;
    Tensor& tensor = state_->tensors.emplace_back(
        Tensor{argument, GuardedBuffer(backend, argument.bytes(), std::max(problem.alignment, bytes(type)),
                                       poison_byte(type))});
    if (argument.read) {
      tensor.initial = allocate_host(argument.bytes());
      fill_argument(problem, argument, data, options.seed, tensor.initial.get(), options.values);
      host[argument.index] = tensor.initial.get();
    }
    if (argument.written) {
      tensor.result = allocate_host(argument.bytes());
      state_->expected.emplace_back(problem, argument, options);
    } else {
      tensor.device.upload(tensor.initial.get());
    }
  }

  double terms = 0;
  for (const ExpectedResult& result : state_->expected) {
    terms += static_cast<double>(result.count()) * static_cast<double>(reference::longest_sum(problem));
  }
  std::vector<float> weights;
  if (problem.weights.winograd != 0) {
    weights = plain_weights(problem, data, options.seed, options.values);
    host[argument::kWeights] = weights.data();
  }
  const Problem plain = with_plain_weights(problem);
  const double slack = winograd_error_bound(plain, host);
  reference::Oracle& oracle = state_->oracle.emplace(
      plain, host, [=](const reference::Sum& sum) { return sum_error_bound(plain, data, sum) + slack; },
      terms);
  if (data == TestData::NonFinite) oracle.allow_stored_padding();
  if (oracle.depends_on_stored_values()) return;
  for (ExpectedResult& result : state_->expected) result.compute(plain, data, oracle);
  if (data == TestData::NonFinite) return;
  state_->oracle.reset();
  for (Tensor& tensor : state_->tensors) {
    if (!tensor.argument.written && tensor.device.bytes() > kMostBytesReadBack) tensor.initial.reset();
  }
}

PreparedCheck::~PreparedCheck() = default;

CheckResult PreparedCheck::verify(size_t workspace_bytes, const RunConvolution& run) {
  const auto bytes = static_cast<int64_t>(workspace_bytes);
  if (!state_->workspace || state_->workspace->bytes() != bytes) {
    state_->workspace.emplace(state_->backend, bytes, kMaxAlignment, kWorkspacePoison);
  }
  CheckResult outcome{.failure = state_->find_fault(run)};
  if (!outcome.passed()) {
    constexpr std::string_view kNames[] = {"small integers", "random reals", "unrounded reals",
                                           "NaN and Inf"};
    outcome.failure = format("on {}, {}", kNames[static_cast<int>(state_->data)], outcome.failure);
  }
  for (const ExpectedResult& result : state_->expected) {
    outcome.compared += result.count();
    outcome.elements += result.tensor().elements();
  }
  return outcome;
}

CheckResult check_convolution(const Backend& backend, const Problem& problem, size_t workspace_bytes,
                              const RunConvolution& run, const CheckOptions& options) {
  std::vector<TestData> passes{TestData::Integers, TestData::Reals};
  if (rounded_type(problem)) passes.push_back(TestData::Unrounded);
  if (keeps_nan_local(problem)) passes.push_back(TestData::NonFinite);
  CheckResult result;
  for (const TestData data : passes) {
    result = PreparedCheck(backend, problem, data, options).verify(workspace_bytes, run);
    if (!result.passed()) break;
  }
  return result;
}

}  // namespace convjit

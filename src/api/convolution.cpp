// Convolution and Reorder.
#include <algorithm>
#include <bit>
#include <mutex>

#include "api/demands.h"
#include "api/description.h"
#include "api/fusion.h"
#include "api/handles.h"
#include "compile/exported.h"
#include "problem/validate.h"
#include "problem/winograd.h"
#include "support/fork.h"
#include "support/parallel.h"

namespace convjit {
namespace {

using Sizes = std::vector<int64_t>;
using detail::Access;

Queue queue_of(const ThreadPool& threads) {
  if (threads.parallel_for == nullptr) fail_input("the thread pool's parallel_for is null");
  return {.parallel_for = threads.parallel_for, .pool = threads.pool};
}

// A built problem with its public face, which the other sizes of its class borrow.
struct Described : Built {
  Described(Built built, Problem given)
      : Built(std::move(built)),
        asked(std::move(given)),
        src(describe_activation(choice.problem.src, src_sizes(asked))),
        weights(describe_weights(choice.problem.weights, weights_sizes(asked))),
        dst(describe_activation(choice.problem.dst, dst_sizes(asked))),
        results(describe_results(choice.problem)),
        demands(choice.problem) {}

  Problem asked;
  Tensor src, weights, dst;
  std::vector<Tensor> results;
  Demands demands;
};

// What a convolution shares with all that are resized from it.
class Layer {
 public:
  // `weights` is the format that all sizes must keep, if one has been given out.
  Layer(Device device, Description description, Options options, std::optional<Tensor> weights = {})
      : device_(std::move(device)),
        description_(std::move(description)),
        options_(std::move(options)),
        weights_(std::move(weights)),
        first_(make(description_)) {
    weights_ = first_->weights;
  }

  const std::shared_ptr<const Described>& first() const { return first_; }
  const Device& device() const { return device_; }
  BuildOptions build_options() const { return Access::build_options(device_, options_); }
  Problem problem_at(const Sizes& sizes) const {
    return sizes == description_.src.sizes ? first_->asked : resolve(with_src_sizes(description_, sizes));
  }

  // For the host's present number of threads.
  std::shared_ptr<Layer> as_it_is_now(const std::shared_ptr<Layer>& self) {
    if (!Access::is_stale(device_)) return self;
    const ForkGuard guard;
    const std::lock_guard lock(mutex_);
    if (!successor_ || Access::is_stale(successor_->device_))
      successor_ = std::make_shared<Layer>(Access::as_it_is_now(device_), description_, options_, weights_);
    return successor_;
  }

  LayerFamily& family() {
    const ForkGuard guard;
    const std::lock_guard lock(mutex_);
    if (!family_) {
      const Description resizable = with_src_sizes(description_, description_.src.sizes);
      family_.emplace(*Access::state(device_).cache, first_->asked, sizing_of(resizable, first_->asked),
                      pinned_dimensions(resizable), build_options(),
                      [this](const Sizes& sizes) { return make(with_src_sizes(description_, sizes)); });
    }
    return *family_;
  }

 private:
  std::shared_ptr<const Described> make(const Description& description) const {
    Problem problem = resolve(description);
    Built built = build(*Access::state(device_).cache, problem, build_options());
    auto made = std::make_shared<const Described>(std::move(built), std::move(problem));
    // A layer has one format at all sizes, unless only some of them come from exported kernels.
    if (!weights_ || !made->asked.weights.any || made->asked.map || made->weights.tag == weights_->tag)
      return made;
    Description pinned = description;
    pinned.weights = *weights_;
    return make(pinned);
  }

  Device device_;
  Description description_;
  Options options_;
  std::optional<Tensor> weights_;
  std::shared_ptr<const Described> first_;
  std::mutex mutex_;
  std::optional<LayerFamily> family_;
  std::shared_ptr<Layer> successor_;
};

}  // namespace

BuildOptions detail::Access::build_options(const Device& device, const Options& options) {
  const auto limit = std::min<size_t>(options.workspace_limit, std::numeric_limits<int64_t>::max());
  BuildOptions result{.search = {.tiling = options.tiling,
                                 .workspace_limit = static_cast<int64_t>(limit),
                                 .exact_sizes = options.exact_sizes,
                                 .structural_zeros = options.structural_zeros},
                      .table = options.table.table_,
                      .builtin_table = options.builtin_table};
  Exported::offer(state(device).kernels, result);
  return result;
}

struct Convolution::State {
  explicit State(const std::shared_ptr<Layer>& of) : State(of, of->first()) {}

  State(std::shared_ptr<Layer> of, LayerFamily::Member member)
      : State(std::move(of), std::static_pointer_cast<const Described>(member.relative)) {
    if (!member.executable) return;
    own = std::move(member.executable);
    src.sizes[0] = dst.sizes[0] = member.sizes.batch;
    for (size_t i = 0; i < member.sizes.rank; i++) {
      const SpatialAxis& axis = member.sizes.padded_axes[i];
      src.sizes[2 + i] = axis.input / axis.upsample;
      dst.sizes[2 + i] = axis.output;
    }
    const Which whole = result_of(like->asked);
    if (whole == kWeights) return;
    for (Tensor& result : results) {
      for (size_t dim = 0; dim < result.sizes.size(); dim++) {
        if (dim != 1 && result.sizes[dim] != 1) result.sizes[dim] = (whole == kSrc ? src : dst).sizes[dim];
      }
    }
  }

  State(std::shared_ptr<Layer> of, std::shared_ptr<const Described> described)
      : layer(std::move(of)),
        like(std::move(described)),
        src(like->src),
        dst(like->dst),
        results(like->results) {}

  const Executable& executable() const { return own ? *own : like->executable; }

  void run(const Arguments& given, const Queue& queue) const {
    executable().run(like->demands.check(given, executable().workspace_bytes()), queue);
  }

  std::shared_ptr<Layer> layer;
  std::shared_ptr<const Described> like;
  std::optional<Executable> own;  // if the sizes are not those of `like`
  Tensor src, dst;
  std::vector<Tensor> results;
};

Convolution::Convolution(const Device& device, const Description& description, const Options& options) {
  const ForkGuard guard;
  state_ =
      std::make_shared<State>(std::make_shared<Layer>(Access::as_it_is_now(device), description, options));
}

Convolution Convolution::resized(const Sizes& src_sizes) const {
  const std::shared_ptr<Layer> layer = state_->layer->as_it_is_now(state_->layer);
  return Convolution(std::make_shared<State>(layer, layer->family().at(src_sizes)));
}

size_t Convolution::prepare(const SizeRange& range) const {
  return state_->layer->as_it_is_now(state_->layer)->family().prepare(range);
}

std::vector<Convolution> Convolution::create_all(const Device& device,
                                                 std::span<const Description> descriptions,
                                                 const Options& options) {
  std::vector<Convolution> all(descriptions.size(), Convolution(nullptr));
  // The number of threads is the caller's, which the threads below do not inherit.
  const Device present = Access::as_it_is_now(device);
  for_each_parallel(all.size(), [&](size_t i) {
    try {
      const ForkGuard guard;
      all[i].state_ = std::make_shared<State>(std::make_shared<Layer>(present, descriptions[i], options));
    } catch (const Error& error) {
      throw Error(error.kind(), format("descriptions[{}]: {}", i, error.what()));
    }
  });
  return all;
}

const Tensor& Convolution::src() const { return state_->src; }
const Tensor& Convolution::weights() const { return state_->like->weights; }
const Tensor& Convolution::dst() const { return state_->dst; }
const std::vector<Tensor>& Convolution::results() const { return state_->results; }
size_t Convolution::workspace_bytes() const { return state_->executable().workspace_bytes(); }

std::string Convolution::text() const {
  return replay_line(state_->layer->problem_at(src().sizes), state_->like->choice.candidate.tiling);
}

std::string Convolution::explain() const {
  const ForkGuard guard;
  const Layer& layer = *state_->layer;
  return explain_plan(layer.problem_at(src().sizes), Access::state(layer.device()).device.backend->target(),
                      layer.build_options().search, state_->like->choice, &state_->executable());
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

  AddressDemand from, to;
  Executable executable;
};

Reorder::Reorder(const Device& device, const Tensor& from, const Tensor& to, int alignment) {
  if (alignment > kMaxAlignment || !std::has_single_bit(static_cast<unsigned>(alignment)) || alignment < 1) {
    fail_input("alignment is {}, but must be a power of two up to {}", alignment, kMaxAlignment);
  }
  const ForkGuard guard;
  ReorderProblem problem = resolve_reorder(from, to);
  problem.alignment = alignment;
  if (problem.from.winograd != 0 && problem.from.winograd != problem.to.winograd)
    fail_input("from is transformed for Winograd, which cannot be undone; reorder the original weights");
  const Argument source{argument::kSrc, "from", problem.from, stored_sizes(problem.from, problem.sizes)};
  const Argument result{argument::kDst, "to", problem.to, stored_sizes(problem.to, problem.sizes), true};
  for (const Argument& tensor : {source, result}) {
    in_context([&] { return tensor.name; }, [&] { validate_layout(tensor); });
  }
  const detail::DeviceState& on = Access::state(device);
  state_ = std::make_shared<State>(
      State{{source, alignment}, {result, alignment}, build_reorder(*on.cache, problem, on.kernels.get())});
}

void Reorder::run(const void* from, void* to, void* stream) const {
  state_->run(from, to, {.stream = stream});
}

void Reorder::run(const void* from, void* to, const ThreadPool& threads) const {
  state_->run(from, to, queue_of(threads));
}

}  // namespace convjit

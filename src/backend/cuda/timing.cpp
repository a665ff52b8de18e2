#include "backend/cuda/timing.h"

#include "backend/cuda/driver.h"

namespace convjit::cuda {
namespace {

// The first replays upload the graph and fill the caches.
constexpr int kWarmUpReplays = 2;

using Owned = std::unique_ptr<void, api::Status (*)(api::Handle)>;

template <class Create, class... Args>
Owned create(const char* action, Create make, api::Status (*destroy)(api::Handle), Args... arguments) {
  api::Handle handle = nullptr;
  check(make(&handle, arguments...), action);
  return {handle, destroy};
}

Owned capture(const std::function<void(const Queue&)>& work, api::Handle stream) {
  const api::Driver& cuda = driver();
  const auto end = [&](api::Handle* graph) { return cuda.cuStreamEndCapture(stream, graph); };
  check(cuda.cuStreamBeginCapture(stream, api::kCaptureThreadLocal), "begin to capture a graph");
  try {
    work({.stream = stream});
  } catch (...) {
    api::Handle unfinished = nullptr;
    if (end(&unfinished) == api::kSuccess) cuda.cuGraphDestroy(unfinished);
    throw;
  }
  const Owned graph = create("capture a graph", end, cuda.cuGraphDestroy);
  return create("instantiate a graph", cuda.cuGraphInstantiateWithFlags, cuda.cuGraphExecDestroy, graph.get(),
                0ULL);
}

}  // namespace

std::vector<double> time_replays(const std::function<void(const Queue&)>& work, int repeats) {
  const api::Driver& cuda = driver();
  check(cuda.cuStreamSynchronize(nullptr), "finish the GPU's earlier work");
  const Owned stream =
      create("create a stream", cuda.cuStreamCreate, cuda.cuStreamDestroy, unsigned{api::kNonBlockingStream});
  const Owned start = create("create an event", cuda.cuEventCreate, cuda.cuEventDestroy, 0U);
  const Owned stop = create("create an event", cuda.cuEventCreate, cuda.cuEventDestroy, 0U);
  const Owned graph = capture(work, stream.get());
  std::vector<double> samples;
  for (int i = -kWarmUpReplays; i < repeats; i++) {
    check(cuda.cuEventRecord(start.get(), stream.get()), "record an event");
    check(cuda.cuGraphLaunch(graph.get(), stream.get()), "replay a graph");
    check(cuda.cuEventRecord(stop.get(), stream.get()), "record an event");
    check(cuda.cuEventSynchronize(stop.get()), "finish the timed work");
    float milliseconds = 0;
    check(cuda.cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "read the time between events");
    if (i >= 0) samples.push_back(1e3 * milliseconds);
  }
  return samples;
}

}  // namespace convjit::cuda

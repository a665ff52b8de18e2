// Every way of sharing a sum gives the same bits in every run, whatever else the device is doing.
#include <gtest/gtest.h>

#include <atomic>
#include <future>

#include "backend/sim/backend.h"
#include "check/test_data.h"
#include "compile/build.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "problem/arguments.h"
#include "text/batch.h"

namespace convjit {
namespace {

// A problem with random real inputs, ready to run.
class Loaded {
 public:
  Loaded(const KernelCache& cache, const std::string& text, const std::string& tiling)
      : backend_(cache.backend()),
        problem_(parse_case(text).problem),
        built_(build(cache, problem_, {.search = {.tiling = tiling}})),
        pointers_(argument::kCount) {
    for (const Argument& tensor : list_arguments(problem_)) {
      std::vector<uint8_t> host(tensor.bytes());
      fill_argument(problem_, tensor, TestData::Reals, 1, host.data());
      pointers_[tensor.index] = memory_.emplace_back(backend_.allocate(host.size())).get();
      backend_.upload(pointers_[tensor.index], host.data(), host.size());
      if (tensor.written) results_.push_back(tensor);
    }
    pointers_[argument::kWorkspace] =
        memory_.emplace_back(backend_.allocate(built_.executable.workspace_bytes() + 1)).get();
  }

  void run(const Queue& queue) const { built_.executable.run(pointers_, queue); }

  std::vector<uint8_t> result() const {
    for (const Argument& tensor : results_)
      backend_.upload(pointers_[tensor.index], std::vector<uint8_t>(tensor.bytes(), 0xff).data(),
                      tensor.bytes());
    run({});
    std::vector<uint8_t> bytes;
    for (const Argument& tensor : results_) {
      bytes.resize(bytes.size() + tensor.bytes());
      backend_.download(&bytes[bytes.size() - tensor.bytes()], pointers_[tensor.index], tensor.bytes());
    }
    return bytes;
  }

 private:
  const Backend& backend_;
  Problem problem_;
  Built built_;
  std::vector<void*> pointers_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<Argument> results_;
};

// One problem under each reduction: whole, sliced among warps, in pieces, and streamed at once and in
// batches. Then statistics of a result, by maps and from the epilogue.
std::vector<Loaded> reductions(const KernelCache& cache, int batch) {
  const std::string problem = format(
      "--dir=BWD_WB --dt=bf16:f32:bf16 --stag=nhwc --wtag=ohwi --dtag=nhwc mb{}ic64oc64_ih14kh3ph1", batch);
  std::vector<Loaded> kinds;
  for (const auto& [slices, sum] : {std::pair("", ""),
                                    {"threads=p2/", ""},
                                    {"", "/sum=pieces"},
                                    {"", "/sum=stream"},
                                    {"", "/sum=stream/batches=3"}}) {
    kinds.emplace_back(
        cache, problem,
        format("bias/fuse=p:n+h+w/walk=kh,kw/loop=p/stage=a,b/{}unroll=p2/rows=oc64/columns=ic64/depth=p16{}",
               slices, sum));
  }
  for (const std::string places : {"", "partials/"}) {
    kinds.emplace_back(cache,
                       format("--dt=bf16 --stag=nhwc --wtag=ohwi --dtag=nhwc "
                              "--dst-formula=x,mean(x,0,2,3),var(x,0,2,3) mb{}ic64oc64_ih14kh1",
                              batch),
                       places + "fuse=p:n+h+w/walk=p/stage=a,b/unroll=ic4/rows=p64/columns=oc64/depth=ic16");
  }
  return kinds;
}

TEST(Determinism, UnderTwoSimulatedSchedules) {
  const KernelCache one(make_sim_backend(find_target("sm_90a"), 1));
  const KernelCache another(make_sim_backend(find_target("sm_90a"), 2));
  const std::vector<Loaded> first = reductions(one, 2);
  const std::vector<Loaded> second = reductions(another, 2);
  for (size_t kind = 0; kind < first.size(); kind++)
    EXPECT_TRUE(first[kind].result() == second[kind].result()) << kind;
}

TEST(Determinism, WhileAnotherStreamKeepsTheGpuBusy) {
  if (!find_devices().names.front().starts_with("cuda") ||
      open_device("cuda", "").backend->target().name != "sm_90a")
    GTEST_SKIP() << "there is no Hopper GPU";
  const KernelCache cache(open_device("cuda", "").backend);
  const std::vector<Loaded> kinds = reductions(cache, 256);
  const Loaded other(cache, "--dt=bf16 mb256ic32oc32_ih28kh3ph1", "");
  std::atomic<bool> done = false;
  std::future<void> noise = std::async(std::launch::async, [&] {
    while (!done) cache.backend().time([&](const Queue& queue) { other.run(queue); }, 2000);
  });
  for (const Loaded& kind : kinds) {
    const std::vector<uint8_t> first = kind.result();
    for (int run = 0; run < 100; run++) EXPECT_TRUE(kind.result() == first);
  }
  done = true;
  noise.get();
}

}  // namespace
}  // namespace convjit

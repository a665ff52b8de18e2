// Dot products: the host's own, and every target's in the simulator.
#include <algorithm>

#include "backend/cpu/backend.h"
#include "backend/cpu/compiler.h"
#include "backend/cpu/host.h"
#include "backend/cuda/backend.h"
#include "backend/sim/backend.h"
#include "compile/devices.h"
#include "plan/plan.h"
#include "schemes/tiling_kinds.h"

namespace convjit {
namespace {

// Tails of a word, plain weights, narrow groups, few results, and a zero point.
constexpr const char* kLayers =
    "--dt=u8:s8:s32,s8:s8:u8,u8:u8:s32,bf16 --wtag=any,ohwi mb1ic14oc21ih7kh3ph1 "
    "--dt=bf16 g2mb1ic10oc34ih7kh3ph1 "
    "--wtag=any --dt=s8:s8:f32,bf16 mb1ic3oc20ih9kh3sh2ph1 mb1ic1oc20iw70kw3 g6mb1ic48oc24iw20kw3pw1 "
    "mb1ic72oc2iw20kw3pw1 --stag=nchw --dtag=nchw mb1ic8oc18ih7kh3ph1 "
    "--reset --dt=u8:s8:u8,s8:u8:s32 g20mb1ic20oc20ih9kh3ph1 "
    "--reset --dt=bf16 --dir=bwd_d mb1ic20oc7ih9kh3sh2ph1 "
    "--reset --dt=s8:s8:s32 --attr-zero-points=src:common:3 mb1ic12oc20ih6kh3ph1";

TEST(DotProducts, OfTheHostAreRight) {
  for (const std::string& name : cpu::host_target_names()) {
    const KernelCache cache(make_cpu_backend(name));
    expect_every_kind_right(cache, cache.backend().target(), kLayers);
  }
}

TEST(DotProducts, OfAvx512AreRightInTheSimulator) {
  const Target target = find_target("avx512");
  expect_every_kind_right(KernelCache(make_sim_backend(target, 1)), target, kLayers);
}

TEST(DotProducts, ReadWholeVectorsOfWeightsWhoseLastWordIsPadded) {
  for (const auto& [types, word] : {std::pair{"bf16", 2}, std::pair{"u8:s8:u8", 4}}) {
    const Problem problem = parse_case(format("--dt={} mb1ic7oc32iw20kw3", types)).problem;
    const std::string tiling =
        format("weights=aBdC32b{0}c/blocks=w/loop=kw,ic/unroll=w6,oc2/columns=oc16/depth=ic{0}", word);
    const Choice choice = choose(problem, find_target("avx512"), {.tiling = tiling});
    EXPECT_EQ(choice.sequence->plans.back().multiply.reads.at(1).access.transfers.size(), 2) << types;
  }
}

void expect_dp4a_right(const KernelCache& cache) {
  const Target& target = cache.backend().target();
  for (const Case& tested : parse_cases("--dt=u8:s8:s32,s8:s8:s8,u8:u8:f32,s8:u8:s32 --wtag=ohwi "
                                        "mb2ic14oc21ih7kh3ph1 mb2ic64oc48ih7kh3ph1")) {
    const std::vector<Candidate> candidates = rank_candidates(tested.problem, target, {});
    const auto found = std::ranges::find_if(candidates, [](const Candidate& c) {
      return to_string(c.tiling).find("/depth=ic4") != std::string::npos;
    });
    ASSERT_NE(found, candidates.end());
    const Choice choice = choose(tested.problem, target, {.tiling = to_string(found->tiling)});
    expect_choice_right(cache, choice);
    if (target.family == Family::Cuda) {
      EXPECT_NE(cuda::print_ptx(lower(*choice.sequence).kernels.at(0), target).find("dp4a"),
                std::string::npos);
    }
  }
}

TEST(DotProducts, OfGpusAreRightInTheSimulator) {
  for (const char* name : {"sm_80", "xe-lp"})
    expect_dp4a_right(KernelCache(make_sim_backend(find_target(name), 1)));
}

TEST(DotProducts, OfTheGpuAreRight) {
  if (!find_devices().names.at(0).starts_with("cuda")) GTEST_SKIP() << "there is no NVIDIA GPU";
  expect_dp4a_right(KernelCache(open_device("cuda", "").backend));
}

TEST(DotProducts, AreChosenAndCompiled) {
  const std::array<const char*, 3> rows[] = {
      {"avx512", "u8:s8:u8", "vpdpbusd"}, {"avx512", "s8:s8:s8", "vpdpbusd"}, {"avx512", "bf16", "vdpbf16ps"},
      {"avx2", "u8:s8:u8", "vpmaddwd"},   {"neon", "u8:s8:u8", "sdot"},       {"neon", "u8:u8:u8", "udot"}};
  for (const auto& [name, types, instruction] : rows) {
    const Target target = find_target(name);
    const Problem problem = parse_case(format("--dt={} mb1ic64oc80ih28kh3ph1", types)).problem;
    const Program program = lower(*choose(problem, target, {}).sequence);
    const std::string assembly =
        cpu::compile_llvm(print_llvm(program.kernels.back(), target), cpu::Output::Assembly);
    EXPECT_NE(assembly.find(instruction), std::string::npos) << name << " " << types;
  }
}

}  // namespace
}  // namespace convjit

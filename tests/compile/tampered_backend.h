// A layer on a back end that can be made to fail or to lie.
#pragma once

#include <gtest/gtest.h>

#include <atomic>

#include "backend/cpu/backend.h"
#include "check/check.h"
#include "compile/build.h"
#include "compile/kernel_cache.h"
#include "text/batch.h"

namespace convjit {

// The CPU's back end, with a hook after each compilation, which gets its number.
class TamperedBackend final : public Backend {
 public:
  std::function<void(int, Binary&)> after_compile = [](int, Binary&) {};
  RunConvolution instead_of_kernels;
  std::atomic<bool> poisoned = false;
  Target claimed_target = make_cpu_backend()->target();
  mutable std::atomic<int> compilations = 0;

  const Target& target() const override { return claimed_target; }
  std::string chip() const override { return "tampered"; }
  std::string compiler() const override { return ""; }
  std::string print(const Kernel& kernel) const override { return cpu_->print(kernel); }
  Binary compile(const std::string& source) const override {
    Binary binary = cpu_->compile(source);
    after_compile(compilations++, binary);
    return binary;
  }
  std::shared_ptr<const Module> load(const Binary& binary, const Kernel& kernel) const override {
    return cpu_->load(binary, kernel);
  }
  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                     Cells cells) const override {
    struct StandIn final : Launch {
      explicit StandIn(RunConvolution work) : action(std::move(work)) {}
      void run(std::span<void* const> arguments, const Queue&) const override { action(arguments); }
      RunConvolution action;
    };
    return instead_of_kernels ? std::make_unique<StandIn>(instead_of_kernels)
                              : cpu_->bind(std::move(module), call, cells);
  }
  std::shared_ptr<void> allocate(size_t bytes) const override { return cpu_->allocate(bytes); }
  void upload(void* to, const void* from, size_t bytes) const override { cpu_->upload(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) const override { cpu_->download(to, from, bytes); }
  void copy(void* to, const void* from, size_t bytes) const override { cpu_->copy(to, from, bytes); }
  void synchronize(const Queue&) const override {
    if (poisoned) fail_device("illegal address");
  }
  std::vector<double> time(const std::function<void(const Queue&)>& work, int repeats) const override {
    return cpu_->time(work, repeats);
  }

 private:
  std::shared_ptr<const Backend> cpu_ = make_cpu_backend();
};

class OnTamperedBackend : public ::testing::Test {
 protected:
  std::shared_ptr<TamperedBackend> backend = std::make_shared<TamperedBackend>();
  KernelCache cache{backend};
  Case layer = parse_case("mb2_ic16oc32_ih12kh3ph1");
  BuildOptions options{.search = {.workspace_limit = 0}};
  Tiling favourite = choose(layer.problem, backend->target(), options.search).candidate.tiling;
};

}  // namespace convjit

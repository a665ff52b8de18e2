// Shows what a device would be given, for any target.
#pragma once

#include <algorithm>
#include <mutex>
#include <set>

#include "compile/build.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "text/case.h"

namespace convjit {

// Runs nothing, and writes down what a device would get.
class Recorder final : public Backend {
 public:
  explicit Recorder(std::string_view target) : target_(find_target(target)) {}

  mutable int printed = 0;
  mutable std::set<std::string> compiled;
  mutable std::string launches;

  const Target& target() const override { return target_; }
  std::string chip() const override { return "recorder"; }
  std::string compiler() const override { return ""; }
  std::string print(const Kernel& kernel) const override {
    const std::lock_guard lock(mutex_);
    printed++;
    return print_source(kernel, target_).text;
  }
  Binary compile(const std::string& source) const override {
    const std::lock_guard lock(mutex_);
    compiled.insert(source);
    return {source};
  }
  std::shared_ptr<const Module> load(const Binary& binary, const Kernel&) const override {
    return std::make_shared<Text>(binary.bytes);
  }
  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                     Cells cells) const override {
    const std::lock_guard lock(mutex_);
    const auto note = [&](Cell cell) { return (launches += format("{} ", cells[cell])).size(); };
    launches += format("\ntext {}: ", std::hash<std::string>()(static_cast<const Text&>(*module).text));
    note(call.blocks);
    for (const KernelCall::Pointer& pointer : call.pointers)
      launches += format("{} {} {} ", pointer.argument, cells[pointer.offset], cells[pointer.span]);
    std::ranges::for_each(call.parameters, note);
    for (const TensorMapOf<Cell>& map : call.tensor_maps) with_sizes(map, note);
    return nullptr;
  }
  std::shared_ptr<void> allocate(size_t) const override { return nullptr; }
  void upload(void*, const void*, size_t) const override {}
  void download(void*, const void*, size_t) const override {}
  void copy(void*, const void*, size_t) const override {}
  void synchronize(const Queue&) const override {}
  std::vector<double> time(const std::function<void(const Queue&)>&, int) const override { return {}; }

 private:
  struct Text final : Module {
    explicit Text(std::string source) : text(std::move(source)) {}
    std::string text;
  };

  Target target_;
  mutable std::mutex mutex_;
};

struct Station {
  explicit Station(std::string_view target) : recorder(std::make_shared<Recorder>(target)), cache(recorder) {}

  // The tiling, the workspace and every launch; or the refusal of a forced tiling.
  std::string outcome(const Problem& problem, const SearchOptions& options = {}) const {
    recorder->launches.clear();
    try {
      const Built built = build(cache, problem, {.search = options});
      const Choice& choice = built.choice;
      return format("{} {} {}{}", to_string(choice.problem), to_string(choice.candidate.tiling),
                    choice.workspace_bytes, recorder->launches);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Input) throw;
      return error.what();
    }
  }

  std::shared_ptr<Recorder> recorder;
  KernelCache cache;
};

}  // namespace convjit

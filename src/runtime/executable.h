// A Program with its kernels compiled and its sizes evaluated.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace convjit {

class Engine;

class Executable {
 public:
  // Compiles the kernels in parallel.
  Executable(const Engine& engine, const Program& program);

  // `arguments` is indexed by argument::, and is trusted.
  void run(std::span<void* const> arguments, const Queue& queue) const {
    for (const auto& launch : launches_) launch->run(arguments, queue);
  }

  size_t kernels() const { return launches_.size(); }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  int registers() const { return registers_; }          // the most of any kernel
  int spilled_bytes() const { return spilled_bytes_; }  // over all kernels

 private:
  std::vector<std::unique_ptr<const Launch>> launches_;
  int64_t workspace_bytes_;
  int registers_ = 0;
  int spilled_bytes_ = 0;
};

}  // namespace convjit

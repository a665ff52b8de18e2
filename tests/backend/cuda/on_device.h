// Runs a sample on a device, and compares its tensors with the simulator's.
#pragma once

#include <cmath>

#include "backend/bind.h"
#include "backend/cuda/samples.h"
#include "ir/passes.h"

namespace convjit::cuda_test {

using Tensors = std::vector<std::vector<char>>;

inline Tensors tensors_of(const Sample& sample) {
  Tensors tensors;
  for (int pointer = 0; pointer < std::ssize(sample.types); pointer++) {
    const Scalar type = sample.types[pointer];
    std::vector<char>& data = tensors.emplace_back(evaluate(sample.kernel.pointers[pointer].span));
    for (int64_t i = 0; i < std::ssize(data) / bytes(type); i++) {
      store_element(type, data.data(), i, sample.at(pointer, i));
    }
  }
  return tensors;
}

// Bit for bit, except that all NaNs are alike.
inline void expect_results(const Sample& simulated, const Tensors& tensors) {
  for (int pointer = 0; pointer < std::ssize(tensors); pointer++) {
    if (!simulated.kernel.pointers[pointer].written) continue;
    const Scalar type = simulated.types[pointer];
    for (int64_t i = 0; i < std::ssize(tensors[pointer]) / bytes(type); i++) {
      const double wanted = simulated.at(pointer, i);
      const double found = load_element(type, tensors[pointer].data(), i);
      if (std::isnan(wanted) ? std::isnan(found)
                             : found == wanted && std::signbit(found) == std::signbit(wanted))
        continue;
      ADD_FAILURE() << format("element {} of tensor {} ({}) is {}, not {}", i, pointer, name(type), found,
                              wanted);
      break;
    }
  }
}

inline Sample optimised(Sample sample) {
  sample.kernel = optimise(sample.finish());
  return sample;
}

class OnGpu {
 public:
  OnGpu(const Backend& gpu, const Sample& sample) : gpu_(gpu), tensors_(tensors_of(sample)) {
    launch_ = compile_and_bind(gpu, sample.kernel);
    for (const std::vector<char>& tensor : tensors_) {
      memory_.push_back(gpu.allocate(tensor.size()));
      addresses_.push_back(memory_.back().get());
      gpu.upload(addresses_.back(), tensor.data(), tensor.size());
    }
  }

  void run(const Queue& queue = {}) const { launch_->run(addresses_, queue); }

  const Tensors& results() {
    for (size_t i = 0; i < tensors_.size(); i++)
      gpu_.download(tensors_[i].data(), addresses_[i], tensors_[i].size());
    return tensors_;
  }

 private:
  const Backend& gpu_;
  Tensors tensors_;
  std::unique_ptr<const Launch> launch_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<void*> addresses_;
};

}  // namespace convjit::cuda_test

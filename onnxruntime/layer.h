// Runs one region: keeps its constants, packs its weights once, and finds a convolution for each run's sizes.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "call.h"

namespace convjit::onnx {

struct Array {
  Sizes sizes;
  const void* data = nullptr;
};

using Arrays = std::map<std::string, Array>;
using Constants = std::map<std::string, std::vector<std::byte>>;
// Returns the memory for a result of that name and those sizes.
using Allocate = std::function<void*(const std::string&, const Sizes&)>;

struct Settings {
  std::shared_ptr<const convjit_device> device;
  int32_t algorithm = CONVJIT_ALGORITHM_DIRECT;
  Sizes lengths;  // that each open spatial size is compiled for, as soon as a run has shown the rest
};

// Calls `work` for each number below `count`, on all cores.
void in_parallel(size_t count, const std::function<void(size_t)>& work);

class Layer {
 public:
  Layer(Fixed fixed, Constants constants, Settings settings);

  // Compiles for the sizes that the graph states, at batch 1 if it leaves that open. With other open sizes,
  // the layer waits for its first run.
  void prepare();
  // Any number of threads may call it at once. `inputs` need not have the constants.
  void run(const Arrays& inputs, const Allocate& allocate, const convjit_queue& queue);

 private:
  using Convolution = std::shared_ptr<const convjit_convolution>;
  struct Weights;
  struct Known {
    Sizes src;
    Convolution convolution;
  };

  // A run's description and convolution, which serve the next if its inputs have the same sizes.
  struct Prepared {
    Prepared(const Fixed& fixed, const SizesOf& sizes_of) : call(fixed, sizes_of) {}
    Call call;
    std::vector<Sizes> inputs;
    Convolution convolution;  // none if the region must be split
  };

  const Array& find(const Arrays& inputs, const std::string& name) const;
  Convolution convolution_for(Call& call);
  std::shared_ptr<const Prepared> prepared_for(const Arrays& inputs);
  Convolution create(convjit_description& description);
  void prepare_lengths(const convjit_convolution* convolution, const Sizes& src) const;
  void launch(const Call& call, const convjit_convolution* convolution, const Arrays& inputs,
              const Allocate& allocate, const convjit_queue& queue) const;
  void run_split(const Arrays& inputs, const Allocate& allocate, const convjit_queue& queue);

  const Fixed fixed_;
  Settings settings_;
  Constants storage_;
  Arrays constants_;
  std::shared_ptr<Weights> weights_;  // if they are constant
  bool is_static_ = true;
  std::mutex mutex_;
  std::map<Sizes, Known> known_;  // by Call::key
  std::shared_ptr<const Prepared> latest_;
  std::vector<std::unique_ptr<Layer>> parts_;
};

}  // namespace convjit::onnx

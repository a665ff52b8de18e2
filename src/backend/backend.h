// What the runtime needs from a device: print, compile, load, bind, launch, and memory for tests and
// tuning. Every method may be called from several threads at once.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/host_program.h"
#include "target/target.h"

namespace convjit {

// Where work runs. `stream` is the device's own handle (a CUstream), or null for the default.
struct Queue {
  using Task = void (*)(void* closure, int64_t index);
  void* stream = nullptr;
  // A CPU pool of the caller's: runs task(closure, i) for i in [0, count) and returns when all are done.
  void (*parallel_for)(void* pool, int64_t count, Task task, void* closure) = nullptr;
  void* pool = nullptr;
};

struct Binary {
  std::string bytes;
  int registers = 0;  // as the compiler reports them, or 0
  int spilled_bytes = 0;
  bool is_source = false;  // It was exported where no compiler was at hand, and must still be compiled.
};

// A binary, loaded. It is shared by all sizes.
class Module {
 public:
  virtual ~Module() = default;
};

// A kernel with its sizes evaluated.
class Launch {
 public:
  virtual ~Launch() = default;
  // Never allocates, compiles or synchronises. `arguments` is indexed by Pointer::argument.
  virtual void run(std::span<void* const> arguments, const Queue& queue) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Target& target() const = 0;
  virtual std::string chip() const = 0;  // "NVIDIA H100 80GB HBM3"
  // Names the compiler, its version and all else besides the source that shapes a binary. Empty if
  // binaries are not worth keeping.
  virtual std::string compiler() const = 0;

  virtual std::string print(const Kernel& kernel) const = 0;
  virtual Binary compile(const std::string& source) const = 0;
  // Of a binary that was stored, `kernel` has no more than its name, threads and shared bytes.
  virtual std::shared_ptr<const Module> load(const Binary& binary, const Kernel& kernel) const = 0;
  // The module may come from another kernel of the same text.
  virtual std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                             Cells cells) const = 0;

  // Aligned to 256 bytes. Copies wait for the default queue's earlier work, and are complete on return.
  virtual std::shared_ptr<void> allocate(size_t bytes) const = 0;
  virtual void upload(void* device, const void* host, size_t bytes) const = 0;
  virtual void download(void* host, const void* device, size_t bytes) const = 0;
  virtual void copy(void* to, const void* from, size_t bytes) const = 0;
  virtual void synchronize(const Queue& queue) const = 0;
  // The microseconds that each of `repeats` executions of `work` takes, after a warm-up. A GPU captures
  // the work as a graph, and times its replays.
  virtual std::vector<double> time(const std::function<void(const Queue&)>& work, int repeats) const = 0;
};

}  // namespace convjit

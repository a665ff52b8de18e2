// convjit: convolution kernels generated at run time. docs/cpp.md is the guide.
//
//   convjit::Device device;
//   convjit::Convolution conv(device, {.src = {convjit::bf16, {128, 64, 56, 56}, "nhwc"},
//                                      .weights = {convjit::bf16, {64, 64, 3, 3}, "ohwi"},
//                                      .padding = {1, 1},
//                                      .post_ops = {convjit::relu()}});
//   conv.run({.src = x, .weights = w, .dst = y, .workspace = {scratch, bytes}}, stream);
//
// Every failure is a convjit::Error. Devices, convolutions and reorders are immutable handles: cheap to
// copy and safe to share between threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "convjit/enums.hpp"
#include "convjit/error.hpp"
#include "convjit/size_range.hpp"

namespace convjit {

class Table;

// The version of the binary interface.
inline namespace v1 {

enum class Type : uint8_t { automatic, f64, f32, f16, bf16, f8_e4m3, f8_e5m2, f4_e2m1, e8m0, s32, s8, u8 };
using enum Type;

// The shape and format of a tensor; it holds no data. With neither a tag nor strides it is dense, the last
// dimension innermost.
struct CONVJIT_API Tensor {
  Type type = automatic;
  std::vector<int64_t> sizes = {};    // in logical order, whatever the format
  std::string tag = {};               // "nhwc", "ohwi", "nChw16c", "aBcd16b", or "any" to let convjit choose
  std::vector<int64_t> strides = {};  // in elements, in place of a tag

  size_t byte_size() const;  // from the first element to the last, block padding included
};

// A scale or a zero point. Its values are an argument of each run.
struct Quantization {
  Type type = automatic;  // f32 for a scale, s32 for a zero point
  bool per_channel = false;
};

// One step of the chain that transforms a forward result before it is stored.
struct FusedOp {
  PostOpKind kind = PostOpKind::Relu;
  double alpha = 0;
  double beta = 0;
  Tensor operand = {};    // of Add to Prelu: each size is dst's or 1, and no sizes mean dst's own format
  Tensor condition = {};  // of Select, likewise
};

inline FusedOp relu(double negative_slope = 0) { return {PostOpKind::Relu, negative_slope}; }
inline FusedOp clip(double low, double high) { return {PostOpKind::Clip, low, high}; }
inline FusedOp silu() { return {PostOpKind::Swish, 1}; }
inline FusedOp gelu() { return {PostOpKind::GeluErf}; }
// Adds scale * (what dst held before the run - zero_point).
inline FusedOp accumulate(double scale = 1, double zero_point = 0) {
  return {PostOpKind::Sum, scale, zero_point};
}
// Adds another tensor, such as a residual.
inline FusedOp add(Tensor operand = {}) { return {PostOpKind::Add, 0, 0, std::move(operand)}; }

// Pointwise work on the elements of src, the weights or dst, as text: "silu(x * t0 + t1)". On the direction's
// result it may have several values, and reductions: "y = x + t0; y, mean(y, 2, 3)". docs/fusion.md is the
// guide.
struct Formula {
  std::string text = {};
  // t0, t1... They broadcast. No sizes mean the whole tensor's format, and a size of -1 is the whole's.
  std::vector<Tensor> tensors = {};
  std::vector<Tensor> results = {};  // The formats of its further values. What is left out has a default.
};

// A tensor that is several, end to end along one of its dimensions.
struct Segments {
  int axis = 1;
  std::vector<Tensor> tensors = {};
};

// What to compute. Names follow the forward pass in every direction: backward data reads `dst` (the
// gradient) and `weights` and writes `src`; backward weights reads `src` and `dst` and writes `weights` and
// `bias`. A list over the spatial axes may hold one value for all of them.
struct Description {
  Direction direction = Direction::Forward;
  bool transposed = false;
  Tensor src = {};                  // [n, ic, spatial...]
  Tensor weights = {};              // [oc, ic/g, taps...] or [g, oc/g, ic/g, taps...], also when transposed
  std::optional<Tensor> bias = {};  // [oc]
  Tensor dst = {};                  // [n, oc, spatial...]; what is left out follows from src
  std::vector<int64_t> stride = {};
  std::vector<int64_t> padding = {};         // before each axis; may be negative
  std::vector<int64_t> padding_end = {};     // after each axis, if that differs
  std::vector<int64_t> dilation = {};        // 1 is dense
  std::vector<int64_t> output_padding = {};  // when transposed: lengthens dst at the end of each axis
  int64_t groups = 1;
  std::optional<Quantization> src_scale = {}, weights_scale = {}, dst_scale = {};
  std::optional<Quantization> src_zero_point = {}, weights_zero_point = {}, dst_zero_point = {};
  std::vector<FusedOp> post_ops = {};
  MathMode math = MathMode::Strict;
  Algorithm algorithm = Algorithm::Direct;
  bool deterministic = true;  // false allows atomic accumulation
  int alignment = 16;         // bytes, promised for every tensor's address
  Formula src_formula = {}, weights_formula = {}, dst_formula = {};
  Segments src_segments = {}, dst_segments = {};  // `src` and `dst` still describe the wholes
  std::vector<int64_t> upsample = {};  // repeats src's pixels, after its formula and before the padding
  PaddingMode padding_mode = PaddingMode::Zeros;
  bool map = false;  // There are no weights, and x in dst's formula is src's element.
};

namespace detail {
struct Access;
struct DeviceState;
}  // namespace detail

class CONVJIT_API Device {
 public:
  // `name` is "cpu", "cuda", "cuda:N", "opencl", "opencl:N" or "sim"; empty picks the best real device.
  // `target` asks for a lower instruction set than the device's own, such as "sm_80" or "avx2".
  explicit Device(std::string_view name = {}, std::string_view target = {});
  // Works in the context of the caller's in-order cl_command_queue, which becomes the default stream.
  static Device from_opencl_queue(void* queue, std::string_view target = {});
  static std::vector<std::string> list();  // the real devices present, best first

  // The same device, planning for a pool of this many threads and not for OpenMP's. A GPU stays as it is.
  Device with_threads(int threads) const;
  // The same device, taking its kernels from what `convjit export` wrote, and with that file's target. The
  // file holds machine code, so it must be trusted as a library is.
  Device with_kernels(const std::string& path) const;
  Device with_kernels(std::span<const std::byte> file) const;

  std::string name() const;
  std::string chip() const;
  std::string target() const;

  // Device memory, for programs that have no allocator of their own. Copies wait for earlier work on the
  // default stream, and are complete on return.
  std::shared_ptr<void> allocate(size_t bytes) const;
  void upload(void* to_device, const void* from_host, size_t bytes) const;
  void download(void* to_host, const void* from_device, size_t bytes) const;
  // An address that stands for a cl_mem of this device's context, as long as the result lives.
  std::shared_ptr<void> from_opencl_buffer(void* buffer) const;

 private:
  friend struct detail::Access;
  explicit Device(std::shared_ptr<const detail::DeviceState> state) : state_(std::move(state)) {}
  std::shared_ptr<const detail::DeviceState> state_;
};

// The tilings that tuning found fastest, by chip and problem. A value: copies are independent.
class CONVJIT_API TuningTable {
 public:
  static TuningTable load(const std::string& path);
  void save(const std::string& path) const;  // merges into the file's table, in one step
  void merge(const TuningTable& other);      // keeps the faster of two entries for one problem
  size_t size() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<const Table> table_;
};

// How to compute it. The precedence is `tiling`, `table`, the built-in table, the cost model.
struct Options {
  size_t workspace_limit = std::numeric_limits<size_t>::max();  // bytes; 0 always works
  bool exact_sizes = false;      // compile the sizes in: each new size then compiles a new kernel
  bool structural_zeros = true;  // allow Winograd, and plans that are slow where a sum is NaN
  std::string tiling = {};
  TuningTable table = {};
  bool builtin_table = true;
};

// Device memory that a run may overwrite, aligned to 256 bytes. It may hold anything.
struct Workspace {
  Workspace(void* start = nullptr, size_t size = std::numeric_limits<size_t>::max())
      : data(start), bytes(size) {}
  void* data;
  size_t bytes;  // if given, it is checked
};

// A device address, which remembers whether it was given as const.
struct TensorAddress {
  TensorAddress(std::nullptr_t = nullptr) {}
  TensorAddress(void* address) : data(address), writable(true) {}
  TensorAddress(const void* address) : data(address) {}
  const void* data = nullptr;
  bool writable = false;
};

struct Arguments {
  TensorAddress src = {}, weights = {}, bias = {}, dst = {};
  Workspace workspace = {};
  const void *src_scale = nullptr, *weights_scale = nullptr, *dst_scale = nullptr;
  const void *src_zero_point = nullptr, *weights_zero_point = nullptr, *dst_zero_point = nullptr;
  // The post-ops' tensors in their order, a Select's condition after its operand. Then those of the
  // formulas of src, the weights and dst.
  std::span<const void* const> operands = {};
  std::span<void* const> results = {};           // the further values of the result's formula
  std::span<const TensorAddress> segments = {};  // those of src and then those of dst, in place of the wholes
};

// The caller's threads, which a CPU run uses in place of OpenMP.
struct ThreadPool {
  using Task = void (*)(void* closure, int64_t index);
  // Calls task(closure, i) for each i in [0, count), in any order, and returns when all are done.
  void (*parallel_for)(void* pool, int64_t count, Task task, void* closure) = nullptr;
  void* pool = nullptr;
};

class CONVJIT_API Convolution {
 public:
  // Plans and compiles, or finds the kernels in the cache.
  Convolution(const Device& device, const Description& description, const Options& options = {});
  // The same for many at once, on all cores.
  static std::vector<Convolution> create_all(const Device& device, std::span<const Description> descriptions,
                                             const Options& options = {});

  // The same layer for a src of other batch or spatial sizes, with the same format of weights. Within a size
  // bucket this takes microseconds. src and dst must have been described without strides.
  Convolution resized(const std::vector<int64_t>& src_sizes) const;
  // Compiles, on all cores, what `resized` needs for any sizes in the range. Returns their largest workspace.
  size_t prepare(const SizeRange& range) const;

  // The tensors, with everything that was left out or `any` decided.
  const Tensor& src() const;
  const Tensor& weights() const;
  const Tensor& dst() const;
  const std::vector<Tensor>& results() const;  // for the further values of the result's formula
  size_t workspace_bytes() const;
  std::string text() const;     // the problem and its tiling, as the `convjit` command reads them
  std::string explain() const;  // for people: the candidates, the plan and its resources

  // Never allocates, compiles, synchronises or touches a file. `stream` is a CUstream, a cudaStream_t or a
  // cl_command_queue.
  void run(const Arguments& arguments, void* stream = nullptr) const;
  void run(const Arguments& arguments, const ThreadPool& threads) const;

 private:
  struct State;
  explicit Convolution(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

// Copies a tensor into another format and type, and zeroes the block padding.
class CONVJIT_API Reorder {
 public:
  // The sizes must agree, but one side may have the groups split off its first dimension.
  Reorder(const Device& device, const Tensor& from, const Tensor& to, int alignment = 16);

  void run(const void* from, void* to, void* stream = nullptr) const;
  void run(const void* from, void* to, const ThreadPool& threads) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

struct TuningBudget {
  double seconds = 10;
  int candidates = 32;
};

// Times candidates on buffers of its own, checks each one's result, and returns a table that holds the
// fastest. Nothing else in convjit measures.
CONVJIT_API TuningTable tune(const Device& device, const Description& description,
                             const Options& options = {}, const TuningBudget& budget = {});
// The same at one size of each bucket that the range meets. The seconds are for all of them together.
CONVJIT_API TuningTable tune(const Device& device, const Description& description, const SizeRange& range,
                             const Options& options, const TuningBudget& budget);

// Overrides CONVJIT_CACHE_DIR for this process. An empty path turns the disk cache off.
CONVJIT_API void set_cache_directory(const std::string& path);
// `handler` receives the lines that CONVJIT_VERBOSE=1 prints, one call at a time. Null removes it.
CONVJIT_API void set_log_handler(std::function<void(std::string_view)> handler);

}  // namespace v1
}  // namespace convjit

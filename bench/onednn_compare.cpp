// Times convjit and oneDNN on the same problems, in alternating bursts of one run.
//
// Both use the same OpenMP threads and activation layouts; with `any` weights each packs its own, untimed.
// The data are small integers, so the two results must be equal in every element.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <dnnl.hpp>

#include "backend/cpu/backend.h"
#include "check/test_data.h"
#include "check/winograd_data.h"
#include "cli/csv.h"
#include "compile/build.h"
#include "compile/kernel_cache.h"
#include "problem/arguments.h"
#include "problem/winograd.h"
#include "text/batch.h"

namespace convjit {
namespace {

constexpr const char* kUsage = R"(usage: onednn_compare [options] PROBLEMS
PROBLEMS are as for `convjit bench`, with plain activations and no attributes. --alg applies to convjit
alone: oneDNN is always direct.
  --seconds=N     to time each problem for (default 1)
  --reruns=N      measure each problem N times afresh, and report the run of the median ratio
  --max-gflop=N   leave out larger problems (default 40)
  --target=NAME   avx2 also caps oneDNN to AVX2; it never uses AMX
  --tiling=TEXT   forces convjit's tiling
  --cpu-time      count the process's CPU time: for one thread on a busy machine
  --csv=FILE
OMP_NUM_THREADS sets the threads of both.
)";

struct Settings {
  double seconds = 1;
  double reruns = 1;
  double max_gflop = 40;
  std::string target;
  std::string csv;
  BuildOptions build;
  clockid_t clock = CLOCK_MONOTONIC;
  std::vector<std::string> problems;
};

double positive_number(const std::string& option, const std::string& text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(value > 0)) {
    fail_input("{}: '{}' is not a positive number", option, text);
  }
  return value;
}

Settings read_settings(std::span<char*> words) {
  Settings settings;
  for (const std::string word : words) {
    const std::string option = word.substr(0, word.find('='));
    const std::string value = word.substr(std::min(word.size(), option.size() + 1));
    if (option == "--seconds") {
      settings.seconds = positive_number(option, value);
    } else if (option == "--reruns") {
      settings.reruns = positive_number(option, value);
      if (settings.reruns != std::floor(settings.reruns)) fail_input("{}: '{}' is not whole", option, value);
    } else if (option == "--max-gflop") {
      settings.max_gflop = positive_number(option, value);
    } else if (option == "--target") {
      settings.target = value;
    } else if (option == "--tiling") {
      settings.build.search.tiling = value;
    } else if (option == "--csv") {
      settings.csv = value;
    } else if (option == "--cpu-time") {
      settings.clock = CLOCK_PROCESS_CPUTIME_ID;
    } else {
      settings.problems.push_back(word);
    }
  }
  return settings;
}

dnnl::memory::data_type peer_type(Scalar type) {
  using Type = dnnl::memory::data_type;
  switch (type) {
    case Scalar::F32: return Type::f32;
    case Scalar::F16: return Type::f16;
    case Scalar::BF16: return Type::bf16;
    case Scalar::S32: return Type::s32;
    case Scalar::S8: return Type::s8;
    case Scalar::U8: return Type::u8;
    default: fail_input("--dt: the comparison does not cover {}", name(type));
  }
}

// oneDNN wants no group dimension where there is one group.
size_t first_peer_dimension(const Problem& problem, const Argument& tensor) {
  return tensor.index == argument::kWeights && problem.groups == 1 ? 1 : 0;
}

// Dense, the last dimension innermost: the form in which data passes between the libraries.
dnnl::memory::desc dense_form(const Problem& problem, const Argument& tensor) {
  const dnnl::memory::dims sizes(tensor.sizes.begin() + first_peer_dimension(problem, tensor),
                                 tensor.sizes.end());
  return {sizes, peer_type(tensor.format.type), dnnl::memory::dims{}};
}

dnnl::memory::desc peer_form(const Problem& problem, const Argument& tensor) {
  const dnnl::memory::desc dense = dense_form(problem, tensor);
  if (tensor.index == argument::kWeights && tensor.format.any) {
    return {dense.get_dims(), dense.get_data_type(), dnnl::memory::format_tag::any};
  }
  if (tensor.format.layout.modes.size() != tensor.sizes.size()) {
    fail_input("{}: the comparison does not cover blocked layouts", tensor.name);
  }
  dnnl::memory::dims strides(tensor.sizes.size());
  for (const Mode& mode : tensor.format.layout.modes) strides[mode.dim] = mode.stride;
  strides.erase(strides.begin(), strides.begin() + first_peer_dimension(problem, tensor));
  return {dense.get_dims(), dense.get_data_type(), strides};
}

std::vector<char> to_dense(const Argument& tensor, const void* data) {
  const int size = bytes(tensor.format.type);
  std::vector<int64_t> offsets = {0};
  for (size_t dim = 0; dim < tensor.sizes.size(); ++dim) {
    std::vector<int64_t> along;
    for (Point point(tensor.sizes.size()); point[dim] < tensor.sizes[dim]; ++point[dim]) {
      along.push_back(tensor.format.layout.offset(point));
    }
    std::vector<int64_t> product;
    product.reserve(offsets.size() * along.size());
    for (const int64_t outer : offsets) {
      for (const int64_t inner : along) product.push_back(outer + inner);
    }
    offsets = std::move(product);
  }
  std::vector<char> dense(offsets.size() * size);
  for (size_t i = 0; i < offsets.size(); ++i) {
    std::memcpy(&dense[i * size], static_cast<const char*>(data) + offsets[i] * size, size);
  }
  return dense;
}

// oneDNN's primitive for a problem, with tensors of its own.
class Peer {
 public:
  explicit Peer(const Problem& problem) : problem_(problem), primitive_(description_ = describe()) {
    tensors_[DNNL_ARG_SCRATCHPAD] = {description_.scratchpad_desc(), engine_};
    for (const Argument& tensor : list_arguments(problem)) {
      tensors_[key(tensor)] = {description_.query_md(dnnl::query::exec_arg_md, key(tensor)), engine_};
    }
  }

  std::string implementation() const { return description_.impl_info_str(); }
  void run() const { primitive_.execute(stream_, tensors_); }

  void set(const Argument& tensor, std::vector<char> dense) {
    dnnl::memory from(dense_form(problem_, tensor), engine_, dense.data());
    dnnl::reorder(from, tensors_[key(tensor)]).execute(stream_, from, tensors_[key(tensor)]);
  }

  std::vector<char> get(const Argument& tensor) {
    std::vector<char> dense(tensor.elements() * bytes(tensor.format.type));
    dnnl::memory to(dense_form(problem_, tensor), engine_, dense.data());
    dnnl::reorder(tensors_[key(tensor)], to).execute(stream_, tensors_[key(tensor)], to);
    return dense;
  }

 private:
  int key(const Argument& tensor) const {
    switch (tensor.index) {
      case argument::kSrc: return tensor.written ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC;
      case argument::kWeights: return tensor.written ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS;
      case argument::kBias: return tensor.written ? DNNL_ARG_DIFF_BIAS : DNNL_ARG_BIAS;
      default: return tensor.written ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST;
    }
  }

  dnnl::primitive_desc describe() const {
    if (problem_.transposed || problem_.attributes != Attributes{}) {
      fail_input("the comparison does not cover transposed convolutions or attributes");
    }
    std::map<int, dnnl::memory::desc> forms;
    for (const Argument& tensor : list_arguments(problem_)) forms[tensor.index] = peer_form(problem_, tensor);
    dnnl::memory::dims strides;
    dnnl::memory::dims gaps;
    dnnl::memory::dims before;
    dnnl::memory::dims after;
    for (const SpatialAxis& axis : problem_.axes) {
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.pad);
      after.push_back((axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1 - axis.input -
                      axis.pad);
    }
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const auto direct = dnnl::algorithm::convolution_direct;
    const dnnl::convolution_forward::primitive_desc forward(
        engine_, dnnl::prop_kind::forward_inference, direct, forms[argument::kSrc], forms[argument::kWeights],
        forms[argument::kBias], forms[argument::kDst], strides, gaps, before, after, attributes);
    if (problem_.direction == Direction::Forward) return forward;
    if (problem_.direction == Direction::BackwardData) {
      return dnnl::convolution_backward_data::primitive_desc(
          engine_, direct, forms[argument::kSrc], forms[argument::kWeights], forms[argument::kDst], strides,
          gaps, before, after, forward, attributes);
    }
    return dnnl::convolution_backward_weights::primitive_desc(
        engine_, direct, forms[argument::kSrc], forms[argument::kWeights], forms[argument::kBias],
        forms[argument::kDst], strides, gaps, before, after, forward, attributes);
  }

  const Problem& problem_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::primitive_desc description_;
  dnnl::primitive primitive_;
  std::unordered_map<int, dnnl::memory> tensors_;
};

double microseconds(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return 1e6 * static_cast<double>(now.tv_sec) + 1e-3 * static_cast<double>(now.tv_nsec);
}

// The median time of each side. A burst starts with an untimed run, since the other side has just used the
// caches.
std::vector<double> interleave(const std::vector<std::function<void()>>& sides, const Settings& settings) {
  constexpr int kLeastRounds = 3;
  constexpr double kBurstUs = 5e3;
  std::vector<std::vector<double>> samples(sides.size());
  const double end = microseconds(settings.clock) + 1e6 * settings.seconds;
  for (int round = 0; round < kLeastRounds || microseconds(settings.clock) < end; ++round) {
    for (size_t side = 0; side < sides.size(); ++side) {
      const double warming = microseconds(settings.clock);
      sides[side]();
      const double start = microseconds(settings.clock);
      if (start - warming > 4 * kBurstUs) {
        // So long a run does not live on what the caches held.
        samples[side].push_back(start - warming);
        continue;
      }
      for (double before = start; before < start + kBurstUs;) {
        sides[side]();
        const double after = microseconds(settings.clock);
        samples[side].push_back(after - before);
        before = after;
      }
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

bool equal_values(Scalar type, const std::vector<char>& a, const std::vector<char>& b, double slack) {
  const int size = bytes(type);
  for (size_t i = 0; i < a.size(); i += size) {
    uint64_t patterns[2] = {};
    std::memcpy(&patterns[0], &a[i], size);
    std::memcpy(&patterns[1], &b[i], size);
    if (patterns[0] == patterns[1]) continue;
    const double distance = std::abs(decode(type, patterns[0]) - decode(type, patterns[1]));
    if (std::isnan(distance) || distance > slack) return false;
  }
  return true;
}

struct Row {
  double us = 0;
  double peer_us = 0;
  bool equal = true;
  std::string implementation;
  std::string tiling;
};

Row compare(const KernelCache& cache, Problem problem, const Settings& settings) {
  problem.src.any = problem.dst.any = false;
  Problem direct = problem;
  direct.attributes.algorithm = Algorithm::Direct;
  Peer peer(direct);
  const Built built = build(cache, problem, settings.build);
  const Problem& decided = built.choice.problem;

  std::vector<std::shared_ptr<void>> memory(argument::kCount);
  memory[argument::kWorkspace] = cache.backend().allocate(built.executable.workspace_bytes());
  for (const Argument& tensor : list_arguments(decided)) {
    memory[tensor.index] = cache.backend().allocate(tensor.bytes());
    fill_argument(decided, tensor, TestData::Integers, 1, memory[tensor.index].get());
  }
  std::vector<void*> arguments(memory.size());
  std::ranges::transform(memory, arguments.begin(), [](const auto& owned) { return owned.get(); });
  const Problem plain = with_plain_weights(decided);
  std::vector<const void*> inputs(arguments.begin(), arguments.end());
  std::vector<float> weights;
  if (decided.weights.winograd != 0) {
    weights = plain_weights(decided, TestData::Integers, 1);
    inputs[argument::kWeights] = weights.data();
  }
  for (const Argument& tensor : list_arguments(plain)) {
    if (tensor.read) peer.set(tensor, to_dense(tensor, inputs[tensor.index]));
  }

  const std::vector<double> times =
      interleave({[&] { built.executable.run(arguments, {}); }, [&] { peer.run(); }}, settings);
  Row row{times[0], times[1], true, peer.implementation(), to_string(built.choice.candidate.tiling)};
  for (const Argument& tensor : list_arguments(decided)) {
    if (!tensor.written) continue;
    row.equal &= equal_values(tensor.format.type, peer.get(tensor), to_dense(tensor, arguments[tensor.index]),
                              winograd_error_bound(plain, inputs));
  }
  return row;
}

Row median_run(const KernelCache& cache, const Problem& problem, const Settings& settings) {
  std::vector<Row> rows;
  while (static_cast<double>(rows.size()) < settings.reruns)
    rows.push_back(compare(cache, problem, settings));
  std::ranges::sort(rows, {}, [](const Row& row) { return row.peer_us / row.us; });
  Row median = rows[(rows.size() - 1) / 2];
  median.equal = std::ranges::all_of(rows, &Row::equal);
  return median;
}

void print(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

int compare_all(const Settings& settings) {
  const std::vector<Case> cases = read_cases(settings.problems);
  const KernelCache cache(make_cpu_backend(settings.target));
  const Target& target = cache.backend().target();
  if (target.name != "neon") {
    dnnl::set_max_cpu_isa(settings.target == "avx2" ? dnnl::cpu_isa::avx2_vnni
                                                    : dnnl::cpu_isa::avx512_core_bf16);
  }
  CsvFile csv(settings.csv, "name,mb,dir,us,onednn_us,speedup,equal,onednn_implementation,problem,tiling");
  print(format("{}, {}, {} threads; oneDNN {}.{}.{}", cache.backend().chip(), target.name, target.units,
               dnnl::version()->major, dnnl::version()->minor, dnnl::version()->patch));
  print(format("{:28} {:5} {:>10} {:>10} {:>8} {:>8}", "name", "dir", "convjit us", "oneDNN us", "GFLOP/s",
               "speedup"));

  std::map<Direction, std::vector<double>> speedups;
  bool all_equal = true;
  for (const Case& tested : cases) {
    const Problem& problem = tested.problem;
    const auto flops = static_cast<double>(count_flops(problem));
    if (flops > 1e9 * settings.max_gflop) continue;
    const std::string label = tested.name.empty() ? to_string(problem) : tested.name;
    const std::string_view direction = name(problem.direction);
    try {
      const Row row = median_run(cache, problem, settings);
      const double speedup = row.peer_us / row.us;
      if (!row.implementation.starts_with("ref")) speedups[problem.direction].push_back(speedup);
      all_equal = all_equal && row.equal;
      print(format("{:28} {:5} {:10.1f} {:10.1f} {:8.1f} {:8.2f}{}", label, direction, row.us, row.peer_us,
                   flops / row.us / 1e3, speedup,
                   !row.equal                              ? "  RESULTS DIFFER"
                   : row.implementation.starts_with("ref") ? "  (against reference code: not in the mean)"
                                                           : ""));
      csv.add(format("{},{},{},{:.2f},{:.2f},{:.3f},{},{},{},{}", csv_name(label), problem.batch, direction,
                     row.us, row.peer_us, speedup, row.equal, csv_cell(row.implementation),
                     csv_options(to_string(problem)), csv_cell(row.tiling)));
    } catch (const dnnl::error& error) {
      if (error.status != dnnl_unimplemented) throw;
      print(format("{:28} {:5} skipped: oneDNN has no implementation on this processor", label, direction));
    }
  }
  csv.finish();
  for (const auto& [direction, ratios] : speedups) {
    double logarithms = 0;
    for (const double ratio : ratios) logarithms += std::log(ratio);
    print(format("{}: geometric mean {:.3f} over {} problems, least {:.2f}", name(direction),
                 std::exp(logarithms / static_cast<double>(ratios.size())), ratios.size(),
                 std::ranges::min(ratios)));
  }
  return all_equal ? 0 : 1;
}

}  // namespace
}  // namespace convjit

int main(int count, char** words) {
  if (count == 1 || std::string_view(words[1]) == "--help") {
    std::fputs(convjit::kUsage, stdout);
    return count == 1 ? 2 : 0;
  }
  try {
    return convjit::compare_all(convjit::read_settings({words + 1, words + count}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "onednn_compare: %s\n", error.what());
    const auto* own = dynamic_cast<const convjit::Error*>(&error);
    return own != nullptr && own->kind() == convjit::Error::Kind::Input ? 2 : 3;
  }
}

// run: convolves .npy files with PyTorch's conventions.
#include <algorithm>
#include <array>

#include "api/description.h"
#include "cli/commands.h"
#include "cli/npy.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "problem/arguments.h"
#include "problem/validate.h"
#include "support/elements.h"
#include "support/words.h"

namespace convjit::cli {
namespace {

using Sizes = std::vector<int64_t>;

struct Inputs {
  Array src, weights;
  std::optional<Array> bias;
  bool batched = true;
};

std::string shape_of(const Array& array) { return format("({})", join(array.sizes, ", ")); }

// ml_dtypes saves bfloat16 and most of its narrower floats as bare bytes, one element in each.
void name_bare_type(Array& array, std::string_view option, std::span<const std::string_view> given) {
  if (array.kind != 'V') return;
  for (const std::string_view word : given) {
    const std::optional<Scalar> type = to_scalar(word);
    if (array.element_bytes == 2 ? type == Scalar::BF16 : type && is_float(*type) && bits(*type) <= 8) {
      array.named = type;
      return;
    }
  }
  fail_input(
      "{} holds {}-byte elements of a type that the file does not name; if ml_dtypes saved it, give --dt={}",
      option, array.element_bytes, array.element_bytes == 2 ? "bf16" : "f8_e4m3 or the like");
}

// Gives the arrays the problem's dimensions: a batch for src, and [g, oc/g, ic/g, taps...] for weights.
Inputs read_inputs(const Settings& settings) {
  Inputs in{read_npy(settings.src), read_npy(settings.weights)};
  if (!settings.bias.empty()) in.bias = read_npy(settings.bias);
  const std::vector<std::string_view> types = split(settings.types, ':');
  name_bare_type(in.src, "--src", {types.data(), 1});
  name_bare_type(in.weights, "--wei", {&types[types.size() / 2], 1});
  if (in.bias) name_bare_type(*in.bias, "--bias", types);
  const size_t rank = in.weights.sizes.size();
  const std::string_view axes = settings.transposed ? "[ic, oc/groups, taps...]" : "[oc, ic/groups, taps...]";
  if (rank < 3 || rank > 5) {
    fail_input("--wei has shape {}, but must be {} with 1 to 3 spatial axes", shape_of(in.weights), axes);
  }
  in.batched = in.src.sizes.size() == rank;
  if (!in.batched && in.src.sizes.size() != rank - 1) {
    fail_input("--src has shape {}, but --wei of shape {} needs {} dimensions, or {} without a batch",
               shape_of(in.src), shape_of(in.weights), rank, rank - 1);
  }
  Sizes& sizes = in.weights.sizes;
  if (sizes[0] % settings.groups != 0) {
    fail_input("--groups is {}, but must divide the first size of --wei {}", settings.groups,
               shape_of(in.weights));
  }
  const int64_t channels = in.src.sizes[in.batched ? 1 : 0];
  if (settings.transposed ? channels != sizes[0]
                          : channels % settings.groups != 0 || channels / settings.groups != sizes[1]) {
    fail_input("--src {} has {} channels, which does not suit --wei {}, read as {} with --groups={}",
               shape_of(in.src), channels, shape_of(in.weights), axes, settings.groups);
  }
  if (in.bias && in.bias->sizes.size() != 1) {
    fail_input("--bias has shape {}, but must have one dimension", shape_of(*in.bias));
  }
  if (!in.batched) {
    in.src.sizes.insert(in.src.sizes.begin(), 1);
    in.src.strides.insert(in.src.strides.begin(), 0);
  }
  Sizes& strides = in.weights.strides;
  sizes[0] /= settings.groups;
  strides.insert(strides.begin(), strides[0] * sizes[0]);
  sizes.insert(sizes.begin(), settings.groups);
  if (settings.transposed) {
    std::swap(sizes[1], sizes[2]);
    std::swap(strides[1], strides[2]);
  }
  return in;
}

// "2", "2,1" or Python's "(2, 1)". Of an item "1:2" it takes the first or the last part.
Sizes parse_list(std::string_view option, const std::string& text, bool last = false) {
  std::string bare = text;
  std::erase_if(bare, [](char c) { return std::string_view(" ()[]").find(c) != std::string_view::npos; });
  if (bare.ends_with(',')) bare.pop_back();
  Sizes values;
  if (text.empty()) return values;
  for (std::string_view item : split(bare, ',')) {
    const std::vector<std::string_view> parts = split(item, ':');
    const std::optional<int64_t> value = to_integer(last ? parts.back() : parts.front());
    if (!value || parts.size() > (option == "--padding" ? 2 : 1)) {
      fail_input("{} is {}, but must be whole numbers between commas{}", option, quote(text),
                 option == "--padding" ? ", 'same' or 'valid'" : "");
    }
    values.push_back(*value);
  }
  return values;
}

// The odd element goes to the end.
void pad_to_same_size(Description& d) {
  if (d.transposed || std::any_of(d.stride.begin(), d.stride.end(), [](int64_t s) { return s != 1; })) {
    fail_input("--padding=same needs stride 1 and no --deconv, as in PyTorch; give BEFORE:AFTER instead");
  }
  for (size_t i = 0; i + 3 < d.weights.sizes.size(); ++i) {
    const int64_t dilation = d.dilation.empty() ? 1 : d.dilation[std::min(i, d.dilation.size() - 1)];
    // What is clamped here is refused later.
    const int64_t total =
        std::clamp<int64_t>(dilation, 1, kMaxStep) * std::min(d.weights.sizes[3 + i] - 1, kMaxTaps);
    d.padding.push_back(total / 2);
    d.padding_end.push_back(total - total / 2);
  }
}

std::string descriptor_of(const Inputs& in, const Settings& settings) {
  // GCC 12 destroys nested aggregates twice if a later initialiser throws, so the lists are parsed apart.
  Description d{
      .transposed = settings.transposed, .src = {f32, in.src.sizes}, .weights = {f32, in.weights.sizes}};
  d.stride = parse_list("--stride", settings.stride);
  d.dilation = parse_list("--dilation", settings.dilation);
  d.output_padding = parse_list("--output-padding", settings.output_padding);
  if (in.bias) d.bias = Tensor{f32, in.bias->sizes};
  if (lower_case(settings.padding) == "same") {
    pad_to_same_size(d);
  } else if (lower_case(settings.padding) != "valid") {
    d.padding = parse_list("--padding", settings.padding);
    d.padding_end = parse_list("--padding", settings.padding, true);
  }
  const std::string text = to_string(resolve(d));
  return text.substr(text.rfind(' ') + 1);
}

Scalar type_of(const Array& array, std::string_view option) {
  if (const std::optional<Scalar> type = array.scalar()) return *type;
  fail_input("{} holds {}, which no kernel reads; convert it with --dt, such as --dt=f32", option,
             array.type_name());
}

Case make_case(const Inputs& in, const Settings& settings) {
  std::string types = settings.types;
  if (types.empty()) {
    const Scalar src = type_of(in.src, "--src");
    const Scalar weights = type_of(in.weights, "--wei");
    if (src != weights && (is_float(src) || is_float(weights))) {
      fail_input("--src holds {} and --wei holds {}; convert them to one type with --dt, such as --dt=f32",
                 in.src.type_name(), in.weights.type_name());
    }
    types = format("{}:{}:{}", name(src), name(weights), name(is_float(src) ? src : Scalar::S32));
  }
  std::vector<std::string> words = {"--dir=FWD_I", "--dt=" + types};
  if (settings.transposed) words.emplace_back("--deconv");
  if (in.bias) {
    // These hold every value of a narrower file, and go with every type of kernel.
    const Scalar src = parse_scalar(split(types, ':').front());
    const bool integers = !is_float(src) && in.bias->kind != 'f' && in.bias->kind != 'V';
    words.push_back(format("--bia-dt={}", src == Scalar::F64 ? "f64" : integers ? "s32" : "f32"));
  }
  words.insert(words.end(), settings.problem_words.begin(), settings.problem_words.end());
  const std::string descriptor = descriptor_of(in, settings);
  words.push_back(descriptor);
  const std::vector<Case> cases = read_problems(settings, words);
  const Problem& problem = cases.front().problem;
  if (cases.size() != 1 || problem.direction != Direction::Forward || problem.batch != in.src.sizes[0] ||
      problem.transposed != settings.transposed || problem.bias.has_value() != in.bias.has_value()) {
    fail_input("run computes the one forward problem that its files give, but {} asks for another",
               quote(join(settings.problem_words, " ") + " --dt=" + types));
  }
  for (const Argument& argument : list_arguments(problem)) {
    if (argument.index > argument::kDst ? !cases.front().values.contains(argument.index)
                                        : argument.written && argument.read) {
      fail_input("run has no file for the values of {}", argument.written ? "a sum post-op" : argument.name);
    }
  }
  return cases.front();
}

// Calls visit(offset in the array, offset in the tensor) for every element.
template <class Visit>
void pair_offsets(const Array& array, const Layout& layout, Visit visit) {
  const size_t rank = array.sizes.size();
  if (array.data.empty()) return;
  std::vector<Sizes> offsets(rank);  // a layout's offset is a sum over the dimensions
  for (size_t dim = 0; dim < rank; ++dim) {
    for (Point point(rank); point[dim] < array.sizes[dim]; ++point[dim])
      offsets[dim].push_back(layout.offset(point));
  }
  const auto walk = [&](const auto& self, size_t dim, int64_t in_array, int64_t in_tensor) -> void {
    if (dim == rank) return visit(in_array, in_tensor);
    for (int64_t i = 0; i < array.sizes[dim]; ++i) {
      self(self, dim + 1, in_array + i * array.strides[dim], in_tensor + offsets[dim][i]);
    }
  };
  walk(walk, 0, 0, 0);
}

std::string pack(const Argument& argument, const Inputs& in, const GivenValues& values) {
  std::string host(argument.bytes(), '\0');
  const Scalar type = argument.format.type;
  if (argument.index > argument::kDst) {
    store_element(type, host.data(), 0, values.at(argument.index));
  } else if (!argument.written) {
    const Array& array = argument.index == argument::kSrc       ? in.src
                         : argument.index == argument::kWeights ? in.weights
                                                                : in.bias.value();
    pair_offsets(array, argument.format.layout, [&](int64_t from, int64_t to) {
      store_element(type, host.data(), to, array.element(from));
    });
  }
  return host;
}

Array execute(const Backend& backend, const Built& built, const Inputs& in, const GivenValues& values) {
  const Problem& problem = built.choice.problem;
  std::vector<std::shared_ptr<void>> memory;
  std::array<void*, argument::kCount> addresses{};
  const auto allocate = [&](int64_t bytes) { return memory.emplace_back(backend.allocate(bytes)).get(); };
  addresses[argument::kWorkspace] = allocate(built.executable.workspace_bytes());
  std::string result;
  for (const Argument& argument : list_arguments(problem)) {
    addresses[argument.index] = allocate(argument.bytes());
    std::string host = pack(argument, in, values);
    if (argument.written) {
      result = std::move(host);
    } else {
      backend.upload(addresses[argument.index], host.data(), host.size());
    }
  }
  built.executable.run(addresses, {});
  backend.download(result.data(), addresses[argument::kDst], result.size());

  Array out = Array::zeros(problem.dst.type, dst_sizes(problem));
  const Scalar out_type = out.scalar().value();
  pair_offsets(out, problem.dst.layout, [&](int64_t to, int64_t from) {
    store_element(out_type, out.data.data(), to, load_element(problem.dst.type, result.data(), from));
  });
  if (!in.batched) out.sizes.erase(out.sizes.begin());
  return out;
}

}  // namespace

ExitCode convolve_files(const Settings& settings) {
  const Inputs in = read_inputs(settings);
  const Case layer = make_case(in, settings);
  const BuildOptions options = build_options(settings);
  const KernelCache cache(open_device(settings).backend);
  const Array out = execute(cache.backend(), build(cache, layer.problem, options), in, layer.values);
  write_npy(settings.out, out);
  print(format("{}\nwrote {}: {} {}\n", title(layer), settings.out, out.type_name(), shape_of(out)));
  return kFine;
}

}  // namespace convjit::cli

#include "torch_choice.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>

#include "torch_python.h"

namespace convjit::pytorch {
namespace {

using Sizes = std::vector<int64_t>;

// The calls of a compiled graph that have these sizes, of which -1 matches any.
struct Rule {
  Sizes input, weight;
  Route route;
};

struct Choice {
  Route otherwise;
  std::vector<Rule> rules;  // the first that matches holds

  Route route(std::span<const int64_t> input, std::span<const int64_t> weight) const {
    const auto fits = [](int64_t pattern, int64_t size) { return pattern < 0 || pattern == size; };
    for (const Rule& rule : rules) {
      if (std::ranges::equal(rule.input, input, fits) && std::ranges::equal(rule.weight, weight, fits))
        return rule.route;
    }
    return otherwise;
  }
};

std::atomic<bool> enabled = false, any_node_marked = false;
thread_local const Choice* scope = nullptr;
thread_local bool recomputing = false;  // this thread may be inside a compiled backward graph

constexpr const char* kMark = "convjit";

// The key is there only where the node's backward pass also holds forward convolutions of its own.
constexpr const char* kRecomputes = "convjit recomputes";

Route route_of_running_node(std::span<const int64_t> input, std::span<const int64_t> weight, bool backward) {
  const nb::gil_scoped_acquire locked;
  const nb::object node = python_hooks.running_node();
  const nb::dict marks = node.is_none() ? nb::dict() : nb::borrow<nb::dict>(node.attr("metadata"));
  if (!backward) recomputing = marks.contains(kRecomputes);
  if (!(backward || recomputing) || !marks.contains(kMark)) return Route::Default;
  return nb::cast<const Choice&>(marks[kMark]).route(input, weight);
}

nb::object call_in_scope(const Choice& choice, nb::handle function, nb::tuple arguments, nb::dict keywords) {
  const Choice* const outer = std::exchange(scope, &choice);
  PyObject* const result = PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr());
  scope = outer;
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// The innermost scope marks first, and so wins.
void mark(nb::pointer_and_handle<Choice> choice, nb::handle node, bool recomputes) {
  const auto marks = nb::borrow<nb::dict>(node.attr("metadata"));
  if (marks.contains(kMark)) return;
  any_node_marked = true;
  marks[kMark] = choice.h;
  if (recomputes) marks[kRecomputes] = true;
}

}  // namespace

Route route_of(std::span<const int64_t> input_sizes, std::span<const int64_t> weight_sizes, bool backward) {
  Route route = Route::Default;
  if (backward ? any_node_marked.load() : recomputing)
    route = route_of_running_node(input_sizes, weight_sizes, backward);
  if (route == Route::Default && scope != nullptr) route = scope->route(input_sizes, weight_sizes);
  if (route != Route::Default) return route;
  return enabled ? Route::Preferred : Route::PyTorch;
}

void bind_choice(nb::module_& module) {
  nb::enum_<Route>(module, "Route")
      .value("pytorch", Route::PyTorch)
      .value("default", Route::Default)
      .value("preferred", Route::Preferred)
      .value("convjit", Route::Convjit);
  nb::class_<Rule>(module, "Rule").def(nb::init<Sizes, Sizes, Route>());
  nb::class_<Choice>(module, "Choice")
      .def(nb::init<Route, std::vector<Rule>>())
      .def("call", call_in_scope)
      .def("mark", mark);
  module.def("expect_recomputation", [](nb::handle /*gradients*/) { recomputing = true; });
  module.def("set_enabled", [](bool on) { return enabled.exchange(on); });
  module.def("is_enabled", [] { return enabled.load(); });
}

}  // namespace convjit::pytorch

"""convert, enable and the functions under torch.compile and torch.export."""

import copy

import convjit.torch as cj
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(F.pad(x, (self.kernel_size[0] - 1, 0)))


def make_model():
    return nn.Sequential(
        nn.Conv1d(4, 4, 3, padding=1), nn.Tanh(), Causal(4, 4, 2), nn.ConvTranspose1d(4, 2, 4, 2)
    )


def step(function, x, model=None):
    y = function(x)
    return y, torch.autograd.grad(y.square().sum(), list((model or function).parameters()))


@pytest.fixture
def check(served):
    """Compares a step with the stock model's, and returns how many calls convjit ran."""

    def run(function, model, x):
        expected = step(cj.revert(copy.deepcopy(model)), x)
        with served() as calls:
            results = step(function, x, model)
        assert_close(results, expected, rtol=1e-4, atol=1e-4)
        return calls

    return run


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_one_graph_serves_all_sizes(device, check, backend):
    model = cj.convert(make_model().to(device))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for stance, shape in (("default", (2, 4, 9)), ("fail_on_recompile", (3, 4, 14))):
        with torch.compiler.set_stance(stance):
            assert check(compiled, model, torch.randn(shape, device=device)) == [3, 3]


def test_a_twin_does_not_share_the_choice(check):
    stock, x = make_model(), torch.randn(2, 4, 9)
    converted = cj.convert(copy.deepcopy(stock))
    for model, calls in ((stock, [0, 0]), (converted, [3, 3]), (stock, [0, 0])):
        assert check(torch.compile(model, backend="aot_eager"), model, x) == calls
    assert check(torch.compile(cj.revert(converted), backend="aot_eager"), converted, x) == [0, 0]


def test_code_compiled_before_the_first_convert_is_not_reused(python):
    python("""
import torch, convjit.torch
model, x = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1)), torch.ones(1, 2, 3)
torch.compile(model, backend="eager")(x)
torch.compile(convjit.torch.convert(model), backend="eager")(x)
assert convjit._native.served() == (1, 0)
""")


@pytest.mark.parametrize("dynamic", [False, True])
def test_skipped_layers_stay_with_pytorch(served, dynamic):
    model, x = cj.convert(make_model(), skip=["2"]), torch.randn(2, 4, 9)
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    with cj.enable(), served() as calls:
        step(compiled, x)
    assert calls == [2, 2]


def test_a_skipped_layer_takes_those_of_the_same_sizes_with_it(check, monkeypatch, capsys):
    monkeypatch.setenv("CONVJIT_VERBOSE", "1")
    model = cj.convert(nn.Sequential(*(nn.Conv1d(4, 4, 3, padding=side) for side in (1, 0, 1))), skip=["1"])
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert check(compiled, model, torch.randn(2, 4, 9)) == [1, 1]
    assert "((2, 4, 9), (4, 4, 3)) follows one of the same that is not converted" in capsys.readouterr().err


def test_checkpointed_layers_are_recomputed_on_convjit(check):
    model = cj.convert(make_model())
    compiled = torch.compile(
        lambda x: checkpoint(model, x, use_reentrant=False), fullgraph=True, backend="aot_eager"
    )
    assert check(compiled, model, torch.randn(2, 4, 9)) == [5, 3]


def test_a_graph_break_inside_a_layer(check):
    class Broken(nn.Conv1d):
        def forward(self, x):
            y = super().forward(x.sin())
            torch._dynamo.graph_break()
            return F.conv1d(y.cos(), self.weight)

    model = cj.convert(nn.Sequential(nn.Conv1d(4, 4, 1), Broken(4, 4, 2)))
    assert check(torch.compile(model, backend="aot_eager"), model, torch.randn(2, 4, 9)) == [3, 3]


@pytest.mark.parametrize("kind", [nn.Conv1d, Causal])
def test_a_layer_compiled_alone(check, kind):
    layer = cj.convert(kind(4, 4, 2))
    assert check(torch.compile(layer, fullgraph=True, backend="aot_eager"), layer, torch.randn(2, 4, 9)) == [
        1,
        1,
    ]


def test_a_layer_that_compiles_itself(check):
    model = cj.convert(make_model())
    model[2].compile(backend="aot_eager")
    assert check(model, model, torch.randn(2, 4, 9)) == [3, 3]


@pytest.mark.parametrize("everywhere", [False, True])
def test_hooks_are_compiled_with_their_layer(check, everywhere):
    model = cj.convert(make_model())
    register = (
        nn.modules.module.register_module_forward_hook if everywhere else model[0].register_forward_hook
    )
    with register(lambda module, inputs, y: y * 2 if isinstance(module, nn.Conv1d) else y):
        compiled = torch.compile(lambda x: model(x), fullgraph=True, backend="aot_eager")
        assert check(compiled, model, torch.randn(2, 4, 9)) == [3, 3]


def test_converting_adds_few_guards(python):
    """Guards are checked on every call, and can take longer than a small model's kernels."""
    python("""
import torch, convjit.torch

def guards_of_a_layer(model):
    torch.compiler.reset()
    function = lambda x: model(x)
    torch.compile(function, backend="eager")(torch.ones(1, 2, 3))
    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(function.__code__)
    return sum("_modules['1']" in line for line in str(entry.guard_manager).splitlines())

model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.Conv1d(2, 2, 1))
stock, converted = guards_of_a_layer(model), guards_of_a_layer(convjit.torch.convert(model))
assert 0 < converted < 1.4 * stock, (stock, converted)
""")


def test_functions_operators_and_intercept(served):
    def function(x):
        x = cj.conv1d(x, model[0].weight, padding=[(2, 0)])
        x = torch.ops.convjit.convolution(x, model[2].weight, None, [1], [0], [1], False, [0], 1)
        with cj.intercept():
            return model(x)

    model, x = make_model(), torch.randn(2, 4, 9)
    with served() as calls:
        results = step(torch.compile(function, fullgraph=True, backend="aot_eager"), x, model)
    assert calls == [5, 5]
    assert_close(results, step(function, x, model), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_is_ordinary_and_compiles_onto_convjit(check, strict):
    if strict and torch.__version__ < "2.7":
        pytest.skip("this version's strict export goes past a subclass's __call__, which notes its choice")
    model, x = make_model(), torch.randn(2, 4, 9)
    stock = torch.export.export(model, (x,), strict=strict)
    program = torch.export.export(cj.convert(model), (x,), strict=strict)
    assert program.graph_module.code == stock.graph_module.code
    assert check(torch.compile(program.module(), backend="aot_eager"), model, x) == [3, 3]


def test_inductor_makes_the_same_code_for_a_converted_model(device, served):
    from torch._inductor.utils import run_and_get_code

    model = nn.Sequential(nn.Conv2d(4, 96, 3), nn.ReLU(), nn.Conv2d(96, 96, 3)).to(device)
    x = torch.randn(2, 4, 9, 9, device=device)

    def compiled_step(model):
        with served() as calls:
            results, sources = run_and_get_code(step, torch.compile(model, fullgraph=True), x)
        lines = [line for source in sources for line in source.splitlines()]
        return calls, results, [line for line in lines if "empty_strided" in line or "convolution(" in line]

    _, expected, stock_code = compiled_step(model)
    assert any("(96, 4, 3, 3), (36, 1, 12, 4)" in line for line in stock_code)  # channels-last
    with cj.enable():
        enabled = compiled_step(model)
    for calls, results, code in (enabled, compiled_step(cj.convert(model))):
        assert calls[0] == 2 and calls[1] >= 2 and code == stock_code
        assert_close(results, expected, rtol=1e-3, atol=1e-3)

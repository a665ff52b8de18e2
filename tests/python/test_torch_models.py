"""convert, intercept, warmup and compare, and whole models under torch.compile and DDP."""

import copy
import pickle

import convjit
import convjit.torch as cj
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(F.pad(x, (self.kernel_size[0] - 1, 0)))


class Standardised(nn.Conv1d):
    def forward(self, x):
        return F.conv1d(x, self.weight - self.weight.mean(), self.bias, padding="same")


def make_model():
    return nn.Sequential(
        nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.Sequential(Causal(4, 4, 3), nn.Tanh(), Standardised(4, 4, 2)),
        nn.ConvTranspose1d(4, 4, 4, stride=2, padding=1),
    )


class Census(TorchDispatchMode):
    """Who ran each convolution."""

    def __init__(self):
        super().__init__()
        self.owners = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "::convolution" in func.name():
            self.owners.append(func.namespace)
        return func(*args, **(kwargs or {}))


def owners(model, x):
    with Census() as census:
        model(x)
    return census.owners


def step(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.square().sum(), list(model.parameters()))


def test_convert_keeps_everything_but_the_kernels(device):
    model, x = make_model().to(device), torch.randn(2, 4, 9, device=device)
    model[0].register_forward_hook(lambda module, inputs, output: output * 2)
    before = (
        list(model.parameters()),
        list(model.state_dict()),
        [type(m) for m in model.modules()],
        repr(model),
    )
    expected = step(model, x)
    assert cj.convert(cj.convert(model)) is model
    assert owners(model, x) == ["convjit"] * 4
    assert_close(step(model, x), expected, rtol=1e-4, atol=1e-4)
    assert all(a is b for a, b in zip(model.parameters(), before[0], strict=True))
    assert (list(model.state_dict()), repr(model)) == (before[1], before[3])
    assert cj.revert(model) is model
    assert [type(m) for m in model.modules()] == before[2]
    assert owners(model, x) == ["aten"] * 4


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_padding_modes(mode):
    layer, x = nn.Conv2d(2, 3, (2, 3), padding="same", padding_mode=mode), torch.randn(1, 2, 4, 5)
    assert_close(step(cj.convert(copy.deepcopy(layer)), x), step(layer, x))


def test_output_size_and_lazy_layers():
    layer, x = nn.ConvTranspose2d(2, 2, 3, stride=2), torch.randn(1, 2, 3, 3)
    assert_close(cj.convert(copy.deepcopy(layer))(x, output_size=(8, 7)), layer(x, output_size=(8, 7)))
    lazy = cj.convert(nn.LazyConv2d(2, 1))
    lazy(x)
    assert owners(lazy, x) == ["convjit"] and type(cj.revert(lazy)) is nn.Conv2d


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("convert_first", [False, True])
@pytest.mark.parametrize(
    "add, remove",
    [
        (nn.utils.weight_norm, nn.utils.remove_weight_norm),
        (
            nn.utils.parametrizations.weight_norm,
            lambda m: nn.utils.parametrize.remove_parametrizations(m, "weight"),
        ),
    ],
)
def test_weight_norm_comes_and_goes(add, remove, convert_first):
    layer, x = nn.ConvTranspose1d(4, 4, 4, stride=2, padding=1), torch.randn(2, 4, 9)
    expected = step(add(copy.deepcopy(layer)), x)
    layer = add(cj.convert(layer)) if convert_first else cj.convert(add(layer))
    assert owners(layer, x) == ["convjit"]
    assert_close(step(layer, x), expected, rtol=1e-4, atol=1e-4)
    remove(layer)
    assert owners(layer, x) == ["convjit"]
    assert type(cj.revert(layer)) is nn.ConvTranspose1d


def test_copies_and_pickles_are_independent():
    model, x = cj.convert(make_model()), torch.randn(2, 4, 9)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert owners(twin, x) == ["convjit"] * 4
        assert_close(twin(x), model(x))
        cj.revert(twin)
    assert owners(model, x) == ["convjit"] * 4


def test_skipped_layers_stay_and_are_reported(capsys):
    model = make_model()
    cj.convert(model, skip=["1.*", nn.ConvTranspose1d], verbose=True)
    assert cj.coverage(model) == {"0": True, "1.0": False, "1.2": False, "2": False}
    assert capsys.readouterr().out.startswith(
        "convjit runs 1 of 4 convolution layers\n  1.0 stays on PyTorch"
    )
    assert list(cj.coverage(cj.convert(model, skip=[model[1]])).values()) == [True, False, False, True]
    with pytest.raises(convjit.InputError, match="'head', which matches no module"):
        cj.convert(model, skip=["head"])


def test_intercept_catches_direct_calls():
    model, x = make_model(), torch.randn(2, 4, 9)
    with cj.intercept():
        assert owners(model, x) == ["convjit"] * 4
        y = model(x)
    assert owners(model, x) == ["aten"] * 4
    assert_close(y, model(x))


def test_new_weights_take_effect(device):
    layer, x = cj.convert(nn.Conv2d(16, 16, 3).to(device)), torch.randn(1, 16, 6, 6, device=device)

    def train():
        layer(x).sum().backward()
        torch.optim.SGD(layer.parameters(), 0.1).step()

    for change in (
        train,
        lambda: layer.load_state_dict(nn.Conv2d(16, 16, 3).state_dict()),
        layer.weight.data.neg_,
    ):
        layer(x)
        change()
        assert_close(layer(x), F.conv2d(x, layer.weight, layer.bias), rtol=1e-4, atol=1e-4)


def test_checkpointing():
    model, x = cj.convert(make_model()), torch.randn(2, 4, 9)
    y = checkpoint(model, x, use_reentrant=False)
    assert_close(torch.autograd.grad(y.square().sum(), list(model.parameters())), step(model, x)[1])


def test_compile_needs_one_graph_for_all_sizes(device):
    original = make_model().to(device)
    compiled = torch.compile(
        cj.convert(copy.deepcopy(original)), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for stance, shape in (("default", (2, 4, 9)), ("fail_on_recompile", (3, 4, 14))):
        x = torch.randn(shape, device=device)
        with torch.compiler.set_stance(stance):
            assert_close(step(compiled, x), step(original, x), rtol=1e-4, atol=1e-4)
    with torch.profiler.profile() as profile:
        step(compiled, x)
    names = [event.name for event in profile.events()]
    assert names.count("convjit::convolution_backward") >= 4 and "aten::convolution" not in names


def test_inductor_agrees_with_the_real_strides(device):
    layer = nn.Conv2d(4, 6, 3, stride=2, bias=False).to(device)
    x = torch.randn(2, 4, 9, 9, device=device).contiguous(memory_format=torch.channels_last).requires_grad_()
    expected = step(layer, x)
    compiled = torch.compile(cj.convert(layer), fullgraph=True, dynamic=True)
    assert_close(step(compiled, x), expected, rtol=1e-4, atol=1e-4)


def test_warmup_leaves_the_model_as_it_was(device, capsys):
    model = cj.convert(nn.Sequential(nn.Conv1d(2, 7, 5), nn.BatchNorm1d(7), nn.Dropout()).to(device))
    x = torch.randn(2, 2, 9, device=device)
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    cj.warmup(model, x, progress=True)
    assert capsys.readouterr().err.endswith("convjit: prepared 2 of 2 convolutions\n")
    assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random) and model[0].weight.grad is None
    with pytest.warns(UserWarning, match="call convert first"):
        cj.warmup(cj.revert(model), x)


@pytest.mark.parametrize("mixed", [False, True])
def test_nothing_is_planned_after_warmup(python, device, mixed):
    log = python(f"""
import sys, torch, convjit.torch as cj
model = torch.nn.Sequential(torch.nn.Conv1d(3, 8, 3), torch.nn.ConvTranspose1d(8, 2, 4, 2))
cj.convert(model).to("{device}")
samples = [torch.randn(2, 3, length, device="{device}") for length in (10, 33)]
with torch.autocast("{device}", enabled={mixed}):
    cj.warmup(model, iter(samples))
    print("warm", file=sys.stderr, flush=True)
    for x in samples:
        model(x).sum().backward()
""").stderr
    before, after = log.split("warm\n")
    assert before.count("convjit: plan ") == 10 and "convjit: compiled" in before
    assert "convjit:" not in after


def test_tuning_saves_a_table(tmp_path):
    layer, x = cj.convert(nn.Conv1d(4, 4, 3)).eval(), torch.randn(1, 4, 9)
    cj.warmup(layer, x, tune=0.1, table=tmp_path / "table.txt")
    assert "ic4" in (tmp_path / "table.txt").read_text()
    cj.warmup(layer, x, table=tmp_path / "table.txt")
    assert_close(layer(x), F.conv1d(x, layer.weight, layer.bias))
    with pytest.raises(convjit.InputError, match="absent.txt"):
        cj.warmup(layer, x, table=tmp_path / "absent.txt")


def test_compare_reports_each_layer(device, capsys):
    model, x = make_model().to(device), torch.randn(2, 4, 9, device=device)
    reports = cj.compare(model, x)
    assert [report.name for report in reports] == ["0", "1.0", "1.2", "2"]
    assert all(0 < report.convjit_error < 1e-5 and 0 < report.torch_error < 1e-5 for report in reports)
    assert "2x4x9 *T 4x4x4 s2" in capsys.readouterr().out
    assert not any(cj.coverage(model).values())
    reports = cj.compare(model, x, leave_slower=True)
    assert cj.coverage(model) == {report.name: report.convjit_us <= report.torch_us for report in reports}


def test_two_ddp_ranks_with_one_cache_match_one_process(python, tmp_path):
    python("""
import os, torch, torch.distributed as distributed, convjit.torch as cj
from torch import nn

def train(wrap, rows):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.ConvTranspose2d(8, 4, 2, 2, groups=2))
    batches = torch.randn(3, 4, 3, 8, 8)
    wrapped, optimiser = wrap(model), torch.optim.SGD(model.parameters(), 0.5)
    for batch in batches:
        optimiser.zero_grad()
        wrapped(batch[rows]).square().mean().backward()
        optimiser.step()
    return model.state_dict()

def work(rank):
    distributed.init_process_group("gloo", init_method=f"file://{os.getcwd()}/group", rank=rank, world_size=2)
    state = train(lambda model: nn.parallel.DistributedDataParallel(cj.convert(model)), slice(rank, None, 2))
    torch.save(state, f"rank{rank}.pt")
    distributed.destroy_process_group()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
torch.save(train(cj.convert, slice(None)), "alone.pt")
torch.save(train(lambda model: model, slice(None)), "pytorch.pt")
""")
    first, second, alone, pytorch = (
        torch.load(tmp_path / f"{n}.pt") for n in ("rank0", "rank1", "alone", "pytorch")
    )
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, alone)
    assert_close(first, pytorch)
    assert any((tmp_path / "cache").iterdir())

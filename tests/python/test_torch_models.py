"""convert, intercept, warmup and compare, and whole models under checkpointing, FSDP and DDP."""

import contextlib
import copy
import pickle

import convjit
import convjit.torch as cj
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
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


@pytest.fixture
def ran(served):
    """How many of a model's convolutions convjit ran. It must run the gradients of as many."""

    def count(model, x):
        with served() as calls:
            step(model, x)
        assert calls[0] == calls[1]
        return calls[0]

    return count


def step(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.square().sum(), list(model.parameters()))


def test_convert_keeps_everything_but_the_kernels(device, ran):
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
    assert ran(model, x) == 4
    assert_close(step(model, x), expected, rtol=1e-4, atol=1e-4)
    assert all(a is b for a, b in zip(model.parameters(), before[0], strict=True))
    assert (list(model.state_dict()), repr(model)) == (before[1], before[3])
    assert [type(m) for m in model.modules()] == before[2]
    assert cj.revert(model) is model
    assert ran(model, x) == 0


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_padding_modes(mode):
    layer, x = nn.Conv2d(2, 3, (2, 3), padding="same", padding_mode=mode), torch.randn(1, 2, 4, 5)
    assert_close(step(cj.convert(copy.deepcopy(layer)), x), step(layer, x))


def test_output_size_and_lazy_layers(ran):
    layer, x = nn.ConvTranspose2d(2, 2, 3, stride=2), torch.randn(1, 2, 3, 3)
    assert_close(cj.convert(copy.deepcopy(layer))(x, output_size=(8, 7)), layer(x, output_size=(8, 7)))
    lazy = cj.convert(nn.LazyConv2d(2, 1))
    lazy(x)
    assert ran(lazy, x) == 1 and type(cj.revert(lazy)) is nn.Conv2d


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
def test_weight_norm_comes_and_goes(add, remove, convert_first, ran):
    layer, x = nn.ConvTranspose1d(4, 4, 4, stride=2, padding=1), torch.randn(2, 4, 9)
    expected = step(add(copy.deepcopy(layer)), x)
    layer = add(cj.convert(layer)) if convert_first else cj.convert(add(layer))
    assert ran(layer, x) == 1
    assert_close(step(layer, x), expected, rtol=1e-4, atol=1e-4)
    remove(layer)
    assert ran(layer, x) == 1
    assert type(cj.revert(layer)) is nn.ConvTranspose1d


def test_copies_and_pickles_are_independent(ran):
    model, x = cj.convert(make_model()), torch.randn(2, 4, 9)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert ran(twin, x) == 4
        assert_close(twin(x), model(x))
        cj.revert(twin)
    assert ran(model, x) == 4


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


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("mixed", [False, True])
def test_a_layer_is_told_from_its_twin_in_both_directions(device, ran, enabled, mixed):
    model = nn.Sequential(*(nn.Conv1d(4, 4, 3, padding=1, groups=2) for _ in range(3))).to(device)
    model[1].weight = model[0].weight
    cj.convert(model[:2], skip=["1"])
    with cj.enable() if enabled else contextlib.nullcontext(), torch.autocast(device, enabled=mixed):
        assert cj.coverage(model) == {"0": True, "1": False, "2": enabled}
        assert ran(model, torch.randn(2, 4, 9, device=device)) == 1 + enabled


def test_gradients_find_their_layer_when_saved_tensors_are_moved(ran):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        assert ran(cj.convert(make_model(), skip=["0"]), torch.randn(2, 4, 9)) == 3


def test_a_failed_call_leaves_no_trace(ran):
    with pytest.raises(RuntimeError, match="channels"):
        cj.convert(nn.Conv1d(3, 3, 1))(torch.randn(2, 4, 9))
    assert ran(make_model(), torch.randn(2, 4, 9)) == 0


def test_a_replica_uses_its_own_weights(served):
    layer, x = cj.convert(nn.Conv1d(1, 1, 1, bias=False)), torch.ones(1, 1, 1)
    replica = layer._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.full((1, 1, 1), 7.0), None
    with served() as calls:
        assert replica(x).item() == 7
    assert calls == [1, 0]


def test_a_pickle_is_converted_in_a_new_process(python, tmp_path):
    torch.save(cj.convert(nn.Conv1d(2, 2, 3)), tmp_path / "layer.pt")
    log = python("import torch; torch.load('layer.pt', weights_only=False)(torch.ones(1, 2, 5))").stderr
    assert "forward 1x2x5 * 2x2x3, torch.float32 on cpu, goes to convjit" in log


def test_coverage_and_revert_stay_true_after_fx(ran):
    x = torch.randn(2, 4, 9)
    model = torch.fx.symbolic_trace(
        cj.convert(nn.Sequential(nn.Conv1d(4, 4, 3), nn.ConvTranspose1d(4, 4, 2)))
    )
    assert cj.coverage(model) == {"0": True, "1": True} and ran(model, x) == 2
    assert cj.coverage(cj.revert(model)) == {"0": False, "1": False} and ran(model, x) == 0


@pytest.mark.parametrize("convert_first", [False, True])
def test_coverage_and_revert_stay_true_after_fsdp2(served, mesh, convert_first):
    from torch.distributed.fsdp import fully_shard

    model = make_model()
    for sharded in (cj.convert(model)[0] if convert_first else model[0], model[2], model):
        fully_shard(sharded, mesh=mesh)
    for switch, count in ((lambda model: model if convert_first else cj.convert(model), 4), (cj.revert, 0)):
        with served() as calls:
            switch(model)(torch.randn(2, 4, 9)).sum().backward()
        assert sum(cj.coverage(model).values()) == count and calls == [count, count]


def test_intercept_catches_direct_calls(ran, served):
    model, x = make_model(), torch.randn(2, 4, 9)
    with cj.intercept():
        assert ran(model, x) == 4
        y = model(x)
    assert ran(model, x) == 0
    assert_close(y, model(x))
    with served() as calls:
        y.sum().backward()
    assert calls == [0, 4]
    with cj.intercept():
        assert ran(cj.convert(model, skip=["1"]), x) == 4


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


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(served, reentrant):
    model, x = cj.convert(make_model(), skip=["0"]), torch.randn(2, 4, 9, requires_grad=True)
    with served() as calls, torch.utils.checkpoint.set_checkpoint_early_stop(False):
        checkpoint(model, x, use_reentrant=reentrant).square().sum().backward()
    assert calls == [6, 3]
    assert_close([parameter.grad for parameter in model.parameters()], step(model, x)[1])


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


@pytest.mark.parametrize("mixed, switch", [(False, "enable()"), (True, "convert(model)")])
def test_nothing_is_planned_after_warmup(python, device, mixed, switch):
    log = python(f"""
import sys, torch, convjit.torch as cj
model = torch.nn.Sequential(torch.nn.Conv1d(3, 8, 3), torch.nn.ConvTranspose1d(8, 2, 4, 2))
model.to("{device}")
cj.{switch}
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


def test_compare_serves_an_enabled_process(ran):
    model, x = make_model(), torch.randn(2, 4, 9)
    with cj.enable():
        reports = cj.compare(model, x, leave_slower=True)
        faster = {report.name: report.convjit_us <= report.torch_us for report in reports}
        assert cj.coverage(model) == faster and ran(model, x) == sum(faster.values())
        with torch.inference_mode():
            reports = cj.compare(model, x)
    assert len(reports) == 4 and any(report.convjit_error != report.torch_error for report in reports)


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

"""Training through the back end: what is fused and saved, and PyTorch's tools around a training step."""

import copy

import pytest
import torch
import torch.nn.functional as F
from fused_graphs import Rewritten
from small_models import Function, conv, decoder_block, ready, residual_block
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def gradients(model):
    return [one.grad for one in model.parameters()]


@pytest.fixture
def trained(device):
    """Takes `steps` without a reset of the gradients, beside eager PyTorch on the CPU. On a GPU, its
    hardswish takes a sixth in float32, even for float64."""

    def run(model, shape, steps=1, dynamic=False):
        model, x = ready(model, device, shape)
        twin = copy.deepcopy(model.train())
        compiled = Rewritten(twin, dynamic)
        for one, given in [(model.cpu(), x.cpu()), (compiled, x)] * steps:
            one(given).sin().sum().backward()
        assert_close(gradients(twin), gradients(model), check_device=False)
        assert_close(twin.state_dict(), model.state_dict(), check_device=False)
        return compiled

    return run


def two_scales():
    def stage(inputs, outputs, stride=1):
        return nn.Sequential(
            conv(inputs, outputs, stride=stride),
            nn.InstanceNorm2d(outputs, affine=True),
            nn.LeakyReLU(),
        )

    def forward(first, down, up, join, head, x):
        skip = first(x)
        return head(join(torch.cat([up(down(skip)), skip], 1)))

    return Function(
        forward, stage(1, 4), stage(4, 8, 2), nn.ConvTranspose2d(8, 4, 2, 2), stage(8, 4), conv(4, 4, 1)
    )


def test_a_batch_norm_is_fused_into_all_three_directions_and_its_result_is_not_saved(trained):
    compiled = trained(residual_block(), (2, 8, 7, 7))
    first, second, data_gradient = compiled.fusions
    assert [[result.axes for result in one.results] for one in compiled.fusions] == [
        [(), (0, 2, 3), (0, 2, 3)]
    ] * 3
    assert "relu" in second.before and "relu" in compiled.weight_gradients[0].before
    assert [len(one.results) for one in compiled.weight_gradients] == [2, 2], (
        "with the gradients of the biases"
    )
    assert compiled.saved(2 * 8 * 49) == 4, "the input, the results of both layers, and the last ReLU's mask"


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_weight_gradient_upsamples_and_normalises_as_it_reads(trained, dynamic):
    third, second, first = trained(decoder_block(), (2, 8, 5, 6), dynamic=dynamic).weight_gradients
    assert "sigmoid" in third.before and "sigmoid" in second.before and first.upsample == (2, 2)


def test_a_skip_connection_is_never_copied(trained):
    compiled = trained(two_scales(), (2, 1, 12, 12))
    assert "cat" not in compiled.passes(1) and not {"sum", "var_mean"} & {*compiled.passes(2 * 8 * 36)}
    assert compiled.saved(2 * 4 * 144) == 4, "the results of three layers, and the skip"
    saved = [one.meta["val"] for one in compiled.graphs[0].output_node().all_input_nodes]
    assert [one.stride(1) for one in saved if one.numel() == 2 * 4 * 144] == [1] * 5, "and the output"


def test_a_gate_of_a_mobile_block(trained):
    def forward(first, norm, depthwise, squeeze, last, x):
        y = depthwise(F.hardswish(norm(first(x))))
        return last(y * F.hardsigmoid(squeeze(y.mean((2, 3), keepdim=True))))

    layers = conv(4, 8, 1), nn.BatchNorm2d(8), conv(8, 8, groups=8), conv(8, 8, 1), conv(8, 4, 1)
    compiled = trained(Function(forward, *layers), (2, 4, 6, 6))
    assert sum(bool(one.before) for one in compiled.weight_gradients) == 2
    assert compiled.saved(2 * 8 * 36) == 2


def test_frozen_layers_and_accumulated_gradients(trained):
    model = nn.Sequential(residual_block(), residual_block())
    model[0].layers[0].requires_grad_(False)
    model[1].layers[0].weight.requires_grad_(False)
    model[1].layers[2].bias.requires_grad_(False)
    assert [len(one.results) for one in trained(model, (2, 8, 5, 5), steps=2).weight_gradients] == [1, 2]


def test_checkpointing_saves_only_what_it_is_asked_to(trained):
    model = Function(lambda block, x: checkpoint(block, x, use_reentrant=False) * 2, decoder_block())
    assert trained(model, (2, 8, 5, 6)).saved(2 * 8 * 30) == 1


def test_a_memory_budget_holds(trained):
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        assert trained(decoder_block(), (2, 8, 5, 6)).saved(2 * 8 * 30) == 1


def test_a_gradient_penalty_is_differentiated_again(trained):
    def forward(first, second, x):
        return torch.func.grad(lambda x: second(first(x).tanh()).square().sum())(x)

    compiled = trained(Function(forward, conv(2, 3), conv(3, 2)), (1, 2, 4, 4))
    assert not {"convolution", "convolution_backward"} & {*compiled.passes(1)}


def test_under_autocast_weights_are_rounded_together_and_gradients_are_never_rounded(device):
    model, x = ready(decoder_block(), device, (2, 8, 5, 6), dtype=torch.float32)
    compiled = Rewritten(model)
    with torch.autocast(device, torch.bfloat16):
        compiled(x).float().square().mean().backward()
    assert [[result.dtype for result in one.results] for one in compiled.weight_gradients] == [
        ["float32"] * 2
    ] * 3
    batches = [node.args[0] for node in compiled.nodes() if node.target is torch.ops.aten._foreach_mul.Scalar]
    assert [8 * 8 * 9] * 3 in [[one.meta["val"].numel() for one in batch] for batch in batches]


def test_under_autocast_a_batch_of_data_is_not_kept_twice(device):
    model, x = ready(conv(8, 4), device, (2, 8, 9, 9), dtype=torch.float32)
    for needs_gradient, kept in ((False, torch.float32), (True, torch.bfloat16)):
        compiled = Rewritten(model)
        with torch.autocast(device, torch.bfloat16):
            compiled(x.detach().requires_grad_(needs_gradient)).float().sum().backward()
        saved = [node.meta["val"] for node in compiled.graphs[-1].find_nodes(op="placeholder")]
        assert [one.dtype for one in saved if one.shape == x.shape] == [kept]


# The rest go through Inductor.


def test_steps_under_autocast_are_accurate_repeat_and_pass_an_overflow_on(device, compile_):
    model, x = ready(nn.Sequential(conv(8, 8), residual_block()), device, (4, 8, 7, 7), dtype=torch.float32)
    twin = copy.deepcopy(model.train())
    compiled = compile_(twin)

    def step(owner, call, scale=1024.0, autocast=True):
        scaler, optimiser = (
            torch.amp.GradScaler(device, init_scale=scale),
            torch.optim.SGD(owner.parameters(), 0.0),
        )
        optimiser.zero_grad()
        with torch.autocast(device, torch.float16, enabled=autocast):
            scaler.scale(call(x).float().square().mean()).backward()
        scaler.step(optimiser)
        scaler.update()
        return None if scaler.get_scale() < scale else torch.cat([one.flatten() for one in gradients(owner)])

    found, eager = step(twin, compiled), step(model, model)
    assert_close(twin.state_dict(), model.state_dict(), rtol=1e-2, atol=1e-2)
    exact = step(model, model, autocast=False)
    assert (found - exact).norm() < 1.2 * (eager - exact).norm() + 0.01 * exact.norm()
    assert torch.equal(step(twin, compiled), found)
    assert step(twin, compiled, 2.0**40) is None


SYNCHRONISED = """
import copy
import torch
import torch.distributed as dist
from torch import nn


def work(rank):
    dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3))
    shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model.double().cuda()))
    x = torch.randn(2, 3, 8, 9, 9).double().cuda()
    model(x.flatten(0, 1)).sin().sum().backward()
    torch.compile(shared, backend="convjit")(x[rank]).sin().sum().backward()
    for ours, theirs in zip(shared.parameters(), model.parameters()):
        dist.all_reduce(ours.grad)
        torch.testing.assert_close(ours.grad, theirs.grad)
    torch.testing.assert_close(shared.state_dict(), model.state_dict())
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="SyncBatchNorm needs a CUDA device")
def test_two_ranks_with_a_synchronised_norm_agree_with_one_whole_batch(python):
    python(SYNCHRONISED)

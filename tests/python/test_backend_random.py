"""Random blocks of the primitives that the back end knows, against eager PyTorch in float64."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from fused_graphs import Rewritten
from torch.testing import assert_close

DRAWS = int(os.environ.get("CONVJIT_EXAMPLES", 24))
FIRST_SEED = int(os.environ.get("CONVJIT_TEST_SEED", 0))

ACTIVATIONS = [
    F.relu, F.silu, F.gelu, F.mish, F.elu, F.softplus, F.hardswish, F.relu6, torch.tanh, torch.sigmoid,
    torch.atan, lambda x: F.leaky_relu(x, 0.1),
    lambda x: F.gelu(x, approximate="tanh"), lambda x: x + torch.sin(x) ** 2,
    lambda x: 2 - x / 3, lambda x: x.clone().relu_(), lambda x: x.contiguous(), lambda x: x * (x > 0.1),
]  # fmt: skip


class Block:
    """Each step makes a new value from earlier ones. Steps are drawn while they run on an example."""

    def __init__(self, seed, device):
        self.random = draw = random.Random(seed)
        self.device = device
        self.rank = draw.choice((1, 2, 2, 3))
        self.parameters = []
        self.statistics = []  # that norms keep running
        self.steps = []
        self.values = [self.tensor(draw.choice((1, 2, 3)), draw.choice((2, 4, 6)), *self.each(3, 4, 5, 7))]
        kinds = [self.convolution] * 4 + [self.activation] * 3 + [self.norm] * 2 + [self.combination] * 2
        kinds += [self.padding, self.upsampling, self.concatenation, self.history, self.shuffle, self.gate]
        kinds += [self.linear]
        count = draw.randint(4, 10)
        for i, kind in enumerate([*draw.choices(kinds, k=count), self.convolution, draw.choice(kinds)]):
            branches = i <= count and draw.random() < 0.3
            source = draw.randrange(len(self.values)) if branches else len(self.values) - 1
            step = kind(self.values[source])
            if step and (value := step(self.values[source], self.values)).numel() < 20000 * (
                1 + 100 * (i == count)
            ):
                self.steps.append((step, source))
                self.values.append(value)
        self.outputs = [i for i in range(1, len(self.values) - 1) if draw.random() < 0.15] + [-1]
        self.pools, self.mutates = draw.random() < 0.2, draw.random() < 0.15

    def __call__(self, x):
        values = [x]
        for step, source in self.steps:
            values.append(step(values[source], values))
        outputs = [values[i] * 1 if self.mutates else values[i] for i in self.outputs]
        if self.mutates:
            x.mul_(2)
        return [*outputs[:-1], outputs[-1].flatten(2).mean(2)] if self.pools else outputs

    def tensor(self, *shape):
        return torch.randn(shape, dtype=torch.float64, device=self.device)

    def parameter(self, *shape):
        self.parameters.append(self.tensor(*shape))
        return self.parameters[-1]

    def each(self, *choices):
        return self.random.choices(choices, k=self.rank)

    def convolution(self, x):
        draw, channels = self.random, x.shape[1]
        groups = draw.choice([one for one in (1, 1, 1, 2, channels) if channels % one == 0])
        count, taps = groups * draw.choice((1, 2, 4) if groups > 1 else (1, 3, 4, 8)), self.each(1, 2, 3)
        bias = self.parameter(count) if draw.random() < 0.6 else None
        if draw.random() < 0.2:
            weight, stride = self.parameter(channels, count // groups, *taps), self.each(1, 2)
            return lambda x, _: getattr(F, f"conv_transpose{self.rank}d")(
                x, weight, bias, stride, groups=groups
            )
        weight, stride = self.parameter(count, channels // groups, *taps), self.each(1, 1, 1, 2)
        padding = self.each(0, 1) if draw.random() < 0.5 else [0] * self.rank
        padding = padding if min(x.shape[2:]) >= 3 else [1] * self.rank
        return lambda x, _: getattr(F, f"conv{self.rank}d")(x, weight * 0.3, bias, stride, padding, 1, groups)

    def linear(self, x):
        weight = self.parameter(self.random.choice((1, 2)) * x.shape[1], x.shape[1])
        bias = self.parameter(len(weight)) if self.random.random() < 0.6 else None
        return lambda x, _: F.linear(x.movedim(1, -1).contiguous(), weight * 0.3, bias).movedim(-1, 1)

    def activation(self, _):
        function = self.random.choice(ACTIVATIONS)
        return lambda x, _: function(x)

    def norm(self, x):
        channels, ones = x.shape[1], [1] * self.rank
        a, b, variance = self.parameter(channels), self.parameter(channels), self.tensor(channels).abs() + 0.5
        mean, groups = self.tensor(channels), 2 - channels % 2
        running = mean.clone(), variance.clone()
        self.statistics += running
        norms = [
            lambda x, _: F.batch_norm(x, mean, variance, a, b),
            lambda x, _: F.batch_norm(x, *running, a, b, training=True),
            lambda x, _: F.group_norm(x, groups, a, b),
            lambda x, _: F.instance_norm(x, weight=a),
            lambda x, _: F.layer_norm(x.movedim(1, -1), (channels,), a, b).movedim(-1, 1),
            lambda x, _: F.normalize(x, dim=1, eps=1e-3) * a.view(-1, *ones),
            lambda x, _: x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-3),
            lambda x, _: (x - x.mean(-1, keepdim=True)) / (x.flatten(1).std(1).view(-1, 1, *ones) + 1),
        ]
        return self.random.choice(norms) if x[0, 0].numel() > 1 else None

    def combination(self, x):
        other = self.random.choice([i for i, one in enumerate(self.values) if one.shape == x.shape])
        function = self.random.choice(
            (torch.add, torch.add, torch.sub, torch.maximum, lambda a, b: a * b.sigmoid())
        )
        if self.random.random() < 0.3:
            return lambda x, values: (x + 1).add_(values[other]).relu_()
        return lambda x, values: function(x, values[other])

    def gate(self, x):
        weight = self.parameter(x.shape[1], x.shape[1], *[1] * self.rank)
        axes, convolve = tuple(range(2, x.dim())), getattr(F, f"conv{self.rank}d")
        return lambda x, _: x * convolve(x.mean(axes, keepdim=True), weight).sigmoid()

    def padding(self, x):
        mode = self.random.choice(("constant", "reflect", "replicate", "circular"))
        sides = self.each(0, 1, 2) + self.each(0, 1, 2)
        return (lambda x, _: F.pad(x, sides, mode)) if min(x.shape[2:]) >= 3 else None

    def upsampling(self, _):
        factors, mode = self.each(1.0, 2.0, 2.0, 1.5), self.random.choice(("nearest", "nearest-exact"))
        return lambda x, _: F.interpolate(x, scale_factor=factors, mode=mode)

    def concatenation(self, x):
        axis = self.random.choice((1, 2))
        fits = [
            i for i, one in enumerate(self.values) if one.select(axis, 0).shape == x.select(axis, 0).shape
        ]
        other = self.random.choice(fits)
        return lambda x, values: torch.cat([values[other], x], axis)

    def history(self, _):
        function, start = self.random.choice(ACTIVATIONS), self.random.choice((-1, -2))
        return lambda x, _: torch.cat([function(x * 2)[:, :, start:].clone(), function(x * 2)], 2)

    def shuffle(self, x):
        if self.rank == 2 and x.shape[1] % 4 == 0:
            return lambda x, _: F.pixel_shuffle(x, 2)
        return lambda x, _: x.transpose(-1, 2) if self.rank > 1 else x.flip(2)


def expect_agreement(block, compiled, seed):
    """A third of the draws have symbolic sizes, and a third have gradients."""
    trains = seed % 3 == 2 and not block.mutates
    leaves = [one.requires_grad_(trains) for one in (block.values[0], *block.parameters)]

    def run(function):
        x = leaves[0].clone()
        for axis in (0, *range(2, x.dim())):
            torch._dynamo.maybe_mark_dynamic(x, axis) if seed % 3 == 1 else None
        for one in block.statistics:
            one.fill_(0.5)
        outputs = function(x)
        loss = sum(one.sin().sum() for one in outputs)
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True) if trains else ()
        return x, outputs, gradients, [one.clone() for one in block.statistics]

    assert_close(run(compiled), run(block), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + DRAWS))
def test_a_random_block(device, seed):
    block = Block(seed, device)
    compiled = Rewritten(block, dynamic=None if seed % 3 == 1 else False)
    expect_agreement(block, compiled, seed)
    assert compiled.fusions
    assert not any(node.target is torch.ops.aten.convolution.default for node in compiled.nodes())


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + max(3, DRAWS // 8)))
def test_a_random_block_through_inductor(device, seed):
    torch._dynamo.reset()
    block = Block(1000 + seed, device)
    expect_agreement(
        block, torch.compile(block, backend="convjit", dynamic=None if seed % 3 == 1 else False), seed
    )

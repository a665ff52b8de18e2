"""torch.compile(backend="convjit"): what it fuses in small models of each family, and what users need."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import needs_gpu
from convjit import _native
from fused_graphs import Rewritten
from small_models import Function, conv, decoder_block, ready, residual_block
from torch import nn
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.testing import assert_close


@pytest.fixture
def fused(device):
    def run(model, *shapes, dynamic=False, dtype=torch.float64, **tolerances):
        model, *inputs = ready(model, device, *shapes, dtype=dtype)
        compiled = Rewritten(model, dynamic)
        with torch.no_grad():
            assert_close(compiled(*inputs), model(*inputs), **tolerances)
        return compiled

    return run


def test_a_classifier_stores_only_what_its_layers_read(fused):
    compiled = fused(nn.Sequential(residual_block(), residual_block(), nn.AdaptiveAvgPool2d(1)), (2, 8, 7, 7))
    assert compiled.passes(2 * 8 * 49) == []
    assert [[result.axes for result in one.results] for one in compiled.fusions] == [[()]] * 3 + [[(2, 3)]]


def test_a_batch_norm_of_16_bits_is_one_scale_and_one_shift(fused):
    compiled = fused(residual_block(), (2, 8, 7, 7), dtype=torch.float16, rtol=1e-2, atol=2e-2)
    assert compiled.fusions[0].after == "v0=x*t0;v1=v0+t1;v2=relu(v1);v2"
    assert sum(node.target is torch.ops.aten._foreach_mul.Scalar for node in compiled.nodes()) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_image_decoder_cuts_its_norms_in_two(fused, dynamic):
    compiled = fused(decoder_block(), (2, 8, 5, 6), dynamic=dynamic)
    assert compiled.passes(2 * 8 * 30) == []
    first, second, third = compiled.fusions
    assert first.upsample == (2, 2)
    assert [result.groups for result in first.results + second.results] == [0, 2, 2, 0, 4, 4]
    assert "sigmoid" in second.before and "sigmoid" in third.before


@pytest.mark.parametrize(
    "norm",
    [
        F.instance_norm,
        lambda x: F.normalize(x, dim=1),
        lambda x: F.layer_norm(x.movedim(1, -1), (8,)).movedim(-1, 1),
        lambda x: F.rms_norm(x.flatten(2).mT, (8,), eps=1e-6).mT.reshape(x.shape),
        lambda x: (x - x.mean((1, 2, 3), keepdim=True)) / x.std((1, 2, 3), keepdim=True),
    ],
)
def test_a_norm_between_layers_makes_no_pass_however_it_is_spelt(fused, norm):
    model = Function(lambda first, second, x: second(F.gelu(norm(first(x)))), conv(3, 8), conv(8, 4))
    assert fused(model, (2, 3, 5, 6)).passes(2 * 8 * 30) == []


def test_a_causal_video_decoder_reads_its_history_where_it_lies(fused):
    def forward(first, second, earlier, later):
        earlier, later = (F.silu(F.normalize(first(x), dim=1)) for x in (earlier, later))
        frames = torch.cat([earlier[:, :, -2:].clone(), later], 2)
        return second(F.pad(earlier, (1, 1, 1, 1, 2, 0))), second(F.pad(frames, (1, 1, 1, 1)))

    compiled = fused(
        Function(forward, nn.Conv3d(3, 8, 1), nn.Conv3d(8, 4, 3)), (1, 3, 3, 4, 4), (1, 3, 4, 4, 4)
    )
    assert compiled.passes(8 * 2 * 16) == []
    assert compiled.segments == [1, 1, 1, 2]
    assert [one.geometry.padding for one in compiled.fusions[2:]] == [(2, 1, 1, 0, 1, 1), (0, 1, 1, 0, 1, 1)]


def test_a_vocoder_stores_a_residual_once_and_activates_it_as_it_is_read(fused):
    def forward(up, first, second, x):
        x = up(x)
        return torch.tanh((x + second(F.leaky_relu(first(x + torch.sin(x) ** 2)))) / 3)

    first = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3, dilation=3, padding=3))
    compiled = fused(
        Function(forward, nn.ConvTranspose1d(8, 4, 4, 2, 1), first, nn.Conv1d(4, 4, 1)), (2, 8, 20)
    )
    assert compiled.passes(2 * 4 * 40) == []
    assert [(len(one.results), "sin" in one.before) for one in compiled.fusions] == [
        (1, False),
        (1, True),
        (1, False),
    ]


def test_a_skip_connection_and_a_gate(fused):
    def forward(first, squeeze, last, join, x):
        y = F.hardswish(first(x))
        return join(torch.cat([x, last(y * squeeze(y.mean((2, 3), keepdim=True)).sigmoid())], 1))

    compiled = fused(Function(forward, conv(4, 8), conv(8, 8, 1), conv(8, 4, 1), conv(8, 4)), (2, 4, 6, 6))
    assert compiled.passes(2 * 4 * 36) == []
    assert compiled.segments == [1, 1, 1, 2]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_modes(fused, mode, dynamic):
    compiled = fused(
        nn.Sequential(nn.Upsample(scale_factor=2), conv(3, 4, 5, padding_mode=mode)),
        (2, 3, 5, 7),
        dynamic=dynamic,
    )
    assert compiled.passes(2 * 3 * 35) == []
    assert [(one.padding_mode, one.upsample) for one in compiled.fusions] == [(mode, (2, 2))]


def test_padding_that_follows_the_size_is_not_taken_for_a_constant(device):
    model, *inputs = ready(
        Function(lambda layer, x: layer(F.pad(x, (0, x.shape[-1] % 2))), conv(3, 4)),
        device,
        (2, 3, 5, 8),
        (2, 3, 5, 9),
    )
    compiled = Rewritten(model, dynamic=True)
    with torch.no_grad():
        for x in inputs:
            assert_close(compiled(x), model(x))


def test_a_formula_that_spares_no_pass_stays_with_inductor(fused):
    compiled = fused(
        Function(lambda layer, a, b: layer((a + b).relu()), conv(3, 4)), (2, 3, 5, 5), (2, 3, 5, 5)
    )
    assert compiled.passes(150) == ["add", "relu"]


def test_a_long_chain_is_cut_at_the_limits(fused):
    def forward(layer, x):
        y = layer(x)
        branches = [torch.sin(y * i) for i in range(1, 12)]
        for i in range(80):
            y = torch.sin(y) + i
        return y, branches

    assert len(fused(Function(forward, conv(3, 4)), (1, 3, 4, 4)).fusions) == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("factor", "bias", "taps"), [(2, True, 3), (3, False, 1), (4, False, 5)])
def test_a_pixel_shuffle_is_a_transposed_layer(fused, factor, bias, taps, dynamic):
    def forward(first, shuffle, norm, second, x):
        return second(norm(shuffle(F.silu(first(x)))).relu())

    model = Function(
        forward,
        conv(3, 2 * factor**2, taps, bias=bias),
        nn.PixelShuffle(factor),
        nn.GroupNorm(1, 2),
        conv(2, 3),
    )
    compiled = fused(model, (7, 3, 21, 23), dynamic=dynamic)
    assert compiled.fusions[0].geometry.stride == (factor, factor)
    assert dynamic or compiled.passes(7 * 2 * 21 * 23 * factor**2) == []


def test_a_shuffle_along_time_is_one_too(fused):
    model = Function(
        lambda layer, x: layer(x).unflatten(1, (-1, 3)).mT.flatten(2), nn.Conv1d(2, 6, 4, padding=1)
    )
    assert [one.geometry.stride for one in fused(model, (2, 2, 9)).fusions] == [(3,)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-7), (torch.float16, 1e-2)])
def test_a_linear_layer_over_pixels_takes_its_activation(fused, device, dtype, tolerance):
    def forward(layer, widen, narrow, x):
        return narrow(F.gelu(widen(layer(x).movedim(1, -1).contiguous())))

    model = Function(forward, conv(3, 4), nn.Linear(4, 16), nn.Linear(16, 4))
    compiled = fused(model, (2, 3, 5, 6), dtype=dtype, rtol=tolerance, atol=tolerance)
    # A GPU's products of more than 16 bits stay with PyTorch.
    is_taken = device == "cpu" or dtype.itemsize == 2
    assert ["erf" in one.after for one in compiled.fusions] == ([False, True] if is_taken else [False])
    assert (compiled.passes(2 * 16 * 30) == ["addmm"]) == is_taken


# The rest go through Inductor.


@torch.no_grad()
def test_weights_are_never_stale_and_outputs_keep_their_strides(device, compile_):
    model, x = ready(residual_block(), device, (2, 8, 7, 7), dtype=torch.float32)
    compiled, (first, norm, *_) = compile_(model), model.layers
    for change in (
        lambda: None,
        lambda: first.weight.data.mul_(2),
        lambda: norm.running_mean.data.add_(1),
        lambda: model.load_state_dict(ready(residual_block(), device, dtype=torch.float32)[0].state_dict()),
    ):
        change()
        assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4, check_stride=True)


@torch.no_grad()
def test_sizes_that_vary_share_one_graph_in_an_exported_program(device, compile_):
    model, *inputs = ready(decoder_block(), device, (2, 8, 5, 6), (3, 8, 7, 4))
    auto = torch.export.Dim.AUTO
    exported = torch.export.export(
        model, (inputs[0],), dynamic_shapes=(({0: auto, 2: auto, 3: auto},),)
    ).module()
    compiled = compile_(exported, dynamic=True)
    assert_close(compiled(inputs[0]), model(inputs[0]))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(inputs[1]), model(inputs[1]))


@torch.no_grad()
def test_strides_aliases_and_writes_are_as_in_eager_mode(device, compile_):
    def forward(layer, x):
        y = layer(x)
        x.add_(1)
        torch._dynamo.graph_break()
        z = layer(x) * 2
        return y, z.as_strided((3, 5), (2, 7), 1), layer(y).relu(), (z := layer(z)).relu(), z.relu()

    model, x = ready(Function(forward, conv(4, 4)), device, (2, 4, 5, 5))
    other = x.clone()
    found = compile_(model)(other)
    assert_close((found, other), (model(x), x))
    assert found[-1].data_ptr() != found[-2].data_ptr()


@torch.no_grad()
def test_the_manuals_example():
    page = (Path(__file__).parents[2] / "docs/compile.md").read_text()
    (example,) = re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S)
    exec(example, {})


@torch.no_grad()
@torch._inductor.config.patch(freezing=True)
def test_freezing_folds_the_norms_once_and_winograd_is_an_option(compile_, monkeypatch, capfd):
    monkeypatch.setenv("CONVJIT_VERBOSE", "1")
    layers = nn.Sequential(conv(32, 32), nn.BatchNorm2d(32), nn.ReLU())
    model, x = ready(layers, "cpu", (2, 32, 64, 64), dtype=torch.float32)
    assert_close(compile_(model, options={"winograd": True})(x), model(x), rtol=1e-4, atol=1e-4)
    assert re.search(r'--dst-formula="relu\(x\)".*winograd=', capfd.readouterr().err)


@torch.no_grad()
@torch._inductor.config.patch(freezing=True)
@pytest.mark.parametrize("dynamic", [False, True])
def test_frozen_weights_are_packed_once_and_stay_with_their_model(compile_, monkeypatch, dynamic):
    reorders = []
    reorder = _native.reorder
    monkeypatch.setattr(_native, "reorder", lambda *given: reorders.append(reorder(*given)))
    for number in (1, 2):  # The second model may find the first one's graph in Inductor's cache.
        layers = nn.Sequential(conv(6, 20), nn.ReLU(), nn.ConvTranspose2d(20, 6, 4, 2, groups=2))
        model, *inputs = ready(layers, "cpu", (2, 6, 9, 7), (2, 6, 9 + 30 * dynamic, 7), dtype=torch.float32)
        model[0].weight.mul_(number)
        compiled = compile_(model, dynamic=dynamic)
        for x in inputs:
            assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
        assert len(reorders) == 2 * number
        torch.compiler.reset()


@torch.no_grad()
def test_a_model_that_was_frozen_once_may_change_again(compile_):
    model, x = ready(conv(6, 20, 1), "cpu", (2, 6, 9, 9), dtype=torch.float32)
    for freezing in (True, True, False):
        torch.compiler.reset()
        with torch._inductor.config.patch(freezing=freezing):
            compiled = compile_(model)
            for _ in range(1 if freezing else 2):
                model.weight.data.mul_(2)
                assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)


def test_a_pass_of_the_users_own_still_runs(compile_):
    class Counting(CustomGraphPass):
        calls = 0

        def __call__(self, graph):
            Counting.calls += any(node.target is torch.ops.aten.convolution.default for node in graph.nodes)

        def uuid(self):
            return None

    model, x = ready(conv(3, 4), "cpu", (1, 3, 5, 5))
    assert_close(compile_(model, options={"post_grad_custom_pre_pass": Counting()})(x), model(x))
    assert Counting.calls == 1


@needs_gpu
@torch.no_grad()
def test_cuda_graphs(compile_):
    model, *inputs = ready(decoder_block(), "cuda", *[(2, 8, 5, 6)] * 4)
    compiled = compile_(model, mode="reduce-overhead")
    for x in inputs:
        model.layers[0].weight.mul_(0.9)
        assert_close(compiled(x), model(x))
    assert torch._inductor.cudagraph_trees.get_container(0).tree_manager.current_node is not None


def test_a_new_process_finds_the_back_end_reports_on_it_and_uses_the_caches(python, tmp_path):
    script = f"""
import os, torch
os.environ["TORCHINDUCTOR_CACHE_DIR"] = {str(tmp_path / "inductor")!r}
layer, x = torch.nn.Conv1d(2, 3, 1).requires_grad_(False), torch.randn(1, 2, 5)
for verbose in ("1", "", ""):
    os.environ["CONVJIT_VERBOSE"] = verbose
    torch._dynamo.reset()
    function = lambda x: layer(x).relu().sort(2)[0]
    torch.testing.assert_close(torch.compile(function, backend="convjit")(x), function(x))
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
"""
    done = python(script)
    assert "convolution (1x2x5 * 3x2x1) fuses after=v0=relu(x);v0; leaves sort (" in done.stderr
    assert done.stdout == "1\n"

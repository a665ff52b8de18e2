"""What works on a stock model must work alike on a converted one, and in an enabled process."""

import copy

import convjit.torch
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")


@pytest.fixture(params=["stock", "convert", "enable"])
def switch(request):
    torch.compiler.reset()
    if request.param == "enable":
        convjit.torch.enable()
    yield convjit.torch.convert if request.param == "convert" else lambda model: model
    convjit.torch.disable()


def test_a_weight_that_handles_the_call_itself(switch):
    class Quartered(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                if func is F.conv2d:
                    args = (args[0], args[1].as_subclass(torch.Tensor) / 4, *args[2:])
                return func(*args, **(kwargs or {}))

    layer = nn.Conv2d(2, 2, 3, bias=False)
    del layer.weight
    layer.weight = torch.ones(2, 2, 3, 3).as_subclass(Quartered)
    assert switch(layer)(torch.ones(1, 2, 3, 3)).tolist() == [[[[4.5]], [[4.5]]]]


def test_per_sample_gradients(switch):
    from torch.nn.utils._per_sample_grad import call_for_per_sample_grads

    layer = switch(nn.Conv3d(4, 8, 2, groups=2))
    call_for_per_sample_grads(layer)(torch.randn(3, 4, 3, 6, 6)).sum().backward()
    assert layer.weight.grad_sample.shape == (3, *layer.weight.shape)


def test_operations_are_counted(switch):
    from torch.utils.flop_counter import FlopCounterMode

    layer = switch(nn.Conv2d(3, 5, 3, bias=False))
    with FlopCounterMode(display=False) as counter:
        layer(torch.randn(1, 3, 6, 6))
    assert counter.get_total_flops() == 2 * 16 * 5 * 27


def test_quantisation_aware_training_sees_the_layer(switch):
    import torch.ao.quantization as quantization

    model = switch(nn.Sequential(nn.Conv2d(3, 8, 3))).train()
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    assert hasattr(quantization.prepare_qat(model)[0], "weight_fake_quant")


def test_fx_folds_batch_norm(switch):
    from torch.fx.experimental.optimization import fuse

    model = fuse(switch(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).eval()))
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())


def test_export_gives_an_ordinary_graph(switch):
    program = torch.export.export(switch(nn.Sequential(nn.Conv2d(3, 8, 3))), (torch.randn(1, 3, 6, 6),))
    assert any(str(node.target).startswith("aten.conv") for node in program.graph.nodes)


def test_a_checkpointed_causal_layer_compiles_whole(switch):
    class Causal(nn.Conv3d):
        def forward(self, x):
            return super().forward(F.pad(x, (1, 1, 1, 1, 2, 0)))

    model = switch(nn.Sequential(Causal(2, 4, 3), nn.SiLU(), Causal(4, 4, 3)))
    step = torch.compile(
        lambda x: checkpoint(model, x, use_reentrant=False), fullgraph=True, backend="aot_eager"
    )
    step(torch.randn(1, 2, 4, 8, 8)).sum().backward()
    assert model[0].weight.grad.abs().sum() > 0


def test_autocast_rounds_a_weight_once(switch):
    layer, h, saved = switch(nn.Conv2d(128, 128, 3, padding=1)), torch.randn(1, 128, 4, 4), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with (
        torch.autocast("cpu", torch.bfloat16),
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
    ):
        for _ in range(32):
            h = layer(h).tanh()
    assert sum(saved.values()) < 2**20


def test_distributed_tensors(switch, mesh):
    from torch.distributed.tensor import Replicate, distribute_module, distribute_tensor

    layer, x = nn.Conv2d(4, 4, 3, padding=1), torch.randn(1, 4, 8, 8)
    spread = switch(distribute_module(copy.deepcopy(layer), mesh))
    torch.testing.assert_close(spread(distribute_tensor(x, mesh, [Replicate()])).to_local(), layer(x))


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_torchscript_sees_the_layer(switch):
    model, x = switch(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ConvTranspose2d(8, 2, 2))), torch.randn(1, 3, 6, 6)
    model(x)  # so that tracing meets kernels that are ready
    for scripted in (torch.jit.script(model), torch.jit.trace(model, x)):
        torch.testing.assert_close(scripted(-x), model(-x))


def test_onnx_export_sees_the_layer(switch):
    model, x = switch(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ConvTranspose2d(8, 2, 2))), torch.randn(1, 3, 6, 6)
    program = torch.onnx.export(model.eval(), (x,), dynamo=True, optimize=False, verbose=False)
    assert [node.op_type for node in program.model_proto.graph.node] == ["Conv", "ConvTranspose"]


def test_a_function_mode_sees_only_the_convolution(switch):
    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    layer, x, seen = switch(nn.Conv2d(3, 7, 2)), torch.randn(1, 3, 5, 5), []
    with Recorder():
        layer(x)
    assert seen == [F.conv2d]


def test_an_integer_mask(switch):
    layer = nn.Conv2d(1, 1, 3, bias=False)
    layer.weight = nn.Parameter(torch.ones(1, 1, 3, 3, dtype=torch.int64), requires_grad=False)
    assert switch(layer)(torch.ones(1, 1, 3, 3, dtype=torch.int64)).item() == 9


def test_a_result_with_an_empty_axis(switch):
    assert switch(nn.ConvTranspose2d(4, 4, 3, padding=(3, 0), groups=4))(torch.randn(1, 4, 4, 5)).shape == (
        1,
        4,
        0,
        7,
    )


def test_a_view_of_the_result(switch):
    x = torch.randn(1, 5, 5, 5, 3).permute(0, 4, 1, 2, 3)
    assert switch(nn.Conv3d(3, 4, 3))(x).view(1, -1).shape == (1, 108)

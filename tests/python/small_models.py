"""Blocks of each family of models, small enough to compile in a moment."""

import torch
import torch.nn.functional as F
from torch import nn


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def conv(inputs, outputs, taps=3, **options):
    return nn.Conv2d(inputs, outputs, taps, **{"padding": taps // 2, **options})


def ready(model, device, *shapes, dtype=torch.float64):
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5) if "var" in name else tensor.normal_()
    return model.to(device, dtype).eval(), *(torch.randn(one, device=device).to(dtype) for one in shapes)


def residual_block():
    def forward(first, norm, second, other_norm, x):
        return other_norm(second(norm(first(x)).relu_())).add_(x).relu_()

    return Function(forward, conv(8, 8), nn.BatchNorm2d(8), conv(8, 8, 1), nn.BatchNorm2d(8))


def decoder_block():
    def forward(first, norm, second, other_norm, third, x):
        x = first(F.interpolate(x, scale_factor=2.0))
        return x + third(F.silu(other_norm(second(F.silu(norm(x))))))

    return Function(forward, conv(8, 8), nn.GroupNorm(2, 8), conv(8, 8), nn.GroupNorm(4, 8), conv(8, 8))

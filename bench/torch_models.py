"""Two generative models with random weights, for bench/torch_bench.py."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class DilatedBlock(nn.Module):
    def __init__(self, channels: int, taps: int) -> None:
        super().__init__()
        self.pairs = nn.ModuleList(
            nn.Sequential(
                nn.LeakyReLU(0.1),
                nn.Conv1d(channels, channels, taps, dilation=dilation, padding=dilation * (taps // 2)),
                nn.LeakyReLU(0.1),
                nn.Conv1d(channels, channels, taps, padding=taps // 2),
            )
            for dilation in (1, 3, 5)
        )

    def forward(self, x: Tensor) -> Tensor:
        for pair in self.pairs:
            x = x + pair(x)
        return x


class VocoderStage(nn.Module):
    def __init__(self, channels: int, factor: int) -> None:
        super().__init__()
        self.up = nn.ConvTranspose1d(channels, channels // 2, 2 * factor, stride=factor, padding=factor // 2)
        self.blocks = nn.ModuleList(DilatedBlock(channels // 2, taps) for taps in (3, 7, 11))

    def forward(self, x: Tensor) -> Tensor:
        x = self.up(F.leaky_relu(x, 0.1))
        results: list[Tensor] = [block(x) for block in self.blocks]
        return sum(results[1:], results[0]) / len(results)


def vocoder(channels: int = 512) -> nn.Module:
    """In HiFi-GAN's style: [n, 80, frames] to [n, 1, 256 * frames]."""
    return nn.Sequential(
        nn.Conv1d(80, channels, 7, padding=3),
        *(VocoderStage(channels >> i, factor) for i, factor in enumerate((8, 8, 2, 2))),
        nn.LeakyReLU(),
        nn.Conv1d(channels >> 4, 1, 7, padding=3),
        nn.Tanh(),
    )


class CausalConv3d(nn.Conv3d):
    """A frame sees only itself and earlier ones."""

    def __init__(self, inputs: int, outputs: int, taps: int = 3) -> None:
        super().__init__(inputs, outputs, taps, padding=(0, taps // 2, taps // 2))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(F.pad(input, (0, 0, 0, 0, self.kernel_size[0] - 1, 0)))


class ChannelNorm(nn.Module):
    """Within each pixel, since statistics over time would not be causal."""

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-4)


def normalised_convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(ChannelNorm(), nn.SiLU(), CausalConv3d(inputs, outputs))


class VideoBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            normalised_convolution(inputs, outputs), normalised_convolution(outputs, outputs)
        )
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv3d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.shortcut(x) + self.body(x)
        return result


def video_decoder(widths: Sequence[int] = (512, 512, 256, 128)) -> nn.Module:
    """A causal VAE's decoder: [n, 16, t, h, w] to [n, 3, 4 t, 8 h, 8 w]."""
    layers: list[nn.Module] = [CausalConv3d(16, widths[0])]
    for level, (inputs, outputs) in enumerate(zip((widths[0], *widths), widths, strict=False)):
        layers += [VideoBlock(inputs, outputs), VideoBlock(outputs, outputs)]
        if level < 3:
            layers += [
                nn.Upsample(scale_factor=(2 if level < 2 else 1, 2, 2)),
                CausalConv3d(outputs, outputs),
            ]
    return nn.Sequential(*layers, normalised_convolution(widths[-1], 3))

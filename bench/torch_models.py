"""Whole models as their own libraries define them, with random weights. `small` shrinks one for a dry run.

pip install timm transformers diffusers
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Work:
    model: nn.Module
    shape: tuple[int, ...]  # of the input
    trains: bool = False  # one SGD step under bf16 autocast; otherwise inference in `dtype`
    dtype: torch.dtype = torch.bfloat16
    exported: bool = False  # compiled from torch.export's graph, since Dynamo 2.11 cuts it into pieces


def classifier(name: str, batch: int, trains: bool, small: bool) -> Work:
    import timm

    shape = (2, 3, 64, 64) if small else (batch, 3, 224, 224)
    return Work(timm.create_model(name), shape, trains, torch.float16)


def image_vae(small: bool) -> Work:
    """The decoder of Stable Diffusion XL's autoencoder, for one 1024 x 1024 image."""
    from diffusers import AutoencoderKL

    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(32,) * 4 if small else (128, 256, 512, 512),
        layers_per_block=2,
    )
    return Work(vae.decoder, (1, 4, 4, 4) if small else (1, 4, 128, 128))


class Decoding(nn.Module):
    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.vae = vae

    def forward(self, latents: Tensor) -> Any:
        return self.vae.decode(latents, return_dict=False)[0]


def video_vae(small: bool) -> Work:
    """Wan 2.1's causal autoencoder, decoding 9 frames of 480 x 832."""
    from diffusers import AutoencoderKLWan

    shape = (1, 16, 2, 2, 2) if small else (1, 16, 3, 60, 104)
    return Work(Decoding(AutoencoderKLWan(base_dim=8 if small else 96)), shape, exported=True)


def unet_stage(inputs: int, outputs: int, stride: int) -> nn.Module:
    layers: list[nn.Module] = []
    for convolution in (nn.Conv3d(inputs, outputs, 3, stride, 1), nn.Conv3d(outputs, outputs, 3, 1, 1)):
        layers += [convolution, nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU(0.01, inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """nnU-Net's usual 3D network: two of (convolution, instance norm, leaky ReLU) at each scale."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList([unet_stage(1, widths[0], 1), *(unet_stage(a, b, 2) for a, b in pairs)])
        self.up = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in pairs)
        self.join = nn.ModuleList(unet_stage(2 * a, a, 1) for a, _ in pairs)
        self.head = nn.Conv3d(widths[0], 3, 1)

    def forward(self, x: Tensor) -> Any:
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for level in reversed(range(len(self.up))):
            x = self.join[level](torch.cat([self.up[level](x), skips[level]], 1))
        return self.head(x)


def unet3d(small: bool) -> Work:
    widths, side = ([2] * 3, 8) if small else ([32, 64, 128, 256, 320, 320], 128)
    return Work(UNet(widths), (2, 1, side, side, side), trains=True)


def vocoder(small: bool) -> Work:
    """HiFi-GAN, for 16 clips of 8 seconds."""
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    config = SpeechT5HifiGanConfig(upsample_initial_channel=32 if small else 512, initializer_range=0.03)
    return Work(SpeechT5HifiGan(config), (1, 4, 80) if small else (16, 500, 80), dtype=torch.float16)


MODELS: dict[str, Callable[[bool], Work]] = {
    "image-vae": image_vae,
    "video-vae": video_vae,
    "vocoder": vocoder,
    "resnet50-infer": functools.partial(classifier, "resnet50", 128, False),
    "resnet50-batch1": functools.partial(classifier, "resnet50", 1, False),
    "resnet50-train": functools.partial(classifier, "resnet50", 128, True),
    "convnext-train": functools.partial(classifier, "convnext_tiny", 128, True),
    "mobilenet-train": functools.partial(classifier, "mobilenetv3_large_100", 128, True),
    "unet3d-train": unet3d,
}

#!/usr/bin/env python3
"""Prints a batch file of layers from timm's networks, for fitting the cost model and for testing the fit."""

import argparse
import random

import timm
import torch
from torch import Tensor, nn

# No family is in both.
NETWORKS = {
    "fitting": """cspdarknet53 densenet121 dpn68 efficientnet_b3 fastvit_t8 ghostnet_100 hrnet_w18
        inception_v4 legacy_xception maxvit_tiny_rw_224 mixnet_m mnasnet_100 mobileone_s1 mobilevit_s
        nfnet_l0 regnety_032 repvgg_b1g4 res2net50_26w_4s resnest50d rexnet_150 selecsls60 tresnet_m vgg16
        visformer_small""",
    "unseen": """coatnet_0_rw_224 convmixer_768_32 darknet53 dla60 ecaresnet26t edgenext_small
        efficientformerv2_s1 efficientnetv2_rw_s efficientvit_b1 ese_vovnet39b fbnetv3_b focalnet_tiny_srf
        gernet_m hardcorenas_c hgnetv2_b2 inception_next_tiny lcnet_100 nextvit_small pvt_v2_b1 rdnet_tiny
        repvit_m1_1 skresnext50_32x4d starnet_s3 tinynet_a""",
}
BATCHES = (8, 32, 64, 128)


def layers_of(name: str) -> list[str]:
    """The distinct convolutions of a network at its own image size, as descriptors without a batch."""
    found: dict[str, None] = {}

    def note(layer: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        if isinstance(layer.padding, str):
            return
        text = f"g{layer.groups}ic{layer.in_channels}oc{layer.out_channels}"
        for i, axis in enumerate("hw"):
            text += (
                f"_i{axis}{inputs[0].shape[2 + i]}o{axis}{output.shape[2 + i]}k{axis}{layer.kernel_size[i]}"
                f"s{axis}{layer.stride[i]}d{axis}{layer.dilation[i] - 1}p{axis}{layer.padding[i]}"
            )
        found[text] = None

    model = timm.create_model(name).eval()
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.register_forward_hook(note)
    with torch.no_grad():
        model(torch.zeros(1, *timm.data.resolve_model_data_config(model)["input_size"]))
    return list(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", choices=NETWORKS)
    parser.add_argument("--count", type=int, default=4, help="the most layers of one network")
    parser.add_argument("--directions", action="store_true", help="draw a direction for each layer")
    args = parser.parse_args()
    rng = random.Random(1)
    for name in NETWORKS[args.networks].split():
        layers = layers_of(name)
        for i, layer in enumerate(rng.sample(layers, min(args.count, len(layers)))):
            direction = f"--dir={rng.choice(('fwd', 'bwd_d', 'bwd_w'))} " if args.directions else ""
            print(f'{direction}mb{rng.choice(BATCHES)}{layer}_n"{name}:{i}"')


if __name__ == "__main__":
    main()

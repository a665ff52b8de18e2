"""Decodes latents with an unmodified diffusers autoencoder, compiled by convjit's back end.

pip install torch diffusers
python decode.py [MODEL]

MODEL is a name or a folder for `AutoencoderKL.from_pretrained`, such as stabilityai/sdxl-vae. Without it the
autoencoder has that shape and random weights. CONVJIT_VERBOSE=1 prints what was fused.
"""

import sys

import torch
from diffusers import AutoencoderKL

if len(sys.argv) > 1:
    vae = AutoencoderKL.from_pretrained(sys.argv[1])
else:
    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    )
device, dtype, side = (
    ("cuda", torch.bfloat16, 128) if torch.cuda.is_available() else ("cpu", torch.float32, 8)
)
vae = vae.to(device, dtype).eval()
latents = torch.randn(1, vae.config.latent_channels, side, side, device=device, dtype=dtype)

with torch.no_grad():
    expected = vae.decode(latents).sample
    vae.decoder.compile(backend="convjit")
    image = vae.decode(latents).sample

difference = (image - expected).float().norm() / expected.float().norm()
print(f"The image has the shape {tuple(image.shape)}, and differs from PyTorch's by {difference:.1e}")

"""Sharpens a photograph with convjit.conv, and writes a PNG.

pip install scikit-image
python sharpen.py OUT.png [PHOTOGRAPH]
"""

import sys

import convjit
import numpy as np
import skimage.data
from PIL import Image

if len(sys.argv) < 2:
    sys.exit(__doc__)
photograph = Image.open(sys.argv[2]).convert("RGB") if len(sys.argv) > 2 else skimage.data.astronaut()
pixels = np.asarray(photograph, np.float32)  # [height, width, colour]

# Twice the picture, less a blurred one. Each colour is a group of its own.
binomial = np.array([1, 4, 6, 4, 1], np.float32) / 16
taps = -np.outer(binomial, binomial)
taps[2, 2] += 2
weights = np.broadcast_to(taps, (3, 1, 5, 5))

# The transposed views cost no copy, and storing as uint8 rounds and saturates.
result = np.empty(pixels.shape, np.uint8)
convjit.conv(pixels.transpose(2, 0, 1), weights, padding="same", groups=3, out=result.transpose(2, 0, 1))

Image.fromarray(result).save(sys.argv[1])
print(f"Wrote {sys.argv[1]}")

"""Classifies a photograph with a pretrained ResNet-50 on convjit, and checks the logits against PyTorch's.

pip install torch timm scikit-image
python classify.py [PHOTOGRAPH]
"""

import sys

import convjit.torch
import skimage.data
import timm
import timm.data
import torch
from PIL import Image

photograph = Image.open(sys.argv[1]) if len(sys.argv) > 1 else Image.fromarray(skimage.data.chelsea())
model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
x = prepare(photograph.convert("RGB")).unsqueeze(0)

with torch.no_grad():
    expected = model(x)
    convjit.torch.enable()
    convjit.torch.warmup(model, x)  # optional: it compiles on all cores
    logits = model(x)
    fused = torch.compile(model, backend="convjit")(x)  # this needs no `enable`

layers = convjit.torch.coverage(model)
print(f"convjit runs {sum(layers.values())} of {len(layers)} convolution layers")
names = timm.data.ImageNetInfo()
for probability, index in zip(*logits[0].softmax(0).topk(5), strict=True):
    print(f"{probability:6.1%}  {names.index_to_description(int(index))}")
print(f"The logits differ from PyTorch's by at most {(logits - expected).abs().max():.1e}")
torch.testing.assert_close((logits, fused), (expected, expected), rtol=0, atol=1e-4)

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
    convjit.torch.convert(model, verbose=True)
    convjit.torch.warmup(model, x)
    logits = model(x)

names = timm.data.ImageNetInfo()
for probability, index in zip(*logits[0].softmax(0).topk(5), strict=True):
    print(f"{probability:6.1%}  {names.index_to_description(int(index))}")
print(f"The logits differ from PyTorch's by at most {(logits - expected).abs().max():.1e}")
torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)

"""What must hold of an installed package. scripts/test-packages runs this outside the checkout."""

import importlib.metadata
from pathlib import Path

import convjit
import numpy

assert convjit.conv(numpy.float32([[1, 2, 3]]), numpy.float32([[[1, 10]]])).tolist() == [[21, 32]]
loaded = Path("/proc/self/maps").read_text()
assert (
    "convjit/lib/libconvjit_llvm.so" in loaded and "convjit/lib/libgomp" in loaded and "libLLVM" not in loaded
)
(back_end,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="convjit")
assert back_end.value == "convjit.torch._backend:compile_graph"
assert "GNU GENERAL PUBLIC LICENSE" in Path(convjit.prefix(), "lib/licenses/gpl-3.0.txt").read_text()

"""What must hold of an installed package. scripts/test-packages runs this outside the checkout."""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import convjit
import numpy

CONVOLVE = "import convjit, numpy; convjit.conv(*[numpy.ones((1, 1, 3), 'f4')] * 2)"

assert convjit.conv(numpy.float32([[1, 2, 3]]), numpy.float32([[[1, 10]]])).tolist() == [[21, 32]]
loaded = Path("/proc/self/maps").read_text()
assert (
    "convjit/lib/libconvjit_llvm.so" in loaded and "convjit/lib/libgomp" in loaded and "libLLVM" not in loaded
)
assert importlib.metadata.entry_points(group="torch_dynamo_backends", name="convjit")
assert "GNU GENERAL PUBLIC LICENSE" in Path(convjit.prefix(), "lib/licenses/gpl-3.0.txt").read_text()

with tempfile.TemporaryDirectory() as folder:
    copy = shutil.copytree(convjit.prefix(), Path(folder, "convjit"))
    (copy / "lib/libconvjit_llvm.so").write_text("damaged")
    python = Path(sys.prefix, "bin/python")
    result = subprocess.run([python, "-c", CONVOLVE], cwd=folder, capture_output=True, text=True)
    assert "the LLVM that came with convjit is broken" in result.stderr, result.stderr

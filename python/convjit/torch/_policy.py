"""Which convolutions stay with PyTorch, and why."""

import functools
from collections.abc import Sequence
from pathlib import Path

import torch

from .. import _native

TYPES = {
    torch.float64: _native.Type.float64,
    torch.float32: _native.Type.float32,
    torch.float16: _native.Type.float16,
    torch.bfloat16: _native.Type.bfloat16,
}

# Matrix instructions that oneDNN uses and convjit lacks, by their flags in /proc/cpuinfo.
_CPU_INSTRUCTIONS = {
    torch.bfloat16: {"amx_bf16": "AMX", "bf16": "BFMMLA"},
    torch.float16: {"amx_fp16": "AMX"},
}
# The major compute capabilities whose fastest instruction is mma.sync or wgmma. Data-centre Blackwell (10
# and 11) has tcgen05, and nothing is known of those after 12.
_MASTERED_GPUS = (8, 9, 12)
# Groups with fewer channels than this leave most of a matrix instruction empty.
_DENSE_GROUP = 32


@functools.cache
def cpu_flags() -> frozenset[str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return frozenset()
    return frozenset(next((line.split() for line in lines if line.startswith(("flags", "Features"))), ()))


def inability(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why convjit cannot run such tensors at all."""
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        return f"convjit has no kernels for {device}"
    if dtype not in TYPES:
        return f"convjit has no kernels for {dtype}"
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < min(_MASTERED_GPUS):
        return "the GPU is older than compute capability 8.0"
    return None


def disadvantage(
    device: torch.device, dtype: torch.dtype, tf32: bool, weight_sizes: Sequence[int], groups: int
) -> str | None:
    """Why PyTorch's kernel should be expected to be faster."""
    if groups > 1 and min(weight_sizes[0] // groups, weight_sizes[1]) < _DENSE_GROUP:
        return None
    if device.type == "cpu":
        names = [name for flag, name in _CPU_INSTRUCTIONS.get(dtype, {}).items() if flag in cpu_flags()]
        instruction = names[0] if names else None
    else:
        major = torch.cuda.get_device_capability(device)[0]
        on_tensor_cores = tf32 or dtype.itemsize == 2
        instruction = "tcgen05 or newer" if on_tensor_cores and major not in _MASTERED_GPUS else None
    return instruction and f"it is dense, and convjit lacks this chip's fastest instruction ({instruction})"

"""torch.compile(model, backend="convjit"): Inductor, with a fused region around each convolution.

In training, `saved` first tells the partitioner which activations to recompute. One pass then edits each ATen
graph before Inductor lowers it, in these steps:

  gradients   A convolution's backward becomes a transposed convolution and a weight gradient.
  products    A linear layer with pointwise work after it becomes a convolution.
  shuffles    A convolution and a pixel shuffle become a transposed convolution.
  epilogues   Each convolution becomes convjit's operator, and takes the pointwise work and sums after it.
  prologues   It then takes the padding, upsampling, concatenation and pointwise work before it.
  passes      The pointwise work that stays with Inductor is made to write channels-last.
  batches     The work on parameters and statistics is gathered into a few kernels.

The rules know only primitives. `frames` sees through their views, `terms` and `primitives` turn them into
formulas, and `remaps` recognises padding and upsampling by where they move each pixel.
"""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import fx

from ... import __version__
from .. import _log, _policy, _private
from . import frozen
from .rewrite import rewrite
from .saved import steer_saving


@functools.cache
def _identity() -> str:
    """What the rewritten graph depends on, beyond what Inductor's caches know."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"convjit {__version__} {digest} {sorted(_policy.cpu_flags())}"


def compile_graph(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    frozen.forget()
    theirs = dict(options or {})
    winograd = bool(theirs.pop("winograd", False))
    # A graph from the cache would not say what was fused in it.
    identity = None if _log.is_on() else f"{_identity()} {winograd}"
    passes = steer_saving, functools.partial(rewrite, winograd=winograd)
    return _private.compile_with_inductor(module, inputs, mode, theirs, passes, identity)

"""Packs weights that Inductor's freezing has made constants, once, in the layout that a core reads best.

The copies are made at run time and are no part of the graph, since Inductor's cache would hand a graph with
its own constants to a model with other weights.
"""

import weakref

import torch
from torch import Tensor

from ... import _native
from ..._problem import Problem
from .. import _private

# By a weight's id. Each has a reference that removes it, and the packed bytes by their layout.
_copies: dict[int, tuple[weakref.ref[Tensor], dict[object, Tensor]]] = {}


def forget() -> None:
    """A parameter may have changed since it was frozen for an earlier graph."""
    _copies.clear()


def packed(problem: Problem, convolution: _native.Convolution, weight: Tensor) -> Tensor:
    number = id(weight)
    entry = _copies.get(number) or (weakref.ref(weight, lambda _: _copies.pop(number, None)), {})
    # What Inductor has copied from a constant lies in a buffer that it will use again.
    if _private.is_frozen(weight):
        _copies[number] = entry
    copies, wanted = entry[1], convolution.weights
    # A transposed layer, or one of other groups, sees the same tensor differently.
    layout = wanted.tag, problem.geometry.transposed, problem.geometry.groups
    if layout not in copies:
        copy = torch.empty(wanted.byte_size, dtype=torch.uint8, device="cpu")
        problem.reorder_weights(wanted, weight.data_ptr(), copy.data_ptr())
        copies[layout] = copy
    return copies[layout]

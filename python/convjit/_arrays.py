"""What DLPack leaves to each array library: its current stream, and how to allocate.

No library but NumPy is imported here. An array of another kind shows that its library is already loaded.
"""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _native
from ._errors import InputError
from ._geometry import Format, Sizes

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_LEGACY_DEFAULT_STREAM = 1


def device_of(array: Any, name: str) -> str:
    if not hasattr(array, "__dlpack_device__"):
        hint = ", such as numpy.array(value, dtype)" if np.isscalar(array) else ""
        raise TypeError(
            f"{name} has type {type(array).__name__}, but must be an array that supports DLPack{hint}"
        )
    kind, index = array.__dlpack_device__()
    if kind in (_CPU, _CUDA_HOST):
        return "cpu"
    if kind in (_CUDA, _CUDA_MANAGED):
        return f"cuda:{index}"
    raise InputError(f"{name} is on DLPack device type {int(kind)}, but must be on the CPU or a CUDA device")


def choose(name: str, value: object, known: Mapping[str, Any]) -> Any:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(known)}")
    return known[value]


def type_of(dtype: Any) -> _native.Type:
    name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
    kind: _native.Type = choose("dtype", name, dict(list(_native.Type.__members__.items())[1:]))
    return kind


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(f"stream is {stream!r}, but must be a CUDA stream or its handle")
    return handle


class Operand:
    """An array's memory, which stays valid while this lives."""

    def __init__(self, array: Any, name: str, stream: int | None, writable: bool) -> None:
        options = {} if stream is None else {"stream": stream or _LEGACY_DEFAULT_STREAM}
        try:
            try:
                # A producer is otherwise free to export a copy, in which the result would be lost.
                capsule = array.__dlpack__(max_version=(1, 1), copy=False if writable else None, **options)
            except TypeError:  # from before DLPack 1.0
                capsule = array.__dlpack__(**options)
        except BufferError as error:
            raise InputError(f"{name} cannot be shared through DLPack: {error}") from error
        try:
            self._view = _native.View(capsule, writable)
        except ValueError as error:
            raise InputError(f"{name} {error}") from None
        tensor = self._view.tensor
        if tensor.type == _native.Type.automatic:
            known = ", ".join(list(_native.Type.__members__)[1:])
            raise InputError(f"{name} has dtype {getattr(array, 'dtype', '?')}, but must be one of {known}")
        self.name = name
        self.address = self._view.address
        self.format = Format(tensor.type, tuple(tensor.sizes), tuple(tensor.strides))

    def is_reversed(self) -> bool:
        return any(step < 0 and size > 1 for size, step in zip(*self.format[1:], strict=True))

    def overlaps(self, other: "Operand") -> bool:
        """Exact, so that channels of one buffer can be written from others of the same."""
        return bool(np.shares_memory(self.outline(), other.outline()))

    def outline(self, address: int | None = None) -> Any:
        """A NumPy array of unsigned words over the same addresses, or laid out alike at `address`. Only host
        memory may be read through it."""
        kind, sizes, strides = self.format
        width = next((bits // 8 for bits in (64, 32, 16) if kind.name.endswith(str(bits))), 1)
        interface = {
            "version": 3,
            "typestr": f"<u{width}",
            "shape": sizes,
            "strides": tuple(step * width for step in strides),
            "data": (address or self.address or 1, False),
        }
        return np.asarray(type("Outline", (), {"__array_interface__": interface})())

    def span(self) -> int:
        """The bytes from its first element to the end of its last."""
        outline = self.outline()
        last = sum((size - 1) * step for size, step in zip(outline.shape, outline.strides, strict=True))
        return int(last + outline.itemsize) if outline.size else 0


class Library:
    """Any library that speaks DLPack, such as JAX. Results and workspace are convjit's own memory, so a call
    on a GPU runs on the default stream and waits for it."""

    def __init__(self, like: Any, device: str, stream: Any) -> None:
        self.like = like
        self.device = device
        self.stream: int | None = None
        if device != "cpu":
            self.stream = self.current_stream() if stream is None else self.given_stream(stream)
        elif stream is not None:
            raise InputError("stream is given, but the arrays are on the CPU")

    def current_stream(self) -> int:
        return 0

    def threads(self) -> int | None:
        """Where the library has CPU threads of its own for convjit to run on, their present number."""
        return None

    def given_stream(self, stream: Any) -> int:
        raise InputError(f"stream is given, but a {type(self.like).__name__} runs on the default stream")

    def share(self, array: Any, name: str, writable: bool = False) -> Operand:
        if (device := device_of(array, name)) != self.device:
            raise InputError(f"{name} is on {device}, but x is on {self.device}")
        if _is_instance(array, "torch", "Tensor"):
            array = _plain_tensor(array, name, writable)
        if writable and _is_instance(array, "jax", "Array"):
            raise InputError(f"{name} is a JAX array, which must not be written")
        operand = Operand(array, name, self.stream, writable)
        if not operand.is_reversed():
            return operand
        if writable or not hasattr(array, "copy"):
            raise InputError(f"{name} has the strides {operand.format.strides}, but none may be negative")
        # As in w[..., ::-1]. Kernels only step forward.
        with self.allocating():
            return Operand(array.copy(), name, self.stream, False)

    def allocating(self) -> contextlib.AbstractContextManager[Any]:
        """Inside it, new arrays belong to the call's device and stream."""
        return contextlib.nullcontext()

    def empty(self, kind: _native.Type, sizes: Sizes) -> Any:
        where = (_CPU, 0) if self.device == "cpu" else (_CUDA, int(self.device.removeprefix("cuda:")))
        return _native.Device(self.device).allocate(kind, sizes, where)

    def empty_channels_last(self, kind: _native.Type, sizes: Sizes) -> Any:
        return self.empty(kind, sizes)

    def wait(self, result: Operand) -> None:
        if self.stream is not None and 0 not in result.format.sizes:
            _native.Device(self.device).wait(result.address)

    def adopt(self, result: Any) -> Any:
        namespace = getattr(self.like, "__array_namespace__", None)
        return namespace().from_dlpack(result) if namespace else result


class _Strided(Library):
    """A library that allocates for convjit, in any order of axes and in the order of its streams."""

    def module(self) -> Any:
        return np

    def given_stream(self, stream: Any) -> int:
        return _handle_of(stream)

    def dtype(self, kind: _native.Type) -> Any:
        if not hasattr(self.module(), kind.name):
            raise InputError(f"dtype is {kind.name}, which {self.module().__name__} lacks")
        return getattr(self.module(), kind.name)

    def empty(self, kind: _native.Type, sizes: Sizes) -> Any:
        return self.module().empty(sizes, dtype=self.dtype(kind))

    def empty_channels_last(self, kind: _native.Type, sizes: Sizes) -> Any:
        return self.module().moveaxis(self.empty(kind, (sizes[0], *sizes[2:], sizes[1])), -1, 1)

    def wait(self, result: Operand) -> None:
        pass

    def adopt(self, result: Any) -> Any:
        return result


class _CuPy(_Strided):
    def module(self) -> Any:
        return sys.modules["cupy"]

    def current_stream(self) -> int:
        return int(self.module().cuda.get_current_stream(self.like.device.id).ptr)

    @contextlib.contextmanager
    def allocating(self) -> Iterator[None]:
        same = self.stream == self.current_stream()
        with (
            self.like.device,
            contextlib.nullcontext() if same else self.module().cuda.ExternalStream(self.stream),
        ):
            yield


class _Torch(_Strided):
    def module(self) -> Any:
        return sys.modules["torch"]

    def current_stream(self) -> int:
        return int(self.module().cuda.current_stream(self.like.device).cuda_stream)

    def threads(self) -> int | None:
        return int(self.module().get_num_threads()) if self.device == "cpu" else None

    def share(self, array: Any, name: str, writable: bool = False) -> Operand:
        # PyTorch exports only from its current device.
        with contextlib.nullcontext() if self.stream is None else self.module().cuda.device(self.like.device):
            return super().share(array, name, writable)

    def allocating(self) -> Any:
        if self.stream is None or self.stream == self.current_stream():
            return contextlib.nullcontext()
        cuda, device = self.module().cuda, self.like.device
        return cuda.stream(
            cuda.ExternalStream(self.stream, device) if self.stream else cuda.default_stream(device)
        )

    def empty(self, kind: _native.Type, sizes: Sizes) -> Any:
        return self.module().empty(sizes, dtype=self.dtype(kind), device=self.like.device)


def _is_instance(array: Any, module: str, kind: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), kind, ()))


def _plain_tensor(tensor: Any, name: str, writable: bool) -> Any:
    torch = sys.modules["torch"]
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise InputError(
            f"{name} requires a gradient, which only convjit.torch computes; use that, or detach it"
        )
    if writable and tensor.is_neg():
        raise InputError(f"{name} is a negated view, which cannot be written through DLPack")
    if writable and tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise InputError(f"{name} is an inference tensor, which may be written only in inference mode")
    return tensor.detach().resolve_neg()


def note_written(array: Any) -> None:
    """Autograd must learn that a tensor has changed, in case it saved that one for a backward pass."""
    if _is_instance(array, "torch", "Tensor") and not array.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(array)


def library_of(x: Any, stream: Any) -> Library:
    device = device_of(x, "x")
    for module, kind, library in (
        ("numpy", "ndarray", _Strided),
        ("torch", "Tensor", _Torch),
        ("cupy", "ndarray", _CuPy),
    ):
        if _is_instance(x, module, kind):
            return library(x, device, stream)
    return Library(x, device, stream)

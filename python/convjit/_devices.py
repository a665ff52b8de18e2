"""The devices that plans are made for."""

import os

from . import _native

_with_kernels: dict[str, _native.Device] = {}


def use_threads(threads: int | None) -> None:
    """A CPU plans for the calling thread's OpenMP count. That must be set first, since this may be a worker
    thread, or an older PyTorch may have loaded an OpenMP of its own."""
    if threads is not None:
        _native.set_thread_count(threads)


def open_device(name: str, threads: int | None) -> _native.Device:
    use_threads(threads)
    device = _native.Device(name)
    return _with_kernels.get(device.name, device)


def load_kernels(file: str | os.PathLike[str] | bytes, device: str = "cpu") -> None:
    """Makes a device take its kernels from what `convjit export` wrote, in place of any earlier file.

    Call it before the first convolution. The file holds machine code, so it must be trusted as a library is.

    Args:
        file: The file's path, or its contents.
        device: "cpu", "cuda" or "cuda:N".
    """
    opened = _native.Device(str(device))
    _with_kernels[opened.name] = opened.with_kernels(file if isinstance(file, bytes) else os.fspath(file))

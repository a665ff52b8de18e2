"""The devices that plans are made for."""

from . import _native


def open_device(name: str, threads: int | None) -> _native.Device:
    """A CPU plans for the calling thread's OpenMP count. That is set to `threads` first, since this may be
    a worker thread, or an older PyTorch may have loaded an OpenMP of its own."""
    if threads is not None:
        _native.set_thread_count(threads)
    return _native.Device(name)

"""The devices that plans are made for."""

import functools

from . import _native


@functools.cache
def open_device(name: str, threads: int | None) -> _native.Device:
    """A CPU plan depends on the number of threads, so each number that a host sets has its own device."""
    return _native.Device(name) if threads is None else _native.Device.cpu(threads)

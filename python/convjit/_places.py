"""Where a call runs: on the device of its arrays, or on an OpenCL device with copies of them."""

import numpy as np

from . import _geometry, _native
from ._arrays import Library, Operand
from ._errors import InputError


class InPlace:
    """Gives a plan the addresses of the arrays themselves."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.device = library.device
        self.threads = library.threads()

    def address(self, operand: Operand | None) -> int:
        return operand.address if operand else 0

    result_address = address

    def workspace(self, size: int) -> int:
        if not size:
            return 0
        with self.library.allocating():
            memory = self.library.empty(_native.Type.uint8, (size + _geometry.WORKSPACE_ALIGNMENT,))
            self._workspace = self.library.share(memory, "the workspace")
        return self._workspace.address + -self._workspace.address % _geometry.WORKSPACE_ALIGNMENT

    def fetch(self, results: list[Operand]) -> None:
        self.library.wait(results[0])


class ThroughCopies:
    """Gives it those of copies, and brings the results back."""

    threads = None

    def __init__(self, device: str) -> None:
        self._device = _native.Device(device)
        self.device = self._device.name
        self._copies: dict[Operand | None, _native.DeviceMemory] = {}

    def address(self, operand: Operand | None) -> int:
        if operand is None:
            return 0
        if operand not in self._copies:
            self._copies[operand] = self._device.copy_of(operand.address, operand.span())
        return self._copies[operand].address

    def result_address(self, result: Operand) -> int:
        self._copies[result] = self._device.copy_of(0, result.span())
        return self._copies[result].address

    def workspace(self, size: int) -> int:
        self._copies[None] = self._device.copy_of(0, size)
        return self._copies[None].address

    def fetch(self, results: list[Operand]) -> None:
        for result in results:
            # The gaps between its elements may belong to another array.
            whole = np.empty(result.span(), np.uint8)
            self._copies[result].copy_to(whole.ctypes.data)
            np.copyto(result.outline(), result.outline(whole.ctypes.data))


def place_of(library: Library, device: str | None) -> InPlace | ThroughCopies:
    if device is None or device == library.device:
        return InPlace(library)
    if not isinstance(device, str) or device.partition(":")[0] != "opencl":
        raise InputError(
            f"device is {device!r}, but must be 'opencl', 'opencl:N' or x's own, {library.device!r}"
        )
    if library.device != "cpu":
        raise InputError(f"x is on {library.device}, but only arrays on the CPU can be sent to {device}")
    return ThroughCopies(device)

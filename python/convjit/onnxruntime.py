"""ONNX Runtime sessions whose convolutions, and the work around them, run on convjit."""

import functools
import os
import threading
from pathlib import Path
from typing import Any

import onnxruntime

from ._errors import Error

__all__ = ["InferenceSession"]

_NAME = "convjit"
_registering = threading.Lock()


@functools.cache
def _register() -> None:
    library = Path(__file__).parent / "lib" / "libconvjit_onnxruntime.so"
    if not library.exists():
        raise Error("this convjit has no provider, since it was built without ONNX Runtime's headers")
    onnxruntime.register_execution_provider_library(_NAME, str(library))


def _devices(provider: str) -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider]


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """An ordinary session with convjit's provider in front of the CPU's. `model` is a path or bytes.

    The provider is added to `sess_options`, which may then serve further sessions of this class.
    """

    def __init__(self, model: str | bytes | os.PathLike[str], sess_options: Any = None) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        with _registering:
            _register()
        if not _has_provider(options):
            options.add_provider_for_devices(_devices(_NAME), {"threads": str(options.intra_op_num_threads)})
            # Unless it is named, the runtime warns of every node that is left to it.
            options.add_provider_for_devices(_devices("CPUExecutionProvider"), {})
        # The runtime would otherwise answer a failure by running without the provider.
        super().__init__(model, options, enable_fallback=False)


def _has_provider(options: Any) -> bool:
    try:
        options.get_session_config_entry(f"ep.{_NAME}.threads")
    except RuntimeError:
        return False
    return bool(options.has_providers())

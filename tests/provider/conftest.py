"""These tests run the installed package's provider beside ONNX Runtime's own kernels."""

import re
from pathlib import Path

import convjit
import convjit.onnxruntime
import pytest

import onnxruntime


@pytest.fixture
def open_session(capfd):
    """Returns the session, and the types of the nodes in each of the provider's regions."""
    if not Path(convjit.prefix(), "lib/libconvjit_onnxruntime.so").exists():
        pytest.skip("the package was built without ONNX Runtime's headers")

    def open_(model, **settings):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 1
        for name, value in settings.items():
            options.add_session_config_entry(f"ep.convjit.{name}", value)
        capfd.readouterr()
        session = convjit.onnxruntime.InferenceSession(model, options)
        return session, re.findall(r"convjit fuses (.*) for ", capfd.readouterr().err)

    return open_

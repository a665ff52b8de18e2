"""scripts/test-packages runs this with an installed wheel first on the path."""

import os
from pathlib import Path

import convjit.torch
import torch


def test_the_wheel_serves_eager_and_compiled_models(capfd, monkeypatch):
    assert Path(convjit.__file__).is_relative_to(os.environ["PYTHONPATH"])
    monkeypatch.setenv("CONVJIT_VERBOSE", "1")
    net, x = torch.nn.Sequential(torch.nn.Conv1d(3, 8, 3), torch.nn.ReLU()), torch.randn(2, 3, 9)
    with torch.no_grad():
        expected = net(x)
        with convjit.torch.enable():
            torch.testing.assert_close(net(x), expected)
        assert "convjit: plan" in capfd.readouterr().err
        torch.testing.assert_close(torch.compile(net, backend="convjit")(x), expected)
        assert "fuses after=" in capfd.readouterr().err

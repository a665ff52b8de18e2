"""Host arrays on an OpenCL device."""

import convjit
import numpy as np
import pytest
from convjit import formula as f


@pytest.fixture(autouse=True)
def device():
    try:
        convjit.conv(np.zeros((0, 1, 1), np.float32), np.zeros((1, 1, 1), np.float32), device="opencl")
    except convjit.DeviceError as error:
        pytest.skip(f"there is no OpenCL device: {error}")


def draw(*shape):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float32)


def test_a_fused_layer_gives_what_the_cpu_gives():
    history, x, w, bias, scale = draw(2, 3, 2), draw(2, 3, 9), draw(4, 3, 3), draw(4), draw(3, 1)

    def layer(**where):
        return convjit.conv(
            convjit.concat([history, x], axis=2),
            w,
            bias,
            before=lambda v: v * scale,
            after=lambda y: (y, f.sum(y, axis=2)),
            **where,
        )

    for found, expected in zip(layer(device="opencl"), layer(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_result_keeps_what_lies_between_its_elements():
    buffer, w = draw(1, 5, 6).transpose(0, 2, 1), draw(3, 3, 1)
    expected = buffer.copy()
    convjit.conv_transpose(expected[:, :3], w, out=expected[:, 3:])
    convjit.conv_transpose(buffer[:, :3], w, out=buffer[:, 3:], device="opencl:0")
    np.testing.assert_array_equal(buffer, expected)


@pytest.mark.parametrize("name", ["cuda", "gpu", 0])
def test_other_devices_are_refused(name):
    with pytest.raises(convjit.InputError, match="must be 'opencl', 'opencl:N' or x's own, 'cpu'"):
        convjit.conv(draw(1, 1, 2), draw(1, 1, 1), device=name)

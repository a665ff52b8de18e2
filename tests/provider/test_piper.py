"""A pretrained speech model, which is downloaded."""

import numpy as np
from huggingface_hub import hf_hub_download

import onnxruntime


def test_piper_speaks_as_on_the_runtime(open_session):
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    session, regions = open_session(path)
    assert sum("Conv" in one for one in regions) > 120
    phonemes = np.random.default_rng(0).integers(1, 100, (1, 20))
    # The first and the last scale are those of the noise.
    feed = {"input": phonemes, "input_lengths": np.int64([20]), "scales": np.float32([0, 1, 0])}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feed)
    (found,) = session.run(None, feed)
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)

#!/usr/bin/env python3
"""Times whole models on ONNX Runtime's CPU provider, with all its optimisations, and on convjit's.

The two sessions take turns at each request, after a first one whose results are compared and which counts as
preparation. Piper and Kokoro are downloaded, and meet a new length in every request. The classifiers are
exported from timm, with random weights.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import convjit.onnxruntime
import numpy as np
from huggingface_hub import hf_hub_download

import onnxruntime

Feed = dict[str, Any]
RANDOM = np.random.default_rng(0)


def piper(_: str) -> tuple[str, list[Feed]]:
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    scales = np.array([0, 1, 0], "f4")  # with no noise, so that the two sides agree
    lengths = RANDOM.choice(np.arange(20, 200), 41, replace=False)
    return path, [
        {"input": RANDOM.integers(1, 100, (1, n)), "input_lengths": np.array([n]), "scales": scales}
        for n in lengths
    ]


def kokoro(_: str) -> tuple[str, list[Feed]]:
    """Its waveform changes by half its peak when an input moves by one ulp, so its difference says little."""
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    voice = {"style": RANDOM.normal(0, 0.1, (1, 256)).astype("f4"), "speed": np.ones(1, "f4")}
    return path, [{"input_ids": RANDOM.integers(1, 100, (1, n)), **voice} for n in range(20, 48, 4)]


def classifier(name: str) -> Callable[[str], tuple[str, list[Feed]]]:
    def export(folder: str) -> tuple[str, list[Feed]]:
        import timm
        import torch

        model, x = timm.create_model(name), torch.randn(4, 3, 224, 224)
        for _ in range(30):  # Running statistics keep the activations from vanishing.
            model(x)
        torch.onnx.export(model.eval(), (x[:1],), f"{folder}/{name}.onnx", input_names=["x"], verbose=False)
        return f"{folder}/{name}.onnx", [{"x": x[:1].numpy()}] * 60

    return export


MODELS = {
    "piper": piper,
    "kokoro": kokoro,
    "resnet50": classifier("resnet50"),
    "mobilenetv3": classifier("mobilenetv3_large_100"),
}


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def options_for(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The idle session's threads would otherwise spin on the cores of the other.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--winograd", action="store_true")
    given = parser.parse_args()
    os.environ["CONVJIT_CACHE_DIR"] = ""
    print("model,threads,runtime_ms,convjit_ms,ratio,median_ratio,difference,preparation_s")
    for name in given.models:
        with tempfile.TemporaryDirectory() as folder:
            path, feeds = MODELS[name](folder)
            for threads in given.threads:
                options = options_for(threads)
                options.add_session_config_entry("ep.convjit.sizes", "17..200000")
                options.add_session_config_entry("ep.convjit.winograd", str(int(given.winograd)))
                creation, ours = timed(convjit.onnxruntime.InferenceSession, path, options)
                sessions = onnxruntime.InferenceSession(path, options_for(threads)), ours
                (_, (expected, *_)), (first, (found, *_)) = (
                    timed(one.run, None, feeds[0]) for one in sessions
                )
                difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
                times = np.array([[timed(one.run, None, feed)[0] for one in sessions] for feed in feeds[1:]])
                theirs, mine = 1e3 * times.mean(0)
                median = statistics.median(times[:, 0] / times[:, 1])
                row = f"{theirs:.2f},{mine:.2f},{theirs / mine:.2f},{median:.2f},{difference:.1e}"
                print(f"{name},{threads},{row},{creation + first:.1f}", flush=True)


if __name__ == "__main__":
    main()

"""Reads the layers of a suite, and runs `convjit bench` on a GPU."""

import csv
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Layer:
    """One-dimensional layers have a height of 1, since only 2D and 3D tensors can be channels-last."""

    shapes: list[list[int]]  # of src, weights and dst
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int


def parse_layer(problem: str, batch: int = 0) -> Layer:
    """From the descriptor that ends the text, and spells out all sizes. A `batch` of 0 leaves its own."""
    keys = {key: int(value) for key, value in re.findall(r"([a-z]+)(-?\d+)", problem.split()[-1])}
    given = [axis for axis in "dhw" if f"i{axis}" in keys]
    axes = {"h": "hh", "d": "ddd", "w": "_w"}.get("".join(given), "".join(given))

    def along(key: str, default: int) -> list[int]:
        return [keys.get(key + axis, default) for axis in axes]

    groups, batch = keys.get("g", 1), batch or keys["mb"]
    shapes = [
        [batch, keys["ic"], *along("i", 1)],
        [keys["oc"], keys["ic"] // groups, *along("k", 1)],
        [batch, keys["oc"], *along("o", 1)],
    ]
    return Layer(shapes, along("s", 1), along("p", 0), [gaps + 1 for gaps in along("d", 0)], groups)


def read_suite(suite: Path, batch: int = 0) -> Iterator[tuple[str, str, Layer]]:
    """Each layer's name, its direction if the line has one, and its geometry."""
    for only, descriptor, name in re.findall(r'^(?:--dir=(\w+) )?(\w+)_n"([^"*]+)', suite.read_text(), re.M):
        yield name, only, parse_layer(descriptor, batch)


def bench_rows(convjit: str, options: list[str], suite: Path) -> list[dict[str, str]]:
    """Exits if a kernel's result is wrong."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "times.csv"
        command = [convjit, "bench", "--device=cuda", f"--csv={table}", *options, f"--batch={suite}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{done.stdout}{done.stderr}convjit failed on {suite}")
        with table.open(newline="") as file:
            return list(csv.DictReader(file))

"""Runs the README's examples as they are written, and follows the manual's links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGES[0].read_text(), re.M | re.S)


@pytest.fixture
def run(tmp_path):
    for name in ("build", "bench"):
        (tmp_path / name).symlink_to(ROOT / name)

    def run(*command, **options):
        environment = {**os.environ, "CONVJIT_CACHE_DIR": ""}
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_ci_runs_the_set_up_commands():
    commands = {line.split()[0] for line in examples("sh")[0].splitlines()}
    assert commands <= set((ROOT / ".ci/run").read_text().splitlines())


def test_the_commands(run, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 2, 3, 3), np.float32))
    np.save(tmp_path / "w.npy", np.ones((1, 2, 3, 3), np.float32))
    _, commands = examples("sh")
    printed = run("bash", "-e", input=commands)
    assert np.load(tmp_path / "y.npy").tolist() == [[[[8, 12, 8], [12, 18, 12], [8, 12, 8]]]]
    assert "3 passed, 0 failed" in printed and "wgmma.mma_async" in printed


def test_the_python_examples(run):
    one_line, arrays = examples("python")
    checks = """
import torch
layer = torch.nn.Conv2d(3, 4, 3)
layer(torch.ones(1, 3, 5, 5)).sum().backward()
assert convjit._native.served() == (1, 1) and (layer.weight.grad == 9).all()
assert y.shape == (8, 16, 32, 32) and y[0, 0, :2, :2].tolist() == [[12, 18], [18, 27]]
assert (z == 27).all() and (total == 27 * 30 * 30).all()
"""
    run(sys.executable, "-", input=one_line + arrays + checks)


def test_the_cpp_example(run):
    (example,) = examples("cpp")
    linking = [f"-L{ROOT}/build", f"-Wl,-rpath,{ROOT}/build", "-lconvjit"]
    run(
        os.environ.get("CXX", "c++"), "-std=c++20", f"-I{ROOT}/include", "-xc++", "-", *linking, input=example
    )
    run("./a.out")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert f"(docs/{page.name})" in PAGES[0].read_text() or page == PAGES[0]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"

"""Runs the built program, with a cache of each test's own."""

import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(os.environ.get("CONVJIT_PROGRAM", Path(__file__).parents[2] / "build/convjit")).resolve()


class Program:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"

    def start(self, *words, env=None, **options):
        environment = {
            **os.environ,
            "CONVJIT_CACHE_DIR": str(self.cache),
            "CONVJIT_VERBOSE": "",
            **(env or {}),
        }
        return subprocess.Popen(
            [PROGRAM, *map(str, words)],
            cwd=self.folder,
            env={name: value for name, value in environment.items() if value is not None},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def __call__(self, *words, code=0, **options):
        process = self.start(*words, **options)
        out, err = process.communicate(timeout=300)
        assert process.returncode == code, out + err
        return subprocess.CompletedProcess(words, code, out, err)

    def logged(self, kind, *words, env=None, **options):
        """The rest of each log line that starts with `kind`."""
        log = self(*words, env={"CONVJIT_VERBOSE": "1", **(env or {})}, **options).stderr
        prefix = f"convjit: {kind} "
        return [line.removeprefix(prefix) for line in log.splitlines() if line.startswith(prefix)]


@pytest.fixture
def convjit(tmp_path):
    return Program(tmp_path)

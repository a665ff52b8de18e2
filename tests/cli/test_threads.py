"""Kernels are timed on the threads that the program names."""

import os
import re

import pytest
from conftest import PROGRAM

LAYER = "mb2ic32oc32_ih14kh3"
# OpenMP then prints a line for each thread of a team as it starts.
TEAMS = {"OMP_NUM_THREADS": "3", "OMP_DISPLAY_AFFINITY": "true", "OMP_AFFINITY_FORMAT": "thread %n of %N"}


@pytest.mark.parametrize(
    "words", [["bench"], ["bench", "--in-process"], ["tune", "--table=table", "--candidates=2"]], ids=" ".join
)
def test_kernels_run_on_every_thread(convjit, words):
    if b"GOMP_parallel" not in PROGRAM.read_bytes():
        pytest.skip("this build has no OpenMP teams")
    log = convjit(*words, "--device=cpu", LAYER, env=TEAMS).stderr
    assert set(re.findall(r"thread (\d+) of (\d+)", log)) == {("0", "3"), ("1", "3"), ("2", "3")}


def test_the_variable_sets_the_count_and_the_default_fits_the_process(convjit):
    def threads(count):
        listing = convjit("devices", env={"OMP_NUM_THREADS": count}).stdout
        return int(re.search(r"^cpu .* (\d+) threads", listing, re.MULTILINE)[1])

    assert threads("5") == 5
    assert 1 <= threads(None) <= len(os.sched_getaffinity(0))

"""What was released keeps working: scripts/test runs these examples, and plans every entry of this table.

Before you change one of the files, copy it into this folder, and have the same test run the copy too.
"""

import hashlib
from pathlib import Path

import pytest

DIGESTS = {
    "examples/c/smooth.c": "7bbc81cef5930bdb",
    "examples/cpp/edges.cpp": "440926ba8d1b921e",
    "examples/cpp/packed_weights.cpp": "a707d8ed70142a57",
    "examples/python/sharpen.py": "adb193e0e794091e",
    "tests/released/classify.py": "cabe8cb6cd060902",
    "tests/released/builtin_table.txt": "c240375bffdf705d",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_the_tested_file_is_the_released_one(name):
    contents = (Path(__file__).parents[2] / name).read_bytes()
    assert hashlib.sha256(contents).hexdigest()[:16] == DIGESTS[name], __doc__

"""The shared library exports its interface and nothing else."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_it_exports_only_its_own_symbols_and_all_of_the_c_header():
    command = [
        "nm",
        "--dynamic",
        "--defined-only",
        "--demangle",
        "--format=just-symbols",
        ROOT / "build/libconvjit.so",
    ]
    names = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    own = re.compile(
        r"convjit_\w+$|convjit::v1::|(typeinfo|typeinfo name|vtable) for convjit::Error|convjit::Error::"
    )
    assert [name for name in names if not own.match(name)] == []
    declared = re.findall(r"\b(convjit_\w+)\(", (ROOT / "include/convjit/convjit.h").read_text())
    assert {name for name in names if name.startswith("convjit_")} == set(declared)

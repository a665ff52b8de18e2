#!/usr/bin/env python3
"""Compares the tilings and the generated code of two versions, over a broad corpus. It needs no device.

    scripts/compare_kernels.py HEAD build/convjit    # what the uncommitted work changes
    scripts/compare_kernels.py build/convjit         # prints the corpus's tilings and code

A version is a commit, which is built in build/kernels, or a convjit program. The exit status is 1 if any
problem differs.
"""

import argparse
import difflib
import hashlib
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STORE = ROOT / "build/kernels"
SUITES = [f"--batch={path}" for path in sorted((ROOT / "bench/suites").glob("*.txt"))]
FEW = [word for word in SUITES if Path(word).stem in ("grouped", "irregular")]
ALL_DIRECTIONS = "--dir=FWD_D,BWD_D,BWD_W"
NHWC = "--stag=nhwc --wtag=ohwi --dtag=nhwc"
NCHW = "--stag=nchw --wtag=oihw --dtag=nchw"
VARIANTS = [
    f"{ALL_DIRECTIONS} --dt=f32 --attr-fpmath=tf32 {NHWC}",
    f"--dir=FWD_B,BWD_WB --dt=f16 {NCHW}",
    "--dir=FWD_B --dt=u8:s8:u8 --attr-zero-points=src:common:3 --attr-post-ops=relu",
    "--dir=FWD_B --dt=bf16 --attr-post-ops=sum+relu",
    "--deconv --dir=FWD_D --dt=f32",
]
# The first line of each kernel, which holds the options that repeat it.
HEADING = re.compile(r"^(?://|;) (--target=.*) --tiling=(\S+)\n", re.MULTILINE)


def corpus() -> Iterator[list[str]]:
    """The arguments of each `convjit emit`."""
    for layout in (NHWC, NCHW):
        yield [*f"--target=sm_90a {ALL_DIRECTIONS} --dt=bf16 {layout}".split(), *SUITES]
    targets = {"bf16": "sm_90a sm_80 xe-hpg xe-hpc", "f32": "avx512 avx2"}
    for scalar, names in targets.items():
        for target in names.split():
            untuned = f"--no-builtin-table --target={target}"
            for layout in (NHWC, NCHW):
                yield [*f"{untuned} {ALL_DIRECTIONS} --dt={scalar} {layout}".split(), *SUITES]
            for variant in VARIANTS:
                yield [*f"{untuned} {variant}".split(), *FEW]
    for target in ("neon", "xe-lp", "xe2", "opencl"):
        yield [*f"--target={target} {ALL_DIRECTIONS} --dt=f16 {NHWC}".split(), *FEW]
    for target in ("sm_90a", "avx512"):
        for variant in ("--dt=f8_e4m3", "--dt=f64", "--dt=f32 --alg=auto"):
            yield [*f"--target={target} {ALL_DIRECTIONS} {variant}".split(), *FEW]
        yield [f"--target={target}", f"--batch={ROOT / 'tests/data/types.txt'}"]


def program_of(version: str) -> Path:
    if Path(version).is_file():
        return Path(version).resolve()
    git = ["git", "-C", str(ROOT)]
    commit = subprocess.check_output([*git, "rev-parse", "--verify", f"{version}^{{commit}}"], text=True)
    program = STORE / f"convjit-{commit.strip()}"
    if not program.exists():
        tree = STORE / "tree"
        shutil.rmtree(tree, ignore_errors=True)
        tree.mkdir(parents=True)
        archive = subprocess.check_output([*git, "archive", commit.strip()])
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        script = "source scripts/setup.sh && configure && build --target convjit"
        subprocess.run(["bash", "-c", script], cwd=tree, stdout=sys.stderr, check=True)
        shutil.move(tree / "build/convjit", program)
    return program


def emit(program: Path, arguments: list[str]) -> str:
    return subprocess.check_output([program, "emit", *arguments], text=True)


def survey(program: Path) -> dict[str, list[str]]:
    """The tiling of each problem and a digest of its code. A program is surveyed only once."""
    identity = hashlib.sha256(program.read_bytes() + repr(list(corpus())).encode()).hexdigest()
    saved = STORE / f"{identity}.json"
    if not saved.exists():
        found: dict[str, list[str]] = {}
        for arguments in corpus():
            prefix = "--no-builtin-table " if "--no-builtin-table" in arguments else ""
            parts = HEADING.split(emit(program, arguments))[1:]
            for problem, tiling, code in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
                entry = found.setdefault(prefix + problem, [tiling, ""])
                entry[1] = hashlib.sha256((entry[1] + code).encode()).hexdigest()
        STORE.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(found))
    return dict(json.loads(saved.read_text()))


def compare(old: Path, new: Path, show_code: bool) -> int:
    before, after = survey(old), survey(new)
    changed = [problem for problem in before | after if before.get(problem) != after.get(problem)]
    for problem in changed:
        tilings = [side.get(problem, ["(absent)"])[0] for side in (before, after)]
        print(problem)
        if tilings[0] != tilings[1]:
            print(f"  - {tilings[0]}\n  + {tilings[1]}")
        elif show_code:
            texts = [emit(program, problem.split()).splitlines(keepends=True) for program in (old, new)]
            sys.stdout.writelines(difflib.unified_diff(texts[0], texts[1], str(old), str(new)))
        else:
            print("  has the same tiling, and other code")
    print(f"{len(changed)} of {len(before | after)} problems differ")
    return 1 if changed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old")
    parser.add_argument("new", nargs="?")
    parser.add_argument("--code", action="store_true", help="show how the code of an equal tiling differs")
    args = parser.parse_args()
    old = program_of(args.old)
    if args.new is not None:
        return compare(old, program_of(args.new), args.code)
    for arguments in corpus():
        sys.stdout.write(emit(old, arguments))
    return 0


if __name__ == "__main__":
    sys.exit(main())

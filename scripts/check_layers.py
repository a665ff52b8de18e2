#!/usr/bin/env python3
"""Checks that each stage includes only the stages that it links in cmake/Stages.cmake, that tiling/,
plan/ and lower/ name no direction and lower/ no target, and that no two headers define the same type."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

STAGE = re.compile(r"^convjit_stage\((\w+)\s+(\S+)([^)]*)\)", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')
NAMESPACE = re.compile(r"^namespace ([\w:]+) \{", re.MULTILINE)
TYPE = re.compile(r"^(?:struct|class|enum class) (\w+)(?: [^;{]*)?\{", re.MULTILINE)
DIRECTION = r"\bDirection\b|\.direction\b|(?<!std::)forward|backward|(?<![a-z])(fwd|bwd)(?![a-z])"
TARGET = r"\bFamily\b|\.family\b|target(\(\))?(\.|->)name\b|sm_\d|avx|neon|cuda|opencl|hopper|is_[cg]pu"
MUST_NOT_NAME = {
    "tiling": ("a direction", DIRECTION),
    "plan": ("a direction", DIRECTION),
    "lower": ("a direction or a target", f"{DIRECTION}|{TARGET}"),
}


def reachable_folders(stages_cmake: str) -> dict[str, set[str]]:
    """For each stage's folder, the folders that it may include."""
    by_name: dict[str, set[str]] = {"base": {"convjit"}}
    by_folder = {}
    for name, folder, linked in STAGE.findall(stages_cmake):
        by_name[name] = by_folder[folder] = {folder}.union(*(by_name[other] for other in linked.split()))
    return by_folder


def owner(path: str, folders: dict[str, set[str]]) -> str:
    """The innermost stage folder that holds `path`, or else its first part."""
    return max((f for f in folders if path.startswith(f + "/")), key=len, default=path.split("/")[0])


def find_breaches(root: Path) -> Iterator[str]:
    allowed = reachable_folders((root / "cmake/Stages.cmake").read_text())
    for file in sorted(f for f in (root / "src").rglob("*") if f.suffix in (".h", ".cpp")):
        path = file.relative_to(root / "src").as_posix()
        stage = owner(path, allowed)
        if stage not in allowed:
            yield f"src/{path}: belongs to no stage of cmake/Stages.cmake"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            included = INCLUDE.match(line)
            if included and owner(included[1], allowed) not in allowed[stage]:
                yield f"src/{path}:{number}: {stage}/ may not include {included[1]}"
            if stage in MUST_NOT_NAME:
                what, pattern = MUST_NOT_NAME[stage]
                if named := re.search(pattern, line.split("//")[0], re.IGNORECASE):
                    yield f"src/{path}:{number}: {stage}/ names {what}: '{named[0]}'"


def find_twins(root: Path) -> Iterator[str]:
    """Stages that never include each other compile such types, and the linker then mixes up their code."""
    homes: dict[str, Path] = {}
    for file in sorted((root / "src").rglob("*.h")):
        text = file.read_text()
        for found in TYPE.finditer(text):
            name = "::".join([*NAMESPACE.findall(text, 0, found.start())[-1:], found[1]])
            if homes.setdefault(name, file) != file:
                yield f"{file.relative_to(root)}: {name} is also defined in {homes[name].relative_to(root)}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    breaches = [*find_breaches(root), *find_twins(root)]
    print("\n".join(breaches) or "the layering holds")
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())

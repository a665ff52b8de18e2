#!/usr/bin/env python3
"""Checks that each stage includes only the stages that it links in cmake/Stages.cmake, that it does not use
the words that RULES deny it, and that no two headers define the same type."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

STAGE = re.compile(r"^convjit_stage\((\w+)\s+(\S+)([^)]*)\)", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')
NAMESPACE = re.compile(r"^namespace ([\w:]+) \{", re.MULTILINE)
TYPE = re.compile(r"^(?:struct|class|enum class) (\w+)(?: [^;{]*)?\{", re.MULTILINE)
# What is denied, its pattern, and the stages that it is denied to.
RULES = [
    (
        "names a direction",
        r"\bDirection\b|\.direction\b|(?<!std::)forward|backward|(?<![a-z])(fwd|bwd)(?![a-z])",
        {"tiling", "outline", "plan", "schemes", "model", "lower"},
    ),
    ("treats a weight gradient apart", r"is_weight_gradient", {"outline", "plan", "lower"}),
    (
        "names a target",
        r"\bFamily::|target_?(\(\))?\.family\b|sm_\d|avx|neon|cuda|opencl|hopper",
        {"tiling", "outline", "plan", "schemes", "model", "lower"},
    ),
    ("asks for the kind of device", r"is_[cg]pu|target(\(\))?(\.|->)name\b", {"lower"}),
    (
        "tells a CPU by a count; ask Target::is_cpu",
        r"target_?(\(\))?\.(lanes|max_threads) *(==|!=|>) *1\b",
        {"ir", "tiling", "outline", "plan", "schemes", "model", "search", "lower"},
    ),
    (
        "tells an instruction by its rows; ask its record",
        r"(\.|->)rows *[=!]= *\d\d?\b|Binding::Rows\) *[=!]= *(8|16|64)\b",
        {"tiling", "outline", "plan", "schemes", "model", "search", "lower"},
    ),
    (
        "counts registers or shared memory; ask outline/",
        r"(registers|shared_bytes)_per_unit",
        {"tiling", "plan", "schemes", "model", "search", "lower"},
    ),
]


def reachable_folders(stages_cmake: str) -> dict[str, set[str]]:
    """For each stage's folder, the folders that it may include."""
    by_name: dict[str, set[str]] = {"base": {"convjit", "data"}}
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
            for what, pattern, stages in RULES:
                if stage in stages and (found := re.search(pattern, line.split("//")[0], re.IGNORECASE)):
                    yield f"src/{path}:{number}: {stage}/ {what}: '{found[0]}'"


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

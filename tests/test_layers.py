"""scripts/check_layers.py finds what it is there to find."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("path", "line", "breach"),
    [
        ("ir/passes/a.cpp", '#include "expr/expr.h"', None),
        ("expr/a.cpp", '#include "layout/layout.h"', "expr/ may not include"),
        ("backend/cuda/a.h", '#include "problem/problem.h"', "may not include"),
        ("backend/sim/a.h", '#include "backend/cpu/backend.h"', "may not include"),
        ("lower/a.cpp", "f(std::forward<T>(x));  // as in backward data", None),
        ("lower/a.cpp", "if (d == Direction::Forward) {}", "names a direction"),
        ("lower/a.cpp", 'if (name == "sm_90a") {}', "names a target"),
        ("lower/a.cpp", "if (target.is_cpu()) {}", "asks for the kind of device"),
        ("plan/a.cpp", "if (target.is_cpu()) {}", None),
        ("plan/result/a.cpp", "if (frame.target.lanes == 1) {}", "tells a CPU by a count"),
        ("schemes/a.cpp", "if (matrix->rows == 64) {}", "tells an instruction by its rows"),
        ("model/a.cpp", "n = target.registers_per_unit / threads;", "counts registers"),
        ("schemes/a.cpp", "if (shape.is_weight_gradient()) {}", None),
        ("outline/a.cpp", "if (shape.is_weight_gradient()) {}", "treats a weight gradient apart"),
        ("tiling/a.cpp", "if (problem.direction == d) {}", "tiling/ names a direction"),
        ("plan/a.cpp", "if (d == Direction::Forward) {}", "plan/ names a direction"),
        ("plan/a.cpp", 'reject("{} has none", plan.target.name);', None),
        ("ir/a.h", "namespace convjit {\nstruct Twin : Base {};", "convjit::Twin is also defined"),
        ("ir/a.h", "namespace convjit::ir {\nstruct Twin {};", None),
        ("stray/a.cpp", "", "no stage"),
    ],
)
def test_breaches(tmp_path, path, line, breach):
    shutil.copytree(ROOT / "cmake", tmp_path / "cmake")
    (tmp_path / "src/gemm").mkdir(parents=True)
    (tmp_path / "src/gemm/twin.h").write_text("namespace convjit {\nclass Twin {};")
    file = tmp_path / "src" / path
    file.parent.mkdir(parents=True)
    file.write_text(line)
    command = [sys.executable, ROOT / "scripts/check_layers.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == (1 if breach else 0)
    assert (breach or "holds") in result.stdout

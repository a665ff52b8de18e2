"""The `convjit` command, which is a program inside the package. ONNX models are read here for it."""

import os
import signal
import sys
from pathlib import Path

_BAD_INPUT = 2


def _as_batch(path: str, others: list[str]) -> str:
    """The option that gives the program the model's layers, from a file in memory."""
    from ._onnx import batch_of

    outputs = ["/dev/stdout", *(one.partition("=")[2] for one in others if not one.startswith("--batch="))]
    if any(os.path.exists(one) and os.path.samefile(one, path) for one in outputs):
        raise ValueError("the command would write over it")
    descriptor = os.memfd_create("layers", 0)
    Path(f"/dev/fd/{descriptor}").write_text(batch_of(path))
    return f"--batch=/dev/fd/{descriptor}"


def main() -> None:
    arguments = sys.argv[1:]
    for i, argument in enumerate(arguments):
        path = argument.removeprefix("--batch=")
        if path.lower().endswith(".onnx") and not path.startswith("-"):
            try:
                arguments[i] = _as_batch(path, arguments)
            except (ImportError, OSError, ValueError) as error:
                print(f"convjit: cannot read {path}: {error}", file=sys.stderr)
                sys.exit(_BAD_INPUT)
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "lib" / "convjit", ["convjit", *arguments])


if __name__ == "__main__":
    main()

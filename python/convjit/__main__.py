"""The `convjit` command, which is a program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "lib" / "convjit", ["convjit", *sys.argv[1:]])


if __name__ == "__main__":
    main()

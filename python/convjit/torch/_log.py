"""The lines that say which convolutions went where, beside the library's own under CONVJIT_VERBOSE."""

import functools
import os
import sys


@functools.lru_cache(maxsize=8192)
def _print_once(text: str) -> None:
    print(f"convjit: torch: {text}", file=sys.stderr, flush=True)


def note(text: str) -> None:
    if os.environ.get("CONVJIT_VERBOSE", "") not in ("", "0"):
        _print_once(text)

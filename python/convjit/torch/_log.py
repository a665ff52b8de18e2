"""The lines that say which convolutions went where, beside the library's own under CONVJIT_VERBOSE."""

import functools
import os
import sys


@functools.lru_cache(maxsize=8192)
def _print_once(text: str) -> None:
    print(f"convjit: torch: {text}", file=sys.stderr, flush=True)


def is_on() -> bool:
    return os.environ.get("CONVJIT_VERBOSE", "") not in ("", "0")


def note(text: str) -> None:
    if is_on():
        _print_once(text)

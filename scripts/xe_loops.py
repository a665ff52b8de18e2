#!/usr/bin/env python3
"""Holds the main loop of an Xe kernel to limits. It reads what scripts/xe_listing prints.

The main loop is the longest of those that multiply and hold no other such loop. Counts are static, so they
include the prefetches that most turns skip.
"""

import argparse
import re
import sys
from collections.abc import Iterable

MULTIPLY = re.compile(r"\b(dpasw?\.\w+ \(\d+\|M0\) +\S+ +r|mad \((8|16)\|M\d+\) +\S+:f )")
JUMP = re.compile(r"\b(jmpi|goto|while)\b")
# A message's header is narrower than a row of a dpas's operand.
WIDE_MOVE = re.compile(r"\bmov \((16|32)\|M\d+\) +r\S+ +r")


def main_loop(listing: Iterable[str]) -> list[str]:
    code: list[str] = []
    labels: dict[str, int] = {}
    loops: list[range] = []
    for line in filter(None, (line.partition("//")[0].strip() for line in listing)):
        if line.endswith(":"):
            labels[line[:-1]] = len(code)
            continue
        code.append(line)
        starts = [labels[word] for word in line.split() if word in labels] if JUMP.search(line) else []
        if starts and any(map(MULTIPLY.search, code[starts[0] :])):
            loops.append(range(starts[0], len(code)))
    inner = [
        loop
        for loop in loops
        if not any(one != loop and one.start in loop and one.stop <= loop.stop for one in loops)
    ]
    if not inner:
        sys.exit("no loop multiplies")
    longest = max(inner, key=len)
    return code[longest.start : longest.stop]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("most", type=float, help="instructions for each dpas or vector multiply-add")
    parser.add_argument("--no-copies", action="store_true", help="also refuse moves of whole registers")
    options = parser.parse_args()
    loop = main_loop(sys.stdin)
    multiplies = sum(bool(MULTIPLY.search(line)) for line in loop)
    copies = sum(bool(WIDE_MOVE.search(line)) for line in loop)
    print(f"{len(loop)} instructions for {multiplies} multiplies, and {copies} wide moves")
    sys.exit(len(loop) > options.most * multiplies or (options.no_copies and copies > 0))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Turns the CSV of compare_cudnn.py into the tables of docs/performance.md, and into its chart."""

import argparse
import csv
import statistics
from collections.abc import Iterable
from pathlib import Path

Row = dict[str, str]
LAYOUTS = {"nhwc": "#1f6fb2", "nchw": "#e08a1e"}


def ratio(rows: Iterable[Row], above: str = "pytorch_us", below: str = "us") -> float:
    return statistics.geometric_mean(float(row[above]) / float(row[below]) for row in rows)


def where(rows: list[Row], **wanted: str) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def print_tables(groups: dict[str, list[Row]], layouts: list[str], loss: float) -> None:
    columns = [f"{layout.upper()}{what}" for layout in layouts for what in ("", ", of floor")]
    columns.append("NHWC, no table")
    print("| | " + " | ".join(columns) + " |\n|---|" + "---|" * len(columns))
    for name, rows in groups.items():
        cells = []
        for layout in layouts:
            some = where(rows, layout=layout)
            cells += [f"{ratio(some):.2f}", f"{ratio(some, 'floor_us'):.0%}"]
        untuned = where(rows, layout="nhwc")
        cells.append(f"{ratio(untuned, below='model_us'):.2f}" if untuned else "")
        print(f"| {name} | " + " | ".join(cells) + " |")
    print("\n| Layer | Layout | Direction | PyTorch, µs | convjit, µs | Ratio |\n|---|---|---|---|---|---|")
    for row in sorted(groups["all"], key=lambda row: ratio([row])):
        if ratio([row]) < loss:
            times = f"{float(row['pytorch_us']):.1f} | {float(row['us']):.1f} | {ratio([row]):.2f}"
            print(f"| {row['name']} | {row['layout'].upper()} | {row['dir']} | {times} |")


def chart(groups: dict[str, list[Row]], layouts: list[str]) -> str:
    left, top, pitch, bar = 90, 34, 34, 13
    scale = 480 / max(ratio(where(rows, layout=layout)) for rows in groups.values() for layout in layouts)
    height = top + pitch * len(groups) + 20
    parts = [f'<rect width="640" height="{height}" fill="white"/>']
    parts.append(f'<text x="{left}" y="18">PyTorch time / convjit time</text>')
    for j, layout in enumerate(layouts):
        parts.append(f'<text x="{420 + 60 * j}" y="18" fill="{LAYOUTS[layout]}">{layout.upper()}</text>')
    for i, (name, rows) in enumerate(groups.items()):
        parts.append(f'<text x="{left - 8}" y="{top + pitch * i + 17}" text-anchor="end">{name}</text>')
        for j, layout in enumerate(layouts):
            value, y = ratio(where(rows, layout=layout)), top + pitch * i + bar * j
            size = f'width="{value * scale:.0f}" height="{bar - 1}"'
            parts.append(f'<rect x="{left}" y="{y}" {size} fill="{LAYOUTS[layout]}"/>')
            parts.append(f'<text x="{left + value * scale + 4:.0f}" y="{y + 10}">{value:.2f}</text>')
    even = f"{left + scale:.0f}"
    parts.append(f'<path d="M{even} {top - 4}V{height - 22}" stroke="black" stroke-dasharray="3"/>')
    parts.append(f'<text x="{even}" y="{height - 8}" text-anchor="middle">equal</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" font-family="sans-serif"'
    return head + ' font-size="12">\n' + "\n".join(parts) + "\n</svg>\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    parser.add_argument("--loss", type=float, default=0.95, help="list the cases under this ratio")
    args = parser.parse_args()
    with args.table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    layouts = [layout for layout in LAYOUTS if where(rows, layout=layout)]
    suites = {suite: where(rows, suite=suite) for suite in sorted({row["suite"] for row in rows})} | {
        "all": rows
    }
    directions = {name: where(rows, dir=name) for name in dict.fromkeys(row["dir"] for row in rows)}
    print_tables(suites | directions, layouts, args.loss)
    if args.chart:
        args.chart.write_text(chart(suites, layouts))


if __name__ == "__main__":
    main()

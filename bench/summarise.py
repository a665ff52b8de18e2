#!/usr/bin/env python3
"""Turns the CSV of compare_cudnn.py or torch_compare.py into the tables and charts of docs/performance.md."""

import argparse
import csv
import statistics
from collections.abc import Iterable
from pathlib import Path

Row = dict[str, str]
LAYOUTS = ("nhwc", "nchw")
COLOURS = ("#1f6fb2", "#e08a1e")


def ratio(rows: Iterable[Row], above: str = "pytorch_us") -> float:
    return statistics.geometric_mean(float(row[above]) / float(row["us"]) for row in rows)


def where(rows: list[Row], **wanted: str) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def print_tables(groups: dict[str, list[Row]], layouts: list[str], loss: float) -> None:
    columns = [f"{layout.upper()}{what}" for layout in layouts for what in ("", ", of floor")]
    print("| | " + " | ".join(columns) + " |\n|---|" + "---|" * len(columns))
    for name, rows in groups.items():
        cells = []
        for layout in layouts:
            some = where(rows, layout=layout)
            cells += [f"{ratio(some):.2f}", f"{ratio(some, 'floor_us'):.0%}"]
        print(f"| {name} | " + " | ".join(cells) + " |")
    print("\n| Layer | Layout | Direction | PyTorch, µs | convjit, µs | Ratio |\n|---|---|---|---|---|---|")
    for row in sorted(groups["all"], key=lambda row: ratio([row])):
        if ratio([row]) < loss:
            times = f"{float(row['pytorch_us']):.1f} | {float(row['us']):.1f} | {ratio([row]):.2f}"
            print(f"| {row['name']} | {row['layout'].upper()} | {row['dir']} | {times} |")


def chart(title: str, ratios: dict[str, dict[str, float]]) -> str:
    """A group of bars for each of `ratios`, whose inner keys are the legend."""
    left, top, pitch, bar = 110, 34, 34, 13
    scale = 480 / max(max(bars.values()) for bars in ratios.values())
    height = top + pitch * len(ratios) + 20
    parts = [f'<rect width="640" height="{height}" fill="white"/>', f'<text x="{left}" y="18">{title}</text>']
    for j, series in enumerate(next(iter(ratios.values()))):
        parts.append(f'<text x="{420 + 80 * j}" y="18" fill="{COLOURS[j]}">{series}</text>')
    for i, (name, bars) in enumerate(ratios.items()):
        parts.append(f'<text x="{left - 8}" y="{top + pitch * i + 17}" text-anchor="end">{name}</text>')
        for j, value in enumerate(bars.values()):
            y = top + pitch * i + bar * j
            size = f'width="{value * scale:.0f}" height="{bar - 1}"'
            parts.append(f'<rect x="{left}" y="{y}" {size} fill="{COLOURS[j]}"/>')
            parts.append(f'<text x="{left + value * scale + 4:.0f}" y="{y + 10}">{value:.2f}</text>')
    even = f"{left + scale:.0f}"
    parts.append(f'<path d="M{even} {top - 4}V{height - 22}" stroke="black" stroke-dasharray="3"/>')
    parts.append(f'<text x="{even}" y="{height - 8}" text-anchor="middle">equal</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" font-family="sans-serif"'
    return head + ' font-size="12">\n' + "\n".join(parts) + "\n</svg>\n"


def summarise_layers(rows: list[Row], loss: float) -> str:
    layouts = [layout for layout in LAYOUTS if where(rows, layout=layout)]
    suites = {suite: where(rows, suite=suite) for suite in sorted({row["suite"] for row in rows})}
    suites["all"] = rows
    directions = {name: where(rows, dir=name) for name in dict.fromkeys(row["dir"] for row in rows)}
    print_tables(suites | directions, layouts, loss)
    ratios = {
        name: {layout.upper(): ratio(where(some, layout=layout)) for layout in layouts}
        for name, some in suites.items()
    }
    return chart("PyTorch time / convjit time", ratios)


def summarise_models(rows: list[Row]) -> str:
    ratios = {}
    for model in dict.fromkeys(row["model"] for row in rows):
        ms = {(row["mode"], row["side"]): float(row["ms"]) for row in where(rows, model=model)}
        peer = ms["compiled", "torch"]
        ratios[model] = {"back end": peer / ms["compiled", "backend"]}
        times = " | ".join(f"{time:.{1 if time >= 10 else 2}f}" for time in ms.values())
        print(f"| `{model}` | {times} | {ratios[model]['back end']:.2f} |")
    return chart("torch.compile time / convjit time", ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    parser.add_argument("--loss", type=float, default=0.95, help="list the cases under this ratio")
    args = parser.parse_args()
    with args.table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    svg = summarise_models(rows) if "model" in rows[0] else summarise_layers(rows, args.loss)
    if args.chart:
        args.chart.write_text(svg)


if __name__ == "__main__":
    main()

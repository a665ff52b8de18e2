#!/usr/bin/env python3
"""Says how far the cost model's choice is from the fastest candidate that `convjit tune --log` timed."""

import argparse
import csv
import statistics
from collections import defaultdict
from pathlib import Path

Row = dict[str, str]


def timed_rows(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["status"] in ("ok", "slow")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+", help="of reruns, a tiling's least time counts")
    parser.add_argument(
        "--chosen",
        type=Path,
        help="the CSV of `convjit bench --no-builtin-table`, which also moves on from spills; "
        "by default the choice is the log's first rank",
    )
    parser.add_argument("--worst", type=int, default=5, help="how many problems to list")
    args = parser.parse_args()
    trials: dict[str, list[Row]] = defaultdict(list)
    slowest_first = sorted(
        (row for log in args.logs for row in timed_rows(log)), key=lambda row: -float(row["us"])
    )
    for row in {(row["problem"], row["tiling"]): row for row in slowest_first}.values():
        trials[row["problem"]].append(row)
    first = {row["problem"]: row for rows in trials.values() for row in rows if row["rank"] == "0"}
    chosen = {row["problem"]: row for row in timed_rows(args.chosen)} if args.chosen else first

    results = []
    for problem, rows in trials.items():
        # Where the tuner timed the choice too, both times come from one run.
        own = next((row for row in rows if row["tiling"] == chosen[problem]["tiling"]), chosen[problem])
        best = min([*rows, own], key=lambda row: float(row["us"]))
        results.append((float(own["us"]) / float(best["us"]), problem, own, best))
    results.sort(key=lambda result: -result[0])
    for regret, problem, *pair in results[: args.worst]:
        print(f"{regret:.2f}{problem}")
        for row in pair:
            print(f"  {float(row['us']):.1f} us, predicted {float(row['predicted_us']):.1f}: {row['tiling']}")
    counts = sorted(map(len, trials.values()))
    print(
        f"{len(results)} problems, with {counts[0]} to {counts[-1]} candidates timed "
        f"({sum(count < 30 for count in counts)} with under 30): the model's choice takes "
        f"{statistics.geometric_mean(result[0] for result in results):.3f} times the best in the geometric "
        f"mean, and {results[0][0]:.2f} at worst"
    )


if __name__ == "__main__":
    main()

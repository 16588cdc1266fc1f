"""Prints the table of docs/performance.md: `python benchmarks/speed.py [SECTION]... --data FOLDER`.

It needs the `peers` extra, Linux, and an idle machine. FOLDER holds `wider` and `wider-eval`, as for the tests.
"""

import argparse
import os
from pathlib import Path

from matplotlib.figure import Figure

from commands import ceiling, pictures, scoring, start_up
from exported import exported
from inference import detection, papers
from measuring import AGREEMENT
from single_ops import convolutions, ops
from training_step import growth, threads, training

SECTIONS = {
    each.__name__: each
    for each in (
        ceiling,
        training,
        threads,
        growth,
        pictures,
        detection,
        papers,
        exported,
        convolutions,
        ops,
        start_up,
        scoring,
    )
}


def chart(rows, path):
    rows = [row for row in rows if row.what.startswith(("Training", "One image"))][::-1]
    figure = Figure(figsize=(8, 0.8 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for peer in dict.fromkeys(row.peer for row in reversed(rows)):
        places = [i for i, row in enumerate(rows) if row.peer == peer]
        axes.bar_label(axes.barh(places, [rows[i].ratio for i in places], label=peer), fmt=" %.2f×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(yticks=range(len(rows)), yticklabels=[row.what for row in rows], xlabel="minidet's speed, over the peer's")
    axes.margins(x=0.12, y=0.02)
    axes.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), default=os.environ.get("MINIDET_DATA", "."))
    parser.add_argument("--compile", action="store_true", help="time torch.compile too, which takes minutes to start")
    parser.add_argument("--precision", choices=list(AGREEMENT), default="float32", help="of training and detection")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="of the convolutions' shapes")
    parser.add_argument("--verbose", action="store_true", help="print every single op")
    parser.add_argument("--chart", metavar="FILE")
    options, rows = parser.parse_args(), []
    print("| what | minidet | peer | its figure | minidet's lead |\n| --- | --- | --- | --- | --- |")
    for name in options.sections or SECTIONS:
        for row in SECTIONS[name](options):
            print(row, flush=True)
            rows.append(row)
    if options.chart:
        chart(rows, options.chart)

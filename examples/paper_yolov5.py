"""Repeat the YOLOv5 paper's experiment: yolov5 against yolov5-eiou, on 20 WIDER FACE images from each event.

It takes about a day on two cores. Run the same command again to carry on.
"""

import argparse
import csv
import logging
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import minidet as md

PAPER = {"mAP50": (83.5, 84.1), "mAP50:95": (39.8, 40.3), "precision": (86.08, 88.28), "final loss": ("-", 0.013)}
RECIPE = {
    "epochs": 300,
    "size": 608,
    "optimizer": "sgd",
    "warm_up": 183,  # three epochs
    "source_size": 0,
    "scale": 0.5,
    "mosaic": 1,
    "crop": 0,
    "focus": 0,
    "objectness_gain": (608 / 640) ** 2,
    "noise": 0.1,  # the paper names these three, and gives no strengths
    "cutout": 0.1,
    "erasing": 0.1,
}
QUICK = {"epochs": 2, "size": 96, "batch": 4}


def make_sample(wider: Path, folder: Path, each_event: int, seed: int) -> None:
    """Copy images of WIDER's train split into a new dataset, four fifths to train on and a fifth to test."""
    dataset, events, rng = md.data.open_dataset(wider, "train"), defaultdict(list), np.random.default_rng(seed)
    for index, name in enumerate(dataset.names):
        events[name.split("/")[0]].append(index)
    chosen = rng.permutation([index for each in events.values() for index in rng.permutation(each)[:each_event]])
    (folder / "wider_face_split").mkdir(parents=True, exist_ok=True)
    for split, indices in zip(("train", "val"), np.split(chosen, [len(chosen) * 4 // 5])):
        lines = []
        for index in indices:
            copy = folder / f"WIDER_{split}" / "images" / dataset.names[index]
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(dataset.images / dataset.names[index], copy)
            rows = [f"{x1:g} {y1:g} {x2 - x1:g} {y2 - y1:g} 0 0 0 0 0 0" for x1, y1, x2, y2 in dataset.boxes[index]]
            lines += [dataset.names[index], str(len(rows)), *rows]
        (folder / "wider_face_split" / f"wider_face_{split}_bbx_gt.txt").write_text("\n".join(lines) + "\n", "utf-8")


def run(model: str, data: Path, folder: Path, settings: dict) -> list[float]:
    """The last epoch's figures, in the order of PAPER."""
    if (folder / "settings.json").exists():
        md.resume(folder)
    else:
        md.train(data, model, folder, **settings)
    with (folder / "results.csv").open(newline="") as file:
        last = {name: float(value) for name, value in list(csv.DictReader(file))[-1].items()}
    return [last["map50"], last["map50_95"], last["precision"], last["box_loss"] + last["objectness_loss"]]


def main(arguments: argparse.Namespace) -> None:
    out = arguments.out or Path("runs", f"paper-yolov5{'-quick' * arguments.quick}-seed-{arguments.seed}")
    each_event, record = 5 if arguments.quick else 20, out / "sample.txt"
    sample = f"{each_event} images an event from {arguments.wider.resolve()}, with seed {arguments.seed}"
    if not record.exists():
        make_sample(arguments.wider, out / "data", each_event, arguments.seed)
        record.write_text(sample, "utf-8")
    elif record.read_text("utf-8") != sample:
        raise md.InputError(f"{out} holds another experiment: {record.read_text('utf-8')}")
    settings = RECIPE | (QUICK if arguments.quick else {}) | {"seed": arguments.seed, "device": arguments.device}
    models = [name + "-tiny" * arguments.quick for name in ("yolov5", "yolov5-eiou")]
    ours = [run(name, out / "data", out / name, settings) for name in models]

    row = "{:12}{:>18}{:>18}{:>18}{:>18}".format
    print(row("", "paper: yolov5", "yolov5-eiou", f"ours: {models[0]}", models[1]))
    for (name, theirs), *figures in zip(PAPER.items(), *ours):
        print(row(name, *theirs, *(f"{figure:.{3 if 'loss' in name else 2}f}" for figure in figures)))
    print("The paper's images are not ours, so compare the differences. Losses of different formulas do not compare.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wider", type=Path, metavar="WIDER_DIR")
    parser.add_argument("--quick", action="store_true", help="a rehearsal: five images an event, -tiny, two epochs")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("minidet").setLevel(logging.INFO)
    try:
        main(parser.parse_args())
    except (md.InputError, OSError) as error:
        sys.exit(str(error))

"""Train a detector on a dataset."""

import os
import sys
from argparse import Namespace

import minidet as md

from ..errors import InputError
from .options import DATA_HELP, DEVICE_HELP, Add, setting, with_settings
from .printing import print_scores

EXAMPLES = [
    "WIDER_DIR --minutes 15 --out runs/first",
    "pets/data.yaml --weights best.safetensors --freeze backbone --epochs 30",
    "pets --model ghost-yolov3-tiny --set mosaic=0 --set optimizer=sgd",
    "--resume runs/first",
]


def declare(add: Add) -> None:
    add("data", nargs="?", metavar="DATA", help=DATA_HELP)
    models = "yolov5-eiou, yolov5, ghost-yolov3, yolov3, enhanced-ssd, ssd"
    add("--model", metavar="NAME", help=f"{models}, each also with -tiny (default yolov5-eiou-tiny)")
    add("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    add("--epochs", type=int, metavar="N", help="default 100")
    add("--minutes", type=float, metavar="M", help="fit the schedule to this time, in place of --epochs")
    add("--size", type=int, metavar="S", help="the side of a training crop (default 320)")
    add("--batch", type=int, metavar="B", help="default 16")
    add("--accumulate", type=int, metavar="K", help="sum K batches' gradients for each step, to save memory")
    add("--patience", type=int, metavar="N", help="stop after N epochs without a better validation")
    add("--precision", metavar="P", help="float32 (default), or bfloat16 for convolutions' products")
    add("--seed", type=int, metavar="N", help="default 0")
    add("--weights", metavar="F", help="fine-tune this file, or faces; other classes get new heads")
    add("--freeze", metavar="PARTS", help="leave these parts as they are, such as backbone or backbone,neck")
    add("--set", type=setting, action="append", metavar="KEY=VALUE", help="any setting or switch; may be repeated")
    add("--resume", metavar="DIR", help="carry on the run in this folder, on its own --device or another")
    add("--device", help=DEVICE_HELP)


def run(arguments: Namespace) -> None:
    if md.training.world().rank > 0:  # under mpiexec, the first rank speaks for all
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    if "resume" in given:
        if others := sorted(given.keys() - {"resume", "device"}):
            raise InputError(f"--resume uses the run's own settings, so it cannot be given with {', '.join(others)}")
        result = md.resume(arguments.resume, arguments.device)
    elif "data" not in given:
        raise InputError("give the folder of a dataset, or --resume DIR")
    else:
        pairs = given.pop("set", [])
        result = md.train(**with_settings(given, pairs))
    print_scores(result.scores)
    print(f"weights: {result.weights}")

"""Describe a model or a weights file."""

import json
from argparse import Namespace
from dataclasses import asdict

import minidet as md

from ..settings import require
from .options import DEVICE_HELP, Add

EXAMPLES = ["yolov5-eiou --profile"]


def declare(add: Add) -> None:
    add("model", metavar="MODEL", help="a model's name, or a weights file")
    add("--profile", action="store_true", help="time a forward and backward pass, by op and by layer")
    add("--size", type=int, metavar="S", help="the pictures' side (default: the model's own)")
    add("--batch", type=int, default=2, metavar="B", help="for --profile (default 2)")
    add("--device", default="cpu", help=DEVICE_HELP)


def run(arguments: Namespace) -> None:
    is_file = arguments.model not in md.models.MODELS and (
        md.models.weights.locate(arguments.model).exists() or "." in arguments.model
    )
    model = md.models.load(arguments.model) if is_file else md.models.build(arguments.model)
    parts, size = md.models.parameters_by_part(model), model.size if arguments.size is None else arguments.size
    if arguments.size is not None:
        require(size % model.stride == 0 and 64 <= size <= 8192, "--size", size, "a multiple of 32, from 64 to 8192")
    require(0 < arguments.batch <= 4096, "--batch", arguments.batch, "from 1 to 4096")
    print(f"{model.name}: {sum(parts.values()):,} parameters")
    print(f"{md.models.forward_flops(model, size) / 1e9:.1f} GFLOP for one image of {size}x{size}\n")
    if arguments.profile:
        size += -size % model.stride
        model.check_batch(arguments.batch, size, "--batch")
        print(f"Forward and backward for a batch of {arguments.batch}, on {arguments.device}:\n", flush=True)
        return print(md.models.profile_step(model, size, arguments.batch, arguments.device))
    for name, value in asdict(model.switches).items():
        print(f"{name:20}{json.dumps(value, ensure_ascii=False)}")
    print()
    for name, count in parts.items():
        print(f"{name:20}{count:>11,}")

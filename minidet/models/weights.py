"""Weights files: safetensors, which can hold no code, with a JSON description that is enough to rebuild the model."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from ..errors import InputError
from ..storage import write_atomically
from . import register
from .catalogue import build
from .model import Model

FORMAT_VERSION = 1
SHIPPED = "faces"  # stands for the face detector in the package, wherever a weights file may be given


class Contents(NamedTuple):
    description: dict[str, Any]
    tensors: dict[str, np.ndarray]  # named "section/name". The model's are in the section "model"

    def section(self, name: str) -> dict[str, np.ndarray]:
        return {key.split("/", 1)[1]: value for key, value in self.tensors.items() if key.startswith(f"{name}/")}


def locate(path: str | Path) -> Path:
    if str(path) == SHIPPED and not os.path.isfile(path):
        return Path(__file__).with_name("faces.safetensors")
    return Path(path)


def save(
    model: Model,
    path: str | Path,
    sections: Mapping[str, Mapping[str, np.ndarray]] | None = None,
    half: bool = False,
    **notes: Any,
) -> None:
    """A checkpoint is a weights file with further `sections` of arrays, and `notes` in its description.

    With `half`, convolutions' weights are stored as float16. The rest is small, and variances may not fit.
    """
    if model.folded:
        raise InputError("a folded model, such as a Detector's, cannot be saved: use the original")
    description = {"format": FORMAT_VERSION, "model": model.name, "size": model.size, **notes}
    description["small_objects"] = model.small_objects
    description["switches"] = dataclasses.asdict(model.switches)
    description["additions"] = register.sources(description["switches"])
    state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    if half:
        state |= {name: x.astype(np.float16) for name, x in state.items() if x.ndim == 4}
    sections = {"model": state, **(sections or {})}
    tensors = {f"{section}/{name}": x for section, arrays in sections.items() for name, x in arrays.items()}
    write_atomically(Path(path), safetensors.numpy.save(tensors, {"minidet": json.dumps(description)}))


def read(path: str | Path) -> Contents:
    path = locate(path)
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder: give a weights file, such as {Path(path, 'best.safetensors')}")
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such weights file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})["minidet"])
            if description["format"] <= FORMAT_VERSION:
                return Contents(description, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut short, or is not a safetensors file ({error})") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is a safetensors file, but minidet did not write it") from None
    raise InputError(
        f"{path} has format {description['format']}, and this minidet reads up to {FORMAT_VERSION}: upgrade it"
    )


def load(path: str | Path, device: str = "cpu") -> Model:
    """The model in a weights file or a checkpoint."""
    contents = read(path)
    if lack := register.missing(contents.description):
        raise InputError(f"{path} {lack}")
    try:
        model = build(contents.description["model"], **contents.description["switches"])
        model.size = int(contents.description["size"])
        model.small_objects = bool(contents.description.get("small_objects", True))
        model.load_state_dict(contents.section("model"))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not fit its model: {error}") from None
    if not all(np.isfinite(tensor).all() for tensor in contents.section("model").values()):
        raise InputError(f"{path} is damaged: its weights hold NaN or infinity")
    return model.to(device)

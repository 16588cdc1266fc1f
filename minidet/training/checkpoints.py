"""Everything that a run needs to carry on exactly where it stopped."""

import copy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..data import Loader
from ..errors import InputError
from ..models import Model, weights
from ..nn.module import load_tensors
from ..optim import EMA
from .ranks import ALONE, Ranks
from .recipe import Recipe
from .validation import measure_statistics

LAST, BEST = "last.safetensors", "best.safetensors"
Row = dict[str, float]  # of results.csv


@dataclass
class Position:
    """How far the run has come. The order and augmentation of the data follow from the seed, `epoch` and `batch`."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # steps within the epoch
    finished: bool = False
    lr: float = 0.0
    seconds: float = 0.0
    start_up_seconds: float = 0.0  # up to the end of the first step: reading the data, and compiling
    validation_seconds: float = 0.0  # the last one's
    loss_sums: dict[str, float] = field(default_factory=dict)  # over this epoch so far
    history: list[Row] = field(default_factory=list)
    best: dict[str, float] = field(default_factory=dict)  # the best validation's scores
    best_epoch: int = 0

    def record(self, losses: dict[str, float], seconds: float) -> None:
        if self.step == 0:
            self.start_up_seconds = seconds
        self.loss_sums = {name: self.loss_sums.get(name, 0) + loss for name, loss in losses.items()}
        self.step, self.batch = self.step + 1, self.batch + 1

    def mean_losses(self) -> dict[str, float]:
        return {name: total / self.batch for name, total in self.loss_sums.items()}

    def close_epoch(self, seconds: float, scores: dict[str, float]) -> None:
        losses = {f"{name}_loss": loss for name, loss in self.mean_losses().items()}
        self.history.append(
            {"epoch": self.epoch + 1, "step": self.step, "seconds": seconds, "lr": self.lr, **losses, **scores}
        )
        self.epoch, self.batch, self.loss_sums = self.epoch + 1, 0, {}


class State:
    def __init__(self, model: Model, recipe: Recipe, data_fingerprint: str) -> None:
        self.model, self.data_fingerprint, self.position = model, data_fingerprint, Position()
        self.notes: dict[str, Any] = {"split_seed": recipe.split_seed}  # so that `evaluate` holds out the same images
        self.optimizer = recipe.make_optimizer(model)
        self.ema = EMA(model.state_dict(), recipe.ema_decay, recipe.ema_ramp)
        self._averaged = copy.deepcopy(model)

    def averaged_model(self) -> Model:
        """The model that is scored and saved."""
        for name, tensor in self.ema.average.items():
            if not np.isfinite(tensor.numpy()).all():
                raise self.diverged(f"{name} became NaN or infinite")
        self._averaged.load_state_dict(self.ema.average)
        return self._averaged

    def remeasured_model(self, loader: Loader) -> Model:
        """The same, with batch norm's statistics measured afresh. The average carries on from those."""
        measure_statistics(averaged := self.averaged_model(), loader)
        load_tensors(self.ema.average, averaged.state_dict())
        return averaged

    def diverged(self, cause: str) -> FloatingPointError:
        return FloatingPointError(
            f"training stopped at step {self.position.step}: {cause}. Start a new run with a lower lr"
        )

    def save(self, path: Path) -> None:
        """The file's model is the averaged one, so a checkpoint serves as a weights file too."""
        live = {name: tensor.numpy() for name, tensor in self.model.state_dict().items()}
        sections = {"live": live, "optimizer": self.optimizer.state_dict()}
        notes: dict[str, Any] = self.notes | {"position": asdict(self.position), "data": self.data_fingerprint}
        weights.save(self.averaged_model(), path, sections, **notes)

    def restore(self, path: Path, ranks: Ranks = ALONE) -> None:
        contents = ranks.first(weights.read, path)
        if contents.description.get("data", self.data_fingerprint) != self.data_fingerprint:
            raise InputError(
                f"the images or labels have changed since {path} was saved: start a new run from its weights"
            )
        try:
            self.position = Position(**contents.description["position"])
            self.model.load_state_dict(contents.section("live"))
            self.optimizer.load_state_dict(contents.section("optimizer"))
            load_tensors(self.ema.average, contents.section("model"))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a checkpoint of this run: {error}") from None
        self.ema.updates.copy_(self.position.step)

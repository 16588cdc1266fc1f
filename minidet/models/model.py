"""What the training loop and the Detector ask of every model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from .. import ops
from ..detection import Detections, Grids, Level, Matches, Truth, anchor_table
from ..detection.assignment import Pairs, padded_length
from ..nn import Conv2d, Module
from ..settings import require
from ..steps import Inputs, upload
from ..tensor import Tensor
from . import register

Whole = Callable[[ArrayLike], np.ndarray]  # counts over a share of the batch -> over all of it


@dataclass(frozen=True)
class Switches:
    """Everything, apart from its weights, that a model is rebuilt from. Each paper adds its own."""

    classes: tuple[str, ...] = ("face",)
    activation: str = "paper"  # or one to take the place of the paper's ReLU, leaky ReLU or SiLU

    def __post_init__(self) -> None:
        named = len(self.classes) > 0 and all(isinstance(name, str) for name in self.classes)
        require(named, "classes", self.classes, "one name or more")
        register.check("activation", self.activation, "paper")
        for name, value in vars(self).items():
            if isinstance(value, float):
                require(value >= 0, name, value, "0 or more")

    def training_defaults(self) -> dict[str, float]:
        """Settings of the recipe or the augmentation that this model wants changed."""
        return {}


class Model(Module):
    """`model(images)` takes RGB in 0 to 1, of shape (N, 3, H, W), and returns one raw map for each level."""

    name = "unnamed"  # until `build` gives it the catalogue's
    switches: Switches
    levels: tuple[Level, ...]
    heads: list[Conv2d]
    size: int  # the long side at which it should see a picture
    small_objects = True  # whether they were common in its training, so that it pays to tile a large picture
    stride = 32  # the image's sides must be multiples of it

    def __call__(self, images: Tensor) -> list[Tensor]:
        shape = images.shape
        if len(shape) != 4 or shape[1] != 3 or shape[2] % self.stride or shape[3] % self.stride:
            raise ValueError(f"{self.name} takes (N, 3, H, W) with sides that {self.stride} divides, not {shape}")
        return super().__call__(images)

    def extra_repr(self) -> str:
        return f"{self.name!r}, {sum(parameter.size for parameter in self.parameters()):,} parameters"

    def sides(self, maps: Sequence[Tensor]) -> tuple[int, int]:
        """The height and width of the images that gave these maps."""
        return maps[0].shape[2] * self.levels[0].stride, maps[0].shape[3] * self.levels[0].stride

    def check_batch(self, batch: int, size: int, name: str = "batch") -> None:
        """In training, batch norm needs two values of each channel."""
        enough = batch > 1 or self.levels[-1].grid((size, size)) != (1, 1)
        require(enough, name, batch, "2 or more when the coarsest map is one pixel")

    def fit_anchors(self, sizes: np.ndarray, seed: int = 0) -> None:
        """Before training, suit the anchors to the data's (n, 2) widths and heights. Some models keep theirs."""

    def assign(self, boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray], sides: tuple[int, int]) -> Matches:
        """A batch's targets, from each image's boxes and labels."""
        truth, grids = Truth.of(boxes, labels), Grids(self.levels, sides)
        return grids.matches(truth, self.match(truth, grids), len(boxes))

    def match(self, truth: Truth, grids: Grids) -> Pairs:
        raise NotImplementedError

    def constants(self, targets: Matches, sides: tuple[int, int], whole: Whole = np.asarray) -> Inputs:
        """All that the loss needs beside the maps, in NumPy. Only their shapes may steer the loss's ops.

        The targets may be one process's share of a batch. So a count that the loss divides by goes through `whole`,
        which adds up all the shares' counts, and then the shares' losses add up to the batch's.
        """
        raise NotImplementedError

    def terms(self, maps: Sequence[Tensor], given: Inputs, mined: Tensor | None = None) -> dict[str, Tensor]:
        """The terms of the loss, by name, each already weighted. `given` is the `constants`, uploaded.

        Some targets depend on the predictions, yet count as constants. `mined` holds them fixed, for a gradient check.
        """
        raise NotImplementedError

    def losses(self, maps: Sequence[Tensor], targets: Matches, mined: Tensor | None = None) -> dict[str, Tensor]:
        given = upload(self.constants(targets, self.sides(maps)), maps[0].device, maps[0].dtype)
        return self.terms(maps, given, mined)

    def loss(self, maps: Sequence[Tensor], targets: Matches) -> Tensor:
        return total(self.losses(maps, targets))

    def table(self, maps: Sequence[Tensor]) -> Tensor:
        """The maps as (N, fields, anchors). An anchor's first four fields are its box's."""
        raise NotImplementedError

    def scores(self, table: Tensor) -> Tensor:
        """(N, classes, anchors), from 0 to 1."""
        raise NotImplementedError

    def decode_boxes(self, raw: Tensor, anchors: Tensor) -> Tensor:
        """Corners, from the raw box fields and rows of `anchor_table`. In all three, the fields run along axis 1."""
        raise NotImplementedError

    def decode(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Every anchor's corners in pixels, (N, 4, anchors), and its score for each class, (N, classes, anchors)."""
        table, anchors = self.table(maps), anchor_table(self.levels, self.sides(maps))
        return self.decode_boxes(table[:, :4], table.new_tensor(anchors[None])), self.scores(table)

    def candidates(self, maps: Sequence[Tensor], confidence: float) -> Detections:
        """The first image's anchors whose best score reaches `confidence`. No other anchor's box is decoded."""
        table, anchors = self.table(maps), anchor_table(self.levels, self.sides(maps))
        scores = self.scores(table).numpy()[0]
        sure = np.flatnonzero(scores.max(axis=0) >= confidence)
        if not len(sure):
            return Detections.empty()
        padded = np.resize(sure, padded_length(len(sure), least=64))  # by repeating them
        raw = table[0, np.arange(4)[None, :, None], padded]  # (1, 4, n)
        boxes = self.decode_boxes(raw, table.new_tensor(anchors[None, :, padded])).numpy()[0].T[: len(sure)]
        return Detections(boxes, scores[:, sure].max(axis=0), scores[:, sure].argmax(axis=0).astype(np.int32))


def total(losses: dict[str, Tensor]) -> Tensor:
    return reduce(ops.add, losses.values())

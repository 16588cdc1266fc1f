"""YOLOv3 with GhostNet, GIoU, focal loss and genetic anchors (Hu, Qin and Yang, 2023). See docs/ghost-yolov3.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import ops
from ..autograd import no_grad
from ..detection import (
    Grids,
    Matches,
    Truth,
    anchor_table,
    best_overlaps,
    box_loss,
    corners,
    encode,
    match_best_shape,
)
from ..detection.anchors import MAX_LOG_SIZE
from ..detection.assignment import Pairs
from ..nn import Backbone, ConvBlock, Ghost, Module, Residual, Sequential, SqueezeExcite
from ..settings import require
from ..steps import Inputs
from ..tensor import Tensor
from . import register
from .model import Whole
from .yolo import BOX, OBJECTNESS, YOLO, YOLOSwitches

IGNORE_IOU = 0.7  # a prediction that overlaps a box by more is not counted as background

# GhostNet's bottlenecks up to each of the three maps: kernel, expansion, output channels, SE, stride.
GHOST_STAGES = (
    [(3, 16, 16, 0, 1), (3, 48, 24, 0, 2), (3, 72, 24, 0, 1), (5, 72, 40, 1, 2), (5, 120, 40, 1, 1)],
    [
        (3, 240, 80, 0, 2),
        (3, 200, 80, 0, 1),
        (3, 184, 80, 0, 1),
        (3, 184, 80, 0, 1),
        (3, 480, 112, 1, 1),
        (3, 672, 112, 1, 1),
    ],
    [(5, 672, 160, 1, 2), (5, 960, 160, 0, 1), (5, 960, 160, 1, 1), (5, 960, 160, 0, 1), (5, 960, 160, 1, 1)],
)

leaky = partial(ConvBlock, activation=ops.leaky_relu)
linear = partial(ConvBlock, activation=ops.identity)


@dataclass(frozen=True)
class YOLOv3Switches(YOLOSwitches):
    backbone: str = "ghostnet"  # the paper's four improvements. The baseline has "darknet",
    box_loss: str = "giou"  # "squared",
    focal: bool = True  # plain cross-entropy,
    anchor_search: str = "genetic"  # and "kmeans"
    width: int = 32  # Darknet's first channels, and a quarter of the neck's narrowest. GhostNet's do not change
    match_iou: float = 1.0  # an anchor whose shape overlaps a box by more is matched too, beside the best
    focal_alpha: float = 0.25
    focal_gamma: float = 2.0
    box_gain: float = 1.0
    background_gain: float = 1.0  # `objectness_gain` is for the anchors that have an object
    class_gain: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        register.check("box_loss", self.box_loss, "squared")
        require(1 <= self.width <= 64, "width", self.width, "from 1 to 64")
        require(self.focal_alpha <= 1, "focal_alpha", self.focal_alpha, "from 0 to 1")


def darknet53(c: int) -> Backbone:
    def stage(channels: int, depth: int) -> list[Module]:
        half = channels // 2
        blocks = [Residual(Sequential(leaky(channels, half), leaky(half, channels, 3))) for _ in range(depth)]
        return [leaky(half, channels, 3, stride=2), *blocks]

    to_8 = [leaky(3, c, 3), *stage(2 * c, 1), *stage(4 * c, 2), *stage(8 * c, 8)]
    return Backbone([to_8, stage(16 * c, 8), stage(32 * c, 4)], channels=(8 * c, 16 * c, 32 * c))


def ghost_bottleneck(inputs: int, size: int, wide: int, outputs: int, se: int, stride: int) -> Module:
    body: list[Module] = [Ghost(inputs, wide, ops.relu)]
    if stride > 1:
        body.append(linear(wide, wide, size, stride, groups=wide))
    if se:
        hidden = (wide // 4 + 2) // 4 * 4  # a quarter, to the nearest multiple of 4
        body.append(SqueezeExcite(wide, hidden, gate=ops.hardsigmoid))
    body.append(Ghost(wide, outputs, ops.identity))
    if stride == 1 and inputs == outputs:
        return Residual(Sequential(*body))
    shortcut = Sequential(linear(inputs, inputs, size, stride, groups=inputs), linear(inputs, outputs))
    return Residual(Sequential(*body), shortcut)


def ghostnet() -> Backbone:
    stages: list[list[Module]] = [[ConvBlock(3, 16, 3, stride=2, activation=ops.relu)], [], []]
    inputs = 16
    for stage, rows in zip(stages, GHOST_STAGES):
        for size, wide, outputs, se, stride in rows:
            stage.append(ghost_bottleneck(inputs, size, wide, outputs, se, stride))
            inputs = outputs
    return Backbone(stages, channels=(40, 112, 160))


register.BACKBONES.update(darknet=darknet53, ghostnet=lambda _: ghostnet())


class Neck(Module):
    """Each level has five convolutions of its own map, joined with what the coarser level made."""

    def __init__(self, channels: Sequence[int], c: int) -> None:
        def five(inputs: int, narrow: int) -> Sequential:
            wide = 2 * narrow
            rest = [leaky(narrow, wide, 3), leaky(wide, narrow), leaky(narrow, wide, 3), leaky(wide, narrow)]
            return Sequential(leaky(inputs, narrow), *rest)

        self.five_32, self.narrow_32 = five(channels[2], 16 * c), leaky(16 * c, 8 * c)
        self.five_16, self.narrow_16 = five(channels[1] + 8 * c, 8 * c), leaky(8 * c, 4 * c)
        self.five_8 = five(channels[0] + 4 * c, 4 * c)
        self.widen = [leaky(narrow, 2 * narrow, 3) for narrow in (4 * c, 8 * c, 16 * c)]

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> list[Tensor]:
        widen_8, widen_16, widen_32 = self.widen
        coarse = self.five_32(coarse)
        out_32 = widen_32(coarse)  # it needs the most working memory, so it runs before the finer levels hold theirs
        middle = self.five_16(ops.concat([ops.upsample(self.narrow_32(coarse)), middle], axis=1))
        out_16 = widen_16(middle)
        fine = self.five_8(ops.concat([ops.upsample(self.narrow_16(middle)), fine], axis=1))
        return [widen_8(fine), out_16, out_32]


class YOLOv3(YOLO):
    switches: YOLOv3Switches
    size = 416

    def __init__(self, switches: YOLOv3Switches) -> None:
        c, backbone = switches.width, switches.make_backbone()
        super().__init__(switches, backbone, Neck(backbone.channels, c), channels=(8 * c, 16 * c, 32 * c))

    def match(self, truth: Truth, grids: Grids) -> Pairs:
        return match_best_shape(truth, grids, self.switches.match_iou)

    def decode_boxes(self, raw: Tensor, anchors: Tensor) -> Tensor:
        """centre = the cell's + (σ(t) − ½) · stride, and size = eᵗ · the anchor's."""
        centre = anchors[:, :2] + (raw[:, :2].sigmoid() - 0.5) * anchors[:, 4:]
        return corners(centre, raw[:, 2:].clamp(max=MAX_LOG_SIZE).exp() * anchors[:, 2:4])

    def constants(self, targets: Matches, sides: tuple[int, int], whole: Whole = np.asarray) -> Inputs:
        given = super().constants(targets, sides)
        given.all_anchors, given.truth = anchor_table(self.levels, sides)[None], targets.truth
        given.count = np.maximum(whole(targets.weight.sum()), 1)
        given.match_weights = targets.weight / given.count
        if self.switches.box_loss == "squared":
            given.encoded = encode(given.box, given.anchors, unit=given.anchors[:, 4:])  # centres in cells, log sizes
        return given

    def terms(self, maps: Sequence[Tensor], given: Inputs, mined: Tensor | None = None) -> dict[str, Tensor]:
        """Each term is a sum over anchors, over the number of matches. `mined` is 1 where an anchor is ignored."""
        table, gains = self.table(maps), self.switches
        matched, logits = table[given.matched], table[:, OBJECTNESS]  # (n, fields), (N, anchors)
        with no_grad():
            if mined is None:
                mined = best_overlaps(self.decode_boxes(table[:, BOX], given.all_anchors), given.truth) > IGNORE_IOU
            present = ops.scatter_add(given.match_weights, given.places, logits.shape) > 0
            weights = ops.where(present, gains.objectness_gain, gains.background_gain * (1 - mined))

        if gains.focal:
            confidence = ops.sigmoid_focal_loss(logits, present, gains.focal_alpha, gains.focal_gamma)
        else:
            confidence = ops.binary_cross_entropy_with_logits(logits, present, "none")
        return {
            "box": gains.box_gain * (self.box_errors(matched[:, BOX], given) * given.match_weights).sum(),
            "objectness": (confidence * weights).sum() / given.count,
            **self.class_loss(matched, given),
        }

    def box_errors(self, raw: Tensor, given: Inputs) -> Tensor:
        if self.switches.box_loss != "squared":
            return box_loss(self.decode_boxes(raw, given.anchors), given.box, self.switches.box_loss)
        predicted = ops.concat([raw[:, :2].sigmoid() - 0.5, raw[:, 2:]], axis=1)  # in the units of `encoded`
        return ((predicted - given.encoded) ** 2).sum(axis=1)

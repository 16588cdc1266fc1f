"""YOLOv5s with squeeze-and-excitation and the EIoU loss (Sun, Zhu, Chen and Chen, 2023). See docs/yolov5.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import ops
from ..autograd import no_grad
from ..detection import Grids, Matches, Truth, box_iou, box_loss, corners, match_by_ratio
from ..detection.assignment import Pairs
from ..nn import C3, SPP, Backbone, ConvBlock, Focus, Module, Residual, SqueezeExcite
from ..settings import require
from ..steps import Inputs
from ..tensor import Tensor
from . import register
from .model import Whole
from .yolo import BOX, OBJECTNESS, YOLO, YOLOSwitches

LEVEL_WEIGHTS = (4, 1, 0.4)  # of the objectness loss


@dataclass(frozen=True)
class YOLOv5Switches(YOLOSwitches):
    se: bool = True  # the paper's first improvement
    box_loss: str = "eiou"  # and its second
    width: int = 32  # the channels after Focus. Each stage doubles them
    objectness_gain: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        register.check("box_loss", self.box_loss)
        require(1 <= self.width <= 128, "width", self.width, "from 1 to 128")


def csp(c: int) -> Backbone:
    to_8 = [
        Focus(3, c),
        ConvBlock(c, 2 * c, 3, stride=2),
        C3(2 * c, 2 * c, depth=1, residual=True),
        ConvBlock(2 * c, 4 * c, 3, stride=2),
        C3(4 * c, 4 * c, depth=3, residual=True),
    ]
    to_16 = [ConvBlock(4 * c, 8 * c, 3, stride=2), C3(8 * c, 8 * c, depth=3, residual=True)]
    to_32 = [ConvBlock(8 * c, 16 * c, 3, stride=2), SPP(16 * c), C3(16 * c, 16 * c)]
    return Backbone([to_8, to_16, to_32], channels=(4 * c, 8 * c, 16 * c))


register.BACKBONES["csp"] = csp


class Neck(Module):
    """Path aggregation: meaning flows down from the coarse map, and then position flows back up from the fine one."""

    def __init__(self, channels: Sequence[int], c: int) -> None:
        self.narrow_32, self.down_16 = ConvBlock(channels[2], 8 * c), C3(8 * c + channels[1], 8 * c)
        self.narrow_16, self.down_8 = ConvBlock(8 * c, 4 * c), C3(4 * c + channels[0], 4 * c)
        self.shrink_8, self.up_16 = ConvBlock(4 * c, 4 * c, 3, stride=2), C3(8 * c, 8 * c)
        self.shrink_16, self.up_32 = ConvBlock(8 * c, 8 * c, 3, stride=2), C3(16 * c, 16 * c)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        coarse = self.narrow_32(coarse)
        middle = self.narrow_16(self.down_16(ops.concat([ops.upsample(coarse), middle], axis=1)))
        fine = self.down_8(ops.concat([ops.upsample(middle), fine], axis=1))
        middle = self.up_16(ops.concat([self.shrink_8(fine), middle], axis=1))
        coarse = self.up_32(ops.concat([self.shrink_16(middle), coarse], axis=1))
        return fine, middle, coarse


class YOLOv5(YOLO):
    switches: YOLOv5Switches
    size = 608

    def __init__(self, switches: YOLOv5Switches) -> None:
        c, backbone = switches.width, switches.make_backbone()
        if switches.se:
            backbone.se = Residual(SqueezeExcite(backbone.channels[2], hidden=c))
        super().__init__(switches, backbone, Neck(backbone.channels, c), channels=(4 * c, 8 * c, 16 * c))

    def match(self, truth: Truth, grids: Grids) -> Pairs:
        return match_by_ratio(truth, grids)

    def decode_boxes(self, raw: Tensor, anchors: Tensor) -> Tensor:
        """centre = the cell's + (2σ(t) − 1) · stride, and size = (2σ(t))² · the anchor's."""
        doubled = 2 * raw.sigmoid()
        centre = anchors[:, :2] + (doubled[:, :2] - 1) * anchors[:, 4:]
        return corners(centre, doubled[:, 2:] ** 2 * anchors[:, 2:4])

    def constants(self, targets: Matches, sides: tuple[int, int], whole: Whole = np.asarray) -> Inputs:
        """Each term is a sum of the levels' means, which these weights make."""
        given = super().constants(targets, sides)
        anchors = [level.anchors(sides) for level in self.levels]  # on each level, in one image
        matches = whole(np.bincount(targets.level, targets.weight, len(self.levels)))  # on each level, in the batch
        given.match_weights = targets.weight / np.maximum(matches, 1)[targets.level]
        given.anchor_weights = np.repeat(np.divide(LEVEL_WEIGHTS, anchors), anchors) / whole(len(targets.truth))
        given.share = targets.share  # an anchor with several boxes wants the mean of their IoUs
        return given

    def terms(self, maps: Sequence[Tensor], given: Inputs, mined: Tensor | None = None) -> dict[str, Tensor]:
        """A matched anchor's objectness should be the IoU of its box. `mined` is those IoUs."""
        table, gains = self.table(maps), self.switches
        matched, logits = table[given.matched], table[:, OBJECTNESS]  # (n, fields), (N, anchors)
        boxes = self.decode_boxes(matched[:, BOX], given.anchors)
        with no_grad():
            overlaps = box_iou(boxes, given.box) if mined is None else mined
            wanted = ops.scatter_add(overlaps * given.share, given.places, logits.shape)

        objectness = ops.binary_cross_entropy_with_logits(logits, wanted, "none")
        return {
            "box": gains.box_gain * (box_loss(boxes, given.box, gains.box_loss) * given.match_weights).sum(),
            "objectness": gains.objectness_gain * (objectness * given.anchor_weights).sum(),
            **self.class_loss(matched, given),
        }

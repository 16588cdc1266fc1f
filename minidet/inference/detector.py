"""From a picture to its boxes."""

import copy
import os
from typing import Any

import numpy as np

from ..autograd import no_grad
from ..data import as_batch, letterbox, read_image
from ..detection import Detections, suppress
from ..detection.suppression import merge
from ..errors import InputError
from ..models import Model, load
from ..models.weights import SHIPPED
from ..nn import fold
from ..settings import require
from ..tensor import Tensor
from .tiling import View, views

MAX_SIZE = 8192
CONFIDENCE, OVERLAP = 0.3, 0.45


class Detector:
    """Finds faces, or what a given weights file or model knows. Several threads may call it at once.

    A given `size` means one pass, with the picture's long side scaled to it. Otherwise it looks at several scales,
    around the size that the model was trained for, and so finds both a close-up and the specks in a large picture.
    Boxes that score under `confidence` are dropped, and so are those whose IoU with a better one is above `overlap`.
    """

    def __init__(
        self,
        weights: str | os.PathLike | Model = SHIPPED,
        size: int | None = None,
        confidence: float = CONFIDENCE,
        overlap: float = OVERLAP,
        device: str = "cpu",
    ) -> None:
        model = copy.deepcopy(weights) if isinstance(weights, Model) else load(os.fspath(weights))
        self.model, self.device = fold(model.to(device, "float32")), device
        self.size, self.one_pass = model.size if size is None else size, size is not None
        self.confidence, self.overlap = confidence, overlap
        require(model.stride <= self.size <= MAX_SIZE, "size", self.size, f"from {model.stride} to {MAX_SIZE}")
        require(0 <= confidence <= 1, "confidence", confidence, "from 0 to 1")
        require(0 <= overlap <= 1, "overlap", overlap, "from 0 to 1")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy's weights are plain tensors again."""
        vars(self).update(state, model=fold(state["model"]))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.switches.classes

    def __call__(self, image: str | os.PathLike | np.ndarray, tiles: bool | None = None) -> Detections:
        """`image` is a path, or a BGR array as OpenCV reads it. Boxes are in its pixels, the surest first.

        `tiles` says whether to look at it at full size too. By default that is done for a large picture, if the
        model was trained on small objects: any other takes the parts of a large one for objects.
        """
        check_tiles(tiles, self.size if self.one_pass else None)
        picture = read_image(os.fspath(image)) if isinstance(image, str | os.PathLike) else _checked(image)
        if tiles is None and not self.model.small_objects:
            tiles = False
        size, stride = self.size, self.model.stride
        shown = [View(*letterbox(picture, size, stride))] if self.one_pass else views(picture, size, stride, tiles)
        return merge([suppress(self._look(view, *picture.shape[:2]), self.overlap, self.device) for view in shown])

    def _look(self, view: View, height: int, width: int) -> Detections:
        """What one view answers for, in the pixels of a picture of this height and width."""
        found = self._candidates(view.pixels)
        boxes, own = view.placed(found.boxes)
        boxes = boxes.clip(0, np.array([width, height] * 2, np.float32))
        return Detections(boxes, found.scores, found.labels)[own & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)]

    def _candidates(self, pixels: np.ndarray) -> Detections:
        """One pass of the network: every anchor that reaches the confidence."""
        with no_grad():
            maps = self.model(Tensor(as_batch([pixels]), device=self.device) / 255)
            return self.model.candidates(maps, self.confidence)


def check_tiles(tiles: bool | None, size: int | None) -> None:
    """A size asks for one pass."""
    require(not tiles or size is None, "size", size, "left out with tiles")


def _checked(image: np.ndarray) -> np.ndarray:
    """Grey and BGRA become BGR."""
    if not isinstance(image, np.ndarray):  # None is what cv2.imread gives for a file that it cannot read
        raise InputError(f"an image must be a path or a BGR array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.size == 0 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"an image must be uint8 of shape (H, W, 3), not {image.dtype} of shape {image.shape}")
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(image)[..., :3], (*image.shape[:2], 3)))

"""One training picture: windows of one or four source pictures, zoomed and mirrored, then recoloured and defaced."""

import math
from dataclasses import dataclass, fields, replace

import cv2
import numpy as np

from ..errors import InputError
from .cache import Sample, SampleCache
from .resizing import GREY

MIN_VISIBLE = 0.4  # the share of a box that must still show
MIN_SIDE = 2  # pixels
CROP_SIDES = (0.3, 1)  # S3FD's squares, as shares of the source's short side

Rectangle = tuple[int, int, int, int]  # left, top, right, bottom


@dataclass(frozen=True)
class Augmentation:
    source_size: int = 640  # the long side at which a picture is seen before it is cropped; 0 means the training size
    scale: float = 0.75  # each tile's zoom is drawn from 1 ± scale
    shift: float = 0.1  # how far a window may hang over its picture's edge, as a share of its side
    mosaic: float = 1.0  # the probability of four tiles round a random centre, in place of one
    crop: float = 0.1  # the probability of one square of the source, zoomed to fill the picture, in place of tiles
    focus: float = 0.7  # the probability that a tile's window is placed to hold one of the boxes
    flip: float = 0.5  # the probability that a tile is mirrored
    hue: float = 0.015  # the largest turn of the colour wheel, as a share of the circle
    saturation: float = 0.7  # a gain drawn from 1 ± saturation
    brightness: float = 0.4  # a gain drawn from 1 ± brightness
    noise: float = 0.0  # the probability of Gaussian noise
    cutout: float = 0.0  # the probability of a few grey squares
    erasing: float = 0.0  # the probability of one rectangle of random pixels

    def __post_init__(self) -> None:
        if not isinstance(self.source_size, int) or not 0 <= self.source_size <= 16384:
            raise InputError(f"source_size must be a whole number from 0 to 16384, not {self.source_size!r}")
        for name in (field.name for field in fields(self) if field.type is float):
            value, largest = getattr(self, name), 0.9 if name == "scale" else 1  # a zoom of 0 leaves no picture
            if not isinstance(value, int | float) or not 0 <= value <= largest:
                raise InputError(f"{name} must be a number from 0 to {largest}, not {value!r}")


def augment(sources: SampleCache, index: int, size: int, settings: Augmentation, rng: np.random.Generator) -> Sample:
    """A size × size picture made from source `index` and, in a mosaic, three others."""
    tiles, indices = [(0, 0, size, size)], [index]
    cropped = settings.crop > 0 and rng.random() < settings.crop  # at 0, no random number is used up
    if cropped:
        settings = replace(settings, shift=0)  # the square lies wholly inside the source
    elif rng.random() < settings.mosaic:
        x, y = (math.ceil(size * rng.uniform(0.25, 0.75)) for _ in "xy")
        tiles = [(0, 0, x, y), (x, 0, size, y), (0, y, x, size), (x, y, size, size)]
        indices += rng.integers(len(sources), size=3).tolist()
    samples = [sources[index] for index in indices]

    def zoom(sample: Sample) -> float:
        short_side, long_side = sorted(sample.image.shape[:2])
        if cropped:
            return size / (short_side * rng.uniform(*CROP_SIDES))
        return sources.long_side / long_side * rng.uniform(1 - settings.scale, 1 + settings.scale)

    canvas = np.empty((size, size, 3), np.uint8)
    whole = np.concatenate(
        [_paste(each, tile, canvas, zoom(each), settings, rng) for each, tile in zip(samples, tiles)]
    )
    labels = np.concatenate([sample.labels for sample in samples])
    limits = np.repeat(np.array(tiles, np.float32), [len(sample.labels) for sample in samples], axis=0)
    boxes = whole.clip(limits[:, [0, 1, 0, 1]], limits[:, [2, 3, 2, 3]])

    _recolour(canvas, settings, rng)
    if rng.random() < settings.noise:
        _add_noise(canvas, rng)
    patches = _cut_out(canvas, rng) if rng.random() < settings.cutout else []
    patches += _erase(canvas, rng) if rng.random() < settings.erasing else []

    showing = _area(boxes)
    for patch in patches:  # where two patches overlap this counts twice, which errs towards dropping the box
        showing -= _area(boxes.clip(patch[:2] * 2, patch[2:] * 2))
    keep = (showing >= MIN_VISIBLE * _area(whole)) & (boxes[:, 2:] - boxes[:, :2] >= MIN_SIDE).all(axis=1)
    return Sample(canvas, boxes[keep], labels[keep])


def _paste(
    sample: Sample,
    tile: Rectangle,
    canvas: np.ndarray,
    zoom: float,
    settings: Augmentation,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fill one tile of the canvas with a window of the sample. Returns all its boxes, in the canvas's pixels."""
    left, top, right, bottom = tile
    width, height = right - left, bottom - top
    rows, columns = sample.image.shape[:2]
    x_span = y_span = None
    if len(sample.boxes) and rng.random() < settings.focus:
        x1, y1, x2, y2 = (zoom * value for value in sample.boxes[rng.integers(len(sample.boxes))].tolist())
        x_span, y_span = (x1, x2), (y1, y2)

    # A point (x, y) of the source lands at (x_zoom·x + dx, zoom·y + dy) in the tile.
    dx = _offset(columns * zoom, width, x_span, settings.shift, rng)
    dy = _offset(rows * zoom, height, y_span, settings.shift, rng)
    x_zoom, boxes = zoom, sample.boxes
    if rng.random() < settings.flip:
        x_zoom, dx, boxes = -zoom, width - dx, boxes[:, [2, 1, 0, 3]]

    # OpenCV measures from the first pixel's centre, and boxes from its corner, half a pixel away.
    matrix = np.array([[x_zoom, 0, dx + (x_zoom - 1) / 2], [0, zoom, dy + (zoom - 1) / 2]])
    cv2.warpAffine(sample.image, matrix, (width, height), canvas[top:bottom, left:right], borderValue=GREY)
    return boxes * np.array([x_zoom, zoom] * 2, np.float32) + np.array([left + dx, top + dy] * 2, np.float32)


def _offset(
    picture: float, tile: int, span: tuple[float, float] | None, shift: float, rng: np.random.Generator
) -> float:
    """Where the picture starts along one side of the tile: the longer of the two holds the shorter, but for `shift`."""
    low, high = min(0, tile - picture) - shift * tile, max(0, tile - picture) + shift * tile
    if span:  # and the same for the tile and this span of the picture
        first, last = sorted((-span[0], tile - span[1]))
        low, high = max(low, first), min(high, last)
    return low + (high - low) * rng.random()


def _recolour(canvas: np.ndarray, settings: Augmentation, rng: np.random.Generator) -> None:
    limits = (settings.hue, settings.saturation, settings.brightness)
    if not any(limits):
        return  # the way to HSV and back would round the colours
    turn, saturation, brightness = (rng.uniform(-limit, limit) for limit in limits)
    table = np.arange(256)[:, None] * (1, 1 + saturation, 1 + brightness)  # (256, 3): the new H, S and V
    table[:, 0] = (table[:, 0] + round(180 * turn)) % 180  # OpenCV's hues run from 0 to 179
    cv2.cvtColor(canvas, cv2.COLOR_BGR2HSV, canvas)
    cv2.LUT(canvas, table.clip(0, 255).round().astype(np.uint8)[None], canvas)
    cv2.cvtColor(canvas, cv2.COLOR_HSV2BGR, canvas)


def _add_noise(canvas: np.ndarray, rng: np.random.Generator) -> None:
    """Random bytes index a table of normal draws: far quicker than a draw for each pixel."""
    table = rng.normal(0, rng.uniform(2, 12), 256)
    choices = np.frombuffer(rng.bytes(canvas.size), np.uint8).reshape(canvas.shape)
    cv2.add(canvas, cv2.LUT(choices, (table - table.mean()).round().astype(np.int16)), canvas, dtype=cv2.CV_8U)


def _cut_out(canvas: np.ndarray, rng: np.random.Generator) -> list[Rectangle]:
    """Cutout (DeVries and Taylor, 2017): one to four grey squares."""
    squares = [_somewhere(len(canvas), side, side, rng) for side in rng.uniform(0.05, 0.2, rng.integers(1, 5))]
    for left, top, right, bottom in squares:
        canvas[top:bottom, left:right] = GREY
    return squares


def _erase(canvas: np.ndarray, rng: np.random.Generator) -> list[Rectangle]:
    """Random erasing (Zhong et al., 2020): random pixels over 2% to 20% of the picture."""
    area, aspect = rng.uniform(0.02, 0.2), 3 ** rng.uniform(-1, 1)
    left, top, right, bottom = _somewhere(len(canvas), math.sqrt(area * aspect), math.sqrt(area / aspect), rng)
    canvas[top:bottom, left:right] = rng.integers(256, size=(bottom - top, right - left, 3), dtype=np.uint8)
    return [(left, top, right, bottom)]


def _somewhere(size: int, width_share: float, height_share: float, rng: np.random.Generator) -> Rectangle:
    width, height = round(size * width_share), round(size * height_share)
    left, top = rng.integers([size - width + 1, size - height + 1]).tolist()
    return left, top, left + width, top + height


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])

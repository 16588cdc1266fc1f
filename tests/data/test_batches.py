import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from minidet.data import Augmentation, Dataset, Loader, as_batch, drawn_faces
from minidet.data.cache import SampleCache
from minidet.errors import InputError

GEOMETRY = Augmentation(crop=0, hue=0, saturation=0, brightness=0)
STILL = replace(GEOMETRY, source_size=0, scale=0, shift=0, mosaic=0, flip=0)
EVERYTHING = Augmentation(source_size=48, mosaic=0.7, crop=0.3, noise=0.5, cutout=0.5, erasing=0.5)


class RedBoxes(Dataset):
    """Copies of one picture, red inside its boxes and the padding's grey elsewhere. Labels number the copies."""

    def __init__(self, width, height, boxes, count=4):
        super().__init__(tuple(map(str, range(count))))
        self.picture = np.full((height, width, 3), 114, np.uint8)
        for x1, y1, x2, y2 in boxes:
            self.picture[y1:y2, x1:x2] = (0, 0, 255)
        self.names, self.reads = list(self.classes), 0
        self.boxes = [np.array(boxes, np.float32).reshape(-1, 4)] * count
        self.labels = [np.full(len(boxes), index, np.int32) for index in range(count)]

    def image(self, index):
        self.reads += 1
        return self.picture

    def _image_identity(self, index):
        return b""


def samples(dataset, size, augmentation, epochs=10):
    """How red each pixel is, from 0 to 1, and the boxes."""
    loader = Loader(dataset, size, 4, augmentation, threads=0)
    for batch in (batch for epoch in range(epochs) for batch in loader.epoch(epoch)):
        yield from zip((batch.images[:, 0] - 114.0) / 141, batch.boxes)


def contents(batches):
    return [[array.tobytes() for array in (batch.images, *batch.boxes, *batch.labels)] for batch in batches]


@pytest.mark.parametrize("source_size", [0, 130, 400])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_boxes_sit_on_their_pixels(source_size, mosaic):
    settings, errors = replace(GEOMETRY, source_size=source_size, mosaic=mosaic), []
    for redness, boxes in samples(RedBoxes(301, 203, [[100, 60, 130, 96]]), 256, settings):
        padded = np.pad(redness, 4)
        for x1, y1, x2, y2 in boxes:
            left, top = int(x1) - 4, int(y1) - 4
            patch = padded[top + 4 : int(y2) + 8, left + 4 : int(x2) + 8]
            whole = (y2 - y1) / (x2 - x1) == pytest.approx(1.2, abs=0.006)
            if whole and patch.sum() == pytest.approx((x2 - x1) * (y2 - y1), rel=0.02):  # and with no red neighbour
                moments = cv2.moments(patch)
                centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5 + (left, top)
                errors.append(np.abs(centre - ((x1 + x2) / 2, (y1 + y2) / 2)).max())
            assert redness[round(y1) : round(y2), round(x1) : round(x2)].mean() > 0.75
    assert len(errors) >= 30 and np.mean(errors) < 0.06 and max(errors) < 0.3


def test_source_size_sets_the_size_of_a_face_and_focus_finds_it():
    dataset, settings = RedBoxes(1280, 960, [[900, 100, 940, 160]]), replace(STILL, source_size=640)
    for _, boxes in samples(dataset, 64, replace(settings, focus=1)):
        assert (boxes[:, 2:] - boxes[:, :2]).ravel() == pytest.approx([20, 30], abs=1e-3)
    assert sum(len(boxes) for _, boxes in samples(dataset, 64, replace(settings, focus=0))) < 8


def test_a_crop_is_a_square_inside_the_source_zoomed_to_fill_the_picture():
    dataset, shares = RedBoxes(300, 200, [[10, 10, 30, 40]]), []
    dataset.picture[..., 1] = 0  # so that the padding's grey would show
    for batch in Loader(dataset, 100, 200, replace(GEOMETRY, crop=1, focus=1, mosaic=1)).epoch(0):
        assert batch.images[:, 1, 1:-1, 1:-1].max() == 0
        for image, ((x1, y1, x2, y2),) in zip(batch.images, batch.boxes):
            assert (y2 - y1) / (x2 - x1) == pytest.approx(1.5, abs=1e-3)
            assert image[0, round(y1) : round(y2), round(x1) : round(x2)].mean() > 240
            shares.append(100 / (x2 - x1) * 20 / 200)
    assert 0.3 <= min(shares) < 0.33 and 0.97 < max(shares) <= 1
    assert 70 < sum(boxes[0, 0] > 50 or boxes[0, 2] > 99 for boxes in batch.boxes) < 130  # mirrored


def test_crop_is_a_probability():
    dataset = RedBoxes(64, 64, [[20, 20, 30, 30]])
    widths = [boxes[0, 2] - boxes[0, 0] for _, boxes in samples(dataset, 64, replace(STILL, crop=0.25, focus=1), 100)]
    assert np.mean(np.array(widths) > 10.001) == pytest.approx(0.25, abs=0.06)


def test_a_flip_mirrors_the_picture_and_its_boxes():
    ((redness, boxes), *_) = samples(RedBoxes(64, 64, [[4, 8, 14, 28]]), 64, replace(STILL, flip=1))
    assert boxes.tolist() == [[50, 8, 60, 28]]
    assert redness[8:28, 50:60].sum() == redness.sum() == 200


@pytest.mark.parametrize("change", [{"source_size": 96}, {"cutout": 1}, {"erasing": 1}])
def test_a_box_is_dropped_once_it_is_mostly_out_of_sight(change):
    settings = replace(STILL, focus=0, **change)
    side = 24 if "source_size" in change else 8
    dataset = RedBoxes(settings.source_size or 64, settings.source_size or 64, [[20, 20, 20 + side, 20 + side]])
    shares = {0: [], 1: []}
    for redness, boxes in samples(dataset, 64, settings, epochs=60):
        shares[len(boxes)].append(np.count_nonzero(redness > 0.99) / side**2)
    assert max(shares[0]) < 0.5 and 0.33 < min(shares[1]) < 0.6


def test_a_mosaic_of_crowds_keeps_every_face():
    crowd = [[x, y, x + 4, y + 4] for x in range(0, 400, 8) for y in range(0, 320, 8)]  # 2,000
    for redness, boxes in samples(RedBoxes(400, 320, crowd), 1600, replace(STILL, source_size=400, mosaic=1), 1):
        assert len(boxes) == 8000 == pytest.approx(redness.sum() / 16, rel=0.02)


@pytest.mark.parametrize("name", ["hue", "saturation", "brightness", "noise"])
def test_each_colour_setting_changes_its_own_quality_alone(name):
    dataset = RedBoxes(32, 32, [])
    dataset.picture[:] = (60, 140, 100)
    batch = next(Loader(dataset, 32, 16, replace(STILL, **{name: 1 if name == "noise" else 0.4})).epoch(0))
    pixels = batch.images.transpose(0, 2, 3, 1)
    means = cv2.cvtColor(pixels.mean(axis=(1, 2)).round().astype(np.uint8)[None], cv2.COLOR_RGB2HSV)[0]
    changed = [*(np.ptp(means, axis=0) > 10), pixels.std(axis=(1, 2)).min() > 1]
    assert changed == [name == other for other in ("hue", "saturation", "brightness", "noise")]


@pytest.mark.parametrize("setting", [{"scale": 1}, {"flip": -0.1}, {"hue": float("nan")}, {"source_size": 6.5}])
def test_a_setting_out_of_range_is_named(setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} must be"):
        Augmentation(**setting)


@pytest.mark.parametrize("size", [32, 256])
def test_without_augmentation_a_batch_is_letterboxed_rgb(size):
    loader = Loader(RedBoxes(128, 64, [[16, 8, 48, 40]]), size, 3, None, assign=lambda *given: given)
    batch, corners = next(loader.epoch(0)), [value * size / 128 for value in (16, 8, 48, 40)]
    assert batch.images.shape == (3, 3, size, size) and batch.images.transpose(0, 2, 3, 1).flags.c_contiguous
    assert batch.images[0, :, size // 5, size // 4].tolist() == [255, 0, 0]
    assert (batch.images[:, :, size // 2 :] == 114).all()
    assert batch.boxes[0].tolist() == [corners]
    assert batch.targets == (batch.boxes, batch.labels, (size, size))


def test_pictures_of_two_shapes_are_not_a_batch():
    with pytest.raises(InputError, match="one shape"):
        as_batch([np.zeros((4, 4, 3), np.uint8), np.zeros((4, 5, 3), np.uint8)])


@pytest.mark.parametrize(("count", "batches"), [(10, 3), (8, 2), (3, 1)])
def test_an_epoch_has_every_image_and_is_topped_up_from_its_start(count, batches):
    loader = Loader(RedBoxes(8, 8, [[1, 1, 5, 5]], count), 8, 4, None)
    order = [labels.item() for batch in loader.epoch(0) for labels in batch.labels]
    assert (len(loader), len(order), sorted(order[:count])) == (batches, 4 * batches, list(range(count)))
    assert order[count:] == order[: len(order) - count]


def test_the_bits_depend_on_the_seed_and_the_epoch_alone():
    def epoch(number=1, start=0, **options):
        return contents(Loader(drawn_faces(18, 64), 32, 4, EVERYTHING, **options).epoch(number, start))

    expected = epoch(threads=0)
    assert epoch(threads=1) == epoch(threads=3) == epoch(cache_bytes=0) == epoch(cache_bytes=20_000) == expected
    assert epoch(start=3) == expected[3:]
    assert epoch(number=2)[0] != expected[0] != epoch(seed=1)[0]


def test_the_cache_keeps_what_fits():
    dataset = RedBoxes(100, 100, [])
    cache = SampleCache(dataset, 10, capacity=3 * 10 * 10 * 3)
    for index in [0, 1, 2, 3] * 3:
        cache[index]
    assert dataset.reads == 3 + 3


def test_an_abandoned_epoch_reads_little_ahead_and_leaves_no_thread():
    dataset, before = RedBoxes(8, 8, [], 100), set(threading.enumerate())
    for _ in Loader(dataset, 8, 2, None, threads=2).epoch(0):
        assert set(threading.enumerate()) > before
        break
    assert set(threading.enumerate()) == before and dataset.reads <= 6


def test_an_error_in_a_thread_reaches_the_caller():
    def fail(index):
        raise InputError("the disk has gone")

    dataset = RedBoxes(8, 8, [], 20)
    dataset.image = fail
    with pytest.raises(InputError, match="the disk has gone"):
        list(Loader(dataset, 8, 2, None, threads=2).epoch(0))

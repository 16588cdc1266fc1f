"""Batches for training, made by threads while the last batch trains. OpenCV releases the GIL as it works."""

import copy
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from minidet_kernels import host

from ..errors import InputError
from ..settings import require
from .augmentation import Augmentation, augment
from .cache import Sample, SampleCache
from .dataset import Dataset
from .resizing import letterbox

Assign = Callable[[list[np.ndarray], list[np.ndarray], tuple[int, int]], Any]  # boxes, labels, (H, W) -> targets
BATCHES_AHEAD = 2


@dataclass(frozen=True, eq=False)
class Batch:
    images: np.ndarray  # uint8 RGB (N, 3, H, W), stored channels-last
    boxes: list[np.ndarray]
    labels: list[np.ndarray]
    targets: Any  # what the loader's `assign` returned, if it has one


def as_batch(images: Sequence[np.ndarray]) -> np.ndarray:
    """BGR pictures of one size as uint8 RGB (N, 3, H, W), a view of contiguous (N, H, W, 3) memory."""
    if len(shapes := {image.shape for image in images}) != 1:
        raise InputError(f"a batch needs pictures of one shape, not {sorted(shapes)}")
    stacked = np.empty((len(images), *images[0].shape), np.uint8)
    for image, slot in zip(images, stacked):
        cv2.cvtColor(image, cv2.COLOR_BGR2RGB, slot)
    return stacked.transpose(0, 3, 1, 2)


class Loader:
    """Shuffled batches of size × size pictures. Their bits depend on the seed and the epoch, and not on the threads.

    With `share`, it loads only that slice of each batch.
    """

    def __init__(
        self,
        dataset: Dataset,
        size: int,
        batch_size: int,
        augmentation: Augmentation | None,
        seed: int = 0,
        assign: Assign | None = None,
        threads: int | None = None,
        cache_bytes: int = 2 << 30,
        share: slice = slice(None),
    ) -> None:
        if threads is None:
            threads = min(max(host.usable_cores() // 2, 1), 8)
        for name, value, least in (
            ("size", size, 4),
            ("batch size", batch_size, 1),
            ("seed", seed, 0),
            ("threads", threads, 0),
            ("number of images", len(dataset), 1),
        ):
            require(value >= least, f"the {name}", value, f"at least {least}")
        self.dataset, self.size, self.batch_size, self.augmentation = dataset, size, batch_size, augmentation
        self.seed, self.assign, self.threads, self.share = seed, assign, threads, share
        self._most_batches = len(dataset)
        long_side = augmentation.source_size if augmentation and augmentation.source_size else size
        self._sources = SampleCache(dataset, long_side, cache_bytes)
        cv2.setNumThreads(1)  # its own pool spins between small jobs, which doubles the processor time of a mosaic

    def __len__(self) -> int:
        return min(math.ceil(len(self.dataset) / self.batch_size), self._most_batches)

    def sample(self, batches: int, pictures: int) -> "Loader":
        """At most so many whole batches, of at most so many pictures, without targets, from the same cache."""
        other = copy.copy(self)
        other.batch_size, other.share, other.assign = min(self.batch_size, pictures), slice(None), None
        other._most_batches = batches
        return other

    def epoch(self, number: int, start: int = 0) -> Generator[Batch, None, None]:
        """The epoch's batches, from batch `start` on. The last is topped up from the beginning of the order."""
        order = np.resize(self._rng(number).permutation(len(self.dataset)), len(self) * self.batch_size).tolist()
        firsts = range(start * self.batch_size, len(order), self.batch_size)
        batches = [range(first, first + self.batch_size)[self.share] for first in firsts]

        def load(place: int) -> Sample:  # seeded by its place, so that an image drawn twice looks different each time
            return self._sample(order[place], self._rng(number, place))

        if self.threads == 0:
            yield from (self._collate(map(load, places)) for places in batches)
            return
        pool = ThreadPoolExecutor(self.threads, "minidet-loader")
        pending: deque[Future[Batch]] = deque()
        try:
            for places in batches:  # the pool works in order, so collating never waits for a sample not yet begun
                pending.append(pool.submit(self._collate, pool.map(load, places)))
                if len(pending) > BATCHES_AHEAD:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def _sample(self, index: int, rng: np.random.Generator) -> Sample:
        if self.augmentation:
            return augment(self._sources, index, self.size, self.augmentation, rng)
        image, boxes, labels = self._sources[index]
        image, factors = letterbox(image, self.size, multiple=self.size)
        return Sample(image, boxes * factors, labels.copy())

    def _collate(self, samples: Iterable[Sample]) -> Batch:
        images, boxes, labels = map(list, zip(*samples))
        targets = self.assign(boxes, labels, (self.size, self.size)) if self.assign else None
        return Batch(as_batch(images), boxes, labels, targets)

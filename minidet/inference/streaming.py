"""Detection over many pictures and videos, a frame at a time."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..autograd import autocast, mode
from ..detection import Detections
from ..device import backend
from ..errors import InputError
from ..models import Model
from ..models.weights import SHIPPED
from ..settings import require
from ..storage import new_folder
from . import hiding
from .detector import CONFIDENCE, OVERLAP, Detector, check_tiles
from .outputs import Outputs, Wanted
from .results import Result
from .sources import Frame, Reader, Source, find_sources, reader

log = logging.getLogger(__name__)


class PartlyRead(InputError):
    """Some sources were passed over or cut short. All that could be read has been yielded and saved."""


def detect(
    sources: Source | Iterable[Source],
    weights: str | os.PathLike | Model = SHIPPED,
    *,
    size: int | None = None,
    tiles: bool | None = None,
    confidence: float | None = None,
    overlap: float = OVERLAP,
    device: str = "cpu",
    blur: bool = False,
    out: str | os.PathLike | None = None,
    copies: bool | None = None,
    csv: bool = False,
    labels: bool = False,
    crops: bool = False,
    quiet: bool = False,
) -> Generator[Result, None, None]:
    """Yields a Result for each picture and frame of the files, folders, patterns and cameras, and saves what is asked.

    `copies`, drawn or with `blur` hidden, are saved by default if `out` is given. A source that cannot be read is
    logged and passed over, and PartlyRead follows the last result. Closing the generator finishes its files.
    """
    names = find_sources(sources)
    check_tiles(tiles, size)
    if confidence is None:
        confidence = hiding.CONFIDENCE if blur else CONFIDENCE
    if tiles is None and blur and size is None:
        tiles = True
    detector = Detector(weights, size, confidence, overlap, device)
    if copies is None:
        copies = out is not None
    wanted, outputs = Wanted(copies, blur, csv, labels, crops), None
    if copies or csv or labels or crops:
        folder = new_folder(Path("runs", "detect")) if out is None else Path(out).expanduser()
        like_a_file = folder.suffix.lower() in (".jpg", ".jpeg", ".png", ".mp4") and not folder.is_dir()
        require(not (folder.is_file() or like_a_file), "out", str(folder), "a folder")
        folder.mkdir(parents=True, exist_ok=True)
        outputs = Outputs(folder, wanted, detector.classes, names.values())

    def results(source: Path | int, opened: Reader) -> Generator[tuple[Frame, Result], None, None]:
        tiled = bool(tiles) if opened.moving else tiles  # unasked, tiles would leave a video far behind real time
        precision = mode.precision

        def detect_in(image: np.ndarray) -> Detections:
            with autocast(precision):  # the caller's, in whichever thread this runs
                return detector(image, tiled)

        with closing(opened.frames()) as frames:
            if opened.moving and isinstance(source, Path):  # a camera should not be kept waiting for its next frame
                detected = _overlapped(detect_in, frames, device)
            else:
                detected = ((frame, detect_in(frame.image)) for frame in frames)
            for frame, found in hiding.hidden_frames(detected) if blur else detected:
                yield frame, Result(source, frame.image, found, detector.classes, frame.index, frame.time)

    def run() -> Generator[Result, None, None]:
        failures = 0
        for source, name in tqdm(names.items(), unit="file", leave=False, disable=quiet or len(names) == 1 or None):
            opened = reader(source)
            with closing(results(source, opened)) as pairs:
                saved = outputs.save(name, opened, pairs) if outputs else (result for _, result in pairs)
                with closing(saved):
                    yield from _timed(saved, name, opened) if opened.moving and not quiet else saved
            if opened.fault:
                log.error("minidet: %s", opened.fault)
                failures += 1
        if outputs and not any(outputs.folder.iterdir()):
            if out is None:
                outputs.folder.rmdir()
        elif outputs and not quiet:
            log.info("saved in %s", outputs.folder)
        if failures:
            raise PartlyRead(f"{failures:,} of {len(names):,} sources could not be read in full")

    return run()


def _overlapped(
    detect_in: Callable[[np.ndarray], Detections], frames: Iterable[Frame], device: str
) -> Iterator[tuple[Frame, Detections]]:
    """The network works on the next frames while this thread decodes, draws and encodes."""
    at_once, prepare = backend(device).callers()
    waiting: deque[tuple[Frame, Future[Detections]]] = deque()
    with ThreadPoolExecutor(at_once, "minidet-video", prepare) as pool:
        for frame in frames:
            waiting.append((frame, pool.submit(detect_in, frame.image)))
            if len(waiting) > at_once + 1:
                earliest, found = waiting.popleft()
                yield earliest, found.result()
        for frame, found in waiting:
            yield frame, found.result()


def _timed(results: Iterator[Result], name: Path, opened: Reader) -> Iterator[Result]:
    """Shows the frame rate as it goes, and at the end, which for a camera is Ctrl-C."""
    count, start = 0, time.perf_counter()
    try:
        with tqdm(desc=name.name, unit=" frames", leave=False, disable=None) as bar:
            for result in results:
                count, bar.total = count + 1, opened.length
                bar.update()
                yield result
    finally:
        if count:
            log.info("%s: %s frames at %.1f a second", name, f"{count:,}", count / (time.perf_counter() - start))

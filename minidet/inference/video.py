"""Reading a video file as a player shows it: upright, and with each frame at its own time."""

import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from minidet_kernels import host

from ..data.images import MAX_PIXELS
from ..errors import InputError
from .sources import Frame, Reader

PQ, BT709, BT601, UNSPECIFIED = 16, 1, 6, 2  # FFmpeg's numbers for curves, primaries and matrices (ITU-T H.273)
END_TOLERANCE = 0.25  # seconds by which a whole file may fall short of the length that it declares


def codec_threads() -> int:
    """More would only take turns with the network."""
    return min(max(host.usable_cores() // 2, 1), 16)


def pyav() -> Any:
    try:
        import av
    except ImportError:
        raise InputError('video needs the "video" extra: in minidet\'s folder, run pip install ".[video]"') from None
    return av


def open_container(path: Path) -> Any:
    """The path is made absolute, or FFmpeg would take a name such as `12:30.mp4` for a protocol."""
    return pyav().open(str(path.absolute()))


class Video(Reader):
    def __init__(self, path: Path) -> None:
        self.path = path

    def _read(self) -> Iterator[Frame]:
        try:
            av = pyav()
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        try:
            with open_container(self.path) as container:
                yield from self._frames(container)
        except av.FFmpegError as error:
            cause = error.strerror if isinstance(error, OSError) else "cut short, damaged, or not a video"
            raise InputError(f"{self.path}: {cause}") from None

    def _frames(self, container: Any) -> Iterator[Frame]:
        stream = container.streams.best("video")
        if stream is None or (decoder := stream.codec_context) is None:
            raise InputError(f"{self.path}: it holds no video in a known format")
        if decoder.width * decoder.height > MAX_PIXELS:
            raise InputError(f"{self.path}: its frames have more than {MAX_PIXELS:,} pixels; scale it down")
        decoder.thread_type, decoder.thread_count = "AUTO", codec_threads()
        start = (container.start_time or 0) / 1e6
        self.length, self.sound = stream.frames or None, (self.path, start)
        self.rate = Fraction(stream.average_rate or stream.guessed_rate or self.rate)
        converter, index, time, duration = pyav().video.reformatter.VideoReformatter(), -1, -math.inf, 0.0
        for index, frame in enumerate(self._decoded(container, stream, start)):
            if index == 0:
                self._describe(stream, frame)
            image = self._upright(converter.reformat(frame, **self._conversion).to_ndarray())
            stamped = frame.time is not None and frame.time - start > time
            time = max(0, frame.time - start if stamped else time + duration)
            duration = float(frame.duration * stream.time_base or 1 / self.rate)
            if index + 1 == stream.frames and stream.duration:  # where frames are reordered, so are their durations
                end = float(((stream.start_time or 0) + stream.duration) * stream.time_base) - start
                duration = max(duration, end - time)
            yield Frame(image, index, time, duration)
        if self._damaged or index < 0:
            raise InputError(f"{self.path}: cut short or damaged; {index + 1:,} frames were read")

    def _decoded(self, container: Any, stream: Any, start: float) -> Iterator[Any]:
        """All that can be decoded. Most formats just end early when they are cut, so the length is checked too."""
        self._damaged, reached, packets = False, 0.0, 0
        try:
            for packet in container.demux():
                self._damaged |= packet.is_corrupt
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream and packet.size:
                    packets += 1
                    yield from self._decode(stream, packet)
        except pyav().FFmpegError:
            self._damaged = True
        yield from self._decode(stream, None)
        if not 0 < stream.frames <= packets:  # some formats count their length from the start, and some from 0
            self._damaged |= reached - min(start, 0) < (container.duration or 0) / 1e6 - END_TOLERANCE - 1 / self.rate

    def _decode(self, stream: Any, packet: Any) -> list[Any]:
        try:
            frames = stream.decode(packet)
        except pyav().FFmpegError:
            self._damaged = True
            return []
        for frame in frames:
            frame.time_base = stream.time_base  # those that the last call flushes out have none
            self._damaged |= frame.is_corrupt
        return frames

    def _describe(self, stream: Any, first: Any) -> None:
        """The first frame decides the size, the colours and which way is up."""
        self._conversion = {"width": first.width, "height": first.height, "format": "bgr24", "threads": 1}
        curve, primaries = first.color_trc, first.color_primaries
        if curve == PQ:  # as it is, HDR10 is grey and flat. A phone's HLG was designed to pass for ordinary video
            curve = primaries = BT709
            self._conversion |= {"dst_color_trc": curve, "dst_color_primaries": primaries}
        # Recordings use BT.601's matrix. So does reading a file that names none, whose copy then names none either.
        matrix = UNSPECIFIED if first.colorspace == UNSPECIFIED and not first.format.is_rgb else BT601
        self.colour_tags = ("color_trc", curve), ("color_primaries", primaries), ("colorspace", matrix)

        # A stored pixel (x, y) is shown at (a·x + c·y, b·x + d·y). This holds mirrors as well as turns.
        display = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(display, np.int32)[:5].tolist() if display else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)
        across, down = (c, b) if self._transposed else (a, d)
        self._flip = {(True, False): 1, (False, True): 0, (True, True): -1}.get((across < 0, down < 0))
        self.pixel_shape = Fraction(stream.sample_aspect_ratio or 1) ** (-1 if self._transposed else 1)

    def _upright(self, image: np.ndarray) -> np.ndarray:
        image = cv2.transpose(image) if self._transposed else image
        return image if self._flip is None else cv2.flip(image, self._flip)

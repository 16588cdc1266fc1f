"""Writing frames as an MP4 that browsers play, with their timing and their source's sound, and none of its metadata."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from ..storage import new_file
from .sound import Sound
from .sources import Frame, Reader
from .video import BT601, codec_threads, pyav

TICK = Fraction(1, 90_000)  # the frames of every usual rate last a whole number of these
LIMITED_RANGE = 1
H264 = "libx264", {"preset": "superfast", "crf": "22", "bf": "0"}
# With colour at half resolution, which is all that most browsers play, H.264 can have only even sides.
VP9 = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "28", "lag-in-frames": "0"}


class Recording:
    """A context: however it is left, the file holds the frames so far, and plays."""

    def __init__(self, path: Path, reader: Reader, height: int, width: int) -> None:
        self.av, self.reader = pyav(), reader
        self._even, self._last_tick = height % 2 == width % 2 == 0, -1
        self._durations: dict[int, int] = {}  # of the frames that are still in the encoder
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = new_file(path)
        self.container = self.av.open(str(self.path.absolute()), "w", "mp4", {"movflags": "+faststart"})
        codec, options = H264 if self._even else VP9
        self.stream = self.container.add_stream(codec, reader.rate, options, width=width, height=height, time_base=TICK)
        settings: dict[str, Any] = {"thread_type": "FRAME", "color_range": LIMITED_RANGE, "colorspace": BT601}
        settings["thread_count"] = codec_threads()
        settings["sample_aspect_ratio"] = reader.pixel_shape
        for name, value in (settings | dict(reader.colour_tags)).items():
            setattr(self.stream.codec_context, name, value)
        self.sound = Sound(reader, self.container)

    def write(self, frame: Frame, image: np.ndarray) -> None:
        assert frame.time is not None
        if self._even:  # BT.601 in both cases, and OpenCV takes a third of the time
            picture = self.av.VideoFrame.from_numpy_buffer(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), "yuv420p")
        else:
            picture = self.av.VideoFrame.from_ndarray(image, "bgr24")
            picture = picture.reformat(format="yuv420p", dst_colorspace="ITU601", dst_color_range=LIMITED_RANGE)
        self._last_tick = max(self._last_tick + 1, round(frame.time / TICK))
        picture.pts, picture.time_base = self._last_tick, TICK
        self._durations[picture.pts] = max(1, round(frame.duration / TICK))
        with self._writing():
            self._encode(picture)
            self.sound.copy_until(frame.time + frame.duration)

    def _encode(self, picture: Any) -> None:
        for packet in self.stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts)  # nothing else says how long the last frame lasts
            self.container.mux(packet)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except self.av.FFmpegError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, stopped: type | None, *_: object) -> None:
        try:
            with self._writing(), self.container, self.sound.opened:
                self._encode(None)
                if not stopped:
                    self.sound.copy_until(math.inf)
                self.sound.flush()
        except InputError:
            self.path.unlink()  # without its index, no player could open it
            raise

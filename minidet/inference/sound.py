"""Carrying a video's sound into its recording."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from .sources import Reader
from .video import open_container, pyav


class Sound:
    """A source's sound tracks, read beside its frames. AAC and MP3 are copied, and anything else becomes AAC."""

    def __init__(self, reader: Reader, target: Any) -> None:
        self.reader, self.target, self.opened = reader, target, ExitStack()
        self.tracks: dict[int, Any] = {}
        self.encoded: set[int] = set()
        self.last: dict[int, int] = {}  # each copied track's latest time stamp
        self.packets: Iterator[Any] = iter(())
        self.reached = -math.inf
        if reader.sound is None:
            return
        path, self.start = reader.sound
        source = self.opened.enter_context(open_container(path))
        known = [each for each in source.streams.audio if each.codec_context and each.codec_context.sample_rate]
        if source.streams.audio and not known:  # an iPhone adds a track of its own kind, beside a plain one
            reader.fault = f"{path}: its sound is in an unknown format, and was left out"
        for track in known:
            if track.codec_context.codec.canonical_name in ("aac", "mp3"):
                self.tracks[track.index] = target.add_stream_from_template(track)
            else:
                layout = "mono" if track.codec_context.channels == 1 else "stereo"
                self.tracks[track.index] = target.add_stream("aac", 48_000, layout=layout, bit_rate=160_000)
                self.encoded.add(track.index)
        if known:
            self.packets = self._read(source, known)

    def _read(self, source: Any, tracks: list[Any]) -> Iterator[tuple[float, int, Any]]:
        """The time, track and content of each piece: a packet to copy, or samples to encode."""
        try:
            for packet in source.demux(tracks):
                index = packet.stream.index
                if index in self.encoded:
                    yield from self._samples(packet)
                elif packet.dts is not None and not packet.is_corrupt:
                    packet.pts = packet.dts = packet.dts - round(self.start / packet.time_base)
                    if packet.dts > self.last.get(index, -math.inf):  # MP4 has no room for a clock that runs back
                        self.last[index] = packet.dts
                        yield float(packet.dts * packet.time_base), index, packet
        except pyav().FFmpegError:
            self._note_damage()

    def _samples(self, packet: Any) -> Iterator[tuple[float, int, Any]]:
        try:
            pieces = packet.decode()
        except pyav().FFmpegError:
            self._note_damage()
            return
        for samples in pieces:
            if samples.pts is not None:
                samples.pts -= round(self.start / packet.time_base)
            yield samples.time or self.reached, packet.stream.index, samples

    def _note_damage(self) -> None:
        assert self.reader.sound is not None
        self.reader.fault = self.reader.fault or f"{self.reader.sound[0]}: its sound is cut short or damaged"

    def copy_until(self, time: float) -> None:
        while self.reached < time and (piece := next(self.packets, None)):
            self.reached, index, content = piece
            if index in self.encoded:
                self.target.mux(self.tracks[index].encode(content))
            else:
                content.stream = self.tracks[index]
                self.target.mux(content)

    def flush(self) -> None:
        for index in self.encoded:
            self.target.mux(self.tracks[index].encode(None))

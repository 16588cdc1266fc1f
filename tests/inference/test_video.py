import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from inference_support import BOX, files, film, patches, played, save

import minidet as md
from minidet.inference import detect

av = pytest.importorskip("av")
NOISY = list(np.random.default_rng(0).integers(150, size=(50, 48, 64, 3), dtype=np.uint8))


def heard(name):
    """The codec, and the sound's start, length and pitch."""
    with av.open(name) as file:
        pieces = list(file.decode(audio=0))
        samples, rate = np.hstack([each.to_ndarray()[0] for each in pieces]), pieces[0].sample_rate
        pitch = np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)
        return file.streams.audio[0].codec_context.codec.canonical_name, pieces[0].time, len(samples) / rate, pitch


def test_a_phones_video_comes_out_upright_with_its_timing_and_sound(weights, minidet, caplog):
    times, stored = [0, 33, 67, 200, 210, 500, 533, 1000], np.ascontiguousarray(np.rot90(patches(BOX)))

    def held_upright(_, video):
        video.set_display_rotation(-90)
        # With B-frames at such uneven times, FFmpeg would declare a wrong length.
        video.codec_context.options = {"bf": "0"}

    film("12;30 é.MOV", [stored] * 8, times, sound="aac", prepare=held_upright)
    status, out, _ = minidet("detect", "*.MOV", "--weights", weights, "--size", 128, "--json", "--labels", "--out", "o")
    lines = list(map(json.loads, out.splitlines()))
    assert status == 0 and "8 frames at" in caplog.text and len(files("o/labels/12;30 é")) == 8
    assert [(each["frame"], each["time"], each["boxes"]) for each in lines] == [
        (index, time / 1000, [list(BOX)]) for index, time in enumerate(times)
    ]
    images, shown = played(copy := lines[0]["saved"])
    assert shown == times and np.abs(images[0].astype(int) - np.rot90(played("12;30 é.MOV")[0][0], -1)).mean() < 5
    assert images[0][20:36, 18:20, 1].max(axis=1).min() > 120  # the box's left side
    assert heard(copy) == pytest.approx(heard("12;30 é.MOV"))
    with av.open(copy) as file:
        video = file.streams.video[0]
        decoder = video.codec_context
        assert (decoder.name, decoder.pix_fmt, next(file.decode(video)).rotation) == ("h264", "yuv420p", 0)
        assert video.duration * video.time_base == pytest.approx(1.04, abs=1e-3)
    assert Path(copy).read_bytes().index(b"moov") < Path(copy).read_bytes().index(b"mdat")


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_every_turn_and_mirror(weights, turns, mirror):
    film("x.mp4", [patches(BOX)], prepare=lambda _, video: video.set_display_rotation(90 * turns, hflip=mirror))
    upright = np.rot90(patches(BOX), turns)[:, :: -1 if mirror else 1]
    assert np.abs(next(detect("x.mp4", weights)).image.astype(int) - upright).mean() < 3


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "shape", "sound"),
    [
        ("odd.webm", "libvpx-vp9", "yuv420p", (95, 127), "libopus"),
        ("deep.mov", "libx264", "yuv420p10le", (96, 128), "pcm_s16le"),
        ("full.mkv", "mjpeg", "yuvj422p", (96, 126), "flac"),
        ("late.ts", "libx264", "yuv420p", (96, 128), "aac"),
        ("late.mkv", "libx264", "yuv420p", (96, 128), "ac3"),
        ("song.mkv", "mpeg4", "yuv420p", (96, 128), "mp3"),
    ],
)
def test_other_formats_keep_size_colour_timing_and_sound(weights, name, codec, pixels, shape, sound):
    image, start = np.full((*shape, 3), (40, 90, 200), np.uint8), 7000 * name.startswith("late")
    film(name, [image] * 25, range(start, start + 1000, 40), codec, pixels, sound)
    copy = str(list(detect(name, weights, size=32, out="out"))[-1].saved)
    images, times = played(copy)
    assert images[0].shape == image.shape and np.abs(images[-1].astype(int) - image).max() <= 6
    assert times[0] < 30 and np.diff(times).tolist() == [40] * 24
    kind, begins, length, pitch = heard(copy)
    assert kind == ("mp3" if sound == "mp3" else "aac") and abs(begins) < 0.05
    assert (length, pitch) == pytest.approx((1, 440), abs=0.07, rel=0.01)
    with av.open(copy) as file:
        assert file.streams.video[0].codec_context.pix_fmt == "yuv420p"


@pytest.mark.parametrize(("curve", "kept", "grey"), [(18, 18, 120), (16, 1, 160)])
def test_hlg_keeps_its_curve_and_hdr10_becomes_ordinary(weights, curve, kept, grey):
    def describe(_, video):
        context = video.codec_context
        context.color_trc, context.color_primaries, context.colorspace = curve, 9, 9
        context.sample_aspect_ratio = Fraction(4, 3)

    film("x.mp4", [np.full((48, 64, 3), 120, np.uint8)], pixels="yuv420p10le", prepare=describe)
    list(detect("x.mp4", weights, size=32, out="out"))
    with av.open("out/x.mp4") as file:
        frame = next(file.decode(video=0))
        assert (frame.color_trc, file.streams.video[0].sample_aspect_ratio) == (kept, Fraction(4, 3))
        assert frame.to_ndarray(format="bgr24").mean() == pytest.approx(grey, abs=8)


def test_wide_pixels_that_are_turned_become_tall(weights):
    def describe(_, video):
        video.codec_context.sample_aspect_ratio = Fraction(4, 3)
        video.set_display_rotation(90)

    film("x.mp4", NOISY[:1], prepare=describe)
    list(detect("x.mp4", weights, size=32, out="out"))
    with av.open("out/x.mp4") as file:
        assert file.streams.video[0].sample_aspect_ratio == Fraction(3, 4)


def test_tags_need_not_be_utf8(weights):
    def tag(file, _):
        for part in (file, *file.streams):
            part.metadata["title"] = "cafe au lait"

    film("x.mkv", NOISY[:2], sound="aac", prepare=tag)
    clean = Path("x.mkv").read_bytes()
    assert clean.count(b"cafe") == 3
    Path("x.mkv").write_bytes(clean.replace(b"cafe", b"caf\xe9"))
    copy = str(list(detect("x.mkv", weights, size=32, out="out"))[-1].saved)
    assert len(played(copy)[0]) == 2 and heard(copy)[0] == "aac"


def test_a_last_frame_that_is_held_keeps_its_time(weights):
    """As in a recording of a screen."""
    film("x.mp4", [patches(BOX)] * 8, last=2000)
    list(detect("x.mp4", weights, size=32, out="out"))
    with av.open("x.mp4") as source, av.open("out/x.mp4") as copy:
        assert copy.duration == pytest.approx(source.duration, abs=1000) and copy.duration > 2e6


def test_frames_past_the_pixel_limit_are_refused(weights, monkeypatch, caplog):
    film("x.mp4", [patches()])
    monkeypatch.setattr("minidet.inference.video.MAX_PIXELS", 96 * 128 - 1)
    with pytest.raises(md.InputError, match="1 of 1"):
        next(detect("x.mp4", weights))
    assert "more than 12,287 pixels" in caplog.text


def test_frames_are_tiled_only_when_asked(weights):
    film("x.mp4", [patches((700, 40, 706, 46), shape=(96, 1920))])
    assert [len(next(detect("x.mp4", weights, **how)).found) for how in ({}, {"tiles": True}, {"blur": True})] == [
        0,
        1,
        1,
    ]


@pytest.mark.parametrize("blur", [[], ["--blur"]])
@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_video_cut_short_is_reported_and_what_it_has_is_saved(weights, minidet, caplog, name, blur):
    film(name, NOISY, codec="mpeg4", options={"movflags": "+faststart"} if name == "cut.mp4" else None)
    assert minidet("detect", name, "--weights", weights, "--size", 32, "--no-copies")[0] == 0
    os.truncate(name, os.path.getsize(name) // 3)
    status, out, _ = minidet("detect", name, "--weights", weights, "--size", 32, "--out", "out", *blur)
    count = len(played("out/cut.mp4")[0])
    assert status == 1 and 0 < count < 50 and f"in {count} frames" in out
    assert f"{name}: cut short or damaged; {count} frames were read" in caplog.text


def test_a_failed_write_is_reported(weights):
    """A limit on a file's size stands in for a full disk."""
    pytest.importorskip("resource")
    film("x.mp4", NOISY * 8, codec="mpeg4")
    script = (
        "import resource, sys, minidet as md, minidet.cli as cli;"
        "md.Detector.__init__ = lambda self, *_: None; md.Detector.classes = ('face',);"
        "md.Detector.__call__ = lambda *_: md.detection.Detections.empty();"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000));"
        "sys.exit(cli.main('detect x.mp4 --weights w --out out'.split()))"
    )
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, files("out")) == (1, "", [])
    assert done.stderr.splitlines()[-1].startswith("minidet: cannot write out/x.mp4") and "Traceback" not in done.stderr


def test_stopping_early_leaves_a_playable_file_without_the_rest_of_the_sound(weights):
    film("x.mp4", NOISY, sound="aac")
    for result in detect("x.mp4", weights, size=32, out="out"):
        if result.frame == 9:
            break
    assert len(played("out/x.mp4")[0]) == 10 and heard("out/x.mp4")[2] == pytest.approx(0.4, abs=0.06)


@pytest.mark.parametrize(
    ("frames", "then", "status", "message"),
    [(6, KeyboardInterrupt, 130, "6 frames at"), (6, None, 1, "stopped after 6"), (0, None, 1, "cannot be opened")],
)
def test_a_camera_is_recorded_until_ctrl_c(weights, minidet, monkeypatch, caplog, frames, then, status, message):
    calls = []

    class Camera:
        def __init__(self, number):
            calls.append(number)
            self.images = [patches(BOX)] * frames
            self.isOpened, self.set, self.release = lambda: frames > 0, lambda *_: True, lambda: calls.append("release")

        def read(self):
            if then and not self.images:
                raise then
            return (True, self.images.pop()) if self.images else (False, None)

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    code, out, _ = minidet("detect", "2", "--weights", weights, "--json", "--out", "out")
    assert (code, calls) == (status, [2, "release"]) and message in caplog.text
    assert [len(json.loads(line)["boxes"]) for line in out.splitlines()] == [1] * frames
    assert len(played("out/camera2.mp4")[0]) == frames if frames else files("out") == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid these names")
@pytest.mark.parametrize("name", ["at:noon.mp4", os.fsdecode(b"latin\xe9.mp4"), "100%d.mp4"])
def test_odd_names(weights, name):
    film("x.mp4", NOISY[:2], sound="aac")
    os.rename("x.mp4", name)
    assert len(list(detect(name, weights, size=32, out="to:here"))) == 2 and files("to:here") == [name]


def test_without_the_extra_pictures_are_done_and_a_video_says_what_to_install(weights, monkeypatch, caplog):
    film("a.mp4", NOISY[:1])
    save("b.png")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(md.InputError, match="1 of 2"):
        list(detect(".", weights, out="out"))
    assert files("out") == ["b.png"] and 'a.mp4: video needs the "video" extra' in caplog.text
    assert 'pip install ".[video]"' in caplog.text

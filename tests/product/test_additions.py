"""An activation, a box loss and a backbone that the package knows nothing about."""

import json
import math
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import minidet as md
from minidet import nn, ops
from minidet.models import register, weights
from minidet.training.loop import Trainer

EXAMPLE = Path(__file__).parents[2] / "examples" / "mish_and_siou.py"
BACKBONE = """
import minidet as md

@md.register.backbone
def plain(c):
    first, *rest = [md.nn.ConvBlock(3 if i == 0 else c + i - 1, c + i, 3, stride=2) for i in range(5)]
    return md.nn.Backbone([[first, *rest[:2]], [rest[2]], rest[3]])
"""
SWITCHES = {"activation": "mish", "box_loss": "siou", "backbone": "plain"}
QUICK = {"epochs": 1, "size": 64, "source_size": 64, "batch": 12, "width": 2, "anchor_search": "none"}


def forget():
    while register.added:
        (switch, name), _ = register.added.popitem()
        del register.TABLES[switch][name]


@pytest.fixture(autouse=True)
def only_our_own_names(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    forget()


@pytest.fixture
def files(tmp_path):
    (tmp_path / "my backbone.py").write_text(BACKBONE)
    for path in (paths := [EXAMPLE, tmp_path / "my backbone.py"]):
        register.import_file(path)
    return paths


def test_the_example_is_short_and_its_siou_is_the_definition(files):
    assert len(EXAMPLE.read_text("utf-8").splitlines()) < 60
    # Centres (2, 1) and (4, 4); sides 4 × 2 and 2 × 6, inside 5 × 7; they share an area of 1.
    angle = 1 - 2 * math.sin(math.asin(3 / math.hypot(2, 3)) - math.pi / 4) ** 2
    distance = sum(1 - math.exp(-(2 - angle) * rho) for rho in ((2 / 5) ** 2, (3 / 7) ** 2))
    shape = sum((1 - math.exp(-omega)) ** 4 for omega in (2 / 4, 4 / 6))
    found = md.detection.box_loss(md.Tensor([[0, 0, 4, 2]], device="reference"), np.array([[3, 1, 5, 7]]), "siou")
    assert found.item() == pytest.approx(1 - 1 / 19 + (distance + shape) / 2)


@pytest.mark.parametrize("name", ["yolov5-eiou-tiny", "ghost-yolov3-tiny", "enhanced-ssd-tiny", "ssd"])
def test_the_switch_replaces_every_rectifier_and_no_gate(name, files):
    before, after = (repr(md.models.build(name, width=4, activation=each)) for each in ("paper", "mish"))
    assert after == before.replace("leaky_relu", "mish").replace("relu", "mish").replace("silu", "mish") != before


@pytest.mark.parametrize("name", ["yolov5-eiou-tiny", "yolov3-tiny"])
@pytest.mark.parametrize("backbone", ["csp", "darknet", "ghostnet", "plain"])
def test_either_yolo_takes_any_backbone(name, backbone, files):
    model = md.models.build(name, width=2, backbone=backbone).to("reference").eval()
    maps = model(md.Tensor(np.ones((1, 3, 32, 64), np.float32), device="reference"))
    assert [each.shape for each in maps] == [(1, 18, 4, 8), (1, 18, 2, 4), (1, 18, 1, 2)]


def test_commands_train_resume_and_detect_only_when_told_what_to_import(files, few_faces, minidet, monkeypatch):
    imports = [word for path in files for word in ("--import", path)]
    settings = [f"--set={name}={value}" for name, value in (QUICK | SWITCHES | {"epochs": 2}).items()]
    photo, finish_epoch = next(few_faces.rglob("0.png")), Trainer.finish_epoch

    def fresh(*arguments):
        forget()
        return minidet(*arguments)

    def interrupted(trainer):
        finish_epoch(trainer)
        raise KeyboardInterrupt

    assert fresh("train", few_faces, "--out", "whole", *settings, *imports)[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "finish_epoch", interrupted)
        assert fresh("train", few_faces, "--out", "parts", *settings, *imports)[0] == 130

    # The file with the backbone lies in the working folder, and its name is in the weights, yet it is not run.
    for command in (["detect", photo, "--weights", "whole/best.safetensors"], ["train", "--resume", "parts"]):
        status, _, message = fresh(*command)
        assert status == 1 and message.count("\n") == 1 and not register.added
        assert "the activation 'mish' and the box loss 'siou' and the backbone 'plain'" in message
        assert "import 'mish_and_siou.py' and 'my backbone.py' (--import FILE" in message
        assert fresh(*command, *imports)[0] == 0

    whole, parts = (weights.read(f"{name}/last.safetensors") for name in ("whole", "parts"))
    assert all((parts.tensors[name] == values).all() for name, values in whole.tensors.items())
    assert str(EXAMPLE.parent) not in json.dumps(whole.description)
    assert md.models.load("whole/best.safetensors").neck.up_32.merge.norm.activation is register.ACTIVATIONS["mish"]


def test_additions_go_through_an_ablation(files, few_faces, tmp_path):
    variants = {"mish": {"activation": "mish"}, "siou": {"box_loss": "siou"}}
    md.ablate(few_faces, "yolov5-eiou-tiny", variants, tmp_path / "out", seeds=1, backbone="plain", **QUICK)
    runs = [weights.read(path) for path in sorted(tmp_path.glob("out/*/seed-0/last.safetensors"))]
    assert [sorted(run.description["additions"]) for run in runs] == [
        ["activation", "backbone"],
        ["backbone", "box_loss"],
        ["backbone"],
    ]
    assert len({run.description["position"]["history"][0]["box_loss"] for run in runs}) == 3


IN_THE_SIMULATOR = """
import sys, numpy as np, minidet as md, minidet.cli
sys.setswitchinterval(1e-4)  # the simulator polls at each barrier
assert minidet.cli.main(sys.argv[1:]) == 0
grads = []
for device in ("reference", "cuda"):
    backbone = md.models.build("yolov5-tiny", seed=0, width=2, activation="mish", backbone="plain").backbone.to(device)
    images = md.Tensor(np.random.default_rng(0).random((4, 3, 6, 6), np.float32), device=device)
    (backbone(images)[0] ** 2).sum().backward()
    grads.append(backbone.parameters()[0].grad.numpy())
assert abs(grads[1] - grads[0]).max() < 1e-3 * abs(grads[0]).max()
"""


def test_additions_run_in_the_cuda_simulator(files):
    pytest.importorskip("numba_cuda", reason="the cuda extra is not installed")
    options = ["--import", files[0], "--import", files[1], "--device", "cuda", "--max-size", "100", "--examples", "2"]
    done = subprocess.run(
        [sys.executable, "-c", IN_THE_SIMULATOR, "check", "mish", "siou", *options],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and done.stdout.endswith("2 passed, 0 failed\n"), done.stdout + done.stderr


def halvings(*channels):
    return [nn.ConvBlock(*pair, 3, stride=2) for pair in pairwise(channels)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda c: nn.Sequential(), "must return an nn.Backbone, not Sequential"),
        (lambda c: nn.Backbone([halvings(3, c, c, c)]), "three stages"),
        (lambda c: nn.Backbone([halvings(3, c, c), halvings(c, c), halvings(c, c)]), "stride 8 must turn"),
        (lambda c: nn.Backbone([halvings(3, c, c, c), halvings(1, c), halvings(c, c)]), "do not fit together"),
    ],
)
def test_a_wrong_backbone_is_refused_when_the_model_is_built(make, message):
    register.backbone(make, "wrong")
    with pytest.raises(md.InputError, match=message):
        md.models.build("yolov5-tiny", backbone="wrong")


def test_a_loss_of_the_wrong_shape_is_refused():
    register.box_loss(lambda a, b: (a.low - b.low).sum(axis=1, keepdims=True), "column")
    with pytest.raises(md.InputError, match=r"must give shape \(3,\)"):
        md.detection.box_loss(md.Tensor(np.ones((3, 4)), device="reference"), np.ones((3, 4)), "column")


def test_a_name_has_one_meaning(files):
    register.import_file(EXAMPLE)  # as a notebook runs a cell again
    for name, message in {"silu": "its own", "paper": "its own", "mish": "both .* register", "a b": "one word"}.items():
        with pytest.raises(md.InputError, match=message):
            register.activation(ops.relu, name)
    assert register.ACTIVATIONS["silu"] is ops.silu


@pytest.mark.parametrize(
    ("source", "message"),
    [(None, "not a Python file"), ("x = 1\ny = z", "mine.py:2: NameError"), ("def", "SyntaxError")],
)
def test_a_file_that_cannot_be_imported_gets_one_line(source, message, minidet):
    if source:
        Path("mine.py").write_text(source)
    status, printed, complaint = minidet("info", "yolov5", "--import", "mine.py")
    assert (status, printed, complaint.count("\n")) == (1, "", 1) and message in complaint

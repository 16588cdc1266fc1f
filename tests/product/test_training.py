import csv
import json
import shutil
import signal

import numpy as np
import pytest
from filelock import FileLock

import minidet as md
from minidet.models import weights
from minidet.training.loop import Trainer

QUICK = {"size": 64, "batch": 8, "width": 4, "warm_up": 2}  # three steps an epoch


def rows(folder):
    with (folder / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def at_step(monkeypatch, number, action):
    step = Trainer.step

    def watched(trainer, batch):
        if trainer.state.position.step == number:
            action(trainer)
        return step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", watched)


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell tells its background jobs to ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def press_ctrl_c(_):
    signal.raise_signal(signal.SIGINT)


def crash(_):
    raise SystemExit


def test_a_run_learns_and_leaves_its_record(trained, faces):
    assert trained.scores["map50"] > 70
    assert md.evaluate(faces, trained.weights) == trained.scores
    table = rows(trained.folder)
    assert [row["epoch"] for row in table] == list("12345678")
    assert float(table[-1]["box_loss"]) < 0.7 * float(table[0]["box_loss"])
    assert json.loads((trained.folder / "settings.json").read_text())["augmentation"]["mosaic"] == 0
    assert md.data.read_image(trained.folder / "results.png").shape[0] > 100
    assert md.models.load(trained.folder / "last.safetensors").size == 64


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
@pytest.mark.parametrize(
    ("stop", "step"), [(press_ctrl_c, 3), (press_ctrl_c, 5), (press_ctrl_c, 8), (crash, 7), (crash, 1)]
)
def test_a_resumed_run_equals_an_unbroken_one(few_faces, tmp_path, monkeypatch, optimizer, stop, step):
    md.train(few_faces, out=tmp_path / "whole", epochs=3, optimizer=optimizer, **QUICK)
    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)):
        at_step(patch, step, stop)
        md.train(few_faces, out=tmp_path / "broken", epochs=3, optimizer=optimizer, **QUICK)
    if stop is press_ctrl_c:
        assert weights.read(tmp_path / "broken/last.safetensors").description["position"]["step"] == step + 1
    md.resume(tmp_path / "broken")

    whole, broken = (weights.read(tmp_path / run / "last.safetensors").tensors for run in ("whole", "broken"))
    np.testing.assert_equal(broken, whole)
    whole, broken = ([row | {"seconds": 0} for row in rows(tmp_path / run)] for run in ("whole", "broken"))
    assert broken == whole


def test_a_nan_stops_training_names_its_op_and_spares_the_checkpoint(few_faces, tmp_path, monkeypatch):
    at_step(monkeypatch, 4, lambda trainer: trainer.model.neck.up_16.merge.norm.bias.copy_(np.full(32, np.nan)))
    with pytest.raises(FloatingPointError, match="step 4: the forward pass of BatchNorm"):
        md.train(few_faces, out=tmp_path, epochs=3, **QUICK)
    kept = weights.read(tmp_path / "last.safetensors")
    assert kept.description["position"]["step"] == 3 and all(np.isfinite(x).all() for x in kept.tensors.values())


def test_a_time_budget_ends_the_schedule(few_faces, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "seconds", lambda trainer: 20 + 10.0 * trainer.state.position.step)
    md.train(few_faces, out=tmp_path, minutes=2, lr=0.01, source_size=128, **QUICK)
    last = rows(tmp_path)[-1]
    assert last["step"] == "9" and last["map50"]
    # Less the start-up, and the steps kept for validation: a half for its pictures, and 3/4 for batch norm's.
    progress = 80 / (120 - 20 - 1.25 * 80 / 7)
    assert float(last["lr"]) == pytest.approx(0.01 * (0.01 + 0.99 * (1 - progress)), rel=1e-4)


def test_an_earlier_run_is_never_overwritten(few_faces, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (md.train(few_faces, epochs=1, **QUICK) for _ in range(2))
    assert (first.folder.name, second.folder.name) == ("train", "train-2")
    with pytest.raises(md.InputError, match="already holds a run"):
        md.train(few_faces, out=first.folder, epochs=1, **QUICK)
    assert md.resume(first.folder) == first and len(rows(first.folder)) == 1


def test_two_runs_cannot_share_a_folder(few_faces, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(md.InputError, match="another run"):
        md.train(few_faces, out=tmp_path, epochs=1, **QUICK)


def test_a_resume_refuses_changed_labels(few_faces, tmp_path):
    data = shutil.copytree(few_faces, tmp_path / "data")
    md.train(data, out=tmp_path / "run", epochs=1, **QUICK)
    with (data / "wider_face_split/wider_face_train_bbx_gt.txt").open("a") as labels:
        shutil.copy(data / "WIDER_train/images/0--Drawn/0.png", data / "WIDER_train/images/0--Drawn/new.png")
        labels.write("0--Drawn/new.png\n1\n1 1 9 9 0 0 0 0 0 0\n")
    with pytest.raises(md.InputError, match="labels have changed"):
        md.resume(tmp_path / "run")


def test_training_can_start_from_weights(trained, few_faces, tmp_path):
    md.train(few_faces, out=tmp_path, weights=trained.weights, epochs=1, size=64, lr=1e-9, box_loss="ciou")
    before, after = md.models.load(trained.weights), md.models.load(tmp_path / "best.safetensors")
    np.testing.assert_allclose(after.heads[0].weight.numpy(), before.heads[0].weight.numpy(), atol=1e-6)
    assert after.switches.box_loss == "ciou"
    with pytest.raises(md.InputError, match="holds yolov5-eiou-tiny, not yolov5"):
        md.train(few_faces, "yolov5", weights=trained.weights)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "did you mean 'epochs'"),
        ({"epochs": 0}, "epochs must be above 0"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
        ({"epochs": 2, "minutes": 2}, "not both"),
        ({"minutes": 0}, "minutes must be above 0"),
        ({"lr": "0,01"}, "lr must be a number, not '0,01'"),
        ({"lr": "nan"}, "lr must be a number"),
        ({"size": 100}, "size must be a multiple of 32"),
        ({"weights": ""}, "weights must be a path"),
        ({"model": "ssd-tiny", "size": 128, "batch": 1}, "batch must be 2 or more"),
        ({"mosaic": 2}, "mosaic must be"),
        ({"device": "gpu"}, "unknown device 'gpu'"),
        ({"optimizer": "adam"}, "did you mean 'adamw'"),
    ],
)
def test_a_bad_setting_is_refused_before_a_folder_is_made(few_faces, tmp_path, settings, message):
    with pytest.raises(md.InputError, match=message):
        md.train(few_faces, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["ghost-yolov3-tiny", "yolov3-tiny", "enhanced-ssd-tiny", "ssd-tiny"])
def test_every_model_trains_resumes_and_reloads_with_its_anchors(few_faces, tmp_path, monkeypatch, name):
    whole = md.train(few_faces, name, tmp_path / "whole", epochs=2, **QUICK)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        at_step(patch, 4, crash)
        md.train(few_faces, name, tmp_path / "broken", epochs=2, **QUICK)
    assert md.resume(tmp_path / "broken").weights.read_bytes() == whole.weights.read_bytes()
    assert md.evaluate(few_faces, whole.weights) == whole.scores
    if "yolo" in name:  # drawn faces are 14 to 32 pixels across, and are seen at twice that
        sides = np.array(md.models.load(whole.weights).switches.anchors)
        assert sides.min() > 20 and sides.max() < 80


def test_a_jpeg_that_is_damaged_inside_is_left_out_before_training(few_faces, tmp_path, caplog):
    data = shutil.copytree(few_faces, tmp_path / "data")
    md.data.write_image(tmp_path / "whole.jpg", md.data.drawn_faces(1, 64).image(0))
    jpeg = bytearray((tmp_path / "whole.jpg").read_bytes())
    table = jpeg.index(b"\xff\xc4")
    jpeg[table + 5 : table + 21] = b"\xfe" * 16  # more Huffman codes than there can be
    for split in ("train", "val"):
        (data / f"WIDER_{split}/images/0--Drawn/1.png").write_bytes(jpeg)
    assert md.train(data, out=tmp_path / "run", epochs=1, **QUICK).scores["unreadable"] == 1
    assert ": 23 images" in caplog.text


def test_a_run_that_left_no_checkpoint_does_not_block_its_folder(few_faces, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        at_step(patch, 0, crash)
        md.train(few_faces, out=tmp_path, epochs=5, **QUICK)
    md.train(few_faces, out=tmp_path, epochs=1, **QUICK)
    assert len(rows(tmp_path)) == 1


@pytest.mark.parametrize(
    ("side", "given", "seen"), [(40, {}, 256), (110, {}, 192), (200, {}, 128), (200, {"source_size": 256}, 256)]
)
def test_large_objects_are_seen_small_enough_to_fit_a_training_picture(tmp_path, side, given, seen):
    for split in ("train", "val"):
        for folder in ("images", "labels"):
            (tmp_path / "data" / folder / split).mkdir(parents=True)
        md.data.write_image(tmp_path / f"data/images/{split}/a.png", np.full((256, 256, 3), len(split), np.uint8))
        (tmp_path / f"data/labels/{split}/a.txt").write_text(f"0 0.5 0.5 {side / 256} 0.1")
    (tmp_path / "data/classes.txt").write_text("thing")
    run = md.train(tmp_path / "data", out=tmp_path / "run", epochs=1, size=128, batch=2, width=2, **given)
    assert md.models.load(run.weights).size == seen


def test_a_validation_measures_batch_norm_afresh(few_faces, tmp_path):
    """After one step, the running variances have moved only 3% of the way from 1."""
    run = md.train(few_faces, out=tmp_path, epochs=1, size=64, batch=24, width=4)
    for file in (run.weights, tmp_path / "last.safetensors"):
        first = md.models.load(file).backbone.to_8.layers[0].block.norm
        assert first.running_var.numpy().max() < 0.5

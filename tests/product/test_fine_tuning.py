"""Training on one's own data: new heads, freezing, accumulation, early stopping and the run's pictures."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

import minidet as md
from minidet.models import weights
from minidet.training import loop
from minidet.training.recipe import Recipe

QUICK = {"size": 64, "batch": 8, "warm_up": 2}  # three steps an epoch


def tensors(path):
    return weights.read(path).section("model")


def column(folder, name):
    with (folder / "results.csv").open(newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", ["yolov5-eiou-tiny", "ghost-yolov3-tiny", "enhanced-ssd-tiny"])
@pytest.mark.parametrize(("classes", "kept"), [(["cat", "dog"], False), (["plate"], False), (["Face"], True)])
def test_other_classes_get_new_heads_on_the_same_body(few_faces, tmp_path, name, classes, kept):
    md.models.save(md.models.build(name, classes, seed=7, width=4), tmp_path / "given.safetensors")
    run = md.train(few_faces, out=tmp_path / "run", weights=tmp_path / "given.safetensors", epochs=1, lr=1e-9, **QUICK)
    before, after = tensors(tmp_path / "given.safetensors"), tensors(run.weights)
    assert md.models.load(run.weights).switches.classes == ("face",)
    for key in (key for key in before if key.endswith("weight")):
        same = before[key].shape == after[key].shape and np.allclose(before[key], after[key], atol=1e-6)
        assert same == (kept or not key.startswith("heads.")), key


def test_frozen_parts_keep_their_weights_and_statistics_through_a_resume(trained, few_faces, tmp_path):
    frozen = ("backbone.", "neck.up_16.")
    md.train(few_faces, out=tmp_path, weights=trained.weights, freeze="backbone, neck.up_16", epochs=1, **QUICK)
    first = tensors(tmp_path / "last.safetensors")
    for key, before in tensors(trained.weights).items():
        assert np.array_equal(before, first[key]) == key.startswith(frozen), key
    (tmp_path / "last.safetensors").unlink()
    md.resume(tmp_path)
    np.testing.assert_equal(tensors(tmp_path / "last.safetensors"), first)


@pytest.mark.parametrize(
    ("freeze", "message"), [("backbon", "did you mean 'backbone'"), ("backbone,neck,heads", "less than the whole")]
)
def test_a_wrong_part_to_freeze_is_refused(trained, few_faces, tmp_path, freeze, message):
    with pytest.raises(md.InputError, match=message):
        md.train(few_faces, out=tmp_path / "run", weights=trained.weights, freeze=freeze)
    assert not (tmp_path / "run").exists()


def test_random_weights_are_not_frozen(few_faces):
    with pytest.raises(md.InputError, match="random weights"):
        md.train(few_faces, freeze="backbone")


def test_accumulation_takes_one_step_on_the_summed_gradients(tmp_path):
    data, models = md.data.drawn_faces(4, 64), [md.models.build("yolov5-tiny", seed=0, width=4) for _ in range(2)]
    plain = {"optimizer": "sgd", "momentum": 0.0, "weight_decay": 0.0, "max_grad_norm": 1e9, "warm_up": 0, "lr": 0.1}
    trainer = loop.Trainer(models[0], Recipe(size=64, batch=2, accumulate=2, **plain), None, data, data, tmp_path)
    (step,) = trainer.rest_of_epoch()
    trainer.step(step)
    for batch in trainer.loader.epoch(0):
        (2 * models[1].loss(models[1](md.Tensor(batch.images) / 255), batch.targets)).backward()
    for stepped, start in zip(*(model.parameters() for model in models)):
        np.testing.assert_allclose(stepped.numpy(), start.numpy() - 0.1 * start.grad.numpy(), atol=1e-6)


def test_an_accumulating_run_counts_steps_and_not_batches(few_faces, tmp_path):
    md.train(few_faces, out=tmp_path, epochs=2, accumulate=2, width=4, **QUICK)
    assert column(tmp_path, "step") == ["2", "4"]


def test_patience_ends_a_run_and_keeps_its_best_weights(few_faces, tmp_path, monkeypatch):
    figures, saved = iter([10, 30, 20, 40, 35, 39, 99]), []
    monkeypatch.setattr(loop, "validation_scores", lambda *_, **__: {"map50": next(figures), "map50_95": 0.0})
    monkeypatch.setattr(loop, "save", lambda *_, **__: saved.append(1))
    run = md.train(few_faces, out=tmp_path, epochs=20, patience=2, validate_every=1, width=4, **QUICK)
    assert column(tmp_path, "map50") == ["10", "30", "20", "40", "35", "39"]
    assert (run.scores["map50"], len(saved)) == (40, 3) and md.resume(tmp_path) == run


def test_the_pictures_show_labels_in_green_and_predictions_in_orange(trained):
    def count(picture, colour):
        return np.count_nonzero(np.abs(picture.astype(int) - colour).max(axis=2) < 40)

    batch, val = (md.data.read_image(trained.folder / name) for name in ("train_batch.jpg", "val_predictions.jpg"))
    green, orange = (60, 220, 60), (0, 160, 255)
    assert batch.shape == (1932, 1932, 3) and count(batch, green) > 1000
    assert count(val[:, :480], green) > 500 and count(val[:, 484:964], orange) > 500


def test_a_picture_of_the_users_is_not_overwritten(few_faces, tmp_path):
    (tmp_path / "train_batch.jpg").write_bytes(b"mine")
    with pytest.raises(md.InputError, match="would overwrite"):
        md.train(few_faces, out=tmp_path)


def test_weights_say_whether_small_objects_were_common(few_faces, tmp_path):
    large = md.train(few_faces, out=tmp_path / "large", epochs=1, width=4, **QUICK)
    assert not md.models.load(large.weights).small_objects
    md.models.save(md.models.build("yolov5-tiny", width=4), tmp_path / "small.safetensors")
    tuned = md.train(few_faces, out=tmp_path / "tuned", weights=tmp_path / "small.safetensors", epochs=1, **QUICK)
    assert md.models.load(tuned.weights).small_objects


def test_a_script_shows_its_epochs_and_resumes_from_the_checkpoints_own_path(few_faces, tmp_path):
    script = f"import minidet as md; md.train({str(few_faces)!r}, out='a', epochs=1, width=4, **{QUICK})"
    script += "; md.resume('a/last.safetensors')"
    shown = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stderr
    assert shown.count("epoch 1, ") == 1 and "a has already finished" in shown


@pytest.mark.parametrize(
    ("known", "given", "lr"), [("Face", {}, 0.001), ("cat", {}, 0.008), ("face", {"lr": 0.01}, 0.01)]
)
def test_weights_that_know_the_classes_are_tuned_gently(few_faces, tmp_path, known, given, lr):
    md.models.save(md.models.build("yolov5-tiny", [known], width=4), tmp_path / "start")
    md.train(few_faces, out=tmp_path / "run", weights=tmp_path / "start", epochs=1, **QUICK | given)
    assert json.loads((tmp_path / "run/settings.json").read_text())["recipe"]["lr"] == lr

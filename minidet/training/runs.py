"""Starting and resuming a run, and its folder."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..data import Augmentation, Dataset, open_dataset
from ..device import backend
from ..errors import InputError, choose
from ..models import MODELS, load, register
from ..models.weights import locate, read
from ..settings import changed, require
from ..storage import new_folder, write_atomically
from . import pictures, reports
from .agreement import check_alike, check_shares
from .checkpoints import BEST, LAST
from .launch import job, world
from .loop import Trainer
from .ranks import Ranks
from .recipe import Recipe, sort_settings
from .starting import fitted_rate, fitted_view, starting_model

log = logging.getLogger(__name__)
DEFAULT_MODEL = "yolov5-eiou-tiny"
SETTINGS, LOCK = "settings.json", ".lock"


@dataclass(frozen=True)
class Result:
    folder: Path
    weights: Path  # the best validation's
    scores: dict[str, float]  # and its scores, in percent


@job()
def train(
    data: str | Path,
    model: str | None = None,
    out: str | Path | None = None,
    weights: str | Path | None = None,
    **settings: Any,
) -> Result:
    """Train the model of this name from random weights, or the one in `weights`, on the dataset `data`.

    `settings` are fields of Recipe, of Augmentation and of the model's switches, such as `epochs=50` or `se=False`.
    Under mpiexec, every rank makes the same call, and they train one model together.
    """
    started, ranks = time.monotonic(), world()
    for name, path in {"data": data, "out": out, "weights": weights}.items():
        require(path is None or (isinstance(path, str | Path) and path != ""), name, path, "a path")
    if isinstance(settings.get("pretrained"), str | Path) and settings["pretrained"] not in ("", "imagenet"):
        settings["pretrained"] = str(Path(settings["pretrained"]).resolve())  # so that a resume finds it from anywhere
    if str(model).endswith(".safetensors"):
        raise InputError(f"a model is given by its name: to start from {model}, give it as the weights (--weights)")
    given = load(weights) if weights else None
    name = given.name if given else model or DEFAULT_MODEL
    if model not in (None, name):
        raise InputError(f"{weights} holds {name}, not {model}")
    recipe, augmentation, switches = sort_settings(
        settings, given.switches if given else choose("model", name, MODELS)[1]
    )
    if weights:
        require(not recipe.pretrained, "pretrained", recipe.pretrained, "left out when training starts from weights")
    elif not recipe.pretrained:
        require(not recipe.freeze, "freeze", recipe.freeze, "left out when training starts from random weights")
    require(not recipe.cuda_graph or ranks.size == 1, "cuda_graph", True, "false when several ranks train together")
    backend(recipe.device)  # before the data is read, which takes longer than finding that there is no GPU
    if out is not None:
        ranks.first(_check_unused, Path(out))
    datasets = _open(data, recipe)
    if "source_size" not in settings:
        augmentation = fitted_view(augmentation, recipe.size, datasets[0])
    if "lr" not in settings:
        recipe = fitted_rate(recipe, given, datasets[0])
    network = starting_model(name, given, switches, recipe, augmentation, datasets[0])
    check_shares(ranks, recipe, network)

    folder = ranks.first(new_folder, Path("runs", "train")) if out is None else Path(out)
    trainer = Trainer(network, recipe, augmentation, *datasets, folder, ranks)
    check_alike(trainer)
    ranks.first(lambda: folder.mkdir(parents=True, exist_ok=True))
    with _locked(folder, ranks):
        ranks.first(_check_unused, folder)
        record: dict[str, Any] = {
            "data": str(Path(data).resolve()),
            "model": name,
            "weights": weights and str(locate(weights).resolve()),
        }
        record["small_objects"] = network.small_objects
        parts = {"recipe": asdict(recipe), "augmentation": asdict(augmentation), "switches": asdict(network.switches)}
        ranks.first(write_atomically, folder / SETTINGS, json.dumps(record | parts, indent=2).encode())
        return _finish(trainer, started)


@job()
def resume(folder: str | Path, device: str | None = None) -> Result:
    """Carry on from the folder's last checkpoint, or from the start if it has none yet. `device` moves the run."""
    started, folder, ranks = time.monotonic(), Path(folder), world()
    if folder.name == LAST:
        folder = folder.parent
    if not ranks.first((folder / SETTINGS).is_file):
        raise InputError(f"{folder} holds no run to resume: it has no {SETTINGS}")
    with _locked(folder, ranks):
        try:
            record = json.loads(ranks.first((folder / SETTINGS).read_bytes))
            recipe, augmentation = changed(Recipe(), record["recipe"]), changed(Augmentation(), record["augmentation"])
            data, name, weights, switches = (record[key] for key in ("data", "model", "weights", "switches"))
            del switches["classes"]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / SETTINGS} is damaged: {error!r}") from None
        recipe = replace(recipe, device=device or recipe.device)
        if recipe.cuda_graph and ranks.size > 1:
            log.info("Carrying on without cuda_graph, which is for one rank")
            recipe = replace(recipe, cuda_graph=False)
        backend(recipe.device)
        if has_checkpoint := ranks.first((folder / LAST).exists):
            if lack := ranks.first(lambda: register.missing(read(folder / LAST).description)):
                raise InputError(f"{folder} {lack}")
            weights, recipe = None, replace(recipe, pretrained="")  # the files that the run began with may have gone
        datasets = _open(data, recipe)
        network = starting_model(name, load(weights) if weights else None, switches, recipe, augmentation, datasets[0])
        network.small_objects = bool(record.get("small_objects", True))
        check_shares(ranks, recipe, network)
        trainer = Trainer(network, recipe, augmentation, *datasets, folder, ranks)
        check_alike(trainer)
        if has_checkpoint:
            trainer.state.restore(folder / LAST, ranks)
        return _finish(trainer, started)


def _open(data: str | Path, recipe: Recipe) -> tuple[Dataset, Dataset]:
    train, val = (open_dataset(data, split, split_seed=recipe.split_seed) for split in ("train", "val"))
    for split, dataset in (("train", train), ("val", val)):
        if not any(map(len, dataset.boxes)):
            raise InputError(f"the {split} images of {data} have no usable boxes")
    return train, val


def _finish(trainer: Trainer, started: float) -> Result:
    folder, ranks, position = trainer.folder, trainer.ranks, trainer.state.position
    if position.finished:
        log.info("%s has already finished", folder)
        ranks.first(reports.write, folder, position.history, True)  # in case it was killed before it could
    else:
        log.info("Training %s in %s, from epoch %d", trainer.model.name, folder, position.epoch + 1)
        if ranks.size > 1:
            whose = "shared" if trainer.recipe.shares_statistics(ranks.size) else "their own"
            log.info(
                "%d ranks divide each batch of %d, with %s batch statistics", ranks.size, trainer.recipe.batch, whose
            )
        if trainer.recipe.precision == "bfloat16" and not backend(trainer.recipe.device).has_bfloat16:
            log.warning("This device has no bfloat16 instructions, so float32 would be at least as fast")
        if position.step == 0:
            classes = trainer.model.switches.classes
            ranks.first(lambda: pictures.save_batch(folder, next(trainer.loader.epoch(0)), classes))
        try:
            trainer.run(started)
        except KeyboardInterrupt:
            log.info('To carry on: minidet train --resume "%s"', folder)
            raise
        if position.step < trainer.recipe.warm_up:
            log.warning("The run ended at step %d, inside its warm-up of %d", position.step, trainer.recipe.warm_up)
    return Result(folder, folder / BEST, position.best)


def _check_unused(folder: Path) -> None:
    """A run that ended before its first checkpoint left nothing to lose, so its folder may be used again."""
    if (folder / LAST).exists():
        raise InputError(f"{folder} already holds a run: resume it, or choose another folder")
    ours = (folder / SETTINGS).exists() and b'"recipe"' in (folder / SETTINGS).read_bytes()
    # Such a run may have written its settings and its first batch.
    files = [BEST, "results.csv", "results.png", pictures.PREDICTIONS, *(() if ours else (SETTINGS, pictures.BATCH))]
    if folder.is_file() or any((folder / name).exists() for name in files):
        raise InputError(f"training into {folder} would overwrite a file: choose another folder")


@contextmanager
def _locked(folder: Path, ranks: Ranks) -> Iterator[None]:
    def lock() -> None:
        try:
            held.enter_context(FileLock(folder / LOCK).acquire(blocking=False))
        except Timeout:
            raise InputError(f"another run is training in {folder}") from None

    with ExitStack() as held:
        ranks.first(lock)
        yield

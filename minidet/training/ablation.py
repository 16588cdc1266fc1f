"""Is an improvement real? Train with and without it, over several seeds, for equal epochs."""

import csv
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import InputError, choose
from ..models import MODELS
from ..settings import changed, require
from ..storage import write_atomically
from .checkpoints import LAST, Row
from .comparison import FILES, Comparison
from .launch import job, world
from .recipe import sort_settings
from .runs import resume, train

log = logging.getLogger(__name__)
BASELINE, RECORD = "baseline", "ablation.json"
Settings = Mapping[str, Any]


@job()
def ablate(
    data: str | Path, model: str, variants: Mapping[str, Settings], out: str | Path, seeds: int = 3, **settings: Any
) -> Comparison:
    """Trains `model`, and each variant: a name, with the switches, settings or "model" that it changes.

    Called again on the same folder it carries on, and it may then be given more variants or seeds.
    """
    require(seeds >= 1, "seeds", seeds, "1 or more")
    require(BASELINE not in variants, "a variant's name", BASELINE, "another than the baseline's")
    for name, changes in variants.items():
        require("epochs" not in changes, name, changes, "trained for the same epochs as the rest")
    plans = {name: {"model": model, **settings, **changes} for name, changes in {BASELINE: {}, **variants}.items()}
    first = world().first  # under MPI, only the first rank touches the folder
    folders = first(_claim, Path(out), data, {name: _spelled_out(**plan) for name, plan in plans.items()})

    histories: dict[str, list[list[Row]]] = {}
    for seed in range(seeds):  # every variant gets one seed before any gets the next
        for name, plan in plans.items():
            log.info("%s, seed %d", name, seed)
            folder = folders[name] / f"seed-{seed}"
            if first((folder / LAST).exists):
                resume(folder, plan.get("device"))
            else:
                train(data, out=folder, seed=seed, **plan)
            histories.setdefault(name, []).append(first(_history, folder))
        first(Comparison(histories).save, Path(out))
    return Comparison(histories)


def _spelled_out(model: str, **settings: Any) -> dict[str, Any]:
    """All that decides a run's result. Working it out finds a mistake now, and not hours into the experiment."""
    for name in ("minutes", "patience", "seed", "weights"):
        if name in settings:
            raise InputError(
                f"an ablation trains from random weights, seed by seed, for equal epochs: leave out {name}"
            )
    defaults = choose("model", model, MODELS)[1]
    recipe, augmentation, switches = sort_settings(settings, defaults)
    everything = {"model": model} | asdict(recipe) | asdict(augmentation) | asdict(changed(defaults, switches))
    everything["source_size"] = settings.get("source_size")  # unless given, it is fitted to the data
    return json.loads(json.dumps({name: x for name, x in everything.items() if name not in ("device", "cache_gb")}))


def _claim(out: Path, data: str | Path, plans: dict[str, dict[str, Any]]) -> dict[str, Path]:
    """A folder for each variant. The record keeps the runs of different experiments from being mixed."""
    record: dict[str, Any] = {"data": str(Path(data).resolve()), "variants": {}}
    if any(out.glob(f"*/seed-*/{LAST}")) and (out / RECORD).exists():
        try:
            record = {key: json.loads((out / RECORD).read_bytes())[key] for key in record}
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{out / RECORD} is damaged") from None
        if record["data"] != str(Path(data).resolve()):
            raise InputError(f"{out} holds an experiment on {record['data']}: choose another folder")
    elif not (out / RECORD).exists() and any((out / name).exists() for name in (BASELINE, *FILES)):
        raise InputError(f"an ablation in {out} would overwrite a file: choose another folder")
    known, folders = record["variants"], {}
    for name, plan in plans.items():
        before = known.setdefault(name, plan)
        if differing := [key for key in before if before[key] != plan.get(key)]:
            raise InputError(f"{out} holds runs of {name} with another {differing[0]}: choose another folder")
        label = re.sub(r"[^a-zA-Z0-9]+", "-", name)[:60].strip("-")
        folders[name] = out / (name if name == BASELINE else f"{list(known).index(name)}-{label}")
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / RECORD, json.dumps(record, indent=2).encode())
    return folders


def _history(folder: Path) -> list[Row]:
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        return [{name: float(x) for name, x in row.items() if x} for row in csv.DictReader(file)]

"""The names that the switches `activation`, `box_loss` and `backbone` accept, and how a user adds to them.

    @md.register.box_loss
    def siou(a, b): ...

    md.train(data, box_loss="siou")

A weights file holds such a name and never the code, so whoever loads it must import the same additions first.
"""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .. import ops
from ..detection import BOX_LOSSES
from ..errors import InputError, choose
from ..nn import Backbone
from ..settings import require

__all__ = ["activation", "backbone", "box_loss", "import_file"]

F = TypeVar("F", bound=Callable[..., Any])

ACTIVATIONS = {each.__name__: each for each in (ops.relu, ops.leaky_relu, ops.silu, ops.softplus, ops.tanh)}
BACKBONES: dict[str, Callable[[int], Backbone]] = {}  # each paper's file puts its own in
TABLES: dict[str, dict[str, Any]] = {"activation": ACTIVATIONS, "box_loss": BOX_LOSSES, "backbone": BACKBONES}
RESERVED = ("paper", "squared")  # values of the switches that are in no table

added: dict[tuple[str, str], Path | None] = {}  # (switch, name) -> the file that registered it; None for a notebook


def activation(function: Callable[..., Any], name: str | None = None) -> ops.Pointwise:
    """A pointwise op of one input. A bare formula is made into one, which then needs its `.derivative`."""
    return _add("activation", function if isinstance(function, ops.Pointwise) else ops.pointwise(function), name)


def box_loss(function: F, name: str | None = None) -> F:
    """function(predicted, target) takes two `detection.Box`es of n boxes, and returns a Tensor of shape (n,)."""
    return _add("box_loss", function, name)


def backbone(function: F, name: str | None = None) -> F:
    """function(width) returns an `nn.Backbone`, for either YOLO."""
    return _add("backbone", function, name)


def _add(switch: str, function: F, name: str | None) -> F:
    require(callable(function), f"a new {switch}", function, "a function")
    name = getattr(function, "__name__", "") if name is None else name
    require(isinstance(name, str) and name.isidentifier(), f"a new {switch}'s name", name, "one word, such as 'mine'")
    if name in RESERVED or (name in TABLES[switch] and (switch, name) not in added):
        raise InputError(f"minidet has its own {switch} {name!r}, which weights files rely on: choose another name")
    caller = sys._getframe(2).f_globals.get("__file__")  # whoever called `activation`, `box_loss` or `backbone`
    source = Path(caller).resolve() if caller else None
    before = added.get((switch, name))
    if source and before and source != before:  # the same file, or a notebook's cell, may run again
        raise InputError(f"both {before} and {source} register the {switch} {name!r}: rename one")
    TABLES[switch][name], added[switch, name] = function, source
    return function


def check(switch: str, name: str, *others: str) -> None:
    """Refuse a name that is neither in the switch's table nor among `others`."""
    try:
        choose(switch.replace("_", " "), name, dict.fromkeys([*others, *TABLES[switch]]))
    except InputError as error:
        raise InputError(f"{error}, or import the file that registers it (--import FILE)") from None


def sources(switches: Mapping[str, Any]) -> dict[str, str]:
    """For a weights file: the name of the file behind each switch that is an addition."""
    files = {switch: added.get((switch, switches.get(switch, ""))) for switch in TABLES}
    return {switch: file.name for switch, file in files.items() if file}


def missing(description: Mapping[str, Any]) -> str:
    """What to import before a weights file's model can be built, or ""."""
    switches, files = _table_in(description, "switches"), _table_in(description, "additions")
    wanted = {switch: switches[switch] for switch in TABLES if switch in switches}
    absent = {switch: name for switch, name in wanted.items() if name not in (*RESERVED, *TABLES[switch])}
    if not absent:
        return ""
    needs = " and ".join(f"the {switch.replace('_', ' ')} {name!r}" for switch, name in absent.items())
    named = {repr(files[switch]) if switch in files else "the code that registers it" for switch in absent}
    return f"needs {needs}: first import {' and '.join(sorted(named))} (--import FILE on the command line)"


def _table_in(description: Mapping[str, Any], key: str) -> dict[str, Any]:
    """An older file may lack it, and a damaged one may hold anything there."""
    table = description.get(key)
    return table if isinstance(table, dict) else {}


def import_file(path: str | Path) -> None:
    """Run a Python file for what it registers. As with `python FILE`, it can import the files beside it."""
    path = Path(path)
    spec = importlib.util.spec_from_file_location(f"minidet_additions_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"cannot import {path}: it is not a Python file")
    sys.path.append(str(path.resolve().parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        place, cause = f"{path}:{lines[-1]}" if lines else path, " ".join(str(error).split())
        raise InputError(f"cannot import {place}: {type(error).__name__}: {cause}") from error

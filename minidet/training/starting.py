"""The model that a run starts from: new or fine-tuned, with its anchors fitted and its frozen parts set."""

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..data import Augmentation, Dataset
from ..errors import InputError, choose
from ..inference.detector import MAX_SIZE
from ..models import Model, build, load_vgg16
from ..settings import require
from .recipe import Recipe

log = logging.getLogger(__name__)


def fitted_view(augmentation: Augmentation, size: int, data: Dataset) -> Augmentation:
    """A smaller `source_size` for large objects: the network cannot learn what no training picture holds whole."""
    usual = augmentation.source_size
    large = np.quantile(data.box_sizes(usual).max(axis=1), 0.9)
    if usual == size or large <= 0.75 * size:
        return augmentation
    fitted = max(size, int(usual * 0.75 * size / large) // 32 * 32)
    log.info("The objects are large, so pictures are seen at a long side of %d (source_size)", fitted)
    return replace(augmentation, source_size=fitted)


def fitted_rate(recipe: Recipe, given: Model | None, data: Dataset) -> Recipe:
    """Lower for weights that know the classes: the full rate would unlearn more than a few pictures can teach."""
    return replace(recipe, lr=recipe.lr / 8) if given and _knows(given, data.classes) else recipe


def starting_model(
    name: str,
    given: Model | None,
    switches: dict[str, Any],
    recipe: Recipe,
    augmentation: Augmentation,
    data: Dataset,
) -> Model:
    if given:
        model, new_heads = _adapted(given, switches, data.classes, recipe.seed)
    else:
        model, new_heads = build(name, data.classes, recipe.seed, **switches), True
    model.size = augmentation.source_size or recipe.size
    _check_sizes(model, recipe)
    _freeze(model, recipe.freeze)
    sizes = data.box_sizes(model.size)
    small = np.mean(np.sqrt(sizes.prod(axis=1)) < model.size / 32) >= 0.25
    model.small_objects = bool(small) or (model.small_objects and not new_heads)
    if "anchors" not in switches and (new_heads or "anchor_search" in switches):
        model.fit_anchors(sizes, recipe.seed)
    if recipe.pretrained:
        load_vgg16(model, recipe.pretrained)
    return model.to(recipe.device, recipe.dtype)


def _knows(given: Model, classes: tuple[str, ...]) -> bool:
    return [name.casefold() for name in given.switches.classes] == [name.casefold() for name in classes]


def _adapted(given: Model, switches: dict[str, Any], classes: tuple[str, ...], seed: int) -> tuple[Model, bool]:
    """The given weights in a model of these switches and classes, and whether its heads had to start afresh."""
    model = build(given.name, seed=seed, **asdict(given.switches) | switches | {"classes": classes})
    state = given.state_dict()
    new_heads = not _knows(given, classes)
    if new_heads:
        log.info("The weights find other classes than the data's, so the heads start afresh")
        state |= {name: tensor for name, tensor in model.state_dict().items() if name.startswith("heads.")}
    try:
        model.load_state_dict(state)
    except (KeyError, ValueError) as error:
        raise InputError(f"the weights do not fit their model with {', '.join(switches)} as given: {error}") from None
    model.small_objects = given.small_objects
    return model, new_heads


def _check_sizes(model: Model, recipe: Recipe) -> None:
    stride = model.stride
    rule = f"a multiple of {stride}, from {2 * stride} to {MAX_SIZE}"
    require(recipe.size % stride == 0 and 2 * stride <= recipe.size <= MAX_SIZE, "size", recipe.size, rule)
    require(stride <= model.size <= MAX_SIZE, "source_size", model.size, f"0, or from {stride} to {MAX_SIZE}")
    model.check_batch(recipe.batch, recipe.size)


def _freeze(model: Model, names: str) -> None:
    """A frozen part gets no gradient, and its batch norm keeps the statistics that it has."""
    paths = [path.split(".") for path, _ in model.named_parameters()]
    parts = dict.fromkeys(".".join(path[:depth]) for path in paths for depth in range(1, min(len(path), 3)))
    prefixes = []
    for name in names.replace(",", " ").split():
        if not any(".".join(path).startswith(f"{name}.") for path in paths):
            choose("part to freeze", name, parts)
        prefixes.append(f"{name}.")
    for path, module in model.named_modules():
        module.training = not f"{path}.".startswith(tuple(prefixes))
    for path, parameter in model.named_parameters():
        parameter.requires_grad = not path.startswith(tuple(prefixes))
    require(any(p.requires_grad for p in model.parameters()), "freeze", names, "less than the whole model")

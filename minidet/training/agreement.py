"""What must hold before several ranks can train one model."""

import hashlib
from typing import Any

from ..errors import InputError
from ..models import Model
from .loop import Trainer
from .ranks import Ranks
from .recipe import Recipe


def check_shares(ranks: Ranks, recipe: Recipe, model: Model) -> None:
    if recipe.batch < ranks.size:
        raise InputError(f"{ranks.size} ranks cannot share a batch of {recipe.batch}: each needs a picture")
    if not recipe.shares_statistics(ranks.size):
        model.check_batch(recipe.batch // ranks.size, recipe.size, "each rank's batch, without shared statistics,")


def check_alike(trainer: Trainer) -> None:
    """Ranks that summed the gradients of different runs would train a wrong model without a sign."""
    if trainer.ranks.size == 1:
        return
    model = trainer.model
    own = {
        "settings": (model.name, model.switches, trainer.recipe, trainer.loader.augmentation, trainer.folder),
        "images or labels": trainer.state.data_fingerprint,
        "starting weights": [hashlib.sha256(x.numpy().tobytes()).digest() for x in model.state_dict().values()],
    }

    def compare(every: list[dict[str, Any]]) -> None:
        for rank, theirs in enumerate(every):
            if differing := [name for name in own if theirs[name] != own[name]]:
                raise InputError(f"rank {rank} has other {differing[0]} than rank 0: all ranks train one model")

    trainer.ranks.combine(own, compare)

"""Readies a model for the val images, and scores it. Each rank detects in its share of them."""

from ..autograd import no_grad
from ..data import Dataset, Loader
from ..evaluation.detecting import detect_images
from ..evaluation.scoring import score
from ..models import Model
from ..nn import BatchNorm2d
from .ranks import Ranks


def measure_statistics(model: Model, loader: Loader) -> None:
    """Sets batch norm's running statistics to their means over the loader's batches, except in frozen parts.

    Those kept in training lag behind the weights. Early on, that error grows layer by layer until nothing is found.
    """
    norms = [part for _, part in model.named_modules() if isinstance(part, BatchNorm2d) and part.training]
    momenta = [norm.momentum for norm in norms]
    for count, batch in enumerate(loader.epoch(0) if norms else (), 1):
        for norm in norms:
            norm.momentum = 1 / count
        with no_grad():
            model(norms[0].weight.new_tensor(batch.images) / 255)
    for norm, momentum in zip(norms, momenta):
        norm.momentum = momentum


def validation_scores(val: Dataset, model: Model, device: str, ranks: Ranks, quiet: bool) -> dict[str, float]:
    """What `evaluate` would give."""
    own = range(len(val))[ranks.share(len(val))]
    found = detect_images(val, model, device=device, quiet=quiet or ranks.rank > 0, indices=own)
    scores = ranks.combine(found, lambda shares: score(val, [x for share in shares for x in share], notices=not quiet))
    return scores | ({"unreadable": len(val.unreadable)} if val.unreadable else {})

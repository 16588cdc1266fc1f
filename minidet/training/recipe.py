"""How a model is trained. Each field of Recipe, of Augmentation and of a model's switches is a setting by its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .. import optim
from ..data import Augmentation
from ..device import DEVICES
from ..errors import InputError, choose
from ..models import Model, Switches
from ..settings import changed, names, require

SCHEDULES = {"linear": optim.linear, "cosine": optim.cosine}
OPTIMIZER_DEFAULTS: dict[str, dict[str, Any]] = {
    "muon": {},
    "adamw": {"lr": 0.003},
    "sgd": {"lr": 0.01, "momentum": 0.937, "weight_decay": 5e-4, "schedule": "cosine"},  # YOLOv5's
}
ENOUGH_PICTURES = 8  # for a rank's own batch statistics to be steady
EXACT = "float32 or bfloat16, except on the reference device"
NOT_NEGATIVE = (
    "minutes", "patience", "seed", "split_seed", "final_lr", "warm_up", "weight_decay", "validate_every", "cache_gb",
)  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    epochs: int = 100
    minutes: float = 0.0  # if not 0, the schedule follows the clock and `epochs` is ignored
    size: int = 320  # the side of a training picture
    batch: int = 16
    accumulate: int = 1  # batches whose gradients are summed for one step
    patience: int = 0  # if not 0, stop after this many epochs without a better validation
    freeze: str = ""  # the parts that stay as they are, such as "backbone", with commas between them
    seed: int = 0
    split_seed: int = 0  # chooses the val images, where the data has none
    device: str = "cpu"
    precision: str = "float32"  # or "bfloat16", for `autocast`; or "float64", on the reference device
    batch_statistics: str = "auto"  # batch norm's, under MPI: "shared" by all ranks, or each rank's "own"
    cuda_graph: bool = False  # on a GPU, replay each step as one launch
    pretrained: str = ""  # for a full-size SSD's VGG16: "imagenet", or a file
    optimizer: str = "muon"
    lr: float = 0.008  # the peak rate
    final_lr: float = 0.01  # as a share of the peak
    schedule: str = "linear"
    warm_up: int = 100  # steps
    momentum: float = 0.9
    weight_decay: float = 0.05  # not on biases or batch norm
    max_grad_norm: float = 10.0
    ema_decay: float = 0.9999
    ema_ramp: float = 2000.0  # steps
    validate_every: int = 0  # epochs; 0 chooses, so that validation takes about a twentieth of the time
    cache_gb: float = 2.0  # of decoded pictures

    def __post_init__(self) -> None:
        choose("device", self.device, DEVICES)
        choose("batch_statistics", self.batch_statistics, dict.fromkeys(["auto", "shared", "own"]))
        choose("precision", self.precision, dict.fromkeys(["float32", "bfloat16", "float64"]))
        require(self.dtype == "float32" or self.device == "reference", "precision", self.precision, EXACT)
        choose("optimizer", self.optimizer, OPTIMIZER_DEFAULTS)
        choose("schedule", self.schedule, SCHEDULES)
        for name in ("epochs", "size", "batch", "accumulate", "lr", "max_grad_norm", "ema_ramp"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above 0")
        for name in NOT_NEGATIVE:
            require(getattr(self, name) >= 0, name, getattr(self, name), "0 or more")
        for name in ("momentum", "ema_decay"):
            require(0 <= getattr(self, name) < 1, name, getattr(self, name), "at least 0 and under 1")

    @property
    def dtype(self) -> str:
        """Of the weights, and of every other array."""
        return "float64" if self.precision == "float64" else "float32"

    def make_optimizer(self, model: Model) -> optim.Optimizer:
        weights, heads = [p for p in model.parameters() if p.ndim > 1], {head.weight for head in model.heads}
        # Muon leaves out heads, whose rows mean different things, and depthwise weights, which are no matrices.
        hidden = {p for p in weights if p.ndim == 4 and p.shape[1] > 1} - heads
        groups = [
            {"params": [p for p in weights if p in hidden], "weight_decay": self.weight_decay, "orthogonal": True},
            {"params": [p for p in weights if p not in hidden], "weight_decay": self.weight_decay},
            {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
        ]
        if self.optimizer == "sgd":
            return optim.SGD(groups, self.lr, self.momentum, nesterov=True)
        return (optim.Muon if self.optimizer == "muon" else optim.AdamW)(groups, self.lr, betas=(self.momentum, 0.99))

    def shares_statistics(self, ranks: int) -> bool:
        """Sharing makes the ranks wait for each other at every layer, so by default it is only for small shares."""
        too_few = self.batch // ranks < ENOUGH_PICTURES
        return too_few if self.batch_statistics == "auto" else self.batch_statistics == "shared"

    def rate(self, step: int, progress: float) -> float:
        return self.lr * optim.warm_up(step, self.warm_up) * SCHEDULES[self.schedule](progress, self.final_lr)


def sort_settings(settings: Mapping[str, Any], switches: Switches) -> tuple[Recipe, Augmentation, dict[str, Any]]:
    """Gives each setting to its owner. The last result is the changes to the model's switches."""
    known = dict.fromkeys(names(Recipe) + names(Augmentation) + names(switches))
    del known["classes"]  # the data decides them
    for name in settings:
        choose("setting", name, known)

    def share(owner: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in names(owner)}

    optimizer = changed(Recipe(), share(Recipe, settings)).optimizer
    defaults = OPTIMIZER_DEFAULTS[optimizer] | changed(switches, share(switches, settings)).training_defaults()
    recipe = changed(Recipe(), share(Recipe, {**defaults, **settings}))
    if "epochs" in settings and recipe.minutes:
        raise InputError("give epochs or minutes, not both")
    if "minutes" in settings and "epochs" not in settings:
        require(recipe.minutes > 0, "minutes", recipe.minutes, "above 0")
    # A small training picture is a crop of a larger view, so that faces keep the size that they have in testing.
    defaults["source_size"] = max(recipe.size, min(2 * recipe.size, 640))
    return recipe, changed(Augmentation(), share(Augmentation, {**defaults, **settings})), share(switches, settings)

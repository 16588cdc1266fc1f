"""minidet: a deep-learning stack small enough to read, and fast enough to train real face detectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import data, detection, evaluation, inference, inspection, models, nn, ops, optim, testing, training
    from .autograd import autocast, no_grad
    from .errors import DeviceError, InputError
    from .evaluation.run import evaluate
    from .finite_differences import gradcheck
    from .inference import Detector, detect
    from .inference.export import export
    from .inspection import detect_anomaly
    from .models import register
    from .nn import manual_seed
    from .profiling import profile
    from .steps import Inputs, replayed, upload
    from .tensor import Tensor
    from .training import resume, train
    from .training.ablation import ablate

__all__ = [
    "Detector", "DeviceError", "InputError", "Inputs", "Tensor", "ablate", "autocast", "data", "detect",
    "detect_anomaly", "detection", "evaluate", "evaluation", "export", "gradcheck", "inference", "inspection",
    "manual_seed", "models", "nn", "no_grad", "ops", "optim", "profile", "register", "replayed", "resume", "testing",
    "train", "training", "upload",
]  # fmt: skip

_HOMES = {
    "Detector": "inference",
    "DeviceError": "errors",
    "InputError": "errors",
    "Inputs": "steps",
    "Tensor": "tensor",
    "ablate": "training.ablation",
    "autocast": "autograd",
    "detect": "inference",
    "detect_anomaly": "inspection",
    "evaluate": "evaluation.run",
    "export": "inference.export",
    "gradcheck": "finite_differences",
    "manual_seed": "nn",
    "no_grad": "autograd",
    "profile": "profiling",
    "register": "models",
    "replayed": "steps",
    "resume": "training",
    "train": "training",
    "upload": "steps",
}


def __getattr__(name: str) -> Any:
    """Names load at their first use, so that `minidet --help` is instant."""
    if name not in __all__:
        raise AttributeError(f"module 'minidet' has no attribute {name!r}")
    module = import_module(f".{_HOMES.get(name, name)}", __name__)
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

"""SGD and AdamW, as PyTorch defines them. Each update is one formula, applied in place."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minidet_kernels import maths
from minidet_kernels.interface import Array
from minidet_kernels.maths import Value

from ..tensor import Tensor, check_compatible

Group = dict[str, Any]  # "params", and the settings that they share
Parameters = Iterable[Tensor] | Iterable[Group]


class Optimizer:
    """A group's "lr" may be a 0-d Tensor. All else that changes is kept on the device, so a step can be replayed."""

    memory: tuple[str, ...] = ()  # what is remembered for each element of a parameter
    counts: tuple[str, ...] = ()  # and for the parameter as a whole

    def __init__(self, parameters: Parameters, **settings: Any) -> None:
        given: list[Any] = list(parameters)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups = [{**settings, **group, "params": list(group["params"])} for group in groups]
        parameters = [p for group in self.param_groups for p in group["params"]]
        if not parameters or len(set(parameters)) < len(parameters):
            raise ValueError("an optimiser needs at least one parameter, and each of them once")
        if not all(group["lr"] >= 0 for group in self.param_groups):
            raise ValueError("the learning rate must not be negative")
        self.state = {
            p: [p.new_full(p.shape, 0) for _ in self.memory] + [p.new_full((), 0) for _ in self.counts]
            for p in parameters
        }

    def zero_grad(self) -> None:
        for parameter in self.state:
            parameter.grad = None

    def step(self) -> None:
        for group in self.param_groups:
            settings = {name: x.data if isinstance(x, Tensor) else x for name, x in group.items()}
            for parameter in group["params"]:
                if (grad := parameter.grad) is not None:
                    self._check_devices(parameter, group["lr"])
                    changing = [parameter.data, *(each.data for each in self.state[parameter])]
                    self.update(grad.data, changing, settings)

    def _check_devices(self, parameter: Tensor, lr: float | Tensor) -> None:
        own = parameter.data
        if any(x.data.backend is not own.backend or x.data.dtype != own.dtype for x in self.state[parameter]):
            raise RuntimeError("a parameter has been moved since its optimiser was made: move it first")
        if isinstance(lr, Tensor):
            check_compatible("the learning rate", lr.data, own)

    def update(self, grad: Array, changing: list[Array], group: Group) -> None:
        """`changing` is the parameter, then its memory, then its counts."""
        raise NotImplementedError

    def _named_state(self) -> dict[str, Tensor]:
        names = self.memory + self.counts
        return {f"{name}.{i}": x for i, each in enumerate(self.state.values()) for name, x in zip(names, each)}

    def state_dict(self) -> dict[str, np.ndarray]:
        return {name: x.numpy() for name, x in self._named_state().items()}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for name, x in self._named_state().items():
            x.copy_(state[name])


class SGD(Optimizer):
    memory = ("velocity",)

    def __init__(
        self,
        parameters: Parameters,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(parameters, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov)

    def update(self, grad: Array, changing: list[Array], group: Group) -> None:
        settings = group["lr"], group["momentum"], group["weight_decay"], group["nesterov"]
        grad.backend.map(self.formula, grad, *changing, *settings, out=changing)

    @staticmethod
    def formula(grad: Value, weight: Value, velocity: Value, *settings: Value) -> Value:
        lr, momentum, weight_decay, nesterov = settings
        grad = grad + weight_decay * weight
        velocity = momentum * velocity + grad
        return weight - lr * maths.where(nesterov, grad + momentum * velocity, velocity), velocity


class AdamW(Optimizer):
    memory = ("mean", "mean_square")
    counts = ("mean_terms", "square_terms")  # 1 + β + β² + …, a term for each step so far

    def __init__(
        self,
        parameters: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def update(self, grad: Array, changing: list[Array], group: Group) -> None:
        weight, mean, mean_square, *counts = changing
        grad.backend.map(_one_more_term, *counts, *group["betas"], out=counts)
        settings = *counts, group["lr"], group["eps"], group["weight_decay"]
        grad.backend.map(self.formula, grad, weight, mean, mean_square, *settings, out=[weight, mean, mean_square])

    @staticmethod
    def formula(grad: Value, weight: Value, mean: Value, mean_square: Value, *settings: Value) -> Value:
        """Each mean weighs the gradient of k steps ago by βᵏ / (1 + β + β² + …): Adam's, with its bias corrected."""
        mean_terms, square_terms, lr, eps, weight_decay = settings
        mean = mean + (grad - mean) / mean_terms
        mean_square = mean_square + (grad * grad - mean_square) / square_terms
        return weight - lr * (mean / (maths.sqrt(mean_square) + eps) + weight_decay * weight), mean, mean_square


def _one_more_term(mean_terms: Value, square_terms: Value, beta: Value, square_beta: Value) -> Value:
    return 1 + beta * mean_terms, 1 + square_beta * square_terms

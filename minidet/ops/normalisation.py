"""Batch norm, with its activation.

    x̂ = (x − μ) / √(σ² + ε)        z = γ x̂ + β        y = activation(z)

With g = dL/dz, and sums over a channel's n values: dL/dβ = Σg and dL/dγ = Σg x̂. In training μ and σ² depend on x too,
which takes from each g what it has in common with the rest of its channel:

    dL/dx = γ / √(σ² + ε) · (g − Σg / n − x̂ · Σg x̂ / n)

Each direction is a pass that sums, a little maths for each channel, and a pass that applies it. Only x is saved: z is
cheaper to compute again than to fetch from memory. Processes that divide a batch pool their sums (sharing.py).
"""

import math
from functools import lru_cache

from minidet_kernels import maths
from minidet_kernels.interface import Array, Formula, Moments, PerChannel
from minidet_kernels.maths import Value

from ..autograd import Gradients, Op
from ..tensor import Tensor, apply, check_compatible
from .activations import identity
from .elementwise import Pointwise, chain
from .movement import check_image
from .sharing import current_total, pooled_moments, pooled_sums

OVER_PIXELS = (0, 2, 3)


class BatchNorm(Op):
    def __init__(self, activation: Pointwise, eps: float, momentum: float, training: bool, moments: Moments | None):
        self.eps, self.momentum, self.training, self.moments = eps, momentum, training, moments
        self.total = current_total.get() if training else None
        self.normalise, self.gradient_sums, self.input_gradient = _formulas(activation.formula, activation.partials)

    def forward(self, x: Array, running_mean: Array, running_var: Array, gamma: Array, beta: Array) -> Array:
        self.n = math.prod(x.shape[axis] for axis in OVER_PIXELS)
        mean, variance = running = running_mean, running_var
        if self.training:
            mean, variance = self.moments or self.kernels.moments(x)
            if self.total:
                self.n, (mean, variance) = pooled_moments(self.total, self.n, mean, variance)
            self.kernels.map(_track, *running, mean, variance, self.momentum, self.n, out=running)
        mean, inverse_std, scale = self.kernels.map(_scaling, mean, variance, gamma, self.eps)
        self.save(x, mean, scale, beta, inverse_std)
        return self.kernels.map(self.normalise, x, PerChannel(mean), PerChannel(scale), PerChannel(beta))[0]

    def backward(self, grad: Array) -> Gradients:
        x, mean, scale, beta, inverse_std = self.saved
        operands = grad, x, PerChannel(mean), PerChannel(scale), PerChannel(beta)
        dbeta, moment = self.kernels.reduce("sum", self.gradient_sums, *operands, axes=OVER_PIXELS)  # Σg, Σg(x − μ)
        share = 1 / self.n if self.training else 0  # the running μ and σ² do not depend on x, so g loses nothing
        dgamma, level, slope = self.kernels.map(_common, dbeta, moment, inverse_std, share)
        if self.total:  # dL/dγ and dL/dβ stay this process's, since the gradients are summed later
            _, level, slope = self.kernels.map(_common, *pooled_sums(self.total, dbeta, moment), inverse_std, share)
        (dx,) = self.kernels.map(self.input_gradient, *operands, PerChannel(level), PerChannel(slope))
        return dx, None, None, dgamma, dbeta


def _track(old_mean: Value, old_var: Value, mean: Value, variance: Value, momentum: Value, n: Value) -> Value:
    """The running variance is the unbiased one."""
    return old_mean + momentum * (mean - old_mean), old_var + momentum * (variance * n / (n - 1) - old_var)


def _scaling(mean: Value, variance: Value, gamma: Value, eps: Value) -> Value:
    """μ is copied, because the running mean may move on before `backward`."""
    inverse_std = 1 / maths.sqrt(variance + eps)
    return mean, inverse_std, gamma * inverse_std


def _common(total: Value, moment: Value, inverse_std: Value, share: Value) -> Value:
    """From Σg and Σg(x − μ): dL/dγ, then the level and the slope of the line in x − μ that g loses."""
    dgamma = moment * inverse_std
    return dgamma, total * share, dgamma * inverse_std * share


@lru_cache(maxsize=256)
def _formulas(activation: Formula, derivative: Formula) -> tuple[Formula, Formula, Formula]:
    """The three passes over x, with the activation inside them. `scale` is γ / √(σ² + ε)."""

    def normalise(x: Value, mean: Value, scale: Value, beta: Value) -> Value:
        return activation((x - mean) * scale + beta)

    def gradient_sums(grad: Value, x: Value, mean: Value, scale: Value, beta: Value) -> Value:
        g = chain(grad, derivative((x - mean) * scale + beta))
        return g, g * (x - mean)

    def input_gradient(
        grad: Value, x: Value, mean: Value, scale: Value, beta: Value, level: Value, slope: Value
    ) -> Value:
        g, _ = gradient_sums(grad, x, mean, scale, beta)
        return scale * (g - level - slope * (x - mean))

    return normalise, gradient_sums, input_gradient


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    activation: Pointwise = identity,
    moments: Moments | None = None,
) -> Tensor:
    """In training, μ and σ² are the batch's (`moments`, if known), and the running ones move toward them in place."""
    check_image("batch_norm", x)
    for each in (running_mean, running_var, weight, bias, *(moments or ())):
        if each.shape != x.shape[1:2]:
            raise ValueError(f"batch_norm: shape {each.shape} does not fit the channels of an input of shape {x.shape}")
    for moment in moments or ():
        if not isinstance(moment, Array):
            raise TypeError(f"batch_norm's moments must come from conv2d_with_moments, not be {type(moment).__name__}")
        check_compatible("batch_norm", x.data, moment)
    if training and x.size <= x.shape[1] and not current_total.get():
        raise ValueError(f"batch_norm needs more than one value a channel in training, and got shape {x.shape}")
    if not isinstance(activation, Pointwise):
        raise TypeError(f"batch_norm's activation must be made with @pointwise, and {activation!r} is not")
    return apply(BatchNorm(activation, eps, momentum, training, moments), x, running_mean, running_var, weight, bias)

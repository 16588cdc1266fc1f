"""Single ops beside PyTorch's, forward and backward: convolutions drawn from a seed, and the rest, small and large."""

import math
import statistics
from functools import partial

import numpy as np

import minidet as md
from measuring import Row, check_agreement, in_turns, median_seconds


def random_convolutions(seed, count=30):
    """Each is (x's shape, the weight's shape, settings), of 1 MFLOP to 10 GFLOP forward."""
    rng, found = np.random.default_rng(seed), []

    def spread(most):  # evenly in the logarithm
        return round(most ** rng.random())

    while len(found) < count:
        n, inputs, outputs, height, width = spread(32), spread(1024), spread(1024), 4 + spread(150), 4 + spread(150)
        size, stride, dilation = (
            int(rng.choice(x)) for x in ([1, 1, 2, 3, 3, 3, 4, 5, 7], [1, 1, 2, 3], [1, 1, 1, 2, 3])
        )
        groups = int(rng.choice([1, 1, 1, 2, 4, inputs]))
        inputs, outputs = (1, 1) if groups == inputs > 1 else (-(-inputs // groups), -(-outputs // groups))
        x, weight = (n, groups * inputs, height, width), (groups * outputs, inputs, size, size)
        if 1e6 < 2 * n * height * width * math.prod(weight) / stride**2 < 1e10 and math.prod(x) < 3e7:
            padding = size // 2 * dilation
            found.append((x, weight, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}))
    return found


def other_ops(ops, ours):
    """Each takes two images. `ops` is minidet.ops, or torch.nn.functional."""
    if not ours:
        import torch

    def batch_norm(x, _):
        state = batch_norm.state = getattr(batch_norm, "state", {})
        if x.shape[1] not in state:
            state[x.shape[1]] = [leaf(np.ones(x.shape[1], np.float32), ours, learnt) for learnt in (0, 0, 1, 1)]
        return ops.batch_norm(x, *state[x.shape[1]], training=True)

    return {
        "add": lambda a, b: a + b,
        "multiply": lambda a, b: a * b,
        "divide": lambda a, b: a / b,
        "pow": lambda a, _: a**1.5,
        "exp": lambda a, _: a.exp(),
        "log": lambda a, _: a.log(),
        "sqrt": lambda a, _: a.sqrt(),
        "atan": lambda a, _: a.atan(),
        "tanh": lambda a, _: a.tanh(),
        "relu": lambda a, _: a.relu(),
        "sigmoid": lambda a, _: a.sigmoid(),
        "silu": lambda a, _: ops.silu(a),
        "maximum": ops.maximum if ours else torch.maximum,
        "sum": lambda a, _: a.sum(),
        "mean over pixels": lambda a, _: a.mean(axis=(2, 3), keepdims=True),
        "max over channels": lambda a, _: a.max(axis=1) if ours else a.amax(1),
        "log_softmax": lambda a, _: ops.log_softmax(a, 1),
        "cross-entropy": lambda a, b: ops.binary_cross_entropy_with_logits(a, b),
        "batch_norm": batch_norm,
        "max_pool2d 2": lambda a, _: ops.max_pool2d(a, 2),
        "max_pool2d 5": lambda a, _: ops.max_pool2d(a, 5, 1, 2),
        "avg_pool2d": lambda a, _: ops.avg_pool2d(a, 2),
        "upsample": lambda a, _: ops.upsample(a) if ours else ops.interpolate(a, scale_factor=2),
        "concat": lambda a, b: ops.concat([a, b], 1) if ours else torch.cat([a, b], 1),
        "reshape": lambda a, _: a.reshape(len(a), -1),
        "slice": lambda a, _: a[:, 1:, ::2] if ours else a[:, 1:, ::2].clone(),
        "gather": lambda a, _: a[:, :, [0, 3, 3, 1]],
    }


def leaf(values, ours, requires_grad=True):
    if ours:
        return md.Tensor(values, bool(requires_grad))
    import torch

    x = torch.from_numpy(values)
    return (x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x).requires_grad_(bool(requires_grad))


def both_ways(function, shapes, ours):
    """Seconds, and a check on the result."""
    rng = np.random.default_rng(0)
    inputs = [leaf(0.1 + 0.8 * rng.random(shape, np.float32), ours) for shape in shapes]
    result = function(*inputs).detach()
    grad = leaf(np.ones(result.shape, np.float32), ours, False)

    def run():
        for x in inputs:
            x.grad = None
        function(*inputs).backward(grad)

    return median_seconds(run, 0.15), float(np.square(result.numpy(), dtype=float).mean())


SIZES = {"small": (2, 8, 6, 6), "large": (8, 64, 80, 80)}


def measure(engine, seed):
    ours, ops = engine == "minidet", md.ops
    if not ours:
        import torch.nn.functional as ops

    if seed is not None:
        return {
            f"{x} by {weight}, {settings}": both_ways(partial(ops.conv2d, **settings), (x, weight), ours)
            for x, weight, settings in random_convolutions(seed)
        }
    functions = other_ops(ops, ours).items()
    return {
        f"{size} {name}": both_ways(f, (shape,) * 2, ours) for size, shape in SIZES.items() for name, f in functions
    }


def compared(seed, options):
    """For each case: our seconds, PyTorch's, and the ratio."""
    found, cases = in_turns(measure, ["minidet", "PyTorch"], seed, rounds=options.rounds), {}
    for name in found["minidet"][0]:
        (ours, result), (theirs, expected) = (
            np.median([each[name] for each in rounds], axis=0) for rounds in found.values()
        )
        check_agreement(result, expected, name, rtol=1e-3)
        cases[name] = ours, theirs, theirs / ours
        if options.verbose:
            print(f"{name}: {1e3 * ours:.3f} ms, PyTorch {1e3 * theirs:.3f} ms, {theirs / ours:.2f}×")
    return cases


def summary(title, cases, unit, scale):
    ours, theirs, ratio = map(statistics.geometric_mean, zip(*cases.values()))
    yield Row(f"{title}: geometric mean", scale * ours, unit, "PyTorch", scale * theirs, ratio)
    name, (ours, theirs, ratio) = min(cases.items(), key=lambda case: case[1][2])
    yield Row(f"{title}: the worst, {name.partition(', {')[0]}", scale * ours, unit, "PyTorch", scale * theirs, ratio)


def convolutions(options):
    yield from summary(f"30 convolutions of seed {options.seed}", compared(options.seed, options), "ms", 1e3)


def ops(options):
    cases = compared(None, options)
    for size, unit, scale in (("large", "ms", 1e3), ("small", "µs", 1e6)):
        own = {name.partition(" ")[2]: case for name, case in cases.items() if name.startswith(size)}
        yield from summary(f"{len(own)} other ops, {size}", own, unit, scale)
    ours, theirs, ratio = cases["small multiply"]
    yield Row("A small product, forward and backward", 1e6 * ours, "µs", "PyTorch", 1e6 * theirs, ratio)

import operator
import pickle

import numpy as np
import pytest
from core_support import assert_close, leaf, normal, on_every_device

import minidet as md
from minidet import Tensor, detection, nn, ops
from minidet.testing import TABLE
from minidet.testing.search import for_all


@on_every_device
def test_a_tensor_shares_no_memory_with_numpy(device):
    values = np.ones(3, np.float32)
    x = Tensor(values, device=device)
    values[0], x.numpy()[1] = 5, 5
    assert_close(x, [1, 1, 1])
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pickling_keeps_everything_but_the_tape(dtype):
    x = pickle.loads(pickle.dumps(Tensor([1, 2], True, "reference", dtype)))
    assert (x.numpy().tolist(), x.requires_grad, x.device, x.dtype) == ([1, 2], True, "reference", dtype)


@on_every_device
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge", "eq", "ne"])
def test_operators_match_numpy_on_either_side(name, device):
    function, values = getattr(operator, name), np.array([0.5, 2, 3], np.float32)
    x = Tensor(values, device=device)
    for other in (2, 0.5, np.float32(3), np.array([[3], [2]])):
        assert_close(function(x, other), function(values, other) * 1.0)
        assert_close(function(other, x), function(other, values) * 1.0)


def test_indexing_matches_numpy():
    def check(case):
        (values,), key = case.inputs, case.settings["key"]
        assert_close(Tensor(values, device="reference")[key], values[key], 0)

    for_all(TABLE["index"].cases(False), check, examples=150, seed=1)


def test_scatter_add_matches_numpy():
    def check(case):
        expected = np.zeros(case.settings["shape"])
        np.add.at(expected, case.settings["key"], case.inputs[0])
        assert_close(ops.scatter_add(Tensor(case.inputs[0], device="reference"), **case.settings), expected)

    for_all(TABLE["scatter_add"].cases(False), check, examples=50, seed=1)


def every_kind_of_float32():
    """Bit patterns evenly spread over every exponent of both signs, and the edges of each function's branches."""
    spread = np.arange(0, 2**32, 4099).astype(np.uint32).view(np.float32)
    edges = np.array([0, np.inf, np.nan, 1e-45, 1e-39, 2**-126, 3.4e38, 1, 0.4, 2**0.5, 87.3, 88.72, 88.73], np.float32)
    return np.concatenate([spread, edges, -edges, np.nextafter(edges, 0), -np.nextafter(edges, 0)])


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "atan"])
def test_cpu_series_hold_over_the_whole_range(name):
    x = every_kind_of_float32()
    with np.errstate(all="ignore"):
        expected = getattr(np, name.replace("atan", "arctan"))(x.astype(np.float64)).astype(np.float32)
    found = ops.pointwise(getattr(ops.maths, name))(Tensor(x)).numpy()
    np.testing.assert_allclose(found, expected, rtol=6e-7, atol=2e-38 if name == "exp" else 0)  # exp flushes to 0


def test_cpu_pow_is_rounded_once_and_agrees_on_special_values():
    special = [0, 1, 2, 3, 10, 0.5, 1.5, 1 + 2**-20, 2**24 - 1, 2**24 + 2, 1e-45, 3e38, np.inf, np.nan]
    special = np.float32([*special, *-np.float32(special)])
    a, b = (
        np.concatenate([special, every_kind_of_float32()[::50]])[:, None],
        np.append(special, np.float32([0.3, -7.7])),
    )
    with np.errstate(all="ignore"):
        expected = (a.astype(np.float64) ** b).astype(np.float32)
    found = (Tensor(a) ** Tensor(b)).numpy()
    np.testing.assert_allclose(found, expected, rtol=1.2e-7, atol=1.5e-45)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
    whole = np.arange(-250.0, 250)
    np.testing.assert_array_equal((Tensor(whole) ** 3).numpy(), whole**3)


@on_every_device
@pytest.mark.parametrize(
    "function",
    [ops.relu, ops.silu, ops.sigmoid, ops.max, lambda x: x.clamp(0, 1), lambda x: ops.max_pool2d(x, 2)],
    ids=["relu", "silu", "sigmoid", "max", "clamp", "max_pool2d"],
)
def test_nan_is_not_swallowed(function, device):
    assert np.isnan(function(Tensor([[[[1, np.nan], [3, 2]]]], device=device)).numpy()).sum() == 1


@on_every_device
@pytest.mark.parametrize("odd", [[np.inf, 1], [-np.inf, 1], [np.inf, -np.inf], [np.nan, 1]], ids=str)
def test_a_sum_keeps_what_is_not_finite(odd, device):
    values = np.ones(1000, np.float32)
    values[[3, 500]] = odd
    np.testing.assert_equal(Tensor(values, device=device).sum().item(), 998 + odd[0] + odd[1])


@on_every_device
@pytest.mark.parametrize("fused", [False, True])
def test_batch_norm_with_a_mean_far_larger_than_its_spread(fused, device):
    values = 1e4 + normal(4, 3, 40, 40)
    x, norm = Tensor(values, device=device), nn.BatchNorm2d(3, momentum=1).to(device)
    y = norm(*ops.conv2d_with_moments(x, x.new_tensor(np.eye(3).reshape(3, 3, 1, 1)))) if fused else norm(x)
    exact, axes = values.astype(np.float64), (0, 2, 3)
    assert_close(norm.running_var, exact.var(axes, ddof=1), 1e-3)
    assert_close(y, (exact - exact.mean(axes, keepdims=True)) / exact.std(axes, keepdims=True), 1e-2)


def convolved(x):
    return ops.conv2d(x, x.new_tensor(np.ones((5, 3, 3, 3))), stride=2, padding=1)


EMPTY = {
    "broadcast": ((0, 3), lambda x: ops.silu(x + np.ones(3)), (0, 3)),
    "sum": ((0, 3), lambda x: x.sum(axis=0), (3,)),
    "sum of images": ((2, 0, 3, 3), lambda x: x.sum(axis=(2, 3)), (2, 0)),
    "max": ((0, 3), lambda x: x.max(axis=1), (0,)),
    "softmax": ((0, 3), ops.softmax, (0, 3)),
    "softmax of nothing": ((3, 0), ops.softmax, (3, 0)),
    "slice": ((4, 3), lambda x: x[3:1], (0, 3)),
    "gather": ((2, 3, 4, 4), lambda x: x[np.zeros(0, int)], (0, 3, 4, 4)),
    "reshape": ((0, 3), lambda x: x.reshape(3, 0, 2, 2).permute(3, 2, 1, 0), (2, 2, 0, 3)),
    "conv2d": ((0, 3, 4, 4), convolved, (0, 5, 2, 2)),
    "max_pool2d": ((0, 3, 4, 4), lambda x: ops.max_pool2d(x, 2), (0, 3, 2, 2)),
    "upsample": ((0, 3, 4, 4), ops.upsample, (0, 3, 8, 8)),
    "batch_norm": ((0, 3, 4, 4), lambda x: nn.BatchNorm2d(3).to(x.device).eval()(x), (0, 3, 4, 4)),
    "batch_norm of no channels": ((2, 0, 4, 4), lambda x: nn.BatchNorm2d(0).to(x.device).eval()(x), (2, 0, 4, 4)),
    "box_loss": ((0, 4), lambda x: detection.box_loss(x, x), (0,)),
    "cross_entropy": ((0, 4), lambda x: ops.cross_entropy(x, [], "sum"), ()),
}


@on_every_device
@pytest.mark.parametrize("name", EMPTY)
def test_empty_tensors(name, device):
    shape, function, result_shape = EMPTY[name]
    x = leaf(np.ones(shape), device)
    y = function(x)
    y.sum().backward()
    assert_close(y, np.zeros(result_shape), 0)
    assert_close(x.grad, np.zeros(shape), 0)


@on_every_device
def test_an_empty_batch_gives_weights_a_zero_gradient(device):
    conv = nn.Conv2d(3, 5, 3).to(device)
    conv(Tensor(np.ones((0, 3, 4, 4), np.float32), device=device)).sum().backward()
    assert_close(conv.weight.grad, np.zeros((5, 3, 3, 3)), 0)
    assert_close(conv.bias.grad, np.zeros(5), 0)


@pytest.mark.parametrize("index", [-1, 4])
def test_a_selection_made_by_hand_is_checked(index):
    with pytest.raises(IndexError, match="from 0 to 3"):
        md.ops.Selection((4,), np.array([0, index]))


@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize("place", [(0, 0), (22, 45), (89, 89)])
def test_a_variance_survives_an_outlying_pixel(channels, place):
    values = np.random.default_rng(0).normal(0.7, 0.01, (1, channels, 90, 90)).astype(np.float32)
    values[0, :, place[0], place[1]] = 0
    x = md.Tensor(values).data
    found = md.Tensor.wrap(x.backend.moments(x).variance).numpy()
    np.testing.assert_allclose(found, values.var((0, 2, 3), np.float64), rtol=2e-5)

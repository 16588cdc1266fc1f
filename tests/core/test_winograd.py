"""Every scheme and schedule of Winograd's method, whichever the shapes would have chosen."""

import numpy as np
import pytest
from core_support import assert_close, normal
from hypothesis import given, settings
from hypothesis import strategies as st

import minidet as md
from minidet.testing import TABLE, Case, checks
from minidet_kernels.cpu import convolution, winograd
from minidet_kernels.interface import Constant, Window


@pytest.fixture
def force(monkeypatch):
    def force(scheme, own):
        monkeypatch.setattr(winograd, "best_scheme", lambda *_: scheme)
        limits = {"OWN_WEIGHT_BYTES": own << 40, "OWN_BYTES": 0, "LEAST_OWN": 1, "SHARED_BYTES": 0, "LEAST_SHARED": 13}
        for name, value in limits.items():
            monkeypatch.setattr(winograd, name, value)
        monkeypatch.setattr(convolution, "_narrowed", lambda *_: None)
        for name in ("_plan_forward", "_plan_input_grad", "_plan_weight_grad"):
            monkeypatch.setattr(convolution, name, getattr(convolution, name).__wrapped__)

    return force


@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize("scheme", winograd.SCHEMES, ids=str)
def test_all_three_passes_match_the_reference(force, scheme, own):
    force(scheme, own)
    channels, sides = st.sampled_from([1, 3, 17, 64, 135]), st.integers(7, 23)

    @settings(max_examples=settings().max_examples // 3)
    @given(st.integers(1, 3), channels, channels, sides, sides, st.integers(1, 3), st.integers(0, 5), st.integers(0, 5))
    def check(n, inputs, outputs, height, width, dilation, top, left):
        window = {"dilation": dilation, "padding": (top, left)} if scheme.stride == 1 else {"stride": 2, "padding": 1}
        case = Case(normal(n, inputs, height, width), normal(outputs, inputs, 3, 3), normal(outputs), **window)
        found = checks.evaluate(TABLE["conv2d"], case, "cpu", "float32")
        for name, expected in checks.evaluate(TABLE["conv2d"], case, "reference", "float64").items():
            assert abs(found[name] - expected).max() < 1e-5 * max(abs(expected).max(), 10), name

    check()


@pytest.mark.parametrize(
    ("channels", "window", "groups", "chosen"),
    [
        (64, Window((3, 3), padding=(1, 1)), 1, True),
        (64, Window((3, 3), (2, 2), (1, 1)), 1, True),
        (3, Window((3, 3), padding=(1, 1)), 1, False),
        (64, Window((3, 3), (2, 2)), 1, False),
        (64, Window((3, 3), (1, 2), (1, 1)), 1, False),
        (64, Window((3, 3), dilation=(1, 2)), 1, False),
        (64, Window((3, 5)), 1, False),
        (64, Window((3, 3)), 2, False),
    ],
)
def test_it_is_chosen_only_where_it_applies_and_pays(channels, window, groups, chosen):
    scheme = winograd.best_scheme(
        (8, channels, 80, 80), (8, channels, *window.positions((80, 80))), window, groups, False
    )
    assert (scheme is not None) == chosen


def test_constant_weights_follow_a_change_of_size_or_value():
    plain, constant = (md.Tensor(normal(32, 32, 3, 3)) for _ in range(2))
    constant.data = Constant(constant.data)
    for side, factor in [(60, 1), (60, 1), (3, 1), (60, 1), (60, 2)]:
        if factor > 1:
            plain.copy_(plain * factor), constant.copy_(constant * factor)
        x = md.Tensor(normal(1, 32, side, side))
        assert_close(md.ops.conv2d(x, constant), md.ops.conv2d(x, plain), 2e-4)
    assert constant.data.prepared[1] is not None


def test_an_empty_batch():
    x, weight = md.Tensor(np.zeros((0, 64, 9, 9)), True), md.Tensor(normal(64, 64, 3, 3), True)
    md.ops.conv2d(x, weight).sum().backward()
    assert not weight.grad.numpy().any()

"""Each way of moving a window's axis into the channels, whichever the shapes would have chosen."""

import pytest
from core_support import assert_close, normal
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import minidet as md
from minidet.testing import TABLE, Case, checks
from minidet_kernels.cpu import convolution
from minidet_kernels.cpu.instructions import LANES
from minidet_kernels.cpu.narrow import Narrow
from minidet_kernels.interface import Window

WAYS = pytest.mark.parametrize(("few_inputs", "few_outputs"), [(True, False), (False, True), (True, True)])


@pytest.fixture
def forced(monkeypatch, few_inputs, few_outputs):
    monkeypatch.setattr(convolution, "_narrowed", lambda *shapes: Narrow(*shapes[:3], few_inputs, few_outputs))


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@WAYS
def test_all_three_passes_match_the_reference(forced, few_inputs, few_outputs):
    counts = st.tuples(st.integers(0, 3), st.integers(1, 3), st.integers(1, LANES), st.integers(1, 5))

    @settings(max_examples=settings().max_examples // 2)
    @given(counts, pairs(5, 45), pairs(1, 5), pairs(1, 3), pairs(0, 5), pairs(1, 2))
    def check(counts, sides, size, stride, padding, dilation):
        n, groups, inputs, outputs = counts
        stride = (1, stride[1]) if few_outputs else stride
        assume(min(Window(size, stride, padding, dilation).positions(sides)) > 0)
        arrays = normal(n, groups * inputs, *sides), normal(groups * outputs, inputs, *size), normal(groups * outputs)
        case = Case(*arrays, stride=stride, padding=padding, dilation=dilation, groups=groups)
        errors = checks.differences(TABLE["conv2d"], case, "cpu")
        assert max(errors.values()) < 1e-5, errors

    check()


@WAYS
def test_an_activation_follows_the_bias(forced):
    x, weight, bias = (md.Tensor(normal(*shape)) for shape in [(2, 3, 9, 8), (2, 3, 3, 3), (2,)])
    fused = md.ops.fused.activated_conv2d(md.ops.silu, x, weight, bias)
    assert_close(fused, md.ops.silu(md.ops.conv2d(*(each.to("reference") for each in (x, weight, bias)))), 1e-5)


@pytest.mark.parametrize(
    ("inputs", "outputs", "stride", "backward", "expected"),
    [
        (64, 2, 1, False, (False, True)),
        (64, 2, 2, False, None),
        (3, 256, 2, True, (True, False)),
        (64, 64, 1, False, None),
    ],
)
def test_it_is_chosen_only_where_it_applies_and_pays(inputs, outputs, stride, backward, expected):
    window = Window((7, 7), (stride, stride))
    narrow = convolution._narrowed((8, inputs, 80, 80), (outputs, inputs, 7, 7), window, 1, backward)
    assert (narrow and (bool(narrow.inputs), bool(narrow.outputs))) == expected

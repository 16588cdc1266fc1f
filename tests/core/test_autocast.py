"""bfloat16 products. A processor without the instruction does the same arithmetic in float32, so these run anywhere."""

import threading

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import minidet as md
from minidet.testing import TABLE, Case, checks

sides = st.integers(1, 3)


@given(
    st.tuples(st.integers(0, 3), st.integers(5, 13), st.integers(5, 13)),
    st.tuples(st.integers(8, 40), st.integers(8, 40)),
    st.tuples(sides, sides).filter(lambda size: size != (3, 3)),  # Winograd's method stays in float32
    st.fixed_dictionaries(
        {"stride": sides, "padding": st.integers(0, 2), "dilation": st.integers(1, 2), "groups": st.integers(1, 2)}
    ),
)
@example((3, 25, 27), (150, 141), (1, 1), {"groups": 1})  # several slabs, parts and chunks, the last of them odd
@example((1, 5, 5), (260, 130), (2, 3), {"groups": 1})  # a block's panels in several tasks
@example((2, 7, 9), (9, 8), (3, 3), {"groups": 2, "padding": 1})
def test_all_three_passes_round_as_the_reference_does(image, pairs, size, settings):
    rng, groups = np.random.default_rng(0), settings["groups"]
    inputs, outputs = 2 * pairs[0], 2 * pairs[1] * groups
    shapes = (image[0], groups * inputs, *image[1:]), (outputs, inputs, *size), (outputs,)
    case = Case(*(rng.standard_normal(shape, np.float32) for shape in shapes), **settings)
    with md.autocast("bfloat16"):
        errors = checks.differences(TABLE["conv2d"], case, "cpu", largest=case.inputs[0].size)
    assert max(errors.values()) < TABLE["conv2d"].tolerance, errors


def through_a_product(values, device):
    x = md.Tensor(np.repeat(np.float32(values), 16).reshape(-1, 16), device=device)
    return md.ops.linear(x, x.new_full((16, 16), 1 / 16)).numpy()[:, 0]


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_rounding_is_to_the_nearest_and_a_tie_to_even(device):
    all_ones = np.array([0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)  # NaNs that a carry would make zeros
    step = 2.0**-7
    given = [1 + 0.49 * step, 1 + 0.51 * step, 1 + 0.5 * step, -1 - 1.5 * step, 2 - 0.25 * step, np.inf, *all_ones]
    with md.autocast("bfloat16"):
        found = through_a_product(given, device)
    np.testing.assert_array_equal(found, [1, 1 + step, 1, -1 - 2 * step, 2, np.inf, np.nan, np.nan])


def test_it_holds_in_one_thread_and_until_it_is_turned_off():
    found = []

    def note():
        found.append(through_a_product([1 + 2**-10], "cpu")[0] == 1)

    with md.autocast("bfloat16"):
        note()
        (other := threading.Thread(target=note)).start()
        other.join()
        with md.autocast("float32"):
            note()
    note()
    assert found == [True, False, False, False]
    with pytest.raises(ValueError, match="'bfloat16' or 'float32'"):
        md.autocast("float16")


def test_backward_follows_its_forward_pass():
    x = md.Tensor(np.ones((1, 16)), requires_grad=True)
    weight = x.new_full((16, 16), 1 + 2**-10)
    with md.autocast("bfloat16"):
        inside = md.ops.linear(x, weight).sum()
    outside = md.ops.linear(x, weight).sum()
    inside.backward()
    assert (x.grad.numpy() == 16).all()
    x.grad = None
    with md.autocast("bfloat16"):
        outside.backward()
    assert (x.grad.numpy() == 16 + 2**-6).all()


def test_a_detector_keeps_its_weights_apart_for_each_precision():
    model, x = md.Detector().model, md.Tensor(np.random.default_rng(0).random((1, 3, 64, 64)))

    def maps(precision):
        with md.no_grad(), md.autocast(precision):
            return model(x)[0].numpy()

    exact, rounded, again = map(maps, ["float32", "bfloat16", "float32"])
    np.testing.assert_array_equal(exact, again)
    assert 1e-4 < np.abs(rounded - exact).max() < 0.5


def test_an_average_is_not_rounded():
    with md.autocast("bfloat16"):
        assert md.ops.avg_pool2d(md.Tensor(np.ones((1, 1, 3, 3)), device="reference"), 3).item() == pytest.approx(1)

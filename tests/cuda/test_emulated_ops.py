"""The kernels at their real sizes, in the emulator."""

import numpy as np
import pytest
from cuda_support import compare, convolve_with_every_tile, round_with_tiles
from hypothesis import given
from hypothesis import strategies as st

import minidet as md
from minidet.ops import maths
from minidet.testing import TABLE, check_backend

# The others differ from these only in their formulas, which the simulator checks.
KINDS = ["divide", "silu", "sum", "max", "reshape", "permute", "concat", "index", "scatter_add", "conv2d", "matmul"]
KINDS += ["max_pool2d", "upsample", "batch_norm", "conv2d_with_moments", "best_overlaps", "hardest", "suppress"]


@pytest.mark.parametrize("name", KINDS)
def test_op_matches_reference(gpu, name):
    check_backend(TABLE[name], "cuda", examples=12)


def test_convolution_across_the_edges_of_every_tile(gpu, monkeypatch):
    count = convolve_with_every_tile(monkeypatch, image=(2, 13, 21), channels=(132, 136))
    assert len({kernel.function for kernel in gpu.kernels if kernel.function.__name__ == "multiply"}) == count


def test_tensor_cores_across_the_edges_of_a_tile(gpu, monkeypatch, request):
    """Each tile takes 15 s to compile, so only a thorough run takes them all."""
    thorough = request.config.getoption("hypothesis_profile") == "thorough"
    round_with_tiles(monkeypatch, (2, 9, 15), (132, 136), which=slice(None if thorough else -1, None))


def test_a_gpu_without_tensor_cores_stays_in_float32(emulated):
    with emulated(capability=(7, 5)), md.autocast("bfloat16"):
        x = md.Tensor(np.full((1, 4, 1, 1), 1.001), device="cuda")
        assert md.ops.conv2d(x, x).item() == pytest.approx(4 * 1.001**2, rel=1e-6)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (0, 3, 4, 4)])
def test_empty_arrays(gpu, shape):
    x = md.Tensor(np.zeros(shape, np.uint8), requires_grad=True, device="cuda")
    (x.exp().sum() + x[np.zeros(0, int)].sum()).backward()
    assert x.grad.numpy().shape == shape and x.sum().item() == 0
    np.testing.assert_array_equal(x.sum(axis=0).numpy(), np.zeros(shape[1:]))


def test_a_phase_of_the_stride_with_fewer_parts_than_another(gpu):
    compare("conv2d", (1, 4, 12, 12), (4, 1, 9, 9), stride=2, dilation=2, padding=8, groups=4)


def test_a_result_that_is_too_large_is_refused(gpu):
    x = md.Tensor(0, device="cuda")
    with pytest.raises(md.DeviceError, match="too large for the GPU"):
        md.ops.conv2d(x.new_full((1, 1, 512, 512), 0), x.new_full((8192, 1, 1, 1), 0))


def test_an_empty_batch_gives_a_weight_no_gradient(gpu):
    compare("conv2d", (0, 4, 5, 5), (8, 4, 3, 3), (8,))


def test_nan_and_infinity_go_where_the_reference_sends_them(gpu):
    values = np.array([np.nan, -np.inf, 2, np.inf, 0, -1, np.nan, 3], np.float32).reshape(1, 1, 2, 4)
    odd = md.ops.pointwise(lambda x: maths.floor(x / 2) + maths.sin(x) * maths.cos(x) + maths.asin(x / 4))

    def results(x):
        rows = x.reshape(1, -1).data
        each = x.max(), x.relu(), x.log(), odd(x), md.ops.max_pool2d(x, (2, 1)), md.Tensor.wrap(rows.backend.sort(rows))
        return [y.numpy() for y in each]

    for found, expected in zip(*(results(md.Tensor(values, device=device)) for device in ("cuda", "reference"))):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_moments_survive_a_large_mean(gpu):
    x = md.Tensor(1000 + np.random.default_rng(0).standard_normal((2, 1, 30, 30)), device="cuda")
    y, moments = md.ops.conv2d_with_moments(x, x.new_full((1, 1, 1, 1), 1))
    assert md.Tensor.wrap(moments.variance).item() == pytest.approx(y.numpy().var(dtype=np.float64), rel=1e-3)


@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.sampled_from([1, 2, 3, 7, 2**30, 2**30 + 1]))
def test_division_by_multiplying(n, d):
    pytest.importorskip("numba_cuda")
    from minidet_kernels.cuda.nests import divide, divisor

    assert -(2**31) <= divisor(d).magic < 2**31
    for each in (n, max(n - n % d - 1, 0), 2**31 - 1):
        assert divide(each, divisor(d)) == divmod(each, d)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_hold_over_many_turns(gpu, name):
    x = np.concatenate([np.linspace(-7, 7, 500), np.linspace(-25_000, 25_000, 501)]).astype(np.float32)
    function = getattr(md.ops, name)
    found = function(md.Tensor(x, device="cuda")).numpy()
    np.testing.assert_allclose(found, getattr(np, name)(x.astype(float)), atol=1e-6)
    huge, *undefined = function(md.Tensor([1e30, np.inf, np.nan], device="cuda")).numpy()
    assert abs(huge) <= 1 and np.isnan(undefined).all()

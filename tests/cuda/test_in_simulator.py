"""Numba's simulator, with tiny tiles and blocks. It is chosen at import, so these tests get a process of their own."""

import os
import subprocess
import sys

import pytest
from cuda_support import compare, convolve_with_every_tile, round_with_tiles

from minidet import device
from minidet.testing import TABLE, check_backend

pytest.importorskip("numba_cuda", reason="the cuda extra is not installed")

if os.environ.get("NUMBA_ENABLE_CUDASIM") != "1":

    def test_in_the_simulator():
        command = [sys.executable, "-m", "pytest", "-q", __file__]
        done = subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True)
        assert done.returncode == 0 and f"{len(TABLE) + 10} passed" in done.stdout, done.stdout[-4000:]

else:

    @pytest.fixture(autouse=True, scope="module")
    def exact_buffers():
        """So that an index one past an array's end is an error."""
        sys.setswitchinterval(1e-4)  # the simulator polls at each barrier
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("minidet_kernels.pool.block_size", lambda size: max(size, 1))
            patch.setattr(device, "_loaded", {})
            yield

    @pytest.mark.parametrize("name", TABLE)
    def test_op_matches_reference(name):
        check_backend(TABLE[name], "cuda", examples=8, max_size=400)

    def test_convolution_across_the_edges_of_every_tile(monkeypatch):
        assert convolve_with_every_tile(monkeypatch, image=(1, 3, 6), channels=(12, 20)) == 12

    def test_tensor_cores(monkeypatch):
        round_with_tiles(monkeypatch, image=(1, 2, 3), channels=(4, 20))

    @pytest.mark.parametrize(
        ("name", "shapes", "settings"),
        [
            ("conv2d", [(1, 8, 9, 9), (8, 1, 3, 3), (8,)], {"groups": 8, "padding": 1, "stride": 2}),
            ("conv2d", [(1, 3, 9, 9), (3, 1, 3, 3)], {"groups": 3, "padding": 2, "dilation": 2}),
            ("conv2d", [(1, 8, 7, 6), (8, 4, 2, 2), (8,)], {"groups": 2, "stride": 3, "dilation": 2}),
            ("conv2d", [(1, 16, 3, 3), (4, 16, 3, 3), (4,)], {}),  # the depth in parts
            ("sum", [(2, 8, 9, 9)], {"axis": (0, 2, 3)}),
            ("max", [(3, 301)], {"axis": 1}),
            ("hardest", [(2, 71), (1,)], {}),
            ("index", [(2, 3, 2, 2)], {"key": ([0, 1] * 40, 1)}),
        ],
    )
    def test_work_in_several_parts(name, shapes, settings):
        compare(name, *shapes, **settings)

"""The real compiler and assembler, which need no GPU."""

import re
import struct

import numpy as np
import pytest
from cuda_support import PAPERS, convolve_with_every_tile, round_with_tiles, take_step, trainer_for

import minidet as md
from minidet.testing import TABLE, checks


@pytest.fixture
def compiling(emulated):
    from minidet_kernels.cuda import compiling

    return compiling


def every_kernel(emulated, monkeypatch):
    """Those that the op table, every tile, and the three papers' training and detection launch."""
    with emulated(dry=True) as gpu:
        for record in TABLE.values():
            checks.for_all(
                record.cases(False), lambda case, r=record: checks.evaluate(r, case, "cuda", "float32"), 3, 0
            )
        monkeypatch.setattr(checks, "difference", lambda *_: 0)  # nothing is computed
        convolve_with_every_tile(pytest.MonkeyPatch(), image=(1, 5, 5), channels=(8, 8))
        round_with_tiles(pytest.MonkeyPatch(), image=(1, 5, 5), channels=(8, 8))
        for name, optimizer in zip(PAPERS, ("muon", "sgd", "adamw")):
            trainer, (batch,) = trainer_for(name, 320, 16, steps=1, device="cuda", optimizer=optimizer)
            take_step(trainer, batch)
            md.Detector(trainer.model, device="cuda")(np.zeros((90, 70, 3), np.uint8))
        md.ops.avg_pool2d(md.Tensor(np.zeros((1, 3, 4, 4)), device="cuda"), 2)
        boxes = md.Tensor(np.zeros((300, 4)), device="cuda").data
        boxes.backend.suppress(boxes, 0.5)
    return gpu.kernels


def test_every_kernel_compiles_without_float64_or_spills(emulated, compiling, monkeypatch):
    from minidet_kernels.cuda.launching import words

    kernels = every_kernel(emulated, monkeypatch)
    names = "add_runs convert depthwise merge multiply pointwise pool reduce settle sweep take unpool"
    assert {kernel.function.__name__ for kernel in kernels} == set(names.split())
    print(len(kernels), "kernels, under NumPy", np.__version__)
    for kernel in kernels:
        source, name = compiling.ptx(kernel), (kernel.function.__qualname__, kernel.inputs)
        assert not re.search(r"\.f64|\batom\.|\bred\.|\bcall\b", source), name
        assert ("mma.sync" in source) == (compiling.least_capability(kernel) == (8, 0)), name
        declared = re.findall(r"\.param \.(\w+) ", re.search(r"\.entry .*?\)", source, re.DOTALL)[0])
        packed = kernel.layout().format + "i" * len(list(words(kernel.plan)))
        assert "".join({"u64": "P", "f32": "f", "u32": "i"}[each] for each in declared) == packed, name
        assert struct.calcsize(packed) <= 4096, name
        for capability in (compiling.least_capability(kernel), (9, 0)):
            _, log = compiling.assemble(source, capability, "-verbose", "-Xptxas=-v")
            assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in log, (name, log)


def test_machine_code_is_cached_by_formula(emulated, compiling, monkeypatch, tmp_path):
    with emulated(dry=True) as gpu:
        for factor in (2, 3):
            md.ops.pointwise(lambda x, factor=factor: factor * x)(md.Tensor([1], device="cuda"))
    monkeypatch.setattr(compiling, "cache_folder", lambda *_: tmp_path)
    first = [compiling.machine_code(kernel, (7, 5)) for kernel in gpu.kernels]
    monkeypatch.setattr(compiling, "ptx", None)
    assert [compiling.machine_code(kernel, (7, 5)) for kernel in gpu.kernels] == first
    assert first[0] != first[1] and all(code.startswith(b"\x7fELF") and name in code for name, code in first)

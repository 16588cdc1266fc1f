"""Tiles and panels depend on the vector's width. LLVM runs any width on any processor, so all are tested."""

import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import sys
import llvmlite.binding as llvm, numba, numpy as np
from minidet_kernels.cpu import compiling

features, triple, processor = sys.argv[1:]
for name in [name for name in sys.modules if name.startswith("minidet_kernels.cpu.") and "compiling" not in name]:
    del sys.modules[name]
del sys.modules["minidet_kernels.cpu"]
native, compiling.FEATURES, compiling.TRIPLE = compiling.TRIPLE, features, triple
from minidet_kernels.cpu import instructions, threads
threads.TRIPLE = native  # the threads do run here

llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
machine, cfunc, assembly = llvm.Target.from_triple(triple).create_target_machine(processor), numba.cfunc, []

def also_for_the_other(*arguments, **options):
    def decorate(function):
        compiled = cfunc(*arguments, **options)(function)
        if function.__module__ != threads.__name__:
            module = llvm.parse_assembly(compiled.inspect_llvm())
            module.triple, module.data_layout = triple, str(machine.target_data)
            assembly.append(machine.emit_assembly(module))
        return compiled
    return decorate

numba.cfunc = also_for_the_other
from minidet import autocast
from minidet.testing import TABLE, Case, checks

rng, block = np.random.default_rng(0), [(70,), (70,)]
for name, shapes, settings in [
    ("conv2d_with_moments", [(2, 123, 29, 41), (70, 123, 3, 3), *block], {"padding": 1}),
    ("conv2d", [(2, 64, 61, 60), (64, 64, 3, 3), (64,)], {"padding": 1, "stride": 2}),
    ("conv2d", [(2, 17, 9, 11), (67, 17, 2, 3)], {"stride": 2}),
    ("conv2d", [(2, 300, 19, 11), (267, 300, 1, 1)], {}),
    ("conv2d", [(2, 5, 19, 11), (263, 5, 1, 2)], {}),
    ("conv2d", [(2, 67, 9, 11), (67, 1, 3, 3)], {"groups": 67}),
    ("conv2d", [(1, 72, 9, 11), (140, 36, 3, 3)], {"groups": 2, "stride": 2, "precision": "bfloat16"}),
    ("max_pool2d", [(2, 67, 9, 11)], {"kernel_size": 5, "stride": 1}),
]:
    precision = settings.pop("precision", "float32")
    case = Case(*(rng.standard_normal(shape, np.float32) for shape in shapes), **settings)
    with autocast(precision):
        found = checks.evaluate(TABLE[name], case, "cpu", "float32")
        wanted = checks.evaluate(TABLE[name], case, "reference", "float64")
    for key, expected in wanted.items():
        assert checks.difference(found[key], expected, case.inputs[0].size) < TABLE[name].tolerance, (shapes, key)
print(instructions.LANES, *assembly)
"""


@pytest.mark.parametrize(
    ("target", "lanes", "register"),
    [
        (("+avx512f", "x86_64-unknown-linux-gnu", "skylake-avx512"), 16, "%zmm"),
        (("+neon", "aarch64-unknown-linux-gnu", "neoverse-n1"), 4, ".4s"),
    ],
    ids=["AVX-512", "NEON"],
)
def test_the_kernels_are_right_at_another_width_and_compile_for_it(tmp_path, target, lanes, register):
    environment = os.environ | {"MINIDET_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", SCRIPT, *target], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.startswith(f"{lanes} ") and register in done.stdout


PAIRS = """
import llvmlite.binding as llvm, numba
from minidet_kernels.cpu import direct, weight_grad

machine, cfunc = llvm.Target.from_default_triple().create_target_machine("cooperlake"), numba.cfunc

def shown(*arguments, **options):
    def decorate(function):
        compiled = cfunc(*arguments, **options)(function)
        print(machine.emit_assembly(llvm.parse_assembly(compiled.inspect_llvm())).count("vdpbf16ps"))
        return compiled
    return decorate

numba.cfunc = shown
direct.multiply_kernel(4, False, True).address, weight_grad.correlate_kernel(4, True).address
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it compiles for x86 with the native target")
def test_bfloat16_compiles_to_the_dot_product_instruction(tmp_path):
    """It is not run, so any x86 will do."""
    target = {"NUMBA_CPU_NAME": "cooperlake", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bf16"}
    environment = os.environ | target | {"MINIDET_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", PAIRS], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert [int(count) >= 24 for count in done.stdout.split()] == [True, True]  # a tile's accumulators

"""What the benchmarks share. Each engine runs in a process of its own, in turn, because a machine's speed drifts."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17000000000"}  # for PyTorch's speed alone
AGREEMENT = {"float32": 1e-3, "bfloat16": 5e-2}  # with a peer's result
SLOWS_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class Row(NamedTuple):
    what: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float = 0
    ratio: float = 0  # above 1 where minidet is better

    def __str__(self):
        against = (self.peer, f"{float(f'{self.theirs:.3g}'):g}", f"{self.ratio:.2f}×") if self.peer else ("", "", "")
        return "| " + " | ".join([self.what, f"{self.ours:.4g} {self.unit}", *against]) + " |"


def check_agreement(ours, theirs, what, rtol):
    """NaN agrees with nothing, so that two engines cannot pass by both overflowing."""
    np.testing.assert_allclose(ours, theirs, rtol=rtol, equal_nan=False, err_msg=what)


def apart(function, *arguments, variables=None):
    """Calls a benchmark's function in a new process. Its arguments are literals, and its result travels as JSON."""
    module = Path(function.__code__.co_filename)
    script = f"import json, {module.stem} as m; print(json.dumps(m.{function.__name__}(*{arguments!r})))"
    environment = {name: value for name, value in os.environ.items() if name not in SLOWS_BLAS} | (variables or {})
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=module.parent, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{function.__name__}{arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def in_turns(function, engines, *arguments, rounds=3):
    """For each engine, what `function(engine, *arguments)` returned in each round."""
    found = {engine: [] for engine in engines}
    for _ in range(rounds):
        for engine, results in found.items():
            variables = KEEP_FREED_MEMORY if engine in ("PyTorch", "torch.compile") else None
            results.append(apart(function, engine, *arguments, variables=variables))
    return found


def median_seconds(action, seconds, least=3):
    """After two calls to warm up."""
    action(), action()
    times, total = [], 0
    while len(times) < least or total < seconds:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
        total += times[-1]
    return statistics.median(times)


def peak_megabytes():
    import resource  # Windows has none, and gpu.py must run there

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

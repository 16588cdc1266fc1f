"""Everything that needs a GPU, in one command: `python benchmarks/gpu.py --out gpu.json`.

It checks the op table, trains the three -tiny models on drawn faces, with and without CUDA graphs and in bfloat16, and
times a training step of every model beside PyTorch with cuDNN. Each stage has a process of its own, because one fault
on a GPU spoils every later call. A stage that fails is recorded, and the rest go on.
docs/gpu.md says how to rehearse it without a GPU.
"""

import argparse
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import minidet as md
from measuring import check_agreement
from minidet.device import backend
from minidet.testing import checks
from minidet.training.loop import Trainer
from minidet.training.recipe import Recipe
from training_step import prepare

PAPERS = ["yolov5-eiou-tiny", "ghost-yolov3-tiny", "enhanced-ssd-tiny"]
SHARES = 8  # of the op table, so that its kernels compile on several cores


def describe(_, options):
    driver, names = backend("cuda").driver, ("numpy", "numba", "cuda", "nvidia", "torch")
    versions = {each.name: each.version for each in distributions() if each.name.startswith(names)}
    total = attempt(lambda: {"one_and_two": md.Tensor([1, 2], device="cuda").sum().item()})
    return {"gpu": driver.name, "capability": driver.capability, "versions": versions, **total}


def with_failures(outcomes):
    failures = [name for name, outcome in outcomes.items() if "failed" in outcome]
    return outcomes | ({"failed": ", ".join(failures)} if failures else {})


def possible(modes):
    return [mode for mode in modes if "bfloat16" not in mode or backend("cuda").has_bfloat16]


def check(share, options):
    examples, max_size, errors = (2, 2000, {}) if options.small else (10, None, {})
    for name, record in list(md.testing.TABLE.items())[int(share) :: SHARES]:
        errors[name] = attempt(lambda r=record: {"error": md.testing.check_backend(r, "cuda", examples, 0, max_size)})
    return with_failures(errors)


def tensor_cores(_, options):
    """Three passes of a convolution that suits each tile, against the reference with its factors rounded."""
    if not backend("cuda").has_bfloat16:
        return {"skipped": "this GPU has no bfloat16"}
    rng, errors = np.random.default_rng(0), {}
    for n, channels in [(1, 32)] if options.small else [(1, 32), (16, 32), (16, 64), (16, 256)]:
        shapes = (n, channels, 19, 21), (channels, channels, 3, 3)
        case = md.testing.Case(*(rng.standard_normal(shape, np.float32) for shape in shapes), padding=1)
        with md.autocast("bfloat16"):
            errors[str(shapes)] = max(checks.differences(md.testing.TABLE["conv2d"], case, "cuda", largest=1).values())
    return errors | ({"failed": "they differ from the reference"} if max(errors.values()) > 1e-4 else {})


def train(name, options):
    size, batch, steps = (64, 2, 3) if options.small else (96, 16, 400)
    data = md.data.drawn_faces(batch * steps, size, seed=0), md.data.drawn_faces(2 if options.small else 200, size, 1)
    weights = []

    def run(mode):
        model = md.models.build(name, seed=0).to("cuda")
        model.size = size
        model.fit_anchors(md.data.drawn_faces(200, size, seed=0).box_sizes(size))
        recipe = Recipe(epochs=1, size=size, batch=batch, warm_up=30, device="cuda", cuda_graph=mode == "graph")
        recipe = replace(recipe, precision="bfloat16") if mode == "bfloat16" else recipe
        with tempfile.TemporaryDirectory() as folder:
            trainer = Trainer(model, recipe, None, *data, Path(folder))
            trainer.run(time.monotonic())
        weights.append([x.numpy() for x in model.state_dict().values()])
        return trainer.state.position.history[-1]

    modes = possible(["eager", "graph", "bfloat16"])
    outcome = with_failures({mode: attempt(partial(run, mode)) for mode in modes})
    if "failed" in outcome:
        return outcome
    if not all(map(np.array_equal, *weights[:2])):
        outcome["failed"] = "replaying the steps gave other weights"
    if not options.small and min(outcome[mode]["map50"] for mode in modes) < 85:
        outcome["failed"] = "AP50 is under 85"
    return outcome


def rate(step, batch, options):
    """The first losses, and images a second. Reading a loss waits for the GPU, so that is done only after a round."""
    losses, times, steps = [step().item() for _ in range(2)], [], 1 if options.small else 5
    for _ in range(1 if options.small else 3):
        start = time.perf_counter()
        for _ in range(steps):
            loss = step()
        loss.item()
        times.append(time.perf_counter() - start)
    return {"losses": losses, "images_a_second": batch * steps / statistics.median(times)}


def time_step(name, options):
    size, batch = (320, 16) if name.endswith("-tiny") else (md.models.build(name).size, 1 if "ssd" in name else 8)
    size, batch = (64, 2) if options.small else (size, batch)

    def ours(graph, precision="float32"):
        step = prepare("minidet", name, size, batch, precision, "cuda")
        replay = md.replayed(lambda _: step(), "cuda")
        return rate(partial(replay, md.Inputs()) if graph else step, batch, options)

    def theirs(tf32, precision="float32"):
        import torch

        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, tf32
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return {"device": device, **rate(prepare("PyTorch", name, size, batch, precision, device), batch, options)}

    modes, outcome = (
        {
            "eager": partial(ours, False),
            "graph": partial(ours, True),
            "graph_bfloat16": partial(ours, True, "bfloat16"),
        },
        {},
    )
    if find_spec("torch"):
        modes |= {
            "pytorch": partial(theirs, False),
            "pytorch_tf32": partial(theirs, True),
            "pytorch_bfloat16": partial(theirs, True, "bfloat16"),
        }
    for mode in possible(modes):
        outcome[mode] = attempt(modes[mode])
        gc.collect()
        backend("cuda").pool.release()  # a small GPU has no room for two engines
    outcome = with_failures(outcome) | {"size": size, "batch": batch}
    if "failed" not in outcome and "pytorch" in outcome:
        check_agreement(outcome["eager"]["losses"], outcome["pytorch"]["losses"], name, rtol=1e-2)
    return outcome


STAGES = {"describe": describe, "check": check, "tensor_cores": tensor_cores, "train": train, "time": time_step}


def attempt(action):
    try:
        return action()
    except Exception:
        return {"failed": traceback.format_exc(limit=-4)}


def run_here(stage, options):
    kind, _, subject = stage.partition(":")
    return attempt(lambda: STAGES[kind](subject, options))


def run_apart(stage, options):
    command = [sys.executable, __file__, stage, "--child", *["--small"] * options.small]
    share = 60 * options.minutes / (6 if stage.startswith("time") else 2)  # so that one hang does not take it all
    seconds = max(0, min(share, options.deadline - time.monotonic()))
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    if done.returncode:
        return {"failed": f"exit status {done.returncode}: {done.stderr[-2000:]}"}
    return json.loads(done.stdout.splitlines()[-1])


def main(options):
    trials = ["describe", *(f"train:{name}" for name in PAPERS), *(f"check:{share}" for share in range(SHARES))]
    trials.append("tensor_cores")
    full = [name.removesuffix("-tiny") for name in PAPERS]
    timings = [
        f"time:{name}" for name in (PAPERS if options.small else dict.fromkeys([*PAPERS, *full, *md.models.MODELS]))
    ]
    options.deadline, results = time.monotonic() + 60 * options.minutes, {}

    def run(stage):
        start = time.monotonic()
        outcome = attempt(lambda: (run_here if options.one_process else run_apart)(stage, options))
        return outcome | {"seconds": round(time.monotonic() - start, 1)}

    for stages, workers in ((trials, 1 if options.one_process else os.cpu_count()), (timings, 1)):
        stages = [stage for stage in stages if stage.startswith(tuple(options.stages or [""]))]
        with ThreadPoolExecutor(workers) as pool:
            for stage, outcome in zip(stages, pool.map(run, stages)):
                results[stage] = outcome
                Path(options.out).write_text(json.dumps(results, indent=1))
                print(f"{stage:28}{outcome.get('failed', 'ok').strip().splitlines()[-1]}", flush=True)
    return not results or any("failed" in outcome for outcome in results.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help="only those that start so: check, train, time, time:yolov5-eiou")
    parser.add_argument("--out", default="gpu.json", help="rewritten after each stage")
    parser.add_argument("--minutes", type=float, default=9.5, help="stages still running after this are stopped")
    parser.add_argument("--small", action="store_true", help="sizes for a rehearsal, and only the papers' -tiny models")
    parser.add_argument("--one-process", action="store_true", help="as the emulator needs")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(run_here(arguments.stages[0], arguments)))
    else:
        sys.exit(int(main(arguments)))

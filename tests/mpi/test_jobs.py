"""Whole jobs on the CPU: what they write and show, what the ranks decide together, and how they end."""

import json
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock
from mpi_support import (
    QUICK,
    at_step,
    calling,
    checkpoint,
    ctrl_c,
    launch,
    needs_mpi,
    on_ranks,
    options,
    started,
    without_pictures,
)

import minidet as md
from minidet.training import loop
from minidet_kernels import host

pytestmark = needs_mpi


def test_the_command_makes_one_run_and_scores_all_of_val(trained, drawn_folder, tmp_path):
    data, settings = drawn_folder(24, 9), options(size=64, source_size=64, lr=1e-4)
    command = "-m", "minidet", "train", data, "--weights", trained.weights, "--epochs", 1, *settings
    status, out, err = launch(2, *command, cwd=tmp_path)
    assert status == 0, err
    assert (out.count("mAP50:95"), out.count("weights:"), err.count("epoch 1, "), err.count("2 ranks")) == (1, 1, 1, 1)
    assert "their own batch statistics" in err  # so each rank has other running means, and must score the first's
    (folder,) = (tmp_path / "runs").iterdir()
    scores = checkpoint(folder).description["position"]["best"]
    assert scores["map50"] > 30 and scores == md.evaluate(data, folder / "best.safetensors")


def resuming_keeps_the_bits(data, out):
    for optimizer in ("muon", "sgd"):
        whole, broken = out / f"whole-{optimizer}", out / f"broken-{optimizer}"
        md.train(data, out=whole, epochs=2, optimizer=optimizer, **QUICK)
        with ctrl_c(step=3, rank=1):
            md.train(data, out=broken, epochs=2, optimizer=optimizer, **QUICK)
        assert checkpoint(broken).description["position"]["step"] == 4
        md.resume(broken)
        np.testing.assert_equal(checkpoint(broken).tensors, checkpoint(whole).tensors)


def one_clock_ends_a_time_budget(data, out):
    def hurry(trainer):
        trainer.origin -= 3600

    with at_step(3, hurry, rank=1):
        md.train(data, out=out, minutes=60, **QUICK)
    assert checkpoint(out).description["position"]["step"] == 4


def one_rank_s_nan_stops_all(data, out):
    def spoil(trainer):
        trainer.model.heads[0].bias.copy_(np.full(18, np.nan))

    with at_step(4, spoil, rank=1), pytest.raises(FloatingPointError, match=r"step 4: the forward pass of Conv"):
        md.train(data, out=out, epochs=2, **QUICK)
    assert checkpoint(out).description["position"]["step"] == 3


def gradients_leave_during_the_backward_pass(data, out):
    ranks, left, backward = md.training.world(), [], loop.Trainer.forward_and_backward

    def counting(trainer, part):
        buckets = trainer.replica.buckets
        for bucket in buckets:
            bucket.buffer[:] = np.nan
        losses = backward(trainer, part)
        left.append(sum(np.isfinite(bucket.buffer).all() for bucket in buckets))
        return losses

    with mock.patch.object(loop.Trainer, "forward_and_backward", counting):
        md.train(data, out=out, epochs=1, **QUICK)
    assert left == [0, 3, 3]  # the first step finds their order, and the last bucket waits for the first layer
    assert (host.seat, host.cores) == (ranks.rank, max(1, len(host.allowed_cores()) // 2))


def mistakes_are_raised_on_every_rank(data, out):
    rank = md.training.world().rank
    for message, settings in {
        "2 ranks cannot share a batch of 1": {"batch": 1},
        "cuda_graph must be false when several ranks": {"cuda_graph": True},
        "each rank's batch, without shared statistics, must be 2 or more": {
            "model": "ssd-tiny",
            "batch": 3,
            "batch_statistics": "own",
        },
        "rank 1 has other settings than rank 0": {"lr": 0.01 + rank},
    }.items():
        with pytest.raises(md.InputError, match=message):
            md.train(data, out=out, **QUICK | settings)
    assert not out.exists()
    md.training.world().first(out.mkdir)
    with FileLock(out / (".lock" if rank else "other")), pytest.raises(md.InputError, match="another run is training"):
        md.train(data, out=out, **QUICK)


def a_run_with_cuda_graphs_resumes_without(data, out):
    def as_if_begun_alone():
        record = json.loads((out / "settings.json").read_text())
        record["recipe"]["cuda_graph"] = True
        (out / "settings.json").write_text(json.dumps(record))

    with ctrl_c(step=0, rank=0):
        md.train(data, out=out, epochs=1, **QUICK)
    md.training.world().first(as_if_begun_alone)
    with mock.patch.object(loop, "replayed", side_effect=AssertionError):
        assert "map50" in md.resume(out).scores


def each_case(data, out):
    """In one job, because starting one takes longer than they do."""
    with without_pictures():
        for case in (
            resuming_keeps_the_bits,
            one_clock_ends_a_time_budget,
            one_rank_s_nan_stops_all,
            gradients_leave_during_the_backward_pass,
            mistakes_are_raised_on_every_rank,
            a_run_with_cuda_graphs_resumes_without,
        ):
            case(data, Path(out, case.__name__))


def test_ranks_decide_alike(few_faces, tmp_path):
    on_ranks(2, each_case, few_faces, tmp_path)


def test_a_mistake_is_one_line(few_faces, tmp_path):
    status, out, err = launch(2, "-m", "minidet", "train", few_faces, "--epochs", 0, cwd=tmp_path)
    assert (status, out, err) == (1, "", "minidet: epochs must be above 0, not 0\n")


def train_until(data, out, ending):
    def end(_):
        print("ending", file=sys.__stdout__, flush=True)
        if ending == "raise":
            raise RuntimeError("the disk is on fire")
        if ending == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        while not Path(out, "signalled").exists():
            time.sleep(0.01)

    from minidet.cli import main

    with without_pictures(), at_step(4, end, rank=1):
        sys.exit(main(["train", data, "--out", out, *options(epochs=1000, validate_every=1000, **QUICK)]))


def job_that_ends(data, out, ending):
    """Its output, and the step of its checkpoint, which must be whole."""
    with started(2, *calling(train_until, data, out, ending)) as job:
        assert job.stdout.readline() == "ending\n", job.stderr.read()
        if ending == "SIGTERM":
            job.terminate()
            (out / "signalled").touch()
        shown = "".join(job.communicate(timeout=30))
    assert job.returncode != 0
    md.models.load(out / "last.safetensors")
    return shown, checkpoint(out).description["position"]["step"]


def test_a_rank_that_raises_ends_the_job(few_faces, tmp_path):
    shown, step = job_that_ends(few_faces, tmp_path, "raise")
    assert "minidet: rank 1 on " in shown and "RuntimeError: the disk is on fire" in shown and step == 3


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_rank_that_is_killed_ends_the_job(few_faces, tmp_path):
    shown, step = job_that_ends(few_faces, tmp_path, "kill")
    assert "signal 9" in shown and step == 3


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_sigterm_saves_a_checkpoint_that_one_process_resumes(few_faces, tmp_path):
    _, step = job_that_ends(few_faces, tmp_path, "SIGTERM")
    assert step >= 5
    with at_step(step + 1, sys.exit), pytest.raises(SystemExit):
        md.resume(tmp_path)

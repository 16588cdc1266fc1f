"""Whole training steps, through the back end's own launch code and kernels."""

import gc
import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from cuda_support import PAPERS, ROOT, take_step, trainer_for

import minidet as md
from minidet.device import backend


def loss_and_gradients(name, seed, batch, device, dtype):
    model = md.models.build(name, seed=seed).to(device, dtype)
    loss = model.loss(model(md.Tensor(batch.images, device=device, dtype=dtype) / 255), batch.targets)
    loss.backward()
    return loss.item(), np.concatenate([x.grad.numpy().ravel() for x in model.parameters()])


@pytest.mark.parametrize("name", PAPERS)
def test_a_step_is_as_close_to_the_reference_as_the_cpus(gpu, name):
    """By the median of three starts: now and then rounding takes a ReLU across 0, on either device, and costs 1e-2."""
    (_, (batch,)), errors = trainer_for(name, steps=1), {"cpu": [], "cuda": []}
    for seed in range(3):
        exact_loss, exact = loss_and_gradients(name, seed, batch, "reference", "float64")
        for device, found in errors.items():
            loss, gradients = loss_and_gradients(name, seed, batch, device, "float32")
            assert loss == pytest.approx(exact_loss, rel=1e-5)
            found.append(abs(gradients - exact).max() / abs(exact).max())
    print(name, {device: f"{np.median(found):.1e}" for device, found in errors.items()})
    assert np.median(errors["cuda"]) <= 3 * np.median(errors["cpu"])


@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize("name", PAPERS)
def test_a_step_makes_one_transfer_each_way_and_allocates_nothing(emulated, name, cuda_graph):
    with emulated(dry=True) as gpu:
        trainer, (batch,) = trainer_for(name, 320, 16, steps=1, device="cuda", cuda_graph=cuda_graph)
        for _ in range(4):
            gpu.calls.clear()
            take_step(trainer, batch)
    assert gpu.calls["cuMemcpyHtoDAsync"] == gpu.calls["cuMemcpyDtoHAsync"] == gpu.calls["cuStreamSynchronize"] == 1
    assert gpu.calls["cuMemAlloc"] == gpu.calls["cuMemHostAlloc"] == gpu.calls["waits for an event"] == 0
    assert (gpu.calls["cuGraphLaunch"], gpu.calls["cuLaunchKernel"] < 40) == (cuda_graph, cuda_graph)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_the_papers_model_fits_the_papers_gpu(emulated, cuda_graph):
    """Of 6 GiB, one is left for Windows' desktop and the driver."""
    with emulated(dry=True) as gpu:
        room = gpu.room
        trainer, (batch,) = trainer_for("yolov5-eiou", 608, 16, steps=1, device="cuda", cuda_graph=cuda_graph)
        for faces in (1, 4, 16, 64, 256):  # each gives the targets other shapes
            boxes = [np.tile([[9, 9, 40, 40]], (faces, 1))] * 16
            targets = trainer.model.assign(boxes, [np.zeros(faces, int)] * 16, (608, 608))
            take_step(trainer, replace(batch, targets=targets))
        md.Detector(trainer.model, 640, device="cuda")(np.zeros((640, 640, 3), np.uint8))
        print(f"{(room - gpu.room) / 2**30:.2f} GiB")
        assert room - gpu.room < 5 * 2**30


def test_a_batch_travels_while_the_last_step_runs(gpu):
    x = md.Tensor([1], device="cuda") * 2
    batches = [md.upload(md.Inputs(images=np.full((1, 3, 9, 9), i, np.uint8)), "cuda") for i in range(2)]
    computing, copying = gpu.streams
    copying.finish()
    assert computing and not gpu.calls["cuStreamSynchronize"] and not gpu.calls["waits for an event"]
    batches += [md.upload(md.Inputs(images=np.full((1, 3, 9 * i, 9), i, np.uint8)), "cuda") for i in range(2, 6)]
    assert [each.images.mean().item() for each in batches] == pytest.approx(range(6)) and x.item() == 2


def test_replays_of_several_shapes_leave_other_arrays_alone(gpu):
    total = md.Tensor(0, device="cuda")

    def step(inputs):
        total.copy_(total + (inputs.x * inputs.x).sum())
        return inputs.x[inputs.picked] + total

    replay, results, expected, bystanders = md.replayed(step, "cuda"), [], [], []
    for i, size in enumerate([3, 900, 3, 900, 3]):
        results.append(
            replay(md.upload(md.Inputs(x=np.arange(size) % 3, picked=md.ops.Selection.of((size,), [i % 3])), "cuda"))
        )
        expected.append([i % 3 + sum([5, 1500, 5, 1500, 5][: i + 1])])
        bystanders.append(total.new_full((size,), 7))
    assert [x.numpy().tolist() for x in results] == expected and gpu.calls["cuGraphLaunch"] == 3
    assert all((x.numpy() == 7).all() for x in bystanders)


@pytest.mark.parametrize("step", [lambda x: x * x.sum().item(), lambda x: x * np.ones(2)], ids=["reads", "sends"])
def test_a_step_that_involves_the_host_cannot_be_replayed(gpu, step):
    inputs = md.upload(md.Inputs(x=np.ones(2)), "cuda")
    with pytest.raises(RuntimeError, match="a replayed step cannot"):
        md.replayed(lambda given: step(given.x), "cuda")(inputs)
    assert inputs.x.sum().item() == 2


def test_a_buffer_that_dies_in_a_cycle_is_reused_and_not_freed(gpu):
    cycle = [md.Tensor(np.ones(1000), device="cuda")]
    cycle.append(cycle)
    del cycle
    gc.collect()
    address = md.Tensor(np.ones(1000), device="cuda").data.storage.address
    assert address in gpu.blocks and gpu.calls["cuMemAlloc"] == 1


def test_several_threads_can_share_the_gpu(gpu):
    def work(seed):
        x = md.Tensor(np.full((1, 3, 8, 8), seed, np.uint8), device="cuda")
        return (x * x).mean().item()

    assert list(ThreadPoolExecutor(4).map(work, range(20))) == pytest.approx([i * i for i in range(20)])


def test_weights_move_between_devices(gpu, tmp_path):
    model, picture = md.models.build(PAPERS[0], seed=0), md.data.drawn_faces(1, 64, seed=0).image(0)
    md.models.save(model.to("cuda"), tmp_path / "weights")
    on_cpu, on_gpu = (md.Detector(tmp_path / "weights", 64, 0.015, device=each)(picture) for each in ("cpu", "cuda"))
    assert len(on_cpu) == len(on_gpu) > 0
    np.testing.assert_allclose(np.sort(on_gpu.scores), np.sort(on_cpu.scores), rtol=1e-4)


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_resumes_on_another_device(gpu, tmp_path, first, second):
    (before, batches), (after, _) = (trainer_for(PAPERS[0], device=device) for device in (first, second))
    take_step(before, batches[0])
    before.state.save(tmp_path / "last")
    after.state.restore(tmp_path / "last")
    np.testing.assert_equal(after.state.optimizer.state_dict(), before.state.optimizer.state_dict())
    assert take_step(after, batches[1]) == pytest.approx(take_step(before, batches[1]), rel=1e-3)


def test_memory_that_runs_out_is_one_line_and_can_be_recovered_from(emulated):
    with emulated(memory=2**20):
        x = md.Tensor(1, device="cuda")
        with pytest.raises(md.DeviceError, match=r"^the GPU is out of memory: try a smaller batch[^\n]*$"):
            x.new_full((2**19,), 0)
        for size in (2**17, 3 * 2**16):  # the second fits only if the idle first is given back
            assert x.new_full((size,), 1).sum().item() == size
        with pytest.raises(md.DeviceError, match="too large for the GPU"):
            x.new_full((2**16, 2**15), 0)
        assert backend("cuda").pool.held < 2**20


def test_the_gpu_command_runs_to_its_end(gpu, tmp_path, monkeypatch):
    """Its training stage also checks that replaying gives the very same weights."""
    gpu.capability = 7, 5  # the tensor cores' tiles are slow to compile here, and have tests of their own
    stages = ["describe", "check:0", "train", "time:yolov5"]
    monkeypatch.setattr(sys, "argv", ["gpu.py", *stages, "--small", "--one-process", "--out", str(tmp_path / "out")])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(ROOT / "benchmarks/gpu.py", run_name="__main__")
    results = json.loads((tmp_path / "out").read_text())
    assert ended.value.code == 0, [each["failed"] for each in results.values() if "failed" in each]
    assert len(results) == 6 and gpu.calls["cuGraphLaunch"] >= 4

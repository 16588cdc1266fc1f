"""A training step beside PyTorch's: forward, a mean-square loss on the head maps, backward, and SGD."""

import hashlib
from functools import partial

import numpy as np

import minidet as md
from measuring import AGREEMENT, Row, apart, check_agreement, in_turns, median_seconds, peak_megabytes

CASES = [
    ("yolov5-eiou-tiny", 320, 16),
    ("yolov5-eiou", 608, 8),
    ("ghost-yolov3-tiny", 416, 8),
    ("ghost-yolov3", 416, 8),
    ("enhanced-ssd", 640, 1),
]


def prepare(engine, name, size, batch, precision="float32", device="cpu"):
    """A function that takes one step and returns its loss."""
    model = md.models.build(name, seed=0)
    pixels = np.random.default_rng(0).random((batch, 3, size, size), np.float32)
    has_batch_norm = any(isinstance(part, md.nn.BatchNorm2d) for _, part in model.named_modules())
    lr = 0.01 if has_batch_norm else 2e-5  # without it, the higher rate overflows by the third step
    if engine == "minidet":
        network, images = model.to(device), md.Tensor(pixels, device=device)
        optimizer = md.optim.SGD(network.parameters(), lr=lr, momentum=0.9)
        autocast, widened = partial(md.autocast, precision), lambda x: x
    else:
        import torch

        from twin import twin

        network = twin(model).to(device, memory_format=torch.channels_last)
        images = torch.from_numpy(pixels).to(device, memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(network.parameters(), lr=lr, momentum=0.9, fused=True)
        network = torch.compile(network) if engine == "torch.compile" else network
        autocast, widened = partial(torch.autocast, device, torch.bfloat16, precision == "bfloat16"), torch.Tensor.float

    def step():
        with autocast():
            maps = network(images)
        loss = sum((each * each).mean() for each in map(widened, maps))
        del maps  # so that backward can free them
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def first_steps(engine, case):
    step = prepare(engine, *case)
    return [step().item() for _ in range(3)], peak_megabytes()


def rate(engine, case):
    step = prepare(engine, *case)
    seconds = median_seconds(step, 3, least=2)
    assert np.isfinite(step().item())
    return case[2] / seconds


def training(options):
    peers = ["PyTorch", "torch.compile"][: 1 + options.compile]
    for case in [(*case, options.precision) for case in CASES]:
        title = "{}, {}, batch {}".format(*case)
        apart(first_steps, "minidet", case)  # compiles, if need be
        (losses, ours), (expected, theirs) = (apart(first_steps, engine, case) for engine in ("minidet", "PyTorch"))
        check_agreement(losses, expected, title, AGREEMENT[options.precision])
        rates = in_turns(rate, ["minidet", *peers], case, rounds=options.rounds)
        for peer in peers:
            ratio = np.median(np.divide(rates["minidet"], rates[peer]))
            yield Row(
                f"Training: {title}", np.median(rates["minidet"]), "images/s", peer, np.median(rates[peer]), ratio
            )
        yield Row(f"Peak memory: {title}", ours, "MB", "PyTorch", theirs, theirs / ours)


def rate_and_bits(case):
    step = prepare("minidet", *case)
    bits = hashlib.sha256(b"".join(step().numpy().tobytes() for _ in range(3))).hexdigest()
    return case[2] / median_seconds(step, 3, least=2), bits


def threads(_):
    for case in CASES[:2]:
        (one, bits), (two, same) = (apart(rate_and_bits, case, variables={"NUMBA_NUM_THREADS": n}) for n in "12")
        assert bits == same
        yield Row(f"Two threads: {case[0]}", two, "images/s", "one thread", one, two / one)


def growth_in_training():
    step, peaks = prepare("minidet", "yolov5-eiou-tiny", 128, 2), []
    for _ in range(1000):
        step()
        peaks.append(peak_megabytes())
    return peaks[-1] - peaks[99]


def growth_in_detection():
    detector, rng, peaks = md.Detector(md.models.build("yolov5-eiou-tiny"), 640), np.random.default_rng(0), []
    for sides in rng.integers(100, 1200, (1000, 2)):
        detector(np.zeros((*sides, 3), np.uint8))
        peaks.append(peak_megabytes())
    return peaks[-1] - peaks[99]


def growth(_):
    yield Row("Peak memory's growth from step 100 to 1,000", apart(growth_in_training), "MB")
    yield Row("The same over pictures of differing sizes, in detection", apart(growth_in_detection), "MB")

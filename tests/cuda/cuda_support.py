"""What the CUDA tests share."""

from pathlib import Path

import numpy as np

import minidet as md
from minidet.testing import TABLE, checks
from minidet.testing.records import Case
from minidet.training.loop import Trainer
from minidet.training.recipe import Recipe

PAPERS = ["yolov5-eiou-tiny", "ghost-yolov3-tiny", "enhanced-ssd-tiny"]
ROOT = Path(__file__).parents[2]


def trainer_for(name, size=64, batch=2, steps=4, **settings):
    """A trainer on the GPU, and its batches."""
    data, recipe = md.data.drawn_faces(batch * steps, size, seed=0), Recipe(size=size, batch=batch, **settings)
    model = md.models.build(name, seed=0).to(recipe.device)
    trainer = Trainer(model, recipe, None, data, data, Path())
    return trainer, list(trainer.loader.epoch(0))


def take_step(trainer, batch):
    inputs = trainer.upload(batch)
    losses = trainer.read(trainer.step(inputs), inputs)
    trainer.state.position.record(losses, 0)
    return losses


def compare(name, *shapes, differentiate=True, **settings):
    """One case of an op in the table, with normal values."""
    rng = np.random.default_rng(0)
    case, record = Case(*(rng.standard_normal(shape, np.float32) for shape in shapes), **settings), TABLE[name]
    errors = checks.differences(record, case, "cuda")
    for key in errors if differentiate else ["the result"]:
        assert errors[key] <= record.tolerance, key


def convolve_with_every_tile(monkeypatch, image, channels):
    """All three passes and the moments, with each tile and number of lanes in turn. Returns the kernels' count."""
    from minidet_kernels.cuda import convolution, tiles

    for lanes, options in tiles.TILES.items():
        for tile in options:
            monkeypatch.setattr(convolution, "TILES", {lanes: [tile]})
            convolution.plan_pass.cache_clear()
            inputs, outputs = (count - (lanes == 1) for count in channels)
            x, weight = (image[0], inputs, *image[1:]), (outputs, inputs, 2, 3)
            compare("conv2d", x, weight, (outputs,), stride=(1, 2), padding=1)
            compare("conv2d_with_moments", x, (outputs, inputs, 1, 1), (outputs,), (outputs,))
    monkeypatch.undo()
    convolution.plan_pass.cache_clear()
    return 3 * sum(map(len, tiles.TILES.values()))


def round_with_tiles(monkeypatch, image, channels, which=slice(None)):
    """The same on the tensor cores, against the reference with its factors rounded."""
    from minidet_kernels.cuda import convolution, tiles

    (inputs, outputs), x = channels, (image[0], channels[0], *image[1:])
    for tile in tiles.ROUNDED_TILES[which]:
        monkeypatch.setattr(convolution, "ROUNDED_TILES", [tile])
        convolution.plan_pass.cache_clear()
        with md.autocast("bfloat16"):
            compare("conv2d", x, (outputs, inputs, 2, 3), (outputs,), stride=(1, 2), padding=1)
            compare("conv2d_with_moments", x, (outputs, inputs, 1, 1), (outputs,), (outputs,), differentiate=False)
    monkeypatch.undo()
    convolution.plan_pass.cache_clear()

"""The training loop, for every model."""

import logging
import math
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from ..autograd import autocast
from ..data import Augmentation, Batch, Dataset, Loader
from ..inspection import detect_anomaly
from ..models import Model, save
from ..models.model import total
from ..ops import concat
from ..steps import Inputs, replayed, upload
from ..tensor import Tensor
from . import pictures, reports
from .checkpoints import BEST, LAST, State
from .interruption import Interruption
from .ranks import ALONE, Ranks
from .recipe import Recipe
from .validation import validation_scores

log = logging.getLogger(__name__)
SAVE_SECONDS = 300  # within a long epoch; a checkpoint is also saved after each


class Trainer:
    """Under MPI each of the `ranks` runs this same loop on its share of each batch. Alone, they change nothing."""

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        augmentation: Augmentation,
        train: Dataset,
        val: Dataset,
        folder: Path,
        ranks: Ranks = ALONE,
    ) -> None:
        self.model, self.recipe, self.val, self.folder, self.ranks = model, recipe, val, folder, ranks
        self.parameters = model.parameters()
        self.state = State(model, recipe, train.fingerprint() + val.fingerprint())
        self.replica = ranks.replica(self.state.optimizer, recipe.shares_statistics(ranks.size))
        cache_bytes, share = int(recipe.cache_gb * 2**30), ranks.share(recipe.batch)
        self.loader = Loader(
            train,
            recipe.size,
            recipe.batch,
            augmentation,
            recipe.seed,
            model.assign,
            cache_bytes=cache_bytes,
            share=share,
        )
        self.measured = self.loader.sample(batches=16, pictures=16)  # for batch norm, the same on every rank
        self.steps_an_epoch = math.ceil(len(self.loader) / recipe.accumulate)
        self.validate_every = recipe.validate_every or math.ceil(40 * len(val) / len(train))
        self.descend = replayed(self._descend, recipe.device) if recipe.cuda_graph else self._descend

    def run(self, started: float) -> None:
        """Train from wherever the state is to the end. `started` is when this call's share of the time began."""
        position = self.state.position
        self.origin = started - position.seconds
        with (
            Interruption(self.ranks) as interruption,
            reports.progress_bar(self.progress(), self.ranks.rank > 0) as bar,
        ):
            while not position.finished:
                batches = self.rest_of_epoch()
                upcoming = next(batches, None)
                while batch := upcoming:
                    report = self.step(batch)
                    upcoming = next(batches, None)  # a GPU is still at work on the step
                    position.record(self.read(report, batch), self.seconds())
                    self.show(bar)
                    if interruption.requested() or self.seconds() > position.seconds + SAVE_SECONDS:
                        self.save()
                        interruption.deliver()
                    if self.progress() >= 1:
                        break
                self.finish_epoch()

    def rest_of_epoch(self) -> Iterator[Inputs]:
        position, accumulate = self.state.position, self.recipe.accumulate
        batches = self.loader.epoch(position.epoch, position.batch * accumulate)
        for first in batches:
            yield self.upload(first, *islice(batches, accumulate - 1))

    def upload(self, *batches: Batch) -> Inputs:
        """One step's batches, on the device."""
        sides, whole = (self.recipe.size, self.recipe.size), self.ranks.sum
        parts = [Inputs(images=each.images, given=self.model.constants(each.targets, sides, whole)) for each in batches]
        return upload(Inputs(parts=parts), self.recipe.device, self.recipe.dtype)

    def step(self, batch: Inputs) -> Tensor:
        position = self.state.position
        position.lr = self.recipe.rate(position.step, self.progress())
        return self.descend(Inputs(parts=batch.parts, lr=self.parameters[0].new_full((), position.lr)))

    def _descend(self, batch: Inputs) -> Tensor:
        """Returns the gradient's length and the loss's terms. Alone, nothing here waits for the device."""
        optimizer, losses = self.state.optimizer, self.backpropagate(batch)
        length = self.replica.clip(self.recipe.max_grad_norm)
        report = concat([length.reshape(1), losses])
        lr = batch.lr * (abs(report.sum()) < math.inf)  # a step that went wrong leaves the weights as they were
        for group in optimizer.param_groups:
            group["lr"] = lr
        self.replica.step()
        optimizer.zero_grad()
        self.state.ema.update()
        return report

    def backpropagate(self, batch: Inputs) -> Tensor:
        """Adds up the parts' gradients, and returns the mean of each term of the loss."""
        losses = []
        for part in batch.parts:
            with self.replica.together(last=part is batch.parts[-1]):
                losses.append(self.forward_and_backward(part))
        return self.replica.total(concat(losses).mean(axis=0))

    def forward_and_backward(self, part: Inputs) -> Tensor:
        with autocast("bfloat16" if self.recipe.precision == "bfloat16" else "float32"):
            maps = self.model(part.images / 255)
        terms = self.model.terms(maps, part.given)
        (total(terms) * self.recipe.batch).backward()  # YOLOv5's rates are for the batch's sum
        self.term_names = list(terms)
        return concat([each.detach().reshape(1, 1) for each in terms.values()], axis=1)

    def read(self, report: Tensor, batch: Inputs) -> dict[str, float]:
        length, *terms = report.numpy().tolist()
        if not math.isfinite(length + sum(terms)):
            raise self.diagnose(batch)
        return dict(zip(self.term_names, terms))

    def diagnose(self, batch: Inputs) -> FloatingPointError:
        """The weights have not moved, so the same step can be run again and watched."""
        cause = ""
        try:
            with detect_anomaly(), self.replica.apart():
                for part in batch.parts:
                    self.forward_and_backward(part)
        except FloatingPointError as error:
            cause = str(error)
        return self.state.diverged(self.ranks.combine(cause, max) or "the gradient's length overflowed")

    def seconds(self) -> float:
        """The ranks read one clock, so that they decide alike."""
        return self.ranks.max(time.monotonic() - self.origin)

    def progress(self) -> float:
        """From 0 to 1. In a time budget that is from the first step to the last validation, and at least half of it."""
        position, recipe = self.state.position, self.recipe
        if not recipe.minutes:
            return position.step / (recipe.epochs * self.steps_an_epoch)
        if position.step <= 1:
            return 0
        budget, trained = 60 * recipe.minutes, self.seconds() - position.start_up_seconds
        # Until a validation has been timed, guess that a val pixel costs a quarter of a training pixel.
        seen = len(self.val) * (self.model.size / recipe.size) ** 2 + len(self.measured) * self.measured.batch_size
        steps = seen / (recipe.batch * recipe.accumulate) / 4
        validation = position.validation_seconds or steps * trained / (position.step - 1)
        return trained / max(budget - position.start_up_seconds - validation, budget / 2)

    def show(self, bar: tqdm) -> None:
        position = self.state.position
        losses = ", ".join(f"{name} {value:.4f}" for name, value in position.mean_losses().items())
        bar.set_description_str(f"epoch {position.epoch + 1}: {losses}", refresh=False)
        bar.update(min(self.progress(), 1) - bar.n)

    def finish_epoch(self) -> None:
        position, scores = self.state.position, {}
        position.finished = self.progress() >= 1
        if position.finished or (position.epoch + 1) % self.validate_every == 0:
            scores = self.validate()
        position.close_epoch(self.seconds(), scores)
        self.save()
        reports.announce(position.history[-1])
        self.ranks.first(reports.write, self.folder, position.history, bool(scores))

    def validate(self) -> dict[str, float]:
        """Keeps the best weights so far, and ends the run once they are `patience` epochs old."""
        position, recipe, before = self.state.position, self.recipe, self.seconds()
        with autocast("float32"):
            averaged = self.state.remeasured_model(self.measured)
            scores = validation_scores(self.val, averaged, recipe.device, self.ranks, quiet=not position.finished)
        if not position.best or fitness(scores) >= fitness(position.best):
            position.best, position.best_epoch = scores, position.epoch
            self.ranks.first(lambda: save(averaged, self.folder / BEST, **self.state.notes))
            self.ranks.first(pictures.save_predictions, self.folder, averaged, self.val, recipe.device)
        elif not position.finished and 0 < recipe.patience <= position.epoch - position.best_epoch:
            position.finished = True
            log.info("Stopping early: no validation has beaten that of epoch %d", position.best_epoch + 1)
        position.validation_seconds = self.seconds() - before
        return scores

    def save(self) -> None:
        self.state.position.seconds = self.seconds()
        self.replica.complete_optimizer()
        self.ranks.first(self.state.save, self.folder / LAST)


def fitness(scores: dict[str, float]) -> float:
    return scores["map50"] + scores["map50_95"]

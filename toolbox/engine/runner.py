"""The loop that drives training, validation and hooks over a workflow."""

import itertools
import math
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from mmengine.runner import Priority, get_priority
from msgspec import Meta

from toolbox.config import Config
from toolbox.console import log, track
from toolbox.engine.distributed import RunningMeans, any_rank
from toolbox.engine.fitness import Fitness
from toolbox.engine.interruption import deferred_signals
from toolbox.engine.step import TrainStep
from toolbox.engine.trackers import Trackers
from toolbox.errors import UserError, suggest
from toolbox.evaluation.metric import Scores
from toolbox.evaluation.scoring import Evaluation
from toolbox.models.freezing import start_training
from toolbox.registry import RUNNERS, PositiveInt
from toolbox.structures.batch import Batch, Progress, Targets
from toolbox.structures.process import Process
from toolbox.structures.schedule import IterSchedule, Schedule, Span, TimedSchedule, epochs_for


@RUNNERS.register_module("IterBasedRunner")
@RUNNERS.register_module()
class EpochBasedRunner:
    """The length is `max_epochs`, which "auto" takes from the number of images; or `max_iters`; or `max_minutes`.

    With `max_iters` it is the IterBasedRunner: intervals and the workflow count iterations. One class has both names,
    so that a child config can change the length alone.

    `last_phase` is the end of the run in which mosaic stops, L1 starts and every epoch is evaluated.
    """

    def __init__(
        self,
        cfg: Config,
        process: Process,
        data: Any,
        model: Any,
        step: TrainStep,
        optimizer: torch.optim.Optimizer,
        max_epochs: PositiveInt | Literal["auto"] | None = None,
        max_iters: PositiveInt | None = None,
        max_minutes: Annotated[float, Meta(gt=0, le=10**6)] | None = None,
        last_phase: Span = 0,
    ) -> None:
        if not any(mode == "train" for mode, _ in cfg.workflow):
            raise UserError("workflow has no 'train' entry. Add ('train', 1), or only evaluate with `detbox test`.")
        if (max_epochs, max_iters, max_minutes).count(None) != 2:
            raise UserError("The run needs one length. Set runner.max_epochs, runner.max_iters or runner.max_minutes.")
        self.cfg, self.process, self.data = cfg, process, data
        self.model, self.step, self.optimizer = model, step, optimizer
        self.eval_model = model
        """The model that is evaluated and published. The EMA hook puts its own here."""
        self.max_minutes, length = max_minutes, data.iters_per_epoch(process.world_size)
        epochs = epochs_for(data.epoch_samples()) if max_epochs == "auto" else max_epochs
        self.schedule = Schedule(epochs, length, last_phase) if epochs else TimedSchedule(length, last_phase)
        if max_iters:
            self.schedule = IterSchedule(max_iters, length, last_phase)
        period, vals = _val_places(cfg.workflow)
        for offset, _ in vals:
            self.schedule.pause_every(period, offset)
        self.done = 0
        """The schedule's units, epochs or iterations, that were done when this epoch began."""
        self.epoch = self.iter = self.position = 0
        """Counted from 0, and raised after an epoch's or iteration's hooks. `position` is within the epoch."""
        self.history: list[dict[str, Any]] = []
        """The rows of results.csv, one for each epoch. Hooks add to the last."""
        self.scores: Scores | None = None
        """Of this epoch, if it was evaluated."""
        self.final: Evaluation | None = None
        """Of best.pt, once training has ended."""
        self.fitness: Fitness | None = None
        self.is_stopping = False
        """A hook sets it, on every rank alike, to end the run with the first epoch that is evaluated and saved."""
        self.trackers = Trackers()
        self.data_seconds = 0.0
        """How long the last iteration waited for its batch."""
        self.meta: dict[str, Any] = {}
        """What each checkpoint records about the run."""
        self.work_dir = Path()
        self.logger = log
        self.hooks: list[Any] = []
        self.progress = Progress.at(0, False, process.device)
        self.began = time.time()
        """When the command started."""
        self.seconds_before = 0.0
        """What a resumed run had already taken."""
        self.resumed_at = 0, 0
        """The place of the checkpoint that the run goes on from."""
        self.interrupted = threading.Event()
        self.val_seconds = 0.0
        """How long the workflow's last val epoch took."""

    @property
    def max_epochs(self) -> int:
        """With `max_minutes`, this and `max_iters` are forecasts."""
        return self.schedule.epochs

    @property
    def max_iters(self) -> int:
        return self.schedule.iters

    @property
    def is_last_epoch(self) -> bool:
        return self.is_stopping or self.reached >= self.schedule.length

    @property
    def reached(self) -> int:
        """What `done` will be once this epoch has ended."""
        return self.schedule.after(self.done)

    @property
    def epoch_length(self) -> int:
        return self.schedule.epoch_length(self.done)

    @property
    def metrics(self) -> dict[str, Any] | None:
        return self.scores.summary if self.scores else None

    @property
    def rank(self) -> int:
        return self.process.rank

    @property
    def world_size(self) -> int:
        return self.process.world_size

    @property
    def updates_per_epoch(self) -> int:
        return -(-self.schedule.iters_per_epoch // self.step.cumulative_iters)

    def seconds(self) -> float:
        return time.time() - self.began + self.seconds_before

    def seconds_left(self) -> float:
        """Of `max_minutes`."""
        return self.max_minutes * 60 - self.seconds() if self.max_minutes else math.inf

    def register_hook(self, hook: Any, priority: str | int | None = None) -> None:
        """Lower numbers run first, and equal ones in the order of registration."""
        if priority is not None:
            hook.priority = priority
        self.hooks.append(hook)
        try:
            self.hooks.sort(key=lambda each: get_priority(getattr(each, "priority", "NORMAL")))
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{type(hook).__name__} cannot have the priority {hook.priority!r}. Give 0 to 100, or a name. "
                f"{suggest(hook.priority, Priority.__members__)}"
            ) from None

    def call_hook(self, stage: str, **arguments: Any) -> None:
        for hook in self.hooks:
            if method := getattr(hook, stage, None):
                method(self, **arguments)

    def open_data(self) -> None:
        """Make the loaders. One pass of the training loader serves the whole run, so its workers never restart."""
        self.train_dataloader = self.data.train_loader(
            self.schedule, self.iter, self.cfg.seed, self.process, self.step.is_compiled
        )
        if self.cfg.has_val_epochs:
            self.val_dataloader = self.data.eval_loader("val", self.process, cached=True)
        self.batches: Iterator[Batch] = iter(self.train_dataloader)
        if first := next(self.batches, None):
            self._rehearse(first.to(self.process.device))
            self.batches = itertools.chain([first], self.batches)

    @torch.no_grad()
    def _rehearse(self, batch: Batch) -> None:
        """Take one image through the loss, changing nothing: parts that do not fit fail before a run exists."""
        self.model.eval()
        try:
            inputs = {name: tensor[:1] for name, tensor in batch.inputs.items()}
            self.step.objective(inputs, Targets(*(column[:1] for column in batch.targets)), self.progress)
        except (AssertionError, TypeError, AttributeError, ValueError, IndexError, RuntimeError) as error:
            frame = next(
                f for f in reversed(traceback.extract_tb(error.__traceback__)) if "torch" not in Path(f.filename).parts
            )
            raise UserError(
                f"The model fails on its first image, at {frame.filename}, line {frame.lineno}: "
                f"{type(error).__name__}: {error}\nCheck that each part of `model` suits its key."
            ) from error
        start_training(self.model)

    def run(self, work_dir: Path) -> None:
        self.work_dir = work_dir
        try:
            self.call_hook("before_run")
            self.call_hook("before_train")
            with deferred_signals() as self.interrupted:
                self._follow_workflow()
                self.call_hook("settle")
            if any_rank(self.interrupted.is_set())[0]:
                raise KeyboardInterrupt
            self.call_hook("after_train")
            self.call_hook("after_run")
        finally:
            self.call_hook("close")

    def _follow_workflow(self) -> None:
        for mode, batches in phases(self.cfg.workflow, self.done, self.schedule):
            # A stop that came too late for this epoch to be evaluated and saved takes one more.
            if mode == "train" and self.is_stopping and not any(getattr(h, "is_behind", False) for h in self.hooks):
                break
            if mode == "train":
                self.train_epoch()
            elif not self.position:  # or the run was resumed after this validation
                self.val_epoch(batches)

    def train_epoch(self) -> None:
        start_training(self.model)
        self.scores = None
        place: dict[str, float] = {"epoch": self.reached}
        if self.schedule.unit == "iter":
            place = {"epoch": round(self.reached / self.schedule.iters_per_epoch, 4), "iter": self.reached}
        self.history.append(place | {"seconds": 0.0})
        if self.position:  # a resumed epoch may have no iteration left
            self._set_progress(self.iter - 1)
        self.call_hook("before_train_epoch")
        while (position := self.position) < self.epoch_length:
            asked = time.perf_counter()
            batch = next(self.batches).to(self.process.device)
            self.data_seconds = time.perf_counter() - asked
            self._set_progress(self.iter)
            self.call_hook("before_train_iter", batch_idx=position, data_batch=batch)
            # A pause to evaluate or save must not cut an update's batches short.
            stretch = (self.iter, self.max_iters) if self.schedule.unit == "iter" else (position, self.epoch_length)
            losses = self.step(batch, self.progress, self.optimizer, *stretch)
            self.call_hook("after_train_iter", batch_idx=position, data_batch=batch, outputs=losses)
            self.iter, self.position = self.iter + 1, position + 1
            self.call_hook("between_iters")
        self.call_hook("after_train_epoch")
        self.epoch, self.done, self.position = self.epoch + 1, self.reached, 0

    def _set_progress(self, iteration: int) -> None:
        self.progress.fraction.fill_(self.schedule.fraction(iteration))
        self.progress.last_phase.fill_(self.schedule.in_last_phase(iteration))

    @torch.no_grad()
    def val_epoch(self, batches: int | None = None) -> None:
        """The losses of the live weights on the val split, or its first `batches`. Nothing in the model changes."""
        began = time.perf_counter()
        self.model.eval()
        self.call_hook("before_val")
        self.call_hook("before_val_epoch")
        last = max(0, self.iter - 1)
        progress = Progress.at(self.schedule.fraction(last), self.schedule.in_last_phase(last), self.process.device)
        means = RunningMeans()
        count = min(batches or len(self.val_dataloader), len(self.val_dataloader))
        for position, batch in enumerate(track(itertools.islice(self.val_dataloader, count), "Validating", count)):
            batch = batch.to(self.process.device)
            self.call_hook("before_val_iter", batch_idx=position, data_batch=batch)
            losses = self.step.objective(batch.inputs, batch.targets, progress)
            means.add(losses, len(batch))
            self.call_hook("after_val_iter", batch_idx=position, data_batch=batch, outputs=losses)
        self.call_hook("after_val_epoch", metrics={f"val_{name}": value for name, value in means.take().items()})
        self.call_hook("after_val")
        self.val_seconds = time.perf_counter() - began


def phases(workflow: Sequence[Sequence[Any]], done: int, schedule: Schedule) -> Iterator[tuple[str, int | None]]:
    """The modes left to run once `done` units are, up to the validation that follows the last epoch.

    Where iterations are counted, a validation comes with its number of batches.
    """
    period, vals = _val_places(workflow)
    while True:
        for offset, count in vals:
            if done >= offset and (done - offset) % period == 0:
                yield from [("val", count)] if schedule.unit == "iter" else [("val", None)] * count
        if done >= schedule.length:
            return
        yield "train", None
        done = schedule.after(done)


def _val_places(workflow: Sequence[Sequence[Any]]) -> tuple[int, list[tuple[int, int]]]:
    """The units of training in one round of the workflow; and for each validation, those before it and its count."""
    done, vals = 0, []
    for mode, count in workflow:
        done += count * (mode == "train")
        vals += [(done, count)] * (mode == "val")
    return done, sorted(vals, reverse=True, key=lambda val: val[0])

"""Progress while training: log lines, the progress bar and the trackers' curves."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

from torch import Tensor

from toolbox.console import FILE_ONLY, log, shows_progress, working
from toolbox.engine.distributed import RunningMeans
from toolbox.engine.hooks.base import Hook, Runner, ends_epoch, place
from toolbox.engine.hooks.results import rates
from toolbox.engine.trackers import MLflow, MLflowSettings, Opening, TensorBoard, Wandb, WandbSettings
from toolbox.extras import require_extra
from toolbox.hardware import memory_used
from toolbox.registry import HOOKS, PositiveInt
from toolbox.structures.batch import Batch


@HOOKS.register_module()
class LogHook(Hook):
    """Reports the means of every `interval` iterations, and of those that end an epoch."""

    priority = "LOW"

    def __init__(
        self,
        interval: PositiveInt = 10,
        tensorboard: bool = True,
        mlflow: MLflowSettings | bool = False,
        wandb: WandbSettings | bool = False,
    ) -> None:
        self.interval, self.has_finished = interval, False
        self.trackers: list[tuple[Any, ...]] = [(TensorBoard,)] if tensorboard else []
        for name, kind, given, default in (
            ("mlflow", MLflow, mlflow, MLflowSettings()),
            ("wandb", Wandb, wandb, WandbSettings()),
        ):
            if given:
                require_extra(name)
                self.trackers.append((kind, default if given is True else given))
        self.means = RunningMeans()
        self.bar = ExitStack()

    def before_train(self, runner: Runner) -> None:
        for kind, *settings in self.trackers if runner.process.is_main else ():
            runner.trackers.open(kind, Opening(runner.work_dir, runner.cfg.experiment(), runner.iter), *settings)
        index = runner.data.indexes["train"]
        runner.trackers.call("class_histogram", index.labels, len(index.classes))
        self.began, self.first_iter = time.perf_counter(), runner.iter

    def before_train_epoch(self, runner: Runner) -> None:
        self.title = f"Epoch {runner.reached}" + ("" if runner.max_minutes else f"/{runner.max_epochs}")
        self.first, self.total = 0, runner.schedule.iters_per_epoch
        if runner.schedule.unit == "iter":
            self.title, self.first, self.total = "Iteration", runner.done, runner.max_iters
        self.update_bar = self.bar.enter_context(working(self.title, self.total, has_lines=True))
        self.update_bar(completed=self.first + runner.position)
        self._open_window()

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        if runner.iter == runner.schedule.last_phase_iter:
            log.info("The last phase begins. Its losses are not comparable with those before it.")

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Batch, outputs: dict[str, Tensor]) -> None:
        self.means.add({**outputs, "boxes": data_batch.targets.valid.sum() * runner.world_size})
        self.waited += runner.data_seconds
        self.images += len(data_batch) * runner.world_size
        self.update_bar(advance=1)
        last = ends_epoch(runner, batch_idx)
        if last or (batch_idx + 1) % self.interval == 0:
            self._report(runner, batch_idx + 1, data_batch, on_screen=last or not shows_progress())
        if last:
            self.bar.close()

    def after_train_epoch(self, runner: Runner) -> None:
        losses = {key: value for key, value in runner.history[-1].items() if key.startswith("val_")}
        _plot(runner, "val", (runner.scores.overall if runner.scores else {}) | losses, runner.iter)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        log.info(f"{place(runner, runner.done).capitalize()} val: {_losses(metrics)}")
        _plot(runner, "val", metrics, runner.iter)

    def before_save_checkpoint(self, runner: Runner, **_: Any) -> None:
        runner.trackers.call("flush")  # a killed run must not lose points that the resumed one will not make again

    def after_run(self, runner: Runner) -> None:
        self.has_finished = True

    def close(self, runner: Runner) -> None:
        self.bar.close()
        runner.trackers.call("close", self.has_finished)

    def state_dict(self) -> dict[str, Any]:
        return {"ranks": self.means.state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.means.take_up(state["ranks"])

    def _open_window(self) -> None:
        self.opened, self.waited, self.images = time.perf_counter(), 0.0, 0

    def _report(self, runner: Runner, position: int, batch: Batch, on_screen: bool) -> None:
        losses = self.means.take()
        boxes = losses.pop("boxes")
        now, done = time.perf_counter(), runner.iter + 1
        speed, waiting = self.images / (now - self.opened), self.waited / (now - self.opened)
        forecast = (now - self.began) / (done - self.first_iter) * (runner.max_iters - done)
        seconds = max(0, runner.seconds_left()) if runner.max_minutes else forecast
        left = timedelta(seconds=round(seconds))
        memory = memory_used(runner.process.device) / 2**30
        rate = rates(runner)
        log.info(
            f"{self.title} [{self.first + position}/{self.total}] {_losses(losses)}  lr {rate['lr']:.2e}  "
            f"size {batch.size}  boxes {boxes:.0f}  {speed:.1f} images/s  data wait {waiting:.0%}  "
            f"memory {memory:.1f} GB  time left {left}",
            extra=None if on_screen else FILE_ONLY,
        )
        status = f"{self.title}  loss {losses['loss']:.2f}  {speed:.0f} images/s  ends in {left}"
        self.update_bar(description=status)
        _plot(runner, "train", losses | rate, done)
        _plot(runner, "speed", {"images_per_second": speed, "data_wait": waiting, "memory_gb": memory}, done)
        self._open_window()


def _plot(runner: Runner, group: str, values: Mapping[str, Any], iteration: int) -> None:
    if named := {f"{group}/{name}": value for name, value in values.items() if value is not None}:
        runner.trackers.call("scalars", named, iteration)


def _losses(losses: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.3f}" for name, value in losses.items())

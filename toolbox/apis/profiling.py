"""Where a training step's time goes, and which setting would shorten it."""

import itertools
import statistics
import time
from collections.abc import Iterator, Mapping
from typing import Any

from toolbox.apis.training import build_runner
from toolbox.config import load_config
from toolbox.config.loading import DataPaths
from toolbox.console import log, table, track
from toolbox.engine.distributed import joined
from toolbox.engine.runner import EpochBasedRunner
from toolbox.errors import UserError
from toolbox.hardware import choose_precision, environment, wait_for

PARTS = ("data", "forward", "loss", "backward", "optimizer", "hooks")
_WARM_UP = 3
_WORTH_MENDING = 0.1


def profile_step(
    config: str, data: DataPaths, overrides: Mapping[str, Any], load_from: str | None, device: str | None, steps: int
) -> dict[str, float]:
    """The mean seconds of each part, over `steps` real steps. Nothing is saved."""
    if steps < 1:
        raise UserError("--steps must be at least 1.")
    # A compiled step has no seams to time, and the log and checkpoints need a work directory.
    fixed = {
        "compile": False,
        "log_config": None,
        "report": None,
        "runner.max_epochs": 1000,
        "runner.max_minutes": None,
        "runner.max_iters": None,
    }
    if load_config(config, overrides, data).data.get("progressive"):
        fixed["data.progressive"] = None  # the full size is what most of a run's time goes to
    cfg = load_config(config, {**overrides, **fixed, **({"load_from": load_from} if load_from else {})}, data)
    with joined(device, cfg.dist_params) as process:
        runner = build_runner(cfg, process, validate=False)
        rows = list(track(itertools.islice(_timed_steps(runner), _WARM_UP + steps), "Timing", _WARM_UP + steps))
    seconds = dict(zip(PARTS, map(statistics.mean, zip(*rows[_WARM_UP:], strict=True)), strict=True))
    total = sum(seconds.values())
    lines = [[part, f"{value * 1000:.1f}", f"{value / total:.0%}"] for part, value in seconds.items()]
    log.info(table([["part", "ms", "share"], *lines, ["step", f"{total * 1000:.1f}", "100%"]]))
    where = f"{environment(process)['device']}, in {runner.step.precision}"
    log.info(f"{runner.data.batch_size / total:.1f} images a second on {where}; {runner.data.describe_sizes()}.")
    for line in advice(runner, {part: value / total for part, value in seconds.items()}):
        log.info(f"- {line}")
    return seconds


def _timed_steps(runner: EpochBasedRunner) -> Iterator[list[float]]:
    """The runner's own step, with a clock read at each of its seams."""
    marks: list[float] = []

    def mark(*_: Any) -> None:
        wait_for(runner.process.device)
        marks.append(time.perf_counter())

    runner.model.register_forward_hook(mark)
    runner.step.objective.register_forward_hook(mark)
    runner.optimizer.register_step_pre_hook(mark)
    runner.call_hook("before_run")
    try:
        while True:
            marks.clear()
            mark()
            batch = next(runner.batches).to(runner.process.device)
            runner.call_hook("before_train_iter", batch_idx=0, data_batch=batch)
            mark()
            losses = runner.step(batch, runner.progress, runner.optimizer, 0, 1)
            mark()
            runner.call_hook("after_train_iter", batch_idx=0, data_batch=batch, outputs=losses)
            mark()
            runner.iter += 1
            if len(marks) == len(PARTS) + 1:  # a skipped update has no optimizer step
                yield [after - before for before, after in itertools.pairwise(marks)]
    finally:
        runner.call_hook("close")


def advice(runner: EpochBasedRunner, shares: Mapping[str, float]) -> Iterator[str]:
    """For each part that takes a large share, the setting that shrinks it."""
    data, process = runner.data, runner.process
    if shares["data"] > _WORTH_MENDING:
        if not data.is_cached:
            yield "Images are decoded for every sample. data.cache=True decodes them once, if the disk has room."
        if (workers := data.worker_count(process)) < process.cores - (0 if process.on_gpu else 2):
            yield f"The step waits for data. Raise data.workers_per_gpu from {workers}."
        else:
            remedy = "compile=True paints on the GPU" if process.on_gpu else "Lower data.train.pipeline.mosaic.prob"
            yield f"The step waits for data, and no core is spare. {remedy}."
    if shares["loss"] > 2 * _WORTH_MENDING:
        yield "Assignment grows with the boxes in a sample. Lower data.train.pipeline.mosaic.prob."
    if shares["optimizer"] + shares["hooks"] > _WORTH_MENDING:
        yield f"The fixed cost of an update is large. Raise data.samples_per_gpu from {data.batch_size}."
    if runner.step.precision == "fp32" and (best := choose_precision("auto", process.device)) != "fp32":
        yield f"This hardware is faster in {best}. Set precision=auto."
    if shares["forward"] + shares["backward"] > 0.5:
        if process.on_gpu:
            yield "Long runs are compiled, which these steps were not. compile=True compiles a short one too."
        yield (
            "The network takes most of the time, in proportion to the input's area. Lower data.input_size, or when "
            "fine-tuning raise model.backbone.frozen_stages."
        )

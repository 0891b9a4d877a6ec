"""What the log says before the first step."""

import shlex
import subprocess
import sys
from datetime import datetime
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from toolbox.config import Config
from toolbox.config.settings import Distribution
from toolbox.console import FILE_ONLY, log
from toolbox.engine.runner import EpochBasedRunner
from toolbox.hardware import environment
from toolbox.structures.process import Process


def run_record(cfg: Config, process: Process) -> dict[str, Any]:
    """Who ran what, where and when. Checkpoints carry it."""
    return {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "command": shlex.join(sys.argv),
        "seed": cfg.seed,
        "git_commit": _git_commit(),
        "environment": environment(process),
    }


def log_record(record: dict[str, Any], cfg: Config) -> None:
    log.info(f"Command: {record['command']}")
    log.info("Environment: " + ", ".join(f"{name} {value}" for name, value in record["environment"].items()))
    log.info(f"Seed: {cfg.seed}, deterministic: {cfg.deterministic}, git commit: {record['git_commit']}")
    log.info(f"Config:\n{cfg.source()}", extra=FILE_ONLY)


def log_inactive(cfg: Config, process: Process, evaluates: bool, is_resumed: bool) -> None:
    """A notice for each valid setting that this run has no use for."""
    own_rate = (cfg.optimizer or {}).get("lr", "auto") != "auto"
    for key, is_inactive, reason in (
        ("sync_bn", cfg.sync_bn and not (process.on_gpu and process.world_size > 1), "it needs several GPUs"),
        ("reserve_memory", cfg.reserve_memory and not process.on_gpu, "it needs a GPU"),
        ("dist_params", cfg.dist_params != Distribution() and process.world_size == 1, "there is one process"),
        ("auto_scale_lr", "auto_scale_lr" in cfg.touched and own_rate, "optimizer.lr is used as written"),
        ("evaluation", "evaluation" in cfg.touched and cfg.evaluation and not evaluates, "--no-validate is given"),
        ("test_cfg", "test_cfg" in cfg.touched and not evaluates, "nothing is evaluated, but checkpoints keep it"),
        ("load_from", "load_from" in cfg.touched and cfg.load_from and is_resumed, "the run is being resumed"),
    ):
        if is_inactive:
            log.warning(f"{key} has no effect here: {reason}.")


def count_flops(model: Any, inputs: dict[str, torch.Tensor]) -> int:
    """Twice the multiply-adds of one forward pass."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.eval()(**inputs)
    return counter.get_total_flops()


def log_plan(runner: EpochBasedRunner) -> None:
    model, schedule, step, data = runner.model, runner.schedule, runner.step, runner.data
    inputs = {name: torch.from_numpy(array).to(runner.process.device) for name, array in data.example_inputs().items()}
    log.info(f"Model structure:\n{model}", extra=FILE_ONLY)
    log.info(
        f"Model: {sum(map(torch.numel, model.parameters())):,} parameters, of which "
        f"{sum(map(torch.numel, step.parameters)):,} learn; {count_flops(model, inputs) / 1e9:.2f} GFLOPs at test size"
    )
    lines = [
        f"{schedule.describe()}, in {step.precision}{', compiled' * step.is_compiled}, with "
        f"{data.worker_count(runner.process)} loader workers a process.",
        f"An update sees {data.batch_size} images x {runner.world_size} processes x {step.cumulative_iters} "
        f"iterations; {data.describe_sizes()}.",
    ]
    if runner.max_minutes and schedule.last_phase:
        lines.append(f"The last phase, without mosaic or MixUp, lasts {schedule.words(schedule.last_phase)}.")
    elif length := schedule.iters - schedule.last_phase_iter:
        epoch = schedule.last_phase_iter // schedule.iters_per_epoch + 1
        lines.append(f"The last phase, without mosaic or MixUp, starts in epoch {epoch} and lasts {length} iterations.")
    lines += filter(None, (hook.describe(runner) for hook in runner.hooks if hasattr(hook, "describe")))
    log.info("Schedule:\n  " + "\n  ".join(lines))
    hooks = (f"{type(hook).__name__} ({getattr(hook, 'priority', 'NORMAL')})" for hook in runner.hooks)
    log.info(f"Hooks: {', '.join(hooks)}", extra=FILE_ONLY)


def _git_commit() -> str:
    """Of the project that the command is run in."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "none"

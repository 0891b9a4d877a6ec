"""Training: from a config to a finished work directory."""

import json
import multiprocessing
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from toolbox.apis.launching import launch
from toolbox.checkpoint import Checkpoint, load_checkpoint
from toolbox.compiling import repays_tuning, should_compile
from toolbox.config import Config, load_config
from toolbox.config.loading import DataPaths
from toolbox.config.tree import as_source
from toolbox.console import log, recorded_log, working
from toolbox.engine import hooks
from toolbox.engine.briefing import log_inactive, log_plan, log_record, run_record
from toolbox.engine.distributed import is_restart, joined, local_processes, on_main
from toolbox.engine.failures import explaining
from toolbox.engine.memory import choose_batch_size
from toolbox.engine.optimizers import build_optimizer
from toolbox.engine.randomness import seed_everything, set_determinism
from toolbox.engine.resuming import Start, find_start, load_resumable
from toolbox.engine.run_state import take_up
from toolbox.engine.runner import EpochBasedRunner
from toolbox.engine.work_dir import WorkDir, place_in
from toolbox.errors import UserError
from toolbox.hardware import choose_precision, environment, report_unused_gpus
from toolbox.models.freezing import freeze, freeze_norms
from toolbox.models.weights import (
    check_frozen,
    load_backbone,
    load_for_fine_tuning,
    model_spec,
    thaw_backbone,
    to_device,
)
from toolbox.registry import DATASETS, HOOKS, MODELS, POLICIES, RUNNERS, STEPS, Spec, construct, each, under
from toolbox.structures.process import Process
from toolbox.structures.schedule import UNITS, TimedSchedule


@dataclass(frozen=True)
class Run:
    """A finished training run."""

    work_dir: Path
    checkpoint: Path
    """best.pt, or last.pt if nothing was evaluated."""
    metrics: dict[str, float | None]


def train(
    config: str | Path,
    data: DataPaths = None,
    *,
    work_dir: str | Path | None = None,
    load_from: str | Path | None = None,
    resume_from: str | Path | int | None = None,
    auto_resume: bool = False,
    seed: int | None = None,
    deterministic: bool = False,
    validate: bool = True,
    device: str | None = None,
    gpus: int | None = None,
    gpu_ids: Sequence[int] | None = None,
    launcher: str = "auto",
    cfg_options: Mapping[str, Any] | None = None,
    began: float | None = None,
) -> Run:
    """Train as `detbox train` does. `cfg_options` has dotted keys, such as {"runner.max_epochs": 3}.

    `began` is the `time.time()` from which the run's seconds and `runner.max_minutes` count; by default, now.
    """
    began = began or time.time()
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise UserError(
            'A loader worker is running your script again. Put its work under `if __name__ == "__main__":`.'
        )
    flags = {"work_dir": work_dir, "load_from": load_from, "resume_from": resume_from, "seed": seed}
    flags |= {"auto_resume": auto_resume or None, "deterministic": deterministic or None}
    overrides = {**(cfg_options or {}), **{key: value for key, value in flags.items() if value is not None}}
    read_config = partial(load_config, config, overrides, data)
    read_config()  # a mistake here need not wait for processes to start
    return launch(partial(_train, read_config, validate, launcher, began), device, gpus, gpu_ids)


def _train(read_config: Callable[[], Config], validate: bool, launcher: str, began: float, device: str | None) -> Run:
    return train_here(read_config(), validate, launcher, None if is_restart() else began, device)


def train_here(
    cfg: Config,
    validate: bool = True,
    launcher: str = "none",
    began: float | None = None,
    device: str | None = None,
    extra_hooks: Sequence[Any] = (),
) -> Run:
    """This process's part of a run."""
    began = began or time.time()
    with (
        joined(device, cfg.dist_params, launcher) as process,
        recorded_log(cfg.log_level if process.is_main else "ERROR") as write_log_to,
        ExitStack() as stack,
    ):
        record = run_record(cfg, process)
        log_record(record, cfg)
        report_unused_gpus(process, local_processes())
        start = on_main(partial(find_start, cfg))
        runner = build_runner(cfg, process, validate, start, began)
        for hook in extra_hooks:
            runner.register_hook(hook)
        runner.meta |= record | {"data": runner.data.record(), "planned_epochs": runner.max_epochs}
        runner.meta["config"] = runner.cfg.experiment()
        runner.meta["norm_eval"] = getattr(runner.model, "norm_eval", False)
        runner.meta["thawed"] = runner.model.is_thawed

        # Only now that nothing is left to refuse is a folder taken.
        folder = on_main(partial(start.take_folder, cfg.name, runner.resumed_at, stack))
        if process.is_main:
            write_log_to(folder.log)
            folder.config.write_text(as_source(runner.meta["config"]), encoding="utf-8")
            runner.data.save(folder.path)
            log_plan(runner)
            log.info(f"Work directory: {folder.path}")
        with explaining(runner):
            runner.run(folder.path)
        return on_main(partial(_finished, folder, "best_key" in runner.meta))


def build_runner(
    cfg: Config, process: Process, validate: bool = True, start: Start | None = None, began: float | None = None
) -> EpochBasedRunner:
    """A runner that is ready to run, resumed if `start` names a checkpoint."""
    optimizer_spec, runner_spec = cfg.optimizer, cfg.runner
    if optimizer_spec is None or runner_spec is None:
        raise UserError("Training needs `optimizer` and `runner`. Inherit them from a shipped config with _base_.")
    evaluates = validate and cfg.evaluation is not None
    log_inactive(cfg, process, evaluates, is_resumed=bool(start and start.file))
    set_determinism(cfg.deterministic)
    seed_everything(cfg.seed)
    data = DATASETS.build(cfg.data, "data", "ImageData")
    data.load("train", *(["val"] if evaluates or cfg.has_val_epochs else []))
    data.describe()
    cfg, resumed = cfg.with_room_for(data.most_objects()), None
    if start and start.file:  # other machines need not see the file
        resumed = on_main(partial(load_resumable, start.file, cfg, data.indexes["train"], process.world_size))
    data.restore(resumed.meta["data"] if resumed else {})
    model, precision = _build_model(cfg, data, process, resumed), _precision(cfg, process, resumed)
    if data.chooses_batch:
        was_chosen = resumed and resumed.meta["config"]["data"].get("samples_per_gpu") == "auto"
        chosen = resumed.meta["data"]["batch_size"] if resumed and was_chosen else None
        data.batch_size = chosen or choose_batch_size(model, data, process, precision)

    step = STEPS.build(
        cfg.optimizer_config or {},
        "optimizer_config",
        "TrainStep",
        model=model,
        process=process,
        precision=precision,
        batch_size=data.batch_size,
        find_unused_parameters=cfg.dist_params.find_unused_parameters,
    )
    biases_apart = bool((cfg.lr_config or {}).get("warmup_bias_lr"))
    optimizer = build_optimizer(model, optimizer_spec, cfg.auto_scale_lr, step, biases_apart)
    parts = {"cfg": cfg, "process": process, "data": data, "model": model, "step": step, "optimizer": optimizer}
    runner = RUNNERS.build(_runner_spec(runner_spec, resumed), "runner", "EpochBasedRunner", **parts)
    runner.began = began or runner.began
    _register_hooks(runner, evaluates)
    seed_everything(cfg.seed + process.rank)  # the same weights on every rank, but not the same dropout
    if resumed and resumed.training:
        take_up(runner, resumed.training)
        runner.resumed_at = place_in(resumed.meta)
        if runner.done + bool(runner.position) > runner.schedule.length and not runner.max_minutes:
            unit = runner.schedule.unit
            raise UserError(
                f"The run has already done {runner.done} {UNITS[unit]}s. Set runner.max_{unit}s above that."
            )
    is_long = repays_tuning(runner.max_iters - runner.iter, data.batch_size, runner.max_minutes)
    # cuDNN tries out its kernels for each input size, which a short run with several sizes would not repay.
    torch.backends.cudnn.benchmark = not cfg.deterministic and (is_long or not data.sizes_vary)
    if should_compile(cfg.compile, process, is_long):
        step.compile()
    with explaining(runner):
        runner.open_data()
    runner.call_hook("prepare")
    return runner


def _freezes_random_weights(cfg: Config, model: Any) -> bool:
    """By inheriting a recipe's `frozen_stages`, without its weights."""
    if not (cfg.model.get("backbone") or {}).get("frozen_stages") or "model.backbone.frozen_stages" in cfg.touched:
        return False
    return not cfg.load_from and not getattr(model.backbone, "pretrained", False)


@working("Building the model")
def _build_model(cfg: Config, data: Any, process: Process, resumed: Checkpoint | None) -> nn.Module:
    classes = list(data.indexes["train"].classes)
    model = MODELS.build(model_spec(cfg.model, data), "model", num_classes=len(classes))
    for key, reason in getattr(model, "idle_settings", dict)().items():
        if key in cfg.model:
            log.warning(f"model.{key} has no effect here: {reason}.")
    if hasattr(model, "expect_objects"):
        model.expect_objects(data.most_objects())
    model.is_thawed = resumed.meta.get("thawed", False) if resumed else _freezes_random_weights(cfg, model)
    if model.is_thawed:
        log.info("The backbone starts from random weights, so none of its stages is frozen.")
        thaw_backbone(model)
    if cfg.freeze:
        freeze(model, cfg.freeze)
    if cfg.model.get("norm_eval") == "auto":
        # With nothing to rescale the activations, steps that ignore the weights' size soon throw them off.
        model.norm_eval = (cfg.optimizer or {}).get("type") == "Muon"
    if resumed and cfg.model.get("norm_eval"):
        model.norm_eval = resumed.meta["norm_eval"]
    elif cfg.load_from and not resumed:
        load_for_fine_tuning(model, classes, on_main(partial(load_checkpoint, cfg.load_from)), cfg.load_from)
    elif not resumed:
        check_frozen(model, load_backbone(model))
    if getattr(model, "norm_eval", False) == "frozen":
        freeze_norms(model)
    if not resumed and hasattr(model, "adapt_sizes") and hasattr(data, "box_sides"):
        model.adapt_sizes(data.box_sides(), cfg.seed)
    if cfg.sync_bn and process.on_gpu and process.world_size > 1:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    return to_device(model, process.device)


def _runner_spec(spec: Spec, resumed: Checkpoint | None) -> Spec:
    """The length that `auto` chose stays, even if images have since been added."""
    if resumed and spec.get("max_epochs") == resumed.meta["config"]["runner"].get("max_epochs") == "auto":
        return {**spec, "max_epochs": resumed.meta["planned_epochs"]}
    return spec


def _precision(cfg: Config, process: Process, resumed: Checkpoint | None) -> str:
    """What `auto` chose for a run stays chosen, as long as the run stays on the same hardware."""
    if cfg.precision == "auto" and resumed and resumed.training:
        same_hardware = resumed.meta["environment"]["device"] == environment(process)["device"]
        if same_hardware and resumed.meta["config"]["precision"] == "auto":
            return resumed.training["precision"]
    return choose_precision(cfg.precision, process.device)


def _register_hooks(runner: EpochBasedRunner, evaluates: bool) -> None:
    cfg = runner.cfg
    if isinstance(runner.schedule, TimedSchedule) and runner.max_minutes:
        runner.register_hook(hooks.PaceHook(runner, runner.schedule, runner.max_minutes))
    if cfg.lr_config is not None:
        policy = POLICIES.build(cfg.lr_config, "lr_config", "constant")
        runner.register_hook(hooks.RateHook(policy, runner.optimizer))
        if runner.step.nominal_batch:
            runner.register_hook(hooks.AccumulationHook(policy))
    if cfg.momentum_config is not None:
        policy = POLICIES.build(cfg.momentum_config, "momentum_config", "constant")
        runner.register_hook(hooks.MomentumHook(policy, runner.optimizer))
    if cfg.reserve_memory and runner.process.on_gpu:
        runner.register_hook(hooks.ReserveHook(0.9 if cfg.reserve_memory is True else cfg.reserve_memory))
    if runner.data.image_weights:
        runner.register_hook(hooks.ImageWeightsHook())
    for key, default_type, spec in (
        ("ema", "EMAHook", cfg.ema),
        ("evaluation", "EvalHook", cfg.evaluation if evaluates else None),
        ("log_config", "LogHook", cfg.log_config),
        ("checkpoint_config", "CheckpointHook", cfg.checkpoint_config),
        ("report", "ReportHook", cfg.report),
    ):
        if spec is not None:
            runner.register_hook(HOOKS.build(spec, key, default_type, runner=runner))
    for hook in (hooks.DivergenceHook(), hooks.HeapHook(), hooks.NormAverageHook(runner), hooks.ResultsHook()):
        runner.register_hook(hook)
    with under("custom_hooks"):
        for key, spec in each(cfg.custom_hooks or []):
            with under(key):
                factory, arguments = HOOKS.resolve(spec)
                priority = arguments.pop("priority", None)
                runner.register_hook(construct(factory, arguments, runner=runner), priority)


def _finished(folder: WorkDir, was_evaluated: bool) -> Run:
    if not (was_evaluated and folder.best.exists()):
        return Run(folder.path, folder.last, {})
    return Run(folder.path, folder.best, json.loads(folder.metrics.read_bytes()))

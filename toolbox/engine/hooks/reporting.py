"""The pictures, plots and page of a training run."""

import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import yaml

from toolbox.config.tree import plain
from toolbox.engine.hooks.base import Hook, Runner
from toolbox.engine.work_dir import WorkDir
from toolbox.registry import HOOKS, REPORTERS
from toolbox.report import run_plots
from toolbox.report.page import write_page
from toolbox.report.studio import Studio
from toolbox.structures.batch import Batch
from toolbox.structures.schedule import UNITS

_BATCHES = 3
_SECONDS = 2.0
"""About how long the report takes."""


@HOOKS.register_module()
class ReportHook(Hook):
    """Shows the data when a run starts, and explains the model when it ends."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self.studio: Studio | None = None
        self.images, self.seconds = 0, 0.0
        """Of the training steps."""

    def closing_seconds(self, runner: Runner) -> float:
        return _SECONDS

    def before_run(self, runner: Runner) -> None:
        if not runner.process.is_main:
            return
        self.studio = studio = Studio(runner.work_dir)
        self.reporter = REPORTERS.get(runner.data.kind)(runner.data)
        studio.warm_up()
        for name, content in (("hyp.yaml", _recipe), ("opt.yaml", _invocation)):
            with studio.attempt(name):
                text = yaml.safe_dump(plain(content(runner)), sort_keys=False, allow_unicode=True)
                (runner.work_dir / name).write_text(text, encoding="utf-8")
        with studio.attempt("labels.jpg"):
            self.reporter.show_labels(studio)

    def before_train_epoch(self, runner: Runner) -> None:
        self.marked = time.perf_counter()

    def after_train_iter(self, runner: Runner, data_batch: Batch, **_: Any) -> None:
        if self.studio and runner.iter < _BATCHES:
            with self.studio.attempt(name := f"train_batch{runner.iter}.jpg"):
                self.reporter.show_batch(self.studio, name, data_batch)
        now = time.perf_counter()
        self.images += len(data_batch) * runner.world_size
        self.seconds, self.marked = self.seconds + now - self.marked, now

    def after_train(self, runner: Runner) -> None:
        if not (studio := self.studio):
            return
        folder, final, findings = WorkDir(runner.work_dir.resolve()), runner.final, None
        schedule, reached = runner.schedule, final.epoch if final and final.epoch else 0
        best_epoch = reached * schedule.unit_iters / schedule.iters_per_epoch
        scores = final.scorer.main.headline_keys if final else ()
        studio.order("results.png", run_plots.results, plain(runner.history), best_epoch, scores)
        if final:
            findings = self.reporter.explain(final, studio)
            with studio.attempt("detections.json"):
                final.scorer.main.write(runner.work_dir, final.found)
        elif folder.best.exists():  # the page of the run's earlier, validated part says more than a new one could
            studio.wait()
            return
        unit = UNITS[schedule.unit]
        facts = {f"Best {unit}": f"{reached} of {runner.done}"} if final else {f"{unit.title()}s": str(runner.done)}
        facts["Time"] = str(timedelta(seconds=round(runner.seconds())))
        if self.seconds:
            facts["Training"] = f"{self.images / self.seconds:,.1f} images/s"
        if final:
            facts["Detecting"] = f"{final.speed:,.1f} images/s"
        remarks = [] if final else ["The run was not validated, so there are no scores."]
        leaks = dict.fromkeys(problem.kind for problem in runner.data.problems if "flatter" in problem.kind)
        remarks += [f"The data has {kind}." for kind in leaks]
        if reached == runner.done:
            remarks.append(f"The last {unit} was the best, so a longer run may do better.")
        write_page(
            studio,
            folder.path.name,
            facts,
            findings,
            _commands(runner, self.reporter),
            ("results.png", "labels.jpg"),
            remarks,
        )
        for name in ("labels.jpg", "val_batch0_labels.jpg", "val_batch0_pred.jpg", "confusion_matrix.png"):
            if (runner.work_dir / name).is_file():
                runner.trackers.call("picture", runner.work_dir / name, runner.iter)

    def close(self, runner: Runner) -> None:
        if self.studio:
            self.studio.close()

    def state_dict(self) -> dict[str, float]:
        return {"images": self.images, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.images, self.seconds = state["images"], state["seconds"]


def _commands(runner: Runner, reporter: Any) -> dict[str, list[Any]]:
    folder, schedule = WorkDir(runner.work_dir.resolve()), runner.schedule
    weights = folder.best if runner.final else folder.last
    plugins = [word for name in runner.cfg.plugin_names for word in ("--plugin-dir", name)]
    flags = ["--gpus", runner.world_size] * (runner.world_size > 1) + ["--no-validate"] * (not runner.final)
    longer = (
        f"max_minutes={2 * runner.max_minutes:g}"
        if runner.max_minutes
        else f"max_{schedule.unit}s={2 * schedule.length}"
    )
    more = "evaluation.patience=None" if runner.done < schedule.length else f"runner.{longer}"
    exports = reporter.can_export
    return {
        f"Find objects in new {runner.data.kind}": ["detbox", "predict", weights, reporter.placeholder, *plugins],
        **({"Export it to ONNX": ["detbox", "export", weights, "--format", "onnx", *plugins]} if exports else {}),
        "Train on": ["detbox", "train", folder.config, "--auto-resume", *flags, "--cfg-options", more],
    }


def _recipe(runner: Runner) -> dict[str, Any]:
    """The config, and under `decided` what its automatic settings came to."""
    decided = {
        "samples_per_gpu": runner.data.batch_size,
        "cumulative_iters": runner.step.cumulative_iters,
        "max_epochs": None if runner.max_minutes else runner.max_epochs,
        "lr": runner.optimizer.defaults["lr"],
        "precision": runner.step.precision,
        "compile": runner.step.is_compiled,
    }
    return runner.cfg.experiment() | {"decided": decided}


def _invocation(runner: Runner) -> dict[str, Any]:
    record = {key: runner.meta.get(key) for key in ("command", "date", "seed", "git_commit", "environment")}
    given = runner.cfg.experiment()
    places = {"folder": Path.cwd(), "work_dir": runner.work_dir.resolve(), "data": given["data"].get("root")}
    return record | places | {"load_from": given["load_from"], "first_epoch": runner.epoch + 1}

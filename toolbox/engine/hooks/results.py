"""results.csv: one row for each epoch."""

from typing import Any

from torch import Tensor

from toolbox.console import log
from toolbox.engine.distributed import RunningMeans
from toolbox.engine.hooks.base import Hook, Runner
from toolbox.report.tables import write_csv


class ResultsHook(Hook):
    """The file is written afresh from the runner's history, so a resumed run neither repeats nor misses a row."""

    priority = "BELOW_NORMAL"

    def __init__(self) -> None:
        self.losses = RunningMeans()
        self.rates: dict[str, float] = {}

    def before_train(self, runner: Runner) -> None:
        self._write(runner)

    def after_train_iter(self, runner: Runner, outputs: dict[str, Tensor], **_: Any) -> None:
        self.losses.add(outputs)
        self.rates = rates(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        row = runner.history[-1]
        row["seconds"] = runner.seconds()
        first = {key: row[key] for key in ("epoch", "iter", "seconds") if key in row}
        runner.history[-1] = first | self.losses.take() | self.rates | row
        self._write(runner)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        if runner.history:
            runner.history[-1].update(metrics)
            self._write(runner)

    def state_dict(self) -> dict[str, Any]:
        return {"ranks": self.losses.state(), "rates": self.rates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Of an epoch that was cut short."""
        self.rates = state["rates"]
        self.losses.take_up(state["ranks"])

    def _write(self, runner: Runner) -> None:
        if not runner.process.is_main or not runner.history:
            return
        try:
            write_csv(runner.work_dir / "results.csv", runner.history, "utf-8")
        except PermissionError:  # as on Windows, while a spreadsheet has the file open
            log.warning("results.csv cannot be written. Close it, and the next epoch brings it up to date.")


def rates(runner: Runner) -> dict[str, float]:
    """Each parameter group's rate: `lr`, `lr1`, `lr2` and so on."""
    return {f"lr{number or ''}": group["lr"] for number, group in enumerate(runner.optimizer.param_groups)}

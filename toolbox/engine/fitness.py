"""The figure that picks best.pt, and how long it has gone without rising."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolbox.errors import UserError, suggest

Summary = dict[str, float | None]


class Fitness:
    def __init__(self, choice: str | Mapping[str, float | None], trial: Summary) -> None:
        """`choice` names one figure, or gives the weight of each in a sum. `trial` is the score of no detections."""
        self.weights = {choice: 1.0} if isinstance(choice, str) else {k: w for k, w in choice.items() if w}
        self.key = choice if isinstance(choice, str) else "fitness"
        if not self.weights:
            raise UserError("evaluation.save_best gives no figure a weight. Write it as dict(mAP=0.9, mAP50=0.1).")
        for name in self.weights:
            if name not in trial:
                raise UserError(f"evaluation.save_best: no metric gives {name!r}. {suggest(name, trial)}")
            if trial[name] is None:
                raise UserError(
                    f"The val split has no objects that {name} could be measured on. Label some, name another "
                    "split with data.val.split, or pass --no-validate."
                )

    def __str__(self) -> str:
        terms = " + ".join(f"{weight:g} {name}" for name, weight in self.weights.items())
        return self.key if self.key in self.weights else f"fitness ({terms})"

    def added_to(self, summary: Summary) -> Summary:
        return summary | {self.key: sum(weight * (summary.get(name) or 0) for name, weight in self.weights.items())}

    def stalled_for(self, history: Sequence[Mapping[str, Any]]) -> float:
        """The epochs from the first with the best score to the last that was evaluated."""
        scored = [row for row in history if self.key in row]
        return scored[-1]["epoch"] - max(scored, key=lambda row: row[self.key])["epoch"] if scored else 0

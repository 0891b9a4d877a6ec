"""What is wrong with a data set."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from toolbox.errors import listing

Severity = Literal["error", "warning"]


class Problem(NamedTuple):
    kind: str
    """A few words that name the problem and what is done about it. Reports group by it."""
    file: str
    message: str = ""
    line: int | None = None
    severity: Severity = "warning"
    """An error stops training."""

    def __str__(self) -> str:
        place = f"{self.file}, line {self.line}" if self.line else self.file
        return ": ".join(filter(None, (place, self.message)))


def describe_problems(problems: Iterable[Problem], most: int = 5) -> str:
    """Each kind with its count and its first `most` cases, errors last."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.severity == "error", problem.kind].append(problem)
    return "\n".join(
        f"{'ERROR ' * is_error}{kind} ({len(cases)}):\n  " + listing(cases, most, "\n  ")
        for (is_error, kind), cases in sorted(kinds.items(), key=lambda item: item[0][0])
    )

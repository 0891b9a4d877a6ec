"""report.html: one file that needs nothing beside it."""

import base64
import io
import math
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from toolbox.console import log, working
from toolbox.evaluation.scoring import Evaluation
from toolbox.files import replacing
from toolbox.report.studio import Studio
from toolbox.report.tables import write_csv


@dataclass(frozen=True)
class Example:
    file: str
    remark: str
    picture: Image.Image


@dataclass
class Findings:
    """What the page says about one evaluation."""

    verdict: Mapping[str, float | None]
    summary: Mapping[str, float | None]
    conditions: list[str]
    images: int
    classes: list[dict[str, Any]]
    """The rows of per_class.csv."""
    plots: Sequence[str] = ()
    """Files of the folder. Those of curves are shown together."""
    losses: Sequence[Mapping[str, Any]] = ()
    """For each kind of mistake: its `name`, the mAP50 `lost` to it in all and `by_size`, and the `remedy`."""
    sizes: Sequence[str] = ()
    has_pictures: bool = False
    worst: Sequence[Example] = ()
    without_label: Sequence[Example] | None = None

    @classmethod
    def of(cls, evaluation: Evaluation, verdict: Mapping[str, float | None], columns: Mapping[str, Any]) -> "Findings":
        """`columns` are added to those that the metrics have for each class."""
        metric, columns = evaluation.scorer.main, evaluation.scores.per_class | dict(columns)
        classes = [
            {"class": name, "objects": int(count)}
            | {key: None if math.isnan(column[label]) else float(column[label]) for key, column in columns.items()}
            for label, (name, count) in enumerate(zip(metric.index.classes, metric.object_counts(), strict=True))
        ]
        return cls(verdict, evaluation.scores.summary, metric.conditions(), len(metric.index), classes)


@working("Writing the report")
def write_page(
    studio: Studio,
    title: str,
    facts: Mapping[str, str],
    findings: Findings | None,
    commands: Mapping[str, Sequence[object]],
    plots: Sequence[str] = (),
    remarks: Sequence[str] = (),
) -> None:
    """`facts` follow the scores in the verdict. `plots` are files of the folder to show, beside the evaluation's."""
    if findings:
        with studio.attempt("per_class.csv"):
            write_csv(studio.folder / "per_class.csv", findings.classes)
    studio.wait()
    with studio.attempt("report.html"):
        import jinja2

        files = [studio.folder / name for name in (*plots, *(findings.plots if findings else ()))]
        pictures = {file.name: _file_url(file) for file in files if file.is_file() and file.name not in studio.failures}
        templates = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        templates.filters |= {"url": _picture_url, "name": lambda file: Path(file).name, "figure": _figure}
        page = templates.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
            title=title,
            facts=facts,
            findings=findings,
            commands={purpose: _command_line(words) for purpose, words in commands.items()},
            pictures=pictures,
            remarks=remarks,
            failures=studio.failures,
        )
        with replacing(studio.folder / "report.html") as temporary:
            temporary.write_text(page, encoding="utf-8", errors="replace")
        log.info(f"The report is {studio.folder / 'report.html'}")


def _command_line(words: Sequence[object]) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def _figure(value: float | None) -> str:
    return "n/a" if value is None else f"{round(value, 3) + 0.0:.3f}"


def _file_url(file: Path) -> str:
    return (
        f"data:image/{'png' if file.suffix == '.png' else 'jpeg'};base64,{base64.b64encode(file.read_bytes()).decode()}"
    )


def _picture_url(picture: Image.Image) -> str:
    picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"

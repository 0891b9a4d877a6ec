"""Scoring a split's detections, and writing a test's folder."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from toolbox.config import Config
from toolbox.console import log, working
from toolbox.engine.work_dir import ROOT, WorkDir
from toolbox.evaluation.scoring import Evaluation, Scorer
from toolbox.files import claim_numbered, make_dir, write_json
from toolbox.registry import REPORTERS, under
from toolbox.report.page import write_page
from toolbox.report.studio import Studio


def scorer_for(cfg: Config, data: Any, split: str) -> Scorer:
    """Also logs the data's counts, and raises its errors."""
    data.describe()
    settings, most = cfg.evaluation or {}, None if data.tiling else cfg.test_cfg.max_per_img
    with under("evaluation"):
        named = settings.get("metric"), settings.get("backend", "hotcoco")
        return Scorer(data.indexes[split], data.default_metrics, *named, most)


def write_results(cfg: Config, data: Any, evaluation: Evaluation, source: str | Path, split: str) -> dict[str, Any]:
    """`source` is the checkpoint, or the file of detections."""
    scorer, folder = evaluation.scorer, _output_folder(cfg)
    is_own = Path(source).resolve() == (folder / "detections.json").resolve()
    with closing(Studio(folder)) as studio:
        if has_report := cfg.report is not None and scorer.index.labelled:
            studio.warm_up()
        with working("Writing detections"):
            scorer.main.write(folder, None if is_own else evaluation.found)
        if not scorer.index.labelled:
            (folder / "metrics.json").unlink(missing_ok=True)
            log.info(
                f"The split has no labels, so there is no score. Its detections are in {folder / 'detections.json'}"
            )
            return {}
        scores = scorer.score(evaluation.found)
        write_json(folder / "metrics.json", scores.summary, indent=2)
        log.info(f"{scorer.describe(scores)}\nmetrics.json and detections.json are in {folder}")
        if has_report and scores.summary.get("mAP") is not None:
            findings = REPORTERS.get(data.kind)(data).explain(replace(evaluation, scores=scores), studio)
            facts = {"Detecting": f"{evaluation.speed:,.1f} images/s"} if evaluation.speed else {}
            remark = "The thresholds here are the best for this split. Prediction keeps those that its checkpoint has."
            write_page(studio, f"{Path(source).name} on {split}", facts, findings, {}, remarks=[remark])
    return scores.summary


def _output_folder(cfg: Config) -> Path:
    if cfg.work_dir is None:
        return claim_numbered(ROOT / f"{cfg.name}_test")
    named = WorkDir(Path(cfg.work_dir).expanduser())
    if named.log.exists() or named.weights.exists():
        log.info(f"{named.path} holds a training run, whose files stay as they are.")
        return claim_numbered(named.path / "test")
    if named.metrics.exists():
        log.info(f"The results of an earlier test in {named.path} are replaced.")
    return make_dir(named.path)

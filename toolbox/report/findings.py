"""What a report says about one evaluation of a 2D detector, and the files that go with it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from toolbox.console import working
from toolbox.evaluation.coco import COCOMetric
from toolbox.evaluation.curves import RECALLS, SCORES
from toolbox.evaluation.diagnosis import SIZES, Diagnosis, Kind
from toolbox.evaluation.matching import Matching
from toolbox.evaluation.metric import mean_of
from toolbox.evaluation.scoring import Evaluation
from toolbox.report import score_plots
from toolbox.report.examples import Examples
from toolbox.report.page import Findings
from toolbox.report.studio import Studio, save

SCORE_PLOTS = ("PR_curve.png", "F1_curve.png", "P_curve.png", "R_curve.png", "confusion_matrix.png")
_KINDS = {
    Kind.WRONG_CLASS: ("wrong class", "Check the confusion matrix, and that those classes are labelled consistently."),
    Kind.POOR_LOCATION: (
        "poor location",
        "Train longer or at a larger data.input_size, and check that labels are tight.",
    ),
    Kind.DUPLICATE: ("duplicates", "Lower test_cfg.nms_iou."),
    Kind.BACKGROUND: ("background", "Look for objects that lack a label, and add images of what fools the model."),
    Kind.MISS: ("misses", "Add examples of the missed classes; if they are small, raise data.input_size."),
}


@working("Explaining the model")
def explain(evaluation: Evaluation, studio: Studio) -> Findings | None:
    """Order the plots, write the tables and pictures, and return what the page needs. Nothing here raises."""
    findings, metric = None, evaluation.scorer.main
    assert isinstance(metric, COCOMetric)
    with studio.attempt("The analysis of mistakes"):
        diagnosis = Diagnosis(matching := metric.matching())
        thresholds = matching.sweep.thresholds
        _order_curves(matching, studio)
        studio.order(
            "confusion_matrix.png", score_plots.confusion, diagnosis.confusion(), matching.index.classes, thresholds
        )
        findings = _findings(evaluation, diagnosis)
    with studio.attempt("Room for the new pictures"):
        for earlier in filter(
            Path.is_file, (studio.folder / f"val_batch{n}_{k}.jpg" for n in range(3) for k in ("labels", "pred"))
        ):
            earlier.unlink()
    if findings and evaluation.samples:
        with studio.attempt("The pictures of predictions"):
            examples = Examples(diagnosis, evaluation.samples.pixels)
            findings.worst, findings.without_label = examples.worst(), examples.without_label()
            findings.has_pictures = True
            for name, picture in examples.sheets():
                save(picture, studio.folder / name)
    return findings


def _findings(evaluation: Evaluation, diagnosis: Diagnosis) -> Findings:
    costs, summary = diagnosis.costs(), evaluation.scores.summary
    columns = {f"lost to {name}": costs[kind, 0] for kind, (name, _) in _KINDS.items()}
    losses = [
        {"name": name, "remedy": remedy, "lost": mean_of(costs[kind, 0]), "by_size": [*map(mean_of, costs[kind, 1:])]}
        for kind, (name, remedy) in _KINDS.items()
    ]
    titles = {"mAP": "mAP, IoU 0.5 to 0.95", "mAP50": "mAP50", "precision": "Precision", "recall": "Recall"}
    findings = Findings.of(evaluation, {title: summary[key] for key, title in titles.items()}, columns)
    return replace(findings, plots=SCORE_PLOTS, losses=losses, sizes=SIZES)


def _order_curves(matching: Matching, studio: Studio) -> None:
    sweep, labels = matching.sweep, np.flatnonzero(matching.wanted)
    names, thresholds = [matching.index.classes[label] for label in labels], sweep.thresholds[labels]
    precision, recall = (sweep.at_thresholds(values)[labels] for values in (sweep.precision, sweep.recall))
    envelopes = np.array([curve.precision_at() for curve in matching.curves()])
    remarks = [f"AP50 {value:.3f}" for value in (*envelopes.mean(axis=1), envelopes.mean())]
    marks = np.column_stack([recall, precision])
    drawn = score_plots.Curves("recall", "precision", RECALLS, envelopes, labels, names, remarks, marks)
    studio.order("PR_curve.png", score_plots.curves, drawn)
    highest = np.array([curve.scores.max(initial=0) for curve in matching.curves()])
    for short, name, values in (
        ("P", "precision", sweep.precision),
        ("R", "recall", sweep.recall),
        ("F1", "F1", sweep.f1),
    ):
        reached = sweep.at_thresholds(values)[labels]
        remarks = [f"{value:.3f} at {threshold:.3f}" for value, threshold in zip(reached, thresholds, strict=True)]
        remarks.append(f"{reached.mean():.3f} at the dots")
        # Above a class's highest score nothing is predicted, so there is no precision.
        lines = np.where((highest[:, None] < SCORES) & (short == "P"), np.nan, values[labels])
        marks = np.column_stack([thresholds, reached])
        drawn = score_plots.Curves("score threshold", name, SCORES, lines, labels, names, remarks, marks)
        studio.order(f"{short}_curve.png", score_plots.curves, drawn)

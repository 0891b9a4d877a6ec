import json
from pathlib import Path

import numpy as np
import pytest
from det3d_plugin.matching import match
from nuscenes import NuScenes

import toolbox
from tests.det3d.tables import devkit_metrics, flattened, write_guesses, write_tables
from toolbox import UserError

CONFIG = "projects/configs/obj_dgcnn/tiny.py"


def score(root, submission, split="mini_val", **options):
    return toolbox.evaluate(
        CONFIG, None, root, split=split, detections=submission, cfg_options={"report": None} | options
    )


def assert_agree(ours, theirs):
    expected = flattened(theirs)
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-9)


def test_the_real_sample_scores_as_in_the_devkit(nuscenes):
    ours = score(nuscenes, nuscenes / "expected/noisy_submission.json")
    assert (ours["mAP"], ours["NDS"]) == pytest.approx((0.324888, 0.365208), abs=1e-6)
    assert_agree(ours, json.loads((nuscenes / "expected/noisy_submission.metrics.json").read_text()))


@pytest.mark.parametrize(
    ("seed", "lacking", "decimals"), [(0, (), 1), (1, ("bus", "barrier"), 1), (2, (), 6), (3, (), 0)]
)
def test_random_tables_with_ties_racks_and_unknown_velocities_score_as_in_the_devkit(seed, lacking, decimals):
    rows = write_tables("set", seed, objects=70, lacking=lacking)
    guesses = write_guesses("guesses.json", rows, seed, 120, decimals)
    dataset, ours = NuScenes("v1.0-mini", "set", verbose=False), score("set", guesses, work_dir="out")
    assert ours["mAP"] > 0.02
    assert_agree(ours, devkit_metrics(dataset, guesses))
    assert_agree(score("set", "out/detections.json"), devkit_metrics(dataset, "out/detections.json"))


@pytest.mark.parametrize("seed", range(5))
def test_matching_equals_a_plain_loop_where_distances_tie(seed):
    rng = np.random.default_rng(seed)
    frames, centres, true_frames, true_centres = (rng.integers(4, size=shape) for shape in (60, (60, 2), 30, (30, 2)))
    for threshold, taken in zip((1, 2), match(frames, centres, true_frames, true_centres, (1, 2)), strict=True):
        free, expected = list(range(30)), []
        for frame, centre in zip(frames, centres, strict=True):
            options = [(np.hypot(*(true_centres[i] - centre)), i) for i in free if true_frames[i] == frame]
            expected.append(min(options)[1] if options and min(options)[0] < threshold else -1)
            free = [i for i in free if i != expected[-1]]
        assert taken.tolist() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda results, boxes: results.update(other=[]), "frames that the split lacks: other"),
        (lambda results, boxes: boxes[0].update(detection_name="cat"), "classes that the split lacks: cat"),
        (lambda results, boxes: boxes[0].update(size=[1, 0, 1]), "has no size"),
        (lambda results, boxes: boxes.extend(boxes * 9), "over 500 boxes"),
    ],
)
def test_a_submission_that_the_benchmark_would_refuse_is_named(change, message):
    content = json.loads(write_guesses(Path("guesses.json"), write_tables("set")).read_text())
    change(content["results"], next(iter(content["results"].values())))
    Path("guesses.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        score("set", "guesses.json")

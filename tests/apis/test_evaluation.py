import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import toolbox
from tests.support import DEMO, TINY, command, runner_for, saved, train, write_coco, write_voc
from toolbox import UserError
from toolbox.evaluation.coco import STATISTICS

NANO = "configs/yolox/yolox_nano_coco.py"
PUBLISHED = [
    *(0.504581, 0.696973, 0.572982, 0.585626, 0.5194, 0.501398),
    *(0.386813, 0.59368, 0.595353, 0.639811, 0.566421, 0.564291),
]


def read(path):
    return json.loads(Path(path).read_text())


def test_the_authors_weights_give_the_authors_detections(shared, nano_weights):
    root = shared / "coco_50"
    metrics = toolbox.evaluate(
        NANO, nano_weights, root, work_dir="out", cfg_options={"precision": "fp32"}, device="cpu"
    )
    assert metrics == read("out/metrics.json")
    assert metrics["mAP"] == pytest.approx(0.3237, abs=0.002)
    sizes = {
        i["id"]: [i["width"], i["height"]] * 2 for i in read(root / "annotations/instances_val2017.json")["images"]
    }

    def rows(path):
        table = []
        for item in read(path):
            x, y, width, height = item["bbox"]
            box = np.clip([x, y, x + width, y + height], 0, sizes[item["image_id"]])
            table.append([item["image_id"], item["category_id"], *box, item["score"]])
        return np.array(table)

    ours, theirs = rows("out/detections.json"), rows(root / "expected/yolox_nano.json")
    for some, others in ((ours, theirs), (theirs, ours)):
        confident = some[some[:, 6] > 0.05]
        assert len(confident) > 500
        assert all((abs(others - row) <= [0, 0, 0.5, 0.5, 0.5, 0.5, 0.002]).all(axis=1).any() for row in confident)


@pytest.mark.parametrize("backend", ["hotcoco", "pycocotools"])
def test_a_results_file_reproduces_the_published_statistics_without_images(shared, backend):
    folder = shared / "cocoapi_results"
    results = folder / "instances_val2014_fakebbox100_results.json"
    options = {"evaluation.backend": backend}
    metrics = toolbox.evaluate(
        NANO, data=folder / "instances_val2014_100.json", detections=results, cfg_options=options
    )
    assert [metrics[key] for key in STATISTICS] == pytest.approx(PUBLISHED, abs=1e-6)


def test_results_for_other_images_are_refused(shapes):
    Path("results.json").write_text('[{"image_id": 77, "category_id": 1, "bbox": [0, 0, 5, 5], "score": 1}]')
    with pytest.raises(UserError, match="image ids that the split lacks: 77"):
        toolbox.evaluate(DEMO, data=shapes, detections="results.json")


def test_a_split_without_labels_gets_detections_and_no_score(tmp_path, nano_weights):
    root = write_coco(tmp_path / "coco", {1: "person", 18: "dog"}, test2017=[[], []])
    content = read(root / "annotations/instances_test2017.json")
    del content["annotations"]
    (root / "annotations/instances_test2017.json").unlink()
    (root / "annotations/image_info_test-dev2017.json").write_text(json.dumps(content))
    options = {"test_cfg.score_thr": 0, "data.input_size": 64}
    assert toolbox.evaluate(NANO, nano_weights, root, split="test", work_dir="out", cfg_options=options) == {}
    assert {item["image_id"] for item in read("out/detections.json")} == {1, 2}
    assert [file.name for file in Path("out").iterdir()] == ["detections.json"]


def test_voc_gets_its_metric_and_a_ground_truth_file_that_gives_the_same_score(tmp_path):
    images = {name: [("cat", (10, 10, 60, 50)), ("dog", (40, 5, 90, 40), name == "a")] for name in "abcd"}
    root = write_voc(tmp_path / "voc", train=images, val=images)
    options = {"test_cfg.score_thr": 0}
    run = train(root, options)
    metrics = toolbox.evaluate(DEMO, run.checkpoint, root, work_dir="out", cfg_options=TINY | options)
    assert {"voc07_mAP50", "voc12_mAP50"} <= metrics.keys()
    again = toolbox.evaluate(DEMO, data="out/ground_truth.json", detections="out/detections.json")
    assert again["AR100"] == pytest.approx(metrics["AR100"]) != 0


def test_testing_leaves_a_training_runs_files_alone(shapes):
    run = train(shapes)
    before = (run.work_dir / "metrics.json").read_bytes()
    toolbox.evaluate(DEMO, run.checkpoint, shapes, split="train", work_dir=run.work_dir, cfg_options=TINY)
    assert (run.work_dir / "metrics.json").read_bytes() == before
    assert (run.work_dir / "test/metrics.json").exists()


def test_weights_for_other_classes_or_another_model_are_refused(shapes, shared, nano_weights):
    with pytest.raises(UserError, match="detects person, .* but the data has circle"):
        toolbox.evaluate(NANO, nano_weights, shapes)
    with pytest.raises(UserError, match="does not fit the model"):
        toolbox.evaluate("configs/yolox/yolox_s_coco.py", nano_weights, shared / "coco_50")


def test_the_checkpoint_may_follow_the_options_and_a_narrow_console_is_no_obstacle(shapes):
    data = shutil.copytree(shapes, "数据")
    arguments = [DEMO, "--data", data, train(shapes, {"runner.max_epochs": 1}).checkpoint]
    done = command("tools/test.py", *arguments, env={"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0, done.stderr


def test_a_recipes_limit_on_detections_makes_room_for_a_crowded_image():
    crowded = [[(1, (n % 80, n // 80, 9, 9)) for n in range(301)]]
    data, config = write_coco(Path("crowded"), {1: "a"}, train=crowded, val=crowded), "configs/yolov5/yolov5_n_coco.py"
    options = {"runner.max_epochs": 1, "model.head.autoanchor": False, "test_cfg.nms_iou": 0.4}
    run = train(data, options, config)
    assert saved(run.checkpoint)["test_cfg"]["max_per_img"] == 602
    assert train(data, options | {"runner.max_epochs": 2}, config, auto_resume=True).work_dir == run.work_dir
    assert saved(train(data, options | {"test_cfg.max_per_img": 7}, config).checkpoint)["test_cfg"]["max_per_img"] == 7


def test_a_recipes_proposals_make_room_for_a_crowded_image():
    crowded = [[(1, (n % 80, n // 80, 9, 9)) for n in range(301)]]
    data, config = (
        write_coco(Path("crowded"), {1: "a"}, train=crowded, val=crowded),
        "configs/finetune/faster_rcnn_r18.py",
    )
    options = {"runner.max_epochs": 1, "model.backbone": {"name": "test_resnet", "pretrained": False}}
    run = train(data, options, config)
    assert saved(run.checkpoint)["model"]["rpn"]["test_proposals"] == 903
    assert train(data, options | {"runner.max_epochs": 2}, config, resume_from=1).work_dir.samefile(run.work_dir)


@pytest.mark.parametrize("choice", [{"data.classes": {"b": "a"}}, {"data.classes": ["b"]}, {"data.single_class": True}])
def test_a_test_follows_the_size_the_classes_and_the_made_split_of_its_run(choice, logged):
    images = [[(1 + n % 2, (4 + n, 9, 30, 30))] for n in range(20)]
    data = write_coco(Path("flat"), {1: "a", 2: "b"}, train=images)
    run = train(data, choice | {"runner.max_epochs": 1, "data.input_size": 64, "test_cfg.score_thr": 0})
    logged.clear()
    again = toolbox.evaluate(
        DEMO, run.checkpoint, data, device="cpu", cfg_options={"report": None, "test_cfg.score_thr": 0}
    )
    assert again.keys() == run.metrics.keys()
    assert any("Detecting at 64" in line for line in logged)
    assert not [line for line in logged if "count as missed" in line]


def test_a_runs_detections_are_scored_on_the_split_that_it_made():
    data = write_coco(Path("flat"), {1: "a"}, train=[[(1, (4 + n, 9, 30, 30))] for n in range(20)])
    run = train(data, {"runner.max_epochs": 1})
    val = json.loads((run.work_dir / "split.json").read_text())["val"]
    index = runner_for(data, validate=True).data.indexes["val"]
    assert index.files.tolist() == val
    truth = zip(index.image_ids[index.images].tolist(), index.boxes.tolist(), strict=True)
    found = [{"image_id": image, "category_id": 1, "bbox": [*box[:2], 30, 30], "score": 1} for image, box in truth]
    (file := run.work_dir / "detections.json").write_text(json.dumps(found))
    assert toolbox.evaluate(DEMO, None, data, detections=file, cfg_options={"report": None})["mAP"] == pytest.approx(1)

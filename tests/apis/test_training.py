import json
import re
import shutil
import socket
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import toolbox
from tests.support import DEMO, TINY, results, runner_for, saved, train, write_coco
from toolbox.cli import main
from toolbox.data.shapes import draw_data_set

OBJECTS = [(10, 10, 30, 30), (50, 20, 40, 30)]


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise OSError("the network is unreachable")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


def test_a_detector_learns_and_finds_its_objects_again(tmp_path):
    data = draw_data_set(tmp_path / "data", train=24, val=4)
    options = {"runner.max_epochs": 25, "data.val.split": "train", "evaluation.interval": 25}
    run = train(data, options | {"data.train.pipeline": [{"type": "Letterbox"}], "runner.last_phase": 0})
    assert run.metrics["mAP50"] > 0.6
    again = toolbox.evaluate(DEMO, run.checkpoint, data, split="train", cfg_options=TINY, device="cpu")
    assert again == run.metrics


def test_the_work_directory_holds_the_log_curves_and_results(shapes):
    run = train(shapes)
    log = (run.work_dir / "train.log").read_text()
    for expected in [
        *("Command: ", "Environment: detbox", "Seed: 0", "git commit", "optimizer = dict(", "CSPDarknet("),
        *("parameters", "GFLOPs", "The rate warms up", "The last phase", "loss_box", " lr ", "size 96x64"),
        *("  boxes ", "images/s", "data wait", "memory", "time left", "| triangle"),
    ]:
        assert expected in log
    assert re.search(r"Best mAP 0\.\d+, at epoch \d", log.splitlines()[-1])
    assert "\x1b" not in log
    columns = "epoch seconds loss loss_box loss_obj loss_cls loss_l1 lr lr1 lr2 lr3 precision recall mAP mAP50"
    columns += " val_loss val_loss_box val_loss_obj val_loss_cls val_loss_l1"
    assert list(results(run.work_dir)[-1]) == columns.split()
    assert json.loads((run.work_dir / "metrics.json").read_text()) == saved(run.checkpoint)["meta"]["metrics"]
    assert {"train/loss", "val/mAP"} <= set(EventAccumulator(str(run.work_dir)).Reload().Tags()["scalars"])


def test_a_resumable_checkpoint_is_safe_to_load_and_predicts_alone(shapes, tmp_path, monkeypatch):
    """Pitfall 2."""
    data = shutil.copytree(shapes, tmp_path / "data")
    run = train(data)
    (tmp_path / "elsewhere").mkdir()
    for file in (run.work_dir / "weights/last.pt", data / "val/0001.jpg"):
        shutil.copy(file, "elsewhere")
    shutil.rmtree(data), shutil.rmtree(run.work_dir)
    monkeypatch.chdir("elsewhere")
    assert saved("last.pt")["training"]["optimizer"]
    (prediction,) = toolbox.Predictor("last.pt", score_thr=0)("0001.jpg")
    assert set(prediction.names) <= {"circle", "square", "triangle"}
    assert len(prediction) > 0


def test_fine_tuning_and_drawing_need_no_network(shapes, nano_weights, offline):
    """Pitfall 3."""
    run = train(shapes, {"runner.max_epochs": 1}, "configs/finetune/yolox_nano.py", load_from=nano_weights)
    assert main(["predict", str(run.checkpoint), str(shapes / "val/0001.jpg"), "--score-thr", "0.01"]) == 0
    assert Path("predictions/0001.jpg").exists()


@pytest.mark.parametrize("ids", [(0, 1), (1, 2), (7, 90)])
def test_a_stock_config_takes_its_classes_and_their_ids_from_the_data(tmp_path, ids):
    """Pitfalls 7 and 13."""
    images = [list(zip(ids, OBJECTS, strict=True))] * 2
    root = write_coco(tmp_path / "data", dict(zip(ids, ["dog", "cat"], strict=True)), train=images, val=images)
    options = {"runner.max_epochs": 1, "data.multiscale": None, "test_cfg.score_thr": 0}
    run = train(root, options, "configs/yolox/yolox_nano_coco.py")
    assert len(saved(run.checkpoint)["weights"]["head.class_outputs.0.bias"]) == 2
    (found,) = toolbox.Predictor(run.checkpoint, score_thr=0)(root / "val/1.png")
    triples = set(zip(found.labels.tolist(), found.names, found.class_ids, strict=True))
    assert triples and triples <= {(0, "dog", ids[0]), (1, "cat", ids[1])}
    rows = [{"image_id": i, "category_id": c, "bbox": box, "score": 1} for i in (1, 2) for c, box in images[0]]
    Path("perfect.json").write_text(json.dumps(rows))
    assert toolbox.evaluate(DEMO, data=root, detections="perfect.json")["mAP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("configs/yolox_voc.py", r"no data set at data/VOCdevkit.*download-data voc.*--data PATH"),
        ("configs/finetune/yolox_nano.py", r"names no data set.*--data PATH"),
        ("configs/finetune/yolox_nano.py --data DATA", r"Cannot download https://github.com/.*--load-from FILE"),
        ("configs/demo.py --data DATA --load-from gone.pth", r"no checkpoint file gone.pth"),
        ("configs/demo.py --data DATA --resume-from gone.pt", r"no checkpoint file gone.pt"),
        ("configs/demo.py --data DATA --device tpu", r"Use cpu, cuda"),
        ("configs/demo.py --data DATA --cfg-options model.head.box_loss.type=SimOTA", r"fails on its first image"),
        ("configs/demo.py --data DATA --cfg-options data.train.pipeline.letterbox=None", r"End it with"),
        ("configs/demo.py --data DATA --cfg-options data.size_divisor=8 data.input_size=72", r"largest stride"),
        ("configs/demo.py --data DATA --cfg-options optimizer.betas=0.9", r"betas"),
        ("configs/demo.py --data DATA --cfg-options optimizer.paramwise_cfg.custom_keys.neck=0.1", r"dict\(lr_mult="),
        ("configs/demo.py --data DATA --cfg-options optimizer_config.grad_clip=35", r"dict\(max_norm="),
        ("configs/demo.py --data DATA --cfg-options evaluation.metric=bbox", r"error: evaluation.metric.type.*coco"),
        ("configs/demo.py --data DATA --cfg-options workflow=[train,val]", r"pairs, such as"),
        ("configs/demo.py --data DATA --gpus 0", r"at least 1"),
        ("configs/demo.py --data DATA --cfg-options model.neck.type=PAFNP", r"model.neck.type.*'PAFPN'"),
        ("configs/demo.py --data DATA --cfg-options model.head.num_classes=80", r"is 80, but .* make it 3"),
        ("configs/demo.py --data DATA --cfg-options runner.max_epoch=3", r"Did you mean 'max_epochs'"),
        ("configs/demo.py --data DATA --cfg-options runner.max_epochs=0", r"runner.max_epochs cannot be 0"),
        ("configs/demo.py --data DATA --cfg-options optimizer.betta=1", r"optimizer.betta.*'betas'"),
        ("configs/demo.py --data DATA --cfg-options lr_config.policy=cosin", r"Did you mean 'cosine'"),
        ("configs/demo.py --data DATA --cfg-options evaluation.save_best=map", r"Did you mean 'mAP'"),
        ("configs/demo.py --data DATA --cfg-options evaluation.backend=pycoco", r"Did you mean 'pycocotools'"),
        ("configs/demo.py --data DATA --cfg-options data.train.pipeline.flip.p=1", r"pipeline.flip.p is not"),
        ("configs/demo.py --data DATA --cfg-options data.val.split=vall", r"no split 'vall'.*'val'"),
        ("configs/demo.py --data DATA --cfg-options workflow=[(val,1)]", r"no 'train' entry"),
        ("configs/demo.py --data DATA --cfg-options plugin_dir=gone", r"plugin gone does not exist"),
    ],
)
def test_bad_input_ends_with_code_2_and_a_remedy_before_any_folder_is_made(shapes, offline, capsys, arguments, message):
    assert main(["train", *(str(shapes) if word == "DATA" else word for word in arguments.split())]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not Path("work_dirs").exists()


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"sync_bn": True}, "sync_bn"),
        ({"optimizer.lr": 0.1, "auto_scale_lr.base_lr": 0.2}, "auto_scale_lr"),
        ({"evaluation.interval": 2}, "evaluation"),
        ({"data.val_fraction": 0.5}, "data.val_fraction"),
        ({"data.train.pipeline.mosaic": None}, "data.train.pipeline.affine"),
    ],
)
def test_a_setting_that_is_inactive_here_gets_a_notice(shapes, logged, options, key):
    runner_for(shapes, options)
    assert [line.split()[0] for line in logged if "no effect" in line] == [key]

"""The docs' commands, links and reference."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import ROOT, TINY
from toolbox.cli import main
from toolbox.cli.commands import parse
from toolbox.config import import_plugins
from toolbox.config.overrides import apply_overrides
from toolbox.config.tree import as_source
from toolbox.data.shapes import draw_data_set

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NANO = "configs/finetune/yolox_nano.py"
STAND_INS = {
    "CONFIG": NANO,
    "CKPT": "work_dirs/yolox_nano/weights/best.pt",
    "PATH": "data",
    "PATH/TO/YOUR/DATA": "data",
    "PATH/TO/NEW/IMAGES": "photos",
    "LABELS": "data/annotations",
    "data.images=PHOTOS": "data.images=data",
    "results.json": "work_dirs/yolox_nano_test/detections.json",
    "annotations.json": "data/annotations/instances_test.json",
    "NEW_POINTS.bin": "frames/points/00000.bin",
    "runner.max_epochs=30": "runner.max_epochs=3",
    "model.backbone.name=resnet18.a1_in1k": "model.backbone.name=test_resnet model.backbone.pretrained=False",
    "20": "1",
}
ONLY_PARSED = re.compile(r"--gpus 8|download-data|predict CKPT 0|demo$|--search|export|max_minutes")
"""These need GPUs, a network or a camera; or take long, and other tests run them."""
SMALLER = {
    NANO: ("configs/demo.py", TINY),
    "projects/configs/fcos/r18.py": (None, TINY | {"model.backbone": {"name": "test_resnet", "pretrained": False}}),
    "projects/configs/obj_dgcnn/tiny.py": (None, {"runner.max_iters": 1, "model.pillars.cells": 32, "report": None}),
}
"""A config in the current folder comes before the shipped one."""


def commands(page):
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("detbox "):
                yield shlex.split(line, comments=True)[1:]


def test_the_commands_run():
    import_plugins("projects/det3d_plugin")
    from det3d_plugin.data.scenes import draw_scenes

    draw_scenes(Path("frames"), train=2, val=1)
    shutil.copytree(draw_data_set(Path("data"), train=4, val=2, test=2) / "val", "photos")
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, (64, 64))
    video.write(np.zeros((64, 64, 3), np.uint8))
    video.release()
    for name, (base, options) in SMALLER.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(as_source(apply_overrides({"_base_": str(ROOT / (base or name))}, options)))
    first = [PAGES[0], ROOT / "docs/training.md"]
    for page in dict.fromkeys([*first, *PAGES]):
        for words in commands(page):
            stand_ins = (
                STAND_INS | {"car": "circle", "person": "square"} | ({"PATH": "frames"} if "3d" in page.name else {})
            )
            arguments = [part for word in words for part in stand_ins.get(word, word).split()]
            if ONLY_PARSED.search(" ".join(words)):
                assert callable(parse(arguments)["run"])
            else:
                assert main([*arguments, *["--steps", "1"] * (words[0] == "profile-step")]) == 0, (page.name, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
        file = page.parent / target if target else page
        assert file.exists(), target
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for name in re.findall(r"\b(?:configs|projects|benchmarks|tests)/[\w/]+\.(?:py|sh)", text):
        assert (ROOT / name).exists(), name


def test_the_reference_is_that_of_the_code():
    """`python docs/make_reference.py` brings it up to date."""
    assert runpy.run_path(ROOT / "docs/make_reference.py")["reference"]() == (ROOT / "docs/reference.md").read_text()

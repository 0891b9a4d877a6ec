"""Small data sets, runs and commands for tests."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import toolbox
from toolbox.apis.training import build_runner
from toolbox.config import load_config
from toolbox.data.catalog.cleaning import clean_boxes
from toolbox.data.formats import IndexBuilder
from toolbox.registry import DATASETS
from toolbox.structures.batch import Targets
from toolbox.structures.problems import describe_problems
from toolbox.structures.process import Process

ROOT = Path(__file__).resolve().parents[1]
DEMO = "configs/demo.py"
TINY = {
    "data.input_size": {"width": 96, "height": 64},
    "data.samples_per_gpu": 4,
    "runner.max_epochs": 2,
    "precision": "fp32",
    "report": None,
}
CLASSES = {"a": 3, "b": 7, "c": 90}
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=NEEDS_GPU)])


def train(data, options=None, config=DEMO, **flags):
    """A run of a second or so."""
    return toolbox.train(config, data, cfg_options=TINY | (options or {}), **{"device": "cpu", **flags})


def runner_for(data, options=None, config=DEMO, validate=False, device="cpu"):
    return build_runner(load_config(config, TINY | (options or {}), data), Process(device), validate)


def command(*arguments, **keywords):
    """Run a script of the checkout in a process of its own."""
    script, *rest = map(str, arguments)
    launcher = ["bash"] if script.endswith(".sh") else [sys.executable]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "VIRTUAL_ENV": sys.prefix} | keywords.pop("env", {})
    return subprocess.run(
        [*launcher, ROOT / script, *rest], capture_output=True, text=True, env=environment, timeout=400, **keywords
    )


def results(run_dir):
    with (Path(run_dir) / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def saved(path):
    return torch.load(path, weights_only=True)


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def write_image(path, size=(96, 64), colour=(90, 90, 90)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def write_coco(root, categories, size=(96, 64), **splits):
    """`categories` maps ids to names. A split is a list of images, each a list of (category id, xywh, extras...)."""
    for split, images in splits.items():
        records, annotations = [], []
        for number, items in enumerate(images, start=1):
            write_image(root / split / f"{number}.png", size, (90, 90, number % 256))
            records.append({"id": number, "file_name": f"{number}.png", "width": size[0], "height": size[1]})
            for category, box, *extras in items:
                item = {"id": len(annotations) + 1, "image_id": number, "category_id": category, "bbox": list(box)}
                annotations.append(item | {"area": box[2] * box[3], "iscrowd": 0} | dict(*extras))
        listed = [{"id": number, "name": name} for number, name in categories.items()]
        (root / "annotations").mkdir(exist_ok=True)
        content = {"images": records, "annotations": annotations, "categories": listed}
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(content))
    return root


def voc_xml(name, items, size=(96, 64)):
    """An object is (class, xyxy) or (class, xyxy, difficult)."""
    body = "".join(
        f"<object>\n<name>{label}</name><difficult>{int(any(flag))}</difficult>\n<bndbox><xmin>{box[0]}</xmin>"
        f"<ymin>{box[1]}</ymin><xmax>{box[2]}</xmax><ymax>{box[3]}</ymax></bndbox></object>\n"
        for label, box, *flag in items
    )
    head = f"<filename>{name}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n{head}\n{body}</annotation>\n"


def write_voc(root, **splits):
    """A split maps each image's stem to its objects, or to None for no annotation file."""
    for folder in ("Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for split, images in splits.items():
        (root / f"ImageSets/Main/{split}.txt").write_text("".join(f"{stem}\n" for stem in images))
        for stem, items in images.items():
            write_image(root / f"JPEGImages/{stem}.jpg", colour=(90, sum(stem.encode()) * 37 % 256, len(stem) * 20))
            if items is not None:
                (root / f"Annotations/{stem}.xml").write_text(voc_xml(f"{stem}.jpg", items))
    return root


def photo(seed, size=(96, 64)):
    """A picture that looks like no other."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)).resize(size)


def write_files(root, files):
    """Text or bytes by relative name. None makes a picture, different for each name."""
    for name, content in files.items():
        path = Path(root) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            photo(list(name.encode())).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(root)


def loaded(root, *roles, **settings):
    """The data as training would have it, with its problems not yet raised."""
    roots = [str(path) for path in root] if isinstance(root, list) else str(root)
    data = DATASETS.build({"root": roots, **settings}, "data", "ImageData")
    data.load(*roles or ("train", "val", "test"))
    return data


def objects(data, role=None):
    """Sorted (file name, class, x0, y0, x1, y1), of one role or all."""
    return sorted(
        (Path(index.files[image]).name, index.classes[label], *box.round(2).tolist())
        for index in ([data.indexes[role]] if role else data.indexes.values())
        for image, label, box in zip(index.images, index.labels, index.boxes, strict=True)
    )


def report(data):
    return describe_problems(dict.fromkeys(data.problems), 100)


def random_boxes(rng, count, width, height, largest=0.6):
    """xyxy, inside the frame."""
    sides = rng.uniform(2, np.array([width, height]) * largest, (count, 2))
    corners = rng.uniform(0, np.array([width, height]) - sides)
    return np.concatenate([corners, corners + sides], axis=1)


def random_targets(rng, counts, width, height, classes, rows=None):
    rows = rows or max(1, *counts)
    boxes = torch.tensor([0.0, 0, 1, 1]).repeat(len(counts), rows, 1)
    labels = torch.zeros(len(counts), rows, dtype=torch.int64)
    valid = torch.arange(rows) < torch.tensor(counts)[:, None]
    boxes[valid] = torch.from_numpy(random_boxes(rng, sum(counts), width, height)).float()
    labels[valid] = torch.from_numpy(rng.integers(classes, size=sum(counts)))
    return Targets(boxes, labels, valid, torch.zeros_like(valid), valid[:, :0])


def index_of(images, ids=None):
    """Each image is a list of (class, xyxy, flags)."""
    builder = IndexBuilder(CLASSES.items())
    for number, objects in enumerate(images):
        position = builder.add_image(f"{number}.jpg", "labels", (200, 200), ids[number] if ids else number)
        for name, box, flags in objects:
            builder.add_box(position, name, box, **flags)
    return clean_boxes(builder.build())


def random_case(seed, flag):
    """Whole-pixel boxes and scores in tenths, so that ties are common. Some images and classes are empty."""
    rng = np.random.default_rng(seed)
    images, found = [], []
    for _ in range(6):
        boxes = random_boxes(rng, rng.integers(5) * 2, 200, 200).round()
        labels = rng.integers(2, size=len(boxes))
        images.append([("ab"[i], box, {flag: rng.random() < 0.2}) for i, box in zip(labels, boxes, strict=True)])
        guesses = np.concatenate([boxes, boxes[::2], random_boxes(rng, rng.integers(3), 200, 200).round()])
        guesses[:, 2:] += rng.integers(0, 8, (len(guesses), 2))
        guessed = np.concatenate([labels, labels[::2], rng.integers(3, size=len(guesses))])[: len(guesses)]
        found.append(np.column_stack([guesses, rng.integers(1, 10, len(guesses)) / 10, guessed]))
    return images, found, rng.permutation(50)[:6].tolist()


def noise(batch=2, width=96, height=64):
    return torch.randint(256, (batch, 3, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

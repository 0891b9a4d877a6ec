"""Indexing 120,000 images with 860,000 boxes, and a tenth of that, from a COCO file with polygons and from YOLO files.

Each figure is one fresh process. The images are 64 x 48 JPEGs, so verifying shows the cost per file, not per pixel.
"""

import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES, BOXES, CLASSES, POLYGON_POINTS = 120_000, 860_000, 80, 29


def write_data(root: Path, images: int, boxes: int) -> None:
    rng = np.random.default_rng(0)
    splits = ["val" if image % 25 == 0 else "train" for image in range(images)]
    for folder in ("annotations", "images/train", "images/val", "labels/train", "labels/val"):
        (root / folder).mkdir(parents=True)
    (root / "classes.txt").write_text("\n".join(f"class {number}" for number in range(CLASSES)))
    owners = np.sort(rng.integers(images, size=boxes))
    starts, labels = np.searchsorted(owners, np.arange(images + 1)), rng.integers(CLASSES, size=boxes).tolist()
    xywh = np.column_stack([rng.uniform(0, 24, (boxes, 2)), rng.uniform(4, 24, (boxes, 2))]).round(2).tolist()
    polygon = json.dumps([rng.uniform(100, 640, 2 * POLYGON_POINTS).round(2).tolist()], separators=(",", ":"))
    records: dict[str, tuple[list[str], list[str]]] = {"train": ([], []), "val": ([], [])}
    for image, split in enumerate(splits):
        Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8)).resize((64, 48)).save(file := io.BytesIO(), "jpeg")
        (root / f"images/{split}/{image:012}.jpg").write_bytes(file.getvalue())
        records[split][0].append(json.dumps({"id": image, "file_name": f"{image:012}.jpg", "width": 64, "height": 48}))
        rows = []
        for box in range(starts[image], starts[image + 1]):
            x, y, width, height = xywh[box]
            fractions = ((x + width / 2) / 64, (y + height / 2) / 48, width / 64, height / 48)
            rows.append("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(labels[box], *fractions))
            fields = f'"area":{width * height:.4f},"iscrowd":0,"image_id":{image},"bbox":{xywh[box]}'
            records[split][1].append(f'{{"segmentation":{polygon},{fields},"category_id":{labels[box]},"id":{box}}}')
        (root / f"labels/{split}/{image:012}.txt").write_text("".join(rows))
    categories = json.dumps([{"id": number, "name": f"class {number}"} for number in range(CLASSES)])
    for split, (listed, annotations) in records.items():
        text = f'{{"images":[{",".join(listed)}],"annotations":[{",".join(annotations)}],"categories":{categories}}}'
        (root / f"annotations/instances_{split}.json").write_text(text)


def measure(root: str, kind: str, stage: str) -> None:
    """Runs in a process of its own, and counts its imports."""
    began = time.perf_counter()
    from toolbox.console import log
    from toolbox.data.image_data import ImageData

    log.setLevel("ERROR")
    data = ImageData(root, kind)
    if stage == "index":
        boxes = sum(len(data.sources[0].reading.annotations(split).boxes) for split in ("train", "val"))
    else:
        data.load("train", "val")
        data.describe()
        boxes = sum(len(index.boxes) for index in data.indexes.values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{time.perf_counter() - began:.1f} s, peak {peak:.2f} GB, {boxes:,} boxes")


def main() -> None:
    for share in (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder) / "data"
            subprocess.run([sys.executable, __file__, "write", root, str(share)], check=True)
            size = sum(file.stat().st_size for file in root.glob("annotations/*")) / 1e6
            print(f"{IMAGES // share:,} images; {size:.0f} MB of JSON")
            for kind in ("coco", "yolo"):
                environment = os.environ | {"DETBOX_CACHE": f"{folder}/{kind}"}
                for stage, title in (
                    ("index", "index"),
                    ("index", "again"),
                    ("all", "verify and check"),
                    ("all", "again"),
                ):
                    print(f"  {kind} {title}: ", end="", flush=True)
                    subprocess.run(
                        [sys.executable, __file__, "measure", root, kind, stage], env=environment, check=True
                    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write_data(Path(sys.argv[2]), IMAGES // int(sys.argv[3]), BOXES // int(sys.argv[3]))
    elif sys.argv[1:2] == ["measure"]:
        measure(*sys.argv[2:])
    else:
        main()

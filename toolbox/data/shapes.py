"""A small data set of drawn shapes, in the COCO layout."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from toolbox.files import make_dir, write_json

CLASSES = ("circle", "square", "triangle")
_CELL, _COLUMNS, _ROWS = 106, 3, 2


def draw_data_set(root: Path, seed: int = 0, **images: int) -> Path:
    """Draw as many images for each split as `images` says, such as train=400, val=48."""
    rng = np.random.default_rng(seed)
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, start=1)]
    for split, count in images.items():
        records, annotations = [], []
        for image_id in range(1, count + 1):
            picture, objects = _draw_scene(rng)
            name = f"{image_id:04}.jpg"
            picture.save(make_dir(root / split) / name, quality=90)
            records.append({"id": image_id, "file_name": name, "width": picture.width, "height": picture.height})
            annotations += [{"image_id": image_id, "category_id": label + 1, "bbox": box} for label, box in objects]
        numbered = [
            {"id": number, "area": item["bbox"][2] * item["bbox"][3], "iscrowd": 0, **item}  # type: ignore[index]
            for number, item in enumerate(annotations, start=1)
        ]
        content = {"images": records, "annotations": numbered, "categories": categories}
        write_json(make_dir(root / "annotations") / f"instances_{split}.json", content)
    return root


def _draw_scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, list[int]]]]:
    """Bright shapes of any colour on a mottled ground, each with its label and xywh box."""
    ground = Image.fromarray(rng.integers(0, 110, (4, 5, 3), np.uint8))
    picture = ground.resize((_CELL * _COLUMNS, _CELL * _ROWS), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(picture)
    objects = []
    for cell in rng.permutation(_COLUMNS * _ROWS)[: rng.integers(2, 7)].tolist():
        label, side = int(rng.integers(len(CLASSES))), int(rng.integers(40, 100))
        x, y = (corner * _CELL + int(rng.integers(_CELL - side)) for corner in divmod(cell, _ROWS))
        right, bottom = x + side - 1, y + side - 1
        colour = tuple(rng.permutation([255, *rng.integers(90, 256, 2)]).tolist())
        if CLASSES[label] == "triangle":
            draw.polygon([(x, bottom), (right, bottom), (x + side // 2, y)], colour)
        else:
            (draw.ellipse if CLASSES[label] == "circle" else draw.rectangle)((x, y, right, bottom), colour)
        objects.append((label, [x, y, side, side]))
    return picture, objects

"""A small data set of drawn scenes in the plain format: boxes on a ground, seen by a lidar and four cameras."""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from toolbox.files import make_dir, write_json

from ..geometry import CORNERS, corners_of, moved_points

CLASSES = {
    "car": ((4.4, 1.9, 1.6), (200, 90, 60)),
    "van": ((6.0, 2.3, 2.6), (70, 190, 220)),
    "person": ((0.8, 0.8, 1.8), (80, 80, 220)),
}
"""Each one's usual size, and BGR colour."""
_REACH, _GROUND, _WIDTH, _HEIGHT, _FOCAL = 18, -1.8, 256, 128, 120
_FACES = [np.flatnonzero(CORNERS[:, axis] * side > 0)[[0, 1, 3, 2]] for axis in range(3) for side in (1, -1)]
_SHADES = (1.2, 0.55, 0.8, 0.8, 1.0, 1.0)


def draw_scenes(root: Path, seed: int = 0, blank: bool = False, **counts: int) -> Path:
    """Draw as many frames for each split as `counts` says. With `blank`, the boxes leave no trace in the sensors."""
    cameras = {name: _camera(number * math.pi / 2) for number, name in enumerate(("front", "left", "back", "right"))}
    frames = []
    for number, split in enumerate(split for split, count in counts.items() for _ in range(count)):
        rng, stem = np.random.default_rng([seed, number]), f"{number:05}"
        names, boxes = _place(rng)
        shown = slice(0 if blank else None)
        _scan(rng, boxes[shown]).tofile(make_dir(root / "points") / f"{stem}.bin")
        for name, camera in cameras.items():
            picture = _photograph(rng, names[shown], boxes[shown], camera)
            (make_dir(root / name) / f"{stem}.jpg").write_bytes(cv2.imencode(".jpg", picture)[1].tobytes())
        objects = [
            {"class": name, "centre": box[:3], "size": box[3:6], "yaw": box[6]}
            for name, box in zip(names, boxes.round(3).tolist(), strict=True)
        ]
        sensors = {"points": f"points/{stem}.bin", "cameras": {name: f"{name}/{stem}.jpg" for name in cameras}}
        frames.append({"id": stem, "split": split, **sensors, "boxes": objects})
    write_json(
        root / "frames.json", {"point_columns": ["x", "y", "z", "intensity"], "cameras": cameras, "frames": frames}
    )
    return root


def _camera(yaw: float) -> dict[str, Any]:
    cos, sin = math.cos(yaw), math.sin(yaw)
    return {
        "intrinsics": [[_FOCAL, 0, _WIDTH / 2], [0, _FOCAL, _HEIGHT * 0.4], [0, 0, 1]],
        "lidar_to_camera": [[sin, -cos, 0, 0], [0, 0, -1, 0], [cos, sin, 0, 0], [0, 0, 0, 1]],
    }


def _place(rng: np.random.Generator) -> tuple[list[str], np.ndarray]:
    """Clear of each other and of the sensors."""
    names, boxes, taken, count = list[str](), [], [(0.0, 0.0, 3.0)], rng.integers(4, 10)
    while len(names) < count:
        name, (x, y) = list(CLASSES)[rng.integers(len(CLASSES))], rng.uniform(-_REACH, _REACH, 2)
        size = np.array(CLASSES[name][0]) * rng.uniform(0.9, 1.1, 3)
        if all(math.hypot(x - u, y - v) > radius + size[0] * 0.6 for u, v, radius in taken):
            names.append(name)
            taken.append((x, y, size[0] * 0.6))
            boxes.append([x, y, _GROUND + size[2] / 2, *size, rng.uniform(-math.pi, math.pi), 0, 0])
    return names, np.array(boxes)


def _visible_faces(box: np.ndarray) -> list[tuple[np.ndarray, float]]:
    faces = ((corners_of(box[None])[0][face], shade) for face, shade in zip(_FACES, _SHADES, strict=True))
    return [(face, shade) for face, shade in faces if (face.mean(axis=0) - box[:3]) @ face.mean(axis=0) < 0]


def _scan(rng: np.random.Generator, boxes: np.ndarray) -> np.ndarray:
    """Points on the ground, and on the faces that look at the sensor: the further, the fewer."""
    parts = [
        np.column_stack([rng.uniform(-_REACH - 6, _REACH + 6, (2500, 2)), np.full(2500, _GROUND), rng.random(2500)])
    ]
    for box in boxes:
        for (origin, first, _, second), shade in _visible_faces(box):
            sides = np.array([first - origin, second - origin])
            count = 4 + int(200 * np.linalg.norm(sides, axis=1).prod() / math.hypot(*box[:2]))
            parts.append(np.column_stack([origin + rng.random((count, 2)) @ sides, np.full(count, shade / 1.2)]))
    points = np.concatenate(parts)
    return (points + rng.normal(0, 0.02, points.shape)).astype("<f4")


def _photograph(rng: np.random.Generator, names: list[str], boxes: np.ndarray, camera: dict[str, Any]) -> np.ndarray:
    projection = np.array(camera["intrinsics"]) @ np.array(camera["lidar_to_camera"])[:3]
    picture = cv2.resize(rng.integers(60, 120, (6, 12, 3), np.uint8), (_WIDTH, _HEIGHT))
    picture[: int(_HEIGHT * 0.4)] += 90
    for row in np.argsort(-np.hypot(boxes[:, 0], boxes[:, 1])):
        colour = np.array(CLASSES[names[row]][1]) + rng.uniform(-35, 35, 3)
        for face, shade in _visible_faces(boxes[row]):
            if (scaled := moved_points(face, projection))[:, 2].min() > 0.1:
                outline = np.rint((scaled[:, :2] / scaled[:, 2:] - 0.5) * 16).astype(np.int32)
                cv2.fillConvexPoly(picture, outline, (colour * shade).clip(0, 255).tolist(), cv2.LINE_AA, shift=4)
    return picture

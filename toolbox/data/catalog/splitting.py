"""Choosing the splits to train, validate and test on, and making one where there is none."""

import hashlib
import os
import re
from collections.abc import Collection, Sequence

import numpy as np

from toolbox.console import working
from toolbox.data.catalog.remembering import cache_path, load_arrays, save_arrays
from toolbox.data.formats.roles import role_of

_EDITION = re.compile(r"(?:train|val|test|test-dev)(\d{4})")
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-zA-Z]{16,}.*")
_WORTH_KEEPING = 5000
_ALIKE = 4
"""Thumbnails of one photo, resized or saved again, differ by fewer grey levels than this."""


def default_splits(names: Collection[str]) -> dict[str, list[str]]:
    """The splits for `train`, `val` and `test`. A role that nothing fits gets none."""
    found = {
        role: sorted(n for n in names if role_of(n) == role) for role in ("train", "trainval", "val", "test", None)
    }
    if "2007/test" in names and found["trainval"]:  # the PASCAL VOC convention
        return {"train": found["trainval"], "val": ["2007/test"], "test": ["2007/test"]}
    train = (found["train"] or found["trainval"]) if found["val"] else (found["trainval"] or found["train"])
    if not (found["val"] or found["test"]):  # beside bus/ and car/, a folder called train/ is no split
        train = sorted(train + found[None])
    train = train or found[None] or (list(names) if len(names) == 1 else [])
    roles = {"train": train, "val": found["val"] or found["test"], "test": found["test"]}
    return {role: _one_edition(splits) for role, splits in roles.items()}


def _one_edition(names: list[str]) -> list[str]:
    """COCO's editions share their images, so joining them would put validation images in training."""
    if names and all(map(_EDITION.fullmatch, names)):
        return [max(names, key=lambda name: (name[-4:], "dev" in name))]
    return names


def photo_groups(files: Sequence[str], facts: np.ndarray) -> np.ndarray:
    """For each image, the position of its photo's original. Copies are equal files, look-alikes, and Roboflow's."""
    if len(files) < 2:
        return np.arange(len(files))
    if len(files) < _WORTH_KEEPING:
        return _group_photos(files, facts)
    path, stamp = cache_path("groups", (files[0], files[-1])), np.ascontiguousarray(facts["key"])
    if not np.array_equal((kept := load_arrays(path)).get("stamp", []), stamp):
        save_arrays(path, kept := {"stamp": stamp, "groups": _group_photos(files, facts)})
    return kept["groups"]


@working("Looking for copies")
def _group_photos(files: Sequence[str], facts: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph  # a third of a second, which most commands can do without
    from scipy.spatial import KDTree

    count, names = len(files), [os.path.basename(file) for file in files]  # noqa: PTH119
    originals = [
        _ROBOFLOW_COPY.sub("", name) if ".rf." in name else file for name, file in zip(names, files, strict=True)
    ]
    links = [np.stack([np.arange(count), _first_alike(alike)]) for alike in (facts["digest"], np.array(originals, str))]

    def linked() -> np.ndarray:
        edges = np.concatenate(links, axis=1)
        return csgraph.connected_components(coo_array((np.ones(edges.shape[1]), tuple(edges)), (count, count)))[1]

    certain = linked()
    thumbnails = facts["thumbnail"].astype(np.float32).reshape(count, 64, 3)
    if len(telling := np.flatnonzero(thumbnails.std(axis=1).max(axis=1) > 2 * _ALIKE)):  # flat pictures all look alike
        # A tree is quick in few dimensions, so find neighbours by 12 and confirm them by all.
        coarse = thumbnails[telling].reshape(-1, 2, 4, 2, 4, 3).mean(axis=(2, 4)).reshape(-1, 12)
        near = KDTree(coarse).query(coarse, k=4, p=np.inf, distance_upper_bound=_ALIKE / 2)[1]
        rows, columns = np.nonzero((near < len(telling)) & (near != np.arange(len(telling))[:, None]))
        pairs = telling[np.stack([rows, near[rows, columns]])]
        links.append(pairs[:, abs(thumbnails[pairs[0]] - thumbnails[pairs[1]]).max(axis=(1, 2), initial=0) < _ALIKE])
    groups = linked()
    # A fixed camera makes every frame a look-alike. So large a group is a scene, not a photo.
    groups = np.where(np.bincount(groups)[groups] > max(12, count / 10), count + certain, groups)
    by_name = np.array(sorted(range(count), key=lambda image: (len(names[image]), names[image])), np.int64)
    return by_name[_first_alike(groups[by_name])][np.argsort(by_name)]


def _first_alike(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def hold_out(files: Sequence[str], facts: np.ndarray, has_boxes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Which images to validate on. Each photo's own bytes decide, so adding images moves none that were there."""
    originals = photo_groups(files, facts)
    if len(np.unique(originals[has_boxes])) < 2:  # then the likeness says nothing
        originals = np.arange(len(files))
    digests = facts["digest"][originals].tolist()
    draws = (
        np.array([int(hashlib.sha256(f"{seed} {digest}".encode()).hexdigest()[:12], 16) for digest in digests]) / 16**12
    )
    if not fraction or len(labelled := np.unique(draws[has_boxes])) < 2:
        return np.zeros(len(files), bool)
    # In a very small set, move the line so that each side has a labelled photo.
    return draws <= np.clip(fraction, labelled[0], np.nextafter(labelled[-1], 0))

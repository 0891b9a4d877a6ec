"""nuScenes' matching by centre distance, for all frames at once."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree


def match(
    frames: np.ndarray,
    centres: np.ndarray,
    true_frames: np.ndarray,
    true_centres: np.ndarray,
    thresholds: Sequence[float],
) -> np.ndarray:
    """(T, P) the object that each detection takes at each threshold, or -1. Detections come best first.

    Each takes the nearest free object of its frame. Frames do not affect each other, so one round serves the k-th
    detection of every frame that has an object within reach.
    """
    taken_by = np.full((len(thresholds), len(frames)), -1)
    if not len(frames) or not len(true_frames):
        return taken_by
    reach = max(thresholds)
    trees = (
        KDTree(np.column_stack([xy, own * 4 * reach]), balanced_tree=False)
        for xy, own in ((centres, frames), (true_centres, true_frames))
    )
    pairs = next(trees).sparse_distance_matrix(next(trees), reach, output_type="ndarray")
    found, true = pairs["i"], pairs["j"]
    distances = np.linalg.norm(centres[found] - true_centres[true], axis=1)
    near = np.unique(found)
    near = near[frames[near].argsort(kind="stable")]
    rounds = np.zeros(len(frames), int)
    rounds[near] = np.arange(len(near)) - np.searchsorted(frames[near], frames[near])
    order = np.lexsort((true, distances, found, rounds[found]))
    for threshold, taken in zip(thresholds, taken_by, strict=True):
        within, is_free = order[distances[order] < threshold], np.ones(len(true_frames), bool)
        for rows in np.split(within, np.flatnonzero(np.diff(rounds[found[within]])) + 1):
            rows = rows[is_free[true[rows]]]
            first = rows[np.diff(found[rows], prepend=-1) != 0]
            taken[found[first]], is_free[true[first]] = true[first], False
    return taken_by

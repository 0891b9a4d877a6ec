"""Anchors: COCO's, how well a set of them suits a data set's boxes, and fitting better ones."""

import numpy as np

COCO_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
"""Widths and heights in pixels, for strides 8, 16 and 32."""
GOOD_RECALL = 0.98
_SMALLEST_SIDE, _MOST_BOXES, _MUTATIONS = 2, 4096, 1000


def best_recall(anchors: np.ndarray, sides: np.ndarray, max_ratio: float) -> float:
    """The share of the boxes, by their (N, 2) `sides`, that one of the (K, 2) `anchors` fits."""
    return float((_fits(anchors, np.log(sides.T)) > 1 / max_ratio).mean())


def fit_anchors(sides: np.ndarray, count: int, max_ratio: float, rng: np.random.Generator) -> np.ndarray:
    """(count, 2), smallest first: k-means centres, improved by random mutations."""
    from scipy.cluster.vq import kmeans

    # The jitter stands for the scales of training, and gives k-means enough distinct points in any data set.
    sample = (rng.choice(sides, _MOST_BOXES) * rng.uniform(0.9, 1.1, (_MOST_BOXES, 2))).clip(min=_SMALLEST_SIDE)
    spread, logs = sample.std(axis=0) + 1e-6, np.log(sample.T)
    anchors = np.resize(kmeans(sample / spread, count, 10, seed=rng)[0], (count, 2)) * spread

    def fitness(candidates: np.ndarray) -> float:
        fits = _fits(candidates, logs)
        return float((fits * (fits > 1 / max_ratio)).mean())

    best = fitness(anchors)
    for _ in range(_MUTATIONS):
        changes = 0.1 * rng.random() * rng.standard_normal(anchors.shape) * (rng.random(anchors.shape) < 0.9)
        mutant = (anchors * (1 + changes).clip(0.3, 3)).clip(min=_SMALLEST_SIDE)
        if (score := fitness(mutant)) > best:
            anchors, best = mutant, score
    return anchors[anchors.prod(axis=1).argsort()]


def _fits(anchors: np.ndarray, log_sides: np.ndarray) -> np.ndarray:
    """(N,) for each box's best anchor, the ratio of the side that differs more, at most 1. log_sides: (2, N)."""
    return np.exp(-np.abs(np.log(anchors)[:, :, None] - log_sides).max(axis=1).min(axis=0))

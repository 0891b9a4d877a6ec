"""Which frames train, validate and test."""

from collections.abc import Mapping, Sequence

import numpy as np

from toolbox.data.formats.roles import UNSPLIT, role_of
from toolbox.errors import UserError, suggest

from .index import FrameIndex


def frames_of(index: FrameIndex, role: str, named: Mapping[str, Sequence[str]]) -> np.ndarray:
    """(N,) those of a role or of a split. A role takes the splits that `named` gives it, or the one with its name."""
    if names := named.get(role) or ([] if role in named else [role]):
        if unknown := [name for name in names if name.lower() not in index.split_names]:
            raise UserError(f"The data has no split {unknown[0]!r}. {suggest(unknown[0], index.split_names)}")
        return index.in_splits([name.lower() for name in names])
    own = [name for name in index.split_names if role_of(name) == role]
    own = own[:1] if index.is_nuscenes else own
    if role != "train":
        return index.in_splits(own)
    if own:
        return index.in_splits(own + [UNSPLIT] * (UNSPLIT in index.split_names))
    rest = [name for name in index.split_names if role_of(name) == "trainval" or name == UNSPLIT]
    return index.in_splits(rest) & ~frames_of(index, "val", named)


def held_out(index: FrameIndex, pool: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """(N,) some of the `pool`, with every copy of a frame that is listed twice."""
    chosen = _whole_sequences(index, pool, fraction, seed)
    with_copies = pool & np.isin(index.files, index.files[chosen])
    return with_copies if with_copies.sum() < pool.sum() else chosen


def _whole_sequences(index: FrameIndex, pool: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """(N,) about `fraction` of the `pool`: whole sequences, or where there are not two, the last frames.

    Neighbouring frames are nearly the same, so a choice at random would flatter the score.
    """
    rows, wanted = np.flatnonzero(pool), max(1, round(fraction * pool.sum()))
    sequences, counts = np.unique(index.sequences[rows], return_counts=True)
    if len(sequences) < 2:
        return np.isin(np.arange(len(index)), rows[1:][-wanted:])
    order = np.random.default_rng(seed).permutation(len(sequences))
    order = order[np.argsort(counts[order] > 2 * wanted, kind="stable")][:-1]
    taken = order[: np.abs(np.cumsum(counts[order]) - wanted).argmin() + 1]
    return pool & np.isin(index.sequences, sequences[taken])

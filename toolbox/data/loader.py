"""Painting samples into batches, in this process or in workers."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from toolbox.data.painting import paint
from toolbox.data.sample import Sample
from toolbox.data.sampler import Draw, TrainSampler
from toolbox.data.samples import Samples
from toolbox.errors import UserError
from toolbox.structures.batch import Batch, Targets

ROW_BUCKET = 8
"""Targets are padded to a multiple of this many rows, which limits the shapes that a compiled loss meets."""


def collate(samples: Sequence[Sample]) -> Batch:
    count, (width, height) = len(samples), samples[0].size
    rows = -(-max(1, *(len(sample.boxes) for sample in samples)) // ROW_BUCKET) * ROW_BUCKET
    images = np.empty((count, height, width, 3), np.uint8)
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (count, rows, 1))
    labels = np.zeros((count, rows), np.int64)
    valid, ignore = np.zeros((2, count, rows), bool)
    for i, sample in enumerate(samples):
        paint(sample.plan, images[i])
        used = slice(len(sample.boxes))
        boxes[i, used], labels[i, used] = sample.boxes, sample.labels
        valid[i, used], ignore[i, used] = ~sample.ignore, sample.ignore
    targets = Targets(*map(torch.from_numpy, (boxes, labels, valid, ignore)))
    return Batch({"images": torch.from_numpy(images).permute(0, 3, 1, 2)}, targets, [s.meta for s in samples])


class Loader(Iterable[Batch]):
    def __init__(self, samples: Samples, draws: TrainSampler | list[list[Draw]], workers: int, pin: bool) -> None:
        workers = min(workers, len(draws))
        if workers:
            _use_one_thread()
        self.batches = DataLoader(
            _Batches(samples),
            batch_size=None,
            sampler=draws,  # type: ignore[arg-type]
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=_use_one_thread,
            pin_memory=pin,
            generator=torch.Generator(),  # else each pass would take a number from the run's own generator
        )

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.batches:
            if isinstance(batch, UserError):
                raise batch
            yield batch


class _Batches(Dataset[Batch | UserError]):
    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __getitem__(self, draws: list[Draw]) -> Batch | UserError:
        try:
            return collate([self.samples[draw] for draw in draws])
        except UserError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback


def _use_one_thread(_: int = 0) -> None:
    """OpenCV's thread pool does not survive a fork: touching it in the child hangs. So the parent stops it first."""
    if cv2.getNumThreads() > 1:
        cv2.setNumThreads(1)

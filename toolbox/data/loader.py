"""Turning samples into batches, in this process or in workers, and bringing them to the device."""

import gc
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from toolbox.data.device_painting import pack
from toolbox.data.painting import paint
from toolbox.data.sample import Sample
from toolbox.data.sampler import Draw, TrainSampler
from toolbox.errors import UserError
from toolbox.structures.batch import Batch, Targets
from toolbox.structures.process import Process

ROW_BUCKET = 8
"""Targets are padded to a multiple of this many rows, which limits the shapes that a compiled loss meets."""


def padded_targets(samples: Sequence[Any], unit_box: Sequence[float]) -> Targets:
    """From each sample's `boxes`, `labels`, `ignore` and `unlabelled`."""
    count = len(samples)
    rows = -(-max(1, *(len(sample.boxes) for sample in samples)) // ROW_BUCKET) * ROW_BUCKET
    boxes = np.tile(np.array(unit_box, np.float32), (count, rows, 1))
    labels = np.zeros((count, rows), np.int64)
    valid, ignore = np.zeros((2, count, rows), bool)
    for i, sample in enumerate(samples):
        used = slice(len(sample.boxes))
        boxes[i, used], labels[i, used] = sample.boxes, sample.labels
        valid[i, used], ignore[i, used] = ~sample.ignore, sample.ignore
    unlabelled = np.stack([sample.unlabelled for sample in samples])
    return Targets(*map(torch.from_numpy, (boxes, labels, valid, ignore, unlabelled)))


def collate(samples: Sequence[Sample], painted: bool = True) -> Batch:
    """Unless `painted`, the inputs are what `paint_batch` takes."""
    count, (width, height), targets = len(samples), samples[0].size, padded_targets(samples, (0, 0, 1, 1))
    meta = [sample.meta for sample in samples]
    if not painted:
        return Batch(pack([sample.plan for sample in samples]), targets, meta)
    images = np.empty((count, height, width, 3), np.uint8)
    for sample, image in zip(samples, images, strict=True):
        paint(sample.plan, image)
    return Batch({"images": torch.from_numpy(images).permute(0, 3, 1, 2)}, targets, meta)


class Loader(Iterable[Batch]):
    """`samples[draw]` gives a sample, and `stack` makes a batch of several.

    With a `painter`, which is `paint_batch` or its compiled form, pictures are painted on the device.
    """

    def __init__(
        self,
        samples: Any,
        draws: TrainSampler | list[list[Draw]],
        workers: int,
        process: Process,
        painter: Callable[..., torch.Tensor] | None = None,
        stack: Callable[[list[Any]], Batch] | None = None,
    ) -> None:
        self.samples, self.draws, self.process, self.painter = samples, draws, process, painter
        workers = min(workers, len(draws))
        if workers:
            _use_one_thread()
        self.batches = DataLoader(
            _Batches(samples, stack or partial(collate, painted=painter is None)),
            batch_size=None,
            sampler=draws,  # type: ignore[arg-type]
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=_start_worker,
            pin_memory=process.on_gpu,
            generator=torch.Generator(),  # else each pass would take a number from the run's own generator
        )

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        batches = self._on_device()
        for batch in _prefetched(batches, self.process.device) if self.process.on_gpu else batches:
            if self.painter:
                batch.inputs = {"images": self.painter(**batch.inputs)}
            yield batch

    def _on_device(self) -> Iterator[Batch]:
        for batch in self.batches:
            if isinstance(batch, UserError):
                raise batch
            yield batch.to(self.process.device)


def _prefetched(batches: Iterator[Batch], device: str) -> Iterator[Batch]:
    """Each batch is copied on a side stream while the GPU works on the one before."""
    side, main = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(side):
        ahead = next(batches, None)
    while (batch := ahead) is not None:
        main.wait_stream(side)
        for tensor in (*batch.inputs.values(), *batch.targets):
            tensor.record_stream(main)  # or its memory could be given to the next copy while still in use
        with torch.cuda.stream(side):
            ahead = next(batches, None)
        yield batch


class _Batches(Dataset[Batch | UserError]):
    def __init__(self, samples: Any, stack: Callable[[list[Any]], Batch]) -> None:
        self.samples, self.stack = samples, stack

    def __getitem__(self, draws: list[Draw]) -> Batch | UserError:
        try:
            return self.stack([self.samples[draw] for draw in draws])
        except UserError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback


def _start_worker(_: int) -> None:
    """A terminal or a scheduler signals every process, but the run still needs its workers to finish the step."""
    _use_one_thread()
    gc.freeze()  # a collection would write to every inherited object, and so copy its page
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        if (received := signal.sigtimedwait([signal.SIGTERM], 0.5)) and received.si_pid == parent:
            break
    os._exit(0)


def _use_one_thread() -> None:
    """OpenCV's thread pool does not survive a fork: touching it in the child hangs. So the parent stops it first."""
    if cv2.getNumThreads() > 1:
        cv2.setNumThreads(1)

"""Prediction from a checkpoint, or an exported file, alone."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from toolbox.config.plugins import import_plugins
from toolbox.config.settings import Augmenting, PredictSettings
from toolbox.data.threads import map_in_threads, read_ahead
from toolbox.errors import UserError, suggest
from toolbox.hardware import choose_device, prediction_precision
from toolbox.heap import keep_freed_memory
from toolbox.inference.augmenting import merge_parts
from toolbox.inference.detecting import Detect
from toolbox.inference.opening import model_of, open_weights
from toolbox.inference.prediction import Prediction
from toolbox.inference.runtimes import ONE_SIZE
from toolbox.inference.seams import Part
from toolbox.inference.sources import Found
from toolbox.inference.video import Video
from toolbox.registry import INPUTS, construct
from toolbox.structures.detections import Detections, View

OnError = Callable[[UserError], None] | None


class _Entry(NamedTuple):
    file: str | None
    item: Any
    """What `input.read` takes, or None if it cannot be read again."""
    source: Any = None
    frame: int | None = None


class Predictor:
    def __init__(
        self,
        checkpoint: str | Path,
        score_thr: float | None = None,
        device: str | None = None,
        batch_size: int = 8,
        plugin_dir: str | Path | Sequence[str | Path] | None = None,
        tta: bool = False,
        classes: str | Sequence[str] | None = None,
        tile: int | None = None,
        precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    ) -> None:
        """`checkpoint` is a path or URL, or an exported file. docs/python-api.md explains the rest."""
        if batch_size < 1:
            raise UserError("batch_size must be at least 1.")
        import_plugins(plugin_dir)
        self.saved = saved = open_weights(checkpoint)
        self.classes, self.class_ids, self.batch_size = saved.classes, saved.class_ids, batch_size
        device = "auto" if saved.is_exported and device in (None, "auto") else choose_device(device)
        if tta and saved.is_exported and not saved.preprocessing.get("rect"):
            raise UserError(ONE_SIZE)
        if saved.is_exported and precision != "auto":
            raise UserError("An export runs in the precision that it was made in. Leave out `precision`.")
        model = model_of(saved, checkpoint, device)
        keep_freed_memory(all_of_it=False)
        self.preprocessing = saved.preprocessing | ({} if tile is None else {"tile": tile or None})
        self.input = INPUTS.get(saved.kind)(self.preprocessing)
        self.thresholds, wanted = saved.score_thresholds(score_thr), [classes] if isinstance(classes, str) else classes
        for name in (name for name in wanted or () if name not in self.classes):
            raise UserError(f"The model has no class {name!r}. {suggest(name, self.classes)}")
        if wanted:
            self.thresholds = [
                own if name in wanted else 2 for name, own in zip(self.classes, self.thresholds, strict=True)
            ]
        self.views = construct(Augmenting, saved.meta.get("config", {}).get("tta", {})).views() if tta else [View()]
        # A view's vote counts even when it is below the threshold.
        lowest = min(*self.thresholds, saved.test_cfg["score_thr"] if tta else 1)
        settings = construct(PredictSettings, saved.test_cfg | {"score_thr": lowest})
        self.detect = Detect(model, settings, device, prediction_precision(precision, device))

    def __call__(self, images: Any, bgr: bool = False) -> list[Prediction]:
        """One prediction for each image: a path, a PIL image or an (H, W, 3) uint8 array, RGB unless `bgr`.

        A path may also be a folder, a pattern or a video. No pixels are kept, so `draw` reads them again.
        """

        def without_pixels(entry: _Entry, found: Detections) -> Prediction:
            painter = None if entry.item is None else partial(_draw, self.input, self.classes, entry.item, bgr)
            return replace(self._named(entry, found), painter=painter)

        return list(itertools.starmap(without_pixels, self._run(images, bgr, None)))

    def stream(self, images: Any, bgr: bool = False, on_error: OnError = None) -> Iterator[Prediction]:
        """As calling it, but one prediction at a time, so that memory stays flat. A number is a camera.

        With `on_error`, a file that cannot be read is passed to it and skipped.
        """
        painter = partial(_draw, self.input, self.classes, None, bgr)
        for entry, found in self._run(images, bgr, on_error):
            yield replace(self._named(entry, found), source=entry.source, painter=painter)

    def _named(self, entry: _Entry, found: Detections) -> Prediction:
        names: Any
        names, ids = ([table[label] for label in found.labels.tolist()] for table in (self.classes, self.class_ids))
        return Prediction(found.boxes, found.scores, found.labels, names, ids, entry.file, entry.frame)

    def _run(self, given: Any, bgr: bool, on_error: OnError) -> Iterator[tuple[_Entry, Detections]]:
        """Files are decoded in other threads, while the model works on those before them."""

        def read(entry: _Entry | UserError) -> _Entry | UserError:
            try:
                is_read = isinstance(entry, UserError) or entry.source is not None
                return entry if is_read else entry._replace(source=self.input.read(entry.item, bgr))  # type: ignore[union-attr]
            except UserError as error:
                return error

        is_single = isinstance(given, int) or self.input.is_single(given)
        if not is_single and not isinstance(given, Iterable):
            raise UserError(f"Cannot predict on a {type(given).__name__}. Give a path, a PIL image or an array.")
        items = [given] if is_single else given
        # The caller's iterator is only ever advanced in the caller's thread, and no further than one batch.
        is_listed, size = isinstance(items, list | tuple), self.batch_size
        if is_listed and any(map(_is_live, items)):
            size = 1
        entries = (entry for item in items for entry in self._entries(item, bgr, is_listed))
        first = list(itertools.islice(entries, 2 * is_listed * (size > 1)))
        rest = itertools.chain(first, entries)
        ready = map_in_threads(read, rest, size) if len(first) > 1 else map(read, rest)
        chunks = iter(lambda: list(itertools.islice(ready, size)), [])
        for chunk in chunks:
            for error in (entry for entry in chunk if isinstance(entry, UserError)):
                if on_error is None:
                    raise error
                on_error(error)
            sound = [entry for entry in chunk if not isinstance(entry, UserError)]
            yield from zip(sound, self._detect([entry.source for entry in sound]), strict=True)

    def _entries(self, item: Any, bgr: bool, is_kept: bool) -> Iterator[_Entry | UserError]:
        """`is_kept` is whether the caller holds on to `item` anyway."""
        try:
            if not isinstance(item, str | Path | int | Found):  # read at once: the caller may fill the same array again
                source = self.input.read(item, bgr)
                is_shared = not is_kept and isinstance(item, np.ndarray) and np.may_share_memory(source, item)
                yield _Entry(None, item if is_kept else None, source.copy() if is_shared else source)
                return
            named = [item] if isinstance(item, Found) else self.input.find(item)
        except UserError as error:
            yield error
            return
        for found in named:
            try:
                if isinstance(found.item, Video):
                    frames = iter(found.item) if found.item.is_live else read_ahead(iter(found.item), self.batch_size)
                    yield from (_Entry(found.file, None, pixels, frame) for frame, pixels in enumerate(frames))
                else:
                    yield _Entry(found.file, found.item)
            except UserError as error:
                yield error

    def _detect(self, sources: list[Any]) -> Iterator[Detections]:
        parts: list[list[Part]] = [[] for _ in sources]
        for view in self.views:
            for rows, batch in self.input.batches(sources, self.batch_size, view):
                for row, meta, own in zip(rows, batch.meta, self.detect(batch), strict=True):
                    parts[row].append((meta.window, own))
        return (merge_parts(own, self.detect.settings).passing(self.thresholds) for own in parts)


def _is_live(item: Any) -> bool:
    if isinstance(item, Found):
        return isinstance(item.item, Video) and item.item.is_live
    return isinstance(item, int) or (isinstance(item, str) and "://" in item)


def _draw(kind: Any, classes: Sequence[str], item: Any, bgr: bool, found: Prediction) -> Image.Image:
    return kind.draw(found.source if item is None else kind.read(item, bgr), found, classes)

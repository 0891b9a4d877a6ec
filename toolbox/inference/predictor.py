"""Prediction from a checkpoint, or an exported file, alone."""

import itertools
from collections import defaultdict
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
from toolbox.inference.augmenting import merge_views
from toolbox.inference.detecting import Detect
from toolbox.inference.opening import model_of, open_weights
from toolbox.inference.prediction import Prediction
from toolbox.inference.seams import Part, merge_tiles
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
        device = choose_device(device) if not saved.is_exported else device or "auto"
        model = model_of(saved, checkpoint, device)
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
        found = [self._found(item) for item in items] if isinstance(items, list | tuple) else None
        entries = (e for own in found or map(self._found, items) for each in own for e in self._entries(each, bgr))
        if found and len(found) == len(found[0]) == 1 and not isinstance(found[0][0].item, Video):
            chunks: Iterable[list[Any]] = [list(map(read, entries))]
        else:
            is_live = found and any(isinstance(own[0].item, Video) and own[0].item.is_live for own in found)
            size = 1 if is_live else self.batch_size
            ready = map(read, entries) if is_live else map_in_threads(read, entries, size)
            chunks = read_ahead(iter(lambda: list(itertools.islice(ready, size)), []))
        for chunk in chunks:
            for error in (entry for entry in chunk if isinstance(entry, UserError)):
                if on_error is None:
                    raise error
                on_error(error)
            sound = [entry for entry in chunk if not isinstance(entry, UserError)]
            yield from zip(sound, self._detect([entry.source for entry in sound]), strict=True)

    def _found(self, item: Any) -> list[Found]:
        if isinstance(item, str | Path | int):
            return self.input.find(item)
        return [item if isinstance(item, Found) else Found("", Path(), item)]

    def _entries(self, found: Found, bgr: bool) -> Iterator[_Entry | UserError]:
        try:
            if isinstance(found.item, Video):
                yield from (_Entry(found.file, None, pixels, frame) for frame, pixels in enumerate(found.item))
            elif found.file:
                yield _Entry(found.file, found.item)
            else:  # read at once, since the caller may fill the same array again
                item = found.item.copy() if isinstance(found.item, np.ndarray) and bgr else found.item
                yield _Entry(None, found.item, self.input.read(item, bgr))
        except UserError as error:
            yield error

    def _detect(self, sources: list[Any]) -> Iterator[Detections]:
        views: list[list[Detections]] = [[] for _ in sources]
        for view in self.views:
            parts: dict[int, list[Part]] = defaultdict(list)
            for rows, batch in self.input.batches(sources, self.batch_size, view):
                for row, meta, own in zip(rows, batch.meta, self.detect(batch), strict=True):
                    parts[row].append((meta.window, own))
            for row, tiles in parts.items():
                views[row].append(merge_tiles(tiles, self.detect.settings.nms_iou))
        merged = (merge_views(own, self.detect.settings) if len(own) > 1 else own[0] for own in views)
        return (detections.passing(self.thresholds) for detections in merged)


def _draw(kind: Any, classes: Sequence[str], item: Any, bgr: bool, found: Prediction) -> Image.Image:
    return kind.draw(found.source if item is None else kind.read(item, bgr), found, classes)

"""Prediction from a checkpoint alone."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from toolbox.checkpoint import load_checkpoint
from toolbox.config.plugins import import_plugins, import_shipped
from toolbox.config.settings import Augmenting, PredictSettings
from toolbox.data.framing import Framing
from toolbox.data.images import read_image
from toolbox.data.loader import collate
from toolbox.data.pipeline import Pipeline
from toolbox.data.sample import Context, Sample
from toolbox.errors import UserError
from toolbox.hardware import choose_device
from toolbox.inference.augmenting import merge_views
from toolbox.inference.detecting import Detect
from toolbox.models.weights import restore_model
from toolbox.registry import construct
from toolbox.structures.batch import Batch
from toolbox.structures.detections import Detections, View
from toolbox.structures.geometry import Size
from toolbox.structures.plan import Pixels

Picture = str | Path | np.ndarray | Image.Image


@dataclass(frozen=True)
class Prediction(Detections):
    """One image's objects, best first. Boxes are xyxy in its own pixels."""

    names: list[str]
    class_ids: list[int | str]
    """The ids that the training data gave these classes."""
    file: str | None

    def to_dict(self) -> dict[str, Any]:
        boxes, scores = self.boxes.astype(float).round(2), self.scores.astype(float).round(5)
        return {"file": self.file, "boxes": boxes.tolist(), "scores": scores.tolist(), "names": self.names}


class Predictor:
    def __init__(
        self,
        checkpoint: str | Path,
        score_thr: float | None = None,
        device: str | None = None,
        batch_size: int = 8,
        plugin_dir: str | Path | Sequence[str | Path] | None = None,
        tta: bool = False,
    ) -> None:
        """`checkpoint` is a path or URL. `plugin_dir` names the plugins that its model needs.

        Without `score_thr`, each class has the threshold that gave its best F1 in validation. With `tta`, each
        image is seen in the views of its run's config.
        """
        import_plugins(plugin_dir)
        saved = load_checkpoint(checkpoint)
        import_shipped(saved.plugins)
        model = restore_model(saved, checkpoint)
        self.classes, self.class_ids, self.batch_size = saved.classes, saved.class_ids, batch_size
        self.preprocessing, self.framing = saved.preprocessing, Framing.of(saved.preprocessing)
        self.intensity_range = saved.preprocessing.get("intensity_range")
        self.pipeline = Pipeline(saved.preprocessing["pipeline"])
        self.thresholds = saved.score_thresholds(score_thr)
        self.views = construct(Augmenting, saved.meta.get("config", {}).get("tta", {})).views() if tta else [View()]
        # A view's vote counts even when it is below the threshold.
        lowest = min(*self.thresholds, saved.test_cfg["score_thr"] if tta else 1)
        settings = construct(PredictSettings, saved.test_cfg | {"score_thr": lowest})
        self.detect = Detect(model, settings, choose_device(device), "fp32")

    def __call__(self, images: Picture | Iterable[Picture], bgr: bool = False) -> list[Prediction]:
        """One prediction for each image: a path, a PIL image or an (H, W, 3) uint8 array, RGB unless `bgr`."""
        single = isinstance(images, str | Path | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4)
        pictures: Any = [images] if single else images
        named = ((str(item) if isinstance(item, str | Path) else None, self.read(item, bgr)) for item in pictures)
        return [prediction for prediction, _ in self.stream(named)]

    def read(self, picture: Picture, bgr: bool = False) -> np.ndarray:
        """(H, W, 3) uint8 BGR pixels, read as the model's training images were."""
        if isinstance(picture, str | Path):
            return read_image(picture, self.intensity_range)
        return _pixels(picture, bgr)

    def stream(self, images: Iterable[tuple[str | None, np.ndarray]]) -> Iterator[tuple[Prediction, np.ndarray]]:
        """Predictions for (file, BGR pixels) pairs, each with its pixels. Only one batch is held at a time."""
        images = iter(images)
        while chunk := list(itertools.islice(images, self.batch_size)):
            for (file, pixels), found in zip(chunk, self._detect([pixels for _, pixels in chunk]), strict=True):
                names, ids = ([table[label] for label in found.labels] for table in (self.classes, self.class_ids))
                yield Prediction(found.boxes, found.scores, found.labels, names, ids, file), pixels  # type: ignore[arg-type]

    def batch(self, pictures: Sequence[np.ndarray], canvas: Size, view: View = View()) -> Batch:
        """The model's input, for BGR pixels that `framing` gives the same `canvas`."""
        framing, pipeline = self.framing.scaled(view.scale), self.pipeline.seen_in(view)

        def prepare(source: Pixels) -> Sample:
            context = Context(
                canvas, np.random.default_rng(0), True, lambda _: Sample.of(source), framing.frame(source.size)
            )
            return pipeline(Sample.of(source), context)

        return collate([prepare(Pixels(pixels)) for pixels in pictures])

    def _detect(self, pictures: list[np.ndarray]) -> Iterator[Detections]:
        found: list[list[Detections]] = [[] for _ in pictures]
        for view in self.views:
            for canvas, rows in self.framing.scaled(view.scale).groups(Pixels(p).size for p in pictures).items():
                for row, own in zip(
                    rows, self.detect(self.batch([pictures[i] for i in rows], canvas, view)), strict=True
                ):
                    found[row].append(own)
        merged = (merge_views(views, self.detect.settings) if len(views) > 1 else views[0] for views in found)
        return (detections.passing(self.thresholds) for detections in merged)


def _pixels(picture: np.ndarray | Image.Image, bgr: bool) -> np.ndarray:
    if isinstance(picture, Image.Image):
        if picture.mode.startswith(("I", "F")):
            raise UserError(f"A PIL image of mode {picture.mode} has more than 8 bits a channel. Pass its path.")
        upright = ImageOps.exif_transpose(picture).convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        picture, bgr = np.asarray(on_white.convert("RGB")), False
    if (
        not isinstance(picture, np.ndarray)
        or picture.dtype != np.uint8
        or picture.shape[2:] != (3,)
        or not picture.size
    ):
        kind = f"{picture.shape} {picture.dtype} array" if isinstance(picture, np.ndarray) else type(picture).__name__
        raise UserError(f"Cannot predict on a {kind}. Give a path, a PIL image or an (H, W, 3) uint8 array.")
    return np.ascontiguousarray(picture if bgr else picture[..., ::-1])

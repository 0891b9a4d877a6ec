"""Images as a predictor's input. Another kind of input registers a class with the same public methods."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from toolbox.data.framing import Framing
from toolbox.data.images import EXTENSIONS, KNOWN_EXTENSIONS, is_image, read_image
from toolbox.data.loader import collate
from toolbox.data.pipeline import Pipeline
from toolbox.data.sample import Context, Sample
from toolbox.errors import UserError, listing
from toolbox.registry import INPUTS
from toolbox.report.drawing import draw_boxes, scored_captions
from toolbox.structures.batch import Batch
from toolbox.structures.detections import Detections, View
from toolbox.structures.geometry import Size
from toolbox.structures.plan import Pixels

Picture = str | Path | np.ndarray | Image.Image


@INPUTS.register_module("images")
class ImageInput:
    def __init__(self, preprocessing: Mapping[str, Any]) -> None:
        self.framing, self.intensity_range = Framing.of(preprocessing), preprocessing.get("intensity_range")
        self.pipeline = Pipeline(preprocessing["pipeline"])

    def is_single(self, given: Any) -> bool:
        return isinstance(given, str | Path | Image.Image) or (isinstance(given, np.ndarray) and given.ndim < 4)

    def find(self, source: str) -> Iterable[tuple[str, Path, Any]]:
        """What a command's `source` holds: each one's name, its picture's name, and what `read` takes."""
        path = Path(source)
        if path.is_file():
            if path.suffix.lower() not in KNOWN_EXTENSIONS:
                raise UserError(f"{source} is not an image. Give one of: {listing(sorted(EXTENSIONS), 20)}.")
            return [(source, Path(path.name), source)]
        if not path.is_dir():
            raise UserError(f"There is no image or folder {source}. Check the path.")
        if not (files := [file for file in sorted(path.rglob("*")) if is_image(file)]):
            raise UserError(f"{source} holds no images. These are read: {listing(sorted(EXTENSIONS), 20)}.")
        return [(str(file), file.relative_to(path), file) for file in files]

    def read(self, picture: Picture, bgr: bool = False) -> np.ndarray:
        """(H, W, 3) uint8 BGR pixels, read as the model's training images were."""
        return as_pixels(picture, bgr, self.intensity_range)

    def batches(self, pictures: Sequence[np.ndarray], view: View = View()) -> Iterator[tuple[list[int], Batch]]:
        """The model's inputs, each with the positions of its pictures."""
        framing, pipeline = self.framing.scaled(view.scale), self.pipeline.seen_in(view)

        def prepare(source: Pixels, canvas: Size) -> Sample:
            context = Context(
                canvas, np.random.default_rng(0), True, lambda _: Sample.of(source), framing.frame(source.size)
            )
            return pipeline(Sample.of(source), context)

        sources = list(map(Pixels, pictures))
        for canvas, rows in framing.groups(source.size for source in sources).items():
            yield rows, collate([prepare(sources[row], canvas) for row in rows])

    def draw(self, pixels: np.ndarray, found: Detections, classes: Sequence[str]) -> Image.Image:
        return draw_boxes(pixels, found.boxes, found.labels, scored_captions(found, classes))


def as_pixels(picture: Picture, bgr: bool, intensity_range: Sequence[float] | None = None) -> np.ndarray:
    if isinstance(picture, str | Path):
        return read_image(picture, intensity_range)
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

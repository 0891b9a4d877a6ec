"""Images as a predictor's input. Another kind of input registers a class with the same public methods."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from toolbox.data.framing import Framing
from toolbox.data.images import EXTENSIONS, KNOWN_EXTENSIONS, read_image
from toolbox.data.loader import collate
from toolbox.data.pipeline import Pipeline
from toolbox.data.sample import Context, Sample
from toolbox.data.tiling import Tiling, cut
from toolbox.errors import FileError, UserError
from toolbox.inference import video
from toolbox.inference.sources import Found, find_files
from toolbox.inference.video import Video
from toolbox.registry import INPUTS, construct, under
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
        self.pipeline, tile = Pipeline(preprocessing["pipeline"]), preprocessing.get("tile")
        with under("tile"):
            self.tiling = construct(Tiling, tile if isinstance(tile, dict) else {"size": tile}) if tile else None

    def is_single(self, given: Any) -> bool:
        return isinstance(given, str | Path | Image.Image) or (isinstance(given, np.ndarray) and given.ndim < 4)

    def find(self, source: str | Path | int) -> list[Found]:
        """What a name holds. A number is a camera."""
        if isinstance(source, int) or "://" in str(source):
            live = Video(source if isinstance(source, int) else str(source))
            return [Found(live.name, Path("camera.mp4"), live)]
        return [
            Found(file, name.with_suffix(".mp4"), Video(str(path)))
            if name.suffix.lower() in video.EXTENSIONS
            else Found(file, name if name.suffix.lower() in EXTENSIONS else name.with_name(f"{name.name}.jpg"), path)
            for file, name, path in find_files(source, KNOWN_EXTENSIONS | video.EXTENSIONS, "images or videos")
        ]

    def read(self, picture: Picture, bgr: bool = False) -> np.ndarray:
        """(H, W, 3) uint8 BGR pixels, read as the model's training images were."""
        return as_pixels(picture, bgr, self.intensity_range)

    def batches(
        self, pictures: Sequence[np.ndarray], most: int, view: View = View()
    ) -> Iterator[tuple[list[int], Batch]]:
        """The model's inputs, each with the positions of the pictures that it holds, or holds tiles of."""
        framing, pipeline, samples = self.framing.scaled(view.scale), self.pipeline.seen_in(view), []
        for row, source in enumerate(map(Pixels, pictures)):
            tiles = (
                [cut(Sample.of(source), window) for window in self.tiling.windows(source.size)] if self.tiling else []
            )
            samples += [(row, sample) for sample in tiles or [Sample.of(source)]]

        def prepare(sample: Sample, canvas: Size) -> Sample:
            return pipeline(
                sample, Context(canvas, np.random.default_rng(0), True, lambda _: sample, framing.frame(sample.size))
            )

        for canvas, places in framing.groups(sample.size for _, sample in samples).items():
            for start in range(0, len(places), most):
                own = [samples[place] for place in places[start : start + most]]
                yield [row for row, _ in own], collate([prepare(sample, canvas) for _, sample in own])

    def draw(self, pixels: np.ndarray, found: Detections, classes: Sequence[str]) -> Image.Image:
        return draw_boxes(pixels, found.boxes, found.labels, scored_captions(found, classes))


def as_pixels(picture: Picture, bgr: bool, intensity_range: Sequence[float] | None = None) -> np.ndarray:
    if isinstance(picture, str | Path):
        return read_image(picture, intensity_range)
    if isinstance(picture, Image.Image):
        if picture.mode.startswith(("I", "F")):
            raise UserError(f"A PIL image of mode {picture.mode} has more than 8 bits a channel. Pass its path.")
        try:
            upright = ImageOps.exif_transpose(picture).convert("RGBA")
        except OSError as error:
            raise FileError(getattr(picture, "filename", "") or "a PIL image", str(error)) from None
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

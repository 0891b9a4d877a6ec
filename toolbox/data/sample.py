"""What a transform works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from toolbox.data.painting import paint
from toolbox.structures.detections import ImageMeta
from toolbox.structures.geometry import Size, clip_boxes, placement, transform_boxes
from toolbox.structures.plan import Pixels, Plan, Source


@dataclass
class Sample:
    """One picture and its objects. Transforms change it in place."""

    plan: Plan
    meta: ImageMeta
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    """(N, 4) float32, xyxy pixels of the picture."""
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    ignore: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """(N,) regions that are neither object nor background."""
    is_mosaic: bool = False
    unlabelled: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """(C,) classes whose objects may be in the picture without a box. Empty if the data labels them all."""

    @classmethod
    def of(cls, source: Source) -> "Sample":
        """An untransformed image, as yet without objects."""
        return cls(Plan.of(source), ImageMeta(0, "", source.size, placement(1, 1)))

    @property
    def size(self) -> Size:
        return self.plan.size

    @property
    def image(self) -> np.ndarray:
        """(H, W, 3) uint8 BGR pixels, painted now. Edit them in place, or assign new ones."""
        self.image = pixels = paint(self.plan)
        return pixels

    @image.setter
    def image(self, pixels: np.ndarray) -> None:
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
            raise ValueError(f"An image must be (H, W, 3) uint8, not {pixels.shape} {pixels.dtype}.")
        self.plan = Plan.of(Pixels(np.ascontiguousarray(pixels)))

    def flatten(self) -> None:
        """Paint what has been planned so far into a single layer."""
        self.image = paint(self.plan)

    def warp(self, matrix: np.ndarray, size: Size, pixel_matrix: np.ndarray | None = None) -> None:
        """Move the picture and its boxes onto a canvas of `size`. Boxes that leave it are dropped.

        `pixel_matrix` is for resizes whose pixels land on whole numbers while their boxes do not.
        """
        pixel_matrix = matrix if pixel_matrix is None else pixel_matrix
        while (plan := self.plan.warped(pixel_matrix, size)) is None:
            self.flatten()
        self.plan, meta = plan, self.meta
        self.meta = ImageMeta(meta.position, meta.file, meta.size, matrix @ meta.matrix, meta.window)
        self.boxes = boxes = clip_boxes(transform_boxes(self.boxes, matrix), size)
        self.keep((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))

    def keep(self, mask: np.ndarray) -> None:
        """Keep the objects that `mask` selects."""
        rows = np.flatnonzero(mask)
        if len(rows) < len(self.boxes):
            self.boxes, self.labels, self.ignore = self.boxes.take(rows, 0), self.labels[rows], self.ignore[rows]

    def add_objects(self, others: Sequence["Sample"]) -> None:
        samples = [self, *others]
        self.boxes = np.concatenate([sample.boxes for sample in samples])
        self.labels = np.concatenate([sample.labels for sample in samples])
        self.ignore = np.concatenate([sample.ignore for sample in samples])
        for other in others:
            if len(other.unlabelled):
                self.unlabelled = self.unlabelled | other.unlabelled


@dataclass(frozen=True)
class Context:
    """What a transform may depend on."""

    size: Size
    """The input size of this batch."""
    rng: np.random.Generator
    """Seeded by the run's seed and the draw's number."""
    last_phase: bool
    another: Callable[[bool], Sample]
    """Draws another untransformed image; if passed True, one that has objects."""
    frame: Size | None = None
    """What a letterbox fits the picture inside, where that is not the input size."""


Transform = Callable[[Sample, Context], Sample]

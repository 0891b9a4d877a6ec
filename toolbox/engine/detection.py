"""Running a model over a split, on every rank."""

import copy
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mmengine import dist

from toolbox.config.settings import PredictSettings
from toolbox.console import track
from toolbox.evaluation.scoring import Scorer
from toolbox.inference.augmenting import merge_parts
from toolbox.inference.detecting import Detect, Observer
from toolbox.inference.seams import Part
from toolbox.structures.detections import Detections, View
from toolbox.structures.process import Process

_SAMPLE_BATCHES = 8


@dataclass(frozen=True)
class Detection:
    settings: PredictSettings
    device: str
    precision: str

    def of_split(
        self, model: Any, batches: Iterable[Any], count: int, observe: Observer | None = None
    ) -> dict[int, Detections]:
        """Each image's detections in source coordinates, by its position in the split. Whole on rank 0 only."""
        return self._merged(self._parts(model, batches, count, observe))

    def of_views(self, model: Any, data: Any, split: str, process: Process, views: list[View]) -> dict[int, Detections]:
        """As `of_split`, with test-time augmentation if there are several `views`."""
        loaders = (data.eval_loader(split, process, view=view) for view in views)
        return self._merged([part for loader in loaders for part in self._parts(model, loader, len(loader), None)])

    def _parts(
        self, model: Any, batches: Iterable[Any], count: int, observe: Observer | None
    ) -> list[tuple[int, Part]]:
        detect = Detect(copy.deepcopy(model), self.settings, self.device, self.precision)
        own = [
            (meta.position, (meta.window, item))
            for batch in track(batches, "Detecting", count)
            for meta, item in zip(batch.meta, detect(batch, observe), strict=True)
        ]
        return list(itertools.chain.from_iterable(dist.gather_object(own) or []))

    def _merged(self, parts: list[tuple[int, Part]]) -> dict[int, Detections]:
        by_image = defaultdict(list)
        for image, part in parts:
            by_image[image].append(part)
        images = track(sorted(by_image), "Joining", len(by_image))
        return {image: merge_parts(by_image[image], self.settings) for image in images}

    def guess_seconds(self, model: Any, loader: Any, scorer: Scorer, deadline: float) -> float:
        """How long detecting and scoring a split will take: from its first batches, of which one only warms up."""
        marks: list[float] = []
        counts: list[int] = []

        def sample() -> Iterator[Any]:
            for batch in itertools.islice(loader, _SAMPLE_BATCHES):
                yield batch
                marks.append(time.perf_counter())
                counts.append(len(batch))
                if len(marks) > 1 and marks[-1] > deadline:
                    return

        began = time.perf_counter()
        found = self.of_split(model, sample(), _SAMPLE_BATCHES)
        if not marks:
            return 0
        image_seconds = (marks[-1] - marks[0]) / max(1, sum(counts[1:]))
        scoring = time.perf_counter()
        if dist.is_main_process():
            scorer.score(dict(zip(range(len(scorer.index)), itertools.cycle(found.values()))))
        rest = sum(map(len, loader.draws)) - counts[0]
        return marks[0] - began + image_seconds * rest + time.perf_counter() - scoring

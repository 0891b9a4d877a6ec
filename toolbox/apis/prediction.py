"""Prediction on files: pictures or video, predictions.json, and labels."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from toolbox.apis.labelling import FORMATS
from toolbox.console import log, track
from toolbox.data.formats.walking import PICTURES
from toolbox.data.threads import map_in_threads
from toolbox.errors import DetboxError, UserError, listing
from toolbox.files import JsonList, claim_numbered, make_dir, signature
from toolbox.inference.prediction import Prediction
from toolbox.inference.predictor import Predictor
from toolbox.inference.sources import Found, root_of
from toolbox.inference.video import Video

_RESULTS = "predictions.json"


def predict_files(
    predictor: Predictor,
    source: str | Sequence[str],
    out_dir: str | Path | None = None,
    pictures: bool = True,
    labels: str | None = None,
) -> Path:
    """Run on whatever `source` names, and return the folder of results, which mirrors the source's."""
    if labels and predictor.saved.kind != "images":
        raise UserError("--labels is for 2D detectors. predictions.json has the 3D boxes.")
    found = _find(predictor, [source] if isinstance(source, str) else source)
    folder, unreadable = _output_folder(out_dir, found if pictures else []), list[UserError]()
    _keep_other_results(folder / _RESULTS, {each.file for each in found})
    lengths = [each.item.length() if isinstance(each.item, Video) else 1 for each in found]
    total = None if None in lengths else sum(filter(None, lengths))
    with ExitStack() as stack:
        writer = _Writer(folder, {each.file: each for each in found}, pictures, stack)
        writer.labels = labels and FORMATS[labels](folder, predictor.classes, predictor.class_ids, stack)
        written = map_in_threads(
            writer.write, predictor.stream(found, on_error=unreadable.append), 4 if total else 0, 1
        )
        stack.callback(written.close)  # type: ignore[attr-defined]
        try:
            for _ in track(written, "Predicting", total):
                pass
        except KeyboardInterrupt:
            if total:  # for a camera, that is the usual end
                log.info(f"What has been found so far is in {folder}")
                raise
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error.strerror or error}.") from None
    if count := writer.results.count:
        log.info(f"Found {writer.objects} objects in {count} images. The results are in {folder}")
    if unreadable:
        kind = DetboxError if count else UserError
        raise kind(f"{len(unreadable)} files could not be read:\n  " + listing(unreadable, 20, "\n  "))
    return folder


class _Writer:
    """Its work is done in one other thread, in order, which Ctrl-C does not cut short."""

    def __init__(self, folder: Path, found: dict[str, Found], pictures: bool, stack: ExitStack) -> None:
        self.folder, self.found, self.pictures, self.objects = folder, found, pictures, 0
        self.results = stack.enter_context(JsonList(folder / _RESULTS))
        self.record = stack.enter_context((folder / PICTURES).open("a", encoding="utf-8", buffering=1))
        self.labels: Any = None
        self.video: tuple[Any, Path] | None = None
        stack.callback(self._end_video)

    def write(self, prediction: Prediction) -> None:
        found = self.found[str(prediction.file)]
        if self.pictures:
            picture, target = prediction.draw(), self.folder / found.name
            make_dir(target.parent)
            if prediction.frame is None:
                picture.save(target, quality=90, compress_level=1)
                print(_entry(target), file=self.record)
            else:
                self._add_frame(np.asarray(picture), target, found.item.rate, is_first=not prediction.frame)
        if self.labels:
            print(_entry(self.labels.add(prediction, found.name)), file=self.record)
        self.results.add(prediction.to_dict())
        self.objects += len(prediction)

    def _add_frame(self, pixels: np.ndarray, target: Path, rate: float, is_first: bool) -> None:
        if is_first or not self.video:
            self._end_video()
            self.size = pixels.shape[1::-1]
            self.video = (
                cv2.VideoWriter(str(target.resolve()), cv2.VideoWriter.fourcc(*"mp4v"), rate, self.size),
                target,
            )
            if not self.video[0].isOpened():
                raise UserError(f"Cannot write the video {target}. Name another --out-dir, or pass --no-pictures.")
        self.video[0].write(cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), self.size))

    def _end_video(self) -> None:
        if self.video:
            self.video[0].release()
            print(_entry(self.video[1]), file=self.record)
        self.video = None


def _find(predictor: Predictor, sources: Sequence[str]) -> list[Found]:
    """Each file once, and with a name of its own."""
    places = [Path(source).resolve() for source in sources]
    roots = [place if place.is_dir() else place.parent for place in places]
    common = os.path.commonpath(roots) if len({root.anchor for root in roots}) == 1 else ""
    found, taken = dict[str, Found](), set[str]()
    for source, root in zip(sources, roots, strict=True):
        own = predictor.input.find(int(source) if source.isdecimal() and not Path(source).exists() else source)
        above = root.relative_to(common or root.anchor) if root.exists() else Path()
        for each in _without_ours(own, root_of(Path(source).expanduser())):
            name = next(name for name in _numbered(above / each.name) if str(name).casefold() not in taken)
            taken.add(str(name).casefold())
            is_twin = each.file in found and isinstance(each.item, Video) and each.item != found[each.file].item
            file = (
                f"{each.file} ({len(found) + 1})" if is_twin else each.file
            )  # addresses are shown without their query
            found.setdefault(file, each._replace(file=file, name=name))
    return list(found.values())


def _numbered(name: Path) -> Iterator[Path]:
    yield name
    yield from (name.with_stem(f"{name.stem}_{number}") for number in itertools.count(2))


def _without_ours(found: list[Found], source: Path) -> list[Found]:
    ours = {entry for record in source.rglob(PICTURES) if record.parent != source for entry in _written(record.parent)}
    kept = [each for each in found if _entry(Path(each.file)) not in ours] if ours else found
    if not kept:
        raise UserError(f"{source} holds no images but earlier predictions. Name another folder.")
    if len(kept) < len(found):
        log.info(f"{len(found) - len(kept)} pictures in {source} are earlier predictions, and are left out.")
    return kept


def _output_folder(named: str | Path | None, found: Sequence[Found]) -> Path:
    """Only the pictures of an earlier prediction are ever replaced, and only in a folder that the user names."""
    if named is None:
        return claim_numbered(Path("predictions"))
    folder = Path(named).expanduser()
    sources, ours = {Path(each.file).resolve() for each in found}, _written(folder)
    for target in (folder / each.name for each in found):
        if target.resolve() in sources or (target.exists() and _entry(target) not in ours):
            raise UserError(f"The results would overwrite {target}. Name another --out-dir.")
    return make_dir(folder)


class _Result(msgspec.Struct):
    file: str


def _keep_other_results(file: Path, sources: set[str]) -> None:
    """It is replaced only if all that it lists is done again."""
    if not file.exists():
        return
    with suppress(msgspec.DecodeError):
        if all(result.file in sources for result in msgspec.json.decode(file.read_bytes(), type=list[_Result])):
            return
    kept = file.rename(next(name for name in _numbered(file) if not name.exists()))
    log.info(f"The earlier {file.name} is about other files, and is now {kept}")


def _entry(picture: Path) -> str:
    return ascii((str(picture.resolve()), signature(str(picture))))


def _written(folder: Path) -> set[str]:
    record = folder / PICTURES
    return set(record.read_text(encoding="utf-8").splitlines()) if record.exists() else set()

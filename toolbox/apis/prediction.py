"""Prediction on files: pictures and predictions.json."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from toolbox.console import log, track
from toolbox.data.images import EXTENSIONS, KNOWN_EXTENSIONS, is_image
from toolbox.errors import DetboxError, UserError, listing
from toolbox.files import claim_numbered, make_dir, signature, write_json
from toolbox.inference.predictor import Predictor
from toolbox.report.drawing import draw_boxes, scored_captions

_RESULTS = "predictions.json"
_WRITTEN = ".detbox-pictures"
"""Lists the pictures that were written to a folder, each with its signature."""


def predict_files(predictor: Predictor, source: str, out_dir: str | Path | None = None) -> Path:
    """Run on an image or a folder of them, and return the folder of results, which mirrors the source's."""
    files = _list_images(source)
    folder = _output_folder(out_dir, files)
    unreadable: list[UserError] = []

    def readable() -> Iterator[tuple[str, np.ndarray]]:
        for file in files:
            try:
                yield file, predictor.read(file)
            except UserError as error:
                unreadable.append(error)

    results = []
    try:
        for prediction, pixels in track(predictor.stream(readable()), "Predicting", len(files)):
            captions = scored_captions(prediction, predictor.classes)
            target = folder / files[str(prediction.file)]
            make_dir(target.parent)
            draw_boxes(pixels, prediction.boxes, prediction.labels, captions).save(target, quality=90)
            with (folder / _WRITTEN).open("a", encoding="utf-8") as written:
                print(_entry(target), file=written)
            results.append(prediction.to_dict())
    finally:
        write_json(folder / _RESULTS, results)
    objects = sum(len(result["names"]) for result in results)
    log.info(f"Found {objects} objects in {len(results)} images. The pictures and {_RESULTS} are in {folder}")
    if unreadable:
        kind = DetboxError if results else UserError
        raise kind(f"{len(unreadable)} images were skipped:\n  " + listing(unreadable, 20, "\n  "))
    return folder


def _list_images(source: str) -> dict[str, Path]:
    """Each file as the user would name it, and its name within the results."""
    path = Path(source)
    if path.is_file():
        if path.suffix.lower() not in KNOWN_EXTENSIONS:
            raise UserError(f"{source} is not an image. Give one of: {listing(sorted(EXTENSIONS), 20)}.")
        return {source: Path(path.name)}
    if not path.is_dir():
        raise UserError(f"There is no image or folder {source}. Check the path.")
    found = [file for file in sorted(path.rglob("*")) if is_image(file)]
    ours = {entry for record in path.rglob(_WRITTEN) if record.parent != path for entry in _written(record.parent)}
    files = [file for file in found if _entry(file) not in ours] if ours else found
    if len(files) < len(found):
        log.info(f"{len(found) - len(files)} pictures in {source} are earlier predictions, and are left out.")
    if not files:
        raise UserError(f"{source} holds no images. These are read: {listing(sorted(EXTENSIONS), 20)}.")
    return {str(file): file.relative_to(path) for file in files}


def _output_folder(named: str | Path | None, files: dict[str, Path]) -> Path:
    """Only the pictures of an earlier prediction are ever replaced, and only in a folder that the user names."""
    if named is None:
        return claim_numbered(Path("predictions"))
    folder = Path(named)
    sources, ours = {Path(file).resolve() for file in files}, _written(folder)
    for target in (folder / name for name in files.values()):
        if target.resolve() in sources or (target.exists() and _entry(target) not in ours):
            raise UserError(f"The results would overwrite {target}. Name another --out-dir.")
    return make_dir(folder)


def _entry(picture: Path) -> str:
    return ascii((str(picture.resolve()), signature(str(picture))))


def _written(folder: Path) -> set[str]:
    record = folder / _WRITTEN
    return set(record.read_text(encoding="utf-8").splitlines()) if record.exists() else set()

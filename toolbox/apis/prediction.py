"""Prediction on files: pictures and predictions.json."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolbox.console import log, track
from toolbox.errors import DetboxError, UserError, listing
from toolbox.files import claim_numbered, make_dir, signature, write_json
from toolbox.inference.predictor import Predictor

_RESULTS = "predictions.json"
_WRITTEN = ".detbox-pictures"
"""Lists the pictures that were written to a folder, each with its signature."""


def predict_files(predictor: Predictor, source: str, out_dir: str | Path | None = None) -> Path:
    """Run on an image or a folder of them, and return the folder of results, which mirrors the source's."""
    found = _without_ours(list(predictor.input.find(source)), Path(source))
    files = {file: name for file, name, _ in found}
    folder = _output_folder(out_dir, files)
    unreadable: list[UserError] = []

    def readable() -> Iterator[tuple[str, Any]]:
        for file, _, item in found:
            try:
                yield file, predictor.input.read(item)
            except UserError as error:
                unreadable.append(error)

    results = []
    try:
        for prediction, pixels in track(predictor.stream(readable()), "Predicting", len(files)):
            target = folder / files[str(prediction.file)]
            make_dir(target.parent)
            predictor.input.draw(pixels, prediction, predictor.classes).save(target, quality=90)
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


def _without_ours(found: list[tuple[str, Path, Any]], source: Path) -> list[tuple[str, Path, Any]]:
    ours = {entry for record in source.rglob(_WRITTEN) if record.parent != source for entry in _written(record.parent)}
    kept = [entry for entry in found if _entry(Path(entry[0])) not in ours] if ours else found
    if not kept:
        raise UserError(f"{source} holds no images but earlier predictions. Name another folder.")
    if len(kept) < len(found):
        log.info(f"{len(found) - len(kept)} pictures in {source} are earlier predictions, and are left out.")
    return kept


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

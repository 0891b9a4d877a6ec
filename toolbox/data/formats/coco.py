"""COCO: a JSON file for each split."""

import codecs
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from toolbox.data.formats.builder import IndexBuilder
from toolbox.errors import UserError, listing
from toolbox.registry import FORMATS
from toolbox.structures.index import Index


class _Image(msgspec.Struct):
    id: int | str
    file_name: str = ""
    width: float = 0
    height: float = 0


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | int = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _File(msgspec.Struct):
    """Only these fields are decoded, so polygons cost no memory."""

    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] | None = None


@FORMATS.register_module()
@dataclass(frozen=True)
class COCO:
    """`annotations/instances_SPLIT.json` with the images in `SPLIT/`, or one such file."""

    def splits(self, root: Path) -> dict[str, Callable[[], Index]]:
        if root.is_file():
            return {_split_name(root): partial(_read, root)} if root.suffix.lower() == ".json" else {}
        patterns = ("annotations/image_info_*.json", "annotations/instances_*.json", "instances_*.json")
        return {_split_name(file): partial(_read, file) for pattern in patterns for file in root.glob(pattern)}


def _split_name(file: Path) -> str:
    return file.stem.removeprefix("instances_").removeprefix("image_info_")


def _image_folder(file: Path, example: str) -> Path:
    split = _split_name(file).replace("test-dev", "test")
    folders = [base / inner for base in file.parents[:2] for inner in (split, f"images/{split}", "images", "")]
    return next((folder for folder in folders if (folder / example).is_file()), file.parent.parent / split)


def _read(file: Path) -> Index:
    try:
        content = msgspec.json.decode(file.read_bytes().removeprefix(codecs.BOM_UTF8), type=_File)
    except msgspec.DecodeError as error:
        raise UserError(f"{file} is not valid COCO JSON: {error}.") from None
    for kind, values in (
        ("image ids", [image.id for image in content.images]),
        ("category ids", [category.id for category in content.categories]),
        ("category names", [category.name for category in content.categories]),
    ):
        if repeated := [value for value, count in Counter(values).items() if count > 1]:
            raise UserError(f"{file} repeats the {kind} {listing(repeated)}. Make each one unique.")

    categories = sorted(content.categories, key=lambda category: (isinstance(category.id, str), category.id))
    names = {category.id: category.name for category in categories}
    builder = IndexBuilder({name: category_id for category_id, name in names.items()})
    folder = _image_folder(file, content.images[0].file_name if content.images else "")
    positions = {
        image.id: builder.add_image(folder / image.file_name, (int(image.width), int(image.height)), image.id)
        for image in content.images
    }
    for item in content.annotations or []:
        if item.image_id not in positions or item.category_id not in names:
            raise UserError(
                f"{file} has a box for image {item.image_id!r} and category {item.category_id!r}, but does not "
                "list both. Add the missing entry, or remove the box."
            )
        x, y, width, height = item.bbox
        area = width * height if item.area is None else item.area
        box = (x, y, x + width, y + height)
        builder.add_box(positions[item.image_id], names[item.category_id], box, area, bool(item.iscrowd))
    return builder.build(labelled=bool(content.annotations))

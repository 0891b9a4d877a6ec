"""PASCAL VOC: an XML file for each image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from toolbox.data.formats.builder import IndexBuilder
from toolbox.data.images import is_image
from toolbox.errors import UserError, listing
from toolbox.registry import FORMATS
from toolbox.structures.index import Index


@FORMATS.register_module()
@dataclass(frozen=True)
class VOC:
    """A folder with `Annotations`, `JPEGImages` and `ImageSets/Main`, or a devkit of such folders.

    A devkit's splits are named like `2007/trainval`. `one_based` says that the first pixel is 1, not 0.
    """

    one_based: bool = False

    def splits(self, root: Path) -> dict[str, Callable[[], Index]]:
        folders = {"": root} | {f"{year.name[3:]}/": year for year in sorted(root.glob("VOC*"))}
        return {
            prefix + names.stem: partial(self._read, folder, names)
            for prefix, folder in folders.items()
            for names in sorted(folder.glob("ImageSets/Main/*.txt"))
            if "_" not in names.stem  # lists such as cat_train.txt serve the classification task
        }

    def _read(self, folder: Path, names: Path) -> Index:
        images = {file.stem: file for file in sorted(folder.glob("JPEGImages/*")) if is_image(file)}
        stems = [line.strip() for line in names.read_text("utf-8-sig").splitlines() if line.strip()]
        files = {stem: folder / "Annotations" / f"{stem}.xml" for stem in stems}
        missing = [file for file in files.values() if not file.is_file()]
        if 0 < len(missing) < len(files):
            raise UserError(f"{names} lists images that have no annotation file: {listing(missing, 3)}.")
        builder = IndexBuilder()
        for stem, file in files.items():
            image = images.get(stem, folder / "JPEGImages" / f"{stem}.jpg")
            if missing:
                builder.add_image(image)
            else:
                self._add(builder, file, image)
        return builder.build(labelled=not missing)

    def _add(self, builder: IndexBuilder, file: Path, image: Path) -> None:
        try:
            root = ElementTree.parse(file).getroot()
            size = [int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height")]
            position = builder.add_image(image, size)
            for item in root.iterfind("object"):
                corners = (item.findtext(f"bndbox/{key}", "") for key in ("xmin", "ymin", "xmax", "ymax"))
                box = [float(corner) - self.one_based for corner in corners]
                difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
                builder.add_box(position, item.findtext("name", "").strip(), box, difficult=difficult)
        except (ElementTree.ParseError, ValueError) as error:
            raise UserError(f"{file} is not a valid VOC annotation: {error}.") from None

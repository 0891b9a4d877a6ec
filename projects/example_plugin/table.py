"""A data format says which splits a folder has, and reads each into an index."""

from functools import partial
from pathlib import Path

from toolbox.data.formats import Folder, IndexBuilder, Readers
from toolbox.data.formats.parsing import number, read_text
from toolbox.registry import FORMATS
from toolbox.structures.index import Index


@FORMATS.register_module("boxes")
class BoxTable:
    """A file SPLIT.boxes, each line of which is: IMAGE CLASS X0 Y0 X1 Y1."""

    def splits(self, folder: Folder) -> Readers:
        return {Path(file).stem.lower(): partial(_read, folder, file) for file in folder.describing(".boxes")}


def _read(folder: Folder, file: str) -> Index:
    builder, positions = IndexBuilder(), {}
    for line, text in enumerate(read_text(file).splitlines(), start=1):
        if not (words := text.split()):
            continue
        try:
            if len(words) != 6 or not (image := folder.find_image(words[0], file)):
                raise ValueError("a line needs an image that exists, a class and four numbers")
            if image not in positions:
                positions[image] = builder.add_image(image, file)
            builder.add_box(positions[image], words[1], [number(word, "a corner") for word in words[2:]], line)
        except ValueError as error:
            builder.refuse(file, line, error)
    return builder.build()

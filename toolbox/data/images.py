"""The one way in which image files are found, measured and decoded."""

from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from toolbox.errors import UserError
from toolbox.structures.geometry import Size

EXTENSIONS = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"})


def is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS and not path.name.startswith(".")


def read_size(path: str | Path) -> Size:
    """The size of what `read_image` gives, from the header alone."""
    try:
        with Image.open(path) as image:
            turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            return Size(*image.size[:: -1 if turned else 1])
    except OSError as error:
        raise UserError(f"Cannot read the image {path}: {error.strerror or 'it is damaged'}.") from None


def read_image(path: str | Path) -> np.ndarray:
    """(H, W, 3) uint8 BGR, turned upright as its EXIF orientation says."""
    try:
        encoded = np.fromfile(path, np.uint8)
    except OSError as error:
        raise UserError(f"Cannot read the image {path}: {error.strerror}.") from None
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH) if encoded.size else None
    if image is None:
        raise UserError(f"Cannot read the image {path}: it is damaged. Replace or remove it.")
    if image.dtype != np.uint8:
        raise UserError(f"The image {path} has {image.dtype} pixels. Convert it to 8 bits a channel.")
    return image


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    if image.shape[1::-1] == size:
        return image
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)

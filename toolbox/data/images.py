"""The one way in which image files are decoded: for checks, training, prediction and drawing alike."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from toolbox.errors import FileError, RefusedFile
from toolbox.structures.geometry import Size

_UNSUPPORTED = (".heic", ".heif")
EXTENSIONS = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif"})
KNOWN_EXTENSIONS = EXTENSIONS.union(_UNSUPPORTED)
"""Unsupported kinds are found too, so that they are refused by name and never overlooked."""

MAX_PIXELS = 300_000_000
MAX_BYTES = 2**31 - 1
# Pillow's own limit would refuse photos from today's largest sensors.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

TURNS = {2: "x", 3: "xy", 4: "y", 5: "t", 6: "tx", 7: "txy", 8: "ty"}
"""What sets each EXIF orientation upright: transpose, then mirror x, then mirror y."""


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray
    """(H, W, 3) BGR and upright, at the file's own depth."""
    orientation: int
    """The EXIF orientation that was applied."""


def read_encoded(path: str | Path) -> bytes:
    if os.fspath(path).lower().endswith(_UNSUPPORTED):
        raise RefusedFile(path, "HEIC images cannot be read. Convert them to JPEG")
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise RefusedFile(path, "an image file may hold up to 2 GB. Cut it into tiles")
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(path, str(error.strerror)) from None


def decode(encoded: bytes, path: str | Path) -> Decoded:
    """Grey, palette and CMYK become BGR. Transparent parts of a PNG or WebP become white, as a viewer shows them."""
    too_large = RefusedFile(path, f"an image may have up to {MAX_PIXELS // 10**6} megapixels. Cut it into tiles")
    try:
        with Image.open(io.BytesIO(encoded)) as header:
            if header.width * header.height > MAX_PIXELS:
                raise too_large
            # OpenCV's TIFF decoder turns the pixels itself.
            orientation = 1 if header.format == "TIFF" else Image.Image.getexif(header).get(ExifTags.Base.Orientation)
            is_see_through = header.format in ("PNG", "WEBP") and header.has_transparency_data
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED if is_see_through else flags)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, cv2.error):
        pixels = None
    if pixels is None:
        raise FileError(
            path, "it is damaged, or not an image. Replace or remove it" if encoded else "the file is empty"
        )
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    elif pixels.shape[2] == 4:
        white = 256**pixels.itemsize - 1
        pixels = white - cv2.multiply(white - pixels[..., :3], pixels[..., [3, 3, 3]], scale=1 / white)
    for step in TURNS.get(orientation or 1, ""):
        pixels = cv2.transpose(pixels) if step == "t" else cv2.flip(pixels, int(step == "x"))
    return Decoded(pixels, int(orientation or 1) if orientation in TURNS else 1)


def read_image(path: str | Path, intensity_range: Sequence[float] | None = None) -> np.ndarray:
    """(H, W, 3) uint8 BGR, upright. `intensity_range` is the span of deeper pixels that becomes 0 to 255."""
    pixels = decode(read_encoded(path), path).pixels
    if pixels.dtype == np.uint8:
        return pixels
    if intensity_range is None and not (pixels.dtype == np.uint16 and pixels.max() >= 2**14):
        raise FileError(
            path,
            f"its {pixels.dtype} pixels are no ordinary photo's, and this model has no intensity range for them, "
            "since it was trained on 8-bit images. Convert it to 8 bits",
        )
    low, high = intensity_range or (0, 2**16 - 1)
    gain = 255 / (high - low)
    return cv2.addWeighted(pixels, gain, pixels, 0, -low * gain, dtype=cv2.CV_8U)


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    if image.shape[1::-1] == size:
        return image
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)

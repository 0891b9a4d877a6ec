import hashlib
import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import toolbox
from tests.support import loaded, photo, report, runner_for, saved, train, voc_xml, write_files
from toolbox import UserError
from toolbox.data.images import read_image
from toolbox.data.painting import paint


def marked_corner(orientation, suffix="jpg"):
    """Stored as 60 x 40, with a white 20 x 10 patch at the stored top left."""
    stored = Image.new("RGB", (60, 40))
    stored.paste("white", (0, 0, 20, 10))
    exif = Image.Exif()
    exif[0x0112] = orientation
    Path("d").mkdir(exist_ok=True)
    stored.save(f"d/a.{suffix}", exif=exif, quality=100)
    return np.asarray(ImageOps.exif_transpose(Image.open(f"d/a.{suffix}")))


def patch_of(pixels):
    rows, columns = np.nonzero(pixels[..., 0] > 128)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_set_upright(orientation, suffix):
    upright = marked_corner(orientation, suffix)
    pixels = read_image(f"d/a.{suffix}")
    assert (pixels.shape, patch_of(pixels)) == (upright.shape, patch_of(upright))


@pytest.mark.parametrize("frame", ["upright", "stored"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_drawn_in_either_frame_land_on_their_object(orientation, frame):
    """Pitfall 20."""
    upright = marked_corner(orientation)
    box, size = (patch_of(upright), upright.shape[1::-1]) if frame == "upright" else ((0, 0, 20, 10), (60, 40))
    root = write_files("d", {"a.xml": voc_xml("a.jpg", [("patch", box)], size)})
    data = loaded(root, "train")
    size_cannot_tell = orientation in (2, 3, 4)
    assert ("data.exif=stored" in report(data)) == size_cannot_tell
    if size_cannot_tell:
        data = loaded(root, "train", exif=frame)
    sample = data.samples("train").source(0)
    assert sample.boxes[0].tolist() == patch_of(paint(sample.plan)) == patch_of(upright)


def test_an_image_of_another_size_than_annotated_is_left_out_unless_told():
    files = {"a.jpg": None, "a.xml": voc_xml("a.jpg", [("cat", (20, 20, 60, 40))], (192, 128))}
    assert "it says 192x128, but" in report(loaded(write_files("d", files), "train"))
    assert loaded("d", "train", wrong_size="rescale").indexes["train"].boxes.tolist() == [[10, 10, 30, 20]]
    assert loaded("d", "train", wrong_size="keep").indexes["train"].boxes.tolist() == [[20, 20, 60, 40]]


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.PNG"),
        ("1", "a.bmp"),
        ("P", "a b.png"),
        ("RGBA", "画像.png"),
        ("LA", "a.png"),
        ("CMYK", "a.JPG"),
        ("CMYK", "a.tif"),
    ],
)
def test_any_colour_mode_reads_as_a_viewer_shows_it(mode, name):
    """Pitfall 24."""
    photo(0).convert(mode).save(name, quality=100) if "JPG" in name else photo(0).convert(mode).save(name)
    expected = np.asarray(Image.open(name).convert("RGB"))[..., ::-1]
    assert cv2.absdiff(read_image(name), np.ascontiguousarray(expected)).max() <= 2


def test_what_is_transparent_is_white():
    Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 51]]], np.uint8)).save("a.png")
    assert read_image("a.png")[0].tolist() == [[255] * 3, [0] * 3, [204] * 3]


def test_sixteen_bit_contrast_reaches_the_model_and_its_range_the_checkpoint():
    """Pitfall 24. Both values have the same top byte."""
    pixels = np.full((64, 96), 1030, np.uint16)
    pixels[16:48, 12:36], pixels[2, 90] = 1200, 65535  # and one hot pixel
    encoded, xml = cv2.imencode(".png", pixels)[1].tobytes(), voc_xml("a.png", [("cell", (12, 16, 36, 48))])
    root = write_files(
        "d", {f"{role}/a.{k}": v for role in ("train", "val") for k, v in (("png", encoded), ("xml", xml))}
    )
    options = {"data.train.pipeline": [{"type": "Letterbox"}], "runner.max_epochs": 1}
    image = next(runner_for(root, options).batches).inputs["images"][0]
    assert (image[:, 0, 0].tolist(), image[:, 30, 20].tolist()) == ([0] * 3, [255] * 3)

    checkpoint = train(root, options).checkpoint
    assert list(saved(checkpoint)["preprocessing"]["intensity_range"]) == [1030, 1200]
    cv2.imwrite("dim.png", np.full((8, 8), 1064, np.uint16))
    assert (toolbox.Predictor(checkpoint).input.read("dim.png") == 51).all()
    with pytest.raises(UserError, match="no intensity range"):
        read_image("dim.png")


def test_heic_is_refused_by_name():
    root = write_files("d", {"a.HEIC": b"\0\0\0\x18ftypheic", "a.xml": voc_xml("a.HEIC", [("cat", (1, 1, 9, 9))])})
    with pytest.raises(UserError, match=r"a.HEIC: HEIC images cannot be read"):
        loaded(root, "train").describe()


@pytest.mark.parametrize("side", [20_000, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(side):
    Image.new("L", (1, 1)).save(file := io.BytesIO(), "png")
    header = b"IHDR" + struct.pack(">II", side, side) + file.getvalue()[24:29]
    Path("a.png").write_bytes(
        file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]
    )
    with pytest.raises(UserError, match="up to 300 megapixels"):
        read_image("a.png")


def test_training_changes_no_byte_of_a_read_only_data_set():
    """Pitfall 22."""
    root = write_files("d", {f"{n}.{k}": v for n in range(6) for k, v in (("jpg", None), ("txt", "0 .5 .5 .3 .3"))})
    with (root / "0.jpg").open("ab") as file:
        file.write(b"\0")

    def state():
        return {
            p: (p.stat().st_mtime_ns, p.is_file() and hashlib.md5(p.read_bytes()).digest())
            for p in [root, *root.rglob("*")]
        }

    before = state()
    for path in before:
        path.chmod(0o555)
    run = train(root, {"runner.max_epochs": 1})
    assert "0.jpg" in (run.work_dir / "split.json").read_text()
    assert state() == before

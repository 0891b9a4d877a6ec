"""Fetching PASCAL VOC and COCO to where the published recipes look for them."""

import hashlib
import shutil
from pathlib import Path

from toolbox.console import log, track, working
from toolbox.downloads import downloading
from toolbox.errors import UserError
from toolbox.files import make_dir

_VOC, _COCO = "https://thor.robots.ox.ac.uk/pascal/VOC", "http://images.cocodataset.org"
ARCHIVES = {
    "voc": {
        f"{_VOC}/voc2007/VOCtrainval_06-Nov-2007.tar": "c52e279531787c972589f7e41ab4ae64",
        f"{_VOC}/voc2007/VOCtest_06-Nov-2007.tar": "b6e924de25625d8de591ea690078ad9f",
        f"{_VOC}/voc2012/VOCtrainval_11-May-2012.tar": "6cd6e144f989b92b3379bac3b3de84fd",
    },
    "coco": {
        f"{_COCO}/annotations/annotations_trainval2017.zip": "f4bbac642086de4f52a3fdda2de5fa2c",
        f"{_COCO}/zips/val2017.zip": "442b8da7639aecaf257c1dceb8ba8c80",
        f"{_COCO}/zips/train2017.zip": "cced6f7f71b7629ddf16f17bbcfab6b2",
    },
}
"""Each archive's address and MD5."""


def download_data(name: str, out_dir: str = "data", mirror: str | None = None) -> Path:
    """Archives stay in `out_dir`/downloads, and one that is already there and whole is not fetched again."""
    downloads = make_dir(Path(out_dir) / "downloads")
    root = Path(out_dir) / ("VOCdevkit" if name == "voc" else "coco")
    for url, md5 in ARCHIVES[name].items():
        file = url.rpartition("/")[2]
        url = f"{mirror.rstrip('/')}/{file}" if mirror else url
        # Unpacking again would undo any change that has been made to the data since.
        if (done := downloads / f"{file}.unpacked").exists() and root.exists():
            continue
        try:
            if not ((archive := downloads / file).exists() and _md5(archive) == md5):
                with downloading(url, archive) as temporary:
                    if _md5(temporary) != md5:
                        raise OSError("its checksum is wrong")
            with working(f"Unpacking {file}"):
                shutil.unpack_archive(archive, root.parent if name == "voc" else root)
        except OSError as error:
            raise UserError(
                f"Cannot fetch {url}: {error}. Run this again, name another server with --mirror, or put {file} "
                f"in {downloads} yourself."
            ) from None
        done.touch()
    log.info(f"{name} is in {root}. The archives in {downloads} can be deleted.")
    return root


def _md5(path: Path) -> str:
    digest = hashlib.md5()
    with path.open("rb") as file:
        for block in track(iter(lambda: file.read(2**20), b""), "Checking, MB", path.stat().st_size // 2**20):
            digest.update(block)
    return digest.hexdigest()

"""Fetching PASCAL VOC and COCO to where the published recipes look for them."""

import http.client
from pathlib import Path

from torchvision.datasets.utils import download_and_extract_archive
from torchvision.datasets.voc import DATASET_YEAR_DICT

from toolbox.console import log
from toolbox.errors import UserError
from toolbox.files import make_dir

_COCO = "http://images.cocodataset.org"
ARCHIVES = {
    "voc": {DATASET_YEAR_DICT[year]["url"]: DATASET_YEAR_DICT[year]["md5"] for year in ("2007", "2007-test", "2012")},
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
        log.info(f"Fetching and unpacking {url}")
        try:
            download_and_extract_archive(url, downloads, root.parent if name == "voc" else root, file, md5)
        except (OSError, ValueError, RuntimeError, http.client.HTTPException) as error:
            reason = "its checksum is wrong" if isinstance(error, RuntimeError) else error
            raise UserError(
                f"Cannot fetch {url}: {reason}. Run this again, name another server with --mirror, or put {file} "
                f"in {downloads} yourself."
            ) from None
        done.touch()
    log.info(f"{name} is in {root}. The archives in {downloads} can be deleted.")
    return root
